"""Per patient: disjoint periods of time, each from its start up to but not including its end."""

from typing import NamedTuple

import numpy as np

from app.errors import TooLarge
from app.kernels import Array, kernel, offsets_of
from app.timeline.clock import FOREVER

MAX_EXAMPLES = 20_000_000


class Periods(NamedTuple):
    patient: Array
    start: Array
    end: Array
    offsets: Array

    @classmethod
    def of(cls, patient: Array, start: Array, end: Array, patients: int) -> "Periods":
        """Those that overlap or touch are merged, and empty ones dropped."""
        order = np.lexsort((start, patient))
        order = order[(end > start)[order]]
        patient, end = patient.astype("i8"), end.copy()
        kept = order[coalesce(order, patient, np.ascontiguousarray(start), end)[order] == order]
        return cls(patient[kept], start[kept], end[kept], offsets_of(patient[kept], patients))

    def around(self, patient: Array, when: Array) -> tuple[Array, Array, Array]:
        """Whether each moment lies in a period, that period's end, and the next period's start."""
        patient = patient.astype("i8")
        following = _first_after(self.offsets, self.start, patient, np.ascontiguousarray(when))
        start, end = np.append(self.start, FOREVER), np.append(self.end, FOREVER)
        inside = (following > self.offsets[patient]) & (end[following - 1] > when)
        later = np.where(following < self.offsets[patient + 1], start[following], FOREVER)
        return inside, np.where(inside, end[following - 1], FOREVER), later

    def moments(self, every: int) -> tuple[Array, Array]:
        """The patient and time of each multiple of `every` within the periods."""
        first = -(-self.start // every)
        counts = -(-self.end // every) - first
        if counts.sum() > MAX_EXAMPLES:
            raise TooLarge(f"A thousand of the cohort's patients have over {MAX_EXAMPLES:,} examples. Raise `every`.")
        step = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        return self.patient.repeat(counts), (first.repeat(counts) + step) * every


@kernel
def coalesce(order: Array, group: Array, start: Array, end: Array) -> Array:
    """Intervals of one group that overlap or touch become the first of them, whose `end` moves.

    `order` lists them by group and start. Gives each one's first, or -1 where it is not listed.
    """
    whole, first = np.full(len(start), -1), -1
    for index in order:
        if first < 0 or group[index] != group[first] or start[index] > end[first]:
            first = index
        whole[index], end[first] = first, max(end[first], end[index])
    return whole


@kernel
def _first_after(offsets: Array, start: Array, patient: Array, when: Array) -> Array:
    found = offsets[patient]
    for index in range(len(found)):
        while found[index] < offsets[patient[index] + 1] and start[found[index]] <= when[index]:
            found[index] += 1
    return found
