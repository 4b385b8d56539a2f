"""What the two priority methods share: one voter per test, a rule for the label, and calibration."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field

from app.errors import InvalidInput
from app.kernels import Array
from app.methods.contract import MAX_REASONS, Explanation, Method, Outcomes, Reason, Scores
from app.methods.linear import Linear
from app.methods.priority.series import Reader, Series
from app.progress import Progress
from app.stored import Options, Stored
from app.timeline.chart import against_range
from app.timeline.clock import spoken_time
from app.timeline.histories import Histories, Labs
from app.timeline.records import COMPARATORS, SEXES

MIN_SERIES = 10  # a test that fewer training examples have gets no voter
_RESULTS_SHOWN = 4


class VotingParams(Options):
    by_sex: bool = False
    max_results: Annotated[int, Field(ge=1, le=1000)] = 64


class Voter(Stored):
    reader: Reader

    @abstractmethod
    def opinions(self, series: Series) -> Array:
        """Series by classes: shares that sum to one."""


Member = TypeVar("Member", bound=Voter)


class Panel(Stored, Generic[Member]):
    voters: list[Member]
    calibrator: Linear


class Lesson(NamedTuple):
    test: str
    reader: Reader
    series: Series


class Voting(Method, Generic[Member]):
    task: ClassVar = "priority"
    votes: ClassVar = True

    classes: list[str]
    panels: dict[str, Panel[Member]]  # for "all", and for each sex that has its own

    @classmethod
    @abstractmethod
    def train(
        cls, lessons: list[Lesson], outcomes: Outcomes, patient: Array, params: Any, seed: int, progress: Progress
    ) -> tuple[list[Member], Array, Array]:
        """The voters, and opinions (examples by voters by classes) on examples that they did not learn from."""

    @staticmethod
    @abstractmethod
    def evidence(opinions: Array) -> Array:
        """The calibrator's inputs, in the shape of `opinions`; zero where a test has no results."""

    @staticmethod
    @abstractmethod
    def tally(opinions: Array, ballots: Array) -> Array:
        """Examples by classes: the largest wins, where no voter chose the first class."""

    @classmethod
    def fit(cls, histories: Histories, outcomes: Outcomes, params: VotingParams, seed: int, progress: Progress) -> Self:
        if not outcomes.ranked:
            raise InvalidInput("priority needs to know the most urgent label: call it `high`, or set `positive`.")
        groups = {"all": np.arange(len(histories))}
        if params.by_sex:
            sex = histories.demographics().sex
            groups |= {SEXES[number]: np.flatnonzero(sex == number) for number in range(2)}
        panels: dict[str, Any] = {}  # validated into the subclass's own kind of panel
        for place, (group, index) in enumerate(groups.items()):
            part = progress.part(place / len(groups), (place + 1) / len(groups))
            panels[group] = cls._fit_panel(histories.take(index), outcomes.take(index), params, seed, part, group)
        return cls(classes=outcomes.classes, panels=panels)

    @classmethod
    def _fit_panel(
        cls, histories: Histories, outcomes: Outcomes, params: VotingParams, seed: int, progress: Progress, group: str
    ) -> dict[str, Any]:
        labs, lessons = histories.labs(), []
        for code in np.unique(labs.code).tolist():
            series = (reader := Reader.learn(labs, code, params.max_results)).read(labs)
            if len(np.unique(histories.patient[series.example])) >= MIN_SERIES:
                lessons.append(Lesson(histories.vocabulary.labs[code][0], reader, series))
        if not lessons:
            who = "patients" if group == "all" else f"{group} patients"
            raise InvalidInput(f"No test of the panel has results for {MIN_SERIES} training {who} by their `as_of`.")
        voters, held_out, opinions = cls.train(lessons, outcomes, histories.patient, params, seed, progress)
        x = cls.evidence(opinions).reshape(len(held_out), -1)
        voted = opinions.any(axis=(1, 2))
        calibrator = Linear.fit(x[voted], outcomes.label[held_out][voted], len(outcomes.classes), penalty=10)
        return {"voters": voters, "calibrator": calibrator}

    def score(self, histories: Histories, explain: bool) -> Scores:
        count = len(histories)
        probabilities, votes = np.empty((count, len(self.classes))), np.empty(count, "i8")
        usable, explanations = np.empty(count, bool), dict[int, Explanation]()
        for panel, index in self._groups(histories):
            labs = (own := histories.take(index)).labs()
            read = [voter.reader.read(labs) for voter in panel.voters]
            opinions = np.zeros((len(index), len(panel.voters), len(self.classes)))
            for place, (voter, series) in enumerate(zip(panel.voters, read, strict=True)):
                opinions[series.example, place] = voter.opinions(series)
            voted = opinions.sum(axis=2) > 0
            ballots = (opinions.argmax(axis=2)[:, :, None] == np.arange(len(self.classes))) & voted[:, :, None]
            x = self.evidence(opinions).reshape(len(index), -1)
            probabilities[index], contributions = panel.calibrator.explained(x, np.zeros(len(x), "i8"))
            usable[index] = voted.any(axis=1)
            # argmax takes the first of equals, which is the more urgent level.
            votes[index] = np.where(ballots[:, :, 0].any(axis=1), 0, self.tally(opinions, ballots).argmax(axis=1))
            if explain:
                weights = contributions.reshape(opinions.shape).sum(axis=2)
                explanations |= dict(
                    zip(index.tolist(), self._explain(own, labs, read, opinions, weights), strict=True)
                )
        return Scores(probabilities, usable, votes, [explanations[key] for key in sorted(explanations)])

    def _groups(self, histories: Histories) -> Iterator[tuple[Panel[Member], Array]]:
        if len(self.panels) == 1:
            yield self.panels["all"], np.arange(len(histories))
            return
        sex = histories.demographics().sex
        for group, members in (("female", sex == 0), ("male", sex == 1), ("all", (sex != 0) & (sex != 1))):
            if members.any():
                yield self.panels[group], np.flatnonzero(members)

    def _explain(
        self, histories: Histories, labs: Labs, read: list[Series], opinions: Array, weights: Array
    ) -> list[Explanation]:
        found = [Explanation([], {"votes": {}}) for _ in range(len(histories))]
        choices, columns = opinions.argmax(axis=2).tolist(), Labs(*(column.tolist() for column in labs))
        signs = histories.timelines.rows["comparator"][labs.row].tolist()
        for place, series in enumerate(read):
            stops = series.offsets.tolist()
            for example, start, stop in zip(series.example.tolist(), stops, stops[1:], strict=False):
                shown = series.result[max(start, stop - _RESULTS_SHOWN) : stop].tolist()
                (code, unit), vote = (
                    histories.vocabulary.labs[columns.code[shown[-1]]],
                    self.classes[choices[example][place]],
                )
                values = " then ".join(f"{COMPARATORS[signs[result]]}{columns.value[result]:g}" for result in shown)
                when = spoken_time(columns.time[shown[-1]], histories.zone)
                last = shown[-1]
                side = against_range(
                    columns.value[last], columns.low[last], columns.high[last], COMPARATORS[signs[last]]
                )
                text = f"{code} {values} {unit}".rstrip() + f"{side} on {when}: votes {vote}"
                found[example].reasons.append(
                    Reason(text, float(weights[example, place]), [columns.row[r] for r in shown])
                )
                found[example].extras["votes"][code] = vote
        for explanation in found:
            explanation.reasons[:] = sorted(explanation.reasons, key=lambda reason: -abs(reason.weight))[:MAX_REASONS]
        return found
