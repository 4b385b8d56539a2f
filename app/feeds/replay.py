"""The codes that still need a mapping, and reading kept messages again once they have one."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import orjson
from pydantic import Field

from app.errors import InvalidInput
from app.feeds import hl7
from app.feeds.bulk import replay_resources
from app.feeds.fhir import Intake
from app.feeds.summary import MessageSummary
from app.intake.draft import MEDICATION
from app.intake.fhir.models import MODELS, REFERRED_TO
from app.intake.senders import Coding, Sender
from app.interfaces import FHIR
from app.progress import Progress
from app.site import Site
from app.store.messages import Message, SentCode
from app.stored import Options
from app.timeline import clock
from app.timeline.records import LABS, Term

_RETRIED = ("failed", "waiting")
OUTDATED = "mapped since: replay to apply it"


class Replay(Options):
    """With no `ids`: every failed message, and every stored one whose codes are now mapped otherwise."""

    ids: list[str] = []
    sender: str | None = Field(None, description="APPLICATION@FACILITY, or `fhir`.")


def _is_outdated(sender: Sender, sent: SentCode) -> bool:
    mapped = sender.mapped([Coding(sent.code, sent.name, sent.system)])
    return (mapped[1] if mapped else sent.code, sender.unit(sent.code, sent.unit)) != (
        sent.stored_code,
        sent.stored_unit,
    )


def _problem(site: Site, sent: SentCode) -> str | None:
    sender = site.interfaces.checked().feed(sent.sender)
    if _is_outdated(sender, sent):
        return OUTDATED
    declared = sender.mapped([Coding(sent.code, sent.name, sent.system)])
    if sent.kind != LABS:
        return "drug stored under its own code" if sent.kind == MEDICATION and not declared else None
    if site.catalogue.resolve(Term(LABS, sent.stored_code, unit=sent.stored_unit)).scale is None:
        return "unit cannot be converted: no rule or model reads it"
    return None if declared or site.catalogue.knows(sent.stored_code) else "not in the catalogue: no rule reads it"


def unmapped(site: Site) -> list[dict[str, Any]]:
    """Results first."""
    found = [
        {name: getattr(sent, name) for name in ("sender", "kind", "code", "system", "name", "unit")}
        | {"problem": problem, "first_seen": clock.iso(first_seen)}
        for sent, first_seen in site.store.messages.codes()
        if (problem := _problem(site, sent))
    ]
    return sorted(found, key=lambda one: one["kind"] != LABS)


def replay(site: Site, asked: Replay, progress: Progress) -> dict[str, Any]:
    """In order of arrival."""
    messages, summary = site.store.messages, MessageSummary(file="", format="hl7")
    outdated = [
        sent
        for sent, _ in messages.codes()
        if not asked.ids
        and asked.sender in (None, sent.sender)
        and _is_outdated(site.interfaces.checked().feed(sent.sender), sent)
    ]
    site.interfaces.checked()
    chosen = list(map(messages.get, sorted(asked.ids)))
    if not asked.ids:
        for sender in progress.over(sorted({sent.sender for sent in outdated}), "mapping"):
            codes = [sent for sent in outdated if sent.sender == sender]
            rejected = summary.rejected
            (_remap_resources if sender == FHIR else _remap_messages)(site, sender, codes, summary)
            for sent in codes if summary.rejected == rejected else ():
                messages.forget_code(sent)

    def unstored() -> Iterator[Message]:
        return chain(
            chosen, *(messages.in_order(sender=asked.sender, state=state) for state in _RETRIED if not asked.ids)
        )

    for message in (one for one in unstored() if one.sender != FHIR):
        _count(summary, message, _again(site, message))
    replay_resources(site, (one for one in unstored() if one.sender == FHIR), summary)
    return summary.model_dump(exclude={"file", "format"})


def _again(site: Site, message: Message) -> hl7.Outcome:
    """A message that failed goes on the worklist now. Results that were stored are already where they belong."""
    fresh = message.state != "stored"
    return hl7.apply(site, message, hl7.header_of(message.raw), reported=fresh, fresh=fresh)


def _count(summary: MessageSummary, message: Message, outcome: hl7.Outcome) -> None:
    if outcome.fault:
        summary.reject(message.id, outcome.fault.text)
    else:
        summary.count(outcome.state)


def _remap_messages(site: Site, sender: str, codes: list[SentCode], summary: MessageSummary) -> None:
    plain = all(sent.code.isascii() and not set(sent.code) & set("|^~\\&") for sent in codes)
    spellings = {sent.code.encode() for sent in codes}
    for message in site.store.messages.in_order(sender=sender, state="stored"):
        if not plain or any(spelling in message.raw for spelling in spellings):
            _count(summary, message, _again(site, message))


def _remap_resources(site: Site, sender: str, codes: list[SentCode], summary: MessageSummary) -> None:
    intake, kinds = Intake(site, reported=False, fresh=False), {sent.kind for sent in codes}
    for type in (name for name in MODELS if name not in REFERRED_TO):
        if kinds <= {LABS} and type != "Observation":
            continue
        for batch in site.store.resources.batches(type):
            intake.shelf.fetch(type, [kept.id for kept in batch])
            for kept in (kept for kept in batch if kept.body):
                try:
                    intake.put(orjson.loads(kept.body), kept.id)
                    summary.count("stored")
                except InvalidInput as error:
                    summary.reject(type, str(error))
            intake.commit()


def shown(message: Message) -> dict[str, Any]:
    fields = {name: getattr(message, name) for name in ("id", "sender", "kind", "control_id", "state", "note")}
    return fields | {"received_at": clock.iso(message.received_at)}


def dismiss(site: Site, id: str) -> Message:
    """It stays, and is no longer counted or replayed as a failure."""
    message = site.store.messages.get(id)
    if message.state in _RETRIED:
        site.store.messages.keep([message := message._replace(state="dismissed")])
    return message
