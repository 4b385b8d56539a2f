"""Each test's smoothed level and trend per example: as states for the reduct, and as scaled network inputs."""

from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator
from scipy.special import ndtri

from app.errors import InvalidInput
from app.kernels import Array, kernel, owners_of, sample
from app.methods.trinf.smoothing import Constants, carried, one_step_errors, smoothed, visits
from app.stored import Stored, Tensor, expect
from app.timeline.clock import DAY
from app.timeline.histories import Labs
from app.timeline.vocabulary import Vocabulary

# Against a reference range, and then against training patients.
STATES = ("low", "normal", "high", "lower", "middle", "upper")
DIRECTIONS = ("falling", "stable", "rising")
LEVEL, TREND, MEASURED = range(3)
_GRID = [Constants(*one) for one in product((0.2, 0.4, 0.6, 0.8), (0.05, 0.2, 0.4), (0.25, 2.0))]
_MIN_SERIES = 10  # a test that fewer training examples have is not read
_FIT_ON, _LAST_VISITS = 200, 4  # series, and the results of each, that constants are judged on
_SHARES = np.linspace(0.02, 0.98, 25)
_SCORES = ndtri(_SHARES)


class Smoothed(NamedTuple):
    """Examples by tests. A test with no results has a level of NaN."""

    level: Array
    trend: Array  # a typical gap
    last: Array  # the newest result's place in the `Labs`, or -1
    imputed: Array  # whether the test was missed at the patient's last visit, and its level is a forecast


class Smoother(Stored):
    """Arrays by test. A test is a code of the vocabulary; those with a `unit` of 0 are not read."""

    unit: Tensor
    constants: Tensor

    @model_validator(mode="after")
    def _check(self) -> Self:
        expect(self.constants.shape == (len(self.unit), 3), "constants")
        return self

    @classmethod
    def learn(cls, labs: Labs, tests: int, given: Constants | None, rng: np.random.Generator) -> "Smoother":
        unit, constants = np.zeros(tests), np.tile(given or _GRID[0], (tests, 1))
        key = owners_of(labs.offsets) * tests + labs.code
        starts = np.append(np.flatnonzero(np.diff(key, prepend=-1)), len(key))
        for test in range(tests):
            runs = np.flatnonzero(labs.code[starts[:-1]] == test)
            if len(runs) < _MIN_SERIES:
                continue
            spans = (slice(starts[run], starts[run + 1]) for run in runs[sample(len(runs), _FIT_ON, rng)])
            series = [one for span in spans if len((one := visits(labs.time[span], labs.value[span]))[0]) > 1]
            unit[test] = np.median(np.concatenate([np.diff(time) for time, _ in series])) if series else DAY
            if series and not given:
                offsets, (time, value) = (
                    np.cumsum([0, *(len(time) for time, _ in series)]),
                    map(np.concatenate, zip(*series, strict=True)),
                )
                constants[test] = _GRID[np.argmin([_error(offsets, time, value, unit[test], one) for one in _GRID])]
        if not unit.any():
            raise InvalidInput(f"lab-trend needs a test that {_MIN_SERIES} training examples have by their `as_of`.")
        return cls(unit=unit, constants=constants)

    def read(self, labs: Labs) -> Smoothed:
        return Smoothed(*_smooth(labs.offsets, labs.code, labs.time, labs.value, self.unit, self.constants))


@kernel
def _error(offsets: Array, time: Array, value: Array, unit: float, constants: Constants) -> float:
    total = 0.0
    for series in range(len(offsets) - 1):
        first, stop = offsets[series], offsets[series + 1]
        for error in one_step_errors(
            time[first:stop], value[first:stop], unit, constants, max(1, stop - first - _LAST_VISITS)
        ):
            total += abs(error)
    return total


@kernel
def _smooth(offsets: Array, code: Array, time: Array, value: Array, unit: Array, constants: Array) -> tuple[Array, ...]:
    shape = len(offsets) - 1, len(unit)
    level, trend, last, imputed = np.full(shape, np.nan), np.zeros(shape), np.full(shape, -1), np.zeros(shape, np.bool_)
    for example in range(shape[0]):
        first, latest = offsets[example], -(2**62)
        for index in range(first, offsets[example + 1]):
            latest = max(latest, time[index]) if unit[code[index]] else latest
        for index in range(first, offsets[example + 1]):
            test = code[index]
            if index + 1 < offsets[example + 1] and code[index + 1] == test:
                continue
            if unit[test]:
                own = Constants(constants[test, 0], constants[test, 1], constants[test, 2])
                times, values = visits(time[first : index + 1], value[first : index + 1])
                at_last, slope = smoothed(times, values, unit[test], own)
                projected = at_last + slope * carried((latest - time[index]) / unit[test], own.reach)
                level[example, test] = min(max(projected, values.min()), values.max())  # within what was seen
                trend[example, test], last[example, test], imputed[example, test] = slope, index, latest > time[index]
            first = index + 1
    return level, trend, last, imputed


class Scales(Stored):
    """What training patients' levels and trends looked like, by test."""

    levels: Tensor  # quantiles
    steady: Tensor  # a trend within this of zero is stable
    steep: Tensor
    measured: Tensor  # the share of examples with a result

    @classmethod
    def learn(cls, found: Smoothed) -> "Scales":
        tests = found.level.shape[1]
        levels, bands = np.zeros((tests, len(_SHARES))), np.ones((2, tests))
        for test in np.flatnonzero((found.last >= 0).any(axis=0)):
            levels[test] = np.quantile(found.level[found.last[:, test] >= 0, test], _SHARES)
            if len(slopes := np.abs(found.trend[:, test][np.abs(found.trend[:, test]) > 1e-12])):
                bands[:, test] = np.quantile(slopes, [1 / 3, 0.8])
        return cls(levels=levels, steady=bands[0], steep=bands[1], measured=(found.last >= 0).mean(axis=0))

    def inputs(self, found: Smoothed, tests: list[int]) -> Array:
        """Examples by tests by (level, trend, measured). Ranks tame skewed tests; a missing one is average."""
        x = np.zeros((len(found.level), len(tests), 3))
        for place, test in enumerate(tests):
            level, known = found.level[:, test], self.levels[test]
            # Up from below and down from above, so that a value that many share gets their middle rank.
            ranks = np.interp(level, known, _SCORES) - np.interp(-level, -known[::-1], _SCORES)
            x[:, place, LEVEL] = np.where(np.isnan(level), 0, ranks / 2)
        x[:, :, TREND] = np.tanh(found.trend[:, tests] / self.steep[tests])
        x[:, :, MEASURED] = (found.last[:, tests] >= 0) - self.measured[tests]
        return x

    def level_at(self, test: int, scaled: float) -> float:
        return float(np.interp(scaled, _SCORES, self.levels[test]))

    def trend_at(self, test: int, scaled: float) -> float:
        return float(np.arctanh(np.clip(scaled, -0.999, 0.999)) * self.steep[test])

    def states(self, found: Smoothed, labs: Labs) -> tuple[Array, Array]:
        """Places in `STATES` (-1 with no result) and `DIRECTIONS`. `middle` is the middle half."""
        low, high = (np.append(bound, np.nan)[found.last] for bound in (labs.low, labs.high))
        unranged = np.isnan(low) & np.isnan(high)
        low, high = np.where(unranged, self.levels[:, 6], low), np.where(unranged, self.levels[:, 18], high)
        state = np.where(found.last < 0, -1, 1 + 3 * unranged + (found.level > high) - (found.level < low))
        return state, 1 + (found.trend > self.steady).astype("i8") - (found.trend < -self.steady)


def told_trends(
    smoother: Smoother, scales: Scales, labs: Labs, found: Smoothed, tests: list[int], vocabulary: Vocabulary
) -> list[dict[str, Any]]:
    """Per example: the `trends` of its prediction."""
    units = smoother.unit.tolist()
    columns = (column.tolist() for column in (found.level, found.trend, *scales.states(found, labs), found.imputed))
    return [
        {
            vocabulary.labs[test][0]: {
                "level": level[test],
                "trend_per_day": trend[test] * DAY / units[test],
                "state": STATES[state[test]],
                "direction": DIRECTIONS[direction[test]],
                "imputed": imputed[test],
            }
            for test in tests
            if state[test] >= 0
        }
        for level, trend, state, direction, imputed in zip(*columns, strict=True)
    ]
