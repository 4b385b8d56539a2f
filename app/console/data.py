"""The data page: uploads, feeds, failed messages and unmapped codes."""

from fastapi import Request, Response

from app.api import records
from app.api.feeds import Id
from app.api.guard import key_of, needs, site_of
from app.console.guard import console_router, see
from app.console.jobs import submitted
from app.console.pages import page
from app.errors import InvalidInput
from app.feeds import replay
from app.intake.mappings import mapping_files
from app.jobs.tasks import REPLAY
from app.live import status

router = console_router()
_ROWS = 20
router.post("/data/upload", openapi_extra=needs("write"))(records.upload)


@router.get("/data", openapi_extra=needs("read", "write"))
def data(request: Request) -> Response:
    site, fault = site_of(request), None
    try:
        site.interfaces.checked()
        unmapped = replay.unmapped(site)
    except InvalidInput as error:
        unmapped, fault = [], str(error)
    failed = [one for state in ("failed", "waiting") for one in site.store.messages.newest(_ROWS, None, state=state)]
    return page(
        request,
        "data",
        fault=fault,
        feeds=status.feeds(site),
        webhooks=status.webhooks(site),
        failed=[replay.shown(one, key_of(request).allows("read")) for one in failed[:_ROWS]],
        unmapped=unmapped,
        jobs=site.store.jobs.newest(_ROWS),
        mappings=sorted(mapping_files(site.settings.home)),
    )


@router.post("/data/replay", openapi_extra=needs("write"))
def replay_messages(request: Request) -> Response:
    return submitted(request, REPLAY, {})


@router.post("/data/messages/{id}/dismiss", openapi_extra=needs("write"))
def dismiss(request: Request, id: Id) -> Response:
    replay.dismiss(site_of(request), id)
    return see("/data")
