"""A model's card, its evaluation on other patients, and its drift."""

from functools import lru_cache
from typing import Annotated, Any

import orjson
from fastapi import Body, Request, Response
from fastapi.responses import HTMLResponse

from app.api import examples
from app.api.guard import guarded_router, key_of, needs, site_of
from app.api.jobs import Job, JobId, accepted, find_job
from app.api.models import Name
from app.api.problems import json_response
from app.cards.heading import headed
from app.errors import NotFound
from app.jobs.tasks import DRIFT, EVALUATE, EVALUATE_LOG
from app.live.logged import LogQuestion, log_order
from app.training.drift import drift_order
from app.training.reassess import Assessment, Period, assessment_order

router = guarded_router("model cards")
_READERS = needs("read", "train")


@lru_cache(maxsize=16)
def _drawn(card: bytes) -> str:
    from app.cards.page import page  # brings in matplotlib

    return page(orjson.loads(card))


def _page(card: dict[str, Any]) -> Response:
    policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    return HTMLResponse(_drawn(orjson.dumps(card)), headers={"Content-Security-Policy": policy})


@router.get("/models/{name}/card", summary="The model card", response_model=dict[str, Any], openapi_extra=_READERS)
def card(request: Request, name: Name) -> Response:
    """Of the live version, unless one is named."""
    return json_response(headed(*site_of(request).registry.card(name)))


@router.get(
    "/models/{name}/card.html", summary="The same as a page", response_class=HTMLResponse, openapi_extra=_READERS
)
def card_page(request: Request, name: Name) -> Response:
    return _page(headed(*site_of(request).registry.card(name)))


@router.post(
    "/models/{name}/evaluations",
    summary="Evaluate on new patients or a later period",
    status_code=202,
    response_model=Job,
    openapi_extra=needs("train"),
)
def evaluate(
    request: Request,
    name: Name,
    asked: Annotated[Assessment | None, Body(openapi_examples=examples.one(examples.ASSESSMENT))] = None,
) -> Response:
    """The job's result is a card. Patients whom either model learned from are left out."""
    site = site_of(request)
    order = assessment_order(site, name, asked or Assessment())
    return accepted(site, site.store.jobs.submit(EVALUATE, order, key_of(request).name))


@router.post(
    "/models/{name}/evaluations/logged",
    summary="Judge a watched version's log against what happened",
    status_code=202,
    response_model=Job,
    openapi_extra=needs("train"),
)
def evaluate_log(
    request: Request, name: Name, asked: Annotated[LogQuestion | None, Body(openapi_examples=examples.one({}))] = None
) -> Response:
    """The job's result has alerts a day, precision, events caught and lead time."""
    site = site_of(request)
    order = log_order(site, name, asked or LogQuestion())
    return accepted(site, site.store.jobs.submit(EVALUATE_LOG, order, key_of(request).name))


@router.get(
    "/jobs/{id}/card.html",
    summary="An evaluation's card as a page",
    response_class=HTMLResponse,
    openapi_extra=_READERS,
)
def evaluation_page(request: Request, id: JobId) -> Response:
    job = find_job(request, id, kind=EVALUATE)
    if job["kind"] != EVALUATE or not job["result"]:
        raise NotFound("This job is not an evaluation, or has not succeeded.")
    return _page(job["result"])


@router.post(
    "/models/{name}/drift",
    summary="Compare recent inputs and scores with training",
    status_code=202,
    response_model=Job,
    openapi_extra=needs("train"),
)
def drift(
    request: Request, name: Name, period: Annotated[Period | None, Body(openapi_examples=examples.one({}))] = None
) -> Response:
    """The job's result is the report. By default it is of the last 30 days of the data."""
    site = site_of(request)
    return accepted(
        site, site.store.jobs.submit(DRIFT, drift_order(site, name, period or Period()), key_of(request).name)
    )
