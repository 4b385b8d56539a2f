"""A file's columns as a sheet. Nearly every time in a file differs, so the plainest are read all at once."""

from collections.abc import Iterator
from datetime import timedelta, tzinfo
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.intake.cells import Micros, Style
from app.intake.spreadsheet import unguarded
from app.intake.tables import BulkCells, Column, Sheet
from app.kernels import Array
from app.timeline.clock import DAY, UNSET, YEAR, micros, moment

_DAY = r"^(19|2\d)\d\d-\d\d-\d\d"
_TIME = r"[T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?"
_WITH_OFFSET, _LOCAL = rf"{_DAY}{_TIME}(Z|[+-][01]\d(:?[0-5]\d)?)$", rf"{_DAY}({_TIME})?$"


def sheet_of(rows: pa.Table, names: list[str], style: Style) -> Sheet:
    encoded = {name: rows[name].combine_chunks().dictionary_encode(null_encoding="encode") for name in names}
    columns = {name: Column(_Cells(one.dictionary), one.indices.to_numpy()) for name, one in encoded.items()}
    return Sheet(columns, len(rows), style)


class _Cells(BulkCells):
    def __init__(self, cells: pa.Array) -> None:
        self._cells = cells

    def __len__(self) -> int:
        return len(self._cells)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._listed)

    def __getitem__(self, place: Any) -> Any:
        return self._listed[place]

    def take(self, places: Array) -> "_Cells":
        return _Cells(self._cells.take(places))

    def plain_times(self, style: Style) -> Array:
        cells, found = self._cells, np.full(len(self), UNSET)
        if pa.types.is_timestamp(cells.type):
            found = cells.cast(pa.int64()).fill_null(UNSET).to_numpy()
            return np.where(np.abs(found - 400 * YEAR) < 500 * YEAR, found, UNSET)
        if not pa.types.is_string(cells.type) or style.date_formats:
            return found
        try:
            places, times = self._matching(_WITH_OFFSET, "UTC")
            found[places] = times
            if style.zone:
                places, times = self._matching(_LOCAL, None)
                days, day = np.unique(times // DAY, return_inverse=True)
                offsets = np.array([_offset(one, style.zone) for one in days.tolist()], "i8")[day]
                found[places] = np.where(offsets == UNSET, UNSET, times - offsets)
        except pa.ArrowInvalid:
            pass  # one is the 30th of February, say, which reading them singly will name
        return found

    def _matching(self, pattern: str, zone: str | None) -> tuple[Array, Array]:
        places = pc.indices_nonzero(pc.match_substring_regex(self._cells, pattern))
        return places.to_numpy(), self._cells.take(places).cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy()

    @cached_property
    def _listed(self) -> list[Any]:
        cells = self._cells
        if pa.types.is_timestamp(cells.type):
            return [None if cell is None else Micros(cell) for cell in cells.cast(pa.int64()).to_pylist()]
        if pa.types.is_string(cells.type):
            return [cell and unguarded(_unquoted(cell)) for cell in cells.to_pylist()]
        return cells.to_pylist()


@lru_cache(maxsize=100_000)
def _offset(day: int, zone: tzinfo) -> int:
    """UNSET near a change of the clocks."""
    before, after = (zone.utcoffset(moment((day + step) * DAY).replace(tzinfo=None)) for step in (-1, 2))
    return micros(before or timedelta(0)) if before == after else UNSET


def _unquoted(cell: str) -> str:
    """After `, ` the parser leaves a cell's quotes on."""
    return cell.strip()[1:-1] if cell.startswith(' "') and cell.endswith('"') else cell
