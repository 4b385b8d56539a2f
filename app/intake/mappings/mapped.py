"""A file read through a mapping, which then looks like one of the product's own tables."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.errors import InvalidInput
from app.intake.cells import Style
from app.intake.files import ROW_NUMBER, SUFFIXES, NotATable, TableFile
from app.intake.mappings import PLACEHOLDER, Join, Source, Table, Test, column_name
from app.progress import SILENT, Progress

_MISSING = ["", "NULL", "null", "\\N"]
_NOT_TESTED = ["NA", "N/A", "n/a", "NaN", "nan", "#N/A"]
_RESULTS_A_CHUNK = 200_000
_NOTHING = pa.scalar(None, pa.string())
Columns = dict[str, pa.Array]


def is_named(name: str, patterns: list[str]) -> bool:
    name = Path(name).name.lower()
    return any(fnmatch(spelling, one.lower()) for one in patterns for spelling in (name, name.partition(".")[0]))


def _column(name: str) -> str:
    return column_name(name.removesuffix("?"))


class MappedFile:
    def __init__(self, path: Path, name: str, encoding: str, sheet: str | None, mapping: Table) -> None:
        self.name, self.left_out, self._mapping = name, 0, mapping
        self._file = TableFile(
            path, name, encoding, sheet, _column(mapping.fields["patient_id"][0].columns[0]), column_name
        )
        self._missing = pa.array(_MISSING + mapping.missing)
        named = [column for sources in mapping.fields.values() for source in sources for column in source.columns]
        named += [
            *mapping.where,
            *mapping.unless,
            *mapping.tests,
            *(join.on for join in mapping.join if not join.optional),
        ]
        self._used = {_column(column) for column in named} | {_column(join.on) for join in mapping.join}
        self._joined = [found for join in mapping.join if (found := self._join(path, encoding, join))]
        available = {*self._file.fields, *(column for _, _, columns in self._joined for column in columns)}
        needed = list(dict.fromkeys(column for column in named if not column.endswith("?")))
        if lacking := [column for column in needed if _column(column) not in available]:
            error = NotATable if not mapping.file and 2 * len(lacking) >= len(needed) > 2 else InvalidInput
            raise error(f"{name}: it has no column `{lacking[0]}`, which the mapping names.")
        headings = zip(self._file.fields, self._file.headings, strict=True)
        others = {field: heading.strip() for field, heading in headings if heading.strip() and field not in self._used}
        self._tests = {_column(heading): (heading.removesuffix("?"), test) for heading, test in mapping.tests.items()}
        if mapping.other_columns == "tests":
            self._tests, others = self._tests | {field: (heading, Test()) for field, heading in others.items()}, {}
        self.unread = list(others.values())
        self.fields = list(
            dict.fromkeys([*mapping.fields, *(("value", *Test.model_fields) if mapping.is_wide else ())])
        )
        self.separator, self.ragged_cause = self._file.separator, self._file.ragged_cause

    @property
    def ragged(self) -> list[tuple[int, list[str]]]:
        return self._file.ragged

    def table(self) -> str:
        return self._mapping.into

    def styled(self, style: Style) -> Style:
        return replace(style, zone=self._mapping.timezone or style.zone, date_formats=tuple(self._mapping.date_format))

    def chunks(self, progress: Progress = SILENT) -> Iterator[pa.Table]:
        for chunk in self._file.chunks(progress):
            size = max(_RESULTS_A_CHUNK // max(len(self._tests), 1), 1)
            for start in range(0, len(chunk), size):
                if len(rows := self._mapped(chunk.slice(start, size))):
                    yield rows

    def _mapped(self, rows: pa.Table) -> pa.Table:
        mapping, count = self._mapping, len(rows)
        columns = self._cleaned(rows, self._used | self._tests.keys())
        for key, keys, theirs in self._joined:
            place = pc.index_in(columns[key], keys)
            columns |= {name: column.take(place) for name, column in theirs.items()}
        for name in (self._used | self._tests.keys()) - columns.keys():
            columns[name] = pa.nulls(count, pa.string())
        fields = {
            field: pc.coalesce(*(_cells(source, columns, count) for source in sources))
            for field, sources in mapping.fields.items()
        }
        keep = np.ones(count, bool)
        for conditions, wanted in ((mapping.where, True), (mapping.unless, False)):
            for name, patterns in conditions.items():
                keep &= _filled(_each(columns[_column(name)], partial(_if_among, patterns))) == wanted
        for field in set(mapping.skip_without) & fields.keys():
            keep &= _filled(fields[field])
        self.left_out += int(count - keep.sum())
        table = pa.table(fields | {ROW_NUMBER: rows[ROW_NUMBER]})
        if not mapping.is_wide:
            return table.filter(keep)
        return pa.concat_tables(self._results(table, columns, keep)).sort_by(ROW_NUMBER)

    def _results(self, shared: pa.Table, columns: Columns, keep: np.ndarray) -> Iterator[pa.Table]:
        """A row for each filled cell of a test's column."""
        for column, (heading, test) in self._tests.items():
            tested = keep & _filled(columns[column]) & ~np.asarray(pc.is_in(columns[column], pa.array(_NOT_TESTED)))
            rows = shared.filter(tested)
            own = {name: rows[name] for name in rows.column_names} | {"value": columns[column].filter(tested)}
            for name, text in (test.model_dump() | {"code": test.code or heading}).items():
                own[name] = pa.repeat(text, len(rows)) if text or name not in own else own[name]
            if "id" in own:  # the row's id is a whole panel's
                own["id"] = pc.binary_join_element_wise(own["id"], column, "/")
            yield pa.table({name: own[name] for name in (*self.fields, ROW_NUMBER)})

    def _cleaned(self, rows: pa.Table, wanted: set[str]) -> Columns:
        """As text, with nulls for what is missing."""
        texts = {name: _as_text(rows[name].combine_chunks()) for name in wanted.intersection(rows.column_names)}
        texts = {name: pc.utf8_trim_whitespace(column) for name, column in texts.items()}
        return {name: pc.if_else(pc.is_in(column, self._missing), _NOTHING, column) for name, column in texts.items()}

    def _join(self, path: Path, encoding: str, join: Join) -> tuple[str, pa.Array, Columns] | None:
        """From a file beside it, the columns that it lacks: for each key, the first cell that is filled."""
        key = _column(join.on)
        beside = sorted(
            one
            for one in path.parent.iterdir()
            if one.name.lower().endswith(SUFFIXES) and is_named(one.name, [join.file])
        )
        if not beside or key not in self._file.fields:
            if join.optional or beside:
                return None
            raise InvalidInput(f"{self.name}: the mapping needs the file {join.file} in the same folder.")
        parts = []
        for other in (TableFile(one, str(one), encoding, None, key, column_name) for one in beside):
            wanted = self._used.intersection(other.fields).difference(self._file.fields) | {key}
            parts += [pa.table(self._cleaned(chunk, wanted)) for chunk in other.chunks()]
        if not parts:
            return None
        names = [name for name in parts[0].column_names if name != key]
        table = pa.concat_tables(parts, promote_options="default").filter(pc.field(key).is_valid())
        first = table.group_by(key, use_threads=False).aggregate([(name, "first") for name in names])
        return key, first[key].combine_chunks(), {name: first[f"{name}_first"].combine_chunks() for name in names}


def _as_text(cells: pa.Array) -> pa.Array:
    if not pa.types.is_floating(cells.type):
        return cells.cast(pa.string())
    whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))  # ids with gaps are floats
    text = pc.if_else(whole, cells.cast(pa.int64(), safe=False).cast(pa.string()), cells.cast(pa.string()))
    return pc.if_else(pc.is_nan(cells), _NOTHING, text)


def _filled(cells: pa.Array) -> np.ndarray:
    return np.asarray(cells.is_valid())


def _each(cells: pa.Array, change: Callable[[str], str | None]) -> pa.Array:
    """Each distinct cell is changed once."""
    encoded = cells.dictionary_encode()
    return pa.array([change(cell) or None for cell in encoded.dictionary.to_pylist()], pa.string()).take(
        encoded.indices
    )


def _if_among(patterns: list[str], cell: str) -> str | None:
    return cell if any(fnmatch(cell.casefold(), one.casefold()) for one in patterns) else None


def _difference(cell: str) -> str:
    """What cannot be subtracted goes on as it is, to be rejected as its field."""
    first, _, second = cell.partition("\0")
    return str(int(first) - int(second)) if first.isdecimal() and second.isdecimal() and len(cell) < 40 else f"{first}?"


def _cells(source: Source, columns: Columns, count: int) -> pa.Array:
    cells = columns[_column(source.column)] if source.column else pa.repeat("", count)
    if source.minus:
        cells = _each(pc.binary_join_element_wise(cells, columns[_column(source.minus)], "\0"), _difference)
    if pattern := source.pattern:
        cells = _each(cells, lambda cell: found[pattern.groups and 1] if (found := pattern.search(cell)) else None)
    if source.map:
        meanings = {sent.casefold(): meant for sent, meant in source.map.items()}
        cells = _each(cells, lambda cell: meanings.get(cell.casefold()) or meanings.get(cell.removesuffix(".0")))
    if source.text:
        parts = PLACEHOLDER.split(source.text)
        parts[1::2] = [columns[_column(name)] if name else cells for name in parts[1::2]]
        cells = pc.if_else(cells.is_valid(), pc.binary_join_element_wise(*parts, ""), _NOTHING)
    return cells
