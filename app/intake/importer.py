"""Imports a file in bounded memory: sort its rows into piles by patient, then store pile by pile.

A patient's rows then meet the store together, however the file is ordered, so time grows only with its size.
"""

import heapq
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from app.errors import Fault
from app.intake.cells import Style
from app.intake.columns import sheet_of
from app.intake.files import ROW_NUMBER, STYLE_NOTE, TableFile, noting
from app.intake.mappings.mapped import MappedFile
from app.intake.spreadsheet import guarded
from app.intake.summary import ImportSummary, RowFault
from app.intake.tables import EXAMPLES, OPTIONAL, REQUIRED, Parsed, parse
from app.kernels import offsets_of
from app.progress import SILENT, Progress
from app.timeline.records import Records
from app.timeline.versions import Settlement

WHOLE_ROW = "rejected_text"
FAULT_COLUMNS = ["rejected_row", "rejected_column", "rejected_cause", WHOLE_ROW, STYLE_NOTE]
_PILES = 128
_ROWS_IN_MEMORY = 500_000
_ROWS_A_WRITE, _ROWS_IN_DEMAND, _LONGEST_PAUSE = 50_000, 500, 0.1
_PATIENTS_A_WRITE = 1000  # they are locked while it lasts
_FAULTS_SHOWN = 20


def import_file(
    file: TableFile | MappedFile,
    write: Callable[[Records], Settlement],
    style: Style,
    rejected_to: Callable[[], IO[bytes]],
    progress: Progress = SILENT,
    writers: int = 1,
    in_demand: Callable[[], bool] = bool,
) -> ImportSummary:
    """`rejected_to` opens the file for rejected rows, and is called only if there are some.

    While the database is `in_demand`, writes are small and spaced out, so that nobody waits long behind one.
    """
    table = file.table()
    summary = ImportSummary(file=file.name, table=table)
    if table == EXAMPLES:
        summary.skipped = "examples are not stored; name this file in a spec's cohort"
        return summary
    style = file.styled(style) if isinstance(file, MappedFile) else style
    fields = [name for name in file.fields if name in (*REQUIRED[table], *OPTIONAL[table])]
    summary.ignored_columns = [name for name in file.fields if name not in (*fields, *FAULT_COLUMNS)]

    with (
        TemporaryFile() as spill,
        ThreadPoolExecutor(writers) as writer,
        _Rejects(file, summary, rejected_to) as rejects,
    ):
        piles = _Piles(spill, lambda: _ROWS_IN_DEMAND if in_demand() else _ROWS_A_WRITE)
        for rows in file.chunks(progress.part(0, 0.15, "reading")):
            style = noting(style, rows)
            piles.add(rows)
            rejects.add_ragged(style)
        rejects.add_ragged(style)

        # The next batch is parsed while the database takes the ones before. No two share a patient.
        pending: deque[tuple[Parsed, Future[Settlement]]] = deque()
        done, began = 0, time.monotonic()
        for rows in piles.batches():
            sheet = sheet_of(rows, fields, style)
            parsed, faults = parse(table, sheet), dict(sorted(sheet.faults.items()))
            rejects.add(rows.take(np.array(list(faults), "i8")), list(faults.values()), style)
            pending.append((parsed, writer.submit(copy_context().run, write, parsed.records)))
            done += len(rows)
            while len(pending) > (writers if done < piles.size and not in_demand() else 0):
                parsed, written = pending.popleft()
                summary.add(parsed, written.result())
            if in_demand():
                time.sleep(min(2 * (time.monotonic() - began), _LONGEST_PAUSE))
            began = time.monotonic()
            progress(0.15 + 0.85 * done / piles.size, "storing")
    if isinstance(file, MappedFile):
        summary.left_out, summary.ignored_columns = file.left_out, file.unread
    return summary


class _Piles:
    """Rows by a hash of their patient, in file order within each. The spill file has no name on disk."""

    def __init__(self, spill: IO[bytes], rows_a_batch: Callable[[], int]) -> None:
        self.size = 0
        self._spill, self._rows_a_batch = spill, rows_a_batch
        self._held: list[pa.Table] = []
        self._spilled: list[list[tuple[int, int]]] = [[] for _ in range(_PILES)]

    def add(self, rows: pa.Table) -> None:
        self.size += len(rows)
        self._held.append(rows)
        if sum(map(len, self._held)) >= _ROWS_IN_MEMORY:
            self._flush()

    def batches(self) -> Iterator[pa.Table]:
        if self._spill.tell():
            self._flush()
        for pile in range(_PILES) if self._spill.tell() else ():
            self._held += [self._load(*place) for place in self._spilled[pile]]
            if sum(map(len, self._held)) >= _ROWS_A_WRITE // 2:
                yield from self._drain()
        yield from self._drain()

    def _sorted(self, key: Callable[[list[str]], list[int]]) -> tuple[pa.Table, np.ndarray]:
        rows, self._held = pa.concat_tables(self._held), []
        ids = pc.utf8_trim_whitespace(rows["patient_id"].cast(pa.string())).fill_null("")
        encoded = ids.combine_chunks().dictionary_encode()
        keys = np.array(key(encoded.dictionary.to_pylist()))[encoded.indices.to_numpy()]
        order = keys.argsort(kind="stable")
        return rows.take(order), keys[order]

    def _flush(self) -> None:
        if not self._held:
            return
        rows, piles = self._sorted(lambda ids: [zlib.crc32(name.encode()) % _PILES for name in ids])
        starts = offsets_of(piles, _PILES)
        for pile in np.unique(piles):
            start = self._spill.tell()
            with pa.ipc.new_stream(self._spill, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as out:
                out.write(rows[starts[pile] : starts[pile + 1]])
            self._spilled[pile].append((start, self._spill.tell() - start))

    def _load(self, start: int, length: int) -> pa.Table:
        self._spill.seek(start)
        return pa.ipc.open_stream(self._spill.read(length)).read_all()

    def _drain(self) -> Iterator[pa.Table]:
        if self._held:
            rows, patient = self._sorted(lambda ids: list(range(len(ids))))
            start = 0
            while left := len(rows) - start:
                last = patient[start + left // -(-left // self._rows_a_batch()) - 1]
                stop = patient.searchsorted(min(last + 1, patient[start] + _PATIENTS_A_WRITE))
                yield rows[start:stop]
                start = stop


class _Rejects:
    """Rejected rows as CSV, each with its place and cause, in columns that a later import passes over."""

    def __init__(
        self, file: TableFile | MappedFile, summary: ImportSummary, open_file: Callable[[], IO[bytes]]
    ) -> None:
        self._file, self._summary, self._open_file = file, summary, open_file
        self._fields = [name for name in file.fields if name not in FAULT_COLUMNS]
        self._out: IO[bytes] | None = None

    def __enter__(self) -> "_Rejects":
        return self

    def __exit__(self, *_: object) -> None:
        if self._out:
            self._out.close()

    def add_ragged(self, style: Style) -> None:
        """Such a row's fields stay empty, so that it cannot be taken for a mended one."""
        ragged = self._file.ragged.copy()
        self._file.ragged.clear()
        if ragged:
            columns = dict.fromkeys(self._fields, pa.nulls(len(ragged), pa.string()))
            columns[WHOLE_ROW] = pa.array([self._file.separator.join(cells) for _, cells in ragged])
            rows = pa.table({**columns, ROW_NUMBER: [number for number, _ in ragged]})
            self.add(rows, [Fault("", self._file.ragged_cause(cells)) for _, cells in ragged], style)

    def add(self, rows: pa.Table, faults: list[Fault], style: Style) -> None:
        if not faults:
            return
        numbers = rows[ROW_NUMBER].to_pylist()
        first = heapq.nsmallest(_FAULTS_SHOWN, zip(numbers, faults, strict=True))
        shown = [RowFault(row=number, column=fault.field, cause=fault.cause) for number, fault in first]
        self._summary.faults = sorted(self._summary.faults + shown, key=lambda fault: fault.row)[:_FAULTS_SHOWN]
        self._summary.rejected += len(faults)
        whole = rows[WHOLE_ROW] if WHOLE_ROW in rows.column_names else pa.nulls(len(rows))
        columns = [*(guarded(rows[name]) for name in self._fields), numbers, *map(list, zip(*faults, strict=True))]
        columns += [guarded(whole), [style.as_note()] * len(rows)]
        header, self._out = self._out is None, self._out or self._open_file()
        options = arrow_csv.WriteOptions(include_header=header)
        arrow_csv.write_csv(pa.table(columns, [*self._fields, *FAULT_COLUMNS]), self._out, options)
