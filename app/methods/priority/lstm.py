"""Each test has its own LSTM. They are trained in torch, and served by the kernel here."""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from app.kernels import Array, kernel
from app.methods.contract import Outcomes
from app.methods.linear import softmax
from app.methods.priority.series import Series
from app.methods.priority.voting import Lesson, Voter, Voting, VotingParams
from app.methods.splits import folds_by_patient
from app.parallel import spread
from app.progress import Progress
from app.stored import Tensor, expect


class LstmParams(VotingParams):
    """Unset, `units` and `batch_size` are the paper's for each test."""

    units: Annotated[int, Field(ge=4, le=256)] | None = None
    batch_size: Annotated[int, Field(ge=8, le=8192)] | None = None
    layers: Annotated[int, Field(ge=1, le=4)] = 2
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.01
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 1000
    patience: Annotated[int, Field(ge=1, le=1000)] = 8


class Network(Voter):
    gates: Tensor  # layers by (input, state, bias) by torch's four gates; the first layer's input is padded
    head: Tensor  # (state, bias) by classes

    @model_validator(mode="after")
    def _check(self) -> Self:
        units = len(self.head) - 1
        expect(self.head.ndim == 2 and units >= 3 and self.gates.shape[1:] == (2 * units + 1, 4 * units), "network")
        return self

    def opinions(self, series: Series) -> Array:
        return softmax(_logits(series.offsets, series.points, self.gates, self.head))


class Lstms(Voting[Network]):
    Params: ClassVar = LstmParams
    max_examples: ClassVar = 100_000

    @classmethod
    def train(
        cls,
        lessons: list[Lesson],
        outcomes: Outcomes,
        patient: Array,
        params: LstmParams,
        seed: int,
        progress: Progress,
    ) -> tuple[list[Network], Array, Array]:
        """A fifth of the patients stop the training early, and then calibrate it."""
        from app.methods.priority.lstm_training import train_network

        held_out = folds_by_patient(patient, outcomes.label, 5, seed) == 0
        voters, opinions = [], np.zeros((len(patient), len(lessons), len(outcomes.classes)))
        sides = [
            [series.take(np.flatnonzero(side[series.example])) for side in (~held_out, held_out)]
            for _, _, series in lessons
        ]
        orders = [(lessons[place].test, one, other, seed + place) for place, (one, other) in enumerate(sides)]
        networks = spread(lambda own: train_network(*own[:3], outcomes, params, own[3]), orders, ahead=len(orders))
        progress(0, "networks")
        for place, (gates, head) in enumerate(networks):
            voters.append(Network(reader=lessons[place].reader, gates=gates, head=head))
            opinions[sides[place][1].example, place] = voters[-1].opinions(sides[place][1])
            progress((place + 1) / len(lessons), "networks")
        return voters, np.flatnonzero(held_out), opinions[held_out]

    @staticmethod
    def evidence(opinions: Array) -> Array:
        return np.where(opinions.any(axis=2, keepdims=True), np.log(opinions * opinions.shape[2] + 1e-3), 0.0)

    @staticmethod
    def tally(opinions: Array, ballots: Array) -> Array:
        return opinions.sum(axis=1)


@kernel
def _logits(offsets: Array, points: Array, gates: Array, head: Array) -> Array:
    """From the state after a series' last result: there is no padding for other series to affect."""
    layers, units = len(gates), len(head) - 1
    logits = np.empty((len(offsets) - 1, head.shape[1]))
    states, cells = np.empty((layers + 1, units), np.float32), np.empty((layers, units), np.float32)
    sums, one = np.empty(4 * units, np.float32), np.float32(1)
    for series in range(len(logits)):
        states.fill(0)
        cells.fill(0)
        for point in range(offsets[series], offsets[series + 1]):
            for dimension in range(3):
                states[0, dimension] = points[point, dimension]
            for layer in range(layers):
                weights = gates[layer]
                for gate in range(4 * units):
                    sums[gate] = weights[2 * units, gate]
                for source in range(2 * units):
                    value = states[layer, source] if source < units else states[layer + 1, source - units]
                    if value:
                        for gate in range(4 * units):
                            sums[gate] += value * weights[source, gate]
                for unit in range(units):
                    written = _tanh(sums[2 * units + unit]) / (one + np.exp(-sums[unit]))
                    cells[layer, unit] = cells[layer, unit] / (one + np.exp(-sums[units + unit])) + written
                    states[layer + 1, unit] = _tanh(cells[layer, unit]) / (one + np.exp(-sums[3 * units + unit]))
        for label in range(head.shape[1]):
            logits[series, label] = head[units, label]
            for unit in range(units):
                logits[series, label] += states[layers, unit] * head[unit, label]
    return logits


@kernel
def _tanh(value: np.float32) -> np.float32:
    """libm's own is several times slower than its exponential."""
    return np.float32(1) - np.float32(2) / (np.exp(value + value) + np.float32(1))
