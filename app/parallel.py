"""Spreads work over this machine's cores or, within `on_cluster`, over a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from app.errors import InvalidInput

if TYPE_CHECKING:
    from app.cluster import Cluster

Item = TypeVar("Item")
Result = TypeVar("Result")
_USABLE = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
CORES = min(_USABLE, 8)  # each holds a batch in memory
_cluster: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Only for this thread, so work that has been spread does not spread again."""
    if not address:
        yield
        return
    try:
        from app.cluster import Cluster
    except ModuleNotFoundError:
        raise InvalidInput("WARDCAST_DASK_ADDRESS needs Dask: install wardcast[dask].") from None
    with Cluster.at(address) as cluster:
        token = _cluster.set(cluster)
        try:
            yield
        finally:
            _cluster.reset(token)


def spread(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = CORES, here: bool = False, ahead: int = 0
) -> Iterator[Result]:
    """Results in the order of `items`, of which only a few, or `ahead`, are under way at once.

    Unless it stays `here`, `work` may run on a copy of what it refers to, so it must change none of that.
    """
    cluster = None if here else _cluster.get()
    if isinstance(items, Sequence) and len(items) < 2:
        yield from map(work, items)
    elif cluster:
        with cluster.running(work) as begin:
            yield from _in_order(begin, items, max(ahead, 2 * cluster.threads))
    elif threads == 1:
        yield from map(work, items)
    else:
        pool = ThreadPoolExecutor(threads)
        try:
            yield from _in_order(lambda item: pool.submit(work, item).result, items, max(ahead, threads + 1))
        finally:
            pool.shutdown(cancel_futures=True)


def on_all_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For work that is mostly in kernels or numpy, which release the interpreter's lock."""
    return list(spread(work, items, here=True, ahead=len(items)))


def _in_order(begin: Callable[[Item], Callable[[], Any]], items: Iterable[Item], ahead: int) -> Iterator[Any]:
    begun: deque[Callable[[], Any]] = deque()
    for item in items:
        begun.append(begin(item))
        if len(begun) >= ahead:
            yield begun.popleft()()
    while begun:
        yield begun.popleft()()
