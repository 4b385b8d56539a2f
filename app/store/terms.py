"""The numbering of terms, and this process's copy of it."""

import threading
from collections.abc import Sequence

import sqlalchemy as sa

from app.store import schema
from app.store.database import Database
from app.timeline.catalogue import Catalogue
from app.timeline.codebook import Codebook
from app.timeline.records import Term


class TermStore:
    def __init__(self, database: Database, catalogue: Catalogue) -> None:
        self._database = database
        self.codebook = Codebook(catalogue, [])
        self.numbers: dict[Term, int] = {}
        self._refreshing = threading.Lock()

    def covering(self, number: int) -> Codebook:
        return self.codebook if number < len(self.codebook) else self.refresh()

    def refresh(self) -> Codebook:
        with self._database.connect() as connection, self._refreshing:
            old = self.codebook
            query = sa.select(*(schema.terms.c[name] for name in Term._fields)).order_by(schema.terms.c.number)
            if added := [Term(*row) for row in connection.execute(query.where(schema.terms.c.number >= len(old)))]:
                self.codebook = Codebook(old.catalogue, [*old.terms, *added], old)
                self.numbers = self.numbers | {term: number for number, term in enumerate(added, len(old))}
            return self.codebook

    def register(self, terms: Sequence[Term]) -> None:
        """Terms are numbered without gaps, and committed first: a number is never taken back."""
        if all(term in self.numbers for term in terms):
            return
        with self._database.transaction() as connection:
            self._database.dialect.lock(connection, "terms")
            count = len(self.refresh())
            if added := [term for term in terms if term not in self.numbers]:
                rows = [{"number": count + place, **term._asdict()} for place, term in enumerate(added)]
                connection.execute(schema.terms.insert(), rows)
        self.refresh()
