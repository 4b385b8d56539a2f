"""Sets recent inputs and scores beside those of training."""

from collections import Counter
from typing import Any

import numpy as np

from app.cards.arrivals import Arrivals, Arrived, shares_around, size_of, spread_of
from app.cards.findings import Finding, finding
from app.kernels import Array
from app.timeline.clock import DAY, iso

LEAST_RECENT = 10  # patients
_MISSED = 15  # patient-days that should have had an input, before it counts as stopped
_RATE_FROM, _RATE_CHANGE = 30, 2.0
_NEWEST = 40  # patients, among whom a change late in the period shows
_UNREAD_RISE = 0.25
# Distances between distributions (Kolmogorov-Smirnov), beyond one that the sample's size explains.
_SHIFTED, _RESCALED, _RESCALED_LATELY = 0.2, 0.3, 0.5
_FACTOR_FROM, _PLAIN_FACTOR, _MEAN_CHANGE = 1.7, 4, 1.2


def score_profile(risk: Array, label: Array) -> dict[str, Any]:
    """A label of -1 marks insufficient history."""
    scored = label >= 0
    found: dict[str, Any] = {"insufficient_history": 1 - scored.mean(), "labelled": (label == 0).mean()}
    return found | ({"mean": risk[scored].mean(), "values": spread_of(risk[scored])} if scored.any() else {})


def score_drift(
    trained: dict[str, Any], risk: Array, label: Array, patients: int
) -> tuple[dict[str, Any], list[Finding]]:
    recent, found = score_profile(risk, label), []
    if patients >= LEAST_RECENT:
        if "values" in recent and "values" in trained:
            moved = _distance(trained["values"], risk[label >= 0]) > _SHIFTED + patients**-0.5
            if moved and abs(np.log(recent["mean"] / trained["mean"])) > np.log(_MEAN_CHANGE):
                means = f"their mean is {recent['mean']:.3f}, against {trained['mean']:.3f} in training"
                found.append(finding("scores", f"The scores have moved: {means}."))
        before, now = (own["insufficient_history"] for own in (trained, recent))
        if now > before + 0.1 + patients**-0.5:
            found.append(finding("unscored", f"{now:.0%} have no usable input, against {before:.0%} in training."))
    shown = ("mean", "labelled", "insufficient_history")
    return {name: {"training": trained.get(name), "recent": recent.get(name)} for name in shown}, found


def input_drift(trained: dict[str, Any], arrivals: Arrivals) -> tuple[dict[str, Any], list[Finding]]:
    own, name = arrivals.inputs[trained["number"]], trained["input"]
    expected = np.array(trained["on_first_and_later_days"], float)[arrivals.is_later_day]
    judged = arrivals.is_over & ~np.isnan(expected)
    expected, days, seen = np.where(judged, expected, 0), int(judged.sum()), int(judged[own.day].sum())
    values = own.value[~np.isnan(own.value)]
    row = {
        "input": name,
        "unit": trained["unit"],
        "share_of_days": {"training": expected.sum() / days if days else None, "recent": seen / days if days else None},
        "last_seen": iso(own.time[-1]) if len(own.time) else None,
        "median": None,
    }
    found = [_stopped(name, own, arrivals, expected) or _rate(name, seen, expected.sum(), days)]
    if "values" in trained:
        row["median"] = {"training": _median(trained["values"]), "recent": np.median(values) if len(values) else None}
        found.append(_unread(trained, own) or _moved(trained, own) or _converted(trained, own))
    found = [one | {"input": name} for one in found if one]
    return row | {"changes": [one["kind"] for one in found if one]}, [one for one in found if one]


def silence(last_times: Array, until: int) -> list[Finding]:
    """Whether all the inputs have stopped, which leaves no patient-days to miss them on."""
    if len(last_times) < _MISSED or not _overdue(np.sort(last_times), until):
        return []
    text = f"None of the model's inputs has arrived since {iso(last_times.max())}. Check the feed."
    return [finding("stopped", text)]


def _overdue(times: Array, until: int) -> bool:
    """Weekends, and tests that are run in batches, leave gaps of their own."""
    return bool(until - times[-1] > max(DAY, 1.5 * np.diff(times).max(initial=0)))


def _median(spread: dict[str, Any]) -> float:
    return spread["quantiles"][len(spread["quantiles"]) // 2]


def _distance(spread: dict[str, Any], values: Array) -> float:
    return float(np.abs(shares_around(values, np.array(spread["quantiles"])) - spread["shares"]).max())


def _stopped(name: str, own: Arrived, arrivals: Arrivals, expected: Array) -> Finding | None:
    after = arrivals.day_start > own.time[-1] if len(own.time) else np.ones(len(expected), bool)
    if expected[after].sum() < _MISSED or len(np.unique(arrivals.day_patient[after])) < LEAST_RECENT:
        return None
    if len(own.time) >= _MISSED and not _overdue(own.time, arrivals.until):
        return None
    since = f"since {iso(own.time[-1])}" if len(own.time) else "in this period"
    return finding(
        "stopped",
        f"{name} has stopped arriving: none {since}, where training would expect it on "
        f"{expected[after].sum():,.0f} patient-days. Check the feed, and whether its code has changed.",
    )


def _rate(name: str, seen: int, due: float, days: int) -> Finding | None:
    fewer, more = sorted((seen, due))
    if more < _RATE_FROM or more < _RATE_CHANGE * (fewer + 3 * np.sqrt(fewer)) or more < 0.05 * days:
        return None
    shares = f"on {seen / days:.0%} of patient-days, against {due / days:.0%} in training"
    return finding("rate", f"{name} arrives {'less' if seen < due else 'more'} often: {shares}.")


def _unread(trained: dict[str, Any], own: Arrived) -> Finding | None:
    for part, which in ((own.last_of_patients(_NEWEST), "newest"), (own, "period's")):
        unread = np.isnan(part.value)
        if unread.sum() >= LEAST_RECENT / 2 and unread.mean() > trained["unread"] + _UNREAD_RISE:
            text = f"The model cannot read {unread.mean():.0%} of the {which} {trained['input']} results"
            if part.is_text[unread].mean() > 0.5:
                return finding("unread", f"{text}: they are not numbers.")
            [(unit, _)] = Counter(part.unit[unread & ~part.is_text]).most_common(1)
            return finding("unit", f"{text}: they come {_in(unit)}, and it reads them {_in(trained['unit'])}.")
    return None


def _moved(trained: dict[str, Any], own: Arrived) -> Finding | None:
    """A change of unit moves the values' size, and leaves their shape as it was once that is undone."""
    spread, shifted = trained["values"], None
    for part, rescaled in ((own, _RESCALED), (own.last_of_patients(_NEWEST), _RESCALED_LATELY)):
        known = ~np.isnan(part.value)
        if (patients := len(np.unique(part.patient[known]))) < LEAST_RECENT:
            continue
        values = part.value[known]
        distance, factor = _distance(spread, values) - patients**-0.5, size_of(values) / spread["size"]
        usual = f"{_median(spread):.4g} {trained['unit']}".rstrip()
        medians, times = f"a median of {np.median(values):.4g}, against {usual} in training", max(factor, 1 / factor)
        far = (distance > rescaled and times >= _FACTOR_FROM) or (distance > _SHIFTED and times >= _PLAIN_FACTOR)
        if far and _distance(spread, values / factor) < max(distance, _SHIFTED):
            cause = f"{factor:.3g} times what they were, which looks like a change of unit"
            return finding("unit", f"The newest {trained['input']} results are {cause}: {medians}.")
        if part is own and distance > _SHIFTED:
            shifted = finding("shift", f"{trained['input']} has shifted: {medians}.")
    return shifted


def _converted(trained: dict[str, Any], own: Arrived) -> Finding | None:
    newest = own.last_of_patients(_NEWEST)
    read = newest.unit[~np.isnan(newest.value)]
    for unit, count in Counter(unit for unit in read if unit not in trained["reported_in"]).most_common(1):
        if count >= len(newest.unit) / 4:
            text = f"{trained['input']} now comes {_in(unit)}. Read as {trained['unit']}, its values are as before."
            return finding("unit_converted", text, warning=False)
    return None


def _in(unit: str) -> str:
    return f"in {unit}" if unit else "with no unit"
