"""KDIGO staging of acute kidney injury from creatinine, in umol/L."""

import numpy as np

from app.kernels import Array, kernel
from app.timeline.clock import DAY

NO_BASELINE = -1
RISE = 26.5
STAGE_3_LEVEL = 353.6  # 4.0 mg/dL
_SLACK = 1e-6  # 0.9 / 0.6 mg/dL is 1.5, whatever the conversion does to the last digit


@kernel
def stage_at(time: Array, value: Array, first: int, index: int) -> tuple[int, float]:
    """The stage at result `index` of a series that begins at `first`, and the baseline that gave it.

    The baseline is the lower of the last 7 days' minimum and the median of the rest of the year.
    """
    lowest_in_week = lowest_in_two_days = np.inf
    older = np.empty(index - first)
    count = 0
    for earlier in range(first, index):
        age = time[index] - time[earlier]
        if value[earlier] <= 0 or not 0 < age <= 365 * DAY:
            continue
        if age > 7 * DAY:
            older[count] = value[earlier]
            count += 1
            continue
        lowest_in_week = min(lowest_in_week, value[earlier])
        if age <= 2 * DAY:
            lowest_in_two_days = min(lowest_in_two_days, value[earlier])
    baseline = min(lowest_in_week, np.median(older[:count]) if count else np.inf)
    if baseline == np.inf:
        return NO_BASELINE, np.nan
    ratio = value[index] / baseline + _SLACK
    if ratio < 1.5:
        if value[index] - lowest_in_two_days + _SLACK < RISE:
            return 0, baseline
        baseline = lowest_in_two_days
    if ratio >= 3 or value[index] >= STAGE_3_LEVEL:
        return 3, baseline
    return (2 if ratio >= 2 else 1), baseline


@kernel
def stages(offsets: Array, time: Array, value: Array) -> Array:
    found = np.empty(len(time), np.int64)
    for series in range(len(offsets) - 1):
        for index in range(offsets[series], offsets[series + 1]):
            found[index] = stage_at(time, value, offsets[series], index)[0]
    return found
