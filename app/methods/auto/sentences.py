"""What the chart shows of one test or one interval code, with the aspect of it that the model weighed most."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import tzinfo
from statistics import fmean

from app.timeline.chart import against_range
from app.timeline.clock import FOREVER, plural, spoken_duration, spoken_time
from app.timeline.histories import Intervals, Labs
from app.timeline.records import COMPARATORS
from app.timeline.timelines import Timelines

MOST_CITED = 4
Sentence = tuple[str, list[int]]  # with its rows in the timelines


@dataclass
class Results:
    """One example's results of one test."""

    name: str
    unit: str
    labs: Labs
    own: slice
    timelines: Timelines
    as_of: int
    zone: tzinfo

    def __post_init__(self) -> None:
        self._time, self._value = self.labs.time[self.own].tolist(), self.labs.value[self.own].tolist()
        self._last = len(self._time) - 1

    def tell(self, aspect: str, window: int | None) -> Sentence:
        last = self.own.start + self._last
        side = against_range(self._value[-1], self.labs.low[last], self.labs.high[last], self._sign(-1))
        clause, cited = self._clause(aspect, window)
        text = f"{self.name} {self._shown(-1)} {self.unit}".rstrip() + f"{side} on {self._when(-1)}"
        rows = [int(self.labs.row[self.own.start + place]) for place in sorted({*cited, self._last})]
        return f"{text}; {clause}" if clause else text, rows

    def _sign(self, place: int) -> str:
        return COMPARATORS[self.timelines.rows["comparator"][self.labs.row[self.own][place]]]

    def _shown(self, place: int) -> str:
        return f"{self._sign(place)}{self._value[place]:g}"

    def _when(self, place: int) -> str:
        return spoken_time(self._time[place], self.zone)

    def _clause(self, aspect: str, window: int | None) -> tuple[str, list[int]]:
        first = bisect_right(self._time, self.as_of - window) if window else 0
        values, places = self._value[first:], range(first, self._last + 1)
        within = f" in the last {spoken_duration(window).removeprefix('1 ')}" if window else ""
        count, newest = plural(len(values), "result"), list(places[-MOST_CITED:])
        if not values:
            return f"no result{within}", []
        if aspect == "since_last" and self._time[-1] < self.as_of:
            return f"that was {spoken_duration(self.as_of - self._time[-1])} ago", []
        if aspect == "since_first" and self._time[0] < self.as_of:
            return f"first measured {spoken_duration(self.as_of - self._time[0])} ago", [0]
        if len(values) == 1:
            return f"the only result{within}", []
        lowest, highest = (first + values.index(extreme(values)) for extreme in (min, max))
        match aspect:
            case "count":
                return f"{count}{within}", newest
            case "first":
                return f"the first was {self._shown(0)}, on {self._when(0)}", [0]
            case "min" | "from_min" | "max" | "from_max":
                word, place = ("lowest", lowest) if "min" in aspect else ("highest", highest)
                if self._value[place] == values[-1]:
                    return f"the {word} of {count}{within}", newest
                return f"the {word}{within} was {self._shown(place)}, on {self._when(place)}", [place]
            case "spread":
                return f"{count}{within} range from {min(values):g} to {max(values):g}", [lowest, highest]
            case "total" if self.unit in ("mL", "L"):
                return f"{count}{within} add up to {sum(values):.4g}", newest
            case "total":
                return f"{count}{within} have a mean of {fmean(values):.4g}", newest
            case "shift" if first:
                return (
                    f"the mean{within} is {fmean(values):.4g}, against {fmean(self._value[:first]):.4g} before",
                    newest,
                )
            case "mean" | "from_mean" | "shift":
                return f"the mean of {count}{within} is {fmean(values):.4g}", newest
            case "out_of_range":
                value, low, high = (column[self.own] for column in (self.labs.value, self.labs.low, self.labs.high))
                outside = ((value < low) | (value > high)).nonzero()[0].tolist()
                return f"{len(outside)} of {count} out of range", outside[-MOST_CITED:]
        earlier = first if aspect in ("slope", "from_first") else self._last - 1
        change = values[-1] - self._value[earlier]
        way = "up from" if change > 0 else "down from" if change < 0 else "unchanged from"
        return f"{way} {self._shown(earlier)} on {self._when(earlier)}", [earlier]


def tell_courses(name: str, intervals: Intervals, own: slice, as_of: int, zone: tzinfo) -> Sentence:
    starts, ends = intervals.start[own].tolist(), intervals.end[own].tolist()
    place = max(range(len(ends)), key=lambda place: (ends[place], place))
    start, end = starts[place], ends[place]
    if end == FOREVER:
        length = f" ({spoken_duration(as_of - start)})" if as_of > start else ""
        text = f"{name} since {spoken_time(start, zone)}{length}"
    elif end == start:
        text = f"{name} on {spoken_time(start, zone)}"
    else:
        text = f"{name} from {spoken_time(start, zone)} to {spoken_time(end, zone)}"
    if len(starts) > 1:
        text += f"; {len(starts):,} times in all, first on {spoken_time(starts[0], zone)}"
    rows = intervals.row[own].tolist()
    return text, [rows[one] for one in sorted({0, place, *range(len(rows))[2 - MOST_CITED :]})]
