"""A model card, as JSON."""

from typing import Any

import numpy as np

from app.cards import performance
from app.cards.alerts import Ward
from app.cards.findings import findings
from app.cards.leakage import leakage
from app.cards.resampling import Resamples, estimate
from app.cards.trial import Trial
from app.methods.model import Model

Card = dict[str, Any]


def make_card(
    model: Model, trial: Trial, cohort: dict[str, Any], scheme: str, rival: tuple[str, Trial] | None = None
) -> Card:
    """A `rival` is another model's trial on the same examples."""
    resamples, truth, ranked = Resamples(trial.histories.patient), trial.truth, trial.outcomes.ranked
    ward, counts = Ward(trial), trial.counted(np.ones(len(truth), bool))
    resamples = resamples.estimates_only() if performance.too_few(counts) else resamples
    ours = performance.measured(resamples, trial.probabilities, truth, ranked)
    scored = {"model": trial.probabilities, "baseline": trial.baseline}
    comparison = None
    if rival:
        name, theirs = rival
        scored["comparison"] = theirs.probabilities
        comparison = {
            "model": name,
            **performance.compared(ours, performance.measured(resamples, theirs.probabilities, truth, ranked)),
            "classes": performance.by_class(theirs, resamples),
            "labels_differ": (trial.label != theirs.label).mean(),
        }
    threshold = model.thresholds[0] if model.thresholds else None
    card = {
        "cohort": cohort,
        "split": {"scheme": scheme, **counts},
        "warns_of": model.classes[0] if ranked else None,
        "threshold": threshold,
        "performance": {
            **performance.estimates(ours),
            "accuracy": estimate(performance.accuracy(trial, resamples)),
            "majority_accuracy": np.bincount(truth).max() / len(truth),
            "insufficient_history": 1 - trial.usable.mean(),
        },
        "classes": performance.by_class(trial, resamples),
        "baseline": performance.compared(ours, performance.measured(resamples, trial.baseline, truth, ranked)),
        "comparison": comparison,
        "curves": {name: performance.curves(own, truth, ranked) for name, own in scored.items()},
        "subgroups": performance.by_sex_and_age(trial, resamples),
        "influences": trial.influences.told(),
        "events": round(ward.events / (trial.repeat.max() + 1)) if ranked else None,
        "thresholds": ward.by_threshold(threshold) if ranked else [],
        "delays": ward.by_delay() if ranked else [],
        "revealed": performance.by_share_revealed(trial, resamples),
        "leakage": leakage(model.reading(trial.cohort), trial.cohort_outcomes),
    }
    return plain({"findings": findings(card), **card})


def plain(value: Any) -> Any:
    """As JSON has it, to six significant figures."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def headline(card: Card) -> dict[str, Any]:
    """For the manifest: the chief figures, without their intervals."""

    def values(figures: dict[str, Any]) -> dict[str, Any]:
        return {name: own["value"] if isinstance(own, dict) else own for name, own in figures.items()}

    return {
        **card["split"],
        "threshold": card["threshold"],
        **values(card["performance"]),
        "baseline": values({name: card["baseline"][name] for name in ("auroc", "auprc")}),
        "classes": {name: values(own) for name, own in card["classes"].items()},
        "findings": card["findings"],
    }
