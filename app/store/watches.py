"""Where each watched patient stands with each watched model, and the log of their scores."""

from collections.abc import Sequence
from typing import NamedTuple

from app.store.database import Database
from app.store.dialects import overwriting

_BEGUN = "watch "


class Standing(NamedTuple):
    patient_id: str
    watch: str
    scored_at: int
    due_at: int | None = None
    above_since: int | None = None
    alert: str | None = None  # of the episode under way


class Score(NamedTuple):
    model: str
    as_of: int
    patient_id: str
    risk: float | None
    alert: str | None


class WatchStore:
    def __init__(self, database: Database) -> None:
        self._database, self._sql = database, database.dialect

    def of(self, patient_ids: Sequence[str]) -> list[Standing]:
        sql = f"SELECT {', '.join(Standing._fields)} FROM watches WHERE patient_id {self._sql.in_list}"
        return [Standing(*row) for row in self._database.query(sql, self._sql.as_list(patient_ids))]

    def due(self, now: int, limit: int) -> list[str]:
        sql = "SELECT patient_id FROM watches WHERE due_at <= ? ORDER BY due_at LIMIT ?"
        return [patient_id for (patient_id,) in self._database.query(sql, now, limit)]

    def postpone(self, patient_id: str, until: int) -> None:
        self._database.query(
            "UPDATE watches SET due_at = ? WHERE patient_id = ? AND due_at < ?", until, patient_id, until
        )

    def save(self, standings: Sequence[Standing], ended: Sequence[Standing], scores: Sequence[Score]) -> None:
        for one in ended:
            self._database.query("DELETE FROM watches WHERE patient_id = ? AND watch = ?", *one[:2])
        self._database.append(
            "watches", Standing._fields, standings, overwriting(Standing._fields[:2], Standing._fields)
        )
        self._database.append("scores", Score._fields, scores, overwriting(Score._fields[:3], Score._fields))

    def begun(self) -> set[str]:
        names = (name for (name,) in self._database.query("SELECT name FROM flags"))
        return {name.removeprefix(_BEGUN) for name in names if name.startswith(_BEGUN)}

    def begin(self, watch: str, episodes: str, patient_ids: Sequence[str], now: int) -> None:
        """The patients are due now. Episodes under way go on."""
        with self._database.transaction():
            self._database.append("flags", ["name"], [(_BEGUN + watch,)], "DO NOTHING")
            rows = [Standing(patient_id, episodes, now, due_at=now) for patient_id in patient_ids]
            self._database.append("watches", Standing._fields, rows, overwriting(Standing._fields[:2], ["due_at"]))

    def end(self, watch: str) -> None:
        self._database.query("DELETE FROM flags WHERE name = ?", _BEGUN + watch)

    def scores(self, model: str, since: int, until: int) -> list[Score]:
        sql = f"SELECT {', '.join(Score._fields)} FROM scores WHERE model = ? AND as_of BETWEEN ? AND ?"
        return [Score(*row) for row in self._database.query(sql, model, since, until)]
