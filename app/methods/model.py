"""A fitted method together with what it reads and what it answers."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from app.kernels import Array
from app.methods import METHODS
from app.methods.baseline import Baseline
from app.methods.contract import Explanation, Method
from app.methods.labelling import labels
from app.parallel import spread
from app.stored import Stored
from app.timeline.histories import Histories
from app.timeline.vocabulary import Vocabulary

EXAMPLES_A_PASS = 4096


def _as_named(value: Any, info: ValidationInfo) -> Method:
    if info.data.get("method") not in METHODS:
        raise ValueError("unknown method")
    return METHODS[info.data["method"]].model_validate(value, context=info.context)


class Predictions(NamedTuple):
    probabilities: Array
    usable: Array
    label: Array
    explanations: list[Explanation]  # empty unless asked for


class Model(Stored):
    method: str
    fitted: Annotated[SerializeAsAny[Method], BeforeValidator(_as_named)]
    vocabulary: Vocabulary
    lookback: int | None
    classes: list[str]
    ranked: bool  # whether the first class is the one to warn of
    prevalence: list[float]
    thresholds: list[float] = []  # with none, the method's own votes or the likeliest class is the label
    baseline: Baseline | None = None  # learned from the same examples, for the cards

    def reading(self, histories: Histories) -> Histories:
        return replace(histories, vocabulary=self.vocabulary, lookback=self.lookback)

    def predict(self, histories: Histories, explain: bool = False) -> Predictions:
        """An example with no usable input gets the training prevalence, which callers must not show."""
        histories, count = self.reading(histories), len(histories)
        found = Predictions(np.empty((count, len(self.classes))), np.empty(count, bool), np.empty(count, "i8"), [])
        explanations: dict[int, Explanation] = {}
        order = np.lexsort((histories.as_of, histories.patient))
        passes = [order[start : start + EXAMPLES_A_PASS] for start in range(0, count, EXAMPLES_A_PASS)]
        scored = spread(partial(self.fitted.score, explain=explain), list(map(histories.take, passes)), here=explain)
        for index, scores in zip(passes, scored, strict=True):
            found.probabilities[index], found.usable[index] = scores.probabilities, scores.usable
            by_rule = scores.votes is not None and not self.thresholds
            found.label[index] = scores.votes if by_rule else labels(scores.probabilities, self.thresholds)
            explanations |= dict(zip(index.tolist(), scores.explanations or (), strict=explain))
        found.probabilities[~found.usable] = self.prevalence
        found.explanations.extend(self._with_votes(explanations[example]) for example in sorted(explanations))
        return found

    def _with_votes(self, explanation: Explanation) -> Explanation:
        if (alone := explanation.alone) is not None:
            votes = labels(np.reshape(list(alone.values()), (-1, len(self.classes))), self.thresholds).tolist()
            explanation.extras["votes"] = {test: self.classes[vote] for test, vote in zip(alone, votes, strict=True)}
        return explanation
