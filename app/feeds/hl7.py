"""Receiving HL7 v2: keep the message, store what it says, and only then answer."""

import hashlib
import io
import logging
import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import orjson

from app.errors import InvalidInput, Unavailable, WardcastError, trace_without_data
from app.feeds import mentions
from app.feeds.storing import commit, new_draft, until_not_overtaken
from app.feeds.summary import MessageSummary
from app.intake.draft import Refusal
from app.intake.hl7.acknowledgement import Fault, acknowledgement
from app.intake.hl7.batches import check_counts, messages_in, trimmed
from app.intake.hl7.message import read_message
from app.intake.hl7.syntax import DATA_TYPE, DUPLICATE_KEY, INTERNAL, SEQUENCE, UNREADABLE, Header, header_of
from app.site import Site
from app.store.ids import new_id
from app.store.messages import Message, MessageState
from app.timeline import clock

log = logging.getLogger(__name__)
MAX_BATCH = 10_000
_ANOTHER = re.compile(rb"MSH|[BF][HT]S")


class Outcome(NamedTuple):
    header: Header
    state: MessageState | None  # None for a resend
    fault: Fault | None = None
    note: str | None = None

    def count_in(self, summary: MessageSummary, place: str) -> None:
        if self.state == "failed":
            summary.reject(place, self.fault.text if self.fault else self.note or "")
        else:
            summary.count(self.state or "unchanged")


def answer(site: Site, content: bytes, insisting: bool = False) -> list[bytes]:
    """For a frame or a request, which may hold a batch."""
    interfaces, alone = site.interfaces.current(), content.startswith(b"MSH") and not _ANOTHER.search(content, 1)
    messages = [trimmed(content)] if alone else list(islice(messages_in(io.BytesIO(content)), MAX_BATCH + 1)) or [b""]
    try:
        if len(messages) > MAX_BATCH:
            messages = messages[:1]
            raise InvalidInput(f"Nothing is stored of a batch of over {MAX_BATCH:,} messages. Import it as a file.")
        if not alone:
            check_counts(io.BytesIO(content))
        outcomes = [receive(site, raw, live=True) for raw in messages]
    except InvalidInput as error:
        outcomes = [Outcome(header_of(raw), "failed", Fault(SEQUENCE, str(error))) for raw in messages]
    answers = (
        acknowledgement(one.header, interfaces.sender(one.header.sender), one.fault, insisting) for one in outcomes
    )
    return list(filter(None, answers))


def receive(site: Site, raw: bytes, live: bool) -> Outcome:
    """`live` unless it comes from a file."""
    header, now = header_of(raw), clock.now()
    kind = "^".join(filter(None, (header.type, header.event)))
    message = Message(
        new_id(), _digest(raw, header), header.sender, kind, header.control_id, now, "stored", None, live, "[]", raw
    )
    try:
        with site.store.database.connect():
            if live and header is not UNREADABLE:
                site.store.messages.heard(header.sender, now)
            # Resends are rare, so it is cheaper to find one out by trying.
            try:
                return _store(site, message, header, site.store.messages.add)
            except Unavailable:
                raise
            except Exception:
                known = site.store.messages.state_of(message.digest) in ("stored", "ignored")
            return Outcome(header, None) if known else apply(site, message, header)
    except Unavailable as error:
        return Outcome(header, "failed", Fault(INTERNAL, str(error)))


def apply(site: Site, message: Message, header: Header) -> Outcome:
    """For a message that has not been stored, and may have failed before."""
    try:
        return _store(site, message, header, lambda kept: site.store.messages.keep([kept]))
    except Unavailable:
        raise
    except Refusal as error:
        fault = Fault(error.code, str(error))
    except WardcastError as error:
        fault = Fault(DUPLICATE_KEY if error.status == 409 else DATA_TYPE, str(error))
    except Exception as error:
        log.error("A message could not be read: %s", trace_without_data(error))
        fault = Fault(INTERNAL, "An unexpected error; the server's log has the trace.")
    site.store.messages.keep([message._replace(state="failed", note=fault.text)])
    return Outcome(header, "failed", fault)


def _store(site: Site, message: Message, header: Header, keep: Callable[[Message], None]) -> Outcome:
    return until_not_overtaken(lambda: _attempt(site, message, header, keep))


def _attempt(site: Site, message: Message, header: Header, keep: Callable[[Message], None]) -> Outcome:
    sender = site.interfaces.current().sender(header.sender)
    draft = new_draft(site, header.sender, sender, message.received_at)
    state = read_message(message.raw, Header(message.raw) if header is UNREADABLE else header, sender, draft)
    patient_ids = sorted(draft.patient_ids.union(*draft.merges) or mentions.in_message(site, message))
    message = message._replace(
        state=state, note=" ".join(draft.notes[:10]) or None, patient_ids=orjson.dumps(patient_ids).decode()
    )
    commit(site, [draft], lambda: keep(message), bool(message.live) and not sender.history, draft.basis)
    return Outcome(header, state, note=message.note)


def _digest(raw: bytes, header: Header) -> str:
    """A resend may have another MSH-7, and other line endings."""
    lines = raw.splitlines()
    if header is not UNREADABLE:
        fields = header.msh.fields
        lines[0] = "|".join(fields[:7] + fields[8:]).encode("latin-1")
    return hashlib.sha256(b"\r".join(filter(None, lines))).hexdigest()[:32]
