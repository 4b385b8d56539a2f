"""Which stored result an OBX is about, and where it stands among that result's versions."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from app.timeline.clock import DAWN, DAY, HOUR
from app.timeline.records import CORRECTED, PRELIMINARY, Record

CANCELLED = "cancelled order"
_AMENDED_WITHIN = 30 * DAY  # further apart, the laboratory has used its order number again
_SAME_DRAW = HOUR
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
        self._matched, self._cancellations, self._by_name = matched, list[Record](), dict[str, deque[Record]]()
        self._counts: dict[str, int] = {}
        self._rewritten: dict[str, Record] = {}  # texts that this message corrects, by name
        for one in records:
            if one.term.code == CANCELLED:
                self._cancellations.append(one)
            else:
                self._by_name.setdefault(one.id.rpartition("|")[0], deque()).append(one)

    def identify(self, names: list[str], arriving: Record, timed: bool) -> tuple[str, Record | None]:
        """`names` are by the filler's number and by the placer's. `timed` unless the time is only OBX-14's."""
        own, earlier = self._by_name.setdefault(names[0], deque()), None
        number = self._counts.setdefault(names[0], len(own))
        while own and own[0].id in self._matched:  # so that the lines of a long report take linear time
            own.popleft()
        placed = (one for name in names[1:] for one in self._by_name.get(name, ()) if one.time == arriving.time)
        for one in chain(own, placed):
            if one.id not in self._matched and _is_same(one, arriving, timed):
                earlier = min(earlier or one, one, key=lambda one: abs(one.time - arriving.time))
                if earlier.time == arriving.time:
                    break
        id = earlier.id if earlier else ""
        self._matched.add(id)
        if earlier and arriving.status == CORRECTED and arriving.text:
            self._rewritten[names[0]] = arriving
        if not id.startswith(f"{names[0]}|"):
            while (id := f"{names[0]}|{(number := number + 1)}") in self._matched:
                pass
            self._counts[names[0]] = number
            self._matched.add(id)
        return id, earlier

    def lines_left_over(self) -> Iterator[tuple[Record, Record]]:
        """A text of several OBX lines is corrected as a whole. Gives each line that is gone, with the correction."""
        for name, correction in self._rewritten.items():
            memo = Memo.of(correction)
            for line in self._by_name[name]:
                alike = line.text and line.time == correction.time and Memo.of(line).is_of(memo.panel)
                if alike and line.id not in self._matched and Memo.of(line).sent < memo.sent:
                    yield line, correction

    def versions(self, record: Record, earlier: Record | None) -> list[Record]:
        """Where a laboratory leaves the result time as it was, the message's time says which version is the later."""
        memo = Memo.of(record)
        if earlier and earlier.id != record.id:  # it has got its filler's number, by which later messages will call it
            moved = earlier._replace(retracted=1, known_at=max(record.known_at, earlier.known_at))
            return [moved] * (not earlier.retracted) + self.versions(record, None)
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
        later = [one for one in self._cancellations if cancels(one, record) and Memo.of(one).sent > memo.sent]
        return [
            record,
            *(record._replace(retracted=1, known_at=max(one.known_at, record.known_at)) for one in later[:1]),
        ]


def cancels(mark: Record, result: Record) -> bool:
    """Only the panel and the draw that it names, where it names them."""
    return Memo.of(mark).is_of(Memo.of(result).panel) and mark.time in (DAWN, result.time)


def _is_same(stored: Record, arriving: Record, timed: bool) -> bool:
    """One order can hold a test twice: in two panels, on two specimens, or at two times."""
    repeats = (stored.value, stored.text) == (arriving.value, arriving.text)
    amends, unfinished = (
        arriving.status == CORRECTED or bool(arriving.retracted),
        stored.status == PRELIMINARY != arriving.status,
    )
    specimens, apart = (stored.term.specimen, arriving.term.specimen), abs(stored.time - arriving.time)
    if not Memo.of(stored).is_of(Memo.of(arriving).panel):
        return repeats and not apart and specimens[0] == specimens[1]
    if all(specimens) and specimens[0] != specimens[1] and not amends:
        return False
    if not apart or (stored.retracted and stored.value is None):
        return True
    if not timed and (amends or unfinished or apart <= _SAME_DRAW or (arriving.value is None and not arriving.text)):
        return True  # OBX-14 may be the time of the report
    return apart <= _AMENDED_WITHIN and (amends or repeats or (unfinished and apart <= _SAME_DRAW))
