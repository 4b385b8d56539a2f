"""Work on a Dask cluster. Its workers need Wardcast installed, and neither the database nor the registry."""

import logging
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

import dask.config
from cloudpickle import dumps
from distributed import Client, KilledWorker

from app.errors import Unavailable, WardcastError, trace_without_data

log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 30


class _Parcel:
    """Dask logs the arguments of tasks and shows them on its dashboard; of this it can show nothing."""

    def __init__(self, content: Any) -> None:
        self.release, self._pickled = version("wardcast"), dumps(content)

    def __sizeof__(self) -> int:
        return len(self._pickled)

    def open(self) -> Any:
        if self.release != version("wardcast"):
            raise Unavailable(f"A Dask worker has Wardcast {version('wardcast')}, and needs {self.release}.")
        return pickle.loads(self._pickled)


class RemoteFault(Exception):
    """An unexpected error on a worker, where its trace is logged."""


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._insist_on_a_worker()

    @classmethod
    @contextmanager
    def at(cls, address: str) -> Iterator["Cluster"]:
        try:
            client = Client(address, timeout=_PATIENCE_SECONDS / 3, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError):
            raise Unavailable(
                "WARDCAST_DASK_ADDRESS: no Dask scheduler answers there, or TLS lacks its certificates."
            ) from None
        with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            yield cls(client)

    @property
    def threads(self) -> int:
        return max(sum(self._client.nthreads().values()), 1)

    @contextmanager
    def running(self, work: Callable[[Any], Any]) -> Iterator[Callable[[Any], Callable[[], Any]]]:
        """Gives a function that begins an item. `work` is a task, as scattered data would be lost with its worker."""
        shared = self._client.submit(_itself, _Parcel(work), pure=False)
        try:
            yield lambda item: partial(self._result, self._client.submit(_run, shared, _Parcel(item), pure=False))
        finally:
            shared.cancel()

    def _result(self, future: Any) -> Any:
        while True:
            try:
                return future.result(timeout=_PATIENCE_SECONDS / 3).open()()
            except TimeoutError:
                if not self._client.nthreads():  # one that has paused for lack of memory still counts here
                    self._insist_on_a_worker()
            except KilledWorker:
                raise Unavailable("A task ended several Dask workers in a row, which may lack memory.") from None
            except (CancelledError, OSError):
                raise Unavailable("The Dask scheduler was lost.") from None

    def _insist_on_a_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, _PATIENCE_SECONDS)
        except (TimeoutError, OSError):
            raise Unavailable("The Dask cluster has no workers.") from None


def _itself(value: Any) -> Any:
    return value


def _raise(error: Exception) -> None:
    raise error


def _run(work: _Parcel, item: _Parcel) -> _Parcel:
    """Errors go back as results, since Dask would log their messages."""
    try:
        return _Parcel(partial(_itself, work.open()(item.open())))
    except WardcastError as error:
        return _Parcel(partial(_raise, error))
    except Exception as error:
        log.error("A task failed: %s", trace_without_data(error))
        return _Parcel(partial(_raise, RemoteFault()))
