import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.timeline import kidney
from app.timeline.abstraction import Abstraction, AbstractionParams
from app.timeline.clock import DAY, FOREVER, HOUR
from tests.helpers import START, histories_of, lab

SCHEMES = ["knowledge", "equal-width", "equal-frequency", "sax", "gradient"]
results = st.dictionaries(st.integers(0, 20), st.integers(1, 9), min_size=2, max_size=12)


def learned(labs, **params):
    histories = histories_of([1000], labs=labs)
    return Abstraction.learn(histories.labs(), histories.vocabulary, AbstractionParams.parse(params))


def states(abstraction, labs, hour):
    found = abstraction.sequences(histories_of([1000, hour], labs=labs).take(slice(1, 2)).cut())
    return [
        (
            abstraction.names[symbol].partition(":")[2],
            (start - START) / HOUR,
            None if end == FOREVER else (end - START) / HOUR,
        )
        for symbol, start, end in zip(*found[1:4], strict=True)
    ]


def test_a_state_lasts_until_another_arrives_or_its_validity_runs_out():
    labs = [lab(0, 4.0), lab(2, 4.2), lab(3, 6.0), lab(20, 6.0), lab(21, 6.0, high=7)]
    abstraction = learned(labs, abstraction="knowledge", validity="PT5H")
    assert states(abstraction, labs, 7) == [("normal", 0, 3), ("high", 3, None)]
    assert states(abstraction, labs, 22) == [("normal", 0, 3), ("high", 3, 8), ("high", 20, 21), ("normal", 21, None)]


@pytest.mark.parametrize(
    ("params", "cutoffs"),
    [
        ({"abstraction": "equal-frequency", "states": 4}, [625, 2500, 5625]),
        ({"abstraction": "equal-width", "states": 2}, [4950.5]),
        ({"abstraction": "sax", "states": 3}, [2052, 4646]),
        ({"abstraction": "gradient", "states": 3}, [-100, 100]),
        ({"abstraction": "knowledge", "cutoffs": {"X": [90, 60]}}, [60, 90]),
    ],
)
def test_each_scheme_learns_its_cutoffs(params, cutoffs):
    [channel] = learned([lab(hour, hour**2, "x") for hour in range(101)], **params).channels
    assert channel.cutoffs == pytest.approx(cutoffs, abs=1)


@given(results, st.sampled_from(SCHEMES), st.integers(2, 4), st.integers(0, 24))
def test_the_state_at_each_moment_is_that_of_the_newest_valid_result(series, scheme, count, seen_until):
    labs = [lab(hour, value) for hour, value in series.items()]
    abstraction = learned(labs, abstraction=scheme, states=count, validity="PT3H", sax_window="PT4H")
    [channel], found = abstraction.channels, states(abstraction, labs, seen_until)

    def state_of(hour):
        level, earlier = series[hour], [other for other in series if hour - 3 <= other < hour]
        if scheme == "knowledge":
            return "low" if level < 3.5 else "high" if level > 5.3 else "normal"
        if scheme == "gradient" and not earlier:
            return None
        level -= series[max(earlier)] if scheme == "gradient" else 0
        level = np.mean([series[other] for other in series if hour - 4 < other <= hour]) if scheme == "sax" else level
        return channel.states[sum(level > cutoff for cutoff in channel.cutoffs)]

    for moment in np.arange(0, seen_until + 0.5, 0.5):
        valid = [hour for hour in series if moment - 3 < hour <= moment]
        expected = [state_of(max(valid))] if valid and state_of(max(valid)) else []
        assert [name for name, start, end in found if start <= moment < (end or np.inf)] == expected


@given(
    st.dictionaries(
        st.sampled_from([0, 1, 360, 361, 362, 363, 364, 368, 369, 370]), st.sampled_from([60, 90, 120, 200, 330, 360])
    )
)
def test_kdigo_stages_equal_the_definition(series):
    def stage(day, value):
        week, year, two_days = (
            [v for d, v in series.items() if a < day - d <= b] for a, b in ((0, 7), (7, 365), (0, 2))
        )
        ratios = [value / min(week)] if week else []
        ratios += [value / np.median(year)] if year else []
        if not ratios:
            return kidney.NO_BASELINE
        if max(ratios) < 1.5 and not (two_days and value - min(two_days) >= 26.5):
            return 0
        return 3 if max(ratios) >= 3 or value >= 353.6 else 2 if max(ratios) >= 2 else 1

    days = sorted(series)
    found = kidney.stages(
        np.array([0, len(days)]), np.array(days, int) * DAY, np.array([series[d] for d in days], float)
    )
    assert found.tolist() == [stage(day, series[day]) for day in days]
