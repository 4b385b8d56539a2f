"""Importing one file, whatever it holds: tables, with or without a mapping, or messages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from app.errors import InvalidInput
from app.feeds.files import format_of, import_messages
from app.feeds.summary import MessageSummary
from app.intake import files
from app.intake.cells import DateOrder
from app.intake.files import NotATable, TableFile
from app.intake.mappings import Mapping
from app.intake.mappings.mapped import MappedFile, is_named
from app.intake.summary import ImportSummary
from app.intake.workbooks import sheets_of
from app.progress import Progress
from app.site import Site

SUFFIXES = (*files.SUFFIXES, *(kind + packed for kind in (".hl7", ".json", ".ndjson") for packed in ("", ".gz")))
# It stores one table or one file of messages. Its first argument opens the file for rejected rows.
Part = Callable[[Callable[[], IO[bytes]], Progress], ImportSummary | MessageSummary]


def _skipped(name: str, why: str) -> list[Part]:
    return [lambda *_: ImportSummary(file=name, table="", skipped=why)]


@dataclass(frozen=True)
class Importer:
    site: Site
    encoding: str
    dates: DateOrder | None
    mapping: Mapping | None

    def parts(self, path: Path, name: str, named: bool) -> list[Part]:
        """Unless the user `named` it, a file that is plainly none of ours is skipped."""
        if path.is_dir():
            return _skipped(name, "a subfolder")
        listed = named or path.name.lower().endswith(SUFFIXES)
        if not self.mapping and path.is_file() and (format := format_of(path, name, sure=listed)):
            return [lambda _, progress: import_messages(self.site, path, name, format, progress)]
        if not (named or path.name.lower().endswith(files.SUFFIXES)):
            return _skipped(name, "neither a table nor messages")
        tables: list[TableFile | MappedFile] = []
        refusals: list[NotATable] = []
        for sheet in (sheets := sheets_of(path, name)):
            for opener in self._openers(
                path, name, f"{name}, sheet {sheet}" if len(sheets) > 1 else name, sheet, named
            ):
                try:
                    tables.append(opener())
                except NotATable as error:
                    refusals.append(error)
        if not tables and (named or (refusals and self._is_expected(name))):
            raise (
                refusals[0] if refusals else InvalidInput(f"{name}: no `file` or `sheet` of the mapping has its name.")
            )
        if not tables:
            return _skipped(
                name, "no table of the mapping fits it" if self.mapping else "it has no column of any table"
            )
        for table in tables:
            table.table()  # a fault in one sheet shows before any is stored
        parts: list[Part] = [partial(self.site.import_file, table, self.dates) for table in tables]
        return parts + [
            part
            for error in refusals
            if len(sheets) > 1
            for part in _skipped(name, str(error).removeprefix(f"{name}, "))
        ]

    def _is_expected(self, name: str) -> bool:
        return bool(self.mapping and any(is_named(name, table.file) for table in self.mapping.tables))

    def _openers(
        self, path: Path, file_name: str, name: str, sheet: str | None, named: bool
    ) -> list[Callable[[], TableFile | MappedFile]]:
        if not self.mapping:
            return [partial(TableFile, path, name, self.encoding, sheet)]
        only = named and len(self.mapping.tables) == 1
        return [
            partial(MappedFile, path, name, self.encoding, sheet, table)
            for table in self.mapping.tables
            if (only or is_named(file_name, table.file or ["*"]))
            and (not sheet or (table.sheet or sheet).casefold() == sheet.casefold())
        ]
