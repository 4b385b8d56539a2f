"""Webhook calls that are still to be made. Each commits with its alert, and stays until it has been taken."""

from collections.abc import Sequence
from typing import NamedTuple

from app.store.database import Database


class Delivery(NamedTuple):
    id: str
    webhook: str
    alert: str
    created_at: int
    due_at: int
    attempts: int
    error: str | None
    body: str


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, deliveries: Sequence[Delivery]) -> None:
        self._database.append("outbox", Delivery._fields, deliveries)

    def due(self, webhook: str, now: int, limit: int) -> list[Delivery]:
        """News of an alert waits for the news before it."""
        earlier = (
            "SELECT 1 FROM outbox AS o WHERE o.alert = outbox.alert AND o.webhook = outbox.webhook AND o.id < outbox.id"
        )
        where = f"webhook = ? AND due_at <= ? AND NOT EXISTS ({earlier}) ORDER BY due_at, id LIMIT ?"
        sql = f"SELECT {', '.join(Delivery._fields)} FROM outbox WHERE {where}"
        return [Delivery(*row) for row in self._database.query(sql, webhook, now, limit)]

    def delivered(self, delivery: Delivery) -> None:
        self._database.query("DELETE FROM outbox WHERE id = ? AND webhook = ?", *delivery[:2])

    def failed(self, delivery: Delivery, error: str, retry_at: int) -> None:
        sql = "UPDATE outbox SET attempts = attempts + 1, error = ?, due_at = ? WHERE id = ? AND webhook = ?"
        self._database.query(sql, error, retry_at, *delivery[:2])

    def waiting(self) -> dict[str, tuple[int, int, str | None]]:
        """By webhook: how many, since when, and an error."""
        sql = "SELECT webhook, count(*), min(created_at), max(error) FROM outbox GROUP BY 1"
        return {row[0]: row[1:] for row in self._database.query(sql)}
