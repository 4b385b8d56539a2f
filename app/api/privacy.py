"""The audit trail, and erasing a patient."""

from typing import Annotated, Any

from fastapi import Path, Query, Request
from pydantic import BaseModel, Field

from app.api.guard import Filter, guarded_router, needs, site_of
from app.api.records import moment_in_query
from app.intake import cells
from app.stored import Options
from app.timeline import clock

router = guarded_router("privacy")


class AuditFilter(Options):
    patient_id: Filter = Field(None, description="With every id that was ever merged with it.")
    who: Filter = None
    since: str | None = None
    until: str | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Annotated[int, Field(ge=0, lt=2**62, description="The `next` of the page before.")] = 0


class AuditEntry(BaseModel):
    number: int
    at: str
    who: str = Field(description="A key's name, or command/USER, mllp/ADDRESS, cds/ISSUER or webhook/NAME.")
    action: str
    patient_id: str | None


class AuditPage(BaseModel):
    items: list[AuditEntry]
    next: str | None


class Erased(BaseModel):
    patient_ids: list[str] = Field(description="The id, and those that were merged with it.")
    removed: dict[str, int]
    to_check: list[str] = Field(description="What is too damaged to tell whose it is, and has stayed.")


@router.get(
    "/audit", summary="Who read or changed whom, newest first", response_model=AuditPage, openapi_extra=needs("admin")
)
def audit(request: Request, wanted: Annotated[AuditFilter, Query()]) -> dict[str, Any]:
    site = site_of(request)
    since, until = moment_in_query(site, "since", wanted.since), moment_in_query(site, "until", wanted.until)
    period = clock.DAWN if since is None else since, clock.FOREVER if until is None else until
    found = site.store.audit.newest(wanted.limit + 1, wanted.cursor, wanted.patient_id, wanted.who, period)
    following = str(found[wanted.limit - 1]["number"]) if len(found) > wanted.limit else None
    return {"items": found[: wanted.limit], "next": following}


@router.delete(
    "/patients/{patient_id:path}", summary="Erase a patient", response_model=Erased, openapi_extra=needs("admin")
)
def erase_patient(request: Request, patient_id: Annotated[str, Path()]) -> dict[str, Any]:
    """For good: their records, raw messages, predictions, worklist entries and alerts. The audit trail stays."""
    from app.erasure import erase  # brings in pyarrow

    return erase(site_of(request), cells.field("patient_id", cells.text, patient_id))
