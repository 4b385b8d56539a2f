"""A model's answers for examples that it has not learned from, beside what happened."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from app.cards.influences import Influences
from app.kernels import Array
from app.methods.contract import Outcomes
from app.methods.labelling import Validation, labels
from app.methods.model import Model
from app.methods.splits import whole_patients
from app.timeline.histories import Histories

_PATTERNS_ON = 80_000  # examples
_COLUMNS = ("index", "repeat", "probabilities", "baseline", "usable", "label", "revealed")


@dataclass(frozen=True)
class Trial:
    """One row for each example in each repeat of the cross-validation."""

    cohort: Histories
    cohort_outcomes: Outcomes
    index: Array  # in the cohort
    repeat: Array
    probabilities: Array
    baseline: Array
    usable: Array
    label: Array  # -1 with insufficient history
    revealed: Array  # NaN where the open patterns were not looked at
    influences: Influences

    @classmethod
    def of(cls, model: Model, cohort: Histories, outcomes: Outcomes, index: Array, explained: int) -> "Trial":
        histories, rng = model.reading(cohort.take(index)), np.random.default_rng(0)
        found, revealed = model.predict(histories), np.full(len(index), np.nan)
        assert model.baseline
        baseline = np.where(found.usable[:, None], model.baseline.probabilities(histories), model.prevalence)
        influences = Influences.of_reasons(model, histories.take(np.flatnonzero(found.usable)), explained, rng)
        some = whole_patients(histories.patient, _PATTERNS_ON, rng)
        if patterns := model.fitted.open_patterns(histories.take(some)):
            revealed[some] = patterns.revealed
            influences.count_patterns(patterns, outcomes.label[index[some]] == 0)
        label, repeat = np.where(found.usable, found.label, -1), np.zeros(len(index), "i8")
        return cls(
            cohort, outcomes, index, repeat, found.probabilities, baseline, found.usable, label, revealed, influences
        )

    @classmethod
    def joined(cls, repeats: Sequence[Sequence["Trial"]]) -> "Trial":
        """In the order of repeat, patient and time."""
        parts = [replace(one, repeat=one.repeat + place) for place, folds in enumerate(repeats) for one in folds]
        columns: dict[str, Any] = {name: np.concatenate([getattr(one, name) for one in parts]) for name in _COLUMNS}
        order = np.lexsort((columns["index"], columns["repeat"]))
        columns = {name: column[order] for name, column in columns.items()}
        return replace(parts[0], **columns, influences=Influences.joined([one.influences for one in parts]))

    def relabelled(self, thresholds: list[float]) -> "Trial":
        if not thresholds:
            return self
        return replace(self, label=np.where(self.usable, labels(self.probabilities, thresholds), -1))

    @property
    def validation(self) -> Validation:
        return Validation(self.probabilities[self.usable], self.truth[self.usable], np.ones(self.usable.sum()))

    @cached_property
    def histories(self) -> Histories:
        return self.cohort.take(self.index)

    @cached_property
    def outcomes(self) -> Outcomes:
        return self.cohort_outcomes.take(self.index)

    @property
    def truth(self) -> Array:
        return self.outcomes.label

    @property
    def risk(self) -> Array:
        return self.probabilities[:, 0]

    def counted(self, rows: Array) -> dict[str, int]:
        """Each example once, however many repeats it was in."""
        index = np.unique(self.index[rows])
        warned_of = index[self.cohort_outcomes.label[index] == 0]
        counts = {"patients": len(np.unique(self.cohort.patient[index])), "examples": len(index)}
        if self.outcomes.ranked:
            counts["patients_with_outcome"] = len(np.unique(self.cohort.patient[warned_of]))
        return counts
