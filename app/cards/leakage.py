"""Looks for a single input that gives the label away."""

from typing import Any

import numpy as np

from app.kernels import Array
from app.methods.auto.summaries import Summaries, subject_names
from app.methods.contract import Outcomes
from app.methods.splits import sample_by_class
from app.timeline.clock import spoken_duration
from app.timeline.histories import Histories

AUROC_FROM = 0.95
_SAMPLE = 4000
# Or one cut on it finds this much of a class, and almost nobody else.
_FINDS, _WRONGLY, _LEAST_FOUND = 0.5, 0.002, 10
_SHOWN = 3
_ASPECTS = {
    "count": "how often it is recorded",
    "last": "its latest value",
    "first": "its first value",
    "min": "its lowest value",
    "max": "its highest value",
    "mean": "its mean",
    "running": "whether it is running",
    "since": "when it was recorded",
    "out": "how often it is out of range",
    "beyond": "how far it is out of range",
}


def leakage(histories: Histories, outcomes: Outcomes) -> list[dict[str, Any]]:
    """Every suspect input, and at least the few strongest. Each is judged by the best of its summaries."""
    from scipy.stats import rankdata

    some, _ = sample_by_class(outcomes.label, _SAMPLE, np.random.default_rng(0))
    histories, label = histories.take(some), outcomes.label[some]
    classes = [number for number in np.unique(label).tolist() if (label != number).any()]
    if not classes:
        return []
    summaries = Summaries.learn(histories, outcomes.horizon)
    x, names, best = summaries.table(histories), subject_names(histories.vocabulary), dict[int, dict[str, Any]]()
    for (subject, aspect, stretch), values in zip(summaries.columns, x.T, strict=True):
        # A missing value may mean either end.
        ends = (-np.inf, np.inf) if np.isnan(values).any() else (0,)
        ranks = [rankdata(np.where(np.isnan(values), end, values)) for end in ends]
        suspect, auroc, number = max((*_power(own, label == one), -one) for own in ranks for one in classes)
        if subject not in best or (suspect, round(auroc, 4)) > (best[subject]["suspect"], best[subject]["auroc"]):
            within = f" in the last {spoken_duration(summaries.windows[stretch - 1])}" if stretch else ""
            usual = "its course" if aspect else "itself"
            best[subject] = {
                "input": names[subject],
                "by": _ASPECTS.get(aspect.partition("_")[0], usual) + within,
                "label": outcomes.classes[-number],
                "auroc": round(auroc, 4),
                "suspect": suspect,
            }
    ranked = sorted(best.values(), key=lambda one: (not one["suspect"], -one["auroc"]))
    return [one for place, one in enumerate(ranked) if one["suspect"] or place < _SHOWN]


def _power(ranks: Array, has: Array) -> tuple[bool, float]:
    own, others = ranks[has], ranks[~has]
    auroc = float((own.mean() - (len(own) + 1) / 2) / len(others))
    if auroc < 0.5:
        own, others, auroc = -own, -others, 1 - auroc
    if auroc < 0.5 + _FINDS / 4:
        return False, round(auroc, 9)
    found = np.count_nonzero(own > np.quantile(others, 1 - _WRONGLY, method="higher"))
    alone = len(others) >= len(own) and found >= max(_FINDS * len(own), _LEAST_FOUND) and len(others) >= 1 / _WRONGLY
    return bool(auroc >= AUROC_FROM or alone), round(auroc, 9)
