"""From probabilities to a label, by thresholds that are chosen on validation patients."""

from typing import NamedTuple

import numpy as np

from app.kernels import Array

DEFAULT_RECALL = 0.5


class Validation(NamedTuple):
    """Scores for patients whom the scoring model had not learned from."""

    probabilities: Array
    label: Array
    weight: Array  # how many of the cohort's examples each stands for


def labels(probabilities: Array, thresholds: list[float]) -> Array:
    """Threshold `k` is on class `k`'s share of what the classes before it leave. After them the likeliest wins."""
    found = len(thresholds) + probabilities[:, len(thresholds) :].argmax(axis=1)
    for number in reversed(range(len(thresholds))):
        found[_share(probabilities, number) >= thresholds[number]] = number
    return found


def warning_threshold(validation: Validation, alert_rate: float | None, recall: float | None) -> float:
    """By default it catches half of the events, warns as often as there are events, and of any likely one."""
    score, happened, weight = validation.probabilities[:, 0], validation.label == 0, validation.weight
    if alert_rate:
        return _for_share(score, weight, alert_rate)
    catching = _for_recall(score, happened, weight, recall or DEFAULT_RECALL)
    if recall:
        return catching
    return min(catching, _for_share(score, weight, np.average(happened, weights=weight)), 0.5)


def middle_threshold(validation: Validation, first: float) -> float:
    """The second of three levels goes to as many of those below the first threshold as have it."""
    rest = validation.probabilities[:, 0] < first
    if not (own := rest & (validation.label == 1)).any():
        return 0.5
    share = validation.weight[own].sum() / validation.weight[rest].sum()
    return _for_share(_share(validation.probabilities[rest], 1), validation.weight[rest], share)


def _share(probabilities: Array, number: int) -> Array:
    return probabilities[:, number] / (np.maximum(probabilities[:, number:].sum(axis=1), 1e-300) if number else 1)


def _cuts(score: Array, weight: Array) -> tuple[Array, Array]:
    """Falling thresholds, midway between distinct scores, and the share of the weight at or above each."""
    distinct, place = np.unique(-score, return_inverse=True)
    return -(distinct + np.append(distinct[1:], 0)) / 2, np.bincount(place, weight).cumsum() / weight.sum()


def _for_share(score: Array, weight: Array, most: float) -> float:
    cuts, share = _cuts(score, weight)
    return float(cuts[max(int(share.searchsorted(most + 1e-9)) - 1, 0)])


def _for_recall(score: Array, happened: Array, weight: Array, least: float) -> float:
    if not happened.any():
        return 1.0
    cuts, share = _cuts(score, weight * happened)
    return float(cuts[share.searchsorted(least - 1e-9)])
