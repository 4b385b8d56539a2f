"""The worklist and alerts."""

from typing import Annotated, Any, Literal

from fastapi import Body, Query, Request, Response
from pydantic import BaseModel, Field

from app.api import examples
from app.api.feeds import Id
from app.api.guard import Filter, Page, Paging, guarded_router, insist_on, key_of, needs, site_of
from app.api.problems import json_response
from app.live import status
from app.live.alerts import acknowledge
from app.live.entries import LEVELS, Level
from app.site import Site
from app.store.alerts import AlertState
from app.stored import Options

router = guarded_router("worklist and alerts")
_READERS = needs("read", "review")


class WorklistFilter(Paging):
    ward: Filter = None
    patient_id: Filter = None
    level: Level | None = None
    state: Literal["open", "reviewed"] = "open"


class AlertFilter(Paging):
    state: AlertState | None = None
    ward: Filter = None
    patient_id: Filter = None
    model: Filter = None
    silent: bool = Field(False, description="What silent versions would have raised. Needs the role train too.")


class Signature(Options):
    by: Annotated[str | None, Field(pattern=r"^[^\x00-\x1f]{1,200}$", description="Default: the key's name.")] = None
    note: Annotated[str | None, Field(pattern=r"^[^\x00]*$", max_length=10_000)] = None


class Review(Signature):
    revision: Annotated[int | None, Field(ge=1, lt=2**31, description="The one that was read.")] = None


class Entry(BaseModel):
    id: str
    revision: int = Field(description="Goes up when there is something new to read.")
    state: Literal["open", "reviewed"]
    patient_id: str
    ward: str | None
    time: str = Field(description="Of collection.")
    listed_at: str
    level: Level
    risk: float | None
    model: str | None
    reasons: list[dict[str, str]]
    results: list[dict[str, Any]]
    rules: list[dict[str, Any]]
    known_rules: list[dict[str, Any]]
    cautions: list[dict[str, str]]
    reviews: list[dict[str, Any]]


class Worklist(BaseModel):
    items: list[Entry]
    next: str | None
    counts: dict[Level, int] = Field(description="Of every page; of reviewed entries, the newest 10,000.")
    waiting: int = Field(description="Changes that have been stored, and are not on the list yet.")
    behind_seconds: float = Field(description="The age of the oldest of them. If it grows, no watcher is running.")


def _of_survivor(site: Site, patient_id: str | None) -> dict[str, str | None]:
    return {"patient_id": patient_id and site.store.merges.survivor(patient_id)}


@router.get(
    "/worklist", summary="Results to review, most urgent first", response_model=Worklist, openapi_extra=_READERS
)
def worklist(request: Request, wanted: Annotated[WorklistFilter, Query()]) -> Response:
    site = site_of(request)
    equal = wanted.model_dump(include={"ward", "level"}) | _of_survivor(site, wanted.patient_id)
    store, reviewed, backlog = site.store.worklist, wanted.state == "reviewed", status.backlog(site)
    found, counts = store.page(wanted.limit + 1, wanted.cursor, reviewed, **equal), store.counts(reviewed, **equal)
    following = found[wanted.limit - 1].cursor if len(found) > wanted.limit else None
    page = {"items": store.shown(found[: wanted.limit]), "next": following}
    return json_response(page | {"counts": {level: counts.get(level, 0) for level in LEVELS}} | backlog)


@router.get("/worklist/{id}", summary="One entry", response_model=Entry, openapi_extra=_READERS)
def entry(request: Request, id: Id) -> Response:
    store = site_of(request).store.worklist
    return json_response(store.shown([store.get(id)])[0])


@router.post("/worklist/{id}/review", summary="Record a review", response_model=Entry, openapi_extra=needs("review"))
def review(
    request: Request,
    id: Id,
    body: Annotated[Review | None, Body(openapi_examples=examples.one({"revision": 1}))] = None,
) -> Response:
    """Refused with 409 if the entry has changed since it was read."""
    body = body or Review()
    site_of(request).store.worklist.review(id, body.revision, key_of(request).name, body.by, body.note)
    return entry(request, id)


@router.get("/alerts", summary="Alerts, newest first", openapi_extra=_READERS)
def alerts(request: Request, wanted: Annotated[AlertFilter, Query()]) -> dict[str, Any]:
    if wanted.silent:
        insist_on(key_of(request), "train")
    equal = wanted.model_dump(exclude={"limit", "cursor", "silent"}) | _of_survivor(site_of(request), wanted.patient_id)
    found = site_of(request).store.alerts.newest(wanted.limit + 1, wanted.cursor, wanted.silent, **equal)
    return wanted.page([alert.shown() for alert in found], by="id")


@router.post("/alerts/{id}/acknowledge", summary="Acknowledge an alert", openapi_extra=needs("review"))
def acknowledge_alert(
    request: Request, id: Id, body: Annotated[Signature | None, Body(openapi_examples=examples.one({}))] = None
) -> dict[str, Any]:
    body = body or Signature()
    return acknowledge(site_of(request), id, key_of(request).name, body.by, body.note).shown()


@router.get("/feedback", summary="What clinicians did with CDS Hooks cards, newest first", openapi_extra=needs("read"))
def feedback(request: Request, page: Page) -> dict[str, Any]:
    return page.page(site_of(request).store.advice.feedback(page.limit + 1, page.cursor), by="id")
