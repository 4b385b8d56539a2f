"""Alerts. A silent one is what a silently watched model would have raised."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import orjson

from app.errors import NotFound
from app.store.audit import Audit
from app.store.database import Database
from app.timeline import clock

AlertState = Literal["open", "acknowledged", "withdrawn"]


class Alert(NamedTuple):
    id: str
    patient_id: str
    ward: str | None
    model: str | None
    silent: bool
    cause: str
    as_of: int
    state: AlertState
    body: str

    def shown(self) -> dict[str, Any]:
        head = {"id": self.id, "kind": "model" if self.model else "critical", "state": self.state}
        head |= {"patient_id": self.patient_id, "as_of": clock.iso(self.as_of)}
        return head | {"ward": self.ward, "model": self.model, "silent": bool(self.silent), **orjson.loads(self.body)}


class AlertStore:
    def __init__(self, database: Database, audit: Audit) -> None:
        self._database, self._sql, self._audit = database, database.dialect, audit

    def add(self, alerts: Sequence[Alert]) -> None:
        self._database.append("alerts", Alert._fields, alerts)

    def standing(self, patient_ids: Sequence[str]) -> list[Alert]:
        return self._select(f"patient_id {self._sql.in_list} AND state <> 'withdrawn'", self._sql.as_list(patient_ids))

    def get(self, id: str, lock: str = "") -> Alert:
        if not (found := self._select(f"id = ? {lock}", id)):
            raise NotFound("There is no alert with that id.")
        return found[0]

    def newest(self, limit: int, before: str | None, silent: bool = False, **equal: str | None) -> list[Alert]:
        given = {name: value for name, value in equal.items() if value}
        model = given.pop("model", "")
        where = "".join(f" AND {name} = ?" for name in given)
        prefix = model if "@" in model or not model else f"{model}@"
        where += " AND model = ?" if "@" in model else f" AND substr(model, 1, {len(prefix)}) = ?" if model else ""
        parameters = before or "g", silent, *given.values(), *filter(None, [prefix]), limit
        found = self._select(f"id < ? AND silent = ?{where} ORDER BY id DESC LIMIT ?", *parameters)
        self._audit.listed("alerts", (alert.patient_id for alert in found))
        return found

    def move(self, id: str, state: AlertState, details: dict[str, Any]) -> Alert | None:
        """Forwards only. None if it was there, or further on, already."""
        with self._database.transaction():
            alert = self.get(id, self._sql.for_update)
            if alert.state in (state, "withdrawn"):
                return None
            body = orjson.dumps(orjson.loads(alert.body) | {state: details}).decode()
            self._database.query("UPDATE alerts SET state = ?, body = ? WHERE id = ?", state, body, id)
        return alert._replace(state=state, body=body)

    def follow(self, wards: Sequence[tuple[str, str]]) -> None:
        """Each alert to the ward that its patient has moved to."""
        for id, ward in wards:
            self._database.query("UPDATE alerts SET ward = ? WHERE id = ?", ward, id)

    def reassign(self, heirs: dict[str, str]) -> None:
        for id, patient_id in heirs.items():
            self._database.query("UPDATE alerts SET patient_id = ? WHERE id = ?", patient_id, id)

    def open_count(self) -> int:
        return self._database.query("SELECT count(*) FROM alerts WHERE state = 'open' AND NOT silent")[0][0]

    def _select(self, where: str, *parameters: Any) -> list[Alert]:
        sql = f"SELECT {', '.join(Alert._fields)} FROM alerts WHERE {where}"
        return [Alert(*row) for row in self._database.query(sql, *parameters)]
