"""FHIR resources in bulk, a line each. One that fails is kept, and holds up no other."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import orjson

from app.errors import InvalidInput
from app.feeds.bundles import read_bundle, take_bundle
from app.feeds.fhir import Intake, type_of, unstored
from app.feeds.summary import MessageSummary
from app.intake.draft import Refusal
from app.intake.fhir.models import MODELS
from app.intake.fhir.naming import valid_id
from app.site import Site
from app.store.messages import Message

A_COMMIT = 500


def take_lines(intake: Intake, lines: list[tuple[int, bytes]], summary: MessageSummary) -> list[Message]:
    """Stages them, and gives back those that failed."""
    failed: list[Message] = []
    read: list[tuple[int, Any]] = []
    for number, line in lines:
        try:
            read.append((number, orjson.loads(line)))
        except orjson.JSONDecodeError as error:
            cause = f"is not valid JSON in UTF-8, at line {number + error.lineno - 1}, column {error.colno}"
            summary.reject(f"line {number}", cause)
            failed.append(unstored(line.decode("latin-1"), "failed", InvalidInput(cause), False)._replace(raw=line))
    for type in MODELS:
        ids = (valid_id(one.get("id")) for _, one in read if isinstance(one, dict) and one.get("resourceType") == type)
        intake.shelf.fetch(type, filter(None, ids))
    for number, content in sorted(read, key=lambda pair: isinstance(pair[1], dict) and "link" in pair[1]):
        for place, part, fault in _take(intake, content, summary):
            summary.reject(f"line {number}{place}", str(fault))
            failed.append(
                unstored(part, "waiting" if getattr(fault, "code", "") == "not-found" else "failed", fault, False)
            )
    return failed


def _take(intake: Intake, content: Any, summary: MessageSummary) -> list[tuple[str, Any, InvalidInput]]:
    try:
        if (type := type_of(content)) == "Bundle":
            return _take_bundle(intake, content, summary)
        if type not in MODELS:
            summary.count(None)
            return []
        if (type, id := valid_id(content.get("id"))) in intake.shelf.staged:
            intake.commit()
        summary.count((intake.put(content, id) if id else intake.create(content)).effect)
        return []
    except InvalidInput as error:
        return [("", content, error)]


def _take_bundle(intake: Intake, content: Any, summary: MessageSummary) -> list[tuple[str, Any, InvalidInput]]:
    bundle = read_bundle(content)
    intake.commit()
    try:
        results = take_bundle(intake, bundle)
    except Refusal:
        intake.abandon()
        raise
    for result in results:
        if not result.error:
            summary.count(result.done.effect if result.done else "updated" if result.status == 204 else None)
    return [
        (f", entry {place + 1}", entry.resource or {}, result.error)
        for place, (entry, result) in enumerate(zip(bundle.entry, results, strict=True))
        if result.error
    ]


def _batches(messages: Iterator[Message]) -> Iterator[list[Message]]:
    return iter(lambda: list(islice(messages, A_COMMIT)), [])


def replay_resources(site: Site, messages: Iterator[Message], summary: MessageSummary | None) -> None:
    """A resource that has been stored since is not overwritten."""
    summary = summary or MessageSummary(file="", format="fhir")
    for live, batch in (
        (live, part) for live, run in groupby(messages, lambda one: one.live) for part in _batches(run)
    ):
        intake, outcomes = Intake(site, reported=bool(live)), []
        for message in batch:
            intake.newer_than, own = message.received_at, MessageSummary(file="", format="fhir")
            if failed := take_lines(intake, [(1, message.raw)], own):
                summary.reject(message.id, failed[0].note or "")
                outcomes.append(message._replace(state=failed[0].state, note=failed[0].note))
            else:
                summary.count("stored")
                outcomes.append(message._replace(state="stored", note=None))
        intake.commit(lambda: site.store.messages.keep(outcomes))  # noqa: B023 (it is called at once)
