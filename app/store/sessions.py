"""Who is signed in to the console. A session has its key's roles, and ends when that key expires or is revoked."""

import secrets
from typing import NamedTuple

import sqlalchemy as sa

from app.store.database import Database
from app.store.keys import Key, digest, in_force
from app.store.schema import api_keys, sessions
from app.timeline import clock

LIFETIME = 12 * clock.HOUR


class Session(NamedTuple):
    key: Key
    person: str


class SessionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, key_secret: str, person: str) -> str:
        """The cookie's secret. Only its digest is stored."""
        secret, now = secrets.token_urlsafe(32), clock.now()
        self._database.query("DELETE FROM sessions WHERE expires_at < ?", now)
        row = digest(secret), digest(key_secret), person, now + LIFETIME
        self._database.append(sessions.name, ("digest", "key_digest", "person", "expires_at"), [row])
        return secret

    def find(self, secret: str) -> Session | None:
        query = sa.select(api_keys.c.name, api_keys.c.roles, sessions.c.person).where(
            sessions.c.digest == digest(secret),
            sessions.c.expires_at > clock.now(),
            api_keys.c.digest == sessions.c.key_digest,
            in_force(),
        )
        with self._database.connect() as connection:
            row = connection.execute(query).first()
        return Session(Key(row.name, row.roles), row.person) if row else None

    def end(self, secret: str) -> None:
        self._database.query("DELETE FROM sessions WHERE digest = ?", digest(secret))
