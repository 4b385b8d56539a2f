"""The newest version of each FHIR resource as it was sent, for references to it, for reads and for replays."""

from collections.abc import Sequence
from typing import NamedTuple

from app.store.database import Database
from app.store.dialects import overwriting


class Kept(NamedTuple):
    type: str
    id: str
    version: int
    updated_at: int
    patient_id: str | None
    body: str  # empty once it has been deleted
    former: str = ""


_SELECT = f"SELECT {', '.join(Kept._fields)} FROM resources WHERE type = ?"


class ResourceStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, type: str, ids: Sequence[str]) -> list[Kept]:
        dialect = self._database.dialect
        found = self._database.query(f"{_SELECT} AND id {dialect.in_list}", type, dialect.as_list(ids))
        return [Kept(*row) for row in found]

    def keep(self, resources: Sequence[Kept]) -> None:
        self._database.append("resources", Kept._fields, sorted(resources), overwriting(["type", "id"], Kept._fields))
