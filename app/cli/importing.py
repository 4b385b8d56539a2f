"""`wardcast import`."""

import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO, Any

from app.cli.display import print_json, progress_bar
from app.errors import InvalidInput, TooLarge
from app.feeds.files import turn
from app.feeds.importing import SUFFIXES, Importer, Part
from app.feeds.summary import MessageSummary
from app.intake.cells import DateOrder
from app.intake.mappings import read_mapping
from app.intake.summary import ImportSummary
from app.private import private_file, private_folder
from app.settings import read_settings
from app.site import Site


def run_import(
    paths: list[Path], encoding: str, dates: DateOrder | None, mapping: str | None, rejected: Path | None, as_json: bool
) -> bool:
    """Whether everything is now in the store. One bad file does not stop the others."""
    reports: list[dict[str, Any]] = []
    with Site(read_settings()) as site:
        importer = Importer(site, encoding, dates, read_mapping(mapping, site.settings.home) if mapping else None)
        for file in sorted(_files(paths, deep=bool(mapping)), key=turn):
            try:
                for part in importer.parts(file, str(file), named=file in paths):
                    summary, kept_at = _import(part, file, rejected or site.settings.home / "rejected")
                    reports.append(summary.model_dump() | {"rejected_rows": kept_at and str(kept_at)})
                    if not as_json:
                        _print(summary, kept_at)
            except (InvalidInput, TooLarge) as error:
                print(f"Error: {error}", file=sys.stderr)
                reports.append({"file": str(file), "error": str(error)})
    if as_json:
        print_json(reports)
    if not any(report.get("table") or report.get("format") or report.get("error") for report in reports):
        raise InvalidInput(f"Found no table and no messages. In a folder, their names end in {', '.join(SUFFIXES)}.")
    return not any(report.get("error") or report["rejected"] for report in reports)


def _files(paths: list[Path], deep: bool) -> Iterator[Path]:
    """The exports that mappings are for keep their tables in subfolders."""
    for path in paths:
        inside = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        for one in inside:
            yield from _files([one], deep) if deep and one.is_dir() and not one.is_symlink() else [one]


def _import(part: Part, path: Path, folder: Path) -> tuple[ImportSummary | MessageSummary, Path | None]:
    stem = path.name.partition(".")[0]
    choices = (folder / f"{stem}{f'.{number}' if number > 1 else ''}.rejected.csv" for number in count(1))
    target = next(choice for choice in choices if not choice.exists())  # an earlier one may be half mended

    def open_target() -> IO[bytes]:
        private_folder(folder)
        return private_file(target)

    with progress_bar(path.name) as progress:
        summary = part(open_target, progress)
    return summary, target if target.exists() else None


def _print_messages(summary: MessageSummary) -> None:
    counts = ", ".join(f"{getattr(summary, name):,} {name}" for name in ("stored", "unchanged", "ignored", "rejected"))
    print(f"{summary.file}: {'messages' if summary.format == 'hl7' else 'resources'}: {counts}")
    for fault in summary.faults:
        print(f"  {fault.place}: {fault.cause}")
    if summary.rejected:
        print("  Those that were rejected are kept: see `wardcast messages`, and `wardcast messages replay`.")


def _print(summary: ImportSummary | MessageSummary, kept_at: Path | None) -> None:
    if isinstance(summary, MessageSummary):
        _print_messages(summary)
        return
    if summary.skipped:
        print(f"{summary.file}: skipped: {summary.skipped}")
        return
    counts = f"{summary.stored:,} stored, {summary.unchanged:,} unchanged, {summary.rejected:,} rejected"
    print(f"{summary.file}: {summary.table}: {counts}")
    for number, remark in (
        (summary.left_out, "rows are left out by the mapping"),
        (summary.superseded, "superseded: equal to an older version. To change back, give a later known_at"),
        (summary.corrections, "of those stored are later versions of a record"),
        (summary.backdated, "of those stored are not current: a stored version has a later known_at"),
        (summary.unmatched_retractions, "of those stored are retractions that match no record"),
        (summary.unusable, "of those stored are text, or in a unit that cannot be converted: no model sees them"),
    ):
        if number:
            print(f"  {number:,} {remark}")
    if summary.ignored_columns:
        print(f"  columns that were not read: {', '.join(summary.ignored_columns)}")
    for fault in summary.faults:
        print(f"  {summary.file}, row {fault.row}{fault.column and f', column {fault.column}'}: {fault.cause}")
    if kept_at:
        print(f"  The rejected rows are in {kept_at}. Fix them there, and import that file.")
