"""What has changed and has not been looked at yet. A change commits with its records, so none is lost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson

from app.kernels import Array
from app.store.database import Database
from app.store.ids import new_id
from app.timeline.clock import DAY, FOREVER
from app.timeline.codebook import Codebook
from app.timeline.records import Records

FRESH = DAY  # also how far ahead a sender's clock may be
RECENT = 7 * DAY


class Change(NamedTuple):
    patient_id: str
    arrived_at: int
    listed: list[int] = []  # times of results that belong on the worklist
    touched: list[int] = []  # times of results that may be on it already
    alerting: list[int] = []  # times of results that are news
    fresh: bool = False  # whether any of its records is news
    revised: bool = False
    heir: str | None = None  # who has their results now, after a merge or its undoing
    id: str = ""


def is_recent(time: Array, now: int) -> Array:
    return (time >= now - RECENT) & (time <= now + FRESH)


def changes_to(records: Records, replaced: Array, codebook: Codebook, now: int, reported: bool) -> list[Change]:
    """Old history that was not `reported`, and that revises nothing, makes no change."""
    added = records.rows
    recent, ended = is_recent(added["time"], now), np.abs(added["end"] - now) <= FRESH
    wanted = recent | ended | (added["replaced_at"] != FOREVER) | reported
    fresh, is_lab = ended | (recent & (added["known_at"] >= now - FRESH)), codebook.is_lab
    found: dict[int, Change] = {}

    def change(patient: int) -> Change:
        return found.get(patient) or Change(records.patient_ids[patient], now, [], [], [])

    columns = added["patient"], added["time"], is_lab[added["term"]], recent | reported, fresh
    for patient, time, result, listed, news in set(zip(*(column[wanted].tolist() for column in columns), strict=True)):
        own = found[patient] = change(patient)._replace(fresh=True) if news else change(patient)
        for times, belongs in ((own.listed, listed), (own.touched, True), (own.alerting, news)):
            if result and belongs:
                times.append(time)
    for patient, time, term in set(replaced[["patient", "time", "term"]].tolist()) if len(replaced) else ():
        own = found[patient] = change(patient)._replace(revised=True)
        if is_lab[term]:
            own.touched.append(time)
    if reported and (born := added["term"] == codebook.facts.get("birth_date", -1)).any():  # a child has other limits
        found |= {patient: change(patient)._replace(revised=True) for patient in added["patient"][born].tolist()}
    return list(found.values())


class ChangeQueue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, changes: Sequence[Change]) -> None:
        rows = [
            (new_id(), one.patient_id, one.arrived_at, one.arrived_at, orjson.dumps(one[2:-1]).decode())
            for one in changes
        ]
        self._database.append("changes", ("id", "patient_id", "arrived_at", "due_at", "body"), rows)

    def due(self, now: int, limit: int) -> list[Change]:
        sql = "SELECT id, patient_id, arrived_at, body FROM changes WHERE due_at <= ? ORDER BY due_at LIMIT ?"
        return [
            Change(patient_id, arrived_at, *orjson.loads(body))._replace(id=id)
            for id, patient_id, arrived_at, body in self._database.query(sql, now, limit)
        ]

    def finish(self, changes: Sequence[Change]) -> None:
        self._on("DELETE FROM changes", changes)

    def postpone(self, changes: Sequence[Change], until: int) -> None:
        self._on("UPDATE changes SET due_at = ?", changes, until)

    def backlog(self) -> tuple[int, int | None]:
        """How many wait, and when the oldest arrived."""
        [(count, oldest)] = self._database.query("SELECT count(*), min(arrived_at) FROM changes")
        return count, oldest

    def _on(self, sql: str, changes: Sequence[Change], *parameters: int) -> None:
        if changes:
            dialect = self._database.dialect
            ids = dialect.as_list([one.id for one in changes])
            self._database.query(f"{sql} WHERE id {dialect.in_list}", *parameters, ids)
