"""The little that differs between the databases: locks, bulk writes and bulk reads.

Statements here use `?` for parameters. Column names come from the schema, never from users.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import orjson
import sqlalchemy as sa

from app.kernels import Array
from app.timeline.clock import FOREVER
from app.timeline.records import ROW, TEXT_FIELDS

# What NULL stands for in each optional numeric column of `records`.
NULLS = {"end": FOREVER, "replaced_at": FOREVER, "comparator": 0, "retracted": 0}
_BRACES = str.maketrans("[]", "{}")
FEW = 100  # rows, up to which plain Python is quicker than arrays, and one statement than COPY
_IN_QUOTES = str.maketrans({'"': '\\"', "\\": "\\\\"})
_TEXTS = ", ".join(TEXT_FIELDS)
_PATIENTS = (
    "JOIN patients AS own ON own.patient_id = asked.name"
    " LEFT JOIN patients AS survivor ON survivor.patient_id = own.survivor"
)
Columns = dict[str, Array]


class Insertion(NamedTuple):
    table: str
    names: Sequence[str]
    rows: Sequence[Any]
    on_conflict: str = ""


class Wanted(NamedTuple):
    patient_ids: Sequence[str]
    where: str
    parameters: Sequence[Any]
    with_text: bool
    through_merges: bool = True

    @property
    def number(self) -> str:
        return "coalesce(survivor.number, own.number)" if self.through_merges else "own.number"


class Found(NamedTuple):
    """A patient is given by their place among those asked for."""

    known: list[int]
    rows: Array  # the numeric columns of `records`, in no particular order
    texts: list[Sequence[Any]]  # of the rows that have any: the patient, `seq` and the `TEXT_FIELDS`


class Dialect(Protocol):
    connections: int  # how many bulk reads or writes are worth running at once
    begin: str
    for_update: str
    in_list: str  # follows a column, and takes one parameter made by `as_list`
    select_list: str  # selects the texts in such a parameter

    def as_list(self, values: Sequence[Any]) -> Any: ...

    def lock(self, connection: sa.Connection, name: str) -> None:
        """Until the transaction ends, hold off others who ask for the same name."""

    def query(self, connection: sa.Connection, sql: str, *parameters: Any) -> list[tuple[Any, ...]]: ...

    def read(self, connection: sa.Connection, wanted: Wanted) -> Found: ...

    def insert(self, connection: sa.Connection, table: str, columns: Columns) -> None:
        """In a numeric array, NaN and the values in `NULLS` are stored as NULL."""

    def append(self, connection: sa.Connection, insertions: Sequence[Insertion]) -> None:
        """Insert tuples. One insertion is all or nothing also outside a transaction."""


@contextmanager
def _cursor(connection: sa.Connection, **options: Any) -> Iterator[Any]:
    driver: Any = connection.connection.driver_connection
    with closing(driver.cursor(**options)) as cursor:
        yield cursor


def _in_use(columns: Columns) -> Iterator[tuple[str, Array, Array | None]]:
    """Each column that holds anything, with a mask of its NULLs if it has some."""
    for name, column in columns.items():
        if column.dtype.kind != "f" and name not in NULLS:
            yield name, column, None
            continue
        null = column == NULLS[name] if name in NULLS else np.isnan(column)
        if not null.all():
            yield name, column, null if null.any() else None


def _listed(names: Iterable[str]) -> str:
    return '"' + '", "'.join(names) + '"'


def _insertion(table: str, names: Sequence[str], on_conflict: str = "", source: str = "") -> str:
    source = source or f"VALUES ({', '.join('?' * len(names))})"
    return f"INSERT INTO {table} ({_listed(names)}) {source}{on_conflict and ' ON CONFLICT '}{on_conflict}"


def selected(names: Iterable[str]) -> str:
    """Columns of `records`, with what NULL stands for in its place."""
    return ", ".join(f'coalesce("{name}", {NULLS[name]})' if name in NULLS else f'"{name}"' for name in names)


def overwriting(key: Sequence[str], names: Sequence[str]) -> str:
    """An `on_conflict` that replaces the other columns."""
    changes = ", ".join(f'"{name}" = excluded."{name}"' for name in names if name not in key)
    return f"({_listed(key)}) DO UPDATE SET {changes}"


def lock_number(name: str) -> int:
    return zlib.crc32(f"wardcast {name}".encode())


def as_tuples(columns: Columns) -> tuple[list[str], list[tuple[Any, ...]]]:
    names, values = [], []
    for name, column in columns.items():
        cells = column.tolist()
        if name in NULLS or column.dtype.kind == "f":
            null = NULLS.get(name)
            cells = [None if cell == null or cell != cell else cell for cell in cells]
        names.append(name)
        values.append(cells)
    return names, list(zip(*values, strict=True))


class SQLite:
    connections = 1
    begin = "BEGIN IMMEDIATE"
    for_update = ""
    in_list = "IN (SELECT value FROM json_each(?))"
    select_list = "SELECT value FROM json_each(?) WHERE true"  # the WHERE lets ON CONFLICT follow
    _fields = selected((ROW.names or ())[1:])

    def as_list(self, values: Sequence[Any]) -> Any:
        return orjson.dumps(values).decode()

    def lock(self, connection: sa.Connection, name: str) -> None:
        """A write transaction already excludes every other."""

    def query(self, connection: sa.Connection, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with _cursor(connection) as cursor:
            return cursor.execute(sql, parameters).fetchall()

    def read(self, connection: sa.Connection, wanted: Wanted) -> Found:
        asked = "(SELECT key AS place, value AS name FROM json_each(?)) AS asked"
        records = f"{asked} CROSS JOIN records ON patient = name WHERE {wanted.where}"
        with _cursor(connection) as cursor:
            sql = f"SELECT place, {wanted.number} FROM {asked} CROSS {_PATIENTS}"
            numbers = dict(cursor.execute(sql, [self.as_list(wanted.patient_ids)]))
            parameters = self.as_list(list(map(numbers.get, range(len(wanted.patient_ids))))), *wanted.parameters
            rows = np.fromiter(cursor.execute(f"SELECT place, {self._fields} FROM {records}", parameters), ROW)
            sql = f"SELECT place, seq, {_TEXTS} FROM {records} AND coalesce({_TEXTS}) IS NOT NULL"
            return Found(list(numbers), rows, cursor.execute(sql, parameters).fetchall() if wanted.with_text else [])

    def insert(self, connection: sa.Connection, table: str, columns: Columns) -> None:
        names, values = [], []
        for name, column, null in _in_use(columns):
            names.append(name)
            values.append((column if null is None else np.ma.array(column, mask=null)).tolist())
        with _cursor(connection) as cursor:
            cursor.executemany(_insertion(table, names), zip(*values, strict=True))

    def append(self, connection: sa.Connection, insertions: Sequence[Insertion]) -> None:
        with _cursor(connection) as cursor:
            alone = not cursor.connection.in_transaction
            with cursor.connection if alone else nullcontext():  # it commits, or rolls back
                if alone:
                    cursor.execute(self.begin)
                for table, names, rows, on_conflict in insertions:
                    cursor.executemany(_insertion(table, names, on_conflict), rows)


def _as_bytes(name: str) -> str:
    sql_type = {"i4": "int4", "i8": "int8", "f8": "float8"}[ROW[name].str[1:]]
    null = "'NaN'" if sql_type == "float8" else NULLS.get(name, 0)
    return f'{sql_type}send(coalesce("{name}", {null}))'


class PostgreSQL:
    connections = 2
    begin = "BEGIN"
    for_update = "FOR UPDATE"
    in_list = "= ANY(?)"
    select_list = "SELECT unnest(?::text[])"
    # One binary string for all of a patient's rows: the driver would make a Python object of every cell.
    _packed = f"string_agg({' || '.join(map(_as_bytes, ROW.names or ()))}, '')"
    _wire = ROW.newbyteorder(">")

    def as_list(self, values: Sequence[Any]) -> Any:
        # An array's literal: the driver is slow to convert a list.
        if values and isinstance(values[0], int):
            return str(list(values)).translate(_BRACES)
        return "{" + ",".join(f'"{value.translate(_IN_QUOTES)}"' for value in values) + "}"

    def lock(self, connection: sa.Connection, name: str) -> None:
        self.query(connection, "SELECT pg_advisory_xact_lock(?)", lock_number(name))

    def query(self, connection: sa.Connection, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        pooled: Any = connection.connection
        if not (cursor := pooled.info.get("cursor")):  # a new one looks up how to convert each type again
            cursor = pooled.info["cursor"] = pooled.driver_connection.cursor(binary=True)
        cursor.execute(sql.replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.pgresult.nfields else []

    def read(self, connection: sa.Connection, wanted: Wanted) -> Found:
        """In one round trip. The inner SELECT hides the list's length, so that one plan is kept for every call."""
        texts = f"json_agg(json_build_array(place - 1, seq, {_TEXTS})) FILTER (WHERE coalesce({_TEXTS}) IS NOT NULL)"
        found = self.query(
            connection,
            f"SELECT place - 1, packed, texts FROM unnest((SELECT ?::text[])) WITH ORDINALITY AS asked (name, place)"
            f" {_PATIENTS}, LATERAL (SELECT {self._packed} AS packed, ({texts if wanted.with_text else 'NULL'})::text"
            f" AS texts FROM records WHERE patient = {wanted.number} AND {wanted.where}) AS theirs",
            *(self.as_list(wanted.patient_ids), *wanted.parameters),
        )
        known, parts = [row[0] for row in found], [row[1] or b"" for row in found]
        rows = np.frombuffer(b"".join(parts), self._wire).astype(ROW)
        rows["patient"] = np.repeat(np.array(known, "i4"), [len(part) // ROW.itemsize for part in parts])
        return Found(known, rows, [text for row in found if row[2] for text in orjson.loads(row[2])])

    def insert(self, connection: sa.Connection, table: str, columns: Columns) -> None:
        import pyarrow as pa  # slow to import, and most commands never write in bulk
        from pyarrow import csv

        arrays = {name: pa.array(column, mask=null) for name, column, null in _in_use(columns)}
        text = pa.BufferOutputStream()
        csv.write_csv(pa.table(arrays), text, csv.WriteOptions(include_header=False))
        with _cursor(connection) as cursor, cursor.copy(f"COPY {table} ({_listed(arrays)}) FROM STDIN CSV") as copy:
            copy.write(memoryview(text.getvalue()).cast("B"))

    def append(self, connection: sa.Connection, insertions: Sequence[Insertion]) -> None:
        """In one statement, as each round trip costs more than the rows of a message do."""
        steps, parameters = [], []
        for table, names, rows, on_conflict in insertions:
            if len(rows) == 1:
                steps.append(_insertion(table, names, on_conflict))
                parameters += rows[0]
            elif len(rows) <= FEW or on_conflict:
                source = f"SELECT {_listed(names)} FROM json_populate_recordset(NULL::{table}, ?)"
                steps.append(_insertion(table, names, on_conflict, source))
                objects = [dict(zip(names, row, strict=True)) for row in rows]
                parameters.append(orjson.dumps(objects, lambda raw: f"\\x{raw.hex()}").decode())
            else:
                with _cursor(connection) as cursor, cursor.copy(f"COPY {table} ({_listed(names)}) FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
        if steps:
            earlier = ", ".join(f"step{place} AS ({step})" for place, step in enumerate(steps[:-1]))
            self.query(connection, f"WITH {earlier} {steps[-1]}" if earlier else steps[-1], *parameters)
