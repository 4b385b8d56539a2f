"""Patients' records: versions go in, timelines come out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from app.errors import Conflict, TooLarge, Unavailable
from app.kernels import Array
from app.parallel import spread
from app.progress import SILENT, Progress
from app.store import schema
from app.store.audit import Audit
from app.store.changes import Change, ChangeQueue, changes_to
from app.store.database import Database
from app.store.dialects import FEW, Wanted, as_tuples, selected
from app.store.patients import PatientStore
from app.store.terms import TermStore
from app.timeline import clock
from app.timeline.catalogue import Catalogue
from app.timeline.clock import FOREVER
from app.timeline.codebook import Codebook
from app.timeline.records import NO_RECORDS, ROW, TEXT_FIELDS, Record, Records, Term, text_columns
from app.timeline.timelines import Timelines
from app.timeline.versions import Settlement, settle

SYNTHETIC_PREFIX = "synthetic-demo-"
EXAMPLE_PREFIX = "example-"
PATIENTS_A_READ = 1000
MAX_HISTORY = 1_000_000  # versions of records
_BULK = 1000  # rows
_SHIFTED_FROM = 0.01  # with more of its records in the future, data was moved there to de-identify it

_RECORD, _WHOLE_ROW = selected(Record._fields[1:]), selected([*(ROW.names or ()), *TEXT_FIELDS])

Mark = tuple[int, int]  # a patient's number and next `seq`: it moves whenever their records change
TermFilter = Callable[[Codebook], Array]


class Basis(NamedTuple):
    mark: Mark | None  # from `current`
    all_new: bool  # it found none of the records, which saves looking again


class Overtaken(Unavailable):
    pass


class RecordStore:
    def __init__(self, database: Database, catalogue: Catalogue, changes: ChangeQueue, audit: Audit) -> None:
        self._database, self._changes, self._audit = database, changes, audit
        self._sql = database.dialect
        self._terms, self._patients = TermStore(database, catalogue), PatientStore(database)

    def write(
        self, records: Records, now: int | None = None, reported: bool = False, basis: Basis | None = None
    ) -> Settlement:
        """Store what is new in `records`, all or nothing. `reported` results go on the worklist whatever their age.

        One patient's records may have been drafted on a `basis`. The write then fails if that no longer holds.
        """
        self.prepare(records)
        now = now or clock.now()
        settled = self._write(
            records,
            now,
            basis,
            lambda settled: changes_to(settled.added, settled.replaced, self._terms.codebook, now, reported),
        )
        if len(records) > _BULK:
            self._database.give_way()
        return settled

    def copy(self, records: Records) -> None:
        """Write records that have been looked at under another id already."""
        self._write(records, clock.now(), None, lambda _: [])

    def _write(
        self, sent: Records, now: int, basis: Basis | None, changes: Callable[[Settlement], list[Change]]
    ) -> Settlement:
        with self._database.gathering() as connection:
            records, numbers, next_seq = self._patients.lock_for(sent)
            arriving = records.renumbered({}, self._terms.numbers)
            if basis and (numbers[0], next_seq[0]) != (basis.mark or (numbers[0], 0)):
                raise Overtaken("Other messages about the patient keep arriving at the same moment.")
            all_new = not next_seq.any() or (basis and basis.all_new)
            stored = NO_RECORDS if all_new else self._related(connection, arriving, numbers)
            settled = settle(stored, arriving, self._terms.codebook, next_seq, now)
            if len(settled.added) and settled.added.rows["seq"].max() >= MAX_HISTORY:
                raise TooLarge(f"A patient may have at most {MAX_HISTORY:,} records. Is `patient_id` one person's?")
            self._append(connection, settled, numbers, next_seq)
            if records is not sent:
                self._patients.note_redirected(sent, settled)
            self._changes.add(changes(settled))
            self._audit.note("stored records", _patients_of(settled.added))
        return settled

    def prepare(self, records: Records) -> None:
        """What `write` must commit first. Call it before any transaction that a write is to be a part of."""
        self._refuse_mixing(records.patient_ids)
        self._terms.register(records.terms)

    def current(self, patient_id: str, prefixes: Sequence[str]) -> tuple[list[Record], Mark | None]:
        """The newest version, which may be a retraction, of each record whose id begins with one of `prefixes`."""
        whose = "SELECT coalesce(survivor, patient_id) FROM patients WHERE patient_id = ?"
        begins = " OR ".join(["substr(id, 1, ?) = ?"] * len(prefixes))
        found = self._database.query(
            f"SELECT number, next_seq, {_RECORD} FROM patients LEFT JOIN records"
            f" ON patient = number AND replaced_at IS NULL AND ({begins}) WHERE patient_id = ({whose}) ORDER BY record",
            *(*(part for prefix in prefixes for part in (len(prefix), prefix)), patient_id),
        )
        rows = [row[2:] for row in found if row[2] is not None]
        terms = self._terms.covering(max((row[0] for row in rows), default=-1)).terms
        return [Record(patient_id, terms[row[0]], *row[1:]) for row in rows], found[0][:2] if found else None

    def remap(self, meanings: dict[Term, Term], progress: Progress = SILENT) -> int:
        """Give every version of some terms' records another term. A mapping is no fact, so this adds no version."""
        self._terms.register(list(meanings.values()))
        numbers = {self._terms.numbers[old]: self._terms.numbers[new] for old, new in meanings.items()}
        patient_ids, count = self._database.query("SELECT patient_id, number FROM patients ORDER BY number"), 0
        for start in progress.over(range(0, len(patient_ids) if numbers else 0, PATIENTS_A_READ)):
            names, whose = zip(*patient_ids[start : start + PATIENTS_A_READ], strict=True)
            with self._database.transaction():
                wanted = f"term {self._sql.in_list}", [self._sql.as_list(list(numbers))]
                found, _ = self._read(Wanted(names, *wanted, with_text=False, through_merges=False))
                if not len(found):
                    continue
                self._patients.locked([names[place] for place in np.unique(found.rows["patient"])])
                sql = f"UPDATE records SET term = ? WHERE term = ? AND patient {self._sql.in_list}"
                for old in np.unique(found.rows["term"]).tolist():
                    owners = np.unique(found.rows["patient"][found.rows["term"] == old])
                    self._database.query(sql, numbers[old], old, self._sql.as_list([whose[place] for place in owners]))
                self._changes.add(changes_to(found, found.rows, self._terms.codebook, clock.now(), reported=False))
                self._audit.note("remapped records", _patients_of(found))
            count += len(found)
            self._database.give_way()
        return count

    def versions(self, patient_id: str) -> Records:
        """Every row under an id, in order of arrival, also if the patient has been merged. It locks them."""
        self._patients.locked([patient_id])
        records, _ = self._read(Wanted([patient_id], "seq >= ?", [0], with_text=True, through_merges=False))
        return records.take(records.rows["seq"].argsort())

    def read(
        self, patient_ids: Sequence[str], terms: TermFilter | None = None, with_text: bool = False, until: int = FOREVER
    ) -> Timelines:
        """The timelines of distinct patients, in the order given. An unknown patient's is empty.

        `terms` and `until` say what is needed; more may come.
        """
        where, parameters = "retracted IS NULL AND time <= ?", [until]
        if terms:
            condition, values = self._among(terms(self._terms.codebook))
            where, parameters = where + condition, parameters + values
        records, known = self._read(Wanted(patient_ids, where, parameters, with_text))
        timelines = Timelines.of(records, self._terms.codebook, with_text)
        unknown = frozenset(patient_ids).difference(patient_ids[place] for place in known)
        return replace(timelines, unknown=unknown) if unknown else timelines

    def scan(
        self,
        patient_ids: Sequence[str],
        terms: TermFilter | None = None,
        progress: Progress = SILENT,
        with_text: bool = False,
        until: int = FOREVER,
    ) -> Iterator[tuple[int, Timelines]]:
        """The same in batches, each with the place of its first patient."""
        starts = range(0, len(patient_ids), PATIENTS_A_READ)

        def read(start: int) -> Timelines:
            return self.read(patient_ids[start : start + PATIENTS_A_READ], terms, with_text, until)

        connections = 1 if len(starts) < 2 or self._database.in_demand() else self._sql.connections
        return zip(progress.over(starts), spread(read, starts, connections, here=True), strict=True)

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
        return self._terms.refresh()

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

    def _among(self, wanted: Array) -> tuple[str, list[Any]]:
        """A further condition on the term. One that this process has not met yet passes, as it may be wanted too."""
        # A byte for each term: a list would be searched for every row, and planned for every call.
        return ("", []) if wanted.all() else (" AND substr(?, term + 1, 1) <> ?", [wanted.tobytes(), b"\0"])

    def _related(self, connection: sa.Connection, arriving: Records, numbers: Array) -> Records:
        """In order of `seq`: each stored version that an arriving row could be a version of."""
        if len(numbers) == 1 and len(arriving) <= _BULK and None not in (ids := set(arriving.text("id"))):
            sql = f"SELECT {_WHOLE_ROW} FROM records WHERE patient = ? AND id {self._sql.in_list} ORDER BY seq"
            found = self._sql.query(connection, sql, int(numbers[0]), self._sql.as_list(list(ids)))
            rows = np.array([(0, *row[1 : -len(TEXT_FIELDS)]) for row in found], ROW)
            return Records(
                arriving.patient_ids,
                self._terms.covering(rows["term"].max(initial=-1)).terms,
                rows,
                text_columns(found),
            )
        stored, _ = self._read(Wanted(arriving.patient_ids, *self._related_to(arriving), with_text=True))
        return stored.take(stored.rows["seq"].argsort(kind="stable"))

    def _related_to(self, arriving: Records) -> tuple[str, list[Any]]:
        times, tables = arriving.rows["time"], self._terms.codebook.hashes[:, 0]
        period = [int(times.min()), int(times.max())] if len(times) else [1, 0]
        condition, values = self._among(np.isin(tables, tables[np.flatnonzero(np.bincount(arriving.rows["term"]))]))
        if "id" in arriving.texts:
            return f"(time BETWEEN ? AND ? OR id IS NOT NULL){condition}", period + values
        return f"time BETWEEN ? AND ? AND id IS NULL{condition}", period + values

    def _read(self, wanted: Wanted) -> tuple[Records, list[int]]:
        """Also the places of the patients whom the store knows."""
        with self._database.connect() as connection:
            known, rows, texts = self._sql.read(connection, wanted)
        terms = self._terms.covering(rows["term"].max(initial=-1)).terms
        return Records(wanted.patient_ids, terms, rows, _beside(rows, texts) if texts and len(rows) else {}), known

    def _append(self, connection: sa.Connection, settled: Settlement, numbers: Array, next_seq: Array) -> None:
        if len(added := settled.added):
            added = added.take(numbers[added.rows["patient"]].argsort(kind="stable"))
            columns = {name: added.rows[name] for name in ROW.names or ()} | added.texts
            columns["patient"] = numbers[added.rows["patient"]]
            if len(added) <= FEW:
                self._database.append("records", *as_tuples(columns))
            else:
                self._sql.insert(connection, "records", columns)
            self._patients.count_on(added, numbers, next_seq)
        if len(settled.replaced):
            records = schema.records.c
            statement = schema.records.update().values(replaced_at=sa.bindparam("when"))
            statement = statement.where(records.patient == sa.bindparam("whose"), records.seq == sa.bindparam("which"))
            changes = settled.replaced[["patient", "seq", "replaced_at"]].tolist()
            connection.execute(
                statement,
                [{"whose": int(numbers[patient]), "which": seq, "when": when} for patient, seq, when in changes],
            )


def _patients_of(records: Records) -> list[str]:
    return [records.patient_ids[place] for place in set(records.rows["patient"].tolist())]


def _beside(rows: Array, found: list[Sequence[Any]]) -> dict[str, Array]:
    """Texts as columns, row for row."""
    keys, wanted = rows["patient"].astype("i8") << 32 | rows["seq"], np.array([row[0] << 32 | row[1] for row in found])
    order = keys.argsort()
    place = order[keys.searchsorted(wanted, sorter=order).clip(max=len(keys) - 1)]
    read = keys[place] == wanted  # a row may have been stored between SQLite's two queries
    texts = {}
    for name, cells in text_columns(found).items():
        texts[name] = np.full(len(rows), None)
        texts[name][place[read]] = cells[read]
    return texts
