"""TRiNF as a method. The rules that fire are its reasons."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from app.kernels import Array
from app.methods.contract import Explanation, Method, Outcomes, Reason, Scores, strongest
from app.methods.linear import Linear
from app.methods.trinf.network import Network
from app.methods.trinf.reduct import quick_reduct
from app.methods.trinf.selection import Lesson, select
from app.methods.trinf.smoothing import Constants
from app.methods.trinf.trends import DIRECTIONS, Scales, Smoothed, Smoother, told_trends
from app.methods.trinf.words import AGE_CENTRE, AGE_SPREAD, Words
from app.progress import Progress
from app.stored import Options, expect, within
from app.timeline.histories import Demographics, Histories, Labs
from app.timeline.vocabulary import Vocabulary

_MAX_TESTS = 60  # the most often measured
_FIRES_FROM = 0.05
_TERMS_SHOWN = 3
Weight = Annotated[float, Field(gt=0, lt=1)]


class TrinfParams(Options):
    reduct: bool | Literal["auto"] = "auto"
    max_rules: Annotated[int, Field(ge=2, le=20)] = 16
    smoothing: tuple[Weight, Weight] | None = None


def _inputs(scales: Scales, found: Smoothed, people: Demographics, tests: list[int]) -> Array:
    age = np.where(np.isnan(people.age), 0, (people.age - AGE_CENTRE) / AGE_SPREAD)
    sex = 0.5 * (people.sex == 1) - 0.5 * (people.sex == 0)
    return np.hstack([scales.inputs(found, tests).reshape(len(age), -1), age[:, None], sex[:, None]])


class Trinf(Method):
    task: ClassVar = "lab-trend"
    Params: ClassVar = TrinfParams
    max_examples: ClassVar = 10_000

    smoother: Smoother
    scales: Scales
    tests: list[int]
    network: Network
    calibrator: Linear
    spreads: list[float]  # of the inputs in training
    typical: list[float]  # per rule: the first class's share among the training examples that fired it
    classes: list[str]
    ranked: bool
    reduct: dict[str, Any]

    @model_validator(mode="after")
    def _check(self) -> Self:
        expect(within(np.array(self.tests), len(self.smoother.unit)), "tests")
        return self

    @classmethod
    def fit(cls, histories: Histories, outcomes: Outcomes, params: TrinfParams, seed: int, progress: Progress) -> Self:
        progress(0, "smoothing")
        labs, names, people = histories.labs(), histories.vocabulary.labs, histories.demographics()
        given = Constants(*params.smoothing, np.inf) if params.smoothing else None
        smoother = Smoother.learn(labs, len(names), given, np.random.default_rng(seed))
        scales = Scales.learn(found := smoother.read(labs))
        state, direction = scales.states(found, labs)
        commonest = np.argsort(-scales.measured, kind="stable")[: min(_MAX_TESTS, np.count_nonzero(smoother.unit))]
        lesson = Lesson(
            lambda tests: _inputs(scales, found, people, tests),
            (state + 1) * len(DIRECTIONS) + direction,
            sorted(commonest.tolist()),
            outcomes.label,
            len(outcomes.classes),
            histories.patient,
        )
        reducing = (True, False) if params.reduct == "auto" else (bool(params.reduct),)
        reduce, shape, calibrator = select(lesson, reducing, params.max_rules, seed, progress.part(0.1, 0.95))
        reduct = quick_reduct(lesson.attributes[:, lesson.tests], outcomes.label)
        kept = sorted(lesson.tests[column] for column in reduct.columns)
        tests = kept if reduce else lesson.tests
        network = Network.fit(x := lesson.inputs(tests), outcomes.label, len(outcomes.classes), shape, seed)
        return cls(
            smoother=smoother,
            scales=scales,
            tests=tests,
            network=network,
            spreads=x.std(axis=0).tolist(),
            typical=((outcomes.label == 0) @ network.firing(x) / network.firing(x).sum(axis=0)).tolist(),
            calibrator=calibrator,
            classes=outcomes.classes,
            ranked=outcomes.ranked,
            reduct={
                "used": reduce,
                "tests": [names[test][0] for test in kept],
                "dependency": reduct.dependency,
                "error": reduct.error,
            },
        )

    def summary(self, vocabulary: Vocabulary) -> dict[str, Any]:
        words, rules = self._words(vocabulary), []
        for rule, consequent in enumerate(self.network.consequents):
            weights = consequent[1:, 0] * self.spreads
            terms = [
                f"{words.name(one)} ({'+' if weights[one] > 0 else '-'})" for one in strongest(weights)[:_TERMS_SHOWN]
            ]
            share = self.typical[rule]
            rules.append(
                f"if {words.premises(rule)}: {share:.0%} '{self.classes[0]}'; most weight on {', '.join(terms)}"
            )
        return {"rules": rules, "reduct": self.reduct}

    def score(self, histories: Histories, explain: bool) -> Scores:
        found = self.smoother.read(labs := histories.labs())
        x = _inputs(self.scales, found, histories.demographics(), self.tests)
        scores = Scores(
            self.calibrator.probabilities(self.network.outputs(x)), (found.last[:, self.tests] >= 0).sum(axis=1) > 0
        )
        if not explain:
            return scores
        target = np.zeros(len(x), "i8") if self.ranked else scores.probabilities.argmax(axis=1)
        return scores._replace(explanations=self._explain(self._words(histories.vocabulary), labs, found, x, target))

    def _words(self, vocabulary: Vocabulary) -> Words:
        return Words(self.network, self.tests, self.smoother, self.scales, vocabulary)

    def _explain(self, words: Words, labs: Labs, found: Smoothed, x: Array, target: Array) -> list[Explanation]:
        network, explanations = self.network, []
        trends = told_trends(self.smoother, self.scales, labs, found, self.tests, words.vocabulary)
        for example, (firing, conclusions) in enumerate(zip(network.firing(x), network.conclusions(x), strict=True)):
            contrast, reasons = self.calibrator.contrast(target[example]), []
            weights = firing * ((conclusions - self.calibrator.centre) @ contrast)
            for rule in strongest(weights * (firing >= min(_FIRES_FROM, firing.max()))):
                terms = x[example] * (network.consequents[rule, 1:] @ contrast)
                shown = strongest(terms)[:_TERMS_SHOWN]
                said = [
                    f"{words.input(one, x[example, one], found, example)} ({'+' if terms[one] > 0 else '-'})"
                    for one in shown
                ]
                text = (
                    f"fits {firing[rule]:.0%} the rule '{words.premises(rule)}'"
                    + f"; within it: {', '.join(said)}" * bool(said)
                )
                cited = dict.fromkeys(map(words.test_of, [*network.feature[network.rule == rule].tolist(), *shown]))
                last = [found.last[example, test] for test in cited if test is not None]
                reasons.append(Reason(text, float(weights[rule]), [int(labs.row[one]) for one in last if one >= 0]))
            explanations.append(Explanation(reasons, {"trends": trends[example]}))
        return explanations
