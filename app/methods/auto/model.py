"""`auto` as a method. Each task's class adds only the fields that its predictions have beside the reasons."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from app.errors import InvalidInput
from app.kernels import Array, sample
from app.methods.auto.ensemble import Ensemble, Lesson
from app.methods.auto.inputs import PARTS, Inputs, Reading
from app.methods.auto.reasons import Subjects, Teller
from app.methods.auto.summaries import FIRST_TEST
from app.methods.contract import Explanation, Method, OpenPatterns, Outcomes, Scores
from app.methods.labelling import Validation
from app.methods.linear import softmax
from app.methods.splits import sample_by_class
from app.methods.tirp.learning import CompletionParams, insist_on_an_event, learn_watch
from app.methods.tirp.outlook import NO_OUTLOOK, Outlook
from app.methods.trinf.trends import Scales, Smoother, told_trends
from app.progress import SILENT, Progress
from app.stored import Options
from app.timeline.clock import spoken_duration
from app.timeline.histories import Histories
from app.timeline.vocabulary import Vocabulary

_MOST_EXAMPLES, _MOST_CELLS = 160_000, 200_000_000


class Auto(Method):
    """With a label to warn of among three or more, a second ensemble shares out what the first leaves."""

    Params: ClassVar[type[Options]] = Options
    max_examples: ClassVar = 20_000_000  # it samples by class itself
    corrects_rates: ClassVar = True

    vocabulary: Vocabulary
    inputs: Inputs
    ensemble: Ensemble
    among_rest: Ensemble | None
    ranked: bool

    @classmethod
    def fit(cls, histories: Histories, outcomes: Outcomes, params: Any, seed: int, progress: Progress) -> Self:
        return cls.fit_validated(histories, outcomes, params, seed, progress)[0]

    @classmethod
    def fit_validated(
        cls, histories: Histories, outcomes: Outcomes, params: Any, seed: int, progress: Progress
    ) -> tuple[Self, Validation]:
        fair = outcomes.fair(np.arange(len(histories)))
        own = cls._companions(histories.take(fair), outcomes.take(fair), params, seed, progress.part(0, 0.15))
        progress(0.15, "summaries")
        inputs = Inputs.learn(histories, outcomes.label, outcomes.horizon, seed)
        most = min(_MOST_EXAMPLES, _MOST_CELLS // len(inputs.part))
        index, rates = sample_by_class(outcomes.label, most, np.random.default_rng(seed))
        lesson, rates = inputs.lesson(histories.take(index), outcomes.label[index]), rates * outcomes.rates
        ensemble, among_rest, held_out = _fit_ensembles(lesson, rates, outcomes.ranked, seed, progress.part(0.25, 1))
        fields = {"inputs": inputs, "ensemble": ensemble, "among_rest": among_rest, "ranked": outcomes.ranked}
        validation = Validation(held_out, lesson.label, 1 / rates[lesson.label])
        return cls(vocabulary=histories.vocabulary, **fields, **own), validation

    @classmethod
    def _companions(
        cls, histories: Histories, outcomes: Outcomes, params: Any, seed: int, progress: Progress
    ) -> dict[str, Any]:
        """The subclass's own fields."""
        return {}

    def summary(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "windows": [spoken_duration(window) for window in self.inputs.summaries.windows],
            "columns": dict(zip(PARTS, np.bincount(self.inputs.part, minlength=len(PARTS)).tolist(), strict=True)),
            "members": {name: share for name, share in self.ensemble.shares.items() if share},
        }

    def score(self, histories: Histories, explain: bool) -> Scores:
        reading = self.inputs.read(histories, shared=not explain)
        if not explain:
            return Scores(_joined(*(one.logits(reading.x) for one in self._ensembles)), reading.usable)
        probabilities, explanations = [], []
        traces = (one.terms(reading.x) for one in self._ensembles)
        for example, (extras, *terms) in enumerate(zip(self._extras(reading), *traces, strict=True)):
            logits = [one.base + own.sum(axis=1) for one, own in zip(self._ensembles, terms, strict=True)]
            base, shares = log_odds_terms(self.ensemble.base, terms[0], 0 if self.ranked else logits[0].argmax())
            teller = Teller(self.inputs, self._subjects, reading, example, shares)
            extras = {"score": round(float(shares.sum()), 6), "base": round(base, 6), **extras}
            reasons = teller.reasons() if reading.usable[example] else []
            probabilities.append(_joined(*logits))
            explanations.append(Explanation(reasons, extras, self._alone(reading, example, terms)))
        return Scores(np.array(probabilities), reading.usable, None, explanations)

    @property
    def _ensembles(self) -> list[Ensemble]:
        return [self.ensemble, self.among_rest] if self.among_rest else [self.ensemble]

    def _extras(self, reading: Reading) -> list[dict[str, Any]]:
        return [{} for _ in reading.usable]

    def _alone(self, reading: Reading, example: int, terms: list[Array]) -> dict[str, Array] | None:
        return None

    @cached_property
    def _subjects(self) -> Subjects:
        return Subjects.of(self.inputs, self.vocabulary)


def _fit_ensembles(
    lesson: Lesson, rates: Array, ranked: bool, seed: int, progress: Progress
) -> tuple[Ensemble, Ensemble | None, Array]:
    """The two ensembles, and their probabilities out of fold."""
    if len(rates) == 2 or not ranked:
        ensemble, held_out = Ensemble.fit(lesson, -np.log(rates), seed, progress)
        return ensemble, None, softmax(held_out)
    rest = lesson.label > 0
    kept = np.array([rates[0], 1 / np.mean(1 / rates[lesson.label[rest]])])
    ensemble, held_out = Ensemble.fit(lesson._replace(label=rest.astype("i8")), -np.log(kept), seed, progress)
    others = lesson._replace(x=lesson.x[rest], label=lesson.label[rest] - 1, patient=lesson.patient[rest])
    among_rest, of_rest = Ensemble.fit(others, -np.log(rates[1:]), seed, SILENT, ("plain trees", "linear"))
    shared = among_rest.logits(lesson.x)  # it has not learned from the first class's examples
    shared[rest] = of_rest
    return ensemble, among_rest, _joined(held_out, shared)


def _joined(logits: Array, among_rest: Array | None = None) -> Array:
    first = softmax(logits)
    return first if among_rest is None else np.hstack([first[..., :1], first[..., 1:] * softmax(among_rest)])


def log_odds_terms(base: Array, terms: Array, target: int) -> tuple[float, Array]:
    """The target class's log-odds at the base, and what each column adds to them.

    Log-odds are a logit less the log-sum-exp of the others. That is not a sum, so each other class's terms count
    by the slope of the secant through its exponential and the logarithm, which makes the total exact.
    """
    if len(base) == 2:
        return float(base[target] - base[1 - target]), terms[target] - terms[1 - target]
    others = np.arange(len(base)) != target
    before, moved = base[others] - base[others].max(), terms[others].sum(axis=1)
    rise = np.logaddexp.reduce(before + moved) - (start := np.logaddexp.reduce(before))
    slopes = np.exp(before - start) * _secant(moved) / _secant(rise)
    return float(base[target] - base[others].max() - start), terms[target] - slopes @ terms[others]


def _secant(change: Array) -> Array:
    safe = np.where(np.abs(change) < 1e-12, 1e-12, change)
    return np.expm1(safe) / safe


class AutoRisk(Auto):
    task: ClassVar = "ade-risk"


class AutoCompletion(Auto):
    """FCPM's open patterns say what is under way, and how soon. They do not move the score."""

    task: ClassVar = "completion"
    Params: ClassVar = CompletionParams

    outlook: Outlook | None

    @classmethod
    def _companions(
        cls, histories: Histories, outcomes: Outcomes, params: CompletionParams, seed: int, progress: Progress
    ) -> dict[str, Any]:
        insist_on_an_event(outcomes)
        watch = learn_watch(histories, outcomes, params, True, np.random.default_rng(seed), progress)
        return {"outlook": watch and Outlook.of(watch, outcomes, params)}

    def summary(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return super().summary(vocabulary) | {"patterns": self.outlook.specs if self.outlook else []}

    def open_patterns(self, histories: Histories) -> OpenPatterns | None:
        return self.outlook.open_patterns(histories) if self.outlook else None

    def _extras(self, reading: Reading) -> list[dict[str, Any]]:
        if not self.outlook:
            return [dict(NO_OUTLOOK) for _ in reading.usable]
        sighting = self.outlook.watch.look(reading.histories, reading.views)
        return [extras for extras, _ in self.outlook.tell(reading.histories, sighting)]


class AutoPriority(Auto):
    """A test's vote is the label that its weight alone would give."""

    task: ClassVar = "priority"

    @classmethod
    def _companions(
        cls, histories: Histories, outcomes: Outcomes, params: Any, seed: int, progress: Progress
    ) -> dict[str, Any]:
        if not outcomes.ranked:
            raise InvalidInput("priority needs to know the most urgent label: call it `high`, or set `positive`.")
        return {}

    def _alone(self, reading: Reading, example: int, terms: list[Array]) -> dict[str, Array]:
        labs, subjects = reading.views.labs, self._subjects
        tests = np.unique(labs.code[labs.offsets[example] : labs.offsets[example + 1]]) + FIRST_TEST

        def logits(ensemble: Ensemble, own: Array) -> Array:
            by_subject = [np.bincount(subjects.of_column, row, len(subjects.names))[tests] for row in own]
            return ensemble.base + np.stack(by_subject, axis=1)

        alone = _joined(*map(logits, self._ensembles, terms))
        return dict(zip((subjects.names[test] for test in tests), alone, strict=True))


class AutoTrend(Auto):
    """TRiNF's smoothed levels and trends are shown beside the score."""

    task: ClassVar = "lab-trend"

    smoother: Smoother
    scales: Scales

    @classmethod
    def _companions(
        cls, histories: Histories, outcomes: Outcomes, params: Any, seed: int, progress: Progress
    ) -> dict[str, Any]:
        rng = np.random.default_rng(seed)
        labs = histories.take(sample(len(histories), 4000, rng)).labs()
        smoother = Smoother.learn(labs, len(histories.vocabulary.labs), None, rng)
        return {"smoother": smoother, "scales": Scales.learn(smoother.read(labs))}

    def _extras(self, reading: Reading) -> list[dict[str, Any]]:
        labs, tests = reading.views.labs, np.flatnonzero(self.smoother.unit).tolist()
        trends = told_trends(self.smoother, self.scales, labs, self.smoother.read(labs), tests, self.vocabulary)
        return [{"trends": own} for own in trends]
