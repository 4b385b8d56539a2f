"""Messages as they arrived, the codes that each sender has used, and when each feed was last heard from."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from app.errors import NotFound
from app.store.database import Database
from app.store.dialects import overwriting
from app.timeline import clock

MessageState = Literal["stored", "ignored", "failed", "waiting", "dismissed"]
_A_READ = 200


class Message(NamedTuple):
    id: str
    digest: str
    sender: str
    kind: str
    control_id: str
    received_at: int
    state: MessageState
    note: str | None
    live: bool
    patient_ids: str
    raw: bytes


class SentCode(NamedTuple):
    sent: str  # as in a term
    stored_code: str
    stored_unit: str
    name: str


_SELECT = f"SELECT {', '.join(Message._fields)} FROM messages"
_OUTCOME = overwriting(["digest"], ["state", "note", "patient_ids"])
_CODE_KEY = " AND ".join(f"{name} = ?" for name in SentCode._fields[:3])


class MessageStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._heard: dict[str, int] = {}

    def keep(self, messages: Sequence[Message]) -> None:
        """One that is here already gets its new outcome."""
        self._database.append(
            "messages", Message._fields, list({one.digest: one for one in messages}.values()), _OUTCOME
        )

    def add(self, message: Message) -> None:
        """Fails its transaction if the message is here already."""
        self._database.append("messages", Message._fields, [message])

    def state_of(self, digest: str) -> MessageState | None:
        found = self._database.query("SELECT state FROM messages WHERE digest = ?", digest)
        return found[0][0] if found else None

    def get(self, id: str) -> Message:
        if not (found := self._database.query(f"{_SELECT} WHERE id = ?", id)):
            raise NotFound("There is no message with that id.")
        return Message(*found[0])

    def newest(self, limit: int, before: str | None, **equal: str | None) -> list[Message]:
        """Without their content."""
        where, parameters = _matching(equal)
        sql = f"{_SELECT.replace(', raw', ', NULL')} WHERE id < ?{where} ORDER BY id DESC LIMIT ?"
        return [Message(*row) for row in self._database.query(sql, before or "g", *parameters, limit)]

    def in_order(self, **equal: str | None) -> Iterator[Message]:
        where, parameters = _matching(equal)
        sql, after = f"{_SELECT} WHERE id > ?{where} ORDER BY id LIMIT {_A_READ}", ""
        while found := self._database.query(sql, after, *parameters):
            yield from (Message(*row) for row in found)
            after = found[-1][0]

    def unstored(self) -> list[tuple[str, str, int]]:
        """By sender and state."""
        sql = "SELECT sender, state, count(*) FROM messages WHERE state <> 'stored' AND state IN ('failed', 'waiting')"
        return self._database.query(f"{sql} GROUP BY 1, 2")

    def add_codes(self, codes: Sequence[SentCode], now: int) -> None:
        rows = [(*code, now) for code in sorted(codes)]
        self._database.append("sent_codes", (*SentCode._fields, "first_seen"), rows, "DO NOTHING")

    def codes(self) -> list[tuple[SentCode, int]]:
        """Each with when it was first seen."""
        sql = f"SELECT {', '.join(SentCode._fields)}, first_seen FROM sent_codes ORDER BY sent"
        return [(SentCode(*row[:-1]), row[-1]) for row in self._database.query(sql)]

    def forget_code(self, code: SentCode) -> None:
        self._database.query(f"DELETE FROM sent_codes WHERE {_CODE_KEY}", *code[:3])

    def heard(self, feed: str, now: int) -> None:
        if now - self._heard.get(feed, 0) > clock.SECOND:  # a busy feed should not pay a commit a message for this
            self._database.append("feeds", ("name", "heard_at"), [(feed, now)], overwriting(["name"], ["heard_at"]))
            self._heard[feed] = now

    def last_heard(self) -> dict[str, int]:
        return dict(self._database.query("SELECT name, heard_at FROM feeds"))


def _matching(equal: dict[str, str | None]) -> tuple[str, list[str]]:
    given = {name: value for name, value in equal.items() if value}
    indexed = " AND state <> 'stored'" if given.get("state", "stored") != "stored" else ""
    return "".join(f" AND {name} = ?" for name in given) + indexed, list(given.values())
