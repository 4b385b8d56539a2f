"""A numbered list of terms with their meanings, as arrays that whole columns can be read through."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from app.kernels import Array, kernel
from app.timeline.catalogue import Catalogue, Meaning, folded
from app.timeline.records import ENCOUNTER, INTERVALS, LABS, PATIENTS, Term

_FACTOR, _OFFSET, _LEAST, _MOST, _LOW, _HIGH = range(6)
_NO_RANGE = (np.nan, np.nan)
Key = tuple[str, str, str, str]


class Codebook:
    def __init__(self, catalogue: Catalogue, terms: Sequence[Term], earlier: "Codebook | None" = None) -> None:
        """What an `earlier` one has worked out for the first terms is kept, so that a new term costs little."""
        self.catalogue, self.terms = catalogue, terms
        known, keys = (earlier.meanings, earlier.keys) if earlier else ([], [])
        self.meanings: list[Meaning] = [*known, *map(catalogue.resolve, terms[len(known) :])]
        self.keys: list[Key] = [*keys, *(meaning.key for meaning in self.meanings[len(keys) :])]
        self._tables: dict[Hashable, Array] = earlier._tables.copy() if earlier else {}
        order, rank = (earlier._order, earlier.rank) if earlier else ([], np.zeros(0, "i8"))
        new = sorted(key for key in set(self.keys[len(keys) :]) if bisect_left(order, key) == bisect_right(order, key))
        moved = rank + np.searchsorted([bisect_left(order, key) for key in new], rank, "right")
        self._order: list[Key] = order.copy()
        for key in new:
            insort(self._order, key)
        # Each term's place among the sorted keys, so that order never depends on arrival.
        self.rank: Array = np.append(moved, [bisect_left(self._order, key) for key in self.keys[len(keys) :]]).astype(
            "i8"
        )

    def __len__(self) -> int:
        return len(self.terms)

    @property
    def is_death(self) -> Array:
        return np.arange(len(self)) == self.facts.get("death_time", -1)

    def where(self, wanted: Callable[[Meaning], bool], key: Hashable = None) -> Array:
        """A `key` that stands for `wanted` saves asking it about each of thousands of terms again."""
        return self._table(key, lambda meaning, _: wanted(meaning), "?").copy()

    def _table(self, key: Hashable, describe: Callable[[Meaning, Term], Any], dtype: str) -> Array:
        table = self._tables.get(key, np.zeros(0, dtype))
        if (done := len(table)) < len(self):
            table = np.concatenate([table, np.fromiter(map(describe, self.meanings[done:], self.terms[done:]), dtype)])
        if key is not None:
            self._tables[key] = table
        return table

    @cached_property
    def is_lab(self) -> Array:
        return self.where(lambda meaning: meaning.table == LABS, LABS)

    @cached_property
    def is_interval(self) -> Array:
        return self.where(lambda meaning: meaning.table == INTERVALS, INTERVALS)

    @cached_property
    def is_fact(self) -> Array:
        return self.where(lambda meaning: meaning.table == PATIENTS, PATIENTS)

    @cached_property
    def is_stay(self) -> Array:
        return self.where(lambda meaning: meaning.kind == ENCOUNTER, ENCOUNTER)

    @cached_property
    def facts(self) -> dict[str, int]:
        """The term of each fact about a patient: `sex`, `birth_date`, `death_time`."""
        return {self.terms[number].code: number for number in np.flatnonzero(self.is_fact).tolist()}

    @cached_property
    def hashes(self) -> Array:
        """Per term: of its table, of what it is of, and of its route (0 for none)."""

        def describe(meaning: Meaning, term: Term) -> tuple[int, ...]:
            return hash(meaning.table), hash((meaning.key, folded(term.specimen))), hash(meaning.route)

        return self._table("hashes", describe, "3i8")

    @cached_property
    def _scales(self) -> Array:
        def describe(meaning: Meaning, _: Term) -> tuple[float, ...]:
            if meaning.scale is None:
                return 1.0, 0.0, np.inf, -np.inf, *_NO_RANGE
            test = meaning.test
            accepted = test.plausible if test and test.plausible and meaning.unit_assumed else (-np.inf, np.inf)
            return meaning.scale.factor, meaning.scale.offset, *accepted, *((test and test.range) or _NO_RANGE)

        return self._table("scales", describe, "6f8")

    def convert(self, rows: Array) -> Array:
        """Put `rows` into the catalogue's units, in place, and say which of them a model may see."""
        return _convert(rows, self._scales, self.is_lab)

    def ranges(self, term: Array, low: Array, high: Array) -> tuple[Array, Array]:
        """The reported reference ranges, or the catalogue's for results that carry none."""
        absent = np.isnan(low) & np.isnan(high)
        return np.where(absent, self._scales[term, _LOW], low), np.where(absent, self._scales[term, _HIGH], high)


@kernel
def _convert(rows: Array, scales: Array, is_lab: Array) -> Array:
    usable = np.ones(len(rows), np.bool_)
    for index in range(len(rows)):
        row = rows[index]
        if not is_lab[row.term]:
            continue
        factor, offset = scales[row.term, _FACTOR], scales[row.term, _OFFSET]
        if factor != 1.0 or offset != 0.0:
            # Rounded, so that 1.2 mg/dL and 106.08 umol/L are the same number.
            row.value = np.rint((row.value * factor + offset) * 1e6) / 1e6
            row.low = np.rint((row.low * factor + offset) * 1e6) / 1e6
            row.high = np.rint((row.high * factor + offset) * 1e6) / 1e6
        row.end = row.time
        usable[index] = scales[row.term, _LEAST] <= row.value <= scales[row.term, _MOST]
    return usable
