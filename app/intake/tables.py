"""The product's own tables: columns of cells in, records and faults out."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.errors import Fault, InvalidInput
from app.intake import cells
from app.intake.cells import CellError, Style
from app.kernels import Array
from app.timeline.clock import DAWN, DAY, FOREVER, UNSET
from app.timeline.records import INTERVALS, LABS, PATIENTS, Records, Term, blank_rows

EXAMPLES = "examples"
REQUIRED = {
    LABS: ("patient_id", "code", "time", "value"),
    INTERVALS: ("patient_id", "kind", "code", "start"),
    EXAMPLES: ("patient_id", "as_of"),
    PATIENTS: ("patient_id",),
}
_VERSIONING = ("id", "known_at", "retracted")
OPTIONAL = {
    LABS: ("unit", "low", "high", "comparator", "flag", "specimen", "comment", "ward", *_VERSIONING),
    INTERVALS: ("end", "route", "dose", "ward", *_VERSIONING),
    EXAMPLES: ("label", "split", "fold"),
    PATIENTS: ("sex", "birth_date", "death_time", "known_at", "retracted"),
}
TIME_FIELDS = ("time", "start", "end", "known_at", "as_of", "birth_date", "death_time")
NUMBER_FIELDS = ("value", "low", "high")


class BulkCells(Sequence[Any]):
    @abstractmethod
    def take(self, places: Array) -> "BulkCells": ...

    @abstractmethod
    def plain_times(self, style: Style) -> Array:
        """What `cells.instant` would make of each, or UNSET for one that it has to read itself."""


class Column(NamedTuple):
    """Each distinct cell once, so that it is read once."""

    cells: Sequence[Any]
    place: Array  # each row's, in `cells`

    @classmethod
    def of(cls, column: Iterable[Any]) -> "Column":
        places: dict[Any, int] = {}
        index = [places.setdefault(cell, len(places)) for cell in column]
        return cls(list(places), np.array(index, "i8"))

    def spread(self, dtype: Any = object) -> Array:
        return np.array(self.cells, dtype)[self.place]


@dataclass
class Sheet:
    """Some rows of a table. Reading a field notes each row's first fault."""

    columns: dict[str, Column]
    size: int
    style: Style
    naming: Callable[[int], str] = "row {}, column ".format  # names a row, up to its field
    faults: dict[int, Fault] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]], style: Style, called: str) -> "Sheet":
        columns = {name: Column.of(row.get(name) for row in rows) for name in set().union(*rows)}
        return cls(columns, len(rows), style, f"{called}[{{}}].".format)

    def read(self, name: str, parse: Callable[[Any], Any], empty: Any = None, required: bool = False) -> Column:
        """A required field takes `NA` at its word: it is sodium, or someone's id."""
        column = self.columns.get(name) or Column([None], np.zeros(self.size, "i8"))
        return self._read(name, column, parse, empty, required)

    def _read(self, name: str, column: Column, parse: Callable[[Any], Any], empty: Any, required: bool) -> Column:
        parsed, causes = [], {}
        for place, cell in enumerate(column.cells):
            value = empty
            try:
                if not cells.absent(cell) or (required and isinstance(cell, str) and cell.strip()):
                    value = parse(cell)
                elif required:
                    raise CellError("is required")
            except CellError as error:
                causes[place] = Fault(name, str(error))
            parsed.append(value)
        if causes:
            for row in np.flatnonzero(np.isin(column.place, list(causes))).tolist():
                self.faults.setdefault(row, causes[column.place[row]])
        return Column(parsed, column.place)

    def times(self, name: str, empty: int, required: bool = False, parse: Callable[..., int] = cells.instant) -> Array:
        column, read = self.columns.get(name), partial(parse, style=self.style)
        if not (column and isinstance(column.cells, BulkCells)) or parse is cells.day:
            return self.read(name, read, empty, required).spread("i8")
        found = column.cells.plain_times(self.style)
        rest, among_rest = np.flatnonzero(found == UNSET), np.full(len(found), -1)
        among_rest[rest] = np.arange(len(rest))
        others = Column(column.cells.take(rest), among_rest[column.place])
        found[rest] = self._read(name, others, read, empty, required).cells
        return found[column.place]

    def patient_ids(self) -> Column:
        return self.read("patient_id", cells.name, "", required=True)

    def refuse(self, wrong: Array, name: str, cause: str) -> None:
        for row in np.flatnonzero(wrong).tolist():
            self.faults.setdefault(row, Fault(name, cause))

    def sound(self) -> Array:
        keep = np.ones(self.size, bool)
        keep[list(self.faults)] = False
        return np.flatnonzero(keep)

    def insist(self) -> None:
        """Raise if any row has a fault."""
        if self.faults:
            faults = sorted(self.faults.items())
            raise InvalidInput.at(*(Fault(f"{self.naming(row)}{fault.field}", fault.cause) for row, fault in faults))


class Parsed(NamedTuple):
    records: Records
    source: Array  # the sheet's row behind each record


def parse(table: str, sheet: Sheet) -> Parsed:
    """The records of the rows without a fault."""
    patient_ids = sheet.patient_ids()
    rows = blank_rows(sheet.size)
    rows["known_at"] = sheet.times("known_at", UNSET)
    rows["retracted"] = sheet.read("retracted", cells.truth, 0).spread("i4")
    if table == PATIENTS:
        return _facts(sheet, patient_ids, rows)
    words = {"code": sheet.read("code", cells.name, "", required=True)}
    texts = (_results if table == LABS else _intervals)(sheet, rows, words)
    for name in ("id", "ward", "status", *(("flag", "comment") if table == LABS else ("dose",))):
        if name in sheet.columns:
            reader = cells.name if name == "id" else partial(cells.text, limit=cells.MAX_TEXT)
            texts[name] = sheet.read(name, reader)
    source = sheet.sound()
    spread = {name: column.spread() for name, column in texts.items() if any(column.cells)}
    return _numbered(Records((), (), rows, spread).take(source), source, table, patient_ids, words)


def _results(sheet: Sheet, rows: Array, words: dict[str, Column]) -> dict[str, Column]:
    rows["time"] = sheet.times("time", 0, required=True)
    measured = sheet.read("value", partial(cells.measurement, style=sheet.style), (0.0, 0, None), required=True)
    value, sign, spelling = (Column([cell[part] for cell in measured.cells], measured.place) for part in range(3))
    given_sign = sheet.read("comparator", cells.comparator, 0).spread("i4")
    rows["value"], rows["comparator"] = (value.spread("f8"), np.where(given_sign, given_sign, sign.spread("i4")))
    own_sign = sign.spread("i4")
    sheet.refuse((own_sign != 0) & (own_sign != rows["comparator"]), "comparator", "differs from the one in `value`")
    for name in ("low", "high"):
        rows[name] = sheet.read(name, partial(cells.number, style=sheet.style), np.nan).spread("f8")
    sheet.refuse(rows["low"] > rows["high"], "low", "is above `high`")
    words |= {name: sheet.read(name, cells.text, "") for name in ("unit", "specimen")}
    return {"text": spelling}


def _intervals(sheet: Sheet, rows: Array, words: dict[str, Column]) -> dict[str, Column]:
    words |= {"kind": sheet.read("kind", cells.text, "", required=True), "route": sheet.read("route", cells.text, "")}
    rows["time"] = sheet.times("start", 0, required=True)
    rows["end"] = sheet.times("end", FOREVER, parse=cells.ending)
    sheet.refuse(rows["end"] < rows["time"], "end", "is before `start`")
    return {}


def _facts(sheet: Sheet, patient_ids: Column, rows: Array) -> Parsed:
    """Each fact is a record whose id is its name, so a changed one is a correction like any other."""
    sex = sheet.read("sex", cells.sex).spread("f8")
    birth, death = (
        sheet.times("birth_date", DAWN, parse=cells.day),
        sheet.times("death_time", FOREVER, parse=cells.ending),
    )
    sheet.refuse(death < birth - DAY, "death_time", "is before `birth_date`")  # a birth date has no zone
    names = ["patient_id", "sex", "birth_date", "death_time"]
    given = np.stack([rows["retracted"] == 0, ~np.isnan(sex), birth != DAWN, death != FOREVER], axis=1)
    sheet.refuse(given.sum(axis=1) == 0, "retracted", "needs the sex, birth_date or death_time to withdraw")
    given[list(sheet.faults)] = False
    source, fact = np.nonzero(given)
    rows = rows[source]
    rows["time"] = np.choose(fact, [DAWN, DAWN, birth[source], death[source]])
    rows["value"] = np.where(fact == 1, sex[source], 0.0)
    rows["known_at"][fact == 0] = UNSET
    records = Records((), (), rows, {"id": Column(names, fact).spread()})
    patient_ids = Column(patient_ids.cells, patient_ids.place[source])
    numbered = _numbered(records, np.arange(len(rows)), PATIENTS, patient_ids, {"code": Column(names, fact)})
    return Parsed(numbered.records, source)


def _numbered(records: Records, source: Array, table: str, patient_ids: Column, words: dict[str, Column]) -> Parsed:
    patients, records.rows["patient"] = _distinct([patient_ids], source)
    wordings, records.rows["term"] = _distinct(list(words.values()), source)
    terms = [Term(table, **dict(zip(words, wording, strict=True))) for wording in wordings]
    return Parsed(Records([name for (name,) in patients], terms, records.rows, records.texts), source)


def _distinct(columns: list[Column], rows: Array) -> tuple[list[tuple[str, ...]], Array]:
    """The distinct combinations of some columns, and each row's place among them."""
    place, count = np.zeros(len(rows), "i8"), 1
    for column in columns:
        if len(column.cells) > 1:
            place, count = place * len(column.cells) + column.place[rows], count * len(column.cells)
        if count > len(rows):
            used, place = np.unique(place, return_inverse=True)
            count = len(used)
    witness = np.full(count, -1)
    witness[place] = rows
    used = witness >= 0
    spelled = [map(column.cells.__getitem__, column.place[witness[used]].tolist()) for column in columns]
    merged = Column.of(zip(*spelled, strict=True))  # " p1" and "p1" were two cells, and are one id
    return list(merged.cells), merged.place[used.cumsum()[place] - 1]


def parse_tables(tables: Mapping[str, Sequence[Mapping[str, Any]]], style: Style, under: str = "") -> Parsed:
    """Rows of JSON, all or nothing. Sources count on from one table to the next."""
    parts, sources, count = [], [np.zeros(0, "i8")], 0
    for table, rows in tables.items():
        if rows:
            sheet = Sheet.of(rows, style, under + table)
            records, source = parse(table, sheet)
            sheet.insist()
            parts.append(records)
            sources.append(source + count)
            count += len(rows)
    return Parsed(Records.joined(parts), np.concatenate(sources))
