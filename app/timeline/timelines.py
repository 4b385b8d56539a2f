"""Every version of some patients' records, in the catalogue's units, and the as-of rule over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.kernels import Array, kernel, offsets_of, owners_of
from app.timeline.catalogue import Catalogue
from app.timeline.clock import DAWN, FOREVER, HINDSIGHT
from app.timeline.codebook import Codebook
from app.timeline.records import NO_RECORDS, Records, join_rows, take_rows
from app.timeline.versions import settle

_ALL = 2**62


@dataclass(frozen=True)
class Timelines:
    """A patient's rows are consecutive, and ordered by what they are of and then by time."""

    patient_ids: Sequence[str]
    codebook: Codebook
    rows: Array
    offsets: Array
    usable: Array
    reported: Records | None = None  # row for row as they were sent, where their text is wanted
    unknown: frozenset[str] = frozenset()  # ids that were asked for, and that the store has never seen

    @classmethod
    def of(cls, records: Records, codebook: Codebook, with_text: bool = False) -> "Timelines":
        live = np.flatnonzero(records.rows["retracted"] == 0)
        rows = take_rows(records.rows, live)
        usable = codebook.convert(rows)
        series = rows["patient"].astype("i8") * len(codebook) + codebook.rank[rows["term"]]
        order = np.lexsort((rows["time"], series))
        _break_ties(rows, series, order)
        rows = take_rows(rows, order)
        offsets = offsets_of(rows["patient"], len(records.patient_ids))
        reported = records.take(live[order]) if with_text else None
        return cls(records.patient_ids, codebook, rows, offsets, usable[order], reported)

    @classmethod
    def unstored(cls, records: Records, catalogue: Catalogue, now: int) -> "Timelines":
        """What the store would give back if `records` were all that it held."""
        codebook = Codebook(catalogue, records.terms)
        settled = settle(NO_RECORDS, records, codebook, np.zeros(len(records.patient_ids)), now)
        return cls.of(settled.added, codebook, with_text=True)

    @classmethod
    def joined(cls, parts: Sequence["Timelines"]) -> "Timelines":
        """Join successive reads of one store, whose codebook only ever grows."""
        rows = join_rows([part.rows for part in parts])
        counts = np.concatenate([np.diff(part.offsets) for part in parts])
        rows["patient"] = np.arange(len(counts), dtype="i4").repeat(counts)
        return cls(
            [name for part in parts for name in part.patient_ids],
            parts[-1].codebook,
            rows,
            np.append(0, counts.cumsum()),
            np.concatenate([part.usable for part in parts]),
        )

    def only(self, patients: Array) -> "Timelines":
        """The timelines of `patients`, which must be in order."""
        offsets = np.append(0, np.diff(self.offsets)[patients].cumsum())
        owner = owners_of(offsets)
        index = np.arange(offsets[-1]) + (self.offsets[patients] - offsets[:-1])[owner]
        rows = take_rows(self.rows, index)
        rows["patient"] = owner
        ids = [self.patient_ids[patient] for patient in patients.tolist()]
        return Timelines(ids, self.codebook, rows, offsets, self.usable[index])

    def as_corrected(self, known_when_taken: bool) -> "Timelines":
        """Each record's current version in place of all its versions, known from its first or from its own time."""
        rows = join_rows([self.rows])
        if known_when_taken:
            rows["known_at"] = np.minimum(rows["known_at"], rows["time"])
        else:
            _, record = np.unique(rows["patient"].astype("i8") << 32 | rows["record"], return_inverse=True)
            first = np.full(len(rows), FOREVER)
            np.minimum.at(first, record, rows["known_at"])
            rows["known_at"] = first[record]
        rows["known_at"][rows["replaced_at"] != FOREVER] = FOREVER
        return replace(self, rows=rows)

    def visible(
        self, terms: Array, patient: Array, as_of: Array, lookback: int | None = None, among: Array | None = None
    ) -> tuple[Array, Array]:
        """The rows of `terms` in each (patient, as_of) view, and their offsets per view.

        `among` narrows the rows, and defaults to the usable ones.
        """
        return self._look(terms, patient, as_of, lookback, among, _ALL)

    def has_visible(
        self,
        terms: Array,
        patient: Array,
        as_of: Array,
        lookback: int | None = None,
        among: Array | None = None,
        least: int = 1,
    ) -> Array:
        offsets = self._look(terms, patient, as_of, lookback, among, least)[1]
        return offsets[1:] - offsets[:-1] >= least

    def ward(self, patient: int, when: int, as_of: int = HINDSIGHT) -> str | None:
        """Of the latest stay, under way at `when`, that names one."""
        if self.reported is None or "ward" not in self.reported.texts:
            return None
        found, wards = (
            self.visible(self.codebook.is_interval, np.array([patient]), np.array([as_of]))[0],
            self.reported.texts["ward"],
        )
        found = found[(self.rows["time"][found] <= when) & (self.rows["end"][found] > when) & wards[found].astype(bool)]
        return wards[found[self.rows["time"][found].argmax()]] if len(found) else None

    def in_hindsight(self, terms: Array) -> Array:
        """The final version of every usable record of `terms`, however late it became known."""
        everyone = np.arange(len(self.patient_ids))
        return take_rows(self.rows, self.visible(terms, everyone, np.full(len(everyone), HINDSIGHT))[0])

    def _look(
        self, terms: Array, patient: Array, as_of: Array, lookback: int | None, among: Array | None, most: int
    ) -> tuple[Array, Array]:
        since = np.full(len(as_of), DAWN) if lookback is None else as_of - lookback
        among = self.usable if among is None else among
        return _visible(self.rows, self.offsets, terms, among, patient, as_of, since, most)

    def last_of_runs(self, terms: Array, patient: Array, as_of: Array) -> Array:
        """Marks the examples that end a run in which each view only adds later records to the one before."""
        return _last_of_runs(self.rows, self.offsets, terms, patient, as_of)


@kernel
def _break_ties(rows: Array, series: Array, order: Array) -> None:
    """Order simultaneous results by value, so that the order of their arrival does not matter."""
    for position in range(1, len(order)):
        index, place = order[position], position
        while place:
            other = order[place - 1]
            if series[other] != series[index] or rows[other].time != rows[index].time:
                break
            if rows[other].value <= rows[index].value or np.isnan(rows[index].value):
                break
            order[place] = other
            place -= 1
        order[place] = index


@kernel
def _visible(
    rows: Array, offsets: Array, terms: Array, among: Array, patient: Array, as_of: Array, since: Array, most: int
) -> tuple[Array, Array]:
    """The only place that decides what was known when. With `most` set, it only counts, and stops there.

    A patient's wanted rows are cut into runs in order of time, so that a view costs about what it holds.
    """
    longest = 0
    for own in patient:
        longest = max(longest, offsets[own + 1] - offsets[own])
    wanted, reach, runs = np.empty((3, longest + 1), np.int64)  # reach: the latest end so far in its run
    found, starts = np.empty(0, np.int64), np.zeros(len(patient) + 1, np.int64)
    listed, run_count = -1, 0
    for filling in range(1 + (most == _ALL)):
        count = 0
        for view in range(len(patient)):
            if patient[view] != listed:
                listed = patient[view]
                run_count = _cut_runs(rows, offsets[listed], offsets[listed + 1], terms, among, wanted, reach, runs)
            when = as_of[view]
            for run in range(run_count):
                first, stop = runs[run], runs[run + 1]
                if reach[first] < since[view]:
                    first += np.searchsorted(reach[first:stop], since[view])
                for place in range(first, stop):
                    row = rows[wanted[place]]
                    if row.time > when or count - starts[view] >= most:
                        break
                    if row.known_at <= when < row.replaced_at and row.end >= since[view]:
                        if filling:
                            found[count] = wanted[place]
                        count += 1
            starts[view + 1] = count
        if most == _ALL and not filling:
            found = np.empty(count, np.int64)
    return found, starts


@kernel
def _cut_runs(
    rows: Array, first: int, stop: int, terms: Array, among: Array, wanted: Array, reach: Array, runs: Array
) -> int:
    count = run_count = 0
    for index in range(first, stop):
        row = rows[index]
        if terms[row.term] and among[index]:
            wanted[count], reach[count] = index, row.end
            if count and row.time >= rows[wanted[count - 1]].time:
                reach[count] = max(row.end, reach[count - 1])
            else:
                runs[run_count], run_count = count, run_count + 1
            count += 1
    runs[run_count] = count
    return run_count


@kernel
def _last_of_runs(rows: Array, offsets: Array, terms: Array, patient: Array, as_of: Array) -> Array:
    last = np.zeros(len(patient), np.bool_)
    first = 0
    for example in range(len(patient)):
        following = example + 1
        if following < len(patient) and patient[following] == patient[example] and as_of[following] >= as_of[example]:
            continue
        last[example] = True
        for index in range(offsets[patient[example]], offsets[patient[example] + 1]):
            row = rows[index]
            if terms[row.term] and (row.known_at > row.time or row.replaced_at != FOREVER):
                for earlier in range(first, example):
                    before, after = as_of[earlier], as_of[earlier + 1]
                    arrives_late = row.time <= before < row.known_at <= after
                    last[earlier] |= arrives_late or before < row.replaced_at <= after
        first = following
    return last
