"""One row of numbers for each example: its tests, its interval codes, and the patient."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from app.kernels import Array, offsets_of, owners_of
from app.methods.auto import courses, results
from app.stored import Stored, Tensor, expect, within
from app.timeline.clock import DAY, HOUR, MINUTE, YEAR
from app.timeline.histories import Histories, Labs, Views
from app.timeline.vocabulary import Vocabulary

AGE, SEX, ALL_RESULTS, ALL_INTERVALS = range(4)  # the subjects before the tests and the interval codes
FIRST_TEST = 4
PLAIN = [(name, 0) for name in ("last", "min", "max", "mean", "count", "since_start")]
_GENERAL = [AGE, SEX, *[ALL_RESULTS] * results.OVERALL, *[ALL_INTERVALS] * courses.OVERALL]
# Of those that the most examples have: how many are read, and in a large cohort how many beyond their plain aspects.
_TESTS, _CODES, _LARGE = (100, 40), (400, 60), 2000
_EXAMPLES_A_PASS = 4096
_DIRT = 0.001  # of a test's values, at each end: one pH of 735 must not set a mean
_ROUND_TIMES = np.array(
    [MINUTE, 5 * MINUTE, 15 * MINUTE, *(HOUR * n for n in (1, 3, 6, 12)), *(DAY * n for n in (1, 3, 7, 30, 90)), YEAR]
)


class Column(NamedTuple):
    subject: int
    aspect: str
    stretch: int = 0


class Summaries(Stored):
    """The columns are age, sex, the record as a whole, and then those that the two maps name."""

    bounds: Tensor  # per test
    windows: Tensor
    of_tests: Tensor  # tests by aspects: a column, or -1
    of_codes: Tensor

    @model_validator(mode="after")
    def _check(self) -> Self:
        expect(self.of_tests.shape == (len(self.bounds), len(results.ASPECTS)) and self.bounds.shape[1] == 2, "tests")
        expect(self.of_codes.shape[1] == len(courses.ASPECTS) and len(self.windows) == results.WINDOWS, "aspects")
        expect(all(within(columns + 1, self.width + 1) for columns in (self.of_tests, self.of_codes)), "columns")
        return self

    @classmethod
    def learn(cls, some: Histories, horizon: int | None, only: Collection[tuple[str, int]] = ()) -> "Summaries":
        """From a sample. A column stays if it varies and repeats no other; `only` names aspects and their stretches."""
        labs, intervals, tests = some.labs(), some.intervals(), len(some.vocabulary.labs)
        order = labs.code.argsort(kind="stable")
        values = np.split(labs.value[order], offsets_of(labs.code[order], tests)[1:-1]) if tests else []
        bounds = [np.quantile(own, [_DIRT, 1 - _DIRT]) if len(own) else (0, 0) for own in values]
        wanted = [
            _wanted(part.offsets, part.code, len(names), limits, aspects) & [not only or one in only for one in aspects]
            for part, names, limits, aspects in (
                (labs, some.vocabulary.labs, _TESTS, results.ASPECTS),
                (intervals, some.vocabulary.intervals, _CODES, [(name, 0) for name in courses.ASPECTS]),
            )
        ]
        every = cls._of(np.array(bounds, "f8").reshape(-1, 2), _windows(labs, some.as_of, horizon), wanted)
        useful = np.append(_informative(every.table(some), every.columns), False)
        return cls._of(every.bounds, every.windows, [useful[every.of_tests], useful[every.of_codes]])

    @classmethod
    def _of(cls, bounds: Array, windows: Array, wanted: list[Array]) -> "Summaries":
        firsts = len(_GENERAL), len(_GENERAL) + wanted[0].sum()
        of_tests, of_codes = (
            np.where(own, first - 1 + own.cumsum().reshape(own.shape), -1)
            for own, first in zip(wanted, firsts, strict=True)
        )
        return cls(bounds=bounds, windows=windows, of_tests=of_tests, of_codes=of_codes)

    @cached_property
    def width(self) -> int:
        return len(_GENERAL) + int((self.of_tests >= 0).sum() + (self.of_codes >= 0).sum())

    @cached_property
    def columns(self) -> list[Column]:
        first_code = FIRST_TEST + len(self.of_tests)
        return [
            *(Column(subject, "") for subject in _GENERAL),
            *(Column(FIRST_TEST + t, *results.ASPECTS[a]) for t, a in np.argwhere(self.of_tests >= 0).tolist()),
            *(Column(first_code + c, courses.ASPECTS[a]) for c, a in np.argwhere(self.of_codes >= 0).tolist()),
        ]

    @cached_property
    def _blank(self) -> Array:
        tests, codes = (np.nonzero(columns >= 0)[1] for columns in (self.of_tests, self.of_codes))
        return np.concatenate([np.zeros(len(_GENERAL), "f4"), results.UNTESTED[tests], courses.NEVER_HAD[codes]])

    def table(self, histories: Histories, overall: bool = True) -> Array:
        x = np.empty((len(histories), self.width), "f4")
        for place, chunk in enumerate(histories.chunks(_EXAMPLES_A_PASS)):
            self.fill(x[place * _EXAMPLES_A_PASS :][:_EXAMPLES_A_PASS], chunk, chunk.cut_shared())
        return x if overall else np.delete(x, slice(2, len(_GENERAL)), axis=1)

    def fill(self, x: Array, histories: Histories, views: Views) -> Array:
        """Fills the first columns of `x`, and says which examples have a record that those read."""
        vocabulary, count = histories.vocabulary, len(histories)
        expect((len(vocabulary.labs), len(vocabulary.intervals)) == (len(self.of_tests), len(self.of_codes)), "codes")
        of_results, of_courses = np.zeros((count, results.OVERALL)), np.zeros((count, courses.OVERALL))
        x[:, : self.width] = self._blank
        results.summarise_results(
            views.labs, views.examples, histories.as_of, self.bounds, self.windows, self.of_tests, x, of_results
        )
        courses.summarise_courses(views.intervals, views.examples, histories.as_of, self.of_codes, x, of_courses)
        age, sex = histories.demographics()
        x[:, AGE], x[:, SEX] = age, np.where(sex < 0, np.nan, sex)
        x[:, 2 : 2 + results.OVERALL], x[:, 2 + results.OVERALL : len(_GENERAL)] = of_results, of_courses
        return of_results[:, 0] + of_courses[:, 0] > 0


def subject_names(vocabulary: Vocabulary) -> list[str]:
    codes = [code for code, _ in vocabulary.labs] + [code for _, code in vocabulary.intervals]
    return ["age", "sex", "the results as a whole", "the intervals as a whole", *codes]


def _wanted(offsets: Array, code: Array, codes: int, limits: tuple[int, int], aspects: list[tuple[str, int]]) -> Array:
    """Codes by aspects."""
    users = np.bincount(np.unique(owners_of(offsets) * codes + code) % max(codes, 1), minlength=codes)
    rank, examples = np.argsort(-users, kind="stable").argsort()[:, None], len(offsets) - 1
    in_full = (rank < limits[1]) | (examples < _LARGE) | [one in (*PLAIN, ("running", 0)) for one in aspects]
    return (rank < limits[0]) & (users[:, None] >= _enough(examples)) & in_full


def _enough(examples: int) -> int:
    return min(max(3, examples // 80), 10)


def _windows(labs: Labs, as_of: Array, horizon: int | None) -> Array:
    """The short one holds a few results, and is no longer than the horizon or an eighth of a long history."""
    view, scales = owners_of(labs.offsets), [horizon or YEAR]
    gaps = np.diff(labs.time)[(np.diff(view) == 0) & (np.diff(labs.code) == 0)]
    if (gaps > 0).any():
        spans = np.zeros(len(as_of), "i8")
        np.maximum.at(spans, view, as_of[view] - labs.time)
        scales += [6 * np.median(gaps[gaps > 0]), np.quantile(spans[spans > 0], 0.75) / 8]
    short = _ROUND_TIMES[np.abs(np.log(_ROUND_TIMES / min(scales))).argmin()]
    return np.array([short, 4 * short])


def _informative(x: Array, columns: list[Column]) -> Array:
    """A subject keeps its count even so: that a test is always there is worth knowing when it is not."""
    kept, seen, enough = np.zeros(len(columns), bool), set(), _enough(len(x))
    for place, values in enumerate(np.nan_to_num(x.T.copy(), copy=False, nan=-np.inf)):
        column, middle = columns[place], np.partition(values, len(x) // 2)[len(x) // 2]
        varies = np.count_nonzero(values != middle) >= enough
        fresh = (key := (column.subject, hash(values.tobytes()))) not in seen
        kept[place] = (varies and fresh) or column[1:] == ("count", 0)
        seen.add(key)
    return kept
