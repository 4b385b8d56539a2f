"""The search behind both miners. Depth first: a pattern's instances are extended by one later row each."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from typing import Any, NamedTuple, TypeVar

import numpy as np

from app.errors import TooLarge
from app.kernels import Array, doubled, kernel
from app.parallel import CORES, spread
from app.progress import SILENT, Progress
from app.timeline.abstraction import Sequences
from app.timeline.clock import FOREVER
from app.timeline.relations import EQUALS, relation

MAX_SIZE = 15  # what fits a key, beside a symbol
MAX_PATTERNS = 200_000
MAX_BYTES = 2 << 30
_BITS = 3  # a relation
_SYMBOL_SHIFT = _BITS * (MAX_SIZE - 1)
Result = TypeVar("Result")


class Space(NamedTuple):
    """Per sequence: rows in the order that a pattern's slots follow."""

    offsets: Array
    symbol: Array
    start: Array
    end: Array
    interval: Array  # where several rows stand for one interval: which, since an instance takes each only once
    bindings: Array  # rows by variables: a value that all of an instance's rows must agree on, or -1

    @classmethod
    def of(cls, sequences: Sequences) -> "Space":
        return cls(*sequences[:4], np.zeros(0, "i8"), np.zeros((0, 0), "i8"))


class Frequent(NamedTuple):
    symbols: tuple[int, ...]
    keys: tuple[int, ...]  # per slot: its symbol, and how each earlier slot relates to it
    support: int
    instances: Array  # rows of (sequence, the row in each slot), by sequence; at the largest size, one a sequence

    @property
    def relations(self) -> tuple[int, ...]:
        """Listed by row."""
        return tuple([self.keys[b] >> _BITS * a & 7 for a, b in _pairs(len(self.keys))])

    def relation(self, a: int, b: int) -> int:
        return self.keys[b] >> _BITS * a & 7


@cache
def _pairs(size: int) -> list[tuple[int, int]]:
    return list(combinations(range(size), 2))


def least_count(min_support: float, sequences: int) -> int:
    return max(1, math.ceil(round(min_support * sequences, 9)))


@dataclass(frozen=True)
class Search:
    space: Space
    min_count: int = 1
    max_gap: int = FOREVER  # only for rows in order of their start
    max_size: int | None = None
    counted: Array | None = None  # the sequences that count towards support; by default all
    # Which symbols may follow a pattern: in a later interval, and in an equal one. None ends it.
    guide: Callable[[Frequent], Array | None] | None = None
    advice: str = "Raise min_support, or lower max_gap or max_size."

    def run(
        self, describe: Callable[[Frequent], Result | None], progress: Progress = SILENT, cores: int = CORES
    ) -> list[Result]:
        """What `describe` makes of every frequent pattern, in one order however many cores there are."""
        run, described = _Run(self, cores), list[Result]()
        singles = run.extensions(run.root, MAX_BYTES)
        branches, count = spread(partial(run.collect, describe), singles, cores, ahead=len(singles)), 0
        try:
            for done, (frequent, own) in enumerate(branches, start=1):
                described += own
                run.refuse_over(count := count + frequent)
                progress(done / len(singles), f"mining: {count:,} frequent so far")
        finally:
            run.stop()
        return described

    def instances(self, keys: Sequence[int]) -> Array:
        """Of the one pattern with these keys: the first in each sequence that has any."""
        run = _Run(self, 1)
        found: Frequent | None = run.root
        for size, key in enumerate(keys, start=1):
            assert found
            only = np.broadcast_to(np.arange(run.symbols) == key >> _SYMBOL_SHIFT, (2, run.symbols)).copy()
            longer = run.extend(found, only, size == len(keys), MAX_BYTES)
            if (found := next((one for one in longer if one.keys[-1] == key), None)) is None:
                return np.zeros((0, len(keys) + 1), "i4")
        assert found
        return found.instances


class _Run:
    def __init__(self, search: Search, cores: int) -> None:
        self._search, self._budget = search, MAX_BYTES // cores
        everyone = np.arange(len(search.space.offsets) - 1, dtype="i4")
        self._counted = np.ones(len(everyone), bool) if search.counted is None else search.counted
        self.root = Frequent((), (), len(everyone), everyone.reshape(-1, 1).copy())
        self.symbols = int(search.space.symbol.max(initial=-1)) + 1
        self._frequent = np.ones((2, self.symbols), bool)
        self._count = 0  # only to stop early: threads race for it, and on a cluster each branch has its own
        self._refusal: TooLarge | None = None

    def stop(self) -> None:
        self._refusal = self._refusal or TooLarge("The search was stopped.")

    def collect(self, describe: Callable[[Frequent], Any], single: Frequent) -> tuple[int, list[Any]]:
        """How many frequent patterns begin with `single`, and their descriptions."""
        described = list(map(describe, self._grow(single, self._budget)))
        return len(described), [one for one in described if one is not None]

    def refuse_over(self, count: int) -> None:
        if count > MAX_PATTERNS:
            raise self._refuse(f"There are over {MAX_PATTERNS:,} frequent patterns, which is the limit.")

    def _grow(self, found: Frequent, budget: int) -> Iterator[Frequent]:
        yield found
        longer = self.extensions(found, budget)
        held = sum(one.instances.nbytes for one in longer)
        for one in longer:
            yield from self._grow(one, budget - held)

    def extensions(self, found: Frequent, budget: int) -> list[Frequent]:
        search, size = self._search, len(found.keys)
        if self._refusal:
            raise self._refusal
        if size == search.max_size or (allowed := search.guide(found) if search.guide else self._frequent) is None:
            return []
        if size == MAX_SIZE:
            raise self._refuse(f"Patterns of {MAX_SIZE} intervals are frequent, which is the limit.")
        longer = self.extend(found, allowed, size + 1 == search.max_size, budget)
        if not size and not search.guide:  # a symbol that is rare alone is rare in every pattern
            self._frequent &= np.isin(np.arange(self.symbols), [one.symbols[0] for one in longer])
        self._count += len(longer)
        self.refuse_over(self._count)
        return longer

    def extend(self, found: Frequent, allowed: Array, last: bool, budget: int) -> list[Frequent]:
        search, most = self._search, budget // (36 + 4 * (len(found.keys) + 2))
        extended = _extend(
            found.instances, *search.space, allowed, self._counted, search.min_count, search.max_gap, last, most
        )
        if extended is None:
            raise self._refuse(f"The search needs over {MAX_BYTES >> 20:,} MiB of memory, which is the limit.")
        groups, rows = extended
        return [
            Frequent((*found.symbols, key >> _SYMBOL_SHIFT), (*found.keys, key), support, rows[first:stop])
            for key, support, first, stop in sorted(groups.tolist())
        ]

    def _refuse(self, cause: str) -> TooLarge:
        self._refusal = self._refusal or TooLarge(f"{cause} {self._search.advice}")
        return self._refusal


@kernel
def _extend(
    instances: Array,
    offsets: Array,
    symbol: Array,
    start: Array,
    end: Array,
    interval: Array,
    bindings: Array,
    allowed: Array,
    counted: Array,
    least: int,
    max_gap: int,
    last: bool,
    most: int,
) -> tuple[Array, Array] | None:
    """The frequent extensions as (key, support, first row, stop), and their instances; None beyond `most`."""
    size = instances.shape[1] - 1
    extensions, count = np.empty((1024, 3), np.int32), 0  # group, instance, row
    groups, distinct = np.empty((256, 4), np.int64), 0  # key, support, last sequence, instances
    table, done = np.full(1024, -1, np.int32), 0
    while True:
        done, count, distinct = _gather(
            instances, offsets, symbol, start, end, interval, bindings, allowed, counted, max_gap, last,
            extensions, groups, table, done, count, distinct,
        )  # fmt: skip
        if done == len(instances):
            break
        # It stopped for room. Growing the arrays in its own loop would slow every pass of that loop.
        room = offsets[instances[done, 0] + 1] - offsets[instances[done, 0]]
        if count + 3 * distinct > most:
            return None
        if count + room > len(extensions):
            extensions = doubled(extensions)
        if distinct + room > len(groups):
            groups, table = doubled(groups), np.full(2 * len(table), -1, np.int32)
            for group in range(distinct):
                table[_place(table, groups, groups[group, 0])] = group

    total = 0
    for group in range(distinct):
        rows_needed = groups[group, 3] * (groups[group, 1] >= least)
        groups[group, 2] = groups[group, 3] = total
        total += rows_needed
    rows = np.empty((total, size + 2), np.int32)
    for extension in range(count):
        group = extensions[extension, 0]
        if groups[group, 1] >= least:
            for column in range(size + 1):
                rows[groups[group, 3], column] = instances[extensions[extension, 1], column]
            rows[groups[group, 3], size + 1] = extensions[extension, 2]
            groups[group, 3] += 1
    kept = 0
    for group in range(distinct):
        if groups[group, 1] >= least:
            for column in range(4):
                groups[kept, column] = groups[group, column]
            kept += 1
    return groups[:kept], rows


@kernel
def _gather(
    instances: Array,
    offsets: Array,
    symbol: Array,
    start: Array,
    end: Array,
    interval: Array,
    bindings: Array,
    allowed: Array,
    counted: Array,
    max_gap: int,
    last: bool,
    extensions: Array,
    groups: Array,
    table: Array,
    done: int,
    count: int,
    distinct: int,
) -> tuple[int, int, int]:
    """Note each way to extend the instances from `done` on, for as long as the arrays are sure to have room."""
    size = instances.shape[1] - 1
    for instance in range(done, len(instances)):
        sequence, earliest_end = instances[instance, 0], FOREVER
        first, stop = instances[instance, size] + 1 if size else offsets[sequence], offsets[sequence + 1]
        if count + stop - first > len(extensions) or distinct + stop - first > len(groups):
            return instance, count, distinct
        for slot in range(1, size + 1):
            earliest_end = min(earliest_end, end[instances[instance, slot]])
        for b in range(first, stop):
            if start[b] - max_gap >= earliest_end:
                break
            if not (allowed[0, symbol[b]] or allowed[1, symbol[b]]):
                continue
            key, kind, clash = symbol[b] << _SYMBOL_SHIFT, -1, False
            for slot in range(size):
                a = instances[instance, slot + 1]
                kind = relation(start[a], end[a], start[b], end[b])
                key |= kind << _BITS * slot
                if len(interval):
                    clash |= interval[a] == interval[b]
                    for variable in range(bindings.shape[1]):
                        ours, theirs = bindings[a, variable], bindings[b, variable]
                        clash |= ours != theirs and min(ours, theirs) >= 0
            if clash or not allowed[1 if kind == EQUALS else 0, symbol[b]]:
                continue
            place = _place(table, groups, key)
            group = table[place]
            if group < 0:
                group = table[place] = distinct
                groups[group, 0], groups[group, 1], groups[group, 2], groups[group, 3] = key, 0, -1, 0
                distinct += 1
            if groups[group, 2] != sequence:
                groups[group, 1] += counted[sequence]
                groups[group, 2] = sequence
            elif last:
                continue
            groups[group, 3] += 1
            extensions[count, 0], extensions[count, 1], extensions[count, 2] = group, instance, b
            count += 1
    return len(instances), count, distinct


@kernel
def _place(table: Array, groups: Array, key: int) -> int:
    """Where `key` is, or belongs, in an open-addressed table of group numbers."""
    place = ((key ^ key >> 31) * -0x61C8864680B583EB >> 32) & (len(table) - 1)
    while table[place] >= 0 and groups[table[place], 0] != key:
        place = (place + 1) & (len(table) - 1)
    return place
