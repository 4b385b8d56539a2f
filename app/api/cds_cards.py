"""Advice as CDS Hooks cards."""

import re
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from app.live.advice import Estimate
from app.store.worklist import Entry
from app.timeline.clock import plural, spoken_chance

_LONGEST_SUMMARY, _REASONS = 139, 5
_ASSOCIATION = "This is an association among this hospital's past patients, and not a known effect"
_OVERRIDES = [
    {"system": "urn:wardcast:override", "code": code, "display": display}
    for code, display in (
        ("known", "Already known and being managed"),
        ("benefit", "The benefit outweighs the risk"),
        ("wrong-data", "The data behind it is wrong"),
        ("not-relevant", "Not relevant to this patient"),
    )
]


class Card(NamedTuple):
    about: str
    content: dict[str, Any]


def _card(about: str, indicator: str, summary: str, source: str, points: Iterable[str], closing: str = "") -> Card:
    summary = " ".join(summary.split())
    content = {
        "uuid": str(uuid.uuid4()),
        "summary": summary if len(summary) <= _LONGEST_SUMMARY else f"{summary[: _LONGEST_SUMMARY - 1]}…",
        "indicator": indicator,
        "source": {"label": source},
        "detail": "\n\n".join(filter(None, ("\n".join(f"- {_plain(point)}" for point in points), closing))),
        "overrideReasons": _OVERRIDES,
    }
    return Card(about, {name: part for name, part in content.items() if part})


def _plain(text: str) -> str:
    """Codes and comments are senders' text, and must not become Markdown, links or HTML."""
    return re.sub(r"[\\`*_\[\]<>&!#|~@]|:(?=/)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()), flags=re.IGNORECASE)


def _points(estimate: Estimate) -> list[str]:
    reasons = estimate.prediction["reasons"][:_REASONS]
    found = [f"{'Raises' if one['weight'] > 0 else 'Lowers'} it: {one['text']}" for one in reasons]
    return found + [f"Caution: {one['text']}" for one in estimate.prediction["cautions"]]


def chart_cards(critical: list[Entry], estimates: list[Estimate]) -> Iterator[Card]:
    for entry in critical:
        rules = orjson.loads(entry.body)["rules"]
        points = [text for one in rules for text in (one["text"], one["comment"]) if text]
        yield _card(
            entry.id,
            "critical",
            f"Critical result, not yet reviewed: {rules[0]['text']}",
            "Wardcast",
            dict.fromkeys(points),
        )
    for one in (one for one in estimates if one.warns and one.risk is not None):
        summary = f"Raised risk of {one.watched.outcome}: {spoken_chance(one.risk or 0)}"
        yield _card(
            one.prediction["id"],
            "warning",
            summary,
            f"Wardcast {one.watched.reference}",
            _points(one),
            f"{_ASSOCIATION}.",
        )


def order_cards(estimates: list[Estimate], unread: int) -> Iterator[Card]:
    """A model that was made for the drug always answers. Any other speaks only to warn."""
    if unread:
        summary = (
            f"Not checked for adverse drug event risk: {plural(unread, 'order')} whose drug could not be identified"
        )
        yield _card("", "info", summary, "Wardcast", [])
    for one in (one for one in estimates if one.warns or one.watched.index):
        about, source, outcome = one.prediction["id"], f"Wardcast {one.watched.reference}", one.watched.outcome
        if one.risk is None:
            why = (
                "the patient is unlike those it learned from"
                if one.prediction["status"] == "not_covered"
                else "too little history"
            )
            yield _card(
                about,
                "info",
                f"No estimate of {outcome} with {one.drug}: {why}",
                source,
                _points(one),
                "That does not mean that the risk is low.",
            )
        else:
            summary = f"In patients like this, {one.drug} is associated with {outcome} in {spoken_chance(one.risk)}"
            closing = f"Estimated as if the order began now. {_ASSOCIATION} of the drug."
            yield _card(about, "warning" if one.warns else "info", summary, source, _points(one), closing)
