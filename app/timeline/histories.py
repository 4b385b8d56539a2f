"""Examples, each a patient at a moment, and the arrays that a model may see of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from typing import Any, NamedTuple

import numpy as np

from app.kernels import Array, owners_of
from app.timeline.catalogue import Meaning
from app.timeline.clock import FOREVER, YEAR
from app.timeline.timelines import Timelines
from app.timeline.vocabulary import Vocabulary


class Labs(NamedTuple):
    """Per view: results by code, then time. `row` leads back to the timeline."""

    offsets: Array
    code: Array
    time: Array
    value: Array
    low: Array
    high: Array
    row: Array


class Intervals(NamedTuple):
    """Per view: intervals by code, then start. One that is still running ends at `FOREVER`."""

    offsets: Array
    code: Array
    start: Array
    end: Array
    row: Array


class Views(NamedTuple):
    labs: Labs
    intervals: Intervals
    as_of: Array
    examples: Array  # offsets: view `v` serves examples `examples[v]` up to `examples[v + 1]`


class Demographics(NamedTuple):
    age: Array  # in years; NaN where unknown
    sex: Array  # an index into `SEXES`; -1 where unknown


@dataclass(frozen=True)
class Histories:
    """Examples share their patient's timeline; nothing is copied until a method cuts them."""

    timelines: Timelines
    patient: Array
    as_of: Array
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    lookback: int | None = None
    zone: tzinfo = UTC  # for times in sentences

    def __len__(self) -> int:
        return len(self.patient)

    def __reduce__(self) -> tuple[Any, ...]:
        """To a cluster go only their own patients' rows, with no id and no text. Rows are numbered anew there."""
        patients, patient = np.unique(self.patient, return_inverse=True)
        timelines = replace(self.timelines.only(patients), patient_ids=[""] * len(patients))
        return Histories, (timelines, patient, self.as_of, self.vocabulary, self.lookback, self.zone)

    def take(self, index: Array | slice) -> "Histories":
        return self.at(self.patient[index], self.as_of[index])

    def at(self, patient: Array, as_of: Array) -> "Histories":
        return Histories(self.timelines, patient, as_of, self.vocabulary, self.lookback, self.zone)

    def chunks(self, size: int) -> Iterator["Histories"]:
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))

    def latest(self) -> "Histories":
        """Each patient's last example."""
        order = np.lexsort((self.as_of, self.patient))
        return self.take(order[np.diff(self.patient[order], append=-1) != 0])

    def reading(self, wanted: Callable[[Meaning], bool]) -> "Histories":
        """With a vocabulary of the wanted codes that these examples have seen."""
        codebook, latest = self.timelines.codebook, self.latest()
        rows, _ = self.timelines.visible(~codebook.is_fact, latest.patient, latest.as_of)
        uses = np.bincount(self.timelines.rows["term"][rows], minlength=len(codebook))
        return replace(self, vocabulary=Vocabulary.learn(codebook, uses, wanted))

    def have_inputs(self) -> Array:
        read = self.vocabulary.numbers(self.timelines.codebook) >= 0
        return self.timelines.has_visible(read, self.patient, self.as_of, self.lookback)

    def labs(self) -> Labs:
        codebook, rows = self.timelines.codebook, self.timelines.rows
        numbers = self.vocabulary.numbers(codebook)
        found, offsets = self.timelines.visible(
            (numbers >= 0) & codebook.is_lab, self.patient, self.as_of, self.lookback
        )
        term = rows["term"][found]
        low, high = codebook.ranges(term, rows["low"][found], rows["high"][found])
        return Labs(offsets, numbers[term], rows["time"][found], rows["value"][found], low, high, found)

    def intervals(self) -> Intervals:
        codebook, rows = self.timelines.codebook, self.timelines.rows
        numbers = self.vocabulary.numbers(codebook)
        found, offsets = self.timelines.visible(
            (numbers >= 0) & codebook.is_interval, self.patient, self.as_of, self.lookback
        )
        as_of = self.as_of[owners_of(offsets)]
        start, end = rows["time"][found], rows["end"][found]
        end[end > as_of] = FOREVER
        return Intervals(offsets, numbers[rows["term"][found]], start, end, found)

    def cut(self) -> Views:
        """One view an example."""
        return Views(self.labs(), self.intervals(), self.as_of, np.arange(len(self) + 1))

    def cut_shared(self) -> Views:
        """One view for each run of a patient's examples between which nothing is revised or arrives late.

        A view is that of its run's last example, so only code that reads it in time order may use this.
        """
        if self.lookback is not None:
            return self.cut()
        read = self.vocabulary.numbers(self.timelines.codebook) >= 0
        last = np.flatnonzero(self.timelines.last_of_runs(read, self.patient, self.as_of))
        return self.take(last).cut()._replace(examples=np.append(0, last + 1))

    def demographics(self) -> Demographics:
        codebook, rows = self.timelines.codebook, self.timelines.rows
        found, offsets = self.timelines.visible(codebook.is_fact, self.patient, self.as_of)
        example, term = owners_of(offsets), rows["term"][found]
        age, sex = np.full(len(self), np.nan), np.full(len(self), -1)
        born, sexed = term == codebook.facts.get("birth_date", -1), term == codebook.facts.get("sex", -1)
        age[example[born]] = (self.as_of[example[born]] - rows["time"][found[born]]) / YEAR
        sex[example[sexed]] = rows["value"][found[sexed]]
        return Demographics(age, sex)
