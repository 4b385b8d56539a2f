"""SCPM and FCPM as methods: open patterns' chances, combined and calibrated to the event within the horizon."""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import logit

from app.errors import InvalidInput
from app.kernels import Array
from app.methods.contract import Explanation, Method, OpenPatterns, Outcomes, Reason, Scores, strongest
from app.methods.linear import Linear
from app.methods.splits import whole_patients
from app.methods.tirp.learning import CompletionParams, insist_on_an_event, learn_watch
from app.methods.tirp.outlook import Outlook
from app.methods.tirp.tracker import PATTERN, STAGE
from app.methods.tirp.watch import Sighting, Watch
from app.progress import Progress
from app.timeline.histories import Histories
from app.timeline.vocabulary import Vocabulary

_CALIBRATE_ON = 250_000  # examples


class _Inputs(NamedTuple):
    """What the combiner reads."""

    by_mean: bool
    timed: bool
    horizon: int | None

    def table(self, watch: Watch, sighting: Sighting) -> Array:
        """Examples by patterns (or one mean of all instances) by: whether any is open, and its log-odds."""
        count, opened = len(sighting.usable), sighting.likeliest >= 0
        entries = np.arange(len(sighting.example)) if self.by_mean else sighting.likeliest[opened]
        chance = sighting.probability[entries]
        if self.timed and self.horizon:  # SCPM must not move with time alone
            chance = chance * watch.timing(sighting, entries, self.horizon)[1]
        if self.by_mean:
            opened = opened.sum(axis=1, keepdims=True) > 0
            chance = (
                np.bincount(sighting.example, chance, count)[opened[:, 0]]
                / np.bincount(sighting.example, None, count)[opened[:, 0]]
            )
        columns = [np.ones(len(chance)), logit(chance.clip(1e-4, 1 - 1e-4))]
        if self.timed and not self.by_mean:
            # With the prior beside it, the combiner learns how far the durations are to be trusted.
            instances = sighting.instances[sighting.instance[entries]]
            columns.append(watch.stages.prior[instances[:, PATTERN], instances[:, STAGE]])
        table = np.zeros((*opened.shape, len(columns)))
        table[opened] = np.stack(columns, axis=1)
        return table.reshape(count, -1)


class _Completion(Method):
    task: ClassVar = "completion"
    Params: ClassVar = CompletionParams
    max_examples: ClassVar = 5_000_000
    timed: ClassVar[bool]

    outlook: Outlook
    inputs: _Inputs
    combiner: Linear
    usual_risk: float
    quiet_risk: float  # with nothing open: counted, since the combiner may seldom have seen that

    @classmethod
    def fit(
        cls, histories: Histories, outcomes: Outcomes, params: CompletionParams, seed: int, progress: Progress
    ) -> Self:
        insist_on_an_event(outcomes)
        rng = np.random.default_rng(seed)
        if not (watch := learn_watch(histories, outcomes, params, cls.timed, rng, progress.part(0, 0.7))):
            raise InvalidInput(
                "No pattern is frequent before the event. Lower params.min_support, or raise params.max_gap."
            )
        inputs = _Inputs(params.combine == "mean", cls.timed, outcomes.horizon)
        some = whole_patients(histories.patient, _CALIBRATE_ON, rng)
        chunks = progress.part(0.7, 1).over(list(histories.take(some).chunks(4096)), "calibrating")
        x = np.concatenate([inputs.table(watch, watch.look(chunk)) for chunk in chunks])
        happened, quiet = outcomes.label[some] == 0, np.count_nonzero(x, axis=1) == 0
        usual_risk = (happened.sum() + 0.5) / (len(x) + 1)
        return cls(
            outlook=Outlook.of(watch, outcomes, params),
            inputs=inputs,
            combiner=Linear.fit(x, outcomes.label[some], 2, penalty=10),
            usual_risk=usual_risk,
            quiet_risk=(happened[quiet].sum() + usual_risk) / (quiet.sum() + 1),
        )

    def score(self, histories: Histories, explain: bool) -> Scores:
        sighting = self.outlook.watch.look(histories)
        x = self.inputs.table(self.outlook.watch, sighting)
        probabilities, contributions = self.combiner.explained(x, np.zeros(len(x), "i8"))
        probabilities[sighting.likeliest.max(axis=1) < 0] = self.quiet_risk, 1 - self.quiet_risk
        if not explain:
            return Scores(probabilities, sighting.usable)
        if self.inputs.by_mean:
            shares = np.append(sighting.probability, 0.0)[sighting.likeliest]
            weights = contributions.sum(axis=1, keepdims=True) * shares / (shares.sum(axis=1, keepdims=True) + 1e-12)
        else:
            weights = contributions.reshape(*sighting.likeliest.shape, -1).sum(axis=2)
        return Scores(probabilities, sighting.usable, None, self._explain(histories, sighting, weights))

    def summary(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {"patterns": self.outlook.specs}

    def open_patterns(self, histories: Histories) -> OpenPatterns:
        return self.outlook.open_patterns(histories)

    def _explain(self, histories: Histories, sighting: Sighting, weights: Array) -> list[Explanation]:
        weighty = [strongest(own) for own in weights * (sighting.likeliest >= 0)]
        entries = [sighting.likeliest[example, own].tolist() for example, own in enumerate(weighty)]
        quiet = f"no pattern that leads to {self.outlook.event} is under way"
        found, titles = [], self.outlook.storytellers
        for example, (extras, told) in enumerate(self.outlook.tell(histories, sighting, entries)):
            reasons = [
                Reason(told[entry]["text"], float(weights[example, one]), told[entry]["rows"], titles[one].title)
                for one, entry in zip(weighty[example], entries[example], strict=True)
            ]
            if not told:
                reasons = [Reason(quiet, float(logit(self.quiet_risk) - logit(self.usual_risk)), [], None)]
            found.append(Explanation(reasons, extras))
        return found


class Scpm(_Completion):
    timed: ClassVar = False


class Fcpm(_Completion):
    timed: ClassVar = True
