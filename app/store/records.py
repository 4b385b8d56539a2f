"""Patients' records: versions go in, timelines come out."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.errors import Conflict
from app.kernels import Array
from app.progress import SILENT, Progress
from app.store import schema
from app.store.changes import ChangeQueue, changes_of
from app.store.database import Database
from app.timeline import clock
from app.timeline.catalogue import Catalogue
from app.timeline.clock import FOREVER
from app.timeline.codebook import Codebook
from app.timeline.records import ROW, TEXT_FIELDS, Record, Records, Term
from app.timeline.timelines import Timelines
from app.timeline.versions import Settlement, settle

SYNTHETIC_PREFIX = "synthetic-demo-"
EXAMPLE_PREFIX = "example-"
PATIENTS_A_READ = 1000
_BULK = 1000  # rows
_SHIFTED_FROM = 0.01  # with more of its records in the future, data was moved there to de-identify it

TermFilter = Callable[[Codebook], Array]


class RecordStore:
    def __init__(self, database: Database, catalogue: Catalogue, changes: ChangeQueue) -> None:
        self._database, self._changes = database, changes
        self._sql = database.dialect
        self._codebook = Codebook(catalogue, [])
        self._term_numbers: dict[Term, int] = {}
        self._refreshing = threading.Lock()

    def write(
        self, records: Records, now: int | None = None, reported: bool = False, restating: bool = False
    ) -> Settlement:
        """Store what is new in `records`, all or nothing. `reported` results go on the worklist whatever their age."""
        self.prepare(records)
        now = now or clock.now()
        with self._database.transaction() as connection:
            records, numbers = self._lock_patients(connection, records)
            arriving = records.renumbered({}, self._term_numbers)
            next_seq = self._next_seq(connection, numbers)
            where, parameters = self._related_to(arriving) if next_seq.any() else ("", [])
            stored = replace(arriving, rows=arriving.rows[:0], texts={})
            if where:
                stored = self._read(connection, arriving.patient_ids, numbers, where, parameters, with_text=True)
                stored = stored.take(stored.rows["seq"].argsort(kind="stable"))
            settled = settle(stored, arriving, self._codebook, next_seq, now, restating)
            self._append(connection, settled, numbers)
            self._changes.add(changes_of(settled, self._codebook, now, reported))
        if len(records) > _BULK:
            self._database.give_way()
        return settled

    def prepare(self, records: Records) -> None:
        """What `write` must commit first. Call it before any transaction that a write is to be a part of."""
        self._refuse_mixing(records.patient_ids)
        self._register(records.terms)

    def current(self, patient_id: str, prefix: str) -> list[Record]:
        """The newest version, which may be a retraction, of each record whose id begins with `prefix`."""
        names = ", ".join(f'"{name}"' for name in Record._fields[1:])
        whose = "SELECT coalesce(survivor, patient_id) FROM patients WHERE patient_id = ?"
        found = self._database.query(
            f"SELECT {names} FROM records WHERE patient = (SELECT number FROM patients WHERE patient_id = ({whose}))"
            " AND replaced_at IS NULL AND substr(id, 1, ?) = ? ORDER BY record",
            *(patient_id, len(prefix), prefix),
        )
        terms = (self.codebook() if any(row[0] >= len(self._codebook) for row in found) else self._codebook).terms
        records = (Record(patient_id, terms[row[0]], *row[1:]) for row in found)
        return [
            one._replace(
                end=FOREVER if one.end is None else one.end,
                comparator=one.comparator or 0,
                retracted=one.retracted or 0,
            )
            for one in records
        ]

    def versions(self, patient_id: str) -> Records:
        """Every row under an id, in order of arrival, also if the patient has been merged. It locks them."""
        with self._database.connect() as connection:
            numbers = np.array([self._locked(connection, [patient_id])[patient_id][0]], "i4")
            records = self._read(connection, [patient_id], numbers, "seq >= ?", [0], with_text=True)
        return records.take(records.rows["seq"].argsort())

    def read(
        self, patient_ids: Sequence[str], terms: TermFilter | None = None, with_text: bool = False, until: int = FOREVER
    ) -> Timelines:
        """The timelines of distinct patients, in the order given. An unknown patient's is empty.

        `terms` and `until` say what is needed; more may come.
        """
        where, parameters = "retracted IS NULL AND time <= ?", [until]
        if terms:
            condition, values = self._among(terms(self._codebook))
            where, parameters = where + condition, parameters + values
        with self._database.connect() as connection:
            found = self._surviving_numbers(connection, patient_ids)
            numbers = np.array([found.get(name, -1) for name in patient_ids], "i4")
            records = self._read(connection, patient_ids, numbers, where, parameters, with_text)
        timelines = Timelines.of(records, self._codebook, with_text)
        unknown = frozenset(patient_ids).difference(found)
        return replace(timelines, unknown=unknown) if unknown else timelines

    def scan(
        self, patient_ids: Sequence[str], terms: TermFilter | None = None, progress: Progress = SILENT
    ) -> Iterator[tuple[int, Timelines]]:
        """The same in batches, each with the place of its first patient."""
        for start in progress.over(range(0, len(patient_ids), PATIENTS_A_READ)):
            yield start, self.read(patient_ids[start : start + PATIENTS_A_READ], terms)

    def patient_ids(self) -> list[str]:
        with self._database.connect() as connection:
            return sorted(connection.scalars(sa.select(schema.patients.c.patient_id).filter_by(survivor=None)))

    def last_times(self, terms: TermFilter, since: int, until: int) -> dict[str, int]:
        """Each patient with a record of `terms` in the period, and the time of their last."""
        condition, values = self._among(terms(self.codebook()))
        last = "SELECT patient, max(time) AS last FROM records WHERE time BETWEEN ? AND ? AND retracted IS NULL"
        sql = f"SELECT patient_id, last FROM ({last}{condition} GROUP BY 1) AS t JOIN patients ON number = patient"
        sql += " WHERE survivor IS NULL"
        with self._database.connect() as connection:
            return dict(self._sql.query(connection, sql, since, until, *values))

    def codebook(self) -> Codebook:
        with self._database.connect() as connection:
            return self._refresh(connection)

    def data_end(self) -> int:
        """The last moment that anything is recorded of. A few planned or mistyped future times do not count."""
        records, now = schema.records.c, clock.now()
        facts = list(self.codebook().facts.values())
        past = [sa.func.max(sa.case((column <= now, column))) for column in (records.time, records.end)]
        future = sa.func.avg(sa.case((records.time > now, 1.0), else_=0.0))
        query = sa.select(*past, sa.func.max(sa.func.coalesce(records.end, records.time)), future)
        with self._database.connect() as connection:
            query = query.where(records.retracted.is_(None), records.term.not_in(facts))
            *latest, last_of_all, share = connection.execute(query).one()
        if share and share > _SHIFTED_FROM:
            return last_of_all
        return max((time for time in latest if time is not None), default=now)

    @cached_property
    def synthetic(self) -> bool:
        with self._database.connect() as connection:
            return "synthetic" in connection.scalars(sa.select(schema.flags.c.name)).all()

    def reserve_for_synthetic(self) -> None:
        if self.synthetic:
            return
        with self._database.transaction() as connection:
            if connection.scalar(sa.select(schema.patients.c.number).limit(1)) is not None:
                raise Conflict("This database holds patients already. The synthetic hospital needs its own.")
            connection.execute(schema.flags.insert().values(name="synthetic"))
        del self.synthetic

    def _refuse_mixing(self, patient_ids: Sequence[str]) -> None:
        if self.synthetic and not all(name.startswith((SYNTHETIC_PREFIX, EXAMPLE_PREFIX)) for name in patient_ids):
            raise Conflict(
                f"This is the synthetic demo's database: it takes only patient ids that begin with "
                f"'{EXAMPLE_PREFIX}'. For your own data, run `wardcast serve`."
            )
        if not self.synthetic and any(name.startswith(SYNTHETIC_PREFIX) for name in patient_ids):
            raise Conflict("The synthetic demo's patients cannot be stored in a database for real data.")

    def _refresh(self, connection: sa.Connection) -> Codebook:
        with self._refreshing:
            old = self._codebook
            query = sa.select(*(schema.terms.c[name] for name in Term._fields)).order_by(schema.terms.c.number)
            if added := [Term(*row) for row in connection.execute(query.where(schema.terms.c.number >= len(old)))]:
                self._codebook = Codebook(old.catalogue, [*old.terms, *added], old.meanings)
                self._term_numbers = {term: number for number, term in enumerate(self._codebook.terms)}
            return self._codebook

    def _register(self, terms: Sequence[Term]) -> None:
        """Terms are numbered without gaps, and committed first: a number is never taken back."""
        if all(term in self._term_numbers for term in terms):
            return
        with self._database.transaction() as connection:
            self._sql.lock(connection, "terms")
            count = len(self._refresh(connection))
            if added := [term for term in terms if term not in self._term_numbers]:
                rows = [{"number": count + place, **term._asdict()} for place, term in enumerate(added)]
                connection.execute(schema.terms.insert(), rows)
        self.codebook()

    def _surviving_numbers(self, connection: sa.Connection, patient_ids: Sequence[str]) -> dict[str, int]:
        sql = f"SELECT patient_id, number, survivor FROM patients WHERE patient_id {self._sql.in_list}"
        found = self._sql.query(connection, sql, self._sql.as_list(patient_ids))
        survivors = [survivor for *_, survivor in found if survivor]
        theirs = self._surviving_numbers(connection, survivors) if survivors else {}
        return {name: theirs.get(survivor, number) for name, number, survivor in found}

    def _locked(self, connection: sa.Connection, patient_ids: Sequence[str]) -> dict[str, tuple[int, str | None]]:
        """Each patient's number and survivor. Writers insert, and then lock, in one order: they cannot deadlock."""
        sql = f"SELECT patient_id, number, survivor FROM patients WHERE patient_id {self._sql.in_list}"
        locking, listed = f"{sql} ORDER BY number {self._sql.for_update}", self._sql.as_list(patient_ids)
        alone = len(patient_ids) == 1
        found = self._sql.query(connection, locking if alone else sql, listed)
        if missing := sorted(set(patient_ids).difference(row[0] for row in found)):
            insertion = f"INSERT INTO patients (patient_id) {self._sql.select_list} ON CONFLICT DO NOTHING"
            self._sql.query(connection, insertion, self._sql.as_list(missing))
        if missing or not alone:
            found = self._sql.query(connection, locking, listed)
        return {name: (number, survivor) for name, number, survivor in found}

    def _lock_patients(self, connection: sa.Connection, records: Records) -> tuple[Records, Array]:
        """What is sent about a merged patient is their survivor's."""
        found = self._locked(connection, records.patient_ids)
        if moved := {name: survivor for name, (_, survivor) in found.items() if survivor}:
            return self._lock_patients(connection, records.renamed(moved))
        return records, np.array([found[name][0] for name in records.patient_ids], "i4")

    def _next_seq(self, connection: sa.Connection, numbers: Array) -> Array:
        last = "SELECT seq FROM records WHERE patient = number ORDER BY seq DESC LIMIT 1"
        sql = f"SELECT number, coalesce(({last}) + 1, 0) FROM patients WHERE number {self._sql.in_list}"
        found = dict(self._sql.query(connection, sql, self._sql.as_list(numbers.tolist())))
        return np.array([found[number] for number in numbers.tolist()], "i8")

    def _among(self, wanted: Array) -> tuple[str, list[Any]]:
        """A further condition on the term. One that this process has not met yet passes, as it may be wanted too."""
        if wanted.all():
            return "", []
        if wanted.mean() > 0.5:
            return f" AND NOT term {self._sql.in_list}", [self._sql.as_list(np.flatnonzero(~wanted).tolist())]
        listed = self._sql.as_list(np.flatnonzero(wanted).tolist())
        return f" AND (term {self._sql.in_list} OR term >= ?)", [listed, len(wanted)]

    def _related_to(self, arriving: Records) -> tuple[str, list[Any]]:
        if "id" in arriving.texts and len(arriving) <= _BULK and None not in (ids := set(arriving.texts["id"])):
            return f"id {self._sql.in_list}", [self._sql.as_list(list(ids))]
        times, tables = arriving.rows["time"], self._codebook.hashes[:, 0]
        period = [int(times.min()), int(times.max())] if len(times) else [1, 0]
        condition, values = self._among(np.isin(tables, tables[np.flatnonzero(np.bincount(arriving.rows["term"]))]))
        if "id" in arriving.texts:
            return f"(time BETWEEN ? AND ? OR id IS NOT NULL){condition}", period + values
        return f"time BETWEEN ? AND ? AND id IS NULL{condition}", period + values

    def _read(
        self,
        connection: sa.Connection,
        patient_ids: Sequence[str],
        numbers: Array,
        where: str,
        parameters: Sequence[Any],
        with_text: bool,
    ) -> Records:
        where = f"patient {self._sql.in_list} AND {where}"
        parameters = [self._sql.as_list(numbers.tolist()), *parameters]
        rows = self._sql.read_rows(connection, where, *parameters)
        texts = self._texts(connection, rows, where, parameters) if with_text and len(rows) else {}
        order = numbers.argsort()
        rows["patient"] = order[numbers.searchsorted(rows["patient"], sorter=order)]
        if len(rows) and rows["term"].max() >= len(self._codebook):
            self._refresh(connection)
        records = Records(patient_ids, self._codebook.terms, rows, texts)
        return _shared_out(records, numbers, order) if len(numbers) > 1 else records

    def _texts(self, connection: sa.Connection, rows: Array, where: str, parameters: Sequence[Any]) -> dict[str, Array]:
        names = ", ".join(TEXT_FIELDS)
        sql = f"SELECT patient, seq, {names} FROM records WHERE {where} AND coalesce({names}) IS NOT NULL"
        found = {row[:2]: row[2:] for row in self._sql.query(connection, sql, *parameters)}
        if not found:
            return {}
        nothing = (None,) * len(TEXT_FIELDS)
        keys = zip(rows["patient"].tolist(), rows["seq"].tolist(), strict=True)
        columns = zip(*(found.get(key, nothing) for key in keys), strict=True)
        return {name: np.array(cells, object) for name, cells in zip(TEXT_FIELDS, columns, strict=True) if any(cells)}

    def _append(self, connection: sa.Connection, settled: Settlement, numbers: Array) -> None:
        if len(added := settled.added):
            added = added.take(numbers[added.rows["patient"]].argsort(kind="stable"))
            columns = {name: added.rows[name] for name in ROW.names or ()} | added.texts
            self._sql.insert(connection, "records", {**columns, "patient": numbers[added.rows["patient"]]})
        if len(settled.replaced):
            records = schema.records.c
            statement = schema.records.update().values(replaced_at=sa.bindparam("when"))
            statement = statement.where(records.patient == sa.bindparam("whose"), records.seq == sa.bindparam("which"))
            changes = settled.replaced[["patient", "seq", "replaced_at"]].tolist()
            connection.execute(
                statement,
                [{"whose": int(numbers[patient]), "which": seq, "when": when} for patient, seq, when in changes],
            )


def _shared_out(records: Records, numbers: Array, order: Array) -> Records:
    """Where ids of one merged patient were read together, the first got the rows, and the others need them too."""
    first = order[numbers.searchsorted(numbers, sorter=order)]
    parts = [records]
    for place in np.flatnonzero((first != np.arange(len(numbers))) & (numbers >= 0)):
        parts.append(records.take(np.flatnonzero(records.rows["patient"] == first[place])))
        parts[-1].rows["patient"] = place
    return Records.stacked(parts) if len(parts) > 1 else records
