"""Predictions: for a stored patient, for a history sent inline, and in batches."""

from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import Body, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from app.api import examples
from app.api.guard import Filter, Paging, guarded_router, insist_on, key_of, needs, site_of
from app.api.problems import json_response
from app.api.rows import MAX_ROWS, IntervalRow, LabRow, PatientRow, Text, Time, cells_of
from app.errors import Fault, InvalidInput
from app.intake import cells
from app.intake.listing import Listing
from app.intake.tables import Sheet, parse_tables
from app.methods import AUTO
from app.scoring.predictor import Question
from app.site import Site
from app.stored import Many, Options
from app.timeline import clock
from app.timeline.records import INTERVALS, LABS, PATIENTS, Records

router = guarded_router("predictions")
MAX_BATCH = 10_000


class InlineHistory(Options):
    patient: PatientRow | None = None
    labs: Annotated[Many[LabRow], Field(max_length=MAX_ROWS)] = []
    intervals: Annotated[Many[IntervalRow], Field(max_length=MAX_ROWS)] = []
    as_of: Time = Field(None, description="Given by the history route; the request's own `as_of` wins.")


class Single(Options):
    model: str = Field(description="NAME for its live version, or NAME@VERSION.")
    patient_id: Text = None
    history: InlineHistory | None = Field(None, description="Scored in place of stored records, and not stored.")
    as_of: Time = Field(None, description="Default: now.")


@with_config(ConfigDict(extra="forbid"))
class Example(TypedDict, total=False):
    patient_id: Text
    as_of: Time
    label: Any  # so that a table of examples can be sent as it is; these three are not read
    split: Any
    fold: Any


class Batch(Options):
    model: str
    examples: Annotated[Many[Example], Field(max_length=MAX_BATCH)]
    explain: bool = True


class Reason(BaseModel):
    text: str
    weight: float = Field(description="Positive: towards the label that is warned of.")
    evidence: list[dict[str, Any]]


class Prediction(BaseModel, extra="allow"):
    """`completion` adds `patterns` and `time_to_event`; `priority` adds `votes` and `rules`."""

    id: str
    model: str
    version: int
    patient_id: str | None
    as_of: str
    status: Literal["scored", "insufficient_history"]
    label: str | None
    probabilities: dict[str, float] | None
    score: float | None = Field(None, description="With `auto`: the sum of the reasons' weights.")
    base: float | None = Field(None, description="With `auto`: `base + score` is the log-odds of the label explained.")
    reasons: list[Reason] = []
    cautions: list[dict[str, str]] = Field([], description="What to know before trusting it: a `kind` and a `text`.")


class Predictions(BaseModel):
    items: list[Prediction]
    next: str | None = None


class LogFilter(Paging):
    silent: bool = Field(False, description="Also the scores of silently watched models. Needs the role train too.")
    id: Filter = None
    patient_id: Filter = None
    model: Filter = None


def _inline(site: Site, history: InlineHistory, patient_id: str | None) -> tuple[Records, str | None]:
    given: dict[str, list[Any]] = {PATIENTS: [history.patient or {}], LABS: history.labs, INTERVALS: history.intervals}
    tables = {table: cells_of(rows) for table, rows in given.items()}
    named = [row.get("patient_id") for rows in tables.values() for row in rows]
    names = {cells.field("history.patient_id", cells.name, name) for name in {patient_id, *named} if name is not None}
    if len(names) > 1:
        raise InvalidInput.at(Fault("history", "holds more than one patient_id"))
    for row in (row for rows in tables.values() for row in rows):
        row["patient_id"] = "inline"
        if "record" in row and not row.get("id"):
            row["id"] = f"record {row['record']}"
    return parse_tables(tables, site.json_style, "history.").records, next(iter(names), None)


def _single(task: str) -> Callable[..., Coroutine[Any, Any, Response]]:
    asked = {"model": examples.MODELS[task], "as_of": examples.AS_OF}
    shown: Any = {
        "stored": {"summary": "A stored patient", "value": asked | {"patient_id": examples.PATIENT}},
        "inline": {"summary": "A history sent inline", "value": asked | {"history": examples.HISTORY}},
    }

    async def predict(request: Request, body: Annotated[Single, Body(openapi_examples=shown)]) -> Response:
        site, as_of = (site_of(request), body.as_of if body.as_of is not None else body.history and body.history.as_of)
        when = clock.now() if as_of is None else cells.field("as_of", cells.instant, as_of, site.json_style)
        patient_id = None if body.patient_id is None else cells.field("patient_id", cells.name, body.patient_id)
        question = Question(task, body.model, patient_id, when, key_of(request).name)
        if body.history:
            records, patient_id = await run_in_threadpool(_inline, site, body.history, patient_id)
            question = replace(question, patient_id=patient_id, history=records)
        elif not patient_id:
            raise InvalidInput.at(Fault("patient_id", "is required, unless a `history` is sent"))
        return json_response(await request.app.state.batcher.submit(question))

    return predict


def _batch(task: str) -> Callable[..., Response]:
    moments = [{"patient_id": examples.PATIENT, "as_of": as_of} for as_of in ("2026-03-01T00:00:00Z", examples.AS_OF)]
    shown = examples.one({"model": examples.MODELS[task], "examples": moments})

    def predict_batch(request: Request, body: Annotated[Batch, Body(openapi_examples=shown)]) -> Response:
        """In the order sent. An unknown patient is `insufficient_history`; `as_of` defaults to now."""
        predictor, now = request.app.state.predictor, cells.Micros(clock.now())
        rows = [
            {"patient_id": row.get("patient_id"), "as_of": now if row.get("as_of") is None else row["as_of"]}
            for row in body.examples
        ]
        listing = Listing.of_examples(Sheet.of(rows, site_of(request).json_style, "examples"), {}, labelled=False)
        parts = predictor.batch(predictor.model_for(task, body.model), listing, key_of(request).name, body.explain)
        found = {
            row: one for places, predictions in parts for row, one in zip(places.tolist(), predictions, strict=True)
        }
        return json_response({"items": [found[row] for row in range(len(rows))]})

    return predict_batch


for _task in AUTO:
    for _path, _endpoint, _reply, _summary in (
        (_task, _single(_task), Prediction, "One explained prediction"),
        (f"{_task}/batch", _batch(_task), Predictions, "A batch of predictions"),
    ):
        router.post(f"/predictions/{_path}", summary=_summary, response_model=_reply, openapi_extra=needs("read"))(
            _endpoint
        )


@router.get("/predictions", summary="The log, newest first", response_model=Predictions, openapi_extra=needs("read"))
def logged(request: Request, wanted: Annotated[LogFilter, Query()]) -> Response:
    if wanted.silent:
        insist_on(key_of(request), "train")
    equal = wanted.model_dump(exclude={"limit", "cursor", "silent"})
    found = site_of(request).store.predictions.newest(wanted.limit + 1, wanted.cursor, wanted.silent, **equal)
    return json_response(wanted.page(found, by="id"))
