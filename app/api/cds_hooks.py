"""CDS Hooks. Advice comes from stored records: no address that a request names is ever called."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from app.api import examples
from app.api.cds_cards import chart_cards, order_cards
from app.api.cds_tokens import client_of
from app.api.guard import GuardedRoute, bearer, guarded_router, key_of, needs, site_of
from app.errors import Fault, InvalidInput, NotFound, PreconditionFailed
from app.feeds.fhir import record_number
from app.feeds.storing import new_draft
from app.intake import cells
from app.intake.draft import Refusal
from app.intake.fhir import models
from app.intake.fhir.reading import Reader, parsed
from app.intake.fhir.references import Shelf
from app.intake.senders import Coding
from app.interfaces import FHIR
from app.live.advice import Adviser, Drug
from app.site import Site
from app.store.advice import Advice, Feedback
from app.store.ids import new_id
from app.store.keys import Key
from app.stored import Many
from app.timeline import clock


class _SignedOrKeyed(GuardedRoute):
    async def authenticate(self, request: Request) -> Key:
        if (token := bearer(request)).count(".") == 2 and token.startswith("ey"):
            path = request.url.path.removeprefix(request.scope.get("root_path", ""))
            return await run_in_threadpool(client_of, site_of(request), token, path)
        return await super().authenticate(request)


unguarded, router = APIRouter(tags=["CDS Hooks"]), guarded_router("CDS Hooks", "/cds-services", _SignedOrKeyed)
_SERVICES = {
    "patient-view": (
        "Critical results and raised risks",
        "Critical results that wait for a review, and models' warnings.",
    ),
    "order-sign": ("Adverse drug event risk", "The risk that has gone with this drug in patients like this one."),
}
_MOST_ORDERS, _MOST_CRITICAL = 200, 5
Service = Annotated[str, Path(openapi_examples=examples.one("order-sign"))]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=10_000)]


class Entry(BaseModel):
    fullUrl: str = ""
    resource: dict[str, Any] = {}


class Bundle(BaseModel):
    entry: Annotated[Many[Entry], Field(max_length=_MOST_ORDERS)] = []


class Context(BaseModel):
    patientId: Annotated[str, Field(pattern=r"^[^\x00]{1,200}$")]
    draftOrders: Bundle | None = None


class Call(BaseModel):
    hook: str
    hookInstance: str
    context: Context
    prefetch: dict[str, dict[str, Any] | None] | None = None


class Reason(BaseModel):
    code: Text = ""


class Override(BaseModel):
    reason: Reason = Reason()
    userComment: Text | None = None


class Reaction(BaseModel):
    card: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
    outcome: Literal["accepted", "overridden"]
    outcomeTimestamp: str
    overrideReason: Override = Override()


class Reactions(BaseModel):
    feedback: Annotated[Many[Reaction], Field(max_length=1000)]


@unguarded.get("/cds-services", summary="Discovery")
def discovery() -> dict[str, Any]:
    prefetch = {"patient": "Patient/{{context.patientId}}"}
    return {
        "services": [
            {"id": hook, "hook": hook, "title": title, "description": description, "prefetch": prefetch}
            for hook, (title, description) in _SERVICES.items()
        ]
    }


@router.post("/{id}", summary="Ask for cards", openapi_extra=needs("read"))
def advise(
    request: Request, id: Service, call: Annotated[Call, Body(openapi_examples=examples.one(examples.HOOK))]
) -> dict[str, Any]:
    """With an API key, or a JWT of a configured client."""
    site, now = site_of(request), clock.now()
    if call.hook != _known(id):
        raise InvalidInput.at(Fault("hook", f"must be {id} for this service"))
    shelf = Shelf(site.store, site.interfaces.current().fhir)
    patient_id, adviser = (
        _patient_id(site, shelf, call),
        Adviser(site, request.app.state.predictor, key_of(request).name, now),
    )
    patient_id = site.store.merges.survivor(patient_id)
    if id == "order-sign":
        drugs = list(_drafted(site, shelf, call))
        cards = list(order_cards(adviser.before_ordering(patient_id, list(filter(None, drugs))), drugs.count(None)))
    else:
        critical = site.store.worklist.page(1000, None, patient_id=patient_id, level="critical")
        newest = sorted(critical, key=lambda entry: -entry.time)[:_MOST_CRITICAL]
        cards = list(chart_cards(newest, adviser.estimates(patient_id)))
    with site.store.database.gathering():
        site.store.audit.note(f"asked for {id} cards", [patient_id])
        site.store.advice.shown([Advice(card.content["uuid"], id, patient_id, card.about, now) for card in cards])
    return {"cards": [card.content for card in cards]}


@router.post("/{id}/feedback", summary="Say what became of cards", response_class=Response, openapi_extra=needs("read"))
def feedback(
    request: Request, id: Service, body: Annotated[Reactions, Body(openapi_examples=examples.one(examples.FEEDBACK))]
) -> Response:
    site, rows = site_of(request), []
    _known(id)
    for place, one in enumerate(body.feedback):
        when = cells.field(f"feedback[{place}].outcomeTimestamp", cells.instant, one.outcomeTimestamp, site.json_style)
        why = one.overrideReason.reason.code or None, one.overrideReason.userComment
        rows.append(Feedback(new_id(), one.card.lower(), one.outcome, when, *why, key_of(request).name))
    site.store.advice.add_feedback(rows)
    return Response()


def _known(service: str) -> str:
    if service not in _SERVICES:
        raise NotFound("There is no such service; see /cds-services.")
    return service


def _patient_id(site: Site, shelf: Shelf, call: Call) -> str:
    id, system = call.context.patientId.removeprefix("Patient/"), site.interfaces.current().fhir.identifier_system
    if not system:
        return cells.field("context.patientId", cells.name, id)
    for name, content in (call.prefetch or {}).items():
        if content and (content.get("resourceType"), content.get("id")) == ("Patient", id):
            with suppress(Refusal):
                return record_number(parsed(models.Patient, content, f"prefetch.{name}"), system) or id
    if (kept := shelf.get("Patient", id)) and kept.patient_id:
        return kept.patient_id
    raise PreconditionFailed("The patient's record number is unknown. Send `prefetch.patient`, with their identifiers.")


def _drafted(site: Site, shelf: Shelf, call: Call) -> Iterator[Drug | None]:
    """None for an order whose drug is neither in the request nor stored."""
    if call.context.draftOrders is None:
        raise InvalidInput.at(Fault("context.draftOrders", "is required"))
    entries, settings = call.context.draftOrders.entry, site.interfaces.current().fhir
    beside = {
        name: one.resource for one in entries for name in (one.fullUrl, f"Medication/{one.resource.get('id')}") if name
    }

    def find(type: str, named: models.Reference) -> dict[str, Any] | None:
        return beside.get(named.reference) or shelf.content(type, named)

    for place, entry in enumerate(entries):
        if entry.resource.get("resourceType") != "MedicationRequest":
            continue
        order = parsed(models.DraftOrder, entry.resource, f"context.draftOrders.entry[{place}].resource")
        reader = Reader(new_draft(site, FHIR, settings), order, "", "", find, settings.code_systems)
        if order.doNotPerform or shelf.id_of("Patient", order.subject) not in (
            None,
            call.context.patientId.removeprefix("Patient/"),
        ):
            continue
        try:
            drugs = reader.drug_codes(order.medicationCodeableConcept, order.medicationReference)
        except Refusal:
            yield None
            continue
        text = order.medicationCodeableConcept.text[:200] if order.medicationCodeableConcept else ""
        yield from (
            Drug([*codings, *[Coding(text)] * bool(text)], reader.route(order.dosageInstruction)) for codings in drugs
        )
