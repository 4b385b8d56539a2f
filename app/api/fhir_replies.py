"""The FHIR resources that the server itself writes."""

from datetime import datetime
from importlib.metadata import version
from typing import Any

import orjson

from app.feeds.bundles import Result
from app.intake.fhir.models import MODELS
from app.store.resources import Kept
from app.timeline import clock

FHIR_JSON = "application/fhir+json"
Content = dict[str, Any]
_ISSUES = {401: "login", 403: "forbidden", 404: "not-found", 405: "not-supported", 409: "conflict", 413: "too-long"}
_ISSUES |= {410: "deleted", 429: "throttled", 500: "exception", 503: "transient"}
_PHRASES = {200: "OK", 201: "Created", 204: "No Content", 400: "Bad Request", 404: "Not Found"}
_PHRASES |= {412: "Precondition Failed", 422: "Unprocessable Entity"}
_STATED_ON = "2027-01-02"


def outcome(status: int, text: str, error: Exception | None = None) -> Content:
    code = getattr(error, "code", None) or _ISSUES.get(status, "invalid" if status >= 400 else "informational")
    issue: Content = {"severity": "error" if status >= 400 else "information", "code": code, "diagnostics": text}
    if places := [fault.field for fault in getattr(error, "faults", ()) if fault.field]:
        issue["expression"] = places
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def stored(kept: Kept) -> Content:
    content = orjson.loads(kept.body)
    meta = {"versionId": str(kept.version), "lastUpdated": clock.iso(kept.updated_at)}
    return content | {"meta": content.get("meta", {}) | meta}


def bundle(type: str, entries: list[Content], **more: Any) -> Content:
    return {"resourceType": "Bundle", "type": type, **more} | ({"entry": entries} if entries else {})


def matches(base: str, resources: list[Content]) -> Content:
    entries = [
        {"fullUrl": f"{base}/{one['resourceType']}/{one['id']}", "resource": one, "search": {"mode": "match"}}
        for one in resources
    ]
    return bundle("searchset", entries, total=len(entries))


def response_entry(base: str, result: Result, with_resource: bool) -> Content:
    response: Content = {"status": f"{result.status} {_PHRASES[result.status]}"}
    if result.matches is not None:
        return {"response": response, "resource": matches(base, list(map(stored, result.matches)))}
    if result.error:
        response["outcome"] = outcome(result.status, str(result.error), result.error)
    elif not result.done and result.status == 200:
        response["outcome"] = outcome(200, "Resources of this type are passed over, and not stored.")
    if not result.done:
        return {"response": response}
    kept = result.done.kept
    response |= {"location": f"{kept.type}/{kept.id}/_history/{kept.version}", "etag": f'W/"{kept.version}"'}
    return {"response": response} | ({"resource": stored(kept)} if with_resource and kept.body else {})


def risk_assessment(
    prediction: Content, subject: Content, outcome_text: str, warning: str, horizon: int | None
) -> Content:
    """R4 defines `probabilityDecimal` as a percentage."""
    as_of, model = prediction["as_of"], f"{prediction['model']}@{prediction['version']}"
    assessment = {
        "resourceType": "RiskAssessment",
        "id": prediction["id"],
        "status": "final",
        "subject": subject,
        "occurrenceDateTime": as_of,
        "method": {"coding": [{"system": "urn:wardcast:model", "code": model}], "text": model},
    }
    notes = [one["text"] for name in ("rules", "cautions") for one in prediction.get(name, ())]
    predicted: Content = {"outcome": {"text": outcome_text}}
    if prediction["label"]:
        predicted["qualitativeRisk"] = {"text": prediction["label"]}
    if horizon:
        end = clock.micros(datetime.fromisoformat(as_of)) + horizon
        predicted["whenPeriod"] = {"start": as_of, "end": clock.iso(end)}
    if shares := prediction["probabilities"]:
        predicted["probabilityDecimal"] = round(100 * shares[warning], 4)
        notes.append("probabilityDecimal is a percentage, from 0 to 100. Reasons are associations, not causes.")
    else:
        notes.append("There is too little history to estimate this risk. That does not mean that it is low.")
    if reasons := prediction.get("reasons"):
        predicted["rationale"] = "; ".join(one["text"] for one in reasons)
    cited = dict.fromkeys(_cited(record) for one in reasons or () for record in one["evidence"] if "code" in record)
    basis = {"basis": [{"display": text} for text in cited]} if cited else {}
    return assessment | basis | {"prediction": [predicted], "note": [{"text": text} for text in notes]}


def _cited(record: Content) -> str:
    if "start" in record:
        return f"{record['code']} from {record['start']}"
    return (
        f"{record['code']} {record.get('comparator', '')}{record['value']} {record['unit'] or ''} at {record['time']}"
    )


def capabilities(base: str) -> Content:
    searches = [{"name": "_id", "type": "token"}, {"name": "identifier", "type": "token"}]
    kept = [
        {
            "type": type,
            "interaction": [
                {"code": code}
                for code in ("create", "update", "read", "search-type", *["delete"] * (type != "Patient"))
            ],
            "versioning": "versioned-update",
            "readHistory": False,
            "updateCreate": True,
            "conditionalCreate": True,
            "conditionalUpdate": True,
            "conditionalDelete": "not-supported" if type == "Patient" else "single",
            "searchParam": searches,
        }
        for type in MODELS
    ]
    assessments = {
        "type": "RiskAssessment",
        "documentation": "A search scores the patient. `probabilityDecimal` is a percentage.",
        "interaction": [{"code": "read"}, {"code": "search-type"}],
        "searchParam": [
            {"name": "patient", "type": "reference"},
            {"name": "subject", "type": "reference"},
            {"name": "method", "type": "token", "documentation": "A model's name."},
            {"name": "date", "type": "date", "documentation": "The moment to score as of, with no prefix."},
        ],
    }
    rest = {
        "mode": "server",
        "documentation": "An intake and a source of predictions. A search takes exactly one of its parameters, except "
        "for RiskAssessment. In a bundle, writes of other types are passed over. POST [base]/$import takes NDJSON.",
        "security": {"description": "An API key, as `Authorization: Bearer KEY`."},
        "resource": [*kept, assessments],
        "interaction": [{"code": "transaction"}, {"code": "batch"}],
    }
    return {
        "resourceType": "CapabilityStatement",
        "status": "active",
        "date": _STATED_ON,
        "kind": "instance",
        "software": {"name": "Wardcast", "version": version("wardcast")},
        "implementation": {"description": "Wardcast", "url": base},
        "fhirVersion": "4.0.1",
        "format": [FHIR_JSON, "json"],
        "rest": [rest],
    }
