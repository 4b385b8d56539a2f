"""The cells of an xlsx workbook, as text."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from app.errors import InvalidInput, WardcastError
from app.intake.expansion import refuse_expansion

MAGIC = b"PK\x03\x04"


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Any]:
    import openpyxl  # slow to import

    try:
        with path.open("rb") as file:
            with zipfile.ZipFile(file) as archive:
                refuse_expansion(name, path.stat().st_size, sum(member.file_size for member in archive.infolist()))
            with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it does not read
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                yield book
    except (WardcastError, OSError):
        raise
    except Exception:  # openpyxl lets through whatever its parsers raise, and their messages quote cells
        raise InvalidInput(f"{name}: it is a zip file that is not an xlsx workbook, or it is damaged.") from None


def sheets_of(path: Path, name: str) -> list[str | None]:
    """For a file that is no workbook, one None."""
    with path.open("rb") as file:
        if file.read(4) != MAGIC:
            return [None]
    with _opened(path, name) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def rows_of(path: Path, name: str, title: str | None) -> Iterator[list[str]]:
    with _opened(path, name) as book:
        sheet = book[title] if title else book.worksheets[0]
        sheet.reset_dimensions()  # many programs write them wrongly
        for row in sheet.iter_rows():
            yield ["" if cell.value is None else _text(cell) for cell in row]


def _text(cell: Any) -> str:
    if isinstance(cell.value, int | float) and not isinstance(cell.value, bool):
        if cell.number_format.endswith("%"):
            return f"{cell.value * 100:.12g}"
        if cell.value == int(cell.value) and abs(cell.value) < 1e15:  # an id may be shown with leading zeros
            return str(int(cell.value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
        return f"{cell.value:.15G}"
    return str(cell.value)
