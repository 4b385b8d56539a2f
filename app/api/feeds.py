"""HL7 v2 over HTTP, and looking after feeds: their messages, their unmapped codes, replays and merges."""

from typing import Annotated, Any

from fastapi import Body, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.api import examples
from app.api.guard import Filter, Page, Paging, body_of, guarded_router, key_of, needs, site_of
from app.api.jobs import Job, accepted
from app.errors import InvalidInput
from app.feeds import hl7, replay
from app.intake import cells
from app.intake.hl7.batches import is_hl7
from app.interfaces import FHIR
from app.jobs.tasks import REPLAY
from app.live import status
from app.store.messages import MessageState

router = guarded_router("feeds")
_HL7 = "x-application/hl7-v2+er7"
_MESSAGE = {"required": True, "content": {"text/plain": {"schema": {"type": "string"}, "example": examples.HL7}}}
Id = Annotated[str, Path(pattern=r"^\w{1,64}$", description="From the list.")]


class MessageFilter(Paging):
    state: MessageState | None = None
    sender: Filter = None


@router.post(
    "/hl7",
    summary="An HL7 v2 message, or a batch",
    response_class=Response,
    responses={200: {"content": {_HL7: {}}}},
    openapi_extra=needs("write", requestBody=_MESSAGE),
)
async def receive(request: Request) -> Response:
    """The reply is an acknowledgement of each message. Its MSA-1, and not the HTTP status, says if it was stored."""
    if not is_hl7(body := await body_of(request)):
        raise InvalidInput("The body does not begin with an MSH, BHS or FHS segment.")
    return Response(b"".join(await run_in_threadpool(hl7.answer, site_of(request), body, True)), media_type=_HL7)


@router.get("/feeds", summary="When each feed was last heard from", openapi_extra=needs("read", "review", "write"))
def feeds(request: Request) -> dict[str, Any]:
    site = site_of(request)
    return {"items": status.feeds(site), "watcher": status.backlog(site), "webhooks": status.webhooks(site)}


@router.get("/unmapped", summary="Codes and units that need a mapping", openapi_extra=needs("read", "write"))
def unmapped(request: Request, page: Page) -> dict[str, Any]:
    start = int(page.cursor) if page.cursor and page.cursor.isdecimal() else 0
    found = replay.unmapped(site_of(request))[start:]
    return {"items": found[: page.limit], "next": str(start + page.limit) if len(found) > page.limit else None}


@router.get("/messages", summary="Messages, newest first", openapi_extra=needs("read", "write"))
def messages(request: Request, wanted: Annotated[MessageFilter, Query()]) -> dict[str, Any]:
    """Without their content."""
    found = site_of(request).store.messages.newest(
        wanted.limit + 1, wanted.cursor, state=wanted.state, sender=wanted.sender
    )
    return wanted.page([replay.shown(one, key_of(request).allows("read")) for one in found], by="id")


@router.post(
    "/messages/replay",
    summary="Apply new mappings, and read failed messages again",
    status_code=202,
    response_model=Job,
    openapi_extra=needs("write"),
)
def replay_messages(
    request: Request, asked: Annotated[replay.Replay | None, Body(openapi_examples=examples.one({}))] = None
) -> Response:
    """With no `ids`: every failed message, and every stored record whose code or unit is now mapped otherwise."""
    site = site_of(request)
    return accepted(site, site.store.jobs.submit(REPLAY, (asked or replay.Replay()).model_dump(), key_of(request).name))


@router.get(
    "/messages/{id}/raw", summary="A message as it arrived", response_class=Response, openapi_extra=needs("read")
)
def raw(request: Request, id: Id) -> Response:
    message = replay.as_it_arrived(site_of(request), id)
    return Response(message.raw, media_type="application/json" if message.sender == FHIR else _HL7)


@router.post("/messages/{id}/dismiss", summary="Stop counting a message as failed", openapi_extra=needs("write"))
def dismiss(request: Request, id: Id) -> dict[str, Any]:
    return replay.shown(replay.dismiss(site_of(request), id), key_of(request).allows("read"))


@router.get("/merges", summary="Patients who have been merged", openapi_extra=needs("read"))
def merges(request: Request, page: Page) -> dict[str, Any]:
    return page.page(site_of(request).store.merges.listed(page.limit + 1, page.cursor), by="retired")


@router.delete("/merges/{retired:path}", summary="Undo a merge", status_code=204, openapi_extra=needs("write"))
def undo_merge(request: Request, retired: str) -> None:
    """Records that came under the retired id go back to it."""
    site_of(request).store.merges.undo(cells.field("retired", cells.text, retired))
