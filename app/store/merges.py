"""Merging patients. The survivor gets copies, and the retired id keeps its own rows, so a merge can be undone."""

from dataclasses import replace
from typing import Any

import numpy as np

from app.errors import Conflict, NotFound
from app.store.changes import Change, ChangeQueue
from app.store.database import Database
from app.store.records import RecordStore
from app.store.worklist import WorklistStore
from app.timeline import clock
from app.timeline.records import PATIENTS, Records

_COLUMNS = ("retired", "survivor", "first_seq", "stop_seq", "merged_at")


class MergeStore:
    def __init__(self, database: Database, records: RecordStore, changes: ChangeQueue, worklist: WorklistStore) -> None:
        self._database, self._records, self._changes, self._worklist = database, records, changes, worklist

    def survivors(self, patient_ids: list[str]) -> dict[str, str]:
        """For those that have been merged."""
        dialect = self._database.dialect
        sql = f"SELECT patient_id, survivor FROM patients WHERE patient_id {dialect.in_list} AND survivor IS NOT NULL"
        return dict(self._database.query(sql, dialect.as_list(patient_ids)))

    def merge(self, retired: str, survivor: str) -> None:
        """Either id may be new. Ids that are one patient already stay as they are."""
        with self._database.transaction() as connection:
            self._database.dialect.lock(connection, "merges")
            ends = self.survivors([retired, survivor])
            survivor = ends.get(survivor, survivor)
            if ends.get(retired, retired) == survivor:
                return
            if retired in ends:
                raise Conflict("The retired id was merged into another patient before. Undo that merge first.")
            theirs, ours = self._records.versions(retired), self._records.versions(survivor)
            added = self._records.write(_to_copy(theirs, ours).renamed({retired: survivor})).added
            first, now = int(added.rows["seq"].min()) if len(added) else 0, clock.now()
            self._database.append("merges", _COLUMNS, [(retired, survivor, first, first + len(added), now)])
            sql = "UPDATE patients SET survivor = ? WHERE patient_id = ? OR survivor = ?"
            self._database.query(sql, survivor, retired, retired)
            self._rescore(retired, survivor, now)

    def undo(self, retired: str) -> None:
        """The copies go, and their later corrections go back with them. Newer records stay with the survivor."""
        with self._database.transaction() as connection:
            self._database.dialect.lock(connection, "merges")
            sql = "DELETE FROM merges WHERE retired = ? RETURNING survivor, first_seq, stop_seq"
            if not (found := self._database.query(sql, retired)):
                raise NotFound("No patient with that id has been merged.")
            [(survivor, first, stop)] = found
            if self.survivors([survivor]):
                raise Conflict("The survivor has been merged since. Undo that merge first.")
            ours = self._records.versions(survivor)
            copies = ours.take(np.flatnonzero((ours.rows["record"] >= first) & (ours.rows["record"] < stop)))
            whose = "(SELECT number FROM patients WHERE patient_id = ?)"
            sql = f"DELETE FROM records WHERE patient = {whose} AND record >= ? AND record < ?"
            self._database.query(sql, survivor, first, stop)
            self._database.query("UPDATE patients SET survivor = NULL WHERE patient_id = ?", retired)
            self._database.query(
                "WITH RECURSIVE tail (id) AS (SELECT retired FROM merges WHERE survivor = ?"
                " UNION SELECT retired FROM merges JOIN tail ON survivor = id)"
                " UPDATE patients SET survivor = ? WHERE patient_id IN (SELECT id FROM tail)",
                *(retired, retired),
            )
            later = copies.take(np.flatnonzero(copies.rows["seq"] >= stop))
            ids = np.array([name and name.removeprefix(f"{retired}/") for name in later.text("id")], object)
            self._records.write(_as_arriving(later, ids).renamed({survivor: retired}))
            self._rescore(survivor, retired, clock.now(), copies.rows["time"].tolist())

    def listed(self, limit: int, after: str | None) -> list[dict[str, Any]]:
        sql = "SELECT retired, survivor, merged_at FROM merges WHERE retired > ? ORDER BY retired LIMIT ?"
        return [
            {"retired": retired, "survivor": survivor, "merged_at": clock.iso(when)}
            for retired, survivor, when in self._database.query(sql, after or "", limit)
        ]

    def _rescore(self, giver: str, taker: str, now: int, taken: list[int] | None = None) -> None:
        """Results that waited for a review under one id wait under the other, and raise their alerts there."""
        waiting = [entry.time for entry in self._worklist.of([giver]) if entry.is_open]
        news = [time for time in waiting if time >= now - clock.DAY]
        self._changes.add(
            [
                Change(giver, now, touched=sorted(set(taken or waiting)), revised=True),
                Change(taker, now, listed=waiting, touched=waiting, alerting=news, fresh=bool(news), revised=True),
            ]
        )


def _as_arriving(records: Records, ids: np.ndarray) -> Records:
    records = records.take(np.arange(len(records)))
    records.rows["replaced_at"] = clock.FOREVER
    return replace(records, texts=records.texts | {"id": ids})


def _to_copy(theirs: Records, ours: Records) -> Records:
    """The survivor's own facts stand. An id that names another record of theirs gets the retired id in front."""

    def named(records: Records) -> list[tuple[tuple[str, str], tuple[str, int]]]:
        rows = zip(records.text("id"), records.rows["term"].tolist(), records.rows["time"].tolist(), strict=True)
        return [((records.terms[term].table, name), (records.terms[term].code, time)) for name, term, time in rows]

    own, other = set(named(ours)), named(theirs)
    taken = {name for name, _ in own if name[1]}
    clashing = taken - {name for name, about in other if (name, about) in own}
    ids = [f"{theirs.patient_ids[0]}/{name[1]}" if name in clashing else name[1] for name, _ in other]
    kept = [place for place, (name, _) in enumerate(other) if name[0] != PATIENTS or name not in taken]
    return _as_arriving(theirs, np.array(ids, object)).take(np.array(kept, "i8"))
