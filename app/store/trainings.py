"""Whom each model learned from, so that it is never evaluated on them. The registry may hold no identifiers."""

from collections.abc import Sequence

import sqlalchemy as sa

from app.store.database import Database
from app.store.schema import training_patients

_ROWS_A_WRITE = 20_000


class TrainingStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, training: str, patient_ids: Sequence[str]) -> None:
        """In short transactions; the model is published only once they are all done."""
        with self._database.transaction() as connection:
            connection.execute(training_patients.delete().filter_by(training=training))
        for start in range(0, len(patient_ids), _ROWS_A_WRITE):
            rows = [(training, name) for name in patient_ids[start : start + _ROWS_A_WRITE]]
            self._database.append(training_patients.name, ("training", "patient_id"), rows)

    def patients(self, training: str) -> frozenset[str] | None:
        """Under every id that merges have given them. None for a model that was trained on another database."""
        with self._database.connect() as connection:
            query = sa.select(training_patients.c.patient_id).filter_by(training=training)
            learned = frozenset(connection.scalars(query))
        merged = self._database.query("SELECT patient_id, survivor FROM patients WHERE survivor IS NOT NULL")
        learned |= {survivor for retired, survivor in merged if retired in learned}
        return learned | {retired for retired, survivor in merged if survivor in learned} or None
