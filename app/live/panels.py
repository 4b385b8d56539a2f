"""A panel is one patient's results of one collection time. Which have changed, and which rules they fire."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from app.kernels import Array
from app.live.rounds import Round
from app.scoring.rules import Rules
from app.store.changes import RECENT
from app.store.worklist import Entry, WorklistStore
from app.timeline import clock
from app.timeline.chart import in_full
from app.timeline.clock import FOREVER
from app.timeline.histories import Histories
from app.timeline.timelines import Timelines

_CRITICAL_FLAGS = {"HH", "LL", "AA", "HU", "LU", "CRITICAL", "PANIC"}
_TREND = 8
Finding = dict[str, Any]


@dataclass
class Panel:
    patient: int
    time: int
    earlier: Entry | None
    rows: Array
    results: list[dict[str, Any]]
    rules: list[Finding]
    known_rules: list[Finding]
    prediction: dict[str, Any] | None = None

    def ward(self, round: Round) -> str | None:
        """Where the patient is now, else where the results say, else where they were then."""
        sent = next(filter(None, (one["ward"] for one in self.results)), None)
        return round.ward(self.patient, round.now) or sent or round.ward(self.patient, self.time)


def changed_panels(worklist: WorklistStore, round: Round) -> Iterator[Panel]:
    """Those that have changed, and later ones, whose baseline may have. The others only follow the ward."""
    timelines, stored = round.timelines, dict[str, dict[int, Entry]]()
    times = {time for change in round.changes for time in change.touched}
    for entry in worklist.of(timelines.patient_ids, sorted(times), round.now - RECENT):
        stored.setdefault(entry.patient_id, {})[entry.time] = entry
    current = timelines.codebook.is_lab[timelines.rows["term"]] & (timelines.rows["replaced_at"] == FOREVER)
    for patient, change in enumerate(round.changes):
        entries, touched = stored.get(change.patient_id, {}), set(change.touched)
        since = min(touched, default=clock.DAWN if change.revised else FOREVER)
        later = (time for time, one in entries.items() if time > since and (one.is_open or time >= round.now - RECENT))
        again = touched.intersection(entries).union(later)
        if ward := round.ward(patient, round.now) if entries else None:
            moved = (one for time, one in entries.items() if time not in again and one.is_open and one.ward != ward)
            round.entries += [one._replace(ward=ward) for one in moved]
        first, stop = timelines.offsets[patient : patient + 2]
        rows = first + np.flatnonzero(current[first:stop])
        rows = rows[timelines.rows["time"][rows].argsort(kind="stable")]
        taken = timelines.rows["time"][rows]
        alerted = {alert.as_of for alert in round.alerts.get(change.patient_id, ()) if not alert.model}
        # A correction may have moved a result that waits for review to another time.
        waiting = change.revised and any(
            entries[time].is_open and len(orjson.loads(entries[time].body)["results"]) > (taken == time).sum()
            for time in touched & entries.keys()
        )
        for time in sorted(again.union(touched if waiting else change.listed, touched & alerted)):
            own = rows[taken.searchsorted(time) : taken.searchsorted(time, "right")]
            yield Panel(patient, time, entries.get(time), own, [], [], [])


def apply_rules(rules: Rules, histories: Histories, panels: list[Panel], now: int) -> None:
    checked, timelines = rules.check(histories), histories.timelines
    rows = np.concatenate([panel.rows for panel in panels])
    limits = timelines.codebook.ranges(*(timelines.rows[name][rows] for name in ("term", "low", "high")))
    results = iter(zip(in_full(timelines, rows, now), *(limit.tolist() for limit in limits), strict=True))
    for place, panel in enumerate(panels):
        for row, (result, low, high) in zip(panel.rows, results, strict=False):
            if result["usable"]:  # the catalogue's range stands in where none was sent
                result |= {"low": None if np.isnan(low) else low, "high": None if np.isnan(high) else high}
            term = timelines.codebook.terms[timelines.rows["term"][row]]
            panel.results.append(result | {"term": term, "trend": _trend(timelines, row)})
        if checked.findings.status[place].any():
            told, taken = checked.told(place), clock.iso(panel.time)
            panel.rules, panel.known_rules = (
                [one for one in told[name] if any(cited["time"] == taken for cited in one["evidence"])]
                for name in ("rules", "known_rules")
            )
        if panel.earlier and panel.known_rules:  # older results that arrive later must not lower it
            fired = {cause_of(one): one for one in orjson.loads(panel.earlier.body)["rules"]}
            panel.rules += [fired[cause_of(one)] for one in panel.known_rules if cause_of(one) in fired]
            panel.known_rules = [one for one in panel.known_rules if cause_of(one) not in fired]
        ruled = {cited["code"] for one in panel.rules for cited in one["evidence"]}
        flagged = (one for one in panel.results if _CRITICAL_FLAGS & set((one["flag"] or "").upper().split()))
        panel.rules += [_flagged(one) for one in flagged if one["code"] not in ruled]


def _trend(timelines: Timelines, row: int) -> list[float]:
    """The test's last few values, up to this one. A timeline has them just before it."""
    before = slice(max(row - 3 * _TREND, 0), row + 1)
    rows, rank = timelines.rows[before], timelines.codebook.rank
    same = (rows["patient"] == rows["patient"][-1]) & (rank[rows["term"]] == rank[rows["term"][-1]])
    kept = same & timelines.usable[before] & (rows["replaced_at"] == FOREVER)
    return rows["value"][kept][-_TREND:].tolist() if kept[-1] else []


def cause_of(finding: Finding) -> str:
    return " ".join([finding["rule"], *(str(cited["value"])[:40] for cited in finding["evidence"])])


def spoken_result(result: dict[str, Any]) -> str:
    value = result["value"][:80] if isinstance(result["value"], str) else f"{result['value']:g}"
    return f"{result['code']} {result['comparator'] or ''}{value} {result['unit'] or ''}".rstrip()


def _flagged(result: dict[str, Any]) -> Finding:
    cited = {"table": "labs", **{name: result[name] for name in ("code", "time", "value", "unit")}}
    text = f"{spoken_result(result)} is flagged {result['flag']} by the laboratory"
    return {"rule": result["code"], "status": "fired", "text": text, "comment": result["comment"], "evidence": [cited]}
