"""The worklist: one entry for each patient's results of one collection time, and its reviews."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from app.errors import Conflict, InvalidInput, NotFound
from app.store.audit import Audit
from app.store.database import Database
from app.store.dialects import overwriting
from app.timeline import clock


class Entry(NamedTuple):
    id: str
    patient_id: str
    time: int
    ward: str | None
    level: str
    rank: float
    ranked_by: str
    revision: int  # goes up when there is something new to read
    reviewed: int
    listed_at: int
    body: str

    @property
    def is_open(self) -> bool:
        return self.reviewed < self.revision

    @property
    def cursor(self) -> str:
        return f"{self.rank!r}_{self.time}_{self.id}"


_COLUMNS = ", ".join(f'"{name}"' for name in Entry._fields)
_NEWEST, _REVIEWED_COUNTED = "ORDER BY time DESC, id DESC", 10_000
# Only a review writes `reviewed`, so that rescoring cannot undo one.
_RESCORED = overwriting(["id"], [name for name in Entry._fields if name != "reviewed"])


class WorklistStore:
    def __init__(self, database: Database, audit: Audit) -> None:
        self._database, self._sql, self._audit = database, database.dialect, audit

    def of(self, patient_ids: Sequence[str], times: Sequence[int] = (), since: int = clock.FOREVER) -> list[Entry]:
        """The patients' open entries, and their reviewed ones at `times` or `since` one."""
        where = f"patient_id {self._sql.in_list} AND (reviewed < revision OR time {self._sql.in_list} OR time >= ?)"
        return self._select(where, self._sql.as_list(patient_ids), self._sql.as_list(list(times) or [0]), since)

    def save(self, entries: Sequence[Entry], removed: Sequence[str]) -> None:
        self._database.append("worklist", Entry._fields, entries, _RESCORED)
        if removed:
            sql = f"DELETE FROM worklist WHERE id {self._sql.in_list} AND reviewed = 0"
            self._database.query(sql, self._sql.as_list(removed))

    def ranked_otherwise(self, ranked_by: str) -> list[tuple[str, int]]:
        sql = "SELECT patient_id, time FROM worklist WHERE reviewed < revision AND ranked_by <> ?"
        return self._database.query(sql, ranked_by)

    def page(self, limit: int, after: str | None, reviewed: bool = False, **equal: str | None) -> list[Entry]:
        """Open entries by rank, and reviewed ones newest first."""
        where, parameters = _matching(reviewed, equal)
        if after:
            try:
                rank, time, id = after.split("_")
                parameters += [float(rank), max(min(int(time), clock.FOREVER), clock.DAWN), id][reviewed:]
            except ValueError:
                raise InvalidInput("cursor: is not the `next` of a page of the worklist") from None
            where += " AND (time, id) < (?, ?)" if reviewed else ' AND ("rank", time, id) > (?, ?, ?)'
        order = _NEWEST if reviewed else 'ORDER BY "rank", time, id'
        return self._select(f"{where} {order} LIMIT ?", *parameters, limit)

    def counts(self, reviewed: bool = False, **equal: str | None) -> dict[str, int]:
        """By level. Reviewed entries only ever grow, so only the newest of them count."""
        where, parameters = _matching(reviewed, equal)
        # With no limit, PostgreSQL takes a third of all entries to be open, and spends 10 ms starting parallel workers.
        limit = f"{_NEWEST} LIMIT {_REVIEWED_COUNTED}" if reviewed else f"LIMIT {2**31 - 1}"
        own = f"SELECT level FROM worklist WHERE {where} {limit}"
        return dict(self._database.query(f"SELECT level, count(*) FROM ({own}) AS own GROUP BY 1", *parameters))

    def wards(self) -> list[str]:
        sql = "SELECT DISTINCT ward FROM worklist WHERE reviewed < revision AND ward IS NOT NULL ORDER BY 1"
        return [ward for (ward,) in self._database.query(sql)]

    def get(self, id: str) -> Entry:
        if not (found := self._select("id = ?", id)):
            raise NotFound("There is no worklist entry with that id. One whose results were retracted is removed.")
        return found[0]

    def review(self, id: str, revision: int | None, key: str, by: str | None, note: str | None) -> None:
        """A review covers only the revision that was read. The first review of a revision stands."""
        with self._database.transaction():
            self._database.query(f"SELECT 1 FROM worklist WHERE id = ? {self._sql.for_update}", id)
            entry = self.get(id)
            if revision is None and entry.revision > entry.reviewed + 1:
                raise Conflict("Its results have changed since it was listed. Send the `revision` that was read.")
            if revision not in (None, entry.revision):
                raise Conflict("Its results have changed since that revision. Read it again.")
            if entry.is_open:
                self._database.query("UPDATE worklist SET reviewed = revision WHERE id = ?", id)
                row = id, entry.revision, clock.now(), key, by or key, note
                self._database.append("reviews", ("entry", "revision", "at", "key", "by", "note"), [row])
                self._audit.note("reviewed results", [entry.patient_id])

    def shown(self, entries: Sequence[Entry]) -> list[dict[str, Any]]:
        self._audit.listed("the worklist", (entry.patient_id for entry in entries))
        reviews: dict[str, list[dict[str, Any]]] = {}
        if ids := [entry.id for entry in entries if entry.reviewed]:
            sql = f'SELECT entry, revision, "at", "key", "by", note FROM reviews WHERE entry {self._sql.in_list}'
            for entry, revision, at, key, by, note in sorted(self._database.query(sql, self._sql.as_list(ids))):
                review = {"revision": revision, "at": clock.iso(at), "by": by, "key": key, "note": note}
                reviews.setdefault(entry, []).append(review)
        return [
            {
                "id": entry.id,
                "revision": entry.revision,
                "state": "open" if entry.is_open else "reviewed",
                "patient_id": entry.patient_id,
                "ward": entry.ward,
                "time": clock.iso(entry.time),
                "listed_at": clock.iso(entry.listed_at),
                "level": entry.level,
                **{name: part for name, part in orjson.loads(entry.body).items() if name != "digest"},
                "reviews": reviews.get(entry.id, []),
            }
            for entry in entries
        ]

    def _select(self, where: str, *parameters: Any) -> list[Entry]:
        return [
            Entry(*row) for row in self._database.query(f"SELECT {_COLUMNS} FROM worklist WHERE {where}", *parameters)
        ]


def _matching(reviewed: bool, equal: dict[str, str | None]) -> tuple[str, list[Any]]:
    given = {name: value for name, value in equal.items() if value}
    conditions = ["reviewed = revision" if reviewed else "reviewed < revision", *(f"{name} = ?" for name in given)]
    return " AND ".join(conditions), list(given.values())
