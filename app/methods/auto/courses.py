"""Time-aware summaries of each interval code."""

import numpy as np

from app.kernels import Array, kernel
from app.timeline.clock import HOUR
from app.timeline.histories import Intervals

_QUARTERS = 4
# Places and shares are within the time from the example's first interval to its `as_of`.
ASPECTS = (
    *("count", "running", "total", "share", "mean_length", "longest"),
    *(f"share_of_quarter_{quarter + 1}" for quarter in range(_QUARTERS)),
    *("since_start", "since_first", "since_end", "first_place", "last_place"),
)
_FIRST_TIME = ASPECTS.index("since_start")
NEVER_HAD = np.array([0 if place < _FIRST_TIME else np.nan for place in range(len(ASPECTS))], "f4")
OVERALL = 4  # per example: intervals, different codes, running intervals, and the hours spanned


@kernel
def summarise_courses(
    intervals: Intervals, examples: Array, as_of: Array, columns: Array, x: Array, overall: Array
) -> None:
    """Writes aspect `a` of code `c` to `x[:, columns[c, a]]`, unless that is negative."""
    found = np.empty(columns.shape[1])
    for view in range(len(examples) - 1):
        begin, finish = intervals.offsets[view], intervals.offsets[view + 1]
        if begin == finish:
            continue
        origin, stop = intervals.start[begin:finish].min(), begin
        while stop < finish:
            first, code = stop, intervals.code[stop]
            while stop < finish and intervals.code[stop] == code:
                stop += 1
            if columns[code].max() < 0:
                continue
            for example in range(examples[view], examples[view + 1]):
                now, seen, latest_end = as_of[example], first, origin
                span = max(now - origin, 1)
                found.fill(0)
                while seen < stop and intervals.start[seen] <= now:
                    start, end = intervals.start[seen], min(intervals.end[seen], now)
                    found[1] += intervals.end[seen] > now
                    found[2] += (end - start) / HOUR
                    found[5], latest_end = max(found[5], (end - start) / HOUR), max(latest_end, end)
                    low, high = _QUARTERS * ((start - origin) / span), _QUARTERS * ((end - origin) / span)
                    for quarter in range(_QUARTERS):
                        found[6 + quarter] += max(0.0, min(high, quarter + 1) - max(low, quarter))
                    seen += 1
                if seen == first:
                    continue
                found[0], found[3], found[4] = seen - first, found[2] * HOUR / span, found[2] / (seen - first)
                found[10], found[11] = (now - intervals.start[seen - 1]) / HOUR, (now - intervals.start[first]) / HOUR
                found[12] = (now - latest_end) / HOUR
                found[13], found[14] = (intervals.start[first] - origin) / span, (latest_end - origin) / span
                overall[example, 0] += found[0]
                overall[example, 1] += 1
                overall[example, 2] += found[1]
                overall[example, 3] = max(overall[example, 3], found[11])
                for aspect in range(len(found)):
                    if columns[code, aspect] >= 0:
                        x[example, columns[code, aspect]] = found[aspect]
