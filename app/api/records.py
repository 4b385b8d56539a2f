"""Records in, histories out."""

import re
from tempfile import TemporaryFile
from typing import Annotated, Any

from fastapi import Body, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from app.api import examples
from app.api.guard import guarded_router, key_of, limited, needs, site_of
from app.api.jobs import Job, accepted
from app.api.problems import json_response
from app.api.rows import MAX_ROWS, IntervalRow, LabRow, PatientRow, cells_of
from app.errors import NotFound
from app.intake import cells
from app.intake.summary import Counts
from app.intake.tables import parse_tables
from app.jobs.tasks import IMPORT
from app.scoring.trends import trend_of
from app.site import Site
from app.stored import Many, Options
from app.timeline import clock
from app.timeline.chart import chart

router = guarded_router("records")


class NewRecords(Options):
    patients: Annotated[Many[PatientRow], Field(max_length=MAX_ROWS)] = []
    labs: Annotated[Many[LabRow], Field(max_length=MAX_ROWS)] = []
    intervals: Annotated[Many[IntervalRow], Field(max_length=MAX_ROWS)] = []


class Moment(Options):
    as_of: str | None = Field(None, description="Default: now.")


class TrendQuery(Moment):
    at: str | None = Field(None, description="The time to forecast. Default: one usual gap after the last result.")
    coverage: Annotated[float, Field(ge=0.5, le=0.99)] = 0.9


def moment_in_query(site: Site, name: str, text: str | None) -> int | None:
    if text is None:
        return None
    text = re.sub(r"(:\d\d[\d.]*) (\d\d:?\d\d)$", r"\1+\2", text)  # an unescaped plus arrives as a space
    return cells.field(name, cells.instant, text, site.json_style)


class History(BaseModel):
    as_of: str
    patient: PatientRow
    labs: list[LabRow]
    intervals: list[IntervalRow]


@router.post("/records", summary="Store records, all or nothing", openapi_extra=needs("write"))
def store_records(
    request: Request,
    body: Annotated[NewRecords, Body(openapi_examples=examples.one(examples.RECORDS))],
    history: Annotated[bool, Query(description="These are old results, which need no review.")] = False,
) -> Counts:
    site, counts = site_of(request), Counts()
    parsed = parse_tables({table: cells_of(rows) for table, rows in body}, site.json_style)
    counts.add(parsed, site.store.records.write(parsed.records, reported=not history))
    return counts


_FILE = {
    "required": True,
    "content": {
        "text/csv": {"schema": {"type": "string"}, "example": examples.CSV},
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    },
}


@router.post(
    "/imports",
    summary="Upload a file: a table (CSV, Parquet, xlsx), HL7 messages, or FHIR JSON or NDJSON",
    status_code=202,
    response_model=Job,
    openapi_extra=needs("write", requestBody=_FILE),
)
async def upload(
    request: Request,
    name: Annotated[
        str, Query(pattern=r"^[^\x00-\x1f]{1,200}$", description="What messages call the file.")
    ] = "upload",
    encoding: Annotated[str, Query(pattern=r"^[\w-]{1,40}$")] = "utf-8",
    dates: Annotated[cells.DateOrder | None, Query(description="For dates such as 03/04/2026.")] = None,
    mapping: Annotated[
        str | None, Query(pattern=r"^[\w-]{1,64}$", description="Built in, or mappings/NAME.yaml in WARDCAST_HOME.")
    ] = None,
) -> Response:
    """The body is the file itself: `curl --data-binary @labs.csv`. The job's result is the summary."""
    return await queue_upload(request, {"name": name, "encoding": encoding, "dates": dates, "mapping": mapping})


async def queue_upload(request: Request, options: dict[str, Any]) -> Response:
    site = site_of(request)
    with TemporaryFile() as file:
        async for chunk in limited(request, site.settings.max_upload_mb, "WARDCAST_MAX_UPLOAD_MB"):
            file.write(chunk)
        file.seek(0)
        job_id = await run_in_threadpool(site.store.jobs.submit, IMPORT, options, key_of(request).name, file)
    return await run_in_threadpool(accepted, site, job_id)


@router.get(
    "/patients/{patient_id:path}/history",
    summary="What was known of a patient at a moment",
    response_model=History,
    openapi_extra=needs("read"),
)
def history(
    request: Request,
    patient_id: Annotated[str, Path(openapi_examples=examples.one(examples.PATIENT))],
    query: Annotated[Moment, Query()],
) -> Any:
    site = site_of(request)
    when = moment_in_query(site, "as_of", query.as_of)
    timelines = site.store.records.read([cells.field("patient_id", cells.text, patient_id)], with_text=True)
    if timelines.unknown:
        raise NotFound("There is no patient with that id.")
    site.store.audit.note("read the history", timelines.patient_ids)
    return json_response(chart(timelines, 0, clock.now() if when is None else when))


@router.get(
    "/patients/{patient_id:path}/trends/{code:path}",
    summary="A patient's level, trend and forecast for one test",
    openapi_extra=needs("read"),
)
def trend(
    request: Request,
    patient_id: Annotated[str, Path(openapi_examples=examples.one(examples.PATIENT))],
    code: Annotated[str, Path(openapi_examples=examples.one("creatinine"))],
    query: Annotated[TrendQuery, Query()],
) -> dict[str, Any]:
    site = site_of(request)
    as_of, at = moment_in_query(site, "as_of", query.as_of), moment_in_query(site, "at", query.at)
    patient_id = cells.field("patient_id", cells.text, patient_id)
    return trend_of(site, patient_id, code, clock.now() if as_of is None else as_of, at, query.coverage)
