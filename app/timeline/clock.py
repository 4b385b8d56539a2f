"""Times are whole microseconds since 1970 in UTC."""

import time
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 31_557_600 * SECOND

# Half the integer range, so that adding a duration cannot overflow.
FOREVER = 2**62
DAWN = -(2**61)
UNSET = DAWN - 1
HINDSIGHT = FOREVER - 1  # a view as of this holds every record, however late it became known

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)


def _written_in_iso(value: Any) -> Any:
    # pydantic would read a bare 6 as six seconds.
    if isinstance(value, timedelta):
        return value
    if not (isinstance(value, str) and value[:1] in "Pp"):
        raise ValueError("write a duration in ISO 8601, such as PT6H or P7D")
    return value.upper()


def _at_most_a_century(value: timedelta) -> timedelta:
    if value > timedelta(days=36_525):
        raise ValueError("must be at most 100 years")
    return value


def _positive(value: timedelta) -> timedelta:
    if value < timedelta(seconds=1):
        raise ValueError("must be at least one second")
    return value


Delay = Annotated[timedelta, BeforeValidator(_written_in_iso), AfterValidator(_at_most_a_century)]
Duration = Annotated[Delay, AfterValidator(_positive)]


def now() -> int:
    return time.time_ns() // 1000


def micros(value: datetime | timedelta) -> int:
    return (value - _EPOCH if isinstance(value, datetime) else value) // _TICK


def moment(when: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(when))


@lru_cache(maxsize=4096)  # the reasons of one prediction name the same few moments many times
def iso(when: int) -> str:
    return moment(when).isoformat()[:-6] + "Z"


@lru_cache(maxsize=4096)
def spoken_time(when: int, zone: tzinfo) -> str:
    local = moment(when).astimezone(zone)
    return f"{local.day} {local:%B %Y} {wall_clock(local)}".removesuffix(" 00:00")


def wall_clock(local: datetime) -> str:
    """With its zone's letters in the hour that comes twice."""
    twice = local.utcoffset() != local.replace(fold=1 - local.fold).utcoffset()
    return f"{local:%H:%M %Z}" if twice else f"{local:%H:%M}"


def spoken_duration(length: float) -> str:
    for size, unit in ((YEAR, "year"), (DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")):
        if length >= 2 * size or length == size:
            return plural(round(length / size), unit)
    return plural(round(length / SECOND), "second")


def spoken_chance(chance: float) -> str:
    """Never 0% or 100%."""
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
