"""Erasing a patient from the database and from the files of rejected rows."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from app.errors import Conflict, NotFound, Unavailable
from app.feeds import mentions
from app.intake.importer import WHOLE_ROW
from app.intake.spreadsheet import unguarded
from app.private import private_file
from app.site import Site

_WAIT_SECONDS = 30


def erase(site: Site, patient_id: str) -> dict[str, Any]:
    """Under every id that merges have given them."""
    store, database = site.store, site.store.database
    # A round of the watcher that had read the patient would write them back.
    with database.alone("watcher", _WAIT_SECONDS) as alone:
        if not alone:
            raise Unavailable("The watcher is busy. Try again.")
        with database.transaction() as connection:
            for name in ("resources", "merges"):
                database.dialect.lock(connection, name)
            if unfinished := store.jobs.unfinished():
                raise Conflict(f"A job may hold the patient's data. Wait for it, or cancel it: {unfinished[0]}.")
            store.eraser.lock(ids := store.merges.all_ids(patient_id))
            messages = [id for name in ids for id in store.eraser.messages_about(name)]
            unknown = store.messages.in_order(patient_ids="[]")
            messages += [one.id for one in unknown if mentions.in_message(site, one).intersection(ids)]
            kept = store.resources.mentioning(ids)
            resources = ["/".join(one[:2]) for one in kept if mentions.in_resource(site, one).intersection(ids)]
            removed = store.eraser.erase(ids, messages, resources)
            removed["rejected_rows"] = _from_uploads(site, ids) + _from_files(site.settings.home / "rejected", ids)
            if not any(removed.values()):
                raise NotFound("Nothing is stored under that id. Letter case matters.")
            store.audit.note("erased", ids)
    database.forget_old_pages()
    return {"patient_ids": ids, "removed": {name: count for name, count in removed.items() if count}}


def _from_uploads(site: Site, ids: Collection[str]) -> int:
    jobs, total = site.store.jobs, 0
    for job_id, name in jobs.attachments():
        with TemporaryFile() as rows, TemporaryFile() as others:
            rows.writelines(jobs.attachment(job_id, name))
            if dropped := _copy_without(ids, rows, others):
                jobs.attach(job_id, name, others)
        total += dropped
    return total


def _from_files(folder: Path, ids: Collection[str]) -> int:
    total = 0
    for path in sorted(folder.glob("*.rejected.csv")):
        with path.open("rb") as rows, private_file(shorter := folder / ".erasing") as others:
            dropped = _copy_without(ids, rows, others)
        shorter.replace(path) if dropped else shorter.unlink()
        total += dropped
    return total


def _copy_without(ids: Collection[str], rows: IO[bytes], others: IO[bytes]) -> int:
    """Every other row stays byte for byte, as someone may be mending the file. Returns how many were left out."""
    rows.seek(0)
    text, lines, dropped = io.TextIOWrapper(rows, "utf-8", "surrogateescape", newline=""), list[str](), 0
    others.write((header := text.readline()).encode(errors="surrogateescape"))
    separator = max(",;\t", key=header.count)
    names = [name.strip('\ufeff"\r\n') for name in header.split(separator)]
    as_a_cell = re.compile(rf"(?:^|[,;\t|])\s*(?:{'|'.join(map(re.escape, ids))})\s*(?:$|[,;\t|])")
    csv.field_size_limit(1 << 30)
    for cells in csv.reader((lines.append(line) or line for line in text), delimiter=separator):  # type: ignore[func-returns-value]
        row = dict(zip(names, map(unguarded, cells), strict=False))
        name = row.get("patient_id", "").strip()
        if name in ids if name else as_a_cell.search(row.get(WHOLE_ROW, "")):
            dropped += 1
        else:
            others.write("".join(lines).encode(errors="surrogateescape"))
        lines.clear()
    text.detach()
    others.seek(0)
    return dropped
