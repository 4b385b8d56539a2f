"""LSTM training to the same validation loss, against a plain torch loop with the paper's settings

Each of the five U&E tests' networks on one core, with three seeds. Both sides train until eight epochs bring nothing
better. The loss to reach is the worse of their two best, and each is timed until the first epoch that gets there.
"""

import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

from app.methods.priority.lstm import LstmParams
from app.methods.priority.lstm_training import BATCH_SIZE, UNITS, epochs
from app.methods.priority.series import Reader
from app.methods.splits import folds_by_patient
from benchmarks.bench import TASKS, header, row


def plain_epochs(test, learning, checking, outcomes, params, seed):
    """As the paper has it: each series is padded with its mean to the longest, and the last state is read."""
    torch.manual_seed(seed)
    longest, units = max(np.diff(side.offsets).max() for side in (learning, checking)), UNITS.get(test, UNITS[""])

    def table(side):
        own = [
            np.pad(one, ((0, longest - len(one)), (0, 0)), "mean") for one in np.split(side.points, side.offsets[1:-1])
        ]
        return torch.tensor(np.array(own, "f4")), torch.tensor(outcomes.label[side.example])

    (x, label), (check, check_label) = table(learning), table(checking)
    lstm, head = nn.LSTM(3, units, params.layers, batch_first=True), nn.Linear(units, len(outcomes.classes))
    optimiser = torch.optim.Adam([*lstm.parameters(), *head.parameters()], params.learning_rate)
    oversampled = WeightedRandomSampler(1 / torch.bincount(label)[label], len(label))
    batches = DataLoader(TensorDataset(x, label), BATCH_SIZE.get(test, BATCH_SIZE[""]), sampler=oversampled)
    for _ in range(params.epochs):
        began = time.perf_counter()
        for some, truth in batches:
            optimiser.zero_grad()
            nn.functional.cross_entropy(head(lstm(some)[0][:, -1]), truth).backward()
            optimiser.step()
        with torch.no_grad():
            loss = nn.functional.cross_entropy(
                head(lstm(check)[0][:, -1]), check_label, 1 / torch.bincount(check_label)
            )
        yield float(loss), time.perf_counter() - began


def own_epochs(*order):
    began = time.perf_counter()
    for loss, _ in epochs(*order):
        yield loss, time.perf_counter() - began
        began = time.perf_counter()


def curve(steps, patience):
    found = []
    for step in steps:
        found.append(step)
        if len(found) - 1 - np.argmin([loss for loss, _ in found]) >= patience:
            break
    losses, seconds = np.array(found).T
    return losses, seconds.cumsum()


def compare(name, cohort):
    index = np.arange(len(cohort.histories)) if cohort.test is None else np.flatnonzero(~cohort.test)
    histories, outcomes = cohort.histories.take(index).reading(cohort.reads), cohort.outcomes.take(index)
    labs, params, found = histories.labs(), LstmParams(), []
    for seed in range(3):
        held_out = folds_by_patient(histories.patient, outcomes.label, 5, seed) == 0
        for code, (test, _) in enumerate(histories.vocabulary.labs):
            series = Reader.learn(labs, code, params.max_results).read(labs)
            sides = [series.take(np.flatnonzero(side[series.example])) for side in (~held_out, held_out)]
            next(own_epochs(test, *sides, outcomes, params, seed))  # the first call loads much of torch
            curves = [
                curve(way(test, *sides, outcomes, params, seed), params.patience) for way in (own_epochs, plain_epochs)
            ]
            target = max(losses.min() for losses, _ in curves)
            found.append([(seconds[(losses <= target).argmax()], losses.min()) for losses, seconds in curves])
    (ours, our_loss), (plain, plain_loss) = np.mean(found, axis=0)
    row(name, f"{ours:.2f} s", f"{plain:.2f} s", f"{plain / ours:.1f}x", f"{our_loss:.4f}", f"{plain_loss:.4f}")


def run(bench):
    header("data", "a network", "plain loop", "ratio (target 2x)", "best loss", "the plain loop's")
    data_set, spec = TASKS["icu-2012, U&E"]
    compare(data_set, bench.filled(data_set).cohort(spec))
    data_set, spec = TASKS["icu-drugs, kidney injury"]
    compare(data_set, bench.filled(data_set).cohort(spec | {"task": "priority"}))
