"""FHIR's dates and times."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from dateutil.relativedelta import relativedelta

from app.intake.draft import Refusal
from app.timeline.clock import FOREVER, SECOND, micros

_TIME = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d)(T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?)?)?", re.ASCII)


def span(text: str, place: str, zone: tzinfo | None) -> tuple[int, int]:
    """The first and the last moment of what is written: a moment, a day, a month or a year."""
    if text.startswith("9999"):
        return FOREVER, FOREVER
    try:
        if not (found := _TIME.fullmatch(text)) or int(found[1]) < 1800:
            raise ValueError
        if found[4] and not found[5]:
            raise Refusal("value", place, "has a time of day and no offset, which FHIR requires")
        if found[4]:
            return (when := micros(datetime.fromisoformat(text))), when
        first = datetime(int(found[1]), int(found[2] or 1), int(found[3] or 1), tzinfo=zone)
    except ValueError:
        raise Refusal("value", place, "is not a valid date or time such as 2026-03-31T14:30:00Z") from None
    if zone is None:
        raise Refusal("value", place, "is a date, which needs a zone; give `fhir.timezone`, or set WARDCAST_TIMEZONE")
    length = timedelta(days=1) if found[3] else relativedelta(months=1 if found[2] else 12)
    return micros(first), micros(first + length) - SECOND


def birthday(text: str, place: str) -> int:
    return span(text[:10], place, UTC)[0]
