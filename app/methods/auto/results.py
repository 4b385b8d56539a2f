"""Time-aware summaries of each test's results."""

import numpy as np

from app.kernels import Array, kernel
from app.timeline.clock import HOUR
from app.timeline.histories import Labs

# Of a stretch of results that ends with the newest: the whole history, or a recent window.
OF_A_STRETCH = ("count", "mean", "min", "max", "spread", "slope", "from_mean", "total", "shift")
OF_THE_WHOLE = (
    "last",
    "first",
    "since_last",
    "since_first",
    "step",
    "from_first",
    "from_min",
    "from_max",
    "beyond_range",
    "out_of_range",
)
WINDOWS = 2
# Each with its stretch: 0 is the whole history.
ASPECTS = [(name, 0) for name in OF_THE_WHOLE] + [
    (name, stretch) for stretch in range(1 + WINDOWS) for name in OF_A_STRETCH
]
UNTESTED = np.array([0 if name == "count" else np.nan for name, _ in ASPECTS], "f4")
# Per example: results and different tests in each stretch, tests that are out of range now, and the hours spanned.
OVERALL = 2 * (1 + WINDOWS) + 2

_COUNT, _SUM, _SQUARES, _TIMES, _TIME_SQUARES, _PRODUCTS, _LEAST, _MOST = range(8)
_FIRST_STRETCH, _STRETCH = len(OF_THE_WHOLE), len(OF_A_STRETCH)


@kernel
def summarise_results(
    labs: Labs, examples: Array, as_of: Array, bounds: Array, windows: Array, columns: Array, x: Array, overall: Array
) -> None:
    """Writes aspect `a` of test `t` to `x[:, columns[t, a]]`, unless that is negative.

    The examples of one view share one pass over its results, and look back only as far as the longest window.
    """
    found, whole, recent = np.empty(columns.shape[1]), np.empty(8), np.empty(8)
    for view in range(len(examples) - 1):
        stop = labs.offsets[view]
        while stop < labs.offsets[view + 1]:
            first, test = stop, labs.code[stop]
            while stop < labs.offsets[view + 1] and labs.code[stop] == test:
                stop += 1
            if columns[test].max() < 0:
                continue
            least, most = bounds[test, 0], bounds[test, 1]
            earliest = last = previous = min(max(labs.value[first], least), most)
            seen, outside = first, 0
            _clear(whole)
            for example in range(examples[view], examples[view + 1]):
                now = as_of[example]
                while seen < stop and labs.time[seen] <= now:
                    previous, last = last, min(max(labs.value[seen], least), most)
                    _add(whole, (labs.time[seen] - labs.time[first]) / HOUR, last - earliest)
                    outside += labs.value[seen] < labs.low[seen] or labs.value[seen] > labs.high[seen]
                    seen += 1
                if seen == first:
                    continue
                found.fill(np.nan)
                found[0], found[1] = last, earliest
                found[2], found[3] = (now - labs.time[seen - 1]) / HOUR, (now - labs.time[first]) / HOUR
                if seen - first > 1:
                    found[4], found[5] = last - previous, last - earliest
                    found[6], found[7] = last - earliest - whole[_LEAST], last - earliest - whole[_MOST]
                beyond = np.fmax(labs.low[seen - 1] - last, last - labs.high[seen - 1])
                if not np.isnan(beyond):
                    found[8], found[9] = max(beyond, 0.0), outside / (seen - first)
                    overall[example, -2] += beyond > 0
                overall[example, -1] = max(overall[example, -1], found[3])

                _clear(recent)
                oldest = seen
                for stretch in range(1 + len(windows)):
                    while stretch and oldest > first and labs.time[oldest - 1] > now - windows[stretch - 1]:
                        oldest -= 1
                        value = min(max(labs.value[oldest], least), most)
                        _add(recent, (labs.time[oldest] - labs.time[seen - 1]) / HOUR, value - earliest)
                    at = _FIRST_STRETCH + stretch * _STRETCH
                    if stretch:
                        _describe(recent, whole, earliest, last, found, at)
                    else:
                        _describe(whole, whole, earliest, last, found, at)
                    overall[example, 2 * stretch] += found[at]
                    overall[example, 2 * stretch + 1] += found[at] > 0
                for aspect in range(len(found)):
                    if columns[test, aspect] >= 0:
                        x[example, columns[test, aspect]] = found[aspect]


@kernel
def _clear(sums: Array) -> None:
    sums.fill(0)
    sums[_LEAST], sums[_MOST] = np.inf, -np.inf


@kernel
def _add(sums: Array, time: float, value: float) -> None:
    sums[_COUNT] += 1
    sums[_SUM] += value
    sums[_SQUARES] += value * value
    sums[_TIMES] += time
    sums[_TIME_SQUARES] += time * time
    sums[_PRODUCTS] += time * value
    sums[_LEAST], sums[_MOST] = min(sums[_LEAST], value), max(sums[_MOST], value)


@kernel
def _describe(sums: Array, whole: Array, origin: float, last: float, found: Array, at: int) -> None:
    """The sums are of values less `origin`, which keeps a constant series' spread at exactly zero."""
    count = found[at] = sums[_COUNT]
    if not count:
        return
    mean = sums[_SUM] / count
    found[at + 1], found[at + 2], found[at + 3] = origin + mean, origin + sums[_LEAST], origin + sums[_MOST]
    found[at + 7] = count * (origin + mean)
    if count < whole[_COUNT]:
        found[at + 8] = mean - (whole[_SUM] - sums[_SUM]) / (whole[_COUNT] - count)
    if count > 1:
        found[at + 4] = np.sqrt(max(sums[_SQUARES] / count - mean * mean, 0.0))
        found[at + 6] = last - origin - mean
        lever = sums[_TIME_SQUARES] - sums[_TIMES] ** 2 / count
        if lever > 1e-9:
            found[at + 5] = (sums[_PRODUCTS] - sums[_TIMES] * mean) / lever
