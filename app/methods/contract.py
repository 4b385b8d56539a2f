"""What every method is given, and what it gives back."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from app.kernels import Array
from app.methods.labelling import Validation
from app.progress import Progress
from app.stored import Options, Stored
from app.timeline.histories import Histories
from app.timeline.vocabulary import Vocabulary

MAX_REASONS = 5


class FollowUp(NamedTuple):
    """What became of each example's patient. For training only."""

    until: Array  # the event, or else a discharge, a death or the end of the data
    event: Array  # whether `until` is the event
    censored: Array  # whether `until` is the end of the data


@dataclass(frozen=True)
class Outcomes:
    classes: list[str]
    label: Array  # an index into `classes`
    ranked: bool = False  # whether the first class is the one to warn of
    event_names: list[str] = field(default_factory=list)
    horizon: int | None = None
    follow_up: FollowUp | None = None
    # Where a sample favoured rare classes: the share that it drew of each, and the examples that a fair one lacks.
    rates: Array | float = 1.0
    extra: Array | None = None

    def take(self, index: Array) -> "Outcomes":
        follow_up = self.follow_up and FollowUp(*(column[index] for column in self.follow_up))
        extra = None if self.extra is None else self.extra[index]
        return replace(self, label=self.label[index], follow_up=follow_up, extra=extra)

    def fair(self, index: Array) -> Array:
        """Those of `index` that have the classes in their true shares."""
        return index if self.extra is None else index[~self.extra[index]]


class Reason(NamedTuple):
    text: str
    weight: float
    rows: list[int]  # in the timelines
    about: str | None = ""  # the input or pattern, if its records' codes do not say; None for a remainder


class Explanation(NamedTuple):
    reasons: list[Reason]
    extras: dict[str, Any]  # fields particular to the task; a `rows` key within becomes `evidence`
    alone: dict[str, Array] | None = None  # probabilities from each test alone, whose labels become `votes`


class OpenPatterns(NamedTuple):
    names: list[str]
    opened: Array  # examples by patterns
    revealed: Array  # the share of its steps that each example's likeliest instance has taken; 0 with none


class Scores(NamedTuple):
    probabilities: Array  # examples by classes
    usable: Array  # whether the example has any input that the method reads
    votes: Array | None = None  # the class that the method's own rule chose
    explanations: list[Explanation] | None = None


class Method(Stored):
    """A fitted method. An example's scores must not depend on which others are scored with it."""

    task: ClassVar[str]
    Params: ClassVar[type[Options]]
    max_examples: ClassVar[int]  # larger cohorts are sampled
    corrects_rates: ClassVar[bool] = False  # whether it may be given a sample that favours rare classes
    votes: ClassVar[bool] = False  # whether it has its own rule for choosing the label

    @classmethod
    @abstractmethod
    def fit(cls, histories: Histories, outcomes: Outcomes, params: Any, seed: int, progress: Progress) -> Self: ...

    @classmethod
    def fit_validated(
        cls, histories: Histories, outcomes: Outcomes, params: Any, seed: int, progress: Progress
    ) -> tuple[Self, Validation | None]:
        """A method that cross-validates as it fits can spare training another fit to choose its threshold."""
        return cls.fit(histories, outcomes, params, seed, progress), None

    @abstractmethod
    def score(self, histories: Histories, explain: bool) -> Scores: ...

    def summary(self, vocabulary: Vocabulary) -> dict[str, Any]:
        """What it has learned that a person can read, for the manifest."""
        return {}

    def open_patterns(self, histories: Histories) -> OpenPatterns | None:
        """For the card, if it watches patterns."""
        return None


def strongest(weights: Array) -> list[int]:
    order = np.argsort(-np.abs(weights), kind="stable")[:MAX_REASONS]
    return order[weights[order] != 0].tolist()
