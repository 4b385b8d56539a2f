"""Trains one test's LSTM. The only module that imports torch."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from app.kernels import Array, owners_of
from app.methods.contract import Outcomes
from app.methods.priority.series import Series

if TYPE_CHECKING:
    from app.methods.priority.lstm import LstmParams

# The paper's Table 2; its other three tests use the last values.
UNITS = {"potassium": 16, "": 32}
BATCH_SIZE = {"creatinine": 128, "potassium": 256, "": 512}
_CALL_STEPS = 500  # a call costs about as much as this many steps of one series
_MIN_BATCHES = 4  # an epoch, so that a small cohort still takes a few steps between checks


class Classifier(nn.Module):
    def __init__(self, units: int, layers: int, classes: int, seed: int = 0) -> None:
        super().__init__()
        self.lstm = nn.LSTM(3, units, layers, batch_first=True)
        self.head = nn.Linear(units, classes)
        generator = torch.Generator().manual_seed(seed)  # torch's own is shared by networks that train side by side
        for weights in self.parameters():
            nn.init.uniform_(weights, -(units**-0.5), units**-0.5, generator)

    def forward(self, padded: Tensor, lengths: Tensor) -> Tensor:
        """Padding follows the last result, and the state is read before it."""
        states, _ = self.lstm(padded)
        return self.head(states[torch.arange(len(lengths), device=lengths.device), lengths - 1])

    def arrays(self) -> tuple[Array, Array]:
        units, weights = (
            self.lstm.hidden_size,
            {name: value.cpu().numpy() for name, value in self.state_dict().items()},
        )
        gates = np.zeros((self.lstm.num_layers, 2 * units + 1, 4 * units), "f4")
        for layer, block in enumerate(gates):
            inputs = weights[f"lstm.weight_ih_l{layer}"].T
            block[: len(inputs)], block[units:-1] = inputs, weights[f"lstm.weight_hh_l{layer}"].T
            block[-1] = weights[f"lstm.bias_ih_l{layer}"] + weights[f"lstm.bias_hh_l{layer}"]
        return gates, np.vstack([weights["head.weight"].T, weights["head.bias"]])


def padded(series: Series) -> tuple[Tensor, Tensor]:
    lengths, owner = np.diff(series.offsets), owners_of(series.offsets)
    table = np.zeros((len(lengths), lengths.max(initial=1), 3), "f4")
    table[owner, np.arange(len(owner)) - series.offsets[owner]] = series.points
    return torch.from_numpy(table), torch.from_numpy(lengths)


class _Side:
    """The series to learn from, or to check on. Each class weighs the same, as after the paper's oversampling."""

    def __init__(self, series: Series, outcomes: Outcomes, device: torch.device) -> None:
        label, self._lengths = outcomes.label[series.example], np.diff(series.offsets)
        self.chance = 1 / np.bincount(label)[label] / len(np.unique(label))
        self._columns = [column.to(device) for column in (*padded(series), torch.from_numpy(label))]

    def loss(self, network: Classifier, index: Array, weight: Array) -> Tensor:
        """Most series are short, so the few long ones go apart, and the others are not padded to their length."""
        order = self._lengths[index].argsort(kind="stable")
        index, weight, lengths = index[order], weight[order], self._lengths[index[order]]
        steps = np.arange(1, len(index) + 1) * (lengths - lengths[-1]) + _CALL_STEPS
        short = steps.argmin() + 1 if steps.min() < 0 else len(index)
        losses = []
        for part in filter(len, np.split(np.arange(len(index)), [short])):
            x, own_lengths, label = (column[index[part]] for column in self._columns)
            each = nn.functional.cross_entropy(network(x[:, : lengths[part[-1]]], own_lengths), label, reduction="none")
            losses.append(each @ torch.as_tensor(weight[part], dtype=each.dtype, device=each.device))
        return sum(losses[1:], losses[0])


def epochs(
    test: str, learning: Series, checking: Series, outcomes: Outcomes, params: "LstmParams", seed: int
) -> Iterator[tuple[float, Classifier]]:
    """After each: the validation loss, and the network as it then is."""
    torch.set_num_threads(1)  # the same seed then gives the same weights on any number of cores
    rng, device = np.random.default_rng(seed), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = Classifier(params.units or UNITS.get(test, UNITS[""]), params.layers, len(outcomes.classes), seed)
    optimiser = torch.optim.Adam(network.to(device).parameters(), params.learning_rate, fused=True)
    lesson, check = (
        _Side(side if len(side.example) else other, outcomes, device)
        for side, other in ((learning, checking), (checking, learning))
    )
    count = len(lesson.chance)
    size = min(params.batch_size or BATCH_SIZE.get(test, BATCH_SIZE[""]), -(-count // _MIN_BATCHES))
    for _ in range(params.epochs):
        for batch in rng.choice(count, (round(count / size), size), p=lesson.chance):
            index, draws = np.unique(batch, return_counts=True)
            optimiser.zero_grad()
            lesson.loss(network, index, draws / size).backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimiser.step()
        with torch.no_grad():
            loss = float(check.loss(network, np.arange(len(check.chance)), check.chance))
        yield loss, network


def train_network(
    test: str, learning: Series, checking: Series, outcomes: Outcomes, params: "LstmParams", seed: int
) -> tuple[Array, Array]:
    best, best_loss, best_epoch = None, np.inf, 0
    for epoch, (loss, network) in enumerate(epochs(test, learning, checking, outcomes, params, seed)):
        if best is None or loss < best_loss - 1e-4:
            best, best_loss, best_epoch = network.arrays(), loss, epoch
        elif epoch - best_epoch >= params.patience:
            break
    assert best
    return best
