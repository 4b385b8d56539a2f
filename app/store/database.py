"""Connections, transactions and migrations."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from filelock import FileLock, Timeout

from app.errors import Conflict, InvalidInput, Unavailable
from app.private import private_folder
from app.store.dialects import Dialect, Insertion, PostgreSQL, SQLite, lock_number
from app.timeline import clock

REVISION = "0001"
COMMAND = "command/"  # with the user's name, it stands where a key's name would
_POLL_SECONDS, _TRUSTED_SECONDS, _GIVE_UP_SECONDS = 0.001, 0.02, 60
# Left to itself, TCP waits a quarter of an hour for a machine that has gone.
_PROMPT_FAILURE: dict[str, Any] = {"connect_timeout": "3", "keepalives_idle": "2", "keepalives_interval": "1"}
_PROMPT_FAILURE |= {"keepalives_count": "8", "tcp_user_timeout": "10000"}


class _Held(threading.local):
    connection: sa.Connection | None = None
    in_transaction = False
    gathered: list[Insertion] | None = None


class AlreadyStored(Conflict):
    pass


class Database:
    def __init__(self, address: str) -> None:
        try:
            url = sa.make_url(address)
        except (sa.exc.ArgumentError, ValueError):
            url = sa.URL.create("unknown")
        self.file: Path | None = None
        self._held = _Held()
        if url.get_backend_name() in ("postgresql", "postgres"):
            self.dialect: Dialect = PostgreSQL()
            url = url.set(drivername="postgresql+psycopg", query=_PROMPT_FAILURE | dict(url.query))
            options: dict[str, Any] = {}
        elif url.get_backend_name() == "sqlite" and url.database:
            self.dialect, self.file = SQLite(), Path(url.database)
            options = {"connect_args": {"timeout": _POLL_SECONDS, "factory": _PersistentConnection}}
        else:
            raise InvalidInput("WARDCAST_DATABASE_URL: expected postgresql://USER:PASSWORD@HOST/DATABASE")
        # Transactions are explicit, so that a lone read costs one statement.
        self.engine = sa.create_engine(
            url, isolation_level="AUTOCOMMIT", hide_parameters=True, pool_timeout=10, **options
        )
        if self.file:
            sa.event.listen(self.engine, "connect", _prepare_sqlite)
        else:
            sa.event.listen(self.engine, "connect", _prepare_postgres)
            sa.event.listen(self.engine, "checkout", self._check)

    def _check(self, connection: Any, record: Any, _: object) -> None:
        """Ping a connection that has lain idle. To ping a busy one would add a round trip to every message."""
        now = time.monotonic()
        idle, record.info["used_at"] = now - record.info.get("used_at", now), now
        try:
            if idle > _TRUSTED_SECONDS:
                connection.execute("")
        except self.engine.dialect.loaded_dbapi.Error:
            raise sa.exc.DisconnectionError from None

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Within one thread, nested uses share the connection."""
        try:
            if self._held.connection:
                yield self._held.connection
                return
            with self.engine.connect() as self._held.connection:
                try:
                    yield self._held.connection
                finally:
                    used, self._held.connection = self._held.connection, None
                    _drop_if_broken(used)
        except sa.exc.TimeoutError:
            raise Unavailable("The database is not available: every connection to it is busy.") from None
        except (sa.exc.OperationalError, self.engine.dialect.loaded_dbapi.OperationalError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(f"The database is not available: {cause}") from None

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """A nested one is a part of the one around it."""
        with self.connect() as connection:
            if self._held.in_transaction:
                yield connection
                return
            self.dialect.query(connection, self.dialect.begin)
            self._held.in_transaction = True
            try:
                yield connection
                self.dialect.query(connection, "COMMIT")
            except BaseException:
                with suppress(self.engine.dialect.loaded_dbapi.Error):  # the database may have ended it already
                    self.dialect.query(connection, "ROLLBACK")
                raise
            finally:
                self._held.in_transaction = False

    def query(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with self.connect() as connection:
            return self.dialect.query(connection, sql, *parameters)

    def append(self, table: str, names: Sequence[str], rows: Sequence[Any], on_conflict: str = "") -> None:
        self.append_all([Insertion(table, names, rows, on_conflict)])

    def append_all(self, insertions: Sequence[Insertion]) -> None:
        insertions = [one for one in insertions if one.rows]
        if self._held.gathered is not None:
            self._held.gathered += insertions
        elif insertions:
            with self.connect() as connection:
                self.dialect.append(connection, insertions)

    @contextmanager
    def gathering(self) -> Iterator[sa.Connection]:
        """A transaction whose `append`s are sent together at its end, so nothing in it may depend on them."""
        with self.transaction() as connection:
            if self._held.gathered is not None:
                yield connection
                return
            self._held.gathered = []
            try:
                yield connection
                self.dialect.append(connection, self._held.gathered)
            except self.engine.dialect.loaded_dbapi.IntegrityError:
                raise AlreadyStored("It has been stored already.") from None
            finally:
                self._held.gathered = None

    @contextmanager
    def alone(self, name: str, wait_seconds: float = 0) -> Iterator[bool]:
        """Whether nobody else is at this work, on any machine. The lock ends with its process."""
        if self.file:
            with ExitStack() as stack:
                try:
                    stack.enter_context(FileLock(f"{self.file}.{name}.lock").acquire(wait_seconds, _POLL_SECONDS))
                except Timeout:
                    yield False
                else:
                    yield True
            return
        with self.connect():
            deadline = time.monotonic() + wait_seconds
            while not (taken := self.query("SELECT pg_try_advisory_lock(?)", lock_number(name))[0][0]):
                if time.monotonic() >= deadline:
                    break
                time.sleep(_POLL_SECONDS)
            try:
                yield taken
            finally:
                if taken:
                    self.query("SELECT pg_advisory_unlock(?)", lock_number(name))

    def in_demand(self) -> bool:
        """Whether a feed has sent, or a key asked for a prediction, a moment ago. Bulk work then holds back."""
        newest = f"SELECT CASE WHEN substr(asked_by, 1, {len(COMMAND)}) <> ? THEN made_at END FROM predictions"
        newest += " ORDER BY id DESC LIMIT 1"
        [times] = self.query(f"SELECT ({newest}), (SELECT max(heard_at) FROM feeds)", COMMAND)
        return any(0 <= clock.now() - when < 3 * clock.SECOND for when in times if when)

    def give_way(self) -> None:
        """Between bulk writes, let in whoever is waiting: SQLite has no queue for its one lock."""
        if self.file:
            time.sleep(4 * _POLL_SECONDS)

    def forget_old_pages(self) -> None:
        """SQLite's write-ahead log still holds what has just been deleted."""
        if self.file:
            deadline = time.monotonic() + 5
            while self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)

    def migrate(self) -> None:
        if self.file and not self.file.exists():
            private_folder(self.file.parent)
            os.close(os.open(self.file, os.O_CREAT | os.O_WRONLY, 0o600))
        if self.file and self.query("PRAGMA journal_mode") != [("wal",)]:  # a new file, or a restored one
            with FileLock(f"{self.file}.lock"):  # switching does not wait for other connections, so starts take turns
                self.query("PRAGMA journal_mode = WAL")
        if self._revision() == REVISION:
            return
        from alembic import command, config, util  # slow to import, and seldom needed

        with self.transaction() as connection:
            self.dialect.lock(connection, "migrations")
            connection.begin()  # or Alembic would commit, and so let go of the lock
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "wardcast_migrations:.")
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise Unavailable("The database was written by a later release of Wardcast.") from None

    def _revision(self) -> str | None:
        with self.connect() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


class _PersistentCursor(sqlite3.Cursor):
    """Keeps asking for the lock. SQLite's own wait backs off so far that it misses the gaps in an import."""

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        deadline = time.monotonic() + _GIVE_UP_SECONDS
        while True:
            try:
                return super().execute(sql, parameters)
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                time.sleep(_POLL_SECONDS / 10)


class _PersistentConnection(sqlite3.Connection):
    def cursor(self, factory: Any = _PersistentCursor) -> Any:
        return super().cursor(factory)


def _drop_if_broken(connection: sa.Connection) -> None:
    """SQLAlchemy does not see the errors of statements that went straight to the driver."""
    if not connection.invalidated and getattr(connection.connection.driver_connection, "broken", False):
        connection.invalidate()


def _prepare_postgres(connection: Any, _: object) -> None:
    connection.autocommit = True
    connection.execute("SET jit = off")  # on a large table it would spend longer compiling a read than making it


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.cursor().execute("PRAGMA foreign_keys = ON")
    connection.cursor().execute("PRAGMA secure_delete = ON")  # an erased patient must not stay in free pages
    connection.cursor().execute("PRAGMA synchronous = FULL")  # what was acknowledged survives a power cut
