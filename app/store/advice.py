"""The CDS Hooks cards that were shown, what clinicians did with them, and the tokens that have been used."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from app.store.audit import Audit
from app.store.database import Database
from app.timeline import clock


class Advice(NamedTuple):
    card: str
    service: str
    patient_id: str
    about: str
    made_at: int


class Feedback(NamedTuple):
    id: str
    card: str
    outcome: str
    at: int
    reason: str | None
    comment: str | None
    sent_by: str


class AdviceStore:
    def __init__(self, database: Database, audit: Audit) -> None:
        self._database, self._audit = database, audit

    def shown(self, cards: Sequence[Advice]) -> None:
        self._database.append("advice", Advice._fields, cards)

    def add_feedback(self, feedback: Sequence[Feedback]) -> None:
        self._database.append("feedback", Feedback._fields, feedback)

    def feedback(self, limit: int, before: str | None) -> list[dict[str, Any]]:
        names = (*Feedback._fields, "service", "patient_id", "about")
        columns = ", ".join(f'"{name}"' for name in names)
        sql = f"SELECT {columns} FROM feedback LEFT JOIN advice USING (card) WHERE id < ? ORDER BY id DESC LIMIT ?"
        found = [dict(zip(names, row, strict=True)) for row in self._database.query(sql, before or "g", limit)]
        self._audit.listed("feedback", (one["patient_id"] for one in found))
        return [one | {"at": clock.iso(one["at"])} for one in found]

    def spend_token(self, issuer: str, jti: str, expires_at: int) -> bool:
        """False if it has been used before."""
        with self._database.transaction():
            self._database.query("DELETE FROM tokens WHERE expires_at < ?", clock.now())
            sql = "INSERT INTO tokens (issuer, jti, expires_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
            return bool(self._database.query(sql, issuer, jti, expires_at))
