"""What a card says in plain words, before any table."""

from collections.abc import Iterator
from typing import Any

_FEW_OUTCOMES = 100  # patients
_CALIBRATED = (0.9, 1.1)
_GROUP_GAP, _GROUP_FROM = 0.03, 20
_MOST_UNSCORED = 0.2
_LEAKS_NAMED = 5
Finding = dict[str, Any]


def finding(kind: str, text: str, warning: bool = True) -> Finding:
    return {"kind": kind, "warning": warning, "text": text}


def figure(estimate: dict[str, Any] | None, form: str = ".3f") -> str:
    if not estimate:
        return "n/a"
    bounds = "" if estimate["low"] is None else f" ({estimate['low']:{form}} to {estimate['high']:{form}})"
    return f"{estimate['value']:{form}}{bounds}"


def findings(card: dict[str, Any]) -> list[Finding]:
    """Warnings first."""
    found = [*_leaks(card["leakage"]), *_ranking(card), *_calibration(card["performance"]), *_coverage(card)]
    return sorted(found, key=lambda one: not one["warning"])


def _leaks(strongest: list[dict[str, Any]]) -> Iterator[Finding]:
    if suspects := [one for one in strongest if one["suspect"]]:
        named = ", ".join(f"{one['input']} (AUROC {one['auroc']:.3f})" for one in suspects[:_LEAKS_NAMED])
        more = f" and {len(suspects) - _LEAKS_NAMED} more" if len(suspects) > _LEAKS_NAMED else ""
        yield finding(
            "leakage",
            f"Possible leakage. One input alone predicts the label almost perfectly: {named}{more}. "
            "If it is recorded because of the outcome, these figures will not hold in use.",
        )


def _ranking(card: dict[str, Any]) -> Iterator[Finding]:
    if not (auroc := card["performance"]["auroc"]):
        yield finding("one_class", "The model cannot be judged: these patients do not include both outcomes.")
        return
    if auroc["low"] is None:
        yield finding("too_few", "The model cannot be judged: too few of these patients have each outcome.")
        return
    if auroc["low"] <= 0.5:
        yield finding("chance", f"The model is not shown to be better than chance: AUROC {figure(auroc)}.")
    yield _against("baseline", "the plain baseline", auroc, card["baseline"])
    if other := card["comparison"]:
        yield _against("comparison", other["model"], auroc, other)


def _against(kind: str, name: str, auroc: dict[str, Any], other: dict[str, Any]) -> Finding:
    gap = other["difference"]["auroc"]
    figures = f"AUROC {auroc['value']:.3f} against {other['auroc']['value']:.3f}, a difference of {figure(gap, '+.3f')}"
    if gap["value"] <= 0:
        return finding(kind, f"The model does not beat {name}: {figures}.")
    if (gap["low"] or 0) <= 0:
        return finding(kind, f"The model is ahead of {name}, but not by more than chance could explain: {figures}.")
    return finding(kind, f"The model beats {name}: {figures}.", warning=False)


def _calibration(performance: dict[str, Any]) -> Iterator[Finding]:
    for name, words, when_low, when_high in (
        ("calibration_slope", "calibration slope", "too extreme", "too timid"),
        ("observed_over_expected", "observed over expected", "too high", "too low"),
    ):
        own = performance[name]
        if own and own["low"] is not None and (own["high"] < _CALIBRATED[0] or own["low"] > _CALIBRATED[1]):
            fault = when_low if own["value"] < 1 else when_high
            yield finding("calibration", f"Its probabilities are {fault}: {words} {figure(own, '.2f')}.")


def _coverage(card: dict[str, Any]) -> Iterator[Finding]:
    split, auroc = card["split"], card["performance"]["auroc"]
    for group in card["subgroups"]:
        own, enough = group["auroc"], group.get("patients_with_outcome", group["patients"]) >= _GROUP_FROM
        if auroc and own and enough and own["high"] is not None and own["high"] < auroc["value"] - _GROUP_GAP:
            yield finding("subgroup", f"It does worse in one group, {group['group']}: AUROC {figure(own)}.")
    if 0 < (few := split.get("patients_with_outcome", _FEW_OUTCOMES)) < _FEW_OUTCOMES:
        yield finding(
            "few_outcomes",
            f"Only {few} of these patients {'has' if few == 1 else 'have'} the outcome, so every figure is uncertain.",
        )
    if (share := card["performance"]["insufficient_history"]) > _MOST_UNSCORED:
        yield finding("unscored", f"{share:.0%} of the examples have no usable input, and get no score.")
