"""The log of every prediction, kept as it was returned."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from app.store.audit import Audit, audit_entries
from app.store.database import Database
from app.store.dialects import Insertion
from app.store.schema import predictions
from app.timeline import clock

WATCH = "watch/"  # no key has a slash in its name
SILENT_WATCH = f"{WATCH}silent"


class Logged(NamedTuple):
    id: str
    made_at: int
    asked_by: str
    model: str
    version: int
    patient_id: str | None
    as_of: int
    body: str


class PredictionLog:
    def __init__(self, database: Database, audit: Audit) -> None:
        self._database, self._audit = database, audit

    def append(self, entries: Sequence[Logged]) -> None:
        asked = ((one.asked_by, one.patient_id) for one in entries if not one.asked_by.startswith(WATCH))
        noted = audit_entries("asked for a prediction", asked)
        self._database.append_all([noted, Insertion(predictions.name, Logged._fields, entries)])

    def moments(self, model: str, since: int, until: int, limit: int) -> set[tuple[str, int]]:
        """The patients and moments in a period that any version was most lately asked about."""
        own = predictions.c
        query = sa.select(own.patient_id, own.as_of).filter_by(model=model)
        query = query.where(own.patient_id.is_not(None), own.as_of.between(since, until))
        with self._database.connect() as connection:
            return {(name, when) for name, when in connection.execute(query.order_by(own.id.desc()).limit(limit))}

    def newest(
        self, limit: int, before: str | None = None, silent_too: bool = False, **equal: str | None
    ) -> list[dict[str, Any]]:
        query = sa.select(predictions).filter_by(**{name: value for name, value in equal.items() if value})
        query = query.where(predictions.c.id < before) if before else query
        query = query if silent_too else query.where(predictions.c.asked_by != SILENT_WATCH)
        with self._database.connect() as connection:
            rows = connection.execute(query.order_by(predictions.c.id.desc()).limit(limit)).all()
        self._audit.listed("predictions", (row.patient_id for row in rows))
        return [orjson.loads(row.body) | {"made_at": clock.iso(row.made_at), "asked_by": row.asked_by} for row in rows]
