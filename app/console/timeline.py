"""What the patient page plots. Times are milliseconds on the site's wall clock, as plotly.js knows no zones."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Any

import numpy as np

from app.console.drawings import printed_unit
from app.kernels import Array
from app.live.watched import Watched
from app.timeline import clock
from app.timeline.chart import in_full, side_of
from app.timeline.histories import Histories
from app.timeline.records import COMPARATORS, ENCOUNTER
from app.timeline.timelines import Timelines

_TESTS, _LANES, _MOMENTS = 10, 30, 48
_QUARTER = 15 * clock.MINUTE  # no clock changes within one
_KINDS = (ENCOUNTER, "ward", "medication")  # in this order, and then the others


class Timeline:
    """One patient's records as they were known at a moment."""

    def __init__(self, timelines: Timelines, as_of: int, zone: tzinfo) -> None:
        self._timelines, self._as_of, self._book = timelines, as_of, timelines.codebook
        self._offset = lru_cache(None)(lambda quarter: _offset(quarter * _QUARTER, zone))
        everything, one = np.ones(len(timelines.rows), bool), (np.array([0]), np.array([as_of]))
        self._labs, self._intervals = (
            self._by_name(timelines.visible(terms, *one, among=everything)[0])
            for terms in (self._book.is_lab, self._book.is_interval)
        )

    def latest(self) -> list[dict[str, Any]]:
        """Each test's newest result, newest first."""
        rows = np.array([own[-1] for own in self._labs.values()], "i8")
        results, (lows, highs) = in_full(self._timelines, rows, self._as_of), self._ranges(rows)
        for result, name, low, high in zip(results, self._labs, lows, highs, strict=True):
            result |= {"name": name} | ({"low": low, "high": high} if result["usable"] else {})
        return sorted(results, key=lambda one: -datetime.fromisoformat(one["time"]).timestamp())

    def ward(self) -> str | None:
        return self._timelines.ward(0, self._as_of, self._as_of)

    def plottable(self) -> list[str]:
        return sorted(
            (name for name, rows in self._labs.items() if self._timelines.usable[rows].any()), key=str.casefold
        )

    def chosen_tests(self, asked: list[str] | None, cited: list[str]) -> list[str]:
        """Unless asked for: those that the reasons cite, and then those with the most results."""
        counts = Counter({name: int(self._timelines.usable[rows].sum()) for name, rows in self._labs.items()})
        wanted = asked or [*cited, *(name for name, _ in counts.most_common(_TESTS))]
        names = list(dict.fromkeys(name for name in wanted if counts[name]))
        return names if asked else sorted(names[: max(_TESTS, len(set(cited)))], key=str.casefold)

    def marks(self, evidence: Sequence[dict[str, Any]]) -> list[list[Any]]:
        """Where cited records lie in the plot."""
        return [
            [one["table"], one["code"], *self._wall(np.array([_micros(one.get("time") or one["start"])]))]
            for one in evidence
            if "code" in one
        ]

    def plot(self, tests: list[str], models: list[Watched], cited: list[dict[str, Any]], last: int) -> dict[str, Any]:
        rows = self._timelines.rows

        def recency(name: str) -> tuple[bool, bool, int]:
            own = self._intervals[name]
            named = any(record.get("code") == name for record in cited)
            return not named, self._kind(own[0]) != ENCOUNTER, -int(np.minimum(rows["end"][own], self._as_of).max())

        lanes = sorted(self._intervals, key=recency)[:_LANES]
        lanes.sort(key=lambda name: (_rank(self._kind(own := self._intervals[name][0])), int(rows["time"][own])))
        times = np.concatenate(
            [rows["time"][own] for own in (*self._labs.values(), *self._intervals.values())] or [[last]]
        )
        return {
            "asOf": self._wall(np.array([self._as_of]))[0],
            "span": [min(walls := self._wall(np.append(np.unique(times), [self._as_of, last]))), max(walls)],
            "risks": [risk for one in models if (risk := self._risk(one, np.unique(times)))],
            "lanes": [self._lane(name) for name in lanes],
            "hiddenLanes": len(self._intervals) - len(lanes),
            "tests": [self._test(name) for name in tests],
        }

    def _by_name(self, rows: Array) -> dict[str, Array]:
        """In order of time. A test that came in a second unit is named with it."""
        found, term = dict[str, Array](), self._timelines.rows["term"]
        series = np.split(rows, np.flatnonzero(np.diff(self._book.rank[term[rows]])) + 1) if len(rows) else []
        for own in sorted(series, key=lambda own: -int(self._timelines.usable[own].sum())):
            meaning = self._book.meanings[term[own[0]]]
            found[
                f"{meaning.code} ({meaning.unit or meaning.kind or 'no unit'})"
                if meaning.code in found
                else meaning.code
            ] = own
        return found

    def _test(self, name: str) -> dict[str, Any]:
        own = self._labs[name][self._timelines.usable[self._labs[name]]]
        rows, (lows, highs) = self._timelines.rows[own], self._ranges(own)
        signs, values = [COMPARATORS[sign] for sign in rows["comparator"].tolist()], rows["value"].tolist()
        unit = printed_unit(self._book.meanings[rows["term"][0]].unit)
        return {"name": name, "unit": unit, "low": lows[-1], "high": highs[-1], "signs": signs} | {
            "sides": list(map(side_of, values, lows, highs, signs)),
            "x": self._wall(rows["time"]),
            "y": values,
        }

    def _lane(self, name: str) -> dict[str, Any]:
        rows = self._timelines.rows[self._intervals[name]]
        return {
            "name": name,
            "kind": self._kind(self._intervals[name][0]),
            "start": self._wall(rows["time"]),
            "end": self._wall(np.minimum(rows["end"], self._as_of)),
            "open": (rows["end"] > self._as_of).tolist(),
        }

    def _risk(self, watched: Watched, times: Array) -> dict[str, Any] | None:
        """As the model would have said it at each moment, with gaps where its cohort did not cover the patient."""
        recent = times[times >= self._as_of - 14 * clock.DAY]
        picks = [
            own[np.linspace(0, len(own) - 1, min(len(own), count)).astype(int)]
            for own, count in ((times, _MOMENTS // 4), (recent, _MOMENTS))
        ]
        moments = np.unique(np.concatenate([*picks, [self._as_of]]).clip(max=self._as_of))
        histories = Histories(self._timelines, np.zeros(len(moments), "i8"), moments)
        risks, model = np.full(len(moments), np.nan), watched.served.model
        if len(covered := np.flatnonzero(watched.covers(histories, followed=False))):
            found = model.predict(histories.take(covered))
            risks[covered] = np.where(found.usable, 100 * found.probabilities[:, 0], np.nan)
        if np.isnan(risks).all():
            return None
        threshold = 100 * model.thresholds[0] if model.thresholds else None
        return {
            "name": watched.served.manifest.name,
            "threshold": threshold,
            "x": self._wall(moments),
            "y": _or_none(risks.round(1)),
        }

    def _kind(self, row: int) -> str:
        return self._book.meanings[self._timelines.rows["term"][row]].kind

    def _ranges(self, rows: Array) -> list[list[float | None]]:
        limits = self._book.ranges(*(self._timelines.rows[name][rows] for name in ("term", "low", "high")))
        return list(map(_or_none, limits))

    def _wall(self, times: Array) -> list[int]:
        return [(time + self._offset(time // _QUARTER)) // 1000 for time in times.tolist()]


def _offset(when: int, zone: tzinfo) -> int:
    return clock.micros(clock.moment(when).astimezone(zone).replace(tzinfo=UTC)) - when


def _micros(text: str) -> int:
    return clock.micros(datetime.fromisoformat(text))


def _rank(kind: str) -> tuple[int, str]:
    return _KINDS.index(kind) if kind in _KINDS else len(_KINDS), kind


def _or_none(values: Array) -> list[float | None]:
    return [None if value != value else value for value in values.tolist()]
