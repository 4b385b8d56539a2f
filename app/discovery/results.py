"""Reads a stored search: as a table, and the patients and records behind a pattern."""

import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from app.discovery.languages import language_of
from app.discovery.spec import search_kind
from app.site import Site
from app.timeline.abstraction import Abstraction
from app.timeline.chart import evidence
from app.timeline.clock import iso, micros
from app.timeline.histories import Histories

_FIRST_COLUMNS = {"tirp": ["codes", "relations"], "milprit": ["pattern", "level"]}
_FIGURES = ["odds_of", "odds_ratio", "odds_ratio_low", "odds_ratio_high", "p_value", "q_value"]


def pattern_table(search: dict[str, Any], patterns: list[dict[str, Any]]) -> pa.Table:
    def cell(value: Any) -> Any:
        return " ".join(map(_word, value)) if isinstance(value, list) else value

    names = [*_FIRST_COLUMNS[search["kind"]], "patients", "support", "size", "number", "text"]
    columns = {name: [cell(pattern[name]) for pattern in patterns] for name in names}
    if len(search["classes"]) > 1:
        for label in search["classes"]:
            for name in ("patients", "support"):
                columns[f"{name}_{label}"] = [pattern["classes"][label][name] for pattern in patterns]
        columns |= {name: [pattern.get(name) for pattern in patterns] for name in _FIGURES}
    return pa.table(columns)


def _word(code: str) -> str:
    return '"' + code.replace('"', '""') + '"' if " " in code or '"' in code else code


def matches(site: Site, search_id: str, number: int, skip: int, limit: int) -> list[dict[str, Any]]:
    """The patients that the search counted, each with their first instance as the store has it now."""
    searches = site.store.searches
    search, pattern = searches.get(search_id), searches.pattern(search_id, number)
    holders = np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(pattern.holders), "u1")))
    members = searches.members(
        search_id, np.setdiff1d(holders, searches.erased(search_id))[skip : skip + limit].tolist()
    )
    site.store.audit.note("read a pattern's records", (member.patient_id for member in members))
    spec = search_kind(search["spec"]).parse(search["spec"])
    abstraction, lookback = Abstraction.model_validate(searches.abstraction(search_id)), spec.chosen_inputs.lookback

    timelines = site.store.records.read([member.patient_id for member in members])
    as_of = np.array([member.as_of for member in members], "i8")
    histories = Histories(
        timelines, np.arange(len(members)), as_of, abstraction.vocabulary, micros(lookback) if lookback else None
    )
    sequences = abstraction.sequences(histories.cut())
    language = language_of(spec, site.catalogue, abstraction, sequences, 1)
    instances = {own[0]: own[1:] for own in language.search.instances(list(map(int, pattern.keys.split()))).tolist()}

    def slot(row: int, as_of: int) -> dict[str, Any]:
        intervals, space = language.intervals(row), language.search.space
        return {
            "code": abstraction.names[sequences.symbol[intervals[0]]],
            "start": iso(space.start[row]),
            "end": iso(space.end[row]) if space.end[row] <= as_of else None,
            "evidence": evidence(timelines, [one for interval in intervals for one in sequences.rows(interval)], as_of),
        }

    return [
        {
            "patient_id": member.patient_id,
            "as_of": iso(member.as_of),
            "label": member.label,
            "intervals": [slot(row, member.as_of) for row in instances.get(place, ())],
        }
        for place, member in enumerate(members)
    ]
