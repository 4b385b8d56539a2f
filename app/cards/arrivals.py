"""How a model's inputs arrive: which patient-days have each, and a test's values and units."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from app.kernels import Array, offsets_of, owners_of
from app.methods.model import Model
from app.timeline.catalogue import Meaning, folded
from app.timeline.clock import DAWN, DAY
from app.timeline.codebook import Codebook
from app.timeline.histories import Histories
from app.timeline.records import LABS

LEAST_PATIENTS = 20  # an input that fewer training patients have is not described, or watched
_LEVELS = np.array([0.01, *np.linspace(0.05, 0.95, 19), 0.99])


def input_numbers(model: Model, codebook: Codebook) -> Array:
    """Each term's input, tests first, or -1. A test is the same input in whatever unit."""
    tests = {folded(code): number for number, (code, _) in enumerate(model.vocabulary.labs)}

    def of_test(meaning: Meaning) -> int:
        return tests.get(codebook.catalogue.test_key(meaning.code), -1) if meaning.table == LABS else -1

    read, any_unit = model.vocabulary.numbers(codebook), np.array(list(map(of_test, codebook.meanings)), "i8")
    return np.where(codebook.is_interval & (read >= 0), len(model.vocabulary.labs) + read, any_unit)


class Arrived(NamedTuple):
    """One input's last record on each patient-day that has it, oldest first."""

    day: Array
    patient: Array
    time: Array
    value: Array  # NaN where the model could not read it
    is_text: Array
    unit: Array  # as reported

    def last_of_patients(self, count: int) -> "Arrived":
        _, from_end = np.unique(self.patient[::-1], return_index=True)
        own = np.sort(len(self.day) - 1 - from_end)[-count:]
        return Arrived(*(column[own] for column in self))


class Arrivals(NamedTuple):
    """A patient-day is 24 hours with an input, counted from the patient's first. First days are a kind of their own."""

    day_start: Array
    day_patient: Array
    is_later_day: Array
    inputs: list[Arrived]
    until: int  # the newest record's time

    @property
    def is_over(self) -> Array:
        return self.day_start + DAY <= self.until

    @classmethod
    def of(cls, model: Model, histories: Histories, since: int = DAWN) -> "Arrivals":
        """Of the records from `since` up to each patient's last example."""
        timelines, latest = histories.timelines, histories.latest()
        numbers, everything = input_numbers(model, timelines.codebook), np.ones(len(timelines.rows), bool)
        rows, offsets = timelines.visible(numbers >= 0, latest.patient, latest.as_of, model.lookback, everything)
        patient, time, first = owners_of(offsets), timelines.rows["time"][rows], latest.as_of.copy()
        np.minimum.at(first, patient, time)
        rows, patient, time = (column[time >= since] for column in (rows, patient, time))
        term, nth = timelines.rows["term"][rows], (time - first[patient]) // DAY
        _, leading, day = np.unique(patient << 24 | nth, return_index=True, return_inverse=True)
        day_start = time[leading]
        np.minimum.at(day_start, day, time)

        order = np.lexsort((time, day, numbers[term]))
        order = order[(np.diff(day[order], append=-1) != 0) | (np.diff(numbers[term[order]], append=-1) != 0)]
        order = order[np.lexsort((time[order], numbers[term[order]]))]
        read = timelines.usable[rows] & (model.vocabulary.numbers(timelines.codebook)[term] >= 0)
        value, units = timelines.rows["value"][rows], np.array([one.unit for one in timelines.codebook.terms], object)
        every = Arrived(day, patient, time, np.where(read, value, np.nan), np.isnan(value), units[term])
        bounds = offsets_of(numbers[term[order]], len(model.vocabulary.labs) + len(model.vocabulary.intervals))
        inputs = [Arrived(*(column[own] for column in every)) for own in np.split(order, bounds[1:-1])]
        return cls(day_start, patient[leading], (nth[leading] > 0).astype("i8"), inputs, int(time.max(initial=since)))


def profile(model: Model, histories: Histories) -> list[dict[str, Any]]:
    """The training patients' inputs, for drift to be judged against."""
    arrivals, tests = Arrivals.of(model, histories), len(model.vocabulary.labs)
    days, found = np.bincount(arrivals.is_later_day, minlength=2), []
    names = [*model.vocabulary.labs, *((code, None) for _, code in model.vocabulary.intervals)]
    for number, ((name, unit), own) in enumerate(zip(names, arrivals.inputs, strict=True)):
        if len(np.unique(own.patient)) < LEAST_PATIENTS:
            continue
        seen = np.bincount(arrivals.is_later_day[own.day], minlength=2)
        shares = np.where(days >= LEAST_PATIENTS, seen / np.maximum(days, 1), np.nan)
        found.append({"input": name, "number": number, "unit": unit, "on_first_and_later_days": shares})
        if number < tests and len(values := own.value[~np.isnan(own.value)]):
            found[-1] |= {"reported_in": [unit for unit, _ in Counter(own.unit).most_common(10)]}
            found[-1] |= {"unread": 1 - len(values) / len(own.value), "values": spread_of(values)}
    return found


def spread_of(values: Array) -> dict[str, Any]:
    """Quantiles, and the share of the values up to just below and just above each: many may be equal to it."""
    quantiles = np.array([float(f"{value:.6g}") for value in np.quantile(values, _LEVELS, method="nearest")])
    return {"quantiles": quantiles, "shares": shares_around(values, quantiles), "size": size_of(values)}


def size_of(values: Array) -> float:
    """A scale that also serves a test which is centred on zero."""
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 1.0


def shares_around(values: Array, quantiles: Array) -> Array:
    margin = 1e-5 * np.abs(quantiles) + 1e-12
    return np.sort(values).searchsorted(np.append(quantiles - margin, quantiles + margin)) / len(values)
