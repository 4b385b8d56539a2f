"""How well a trial's scores rank and are calibrated: overall, against another model's, and by group."""

from typing import Any

import numpy as np

from app.cards.resampling import JUDGED_FROM, RESAMPLES, Resamples, estimate
from app.cards.trial import Trial
from app.kernels import Array
from app.timeline.records import SEXES

Draws = dict[str, Array]
_COMPARED = ("auroc", "auprc", "brier")
_AGE_BANDS = {"under 18": 18, "18 to 39": 40, "40 to 64": 65, "65 to 79": 80, "80 and over": np.inf}
_REVEALED_BANDS = {"no pattern open": 0, "up to a third": 0.34, "up to two thirds": 0.67, "more": 1}
_CURVE_POINTS = 100


def measured(resamples: Resamples, probabilities: Array, truth: Array, ranked: bool, calibration: bool = True) -> Draws:
    """Of the label to warn of, or else means over the classes."""
    names = (*_COMPARED, "calibration_slope", "observed_over_expected")[: None if calibration else len(_COMPARED)]
    found = []
    for number in [0] if ranked else np.unique(truth):
        chance, happened = probabilities[:, number], truth == number
        found.append([*resamples.areas(chance, happened), resamples.ratio((chance - happened) ** 2)])
        if calibration:
            found[-1] += [resamples.slope(chance, happened), resamples.ratio(happened, chance)]
    return dict(zip(names, np.mean(found, axis=0) if found else np.full((5, 1 + RESAMPLES), np.nan), strict=False))


def estimates(draws: Draws) -> dict[str, Any]:
    return {name: estimate(own) for name, own in draws.items()}


def compared(ours: Draws, theirs: Draws) -> dict[str, Any]:
    """Their figures, and how far ours are above them."""
    return estimates(theirs) | {"difference": {name: estimate(ours[name] - theirs[name]) for name in _COMPARED}}


def by_class(trial: Trial, resamples: Resamples) -> dict[str, Any]:
    found = {}
    for number, name in enumerate(trial.outcomes.classes):
        has, given = trial.truth == number, trial.label == number
        found[name] = {
            "share": has.mean(),
            "labelled": given.mean(),
            "precision": estimate(resamples.ratio(has & given, given)),
            "recall": estimate(resamples.ratio(has & given, has)),
        }
    return found


def accuracy(trial: Trial, resamples: Resamples) -> Array:
    """An example with insufficient history counts as given the likeliest label in training."""
    return resamples.ratio(np.where(trial.usable, trial.label, trial.probabilities.argmax(axis=1)) == trial.truth)


def by_sex_and_age(trial: Trial, resamples: Resamples) -> list[dict[str, Any]]:
    age, sex = trial.histories.demographics()
    band = np.searchsorted(list(_AGE_BANDS.values()), age, "right")
    groups = {name: sex == number for number, name in enumerate(SEXES)} | {"sex not recorded": sex < 0}
    groups |= {f"aged {name}": band == number for number, name in enumerate(_AGE_BANDS)}
    return _by_group(trial, resamples, groups | {"age not recorded": np.isnan(age)})


def by_share_revealed(trial: Trial, resamples: Resamples) -> list[dict[str, Any]]:
    band = np.searchsorted(list(_REVEALED_BANDS.values()), trial.revealed)
    return _by_group(trial, resamples, {name: band == number for number, name in enumerate(_REVEALED_BANDS)})


def _by_group(trial: Trial, resamples: Resamples, groups: dict[str, Array]) -> list[dict[str, Any]]:
    found = []
    for name, rows in groups.items():
        if not rows.any():
            continue
        own, truth, label = resamples.among(rows), trial.truth[rows], trial.label[rows]
        draws = measured(own, trial.probabilities[rows], truth, trial.outcomes.ranked, calibration=False)
        if trial.outcomes.ranked:
            has, given = truth == 0, label == 0
            draws |= {"share": own.ratio(has), "observed_over_expected": own.ratio(has, trial.risk[rows])}
            draws |= {"precision": own.ratio(has & given, given), "recall": own.ratio(has & given, has)}
        counts, figures = trial.counted(rows), estimates(draws)
        if too_few(counts):
            figures = {name: own if name == "share" else None for name, own in figures.items()}
        found.append({"group": name, **counts, **figures})
    return found


def too_few(counts: dict[str, Any]) -> bool:
    return counts.get("patients_with_outcome", counts["patients"]) < JUDGED_FROM


def curves(probabilities: Array, truth: Array, ranked: bool) -> dict[str, Any] | None:
    """With no label to warn of, each class of each example is one case."""
    classes = np.arange(1 if ranked else probabilities.shape[1])
    chance, happened = probabilities[:, classes].ravel(), (truth[:, None] == classes).ravel()
    if happened.all() or not happened.any():
        return None
    order = np.argsort(-chance, kind="stable")
    chance, happened = chance[order], happened[order]
    ends = np.flatnonzero(np.diff(chance, append=-1))
    hits = happened.cumsum()[ends]
    recall, false_share = hits / hits[-1], (ends + 1 - hits) / (len(chance) - hits[-1])
    shown = np.unique((recall + false_share).searchsorted(np.linspace(0.01, 2 - 1e-9, _CURVE_POINTS)))
    # Bins hold equal shares of the expected events, or a rare event's would all lie beside zero.
    count = int(np.clip(hits[-1] // 15, 3, 10))
    mass = (chance / max(chance.sum(), 1e-300) + 1 / len(chance)).cumsum()[ends] / 2
    bins = np.minimum(mass * count, count - 1).astype("i8").repeat(np.diff(ends, prepend=-1))
    sizes = np.bincount(bins)
    predicted, observed = (np.bincount(bins, own)[sizes > 0] / sizes[sizes > 0] for own in (chance, happened))
    return {
        "recall": recall[shown].tolist(),
        "false_positive_rate": false_share[shown].tolist(),
        "precision": (hits / (ends + 1))[shown].tolist(),
        "predicted": predicted[::-1].tolist(),
        "observed": observed[::-1].tolist(),
    }
