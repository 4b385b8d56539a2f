"""A pattern, and the groups of simultaneous end points in which it unfolds."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, product
from typing import Self

from pydantic import model_validator

from app.methods.miner import MAX_SIZE
from app.stored import Stored
from app.timeline.relations import RELATIONS

# Per relation: how A's start and end (0, 1) compare with B's (2, 3). These hold for instants too.
_ORDERS = {
    "equals": ("0=2", "1=3"),
    "starts": ("0=2", "1<3"),
    "finished-by": ("0<2", "1=3"),
    "before": ("1<2",),
    "meets": ("0<2", "1=2", "1<3"),
    "overlaps": ("0<2", "2<1", "1<3"),
    "contains": ("0<2", "3<1"),
    "during": ("2<0", "1<3"),  # MILPRIT's
}


class Pattern(Stored):
    """Symbols in the order of their intervals, and each pair's relation, listed by row."""

    symbols: tuple[int, ...]
    relations: tuple[int, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        size = len(self.symbols)
        if not 1 <= size <= MAX_SIZE + 1:
            raise ValueError(f"a pattern has 1 to {MAX_SIZE} codes, and the event")
        if len(self.relations) != size * (size - 1) // 2 or not set(self.relations) <= set(range(len(RELATIONS))):
            raise ValueError(f"{size} codes need {size * (size - 1) // 2} relations, one for each pair")
        return self

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def relation_of(self) -> dict[tuple[int, int], int]:
        return dict(zip(combinations(range(len(self)), 2), self.relations, strict=True))

    @cached_property
    def groups(self) -> list[int] | None:
        return end_points(len(self), [RELATIONS[kind] for kind in self.relations])


def end_points(size: int, relations: Sequence[str]) -> list[int] | None:
    """The group of each end point (a slot's start, then its end), or None if the relations conflict."""
    edges = [(2 * slot, 2 * slot + 1, 0) for slot in range(size)]
    for (a, b), name in zip(combinations(range(size), 2), relations, strict=True):
        points = dict(zip("0123", (2 * a, 2 * a + 1, 2 * b, 2 * b + 1), strict=True))
        for first, sign, second in map(tuple, _ORDERS[name]):
            edges.append((points[first], points[second], int(sign == "<")))
            edges += [(points[second], points[first], 0)] * (sign == "=")
    # An interval is given a length unless its relations make it an instant.
    for slot in range(size):
        if _earliest(longer := [*edges, (2 * slot, 2 * slot + 1, 1)], 2 * size):
            edges = longer
    return _earliest(edges, 2 * size)


def _earliest(edges: Sequence[tuple[int, int, int]], points: int) -> list[int] | None:
    """The least times for which each edge's second point is at least its weight after the first."""
    times = [0] * points
    for _, (first, second, weight) in product(range(points), edges):
        times[second] = max(times[second], times[first] + weight)
    return None if any(times[second] < times[first] + weight for first, second, weight in edges) else times
