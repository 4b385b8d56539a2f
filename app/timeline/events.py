"""Finds the records that a spec speaks of: conditions on a history, and the periods of an event."""

import numpy as np

from app.errors import Fault, InvalidInput
from app.kernels import Array, kernel, owners_of
from app.timeline import kidney
from app.timeline.catalogue import Catalogue, Meaning, Scale, folded, matches
from app.timeline.clock import DAY, FOREVER, micros
from app.timeline.codebook import Codebook
from app.timeline.histories import Histories
from app.timeline.periods import Periods
from app.timeline.records import COMPARATORS, INTERVALS, LABS, SEXES, Term, take_rows
from app.timeline.selectors import Condition, Event, Selector
from app.timeline.timelines import Timelines

_LESS, _MORE = ([number for number, sign in enumerate(COMPARATORS) if mark in sign] for mark in "<>")


def terms_of(selector: Selector, codebook: Codebook, table: str | None = None) -> Array:
    catalogue = codebook.catalogue
    tests = [_test(selector, catalogue, code) for code in selector.code]

    def wanted(meaning: Meaning) -> bool:
        if meaning.table == LABS and table != INTERVALS and not (selector.kind or selector.route):
            return any(
                matches(meaning.code, test.code) and (not selector.unit or meaning.key[3] == test.key[3])
                for test in tests
            )
        return (
            meaning.table == INTERVALS
            and table != LABS
            and not selector.has_limit
            and (not selector.code or any(matches(meaning.code, code) for code in selector.code))
            and (not selector.kind or meaning.kind == folded(selector.kind))
            and (not selector.route or meaning.route == catalogue.route(selector.route))
        )

    return codebook.where(wanted, (selector.model_dump_json(), table))


def event_terms(event: Event, codebook: Codebook, strict: bool = True) -> Array:
    """A test in several units that cannot be compared is an error if `strict`, and otherwise matches nothing."""
    if event.lab_rule == "kdigo":
        return terms_of(Selector(code=["creatinine"], unit="umol/L"), codebook, LABS)
    terms = terms_of(event, codebook, LABS if event.lab_rule else INTERVALS)
    if event.lab_rule:
        terms &= codebook.where(lambda meaning: meaning.scale is not None, "convertible")
        if len({codebook.keys[term] for term in np.flatnonzero(terms)}) > 1:
            if not strict:
                return np.zeros_like(terms)
            raise InvalidInput.at(
                Fault("cohort.event", "its test is stored in several units; say which `unit` is meant")
            )
    return terms


def _test(selector: Selector, catalogue: Catalogue, code: str) -> Meaning:
    if not selector.unit:
        return Meaning(LABS, "", catalogue.code(code))
    return catalogue.resolve(Term(LABS, code, unit=selector.unit))


def _scale(selector: Selector, catalogue: Catalogue) -> Scale:
    """From the unit that the selector's numbers are in."""
    scales = {_scale_of(selector, catalogue, code) for code in selector.code or [""]}
    if len(scales) > 1:
        raise InvalidInput(
            f"cohort: {selector.unit} converts differently for each of these tests. Give each its own rule."
        )
    return scales.pop()


def _scale_of(selector: Selector, catalogue: Catalogue, code: str) -> Scale:
    if not selector.unit and folded(catalogue.code(code)) != folded(code):
        raise InvalidInput(f"cohort: a limit on '{code}' needs its `unit`; it is read as {catalogue.code(code)}.")
    if scale := _test(selector, catalogue, code).scale:
        return scale
    raise InvalidInput(f"cohort: the catalogue cannot convert '{code}' from {selector.unit}.")


def _beyond(selector: Selector, rows: Array, catalogue: Catalogue) -> Array:
    """With both limits: between them if `above` is the lower, else outside them."""
    scale, value, sign = _scale(selector, catalogue), rows["value"], rows["comparator"]
    sides = []
    for limit, way, towards, away in ((selector.above, 1, _MORE, _LESS), (selector.below, -1, _LESS, _MORE)):
        if limit is not None:
            excess = way * (value - round(limit * scale.factor + scale.offset, 6))
            sides.append(((excess > 0) & ~np.isin(sign, away)) | ((excess == 0) & (sign == towards[0])))
    between = selector.above is not None and selector.below is not None and selector.above < selector.below
    return np.all(sides, axis=0) if between else np.any(sides, axis=0)


def holds(condition: Condition, histories: Histories) -> Array:
    """On what was known by each example's `as_of`. An unknown age or sex meets no condition on it."""
    timelines, met = histories.timelines, np.ones(len(histories), bool)
    if condition.code or condition.kind:
        among = timelines.usable
        if condition.has_limit:
            among = among & _beyond(condition, timelines.rows, timelines.codebook.catalogue)
        terms, lookback = (terms_of(condition, timelines.codebook), condition.within and micros(condition.within))
        met &= timelines.has_visible(
            terms, histories.patient, histories.as_of, lookback or None, among, condition.count
        )
    if condition.sex or condition.min_age is not None or condition.max_age is not None:
        age, sex = histories.demographics()
        met &= condition.sex is None or sex == SEXES.index(condition.sex)
        met &= condition.min_age is None or np.floor(age) >= condition.min_age
        met &= condition.max_age is None or np.floor(age) <= condition.max_age
    return met


def event_periods(event: Event, terms: Array, timelines: Timelines, patient: Array, as_of: Array) -> Periods:
    """Per view: from each onset until the patient is at risk again. `terms` are its `event_terms`."""
    found, offsets = timelines.visible(terms, patient, as_of)
    rows, patient, patients = take_rows(timelines.rows, found), owners_of(offsets), len(as_of)
    time, value = rows["time"].copy(), rows["value"].copy()
    if not event.lab_rule:
        end = (
            np.minimum(rows["end"] + micros(event.recovery), FOREVER) if event.recovery else np.full(len(rows), FOREVER)
        )
        return Periods.of(patient, time, end, patients)

    end = time + (micros(event.recovery) if event.recovery else 7 * DAY)
    if event.lab_rule == "threshold":
        met = _beyond(event, rows, timelines.codebook.catalogue)
        # It lasts at least until a result says otherwise.
        end = np.maximum(end, np.where(np.diff(patient, append=-1) == 0, np.roll(time, -1), FOREVER))
    elif event.lab_rule == "kdigo":
        met = (kidney.stages(offsets, time, value) >= event.stage) & ~np.isin(rows["comparator"], _LESS)
    else:
        assert event.within
        lowest = _lowest_before(offsets, time, value, micros(event.within))
        by = event.by * _scale(event, timelines.codebook.catalogue).factor if event.by else np.inf
        met = (value - lowest >= by - 1e-6) | (
            (lowest > 0) & (value >= np.abs(lowest) * (event.ratio or np.nan) - 1e-6)
        )
        met &= ~np.isin(rows["comparator"], _LESS)
    return Periods.of(patient[met], time[met], end[met], patients)


@kernel
def _lowest_before(offsets: Array, time: Array, value: Array, window: int) -> Array:
    lowest = np.full(len(time), np.inf)
    for series in range(len(offsets) - 1):
        for index in range(offsets[series], offsets[series + 1]):
            for earlier in range(index - 1, offsets[series] - 1, -1):
                if time[index] - time[earlier] > window:
                    break
                if time[earlier] < time[index]:
                    lowest[index] = min(lowest[index], value[earlier])
    return lowest
