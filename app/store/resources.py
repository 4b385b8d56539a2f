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

    def mentioning(self, patient_ids: Sequence[str]) -> list[Kept]:
        """The patients' own, and each Specimen that may be theirs."""
        dialect, select = self._database.dialect, _SELECT.removesuffix("type = ?")
        own = self._database.query(f"{select} patient_id {dialect.in_list}", dialect.as_list(patient_ids))
        for name in {*patient_ids, *(id for type, id, *_ in own if type == "Patient")}:
            own += self._database.query(f"{_SELECT} AND replace(body, ?, '') <> body", "Specimen", name)
        return [Kept(*row) for row in set(own)]

    def still_at(self, versions: dict[tuple[str, str], int | None]) -> bool:
        """Whether each, by type and id, has that version or is absent. Until the transaction ends, that holds."""
        dialect, stored = self._database.dialect, dict[tuple[str, str], int]()
        with self._database.connect() as connection:
            dialect.lock(connection, "resources")
        for type in {type for type, _ in versions}:
            ids = dialect.as_list([id for own, id in versions if own == type])
            sql = f"SELECT id, version FROM resources WHERE type = ? AND id {dialect.in_list}"
            stored |= {(type, id): version for id, version in self._database.query(sql, type, ids)}
        return all(stored.get(key) == version for key, version in versions.items())

    def keep(self, resources: Sequence[Kept]) -> None:
        self._database.append("resources", Kept._fields, sorted(resources), overwriting(["type", "id"], Kept._fields))
