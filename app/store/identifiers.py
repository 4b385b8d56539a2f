"""Other systems' names for a patient or a FHIR resource."""

from collections.abc import Sequence
from typing import NamedTuple

from app.store.database import Database


class Identifier(NamedTuple):
    kind: str
    value: str
    system: str
    target: str


class IdentifierStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, kind: str, values: Sequence[str]) -> list[Identifier]:
        dialect = self._database.dialect
        sql = f"SELECT kind, value, system, target FROM identifiers WHERE kind = ? AND value {dialect.in_list}"
        return [Identifier(*row) for row in self._database.query(sql, kind, dialect.as_list(values))]

    def add(self, identifiers: Sequence[Identifier]) -> None:
        self._database.append("identifiers", Identifier._fields, sorted(identifiers), "DO NOTHING")

    def remove(self, identifiers: Sequence[Identifier]) -> None:
        for one in identifiers:
            self._database.query(
                "DELETE FROM identifiers WHERE kind = ? AND value = ? AND system = ? AND target = ?", *one
            )
