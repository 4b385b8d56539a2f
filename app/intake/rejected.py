"""Taking a patient's rows out of a file of rejected rows."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from typing import IO, NamedTuple

from app.intake.importer import WHOLE_ROW
from app.intake.spreadsheet import unguarded


class Sifted(NamedTuple):
    dropped: int
    unclear: int  # rows with too few or too many cells, which have an id somewhere else than in its column


def copy_without(ids: Collection[str], rows: IO[bytes], others: IO[bytes]) -> Sifted:
    """Every other row stays byte for byte, as someone may be mending the file."""
    rows.seek(0)
    text, lines = io.TextIOWrapper(rows, "utf-8", "surrogateescape", newline=""), list[str]()

    def remembered() -> Iterator[str]:
        for line in text:
            lines.append(line)
            yield line

    others.write((header := text.readline()).encode(errors="surrogateescape"))
    separator, dropped, unclear = max(",;\t", key=header.count), 0, 0
    names = [name.strip('\ufeff"\r\n') for name in header.split(separator)]
    csv.field_size_limit(1 << 30)
    for cells in csv.reader(remembered(), delimiter=separator):
        row = dict(zip(names, map(unguarded, cells), strict=False))
        ragged = [cell.strip() for cell in re.split(r"[,;\t|]", row.get(WHOLE_ROW, ""))]
        if (row.get("patient_id", "").strip() or dict(zip(names, ragged, strict=False)).get("patient_id")) in ids:
            dropped += 1
        else:  # a mapping may have put something in front of the id
            unclear += any(cell and name.endswith(cell) for cell in ragged for name in ids)
            others.write("".join(lines).encode(errors="surrogateescape"))
        lines.clear()
    text.detach()
    others.seek(0)
    return Sifted(dropped, unclear)
