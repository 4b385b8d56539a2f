"""Who read or changed which patient. The database refuses to change or remove an entry."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import sqlalchemy as sa

from app.store.database import COMMAND, Database
from app.store.dialects import Insertion
from app.store.schema import audit
from app.timeline import clock

_actor = ContextVar("actor", default=f"{COMMAND}{os.environ.get('USER') or os.getuid()}")
_LISTED_AGAIN = 10 * clock.MINUTE
_MERGED = "merged with "


def actor() -> str:
    """A key's name or, with a slash that no key has, another way in: `command/USER`, `mllp/ADDRESS`, `cds/ISSUER`."""
    return _actor.get()


@contextmanager
def acting(who: str) -> Iterator[None]:
    token = _actor.set(who)
    try:
        yield
    finally:
        _actor.reset(token)


def audit_entries(action: str, pairs: Iterable[tuple[str, str | None]]) -> Insertion:
    """From pairs of who and which patient."""
    now = clock.now()
    rows = [(now, who, action, patient_id) for who, patient_id in dict.fromkeys(pairs)]
    return Insertion(audit.name, ("at", "who", "action", "patient_id"), rows)


class Audit:
    """A read is noted before it is answered, and a change in its own commit."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._listed: tuple[int, set[tuple[str, str, str]]] = 0, set()

    def note(self, action: str, patient_ids: Iterable[str | None] = (None,)) -> None:
        who = actor()
        self._database.append_all([audit_entries(action, ((who, name) for name in patient_ids))])

    def merged(self, retired: str, survivor: str) -> None:
        self.note(_MERGED + survivor, [retired])
        self.note(_MERGED + retired, [survivor])

    def listed(self, what: str, patient_ids: Iterable[str | None]) -> None:
        """A page that refreshes itself shows the same patients every few seconds, so each is noted now and then."""
        (since, noted), who = self._listed, actor()
        if not 0 <= clock.now() - since < _LISTED_AGAIN:
            self._listed = clock.now(), (noted := set())
        new = [name for name in patient_ids if name and (who, what, name) not in noted]
        self.note(f"listed {what}", new)
        noted.update((who, what, name) for name in new)

    def newest(
        self, limit: int, before: int | None, patient_id: str | None, who: str | None, period: tuple[int, int]
    ) -> list[dict[str, Any]]:
        query = sa.select(audit).where(audit.c.at.between(*period)).order_by(audit.c.number.desc()).limit(limit)
        query = query.where(audit.c.number < before) if before else query
        query = query.where(audit.c.patient_id.in_(self._ever_merged(patient_id))) if patient_id else query
        with self._database.connect() as connection:
            rows = connection.execute(query.filter_by(who=who) if who else query).all()
        return [dict(zip(map(str, row._fields), row, strict=True)) | {"at": clock.iso(row.at)} for row in rows]

    def _ever_merged(self, patient_id: str) -> set[str]:
        """While two ids were merged, a read under one showed both. That outlasts an undoing or an erasure."""
        sql = f"SELECT action FROM audit WHERE patient_id = ? AND substr(action, 1, {len(_MERGED)}) = ?"
        found, unvisited = set[str](), {patient_id}
        while unvisited:
            found.add(name := unvisited.pop())
            unvisited |= {row[0].removeprefix(_MERGED) for row in self._database.query(sql, name, _MERGED)} - found
        return found
