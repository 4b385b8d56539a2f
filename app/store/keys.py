"""API keys. Only a digest is stored."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from app.errors import Conflict, InvalidInput, NotFound
from app.store.audit import Audit
from app.store.database import Database
from app.store.schema import api_keys
from app.timeline import clock

Role = Literal["read", "review", "write", "train", "admin"]
FIRST_KEY = "admin"
REMEMBERED_SECONDS = 0.5


class Key(NamedTuple):
    name: str
    roles: Sequence[Role]

    def allows(self, role: Role) -> bool:
        return role in self.roles or "admin" in self.roles


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def in_force() -> sa.ColumnElement[bool]:
    return api_keys.c.revoked_at.is_(None) & (sa.func.coalesce(api_keys.c.expires_at, clock.FOREVER) > clock.now())


class KeyStore:
    def __init__(self, database: Database, audit: Audit) -> None:
        self._database, self._audit = database, audit
        self._remembered: dict[str, tuple[Key, float]] = {}

    def create(self, name: str, roles: Sequence[Role], lasting: timedelta | None = None) -> str:
        if not (0 < len(name) <= 64 and name.isprintable() and "/" not in name):
            raise InvalidInput("A key's name has 1 to 64 printable characters, and no slash.")
        try:
            with self._database.transaction() as connection:
                self._audit.note(f"created the key {name}")
                return self._insert(
                    connection, name, roles, "", clock.now() + clock.micros(lasting) if lasting else None
                )
        except sa.exc.IntegrityError:
            raise Conflict(f"A key named '{name}' exists, or once did. Choose another name.") from None

    def ensure_first(self, configured: str | None) -> str | None:
        """Make the configured secret the key `admin`, or generate and return one if there never was an admin."""
        with self._database.transaction() as connection:
            self._database.dialect.lock(connection, "keys")
            keys = connection.execute(sa.select(api_keys)).all()
            if configured is None:
                provided = any(key.name == FIRST_KEY or "admin" in key.roles for key in keys)
                return None if provided else self._insert(connection, FIRST_KEY, ["admin"])
            if digest(configured) not in {key.digest for key in keys}:
                connection.execute(api_keys.delete().where(api_keys.c.name == FIRST_KEY))
                self._insert(connection, FIRST_KEY, ["admin"], configured)
        return None

    def revoke(self, name: str) -> None:
        """Returns once no server accepts the key any more."""
        revoked_at = sa.func.coalesce(api_keys.c.revoked_at, clock.now())
        with self._database.transaction() as connection:
            if not connection.execute(api_keys.update().filter_by(name=name).values(revoked_at=revoked_at)).rowcount:
                raise NotFound("There is no key of that name.")
            self._audit.note(f"revoked the key {name}")
        time.sleep(REMEMBERED_SECONDS)

    def all(self) -> list[dict[str, Any]]:
        with self._database.connect() as connection:
            rows = connection.execute(sa.select(api_keys).order_by(api_keys.c.name)).all()
        return [
            {
                "name": row.name,
                "roles": row.roles,
                "created_at": clock.iso(row.created_at),
                "expires_at": row.expires_at and clock.iso(row.expires_at),
                "revoked_at": row.revoked_at and clock.iso(row.revoked_at),
            }
            for row in rows
        ]

    def recall(self, secret: str) -> Key | None:
        """The key, if it was looked up a moment ago. Never touches the database."""
        key, checked_at = self._remembered.get(digest(secret), (None, 0.0))
        return key if time.monotonic() - checked_at < REMEMBERED_SECONDS else None

    def has_accepted(self, secret: str) -> bool:
        return digest(secret) in self._remembered

    def look_up(self, secret: str) -> Key | None:
        checked_at = time.monotonic()
        query = sa.select(api_keys.c.name, api_keys.c.roles).where(api_keys.c.digest == digest(secret), in_force())
        with self._database.connect() as connection:
            row = connection.execute(query).first()
        if row is None:
            self._remembered.pop(digest(secret), None)
            return None
        self._remembered[digest(secret)] = Key(*row), checked_at
        return Key(*row)

    def _insert(
        self,
        connection: sa.Connection,
        name: str,
        roles: Sequence[Role],
        secret: str = "",
        expires_at: int | None = None,
    ) -> str:
        secret = secret or f"wc_{secrets.token_hex(24)}"
        values = {"name": name, "digest": digest(secret), "roles": sorted(set(roles)), "created_at": clock.now()}
        connection.execute(api_keys.insert().values(**values, expires_at=expires_at))
        return secret
