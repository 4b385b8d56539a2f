"""Following and cancelling jobs."""

from typing import Annotated, Any

from fastapi import Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from app.api import examples
from app.api.guard import Page, guarded_router, insist_on, key_of, needs, site_of
from app.api.problems import json_response
from app.errors import NotFound
from app.jobs.tasks import REJECTED, TASKS
from app.site import Site
from app.store.jobs import State

router = guarded_router("jobs")
_LATEST = "latest"
JobId = Annotated[
    str,
    Path(
        pattern=r"^[\w-]{1,64}$",
        description="A job's id, or `latest` for the newest that this key started.",
        openapi_examples=examples.one(_LATEST),
    ),
]


class Job(BaseModel):
    id: str
    kind: str
    state: State
    progress: float = Field(description="From 0 to 1.")
    step: str
    result: dict[str, Any] | None
    error: str | None
    attempt: int
    created_by: str
    created_at: str
    finished_at: str | None


class Jobs(BaseModel):
    items: list[Job]
    next: str | None


def accepted(site: Site, job_id: str) -> Response:
    response = json_response(site.store.jobs.get(job_id), 202)
    response.headers["Location"] = f"/v1/jobs/{job_id}"
    return response


def find_job(request: Request, job_id: str, **of_latest: str) -> dict[str, Any]:
    jobs = site_of(request).store.jobs
    if job_id != _LATEST:
        return jobs.get(job_id)
    if not (found := jobs.newest(1, created_by=key_of(request).name, **of_latest)):
        raise NotFound("This key has started no such job.")
    return found[0]


@router.get("/jobs", summary="Jobs, newest first", response_model=Jobs, openapi_extra=needs("read", "write", "train"))
def list_jobs(request: Request, page: Page) -> Any:
    return page.page(site_of(request).store.jobs.newest(page.limit + 1, page.cursor), by="id")


@router.get("/jobs/{id}", summary="A job's state", response_model=Job, openapi_extra=needs("read", "write", "train"))
def get_job(request: Request, id: JobId) -> Any:
    return find_job(request, id)


@router.post("/jobs/{id}/cancel", summary="Cancel a job", response_model=Job, openapi_extra=needs("write", "train"))
def cancel_job(request: Request, id: JobId) -> Any:
    """A job that has ended stays as it is. What a cancelled import has stored stays stored."""
    job = find_job(request, id)
    insist_on(key_of(request), TASKS[job["kind"]].role)
    site_of(request).store.jobs.cancel(job["id"])
    return find_job(request, job["id"])


@router.get(
    "/jobs/{id}/rejected",
    summary="An import's rejected rows, to fix and send again",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/csv": {}}}},
    openapi_extra=needs("read", "write"),
)
def rejected_rows(request: Request, id: JobId, part: Annotated[int, Query(ge=0, le=999)] = 0) -> Response:
    """For the key that uploaded them, or one that may read."""
    job = find_job(request, id, kind="import")
    if job["created_by"] != key_of(request).name:
        insist_on(key_of(request), "read")
    reports = (job["result"] or {}).get("parts") or [job["result"] or {}]
    if part >= len(reports) or "rejected_rows" not in reports[part]:
        raise NotFound("This job has no rejected rows, or has not finished.")
    site_of(request).store.audit.note(f"read the rejected rows of the job {job['id']}")
    headers = {"Content-Disposition": 'attachment; filename="rejected.csv"'}
    return StreamingResponse(
        site_of(request).store.jobs.attachment(job["id"], f"{REJECTED}{part}"), 200, headers, "text/csv"
    )
