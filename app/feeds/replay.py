"""The codes that still need a mapping, applying one that has changed, and reading failed messages again."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any

from pydantic import Field

from app.feeds import hl7, mentions
from app.feeds.bulk import replay_resources
from app.feeds.summary import MessageSummary
from app.intake.draft import MEDICATION, Sent
from app.intake.hl7.syntax import header_of
from app.intake.senders import Coding
from app.interfaces import FHIR
from app.progress import Progress
from app.site import Site
from app.store.messages import Message, SentCode
from app.stored import Many, Options
from app.timeline import clock
from app.timeline.records import LABS, Term

_RETRIED = ("failed", "waiting")
OUTDATED = "mapped since: replay to apply it"


class Replay(Options):
    """With no `ids`: every failed message, and every stored record whose code or unit is now mapped otherwise."""

    ids: Many[Annotated[str, Field(pattern=r"^\w{1,64}$")]] = []
    sender: str | None = Field(None, pattern=r"^[^\x00]*$", description="APPLICATION@FACILITY, or `fhir`.")


def _meaning(site: Site, text: str) -> tuple[Sent, Coding, str, str]:
    sent = Sent.of(text)
    return sent, *sent.meaning(site.interfaces.checked().feed(sent.sender), site.catalogue)


def _problem(site: Site, stored: SentCode) -> str | None:
    sent, coding, code, unit = _meaning(site, stored.sent)
    if (code, unit) != (stored.stored_code, stored.stored_unit):
        return OUTDATED
    declared = site.interfaces.checked().feed(sent.sender).mapped([coding])
    if sent.kind != LABS:
        return "drug stored under its own code" if sent.kind == MEDICATION and not declared else None
    if site.catalogue.resolve(Term(LABS, code, unit=unit)).scale is None:
        return "unit cannot be converted: no rule or model reads it"
    return None if declared or site.catalogue.knows(code) else "not in the catalogue: no rule reads it"


def unmapped(site: Site) -> list[dict[str, Any]]:
    """Results first."""
    found = []
    for stored, first_seen in site.store.messages.codes():
        if problem := _problem(site, stored):
            sent, coding, *_ = _meaning(site, stored.sent)
            named = {"code": coding.code, "system": coding.system, "name": stored.name, "unit": sent.unit}
            found.append(
                {
                    "sender": sent.sender,
                    "kind": sent.kind,
                    **named,
                    "problem": problem,
                    "first_seen": clock.iso(first_seen),
                }
            )
    return sorted(found, key=lambda one: one["kind"] != LABS)


def replay(site: Site, asked: Replay, progress: Progress) -> dict[str, Any]:
    """Failed messages are read in order of arrival. A stored one never is again: it could undo what came after it."""
    site.interfaces.checked()
    messages, summary = site.store.messages, MessageSummary(file="", format="hl7")
    remapped = 0 if asked.ids else _remap(site, asked.sender, progress)
    chosen = list(map(messages.get, sorted(asked.ids)))
    summary.unchanged = sum(one.state == "stored" for one in chosen)

    def unstored() -> Iterator[Message]:
        failed = (messages.in_order(sender=asked.sender, state=state) for state in _RETRIED if not asked.ids)
        return chain((one for one in chosen if one.state != "stored"), *failed)

    for message in (one for one in unstored() if one.sender != FHIR):
        hl7.apply(site, message, header_of(message.raw)).count_in(summary, message.id)
    replay_resources(site, (one for one in unstored() if one.sender == FHIR), summary)
    return {"remapped": remapped} | summary.model_dump(exclude={"file", "format"})


def _remap(site: Site, sender: str | None, progress: Progress) -> int:
    messages, meanings = site.store.messages, {}
    outdated = {
        one[:3]: one
        for one, _ in messages.codes()
        if sender in (None, Sent.of(one.sent).sender) and _problem(site, one) == OUTDATED
    }
    for term in site.store.records.codebook().terms:
        if (term.sent, term.code, term.unit) in outdated:
            *_, code, unit = _meaning(site, term.sent)
            meanings[term] = term._replace(code=code, unit=unit)
    messages.add_codes(
        [SentCode(one.sent, *_meaning(site, one.sent)[2:], one.name) for one in outdated.values()], clock.now()
    )
    count = site.store.records.remap(meanings, progress)
    for one in outdated.values():
        messages.forget_code(one)
    return count


def shown(message: Message, may_read: bool = True) -> dict[str, Any]:
    """A control id can name a patient, as that of a FHIR resource does."""
    message = message if may_read else message._replace(control_id="")
    fields = {name: getattr(message, name) for name in ("id", "sender", "kind", "control_id", "state", "note")}
    return fields | {"received_at": clock.iso(message.received_at)}


def as_it_arrived(site: Site, id: str) -> Message:
    message = site.store.messages.get(id)
    site.store.audit.note(f"read the message {id}", mentions.in_message(site, message) or [None])
    return message


def dismiss(site: Site, id: str) -> Message:
    """It stays, and is no longer counted or replayed as a failure."""
    message = site.store.messages.get(id)
    if message.state in _RETRIED:
        site.store.messages.keep([message := message._replace(state="dismissed")])
    return message
