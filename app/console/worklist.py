"""The worklist page."""

from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from pydantic import BaseModel

from app.api.feeds import Id
from app.api.guard import Filter, needs, site_of
from app.api.live import Review
from app.console.drawings import standing
from app.console.guard import console_router, form_of, local, see, signer
from app.console.pages import page
from app.live import status
from app.live.entries import LEVELS
from app.site import Site

router = console_router()
ROWS = 50
_BEHIND_SECONDS = 15


class _Wanted(BaseModel):
    ward: Filter = None
    level: Filter = None
    state: Literal["open", "reviewed"] = "open"
    cursor: Filter = None


def troubles(site: Site) -> dict[str, Any]:
    """Why what is shown may not be all that there is."""
    feeds, behind = status.feeds(site), status.backlog(site)["behind_seconds"]
    return {
        "quiet": [feed for feed in feeds if feed["quiet"]],
        "failed": sum(feed["failed"] for feed in feeds),
        "behind": behind if behind > _BEHIND_SECONDS else None,
        "damaged": status.damaged_models(site),
        "any_feed": bool(feeds),
    }


@router.get("/worklist", openapi_extra=needs("read", "review"))
def worklist(request: Request, wanted: Annotated[_Wanted, Query()]) -> Response:
    site, reviewed = site_of(request), wanted.state == "reviewed"
    store = site.store.worklist
    found = store.page(ROWS + 1, wanted.cursor, reviewed, ward=wanted.ward, level=wanted.level)
    entries = store.shown(found[:ROWS])
    for entry in entries:
        entry["ruled"] = ruled = {cited["code"] for rule in entry["rules"] for cited in rule["evidence"]}
        entry["results"].sort(key=lambda one: (one["code"] not in ruled, standing(one) not in ("low", "high")))
    return page(
        request,
        "worklist",
        entries=entries,
        wanted=wanted,
        levels=LEVELS,
        counts=store.counts(reviewed, ward=wanted.ward),
        wards=sorted({*store.wards(), *filter(None, [wanted.ward])}),
        following=found[ROWS - 1].cursor if len(found) > ROWS else None,
        troubles=troubles(site),
    )


@router.post("/worklist/{id}/review", openapi_extra=needs("review"))
def review(request: Request, id: Id) -> Response:
    form = form_of(request)
    revision = Review.parse({"revision": form.get("revision", "")}).revision
    site_of(request).store.worklist.review(id, revision, *signer(request), None)
    return see(local(form.get("back"), "/worklist"))
