"""Streams a table out of a CSV file, plain or gzipped, a Parquet file, or a sheet of a workbook."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet

from app.errors import InvalidInput
from app.intake import workbooks
from app.intake.cells import Style
from app.intake.columns import sheet_of
from app.intake.expansion import refuse_expansion
from app.intake.tables import EXAMPLES, NUMBER_FIELDS, OPTIONAL, REQUIRED, TIME_FIELDS, Sheet
from app.progress import SILENT, Progress
from app.timeline.records import PATIENTS

ROW_NUMBER = "row number"  # cannot clash: field names have no spaces
STYLE_NOTE = "source_style"
_KNOWN = {name.replace("_", ""): name for names in (*REQUIRED.values(), *OPTIONAL.values()) for name in names}
SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_BLOCK_BYTES = 4 << 20
_PARQUET_ROWS, _SHEET_CELLS = 100_000, 500_000


class NotATable(InvalidInput):
    """It has no column of any table, so it may not have been meant as one."""


class _Malformed(Exception):
    pass


def field_name(heading: str) -> str:
    """`Patient ID` and `patientId` are both `patient_id`."""
    name = re.sub(r"[\W_]+", "_", heading.strip()).strip("_").lower()
    return _KNOWN.get(name.replace("_", ""), name)


@dataclass
class TableFile:
    path: Path
    name: str  # what messages call it
    encoding: str = "utf-8"
    sheet: str | None = None
    key: str = "patient_id"  # the column by which the header is found
    naming: Callable[[str], str] = field_name
    fields: list[str] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)
    separator: str = ","
    ragged: list[tuple[int, list[str]]] = field(default_factory=list)  # with too few or too many cells
    _header_row: int = 0

    def __post_init__(self) -> None:
        with self._explained():
            with self.path.open("rb") as file:
                self._magic = file.read(4)
            if self._magic == b"\xd0\xcf\x11\xe0":
                raise InvalidInput(f"{self.name}: this is an old or a locked workbook. Save it as xlsx or CSV.")
            self.headings = parquet.read_schema(self.path).names if self.is_parquet else self._find_header()
        self.fields = [self.naming(heading) or f"column_{place + 1}" for place, heading in enumerate(self.headings)]
        if self.key not in self.fields:
            raise self._without_key(self.fields)
        if twice := [name for name in self.fields if self.fields.count(name) > 1]:
            raise InvalidInput(f"{self.name}: two columns are named `{twice[0]}`.")

    @property
    def is_parquet(self) -> bool:
        return self._magic == b"PAR1"

    def table(self) -> str:
        """Which table this is, by its columns."""
        lacking = {table: [name for name in names if name not in self.fields] for table, names in REQUIRED.items()}
        whole = [table for table, names in lacking.items() if not names and table != PATIENTS]
        if len(whole) > 1 and EXAMPLES not in whole:
            raise InvalidInput(f"{self.name}: it has the columns of both labs and intervals. Split it in two.")
        if whole:
            return whole[0]
        if len(self.fields) > 1 and set(self.fields) <= {"patient_id", *OPTIONAL[EXAMPLES]}:
            return EXAMPLES  # a cohort's list of patients
        nearest = min(lacking, key=lambda table: len(lacking[table]) + 9 * (table in (PATIENTS, EXAMPLES)))
        about_patients = self.fields == ["patient_id"] or {"sex", "birth_date", "death_time"} & set(self.fields)
        if not lacking[PATIENTS] and about_patients and len(lacking[nearest]) == 3:
            return PATIENTS
        missing = ", ".join(lacking[nearest])
        if len(lacking[nearest]) == 3:
            nearest, missing = PATIENTS, "sex, birth_date or death_time"
        raise InvalidInput(f"{self.name}: its columns fit no table. As {nearest}, it would also need: {missing}.")

    def chunks(self, progress: Progress = SILENT) -> Iterator[pa.Table]:
        """The rows that hold anything, numbered as a spreadsheet would show them."""
        with self._explained():
            if self._magic == workbooks.MAGIC:
                yield from self._sheet_chunks()
            else:
                yield from self._parquet_chunks(progress) if self.is_parquet else self._csv_chunks(progress)

    def whole(self, style: Style) -> Sheet:
        """For tables that are used all or nothing."""
        chunks = list(self.chunks())
        if self.ragged:
            raise InvalidInput(f"{self.name}, row {self.ragged[0][0]}: {self.ragged_cause(self.ragged[0][1])}")
        if not chunks:
            raise InvalidInput(f"{self.name}: it has no rows.")
        rows = pa.concat_tables(chunks)
        sheet, numbers = sheet_of(rows, self.fields, noting(style, rows)), rows[ROW_NUMBER]
        sheet.naming = lambda row: f"{self.name}, row {numbers[row]}, column "
        return sheet

    def ragged_cause(self, cells: list[str]) -> str:
        return f"has {len(cells)} cells where the header has {len(self.fields)}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """The libraries' own messages quote the file's content."""
        try:
            yield
        except UnicodeError:
            raise InvalidInput(
                f"{self.name}: it is not {self.encoding} text. Save it as UTF-8, or give its encoding (cp1252, utf-16)."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InvalidInput(f"{self.name}: its gzip data is damaged or cut short.") from None
        except _Malformed as error:
            raise InvalidInput(f"{self.name}: {error}.") from None
        except (pa.ArrowException, csv.Error):
            raise InvalidInput(f"{self.name}: it is damaged, or is neither CSV nor Parquet.") from None
        except OSError as error:
            raise InvalidInput(f"{self.name}: {error.strerror or 'it is damaged'}.") from None

    @contextmanager
    def _text(self) -> Iterator[tuple[IO[str], IO[bytes]]]:
        try:
            encoding = codecs.lookup(self.encoding).name
            "".encode(encoding)
        except LookupError:
            raise InvalidInput(f"'{self.encoding}' is not a text encoding.") from None
        with self.path.open("rb") as file:
            content: Any = gzip.GzipFile(fileobj=file) if self._magic[:2] == b"\x1f\x8b" else file
            with io.TextIOWrapper(content, "utf-8-sig" if encoding == "utf-8" else encoding) as text:
                yield text, file

    def _without_key(self, names: list[str]) -> InvalidInput:
        error = InvalidInput if set(names) & set(_KNOWN.values()) and self.naming is field_name else NotATable
        advice = " To name your own columns, give a mapping." * (self.naming is field_name)
        return error(f"{self.name}: it has no header with a `{self.key}` column.{advice}")

    def _find_header(self) -> list[str]:
        seen: list[str] = []
        with closing(self._first_rows()) as rows:
            for number, headings in enumerate(islice(rows, _HEADER_WITHIN), start=1):
                if self.key in map(self.naming, headings):
                    self._header_row = number
                    return headings
                seen += map(self.naming, headings)
        raise self._without_key(seen)

    def _first_rows(self) -> Generator[list[str], None, None]:
        if self._magic == workbooks.MAGIC:
            yield from workbooks.rows_of(self.path, self.name, self.sheet)
            return
        with self._text() as (text, _):
            for line in iter(lambda: text.readline(100_000), ""):
                self.separator = max(_SEPARATORS, key=line.count)
                yield next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])

    def _sheet_chunks(self) -> Iterator[pa.Table]:
        """Cells to the right of the header are remarks, not data."""
        width, numbered = len(self.fields), enumerate(workbooks.rows_of(self.path, self.name, self.sheet), start=1)
        rows = (
            [*cells[:width], *[""] * (width - len(cells)), number]
            for number, cells in islice(numbered, self._header_row, None)
            if "".join(cells[:width]).strip()
        )
        while chunk := list(islice(rows, _SHEET_CELLS // width)):
            yield pa.table(list(map(list, zip(*chunk, strict=True))), [*self.fields, ROW_NUMBER])

    def _parquet_chunks(self, progress: Progress) -> Iterator[pa.Table]:
        # As dictionaries, so that a long text that every row repeats is measured before it is copied.
        with parquet.ParquetFile(self.path, coerce_int96_timestamp_unit="us", read_dictionary=self.headings) as file:
            groups, size = map(file.metadata.row_group, range(file.metadata.num_row_groups)), self.path.stat().st_size
            refuse_expansion(self.name, size, sum(group.total_byte_size + group.num_rows for group in groups))
            done = 0
            for batch in file.iter_batches(_PARQUET_ROWS):
                refuse_expansion(self.name, size, sum(map(_decoded_bytes, batch.columns)))
                numbers = np.arange(done, done + len(batch)) + 1
                yield pa.table([*map(_plain_type, self.fields, batch.columns), numbers], [*self.fields, ROW_NUMBER])
                done += len(batch)
                progress(done / file.metadata.num_rows)

    def _csv_chunks(self, progress: Progress) -> Iterator[pa.Table]:
        size, done, expanded = self.path.stat().st_size, self._header_row, 0
        with self._text() as (text, file):
            for _ in range(self._header_row):
                text.readline()
            for block in _whole_rows(text, self.separator, self._header_row):
                refuse_expansion(self.name, size, expanded := expanded + len(block))
                rows, done = self._parse(block, done)
                filled = pc.not_equal(pc.utf8_trim_whitespace(rows[self.key]), "")
                if not pc.all(filled).as_py():
                    for name in self.fields:
                        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(rows[name]), ""))
                    rows = rows.filter(filled)
                if len(rows):
                    yield rows
                progress(file.tell() / size)

    def _parse(self, block: str, done: int) -> tuple[pa.Table, int]:
        odd: dict[int, str] = {}

        def set_aside(row: Any) -> str:
            odd[row.number] = row.text
            return "skip"

        content = block.encode()
        rows = arrow_csv.read_csv(
            pa.py_buffer(content),
            arrow_csv.ReadOptions(column_names=self.fields, use_threads=False, block_size=len(content) + 1),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(self.fields, pa.string())),
        )
        count, width = len(rows) + len(odd), len(self.fields)
        numbers = done + np.delete(np.arange(count) + 1, [number - 1 for number in odd])
        rows = rows.append_column(ROW_NUMBER, pa.array(numbers))
        mended = []
        for number, line in odd.items():
            cells = next(csv.reader(io.StringIO(line), delimiter=self.separator, skipinitialspace=True), [])
            if len(cells) >= width and not "".join(cells[width:]).strip():
                mended.append({**dict(zip(self.fields, cells, strict=False)), ROW_NUMBER: done + number})
            elif "".join(cells).strip():
                self.ragged.append((done + number, cells))
        if mended:
            rows = pa.concat_tables([rows, pa.Table.from_pylist(mended, rows.schema)]).sort_by(ROW_NUMBER)
        return rows, done + count


def _whole_rows(text: IO[str], separator: str, lines_before: int) -> Iterator[str]:
    """Blocks that end where a row does: at a line's end, outside any quoted cell.

    A cell that runs over several lines must close properly, or a stray quote would swallow the rows between.
    """
    boundary = rf"[^{re.escape(separator)}\n]"
    opening = rf'(?<!{boundary})"'
    quoted = rf'{opening}(?:(?:[^"\n]++|"")*+"|(?:[^"]++|"")*+"(?!{boundary}))'
    balanced = re.compile(rf'(?:[^"]++|{quoted}|(?!{opening})")*+')
    while block := text.read(_BLOCK_BYTES):
        block += text.readline(_BLOCK_BYTES)
        checked = 0 if '"' in block else len(block)
        while (closed := balanced.match(block, checked)) and (checked := closed.end()) < len(block):
            if not (more := text.read(1 << 16) + text.readline(_BLOCK_BYTES)) or len(block) - checked > _BLOCK_BYTES:
                line = lines_before + block.count("\n", 0, checked) + 1
                raise _Malformed(f"the quote that opens a cell on line {line} is never closed")
            block += more
        if not block.endswith("\n") and text.read(1):
            raise _Malformed("a row is over 4 MiB long")
        lines_before += block.count("\n")
        yield block


def _decoded_bytes(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type) or not len(column.dictionary):
        return column.nbytes
    return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0


def _plain_type(name: str, column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_timestamp(kind) and kind.tz and name != "birth_date":
        return column.cast(pa.timestamp("us", kind.tz), safe=False)
    if pa.types.is_float64(kind) or pa.types.is_integer(kind):
        return column
    if pa.types.is_float32(kind):
        return column.cast(pa.string()).cast(pa.float64())  # 4.1, not 4.099999904
    if pa.types.is_nested(kind) or "binary" in str(kind):
        cells = (
            cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in column.to_pylist()
        )
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    return column.cast(pa.string())


def noting(style: Style, rows: pa.Table) -> Style:
    """`style`, with what these rows prove about the order of day and month and the decimal mark."""
    for note in pc.unique(rows[STYLE_NOTE]).drop_null().to_pylist() if STYLE_NOTE in rows.column_names else ():
        style = style.with_note(str(note))
    for name in (*TIME_FIELDS, *NUMBER_FIELDS):
        if name in rows.column_names and pa.types.is_string(rows[name].type):
            distinct = pc.unique(rows[name]).drop_null()
            if name in TIME_FIELDS:
                style = style.noting_dates(
                    distinct.filter(pc.match_substring_regex(distinct, r"^\s*\d\d?[/.-]")).to_pylist()
                )
                continue
            for mark in set(".,") - style.marks_seen:
                style = style.noting_numbers(distinct.filter(pc.match_substring(distinct, mark)).to_pylist())
    return style
