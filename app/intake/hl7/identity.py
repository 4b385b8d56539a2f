"""Which stored result an OBX is about, and where it stands among that result's versions."""

from collections.abc import Iterable
from typing import NamedTuple

from app.timeline.clock import DAY
from app.timeline.records import CORRECTED, PRELIMINARY, Record

CANCELLED = "cancelled order"
_AMENDED_WITHIN = 30 * DAY  # further apart, the laboratory has used its order number again
_RANKS = {PRELIMINARY: 0, None: 1, CORRECTED: 2}


class Memo(NamedTuple):
    issued: int
    sent: int
    panel: str

    @classmethod
    def of(cls, record: Record) -> "Memo":
        """A record that was corrected by another route has none."""
        issued, sent, panel = (record.memo or f"{record.known_at}|{record.known_at}|").split("|")
        return cls(int(issued), int(sent), panel)

    def __str__(self) -> str:
        return f"{self.issued}|{self.sent}|{self.panel}"

    def is_of(self, panel: str) -> bool:
        return not (self.panel and panel) or self.panel == panel


class Held:
    """The stored results of one order. `matched` are the ids that this message has been about so far."""

    def __init__(self, records: Iterable[Record], matched: set[str]) -> None:
        self._matched, self._cancellations, self._by_name = matched, list[Record](), dict[str, list[Record]]()
        for one in records:
            if one.term.code == CANCELLED:
                self._cancellations.append(one)
            else:
                self._by_name.setdefault(one.id.rpartition("|")[0], []).append(one)

    def identify(self, names: list[str], arriving: Record, timed: bool) -> tuple[str, Record | None]:
        """`names` are by the filler's number and by the placer's. `timed` unless the time is only OBX-14's."""
        own = self._by_name.get(names[0], [])
        placed = [one for name in names[1:] for one in self._by_name.get(name, ()) if one.time == arriving.time]
        free = [one for one in (*own, *placed) if one.id not in self._matched and _is_same(one, arriving, timed)]
        earlier, number = min(free, key=lambda one: abs(one.time - arriving.time), default=None), len(own) + 1
        while not earlier and f"{names[0]}|{number}" in self._matched:
            number += 1
        self._matched.add(id := earlier.id if earlier else f"{names[0]}|{number}")
        return id, earlier

    def versions(self, record: Record, earlier: Record | None) -> list[Record]:
        """Where a laboratory leaves the result time as it was, the message's time says which version is the later."""
        memo = Memo.of(record)
        if earlier and (before := Memo.of(earlier)).issued == memo.issued:
            if record._replace(memo=earlier.memo, known_at=earlier.known_at) == earlier:
                return []
            outranked = not (earlier.retracted or record.retracted) and _RANKS[record.status] < _RANKS.get(
                earlier.status, 1
            )
            if memo.sent > before.sent and not outranked:
                record = record._replace(known_at=max(memo.sent, earlier.known_at))
            elif memo.sent < before.sent and _RANKS[record.status] <= _RANKS.get(earlier.status, 1):
                record = record._replace(known_at=min(record.known_at, earlier.known_at - 1))
        later = [one for one in self._cancellations if Memo.of(one).is_of(memo.panel) and Memo.of(one).sent > memo.sent]
        return [
            record,
            *(record._replace(retracted=1, known_at=max(one.known_at, record.known_at)) for one in later[:1]),
        ]


def _is_same(stored: Record, arriving: Record, timed: bool) -> bool:
    """One order can hold a test twice: on two specimens, or at two times."""
    amends = arriving.status == CORRECTED or arriving.retracted or (arriving.value is None and not arriving.text)
    specimens = stored.term.specimen, arriving.term.specimen
    if specimens[0] != specimens[1] and (
        not Memo.of(stored).is_of(Memo.of(arriving).panel) or (all(specimens) and not amends)
    ):
        return False
    if not timed or stored.time == arriving.time or (stored.retracted and stored.value is None):
        return True
    amends = amends or (stored.value, stored.text) == (arriving.value, arriving.text)
    return abs(stored.time - arriving.time) <= _AMENDED_WITHIN and bool(
        amends or stored.status == PRELIMINARY != arriving.status
    )
