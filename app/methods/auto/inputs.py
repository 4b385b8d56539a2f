"""The ensemble's table: summaries, and the shapes of the intervals where a trial shows that they help."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.kernels import Array
from app.methods.auto.ensemble import Lesson, parts_that_help
from app.methods.auto.shapes import E_LETS, FIRST_SHAPE, TWO_LETS, Shaped, Shapes
from app.methods.auto.summaries import PLAIN, Summaries
from app.methods.splits import sample_by_class
from app.parallel import spread
from app.stored import Stored
from app.timeline.histories import Histories, Views
from app.timeline.records import ENCOUNTER
from app.timeline.vocabulary import Vocabulary

PARTS = ("summaries", TWO_LETS, E_LETS)
_LEARN_FROM = 4000  # examples
_SEEN_FROM = 10  # patients


class Reading(NamedTuple):
    histories: Histories
    views: Views
    x: Array
    usable: Array
    shaped: Shaped | None


class Inputs(Stored):
    summaries: Summaries
    shapes: Shapes | None
    # Where training had next to no example with nothing but stays, what it takes to be scored.
    required: Vocabulary | None = None

    @classmethod
    def learn(cls, histories: Histories, label: Array, horizon: int | None, seed: int) -> "Inputs":
        rng = np.random.default_rng(seed)
        some, _ = sample_by_class(label, _LEARN_FROM, rng)
        histories = histories.take(some)
        summaries, shapes = Summaries.learn(histories, horizon), Shapes.learn(histories, rng)
        if shapes:
            kept = parts_that_help(cls(summaries=summaries, shapes=shapes).lesson(histories, label[some]), seed)
            shapes = shapes.only([PARTS[part] for part in kept])
        return cls(summaries=summaries, shapes=shapes, required=_required(histories))

    @cached_property
    def part(self) -> Array:
        """Of each column."""
        return np.array([0] * self.summaries.width + list(map(PARTS.index, self.shapes.parts if self.shapes else ())))

    def lesson(self, histories: Histories, label: Array) -> Lesson:
        x = np.empty((len(histories), len(self.part)), "f4")

        tables = spread(lambda chunk: self.read(chunk, shared=True).x, list(histories.chunks(_LEARN_FROM)))
        for start, table in zip(range(0, len(x), _LEARN_FROM), tables, strict=True):
            x[start : start + _LEARN_FROM] = table
        plain = np.zeros(len(self.part), bool)
        plain[: self.summaries.width] = [
            column[1:] in (*PLAIN, ("first", 0), ("", 0)) for column in self.summaries.columns
        ]
        return Lesson(x, self.part, plain, label, histories.patient)

    def read(self, histories: Histories, shared: bool) -> Reading:
        x, views = (
            np.empty((len(histories), len(self.part)), "f4"),
            histories.cut_shared() if shared else histories.cut(),
        )
        usable = self.summaries.fill(x, histories, views)
        if self.required:
            usable &= replace(histories, vocabulary=self.required).have_inputs()
        shaped = self.shapes.read(histories) if self.shapes else None
        if shaped:
            x[:, self.summaries.width :] = shaped.table.x[:, FIRST_SHAPE:]
        return Reading(histories, views, x, usable, shaped)


def _required(histories: Histories) -> Vocabulary | None:
    labs, intervals = histories.vocabulary.labs, histories.vocabulary.intervals
    clinical = Vocabulary(labs=labs, intervals=[one for one in intervals if one[0] != ENCOUNTER])
    bare = histories.patient[~replace(histories, vocabulary=clinical).have_inputs()]
    return clinical if clinical.intervals != intervals and len(np.unique(bare)) < _SEEN_FROM else None
