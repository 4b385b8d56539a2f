"""FHIR R4: resources in, RiskAssessments out."""

from collections.abc import Callable, Iterable
from email.utils import formatdate
from functools import partial
from itertools import compress
from typing import Annotated, Any
from urllib.parse import urlencode

import orjson
from fastapi import APIRouter, Body, HTTPException, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute

from app.api import examples, fhir_replies
from app.api.fhir_replies import FHIR_JSON, Content
from app.api.guard import Filter, GuardedRoute, body_of, insist_on, key_of, needs, site_of
from app.api.jobs import Job
from app.api.records import moment_in_query, queue_upload
from app.errors import InvalidInput, NotFound
from app.feeds import bundles
from app.feeds.fhir import Intake, unstored
from app.feeds.mentions import in_resource
from app.feeds.storing import Result, until_not_overtaken
from app.intake.draft import Refusal
from app.intake.fhir.models import MODELS, Identifier, Reference
from app.intake.fhir.naming import valid_id
from app.intake.fhir.references import Shelf
from app.interfaces import FHIR
from app.live.advice import Adviser
from app.live.watched import Watched
from app.store.resources import Kept
from app.timeline import clock


class _Reply(JSONResponse):
    media_type = FHIR_JSON


_OUTCOME: Any = {
    "default": {"description": "An OperationOutcome", "content": {FHIR_JSON: {"schema": {"type": "object"}}}}
}
unguarded, router = (
    APIRouter(prefix="/fhir", tags=["FHIR"], route_class=kind, responses=_OUTCOME, default_response_class=_Reply)
    for kind in (APIRoute, GuardedRoute)
)
Type = Annotated[str, Path(openapi_examples=examples.one("Observation"))]
Id = Annotated[str, Path(pattern=r"^[\w.-]{1,64}$", openapi_examples=examples.one("example"))]
Resource = Annotated[Content, Body(openapi_examples=examples.one(examples.OBSERVATION))]
_NDJSON = {"schema": {"type": "string"}, "example": orjson.dumps(examples.OBSERVATION).decode()}
_BULK = {"application/fhir+ndjson": {"schema": {"type": "string"}}, "application/octet-stream": _NDJSON}
_PRESENTATION = ("_format", "_pretty", "_count", "_total", "_totalMethod")


def _reply(content: Content, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), status, headers, FHIR_JSON)


def _version(kept: Kept) -> dict[str, str]:
    return {"ETag": f'W/"{kept.version}"', "Last-Modified": formatdate(kept.updated_at / clock.SECOND, usegmt=True)}


def _base(request: Request) -> str:
    return f"{request.base_url}fhir"


def _shelf(request: Request) -> Shelf:
    site = site_of(request)
    return Shelf(site.store, site.interfaces.current().fhir, _base(request))


def _kept_type(type: str) -> str:
    if type not in MODELS:
        raise NotFound("Resources of that type are not kept here; see /fhir/metadata.")
    return type


def _search(request: Request) -> str:
    return urlencode([pair for pair in request.query_params.multi_items() if pair[0] not in _PRESENTATION])


def _taken(request: Request, content: Content | None, take: Callable[[Intake], Result]) -> Result:
    """Takes and commits. Content that a mapping or a missing resource may be to blame for is kept."""
    site = site_of(request)
    site.store.messages.heard(FHIR, clock.now())

    def attempt() -> Result:
        result = take(intake := Intake(site, reported=True, own_base=_base(request)))
        intake.commit()
        return result

    try:
        return until_not_overtaken(attempt)
    except InvalidInput as error:
        if content and bundles.status_of(error) == 422:
            site.store.messages.keep([unstored(content, "failed", error, True)])
        raise


def _note_read(request: Request, resources: Iterable[Kept]) -> None:
    site = site_of(request)
    site.store.audit.note("read a resource", (name for kept in resources for name in in_resource(site, kept)))


def _write(request: Request, type: str, id: str | None, content: Content | None) -> Response:
    url = _kept_type(type) + (f"/{id}" if id else "" if request.method == "POST" else f"?{_search(request)}")
    conditions = {"ifNoneExist": request.headers.get("if-none-exist"), "ifMatch": request.headers.get("if-match")}
    asked = bundles.Request.model_validate({"method": request.method, "url": url, **conditions})
    as_sent = content and ({"id": id} if id else {}) | content
    result = _taken(request, as_sent, lambda intake: bundles.perform(intake, asked, content))
    if not result.done:
        return Response(status_code=204)
    kept = result.done.kept
    headers = {"Location": f"{_base(request)}/{type}/{kept.id}/_history/{kept.version}", **_version(kept)}
    # A key that may only write is shown only what it sent.
    own = result.done.effect != "unchanged" or key_of(request).allows("read")
    _note_read(request, [kept] * (own and result.done.effect == "unchanged"))
    shown = fhir_replies.stored(kept) if own and kept.body else (content or {}) | {"id": kept.id}
    return _reply(shown, result.status, headers)


@unguarded.get("/metadata", summary="The CapabilityStatement", response_model=Content)
def metadata(request: Request) -> Response:
    return _reply(fhir_replies.capabilities(_base(request)))


@router.post("/", include_in_schema=False, openapi_extra=needs("write"))
@router.post("", summary="A transaction or a batch", response_model=Content, openapi_extra=needs("write"))
def take_bundle(
    request: Request, content: Annotated[Content, Body(openapi_examples=examples.one(examples.BUNDLE))]
) -> Response:
    """A collection, a search set, a document or a message is taken as a batch of its resources."""

    def take(intake: Intake) -> tuple[bundles.Bundle, list[bool], list[bundles.Result]]:
        bundle = bundles.read_bundle(content)
        reads = [bool(entry.request and entry.request.method in ("GET", "HEAD")) for entry in bundle.entry]
        if any(reads):
            insist_on(key_of(request), "read")
        return bundle, reads, bundles.take_bundle(intake, bundle)

    bundle, reads, results = _taken(request, content, take)
    _note_read(request, (one.done.kept for one in compress(results, reads) if one.done))
    _note_read(request, (kept for one in results for kept in one.matches or ()))
    failed = zip(bundle.entry, results, strict=True)
    site_of(request).store.messages.keep(
        [
            unstored(entry.resource, "failed", one.error, True)
            for entry, one in failed
            if one.error and one.status == 422 and entry.resource
        ]
    )
    kind = "transaction-response" if bundle.type == "transaction" else "batch-response"
    return _reply(
        fhir_replies.bundle(kind, list(map(partial(fhir_replies.response_entry, _base(request)), results, reads)))
    )


@router.post(
    "/$import",
    summary="Bulk NDJSON, plain or gzipped",
    status_code=202,
    response_model=Job,
    response_class=JSONResponse,
    openapi_extra=needs("write", requestBody={"required": True, "content": _BULK}),
)
async def bulk(request: Request) -> Response:
    """The body is the file itself. The reply is a job, as for any upload."""
    response = await queue_upload(request, {"name": "upload"})
    response.headers["Content-Location"] = response.headers["Location"]
    return response


@router.get("/RiskAssessment", summary="Score a patient", response_model=Content, openapi_extra=needs("read"))
def assess(
    request: Request,
    patient: Annotated[
        Filter, Query(openapi_examples=examples.one(examples.PATIENT), description="Or `subject`.")
    ] = None,
    subject: Filter = None,
    method: Annotated[Filter, Query(description="A model's name. Default: each whose cohort covers them.")] = None,
    date: Annotated[Filter, Query(description="As of when. Default: now.")] = None,
) -> Response:
    site = site_of(request)
    if not (named := patient or subject) or len(named) > 500:
        raise Refusal("required", "patient", "is needed")
    if unknown := request.query_params.keys() - {"patient", "subject", "method", "date", *_PRESENTATION}:
        raise Refusal("not-supported", min(unknown)[:50], "is not a search parameter here; see /fhir/metadata")
    reference = named if "/" in named else f"Patient/{named}"
    try:
        patient_id = _shelf(request).patient_id(Reference(reference=reference), "patient")
    except Refusal:
        return _reply(fhir_replies.matches(_base(request), []))
    when = moment_in_query(site, "date", date and date.removeprefix("eq")) or clock.now()
    adviser = Adviser(site, request.app.state.predictor, key_of(request).name, when)
    found = adviser.estimates(patient_id, method and method.rpartition("|")[2], followed=False)
    return _reply(
        fhir_replies.matches(
            _base(request), [_assessment(one.watched, one.prediction, {"reference": reference}) for one in found]
        )
    )


@router.get("/RiskAssessment/{id}", summary="A logged prediction", response_model=Content, openapi_extra=needs("read"))
def assessment(request: Request, id: Annotated[str, Path(pattern=r"^[\w.-]{1,64}$")]) -> Response:
    site = site_of(request)
    found = [one for one in site.store.predictions.newest(1, id=id) if one["patient_id"] and "as_if_started" not in one]
    if not found:
        raise NotFound("There is no such resource.")
    [prediction], system = found, site.interfaces.current().fhir.identifier_system
    subject: dict[str, Any] = {"reference": f"Patient/{prediction['patient_id']}"}
    if system or not valid_id(prediction["patient_id"]):
        named = Identifier(system=system or "", value=prediction["patient_id"])
        subject = {"type": "Patient", "identifier": named.model_dump(exclude_defaults=True)}
    served = site.registry.get(f"{prediction['model']}@{prediction['version']}", retired_too=True)
    return _reply(_assessment(Watched(served), prediction, subject))


def _assessment(watched: Watched, prediction: Content, subject: Content) -> Content:
    warning = watched.served.model.classes[0]
    return fhir_replies.risk_assessment(prediction, subject, watched.outcome, warning, watched.horizon)


@router.post("/{type}", summary="Create a resource", response_model=Content, openapi_extra=needs("write"))
def create(request: Request, type: Type, content: Resource) -> Response:
    return _write(request, type, None, content)


@router.put("/{type}", include_in_schema=False, openapi_extra=needs("write"))
def update_where(request: Request, type: Type, content: Resource) -> Response:
    return _write(request, type, None, content)


@router.put(
    "/{type}/{id}", summary="Create or correct a resource", response_model=Content, openapi_extra=needs("write")
)
def update(request: Request, type: Type, id: Id, content: Resource) -> Response:
    return _write(request, type, id, content)


@router.get("/{type}", include_in_schema=False, openapi_extra=needs("read"))
def search(request: Request, type: Type) -> Response:
    found = _shelf(request).matches(_kept_type(type), _search(request))
    _note_read(request, found)
    return _reply(fhir_replies.matches(_base(request), list(map(fhir_replies.stored, found))))


@router.post("/{type}/_search", include_in_schema=False, openapi_extra=needs("read"))
async def search_by_form(request: Request, type: Type) -> Response:
    """So that an identifier need not be in an address."""
    query = b"&".join(filter(None, (request.scope["query_string"], await body_of(request))))
    asked = Request({**request.scope, "query_string": query})
    if type == "RiskAssessment":
        given = (asked.query_params.get(name) for name in ("patient", "subject", "method", "date"))
        return await run_in_threadpool(assess, asked, *given)
    return await run_in_threadpool(search, asked, type)


@router.get("/{type}/{id}/_history/{version}", include_in_schema=False, openapi_extra=needs("read"))
@router.get(
    "/{type}/{id}", summary="A resource as it was last sent", response_model=Content, openapi_extra=needs("read")
)
def read(request: Request, type: Type, id: Id) -> Response:
    kept = _shelf(request).get(_kept_type(type), id)
    if kept and kept.version and not kept.body:
        raise HTTPException(410, "The resource has been deleted.")
    if not (kept and kept.body) or request.path_params.get("version", str(kept.version)) != str(kept.version):
        raise NotFound("There is no such resource. Only the newest version of each is kept.")
    _note_read(request, [kept])
    return _reply(fhir_replies.stored(kept), headers=_version(kept))


@router.delete("/{type}", include_in_schema=False, openapi_extra=needs("write"))
def delete_where(request: Request, type: Type) -> Response:
    return _write(request, type, None, None)


@router.delete("/{type}/{id}", summary="Retract a resource's records", status_code=204, openapi_extra=needs("write"))
def delete(request: Request, type: Type, id: Id) -> Response:
    return _write(request, type, id, None)
