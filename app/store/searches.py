"""The results of pattern searches. One appears whole or not at all, and never changes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import orjson
import sqlalchemy as sa

from app.errors import NotFound
from app.store.database import Database
from app.store.schema import patterns, search_patients, searches

Sort = Literal["patients", "size", "odds_ratio", "q_value", "number"]
_LOWEST_FIRST = ("q_value", "number")


class StoredPattern(NamedTuple):
    number: int
    size: int
    patients: int
    odds_ratio: float | None
    q_value: float | None
    body: str
    keys: str
    holders: bytes


class Member(NamedTuple):
    number: int
    patient_id: str
    as_of: int
    label: str | None


class Findings(NamedTuple):
    summary: dict[str, Any]
    abstraction: dict[str, Any]
    members: list[Member]
    patterns: list[StoredPattern]


class SearchStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, search: str, found: Findings) -> None:
        with self._database.transaction() as connection:
            self._remove(connection, search)  # its job may be on a second attempt
            connection.execute(
                searches.insert().values(id=search, summary=found.summary, abstraction=found.abstraction)
            )
            parts: list[tuple[sa.Table, Sequence[Any]]] = [(search_patients, found.members), (patterns, found.patterns)]
            for table, rows in parts:
                if rows:
                    names = ("search", *rows[0]._fields)
                    self._database.append(table.name, names, [(search, *row) for row in rows])

    def get(self, search: str) -> dict[str, Any]:
        """By its id, or `latest`."""
        if search == "latest" and (newest := self.newest(1)):
            return newest[0]
        return {"id": search, **self._part(search, "summary")}

    def abstraction(self, search: str) -> dict[str, Any]:
        return self._part(search, "abstraction")

    def newest(self, limit: int, before: str | None = None) -> list[dict[str, Any]]:
        query = sa.select(searches.c.id, searches.c.summary).order_by(searches.c.id.desc()).limit(limit)
        with self._database.connect() as connection:
            rows = connection.execute(query.where(searches.c.id < before) if before else query)
            return [{"id": row.id, **row.summary} for row in rows]

    def patterns(
        self, search: str, sort: Sort, reverse: bool = False, min_size: int = 1, skip: int = 0, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """The most striking first, unless reversed."""
        order = patterns.c[sort].asc() if (sort in _LOWEST_FIRST) != reverse else patterns.c[sort].desc()
        query = sa.select(patterns.c.body).where(patterns.c.search == search, patterns.c.size >= min_size)
        with self._database.connect() as connection:
            bodies = connection.scalars(query.order_by(order, patterns.c.number).offset(skip).limit(limit))
            return list(map(orjson.loads, bodies))

    def pattern(self, search: str, number: int) -> StoredPattern:
        query = sa.select(*(patterns.c[name] for name in StoredPattern._fields)).filter_by(search=search, number=number)
        with self._database.connect() as connection:
            if (row := connection.execute(query).first()) is None:
                raise NotFound("The search has no pattern with that number.")
        return StoredPattern(*row)

    def members(self, search: str, numbers: list[int]) -> list[Member]:
        query = sa.select(*(search_patients.c[name] for name in Member._fields)).filter_by(search=search)
        with self._database.connect() as connection:
            return sorted(
                Member(*row) for row in connection.execute(query.where(search_patients.c.number.in_(numbers)))
            )

    def erased(self, search: str) -> list[int]:
        """The numbers of its patients who have been erased since."""
        sql = "SELECT number FROM search_patients WHERE search = ? AND patient_id = ''"
        return [number for (number,) in self._database.query(sql, search)]

    def delete(self, search: str) -> None:
        self.get(search)
        with self._database.transaction() as connection:
            self._remove(connection, search)

    def _remove(self, connection: sa.Connection, search: str) -> None:
        for table in (patterns, search_patients):
            connection.execute(table.delete().filter_by(search=search))
        connection.execute(searches.delete().filter_by(id=search))

    def _part(self, search: str, name: str) -> dict[str, Any]:
        with self._database.connect() as connection:
            if (found := connection.scalar(sa.select(searches.c[name]).filter_by(id=search))) is None:
                raise NotFound("There is no finished search with that id.")
        return found
