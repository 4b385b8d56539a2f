"""Examples on their way into a cohort, and the count of whom each rule kept or dropped."""

from collections import Counter
from typing import Any

import numpy as np

from app.kernels import Array
from app.timeline.clock import FOREVER

EXAMPLE = np.dtype(
    [
        ("patient", "i8"),
        ("as_of", "i8"),
        ("label", "i8"),
        ("row", "i8"),  # in the table of examples, if there is one
        ("until", "i8"),  # these three are the `FollowUp`
        ("event", "?"),
        ("censored", "?"),
        ("extra", "?"),  # drawn only because its class is rare
    ]
)


def new_examples(patient: Array, as_of: Array, label: Array | int = 0) -> Array:
    examples = np.zeros(len(patient), EXAMPLE)
    examples["patient"], examples["as_of"], examples["label"], examples["until"] = (patient, as_of, label, FOREVER)
    return examples


def patients_in(examples: Array) -> int:
    return int(np.count_nonzero(np.bincount(examples["patient"])))


class Flow:
    """Adds up over batches of patients."""

    def __init__(self) -> None:
        self._patients: Counter[str] = Counter()
        self._examples: Counter[str] = Counter()
        self.notes: Counter[str] = Counter()

    def patients(self, rule: str, count: int) -> None:
        self._patients[rule] += int(count)

    def kept(self, rule: str, examples: Array, keep: Array | None = None) -> Array:
        examples = examples if keep is None else examples[keep]
        self.patients(rule, patients_in(examples))
        self._examples[rule] += len(examples)
        return examples

    def note(self, what: str, examples: Array) -> None:
        self.notes[what] += patients_in(examples)

    def steps(self) -> list[dict[str, Any]]:
        counts = list(self._patients.values())
        return [
            {"rule": rule, "patients": count, "dropped": before - count, "examples": self._examples.get(rule)}
            for (rule, count), before in zip(self._patients.items(), [*counts[:1], *counts], strict=False)
        ]
