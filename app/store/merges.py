"""Merging patients. The survivor gets copies, and the retired id keeps its own rows, so a merge can be undone."""

from dataclasses import replace
from typing import Any

import numpy as np

from app.errors import Conflict, NotFound
from app.store.audit import Audit
from app.store.changes import Change, ChangeQueue
from app.store.database import Database
from app.store.records import RecordStore
from app.timeline import clock
from app.timeline.records import PATIENTS, Records


class MergeStore:
    def __init__(self, database: Database, records: RecordStore, changes: ChangeQueue, audit: Audit) -> None:
        self._database, self._records, self._changes, self._audit = database, records, changes, audit

    def survivors(self, patient_ids: list[str]) -> dict[str, str]:
        """For those that have been merged."""
        dialect = self._database.dialect
        sql = f"SELECT patient_id, survivor FROM patients WHERE patient_id {dialect.in_list} AND survivor IS NOT NULL"
        return dict(self._database.query(sql, dialect.as_list(patient_ids)))

    def survivor(self, patient_id: str) -> str:
        return self.survivors([patient_id]).get(patient_id, patient_id)

    def all_ids(self, patient_id: str) -> list[str]:
        """That are this person's, the surviving one first."""
        survivor = self.survivor(patient_id)
        sql = "SELECT retired FROM merges JOIN patients ON patient_id = retired WHERE patients.survivor = ? ORDER BY 1"
        return [survivor, *(name for (name,) in self._database.query(sql, survivor))]

    def merge(self, retired: str, survivor: str) -> None:
        """Either id may be new. A merge that reverses an earlier one takes its place."""
        with self._database.transaction() as connection:
            self._database.dialect.lock(connection, "merges")
            ends = self.survivors([retired, survivor])
            sql = "SELECT 1 FROM merges WHERE retired = ? AND survivor = ?"
            if ends.get(survivor) == retired and self._database.query(sql, survivor, retired):
                self.undo(survivor)
                ends = {}
            survivor = ends.get(survivor, survivor)
            if ends.get(retired, retired) == survivor:
                return
            if retired in ends:
                raise Conflict("The retired id was merged into another patient before. Undo that merge first.")
            copies, now = _to_copy(self._records.versions(retired), self._records.versions(survivor)), clock.now()
            self._database.append("merges", ("retired", "survivor", "merged_at"), [(retired, survivor, now)])
            sql = "UPDATE patients SET survivor = ? WHERE patient_id = ? OR survivor = ?"
            self._database.query(sql, survivor, retired, retired)
            self._records.copy(copies)
            self._changes.add([Change(retired, now, heir=survivor)])
            self._audit.merged(retired, survivor)

    def undo(self, retired: str) -> None:
        """What came under the retired id, before the merge or since, goes back to it with its corrections."""
        database, dialect = self._database, self._database.dialect
        with database.transaction() as connection:
            dialect.lock(connection, "merges")
            if not (found := database.query("DELETE FROM merges WHERE retired = ? RETURNING survivor", retired)):
                raise NotFound("No patient with that id has been merged.")
            [(survivor,)] = found
            if self.survivors([survivor]):
                raise Conflict("The survivor has been merged since. Undo that merge first.")
            ours, times = self._records.versions(survivor), set[int]()
            database.query("UPDATE patients SET survivor = NULL WHERE patient_id = ?", retired)
            earlier = database.query(
                "WITH RECURSIVE tail (id) AS (SELECT retired FROM merges WHERE survivor = ?"
                " UNION SELECT retired FROM merges JOIN tail ON survivor = id)"
                " UPDATE patients SET survivor = ? WHERE patient_id IN (SELECT id FROM tail) RETURNING patient_id",
                *(retired, retired),
            )
            for name in (retired, *(name for (name,) in earlier)):
                sql = "DELETE FROM redirected WHERE retired = ? AND survivor = ? RETURNING record"
                if not (taken := [record for (record,) in database.query(sql, name, survivor)]):
                    continue
                whose = "(SELECT number FROM patients WHERE patient_id = ?)"
                sql = f"DELETE FROM records WHERE patient = {whose} AND record {dialect.in_list}"
                database.query(sql, survivor, dialect.as_list(taken))
                theirs = ours.take(np.flatnonzero(np.isin(ours.rows["record"], taken)))
                ids = np.array([id and id.removeprefix(f"{retired}/") for id in theirs.text("id")], object)
                self._records.copy(_as_arriving(theirs, ids).renamed({survivor: name}))
                times.update(theirs.rows["time"].tolist())
            self._changes.add([Change(survivor, clock.now(), touched=sorted(times), revised=True, heir=retired)])
            self._audit.note("undid a merge", [retired, survivor])

    def listed(self, limit: int, after: str | None) -> list[dict[str, Any]]:
        sql = "SELECT retired, survivor, merged_at FROM merges WHERE retired > ? ORDER BY retired LIMIT ?"
        found = self._database.query(sql, after or "", limit)
        self._audit.listed("merges", (name for row in found for name in row[:2]))
        return [
            {"retired": retired, "survivor": survivor, "merged_at": clock.iso(when)}
            for retired, survivor, when in found
        ]


def _as_arriving(records: Records, ids: np.ndarray) -> Records:
    records = records.take(np.arange(len(records)))
    records.rows["replaced_at"] = clock.FOREVER
    return replace(records, texts=records.texts | {"id": ids})


def _to_copy(theirs: Records, ours: Records) -> Records:
    """Nothing of the survivor's is changed. Where both use an id, the copy gets the retired id in front.

    Such a copy is left out if it is a fact about the patient, is retracted, or is the survivor's record again.
    """

    def names(records: Records) -> list[tuple[str, str | None]]:
        return [
            (records.terms[term].table, id) for term, id in zip(records.rows["term"], records.text("id"), strict=True)
        ]

    def current(records: Records) -> dict[tuple[str, str | None], tuple[Any, ...] | None]:
        rows, texts = records.rows[["term", "time", "value", "replaced_at", "retracted"]].tolist(), records.text("text")
        return {
            name: None if retracted else (records.terms[term].code, time, str(value), text)
            for name, (term, time, value, replaced_at, retracted), text in zip(names(records), rows, texts, strict=True)
            if name[1] and replaced_at == clock.FOREVER
        }

    own, other = current(ours), current(theirs)
    needless = {name for name in own.keys() & other.keys() if name[0] == PATIENTS or other[name] in (None, own[name])}
    ids = [f"{theirs.patient_ids[0]}/{name[1]}" if name in own else name[1] for name in names(theirs)]
    kept = [place for place, name in enumerate(names(theirs)) if name not in needless]
    return _as_arriving(theirs, np.array(ids, object)).take(np.array(kept, "i8"))
