"""Critical-value and kidney-injury rules. They test each test's newest results, and no model can lower them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from app.kernels import Array, kernel
from app.timeline import kidney
from app.timeline.catalogue import Catalogue, Meaning
from app.timeline.chart import evidence
from app.timeline.clock import DAY, spoken_time
from app.timeline.histories import Histories, Labs
from app.timeline.records import COMPARATORS, LABS
from app.timeline.vocabulary import Vocabulary

CRITICAL_LABEL = "high"
QUIET, KNOWN, FIRED = range(3)
CHILD_UNDER = 16
NOT_TESTED = -2
_NEW_WITHIN = 7 * DAY
_POTASSIUM_WITH_STAGE_1 = 6.0
_LESS_THAN, _MORE_THAN = COMPARATORS.index("<"), COMPARATORS.index(">")


class Findings(NamedTuple):
    """Examples by rules: one rule a test, and then kidney injury."""

    status: Array
    result: Array  # the result that it is about
    stage: Array
    baseline: Array
    potassium: Array  # the result that makes a stage 1 critical


class Rules:
    def __init__(self, catalogue: Catalogue) -> None:
        tests = {
            code: test for code, test in catalogue.tests.items() if test.critical or code in ("creatinine", "potassium")
        }
        codes = sorted(tests, key=lambda code: Meaning(LABS, "", code).key)
        self.vocabulary = Vocabulary(labs=[(code, tests[code].unit) for code in codes])
        self._creatinine, self._potassium = codes.index("creatinine"), codes.index("potassium")
        self._limits, self._only_new = np.full((len(codes), 2, 2), np.nan), np.zeros(len(codes), bool)
        for place, code in enumerate(codes):
            if limits := tests[code].critical:
                adult, child = np.array([[limits.low, limits.high], [limits.child_low, limits.child_high]], float)
                self._limits[place] = adult, np.where(np.isnan(child), adult, child)
                self._only_new[place] = limits.only_when_new

    def check(self, histories: Histories) -> "Checked":
        histories = replace(histories, vocabulary=self.vocabulary, lookback=None)
        labs, _, _, examples = histories.cut_shared()
        child = (histories.demographics().age < CHILD_UNDER).astype("i8")
        signs = histories.timelines.rows["comparator"][labs.row]
        found = _check(
            labs,
            examples,
            histories.as_of,
            signs,
            child,
            self._limits,
            self._only_new,
            self._creatinine,
            self._potassium,
        )
        return Checked(histories, labs, Findings(*found), self._limits[:, child])


@dataclass(frozen=True)
class Checked:
    histories: Histories
    labs: Labs
    findings: Findings
    limits: Array  # tests by examples: low and high

    @property
    def critical(self) -> Array:
        return (self.findings.status == FIRED).any(axis=1)

    def told(self, example: int) -> dict[str, Any]:
        found: dict[int, list[dict[str, Any]]] = {FIRED: [], KNOWN: []}
        for rule, status in enumerate(self.findings.status[example].tolist()):
            if status != QUIET:
                found[status].append(self._finding(example, rule, status))
        stage = int(self.findings.stage[example])
        named = {NOT_TESTED: None, kidney.NO_BASELINE: "no baseline"}.get(stage, stage)
        return {"rules": found[FIRED], "known_rules": found[KNOWN], "kidney_stage": named}

    def _finding(self, example: int, rule: int, status: int) -> dict[str, Any]:
        histories, result = self.histories, self.findings.result[example, rule]
        value, row, (code, unit) = (
            self.labs.value[result],
            self.labs.row[result],
            histories.vocabulary.labs[self.labs.code[result]],
        )
        sign, when = (
            COMPARATORS[histories.timelines.rows["comparator"][row]],
            spoken_time(self.labs.time[result], histories.zone),
        )
        text = f"{code} {sign}{value:g} {unit} on {when}"
        rows = [row]
        if rule < len(self.limits):
            low, high = self.limits[rule, example]
            text += f" is at or below {low:g}" if value <= low else f" is at or above {high:g}"
        else:
            code, stage = "kidney injury", self.findings.stage[example]
            text = f"kidney injury stage {stage}: {text}, from a baseline of {self.findings.baseline[example]:.4g}"
            if stage == 1:
                text += f", with potassium above {_POTASSIUM_WITH_STAGE_1}"
                rows.append(self.labs.row[self.findings.potassium[example]])
        reported = histories.timelines.reported
        return {
            "rule": code,
            "status": "fired" if status == FIRED else "known",
            "text": text + ("" if status == FIRED else " (known: also in the 7 days before)"),
            "comment": reported.texts["comment"][row] if reported and "comment" in reported.texts else None,
            "evidence": evidence(histories.timelines, rows, histories.as_of[example]),
        }


@kernel
def _check(
    labs: Labs,
    examples: Array,
    as_of: Array,
    signs: Array,
    child: Array,
    limits: Array,
    only_new: Array,
    creatinine: int,
    potassium: int,
) -> tuple[Array, ...]:
    status, result = np.zeros((2, len(child), len(limits) + 1), np.int64)
    stage, baseline = np.full(len(child), NOT_TESTED), np.full(len(child), np.nan)
    partner = np.full(len(child), -1)
    begins, ends = np.empty((2, len(limits) + 1), np.int64)
    view = -1
    for example in range(len(child)):
        if example == examples[view + 1]:
            view += 1
            codes = labs.code[labs.offsets[view] : labs.offsets[view + 1]]
            for code in range(len(limits) + 1):
                begins[code] = ends[code] = labs.offsets[view] + np.searchsorted(codes, code)

        for code in range(len(limits)):
            while ends[code] < begins[code + 1] and labs.time[ends[code]] <= as_of[example]:
                ends[code] += 1
            newest = ends[code] - 1
            for index in range(newest, begins[code] - 1, -1):
                age, sign = labs.time[newest] - labs.time[index], signs[index]
                if age and (age > _NEW_WITHIN or not (only_new[code] and status[example, code])):
                    break
                low = labs.value[index] <= limits[code, child[example], 0] and sign < _MORE_THAN
                high = labs.value[index] >= limits[code, child[example], 1] and not _is_upper_bound(sign)
                if (low or high) and not age:
                    status[example, code], result[example, code] = FIRED, index
                elif (low or high) and low == (labs.value[result[example, code]] <= limits[code, child[example], 0]):
                    status[example, code] = KNOWN

        first, newest = begins[creatinine], ends[creatinine] - 1
        if newest >= first:
            stage[example], baseline[example] = kidney.stage_at(labs.time, labs.value, first, newest)
            stage[example] = min(stage[example], 0) if _is_upper_bound(signs[newest]) else stage[example]
            result[example, -1] = newest
            partner[example] = _high_potassium(labs, signs, begins[potassium], ends[potassium], newest)
            status[example, -1] = _kidney_status(
                labs, signs, stage[example], first, newest, begins[potassium], partner[example]
            )
    return status, result, stage, baseline, partner


@kernel
def _is_upper_bound(sign: int) -> bool:
    return _LESS_THAN <= sign < _MORE_THAN


@kernel
def _high_potassium(labs: Labs, signs: Array, first: int, stop: int, creatinine: int) -> int:
    """The last potassium within a day of a creatinine result if it is high enough to matter, else -1."""
    for index in range(stop - 1, first - 1, -1):
        if abs(labs.time[index] - labs.time[creatinine]) <= DAY:
            excess = labs.value[index] - _POTASSIUM_WITH_STAGE_1
            high = (excess > 0 and not _is_upper_bound(signs[index])) or (excess == 0 and signs[index] == _MORE_THAN)
            return index if high else -1
    return -1


@kernel
def _kidney_status(
    labs: Labs, signs: Array, stage: int, first: int, newest: int, first_potassium: int, potassium: int
) -> int:
    if stage < 1 or (stage == 1 and potassium < 0):
        return QUIET
    for earlier in range(first, newest):
        if 0 < labs.time[newest] - labs.time[earlier] <= _NEW_WITHIN:
            before = kidney.stage_at(labs.time, labs.value, first, earlier)[0]
            if before >= max(stage, 2):
                return KNOWN
            # An earlier stage 1 was reported only if an earlier potassium was high too.
            if before == stage and _high_potassium(labs, signs, first_potassium, potassium, earlier) >= 0:
                return KNOWN
    return FIRED
