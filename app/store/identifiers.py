"""Other systems' names for a patient or a FHIR resource."""

from collections.abc import Sequence
from typing import NamedTuple

from app.store.database import Database

_REMEMBERED = 50_000


class Identifier(NamedTuple):
    kind: str
    value: str
    system: str
    target: str


class IdentifierStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: set[Identifier] = set()

    def find(self, kind: str, values: Sequence[str]) -> list[Identifier]:
        dialect = self._database.dialect
        sql = f"SELECT kind, value, system, target FROM identifiers WHERE kind = ? AND value {dialect.in_list}"
        found = [Identifier(*row) for row in self._database.query(sql, kind, dialect.as_list(values))]
        self.remember(found)
        return found

    def remember(self, identifiers: Sequence[Identifier]) -> None:
        if len(self._seen) > _REMEMBERED:
            self._seen = set()
        self._seen.update(identifiers)

    def remembers(self, identifiers: set[Identifier]) -> bool:
        """Whether this process has lately seen them all stored. For kinds that go only with their patient."""
        return identifiers <= self._seen

    def add(self, identifiers: Sequence[Identifier]) -> None:
        self._database.append("identifiers", Identifier._fields, sorted(identifiers), "DO NOTHING")

    def remove(self, identifiers: Sequence[Identifier]) -> None:
        for one in identifiers:
            self._database.query(
                "DELETE FROM identifiers WHERE kind = ? AND value = ? AND system = ? AND target = ?", *one
            )
