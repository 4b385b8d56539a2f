"""How long work says how far it has come."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Progress:
    """Reports a share of the work, 0 to 1, which a caller can narrow to a part of its own."""

    listener: Callable[[float, str], None] = lambda share, step: None
    start: float = 0.0
    end: float = 1.0
    title: str = ""

    def __call__(self, share: float, step: str = "") -> None:
        self.listener(self._at(share), self._under(step))

    def part(self, start: float, end: float, title: str = "") -> "Progress":
        return Progress(self.listener, self._at(start), self._at(end), self._under(title))

    def over(self, items: Sequence[Item], step: str = "") -> Iterator[Item]:
        for done, item in enumerate(items):
            self(done / len(items), step)
            yield item

    def __reduce__(self) -> tuple[type["Progress"], tuple[()]]:
        """Work that is sent to a cluster reports nothing."""
        return Progress, ()

    def _at(self, share: float) -> float:
        return self.start + share * (self.end - self.start)

    def _under(self, step: str) -> str:
        return ": ".join(filter(None, (self.title, step)))


SILENT = Progress()
