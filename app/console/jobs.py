"""A job's page: its progress, and then its result."""

from typing import Any

from fastapi import Request, Response

from app.api import cards as card_routes
from app.api import jobs as job_routes
from app.api.guard import key_of, needs, site_of
from app.api.jobs import JobId
from app.console.guard import console_router, see
from app.console.pages import page
from app.jobs.tasks import TASKS

router = console_router()
router.get("/jobs/{id}/rejected", openapi_extra=needs("read", "write"))(job_routes.rejected_rows)
router.get("/jobs/{id}/card", openapi_extra=needs("read", "train"))(card_routes.evaluation_page)


def submitted(request: Request, kind: str, payload: dict[str, Any]) -> Response:
    return see(f"/jobs/{site_of(request).store.jobs.submit(kind, payload, key_of(request).name)}")


@router.get("/jobs/{id}", openapi_extra=needs("read", "write", "train"))
def job(request: Request, id: JobId) -> Response:
    found = job_routes.find_job(request, id)
    return page(request, "job", job=found, role=TASKS[found["kind"]].role)


@router.post("/jobs/{id}/cancel", openapi_extra=needs("write", "train"))
def cancel(request: Request, id: JobId) -> Response:
    return see(f"/jobs/{job_routes.cancel_job(request, id)['id']}")
