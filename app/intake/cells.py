"""Reads one cell. A `CellError` names the cause, and never repeats the cell."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, tzinfo
from typing import Any, Literal, TypeVar
from urllib.parse import quote, unquote
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser as dateutil

from app.errors import Fault, InvalidInput
from app.timeline.clock import FOREVER, micros, moment
from app.timeline.records import COMPARATORS, SEXES

Value = TypeVar("Value")
DateOrder = Literal["dmy", "mdy"]
MAX_NAME, MAX_TEXT = 200, 10_000

_ABSENT = {"", "null", "none", "na", "n/a", "nan", "nat", "#n/a", "\\n", "-"}
_PLACEHOLDER = re.compile(r"null|nan|n/a|\\n|-|#(n/a|[a-z/0]+[!?])", re.IGNORECASE)
_ROUNDED = re.compile(r"\d[.,]\d+[Ee]\+\d\d")
_SIGNS = {"≤": "<=", "≥": ">=", "=": "", "=<": "<=", "=>": ">="} | {sign: sign for sign in COMPARATORS}
_NUMBER = re.compile(r"(<=|>=|=<|=>|[<>≤≥=])?\s*([+-]?[.,]?\d[\d.,' ]*(?:[eE][+-]?\d+)?)", re.ASCII)
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+(?:[{mark}]\d*)?") for mark, group in (".,", ",.")
}
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"})
_TYPOGRAPHY |= {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # full-width forms
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[/.-](\d{1,2})[/.-](\d{4})(?!\d)")
_DOTTED_TIME = re.compile(r"(?<=\d[ T])\d\d?\.\d\d(\.\d\d)?(?!\d)")
_YEAR_FIRST = re.compile(r"(\d{4})[/.-](\d{1,2})[/.-](\d{1,2})(?!\d)")
_MARK_WORDS = {"decimal-point": ".", "decimal-comma": ","}
_SEXES = {"f": 0, "woman": 0, "m": 1, "man": 1, "o": 2} | {sex: number for number, sex in enumerate(SEXES)}
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), 1) | dict.fromkeys(("false", "f", "no", "n", "0"), 0)
_EARLIEST, _OPEN_ENDED = micros(datetime(1800, 1, 1, tzinfo=UTC)), micros(datetime(9999, 1, 1, tzinfo=UTC))


class CellError(Exception):
    pass


class Micros(int):
    """A time that came typed, with its zone."""


@dataclass(frozen=True)
class Style:
    """What a cell cannot say for itself: taken from settings and options, or proved by the rest of its file."""

    zone: tzinfo | None = None
    date_order: DateOrder | None = None
    orders_seen: frozenset[str] = frozenset()
    marks_seen: frozenset[str] = frozenset()
    decimal_commas: bool = False  # files may have them; JSON has real numbers
    date_formats: tuple[str, ...] = ()

    def noting_dates(self, cells: Iterable[str]) -> "Style":
        seen = set(self.orders_seen)
        for found in filter(None, (_DAY_AND_MONTH.match(cell.strip()) for cell in cells)):
            first, second = int(found[1]), int(found[2])
            seen.update(["dmy"] * (second <= 12 < first <= 31) + ["mdy"] * (first <= 12 < second <= 31))
        return replace(self, orders_seen=frozenset(seen))

    def as_note(self) -> str:
        """What the file has proved, for a file of some of its rows to carry along."""
        orders = [self.date_order] if self.date_order else sorted(self.orders_seen)
        declared = [f"zone={self.zone}"] * bool(self.zone) + [f"format={quote(one)}" for one in self.date_formats]
        return " ".join([*orders, *declared, *(word for word, mark in _MARK_WORDS.items() if mark in self.marks_seen)])

    def with_note(self, note: str) -> "Style":
        words = set(note.split())
        marks = self.marks_seen.union(_MARK_WORDS[word] for word in words & _MARK_WORDS.keys())
        declared = [word.partition("=") for word in note.split()]
        zones = [ZoneInfo(value) for name, _, value in declared if name == "zone" and value in available_timezones()]
        return replace(
            self,
            zone=zones[0] if zones else self.zone,
            orders_seen=self.orders_seen | (words & {"dmy", "mdy"}),
            marks_seen=marks,
            date_formats=tuple(unquote(value) for name, _, value in declared if name == "format") or self.date_formats,
        )

    def noting_numbers(self, cells: Iterable[str]) -> "Style":
        found = filter(None, (_NUMBER.fullmatch(cell.translate(_TYPOGRAPHY).strip()) for cell in cells))
        return replace(self, marks_seen=self.marks_seen.union(filter(None, (_decimal_mark(f[2]) for f in found))))


def field(place: str, read: Callable[..., Value], *arguments: Any) -> Value:
    """Read a cell that stands alone, outside any table."""
    try:
        return read(*arguments)
    except CellError as error:
        raise InvalidInput.at(Fault(place, str(error))) from None


def absent(cell: Any) -> bool:
    """Empty, or one of the ways that databases and spreadsheets spell it."""
    if isinstance(cell, str):
        return cell.strip().lower() in _ABSENT
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def text(cell: Any, limit: int = MAX_NAME) -> str:
    if isinstance(cell, float) and cell.is_integer():
        if abs(cell) > 2**53:
            raise CellError("is a number too long to be exact; send it as text")
        cell = int(cell)  # a column of ids with a gap in it is saved as floats
    found = str(cell).strip()
    if len(found) > limit:
        raise CellError(f"is longer than {limit:,} characters")
    if not found.isprintable() and re.search("[\0\ud800-\udfff]", found):
        raise CellError("has a character that is not text")
    return found


def name(cell: Any) -> str:
    """Text that things are matched by."""
    if _PLACEHOLDER.fullmatch(found := text(cell)):
        raise CellError("holds a database's or a spreadsheet's mark for a missing value")
    if _ROUNDED.fullmatch(found):
        raise CellError("was rounded to scientific notation by a spreadsheet; export the column as text")
    return found


def sex(cell: Any) -> int | None:
    spelling = text(cell).lower()
    if spelling not in _SEXES and spelling not in ("unknown", "u", "unk"):
        raise CellError("must be female, male, other or unknown")
    return _SEXES.get(spelling)


def truth(cell: Any) -> int:
    if (spelling := text(cell).lower()) not in _TRUTH:
        raise CellError("must be true or false")
    return _TRUTH[spelling]


def comparator(cell: Any) -> int:
    if (sign := text(cell)) not in _SIGNS:
        raise CellError("must be <, <=, > or >=")
    return COMPARATORS.index(_SIGNS[sign])


def measurement(cell: Any, style: Style) -> tuple[float, int, str | None]:
    """A number and its comparator, or else the text."""
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return _finite(cell), 0, None
    spelling = text(cell, MAX_TEXT)
    if (found := _NUMBER.fullmatch(spelling.translate(_TYPOGRAPHY))) and (digits := _plain(found[2], style)):
        return _finite(digits), comparator(found[1] or ""), None
    return math.nan, 0, spelling


def number(cell: Any, style: Style) -> float:
    value, _, spelling = measurement(cell, style)
    if spelling is not None:
        raise CellError("is not a number")
    return value


def _finite(value: float | str) -> float:
    try:
        if abs(found := float(value)) < 1e30:  # beyond single precision, models would see infinity
            return found
    except OverflowError:
        pass
    raise CellError("is not a finite number")


def _decimal_mark(digits: str) -> str | None:
    """The decimal mark, where the number alone proves it."""
    if _EITHER_MARK.fullmatch(digits):
        return None
    if digits.count(".") + digits.count(",") == 1:
        return "." if "." in digits else ","
    return next((mark for mark in ".," if {".", ","} & set(digits) and _GROUPED[mark].fullmatch(digits)), None)


def _plain(digits: str, style: Style) -> str | None:
    """The number as Python spells it, or None if it is no number."""
    mark = _decimal_mark(digits) or "."
    if _EITHER_MARK.fullmatch(digits):
        if "," not in digits and "," not in style.marks_seen:
            return digits
        # One stray `4,1` must not turn every `1.015` in its file into a thousand and fifteen.
        if "," not in digits or len(style.marks_seen) != 1:
            raise CellError("could have a decimal mark or a thousands separator; write it like 1250 or 1.2500")
        [mark] = style.marks_seen
    elif mark == "," and not style.decimal_commas:
        raise CellError("has a decimal comma; send a number, or write it with a decimal point")
    if _GROUPED[mark].fullmatch(digits):
        digits = re.sub(rf"[^\d{mark}+-]", "", digits)
    return digits.replace(",", ".") if re.fullmatch(rf"[+-]?\d*[{mark}]?\d*([eE].*)?", digits) else None


def instant(cell: Any, style: Style) -> int:
    if (when := ending(cell, style)) == FOREVER:
        raise CellError("is too far in the future")
    return when


def ending(cell: Any, style: Style) -> int:
    """Warehouses write 9999-12-31 for "not yet"."""
    if not isinstance(cell, Micros):
        when = _written_time(cell, style)
        if when.year == 9999:
            return FOREVER
        cell = micros(when if when.tzinfo else _in_zone(when, style.zone))
    if cell < _EARLIEST:
        raise CellError("is before the year 1800")
    return int(cell) if cell < _OPEN_ENDED else FOREVER


def day(cell: Any, style: Style) -> int:
    """The date as written, at midnight UTC: a birthday does not move with the zone."""
    when = moment(instant(cell, style)) if isinstance(cell, Micros) else _written_time(cell, style)
    if (
        "%y" in "".join(style.date_formats)
        and when.date() > datetime.now(UTC).date()
        and str(when.year) not in str(cell)
    ):
        when = when.replace(year=when.year - 100)
    return instant(datetime.combine(when.date(), time(), UTC), style)


def _in_zone(when: datetime, zone: tzinfo | None) -> datetime:
    if zone is None:
        raise CellError("has no time zone; add an offset such as Z, or set WARDCAST_TIMEZONE (e.g. Europe/London)")
    if zone.utcoffset(when) != zone.utcoffset(when.replace(fold=1)):
        raise CellError("falls in the hour that a clock change skips or repeats; add its offset, such as +01:00")
    return when.replace(tzinfo=zone)


def _written_time(cell: Any, style: Style) -> datetime:
    if isinstance(cell, date):
        return cell if isinstance(cell, datetime) else datetime.combine(cell, time())
    spelling = text(cell)
    if style.date_formats and (found := _as_declared(spelling, style.date_formats)):
        return found
    if spelling[:9].isdigit() and len(spelling) > 8:
        spelling = f"{spelling[:8]}T{spelling[8:]}"  # fromisoformat would take the ninth digit for the T
    spelling = _DOTTED_TIME.sub(lambda found: found[0].replace(".", ":"), spelling)  # it would read a fraction
    try:
        return datetime.fromisoformat(spelling)
    except ValueError:
        pass
    try:
        return _spelled_out(" ".join(spelling.upper().split()), style)
    except (ValueError, OverflowError):
        raise CellError("is not a valid date with a four-digit year; write it like 2026-03-31T14:30:00Z") from None


def _as_declared(spelling: str, formats: tuple[str, ...]) -> datetime | None:
    """None for a time in ISO 8601, which a workbook's own dates are. A two-digit year is not put in the future."""
    for form in formats:
        try:
            when = datetime.strptime(spelling, form)  # noqa: DTZ007 (the zone is added later)
        except ValueError:
            continue
        if spelling.isdigit() and len(spelling) != len(when.strftime(form)):
            continue  # strptime would read 86419 as 19 April
        if "%y" not in form:
            return when
        latest = datetime.now(UTC).year + 1
        return when.replace(year=latest - (latest - when.year) % 100)
    if not re.match(r"\d{4}-\d\d-\d\d", spelling):
        raise CellError("does not fit the mapping's `date_format`")
    return None


def _spelled_out(spelling: str, style: Style) -> datetime:
    if found := _YEAR_FIRST.match(spelling):
        year, month, day = map(int, found.groups())
    elif found := _DAY_AND_MONTH.match(spelling):
        day, month, year = map(int, found.groups())
        orders = {style.date_order} if style.date_order else style.noting_dates([spelling]).orders_seen
        if day != month and len(orders) != 1:
            raise CellError("could be day/month or month/day; write it year first, or give the date order (dmy, mdy)")
        if orders == {"mdy"}:
            day, month = month, day
        if month > 12 and style.date_order:
            raise CellError(f"does not fit the date order {style.date_order}")
    if found:
        spelling = f"{date(year, month, day)}{spelling[found.end() :]}"
    elif not (re.search(r"JAN|FEB|MA[RY]|APR|JU[NL]|AUG|SEP|OCT|NOV|DEC", spelling) and re.search(r"\d{4}", spelling)):
        raise ValueError
    # dateutil fills in what is missing from a default; two defaults show whether anything was.
    first, second = (
        dateutil.parse(
            re.sub(r"(UTC|GMT)(?=[+-])", "", spelling), default=datetime.combine(start, time()), tzinfos=_offset
        )
        for start in (date(2000, 1, 1), date(2004, 3, 3))
    )
    if first != second:
        raise ValueError
    return first


def _offset(zone_name: str | None, offset: int | None) -> int | None:
    if offset is None and zone_name is not None:
        raise CellError("names its zone by an abbreviation, which can mean several; give the offset, such as +01:00")
    return offset
