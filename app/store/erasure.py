"""Removing patients from every table but the audit trail."""

from collections.abc import Sequence

import orjson

from app.store.database import Database

_AWAITING = "kind = 'awaits' AND system || '/' || target"
# What depends on another table's rows goes before them. `{}` stands for the test against the patients' ids.
_WHERE = {
    "records": "patient IN (SELECT number FROM patients WHERE patient_id {})",
    "reviews": "entry IN (SELECT id FROM worklist WHERE patient_id {})",
    "outbox": "alert IN (SELECT id FROM alerts WHERE patient_id {})",
    "feedback": "card IN (SELECT card FROM advice WHERE patient_id {})",
    "identifiers": "kind = 'hl7' AND target {}",
    "merges": "retired {}",
    "redirected": "retired {}",
    **dict.fromkeys(("predictions", "worklist", "alerts", "advice", "scores", "watches", "changes"), "patient_id {}"),
    **dict.fromkeys(("training_patients", "patients"), "patient_id {}"),
}


class Eraser:
    def __init__(self, database: Database) -> None:
        self._database, self._sql = database, database.dialect

    def lock(self, patient_ids: Sequence[str]) -> None:
        sql = f"SELECT 1 FROM patients WHERE patient_id {self._sql.in_list} ORDER BY number {self._sql.for_update}"
        self._database.query(sql, self._sql.as_list(patient_ids))

    def messages_about(self, patient_id: str) -> list[str]:
        """Of those whose patients are known."""
        sql = "SELECT id, patient_ids FROM messages WHERE replace(patient_ids, ?, '') <> patient_ids"
        found = self._database.query(sql, orjson.dumps(patient_id).decode())
        return [id for id, named in found if patient_id in orjson.loads(named)]

    def erase(self, patient_ids: Sequence[str], messages: Sequence[str], resources: Sequence[str]) -> dict[str, int]:
        """How many rows each table has lost. A resource is given as TYPE/ID."""
        removed = {table: self._delete(table, where, patient_ids) for table, where in _WHERE.items()}
        removed["messages"] = self._delete("messages", "id {}", messages)
        removed["resources"] = self._delete("resources", "type || '/' || id {}", resources)
        for named in ("kind || '/' || target", _AWAITING):
            removed["identifiers"] += self._delete("identifiers", named + " {}", resources)
        # A search's patterns know its patients by their place, which therefore stays.
        sql = (
            f"UPDATE search_patients SET patient_id = '', as_of = 0, label = NULL WHERE patient_id {self._sql.in_list}"
        )
        removed["search_patients"] = len(self._database.query(f"{sql} RETURNING 1", self._sql.as_list(patient_ids)))
        return removed

    def _delete(self, table: str, where: str, values: Sequence[str]) -> int:
        sql = f"DELETE FROM {table} WHERE {where.format(self._sql.in_list)} RETURNING 1"
        return len(self._database.query(sql, self._sql.as_list(values))) if values else 0
