"""Erasing a patient from the database and from the files of rejected rows."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from app.errors import Conflict, NotFound, Unavailable
from app.feeds import mentions
from app.intake.rejected import Sifted, copy_without
from app.private import private_file
from app.site import Site

_WAIT_SECONDS = 30


def erase(site: Site, patient_id: str) -> dict[str, Any]:
    """Under every id that merges have given them. What may or may not be theirs stays, and is listed."""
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
            messages, to_check = _messages(site, ids)
            kept = store.resources.mentioning(ids)
            resources = ["/".join(one[:2]) for one in kept if mentions.in_resource(site, one).intersection(ids)]
            removed = store.eraser.erase(ids, messages, resources)
            sifted = dict([*_from_uploads(site, ids), *_from_files(site.settings.home / "rejected", ids)])
            removed["rejected_rows"] = sum(one.dropped for one in sifted.values())
            to_check += [place for place, one in sifted.items() if one.unclear]
            if not (any(removed.values()) or to_check):
                raise NotFound("Nothing is stored under that id. Letter case matters.")
            store.audit.note("erased", ids)
    database.forget_old_pages()
    return {"patient_ids": ids, "removed": {name: n for name, n in removed.items() if n}, "to_check": to_check}


def _messages(site: Site, ids: list[str]) -> tuple[list[str], list[str]]:
    """The patient's, and those in which nobody can be made out but which have an id of theirs."""
    store = site.store
    known = (store.messages.get(id) for name in ids for id in store.eraser.messages_about(name))
    theirs, unclear = [], []
    for message in chain(known, store.messages.in_order(patient_ids="[]")):
        if not (about := mentions.in_message(site, message)) and any(name.encode() in message.raw for name in ids):
            unclear.append(f"the message {message.id}")
        if about.isdisjoint(ids):
            continue
        if message.state in ("failed", "waiting") and about.difference(ids):
            raise Conflict(
                f"The message {message.id} was not stored, and may also hold another patient's results. "
                "Replay it, or have those sent again and dismiss it."
            )
        theirs.append(message.id)
    return theirs, unclear


def _from_uploads(site: Site, ids: list[str]) -> Iterator[tuple[str, Sifted]]:
    jobs = site.store.jobs
    for job_id, name in jobs.attachments():
        with TemporaryFile() as rows, TemporaryFile() as others:
            rows.writelines(jobs.attachment(job_id, name))
            if (sifted := copy_without(ids, rows, others)).dropped:
                jobs.attach(job_id, name, others)
        yield f"the rejected rows of the job {job_id}, part {name.removeprefix('rejected')}", sifted


def _from_files(folder: Path, ids: list[str]) -> Iterator[tuple[str, Sifted]]:
    for path in sorted(folder.glob("*.rejected.csv")):
        with path.open("rb") as rows, private_file(shorter := folder / ".erasing") as others:
            sifted = copy_without(ids, rows, others)
        shorter.replace(path) if sifted.dropped else shorter.unlink()
        yield f"{folder.name}/{path.name}", sifted
