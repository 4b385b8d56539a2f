"""Which patients to hold in memory, when a cohort is too large for all of them."""

from typing import NamedTuple

import numpy as np

from app.kernels import Array
from app.timeline.timelines import Timelines

MOST_ROWS, MOST_EXAMPLES = 12_000_000, 2_000_000
_FOR_RARE_CLASSES = 0.25  # of the room


class Sample(NamedTuple):
    """An example is drawn if its patient's luck is below its class's rate. So each class is a fair sample."""

    luck: dict[str, float]
    rates: Array

    def luck_of(self, timelines: Timelines, examples: Array) -> Array:
        return np.array([self.luck[name] for name in timelines.patient_ids])[examples["patient"]]


class Census:
    """Of a whole cohort, a batch at a time. It keeps a few numbers for each patient."""

    def __init__(self, classes: int) -> None:
        self._classes, self._patient_ids = max(classes, 1), list[str]()
        self._pairs = [np.zeros(0, "i8")]  # each patient's number with each class that they have
        self._room = np.zeros((self._classes + 1, 2))  # rows and examples: of each class's patients, and of all
        self.patients, self.examples = np.zeros((2, self._classes), "i8")

    def add(self, timelines: Timelines, examples: Array) -> None:
        pairs = np.unique(examples["patient"] * self._classes + examples["label"])
        patient, label = np.divmod(pairs, self._classes)
        sizes = [np.diff(timelines.offsets), np.bincount(examples["patient"], minlength=len(timelines.patient_ids))]
        room = np.stack(sizes, axis=1) / (MOST_ROWS, MOST_EXAMPLES)
        np.add.at(self._room, label, room[patient])
        self._room[-1] += room.sum(axis=0)
        self.patients += np.bincount(label, minlength=self._classes)
        self.examples += np.bincount(examples["label"], minlength=self._classes)
        self._pairs.append(pairs + len(self._patient_ids) * self._classes)
        self._patient_ids += timelines.patient_ids

    @property
    def fits(self) -> bool:
        return bool(self._room[-1].max() <= 1)

    def sample(self, seed: int, favouring_rare: bool) -> Sample:
        *needs, whole = self._room.max(axis=1)
        spare = _FOR_RARE_CLASSES * favouring_rare
        wanted = spare / max(self._classes - 1, 1) / np.maximum(needs, 1e-12)
        rates = wanted.clip((1 - spare) / whole, 1)
        rates[self.examples.argmax()] = (1 - spare) / whole
        luck = np.random.default_rng(seed).random(len(self._patient_ids))
        patient, label = np.divmod(np.concatenate(self._pairs), self._classes)
        drawn = np.unique(patient[luck[patient] < rates[label]])
        return Sample({self._patient_ids[one]: luck[one] for one in drawn.tolist()}, rates)
