"""Runs each job in a process of its own, so that cancelling is prompt and a crash costs one job."""

import logging
import multiprocessing
import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from app.errors import Unavailable, WardcastError, trace_without_data
from app.jobs.processes import when_parent_ends
from app.jobs.tasks import TASKS
from app.parallel import on_cluster
from app.progress import Progress
from app.settings import Settings
from app.site import Site
from app.store.audit import acting
from app.store.jobs import Claim

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.2
_RENEW_SECONDS = 0.5


class Worker:
    def __init__(self, site: Site, only: str | None = None) -> None:
        """`only` is a job's id, for a command that waits for its own job."""
        self._site, self._jobs, self._only = site, site.store.jobs, only
        self.stopping = threading.Event()

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                if claim := self._jobs.claim(self._only):
                    self._supervise(claim)
                    continue
            except Unavailable as error:  # the lease lapses, and the job is run again
                log.warning("%s", error)
                self.stopping.wait(2)
            except Exception as error:
                log.error("The worker met an unexpected error: %s", trace_without_data(error))
                self.stopping.wait(2)
            self.stopping.wait(_POLL_SECONDS)

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self.run, name="worker")
        thread.start()
        try:
            yield
        finally:
            self.stopping.set()
            thread.join()

    def _supervise(self, claim: Claim) -> None:
        context = multiprocessing.get_context("spawn")
        niceness = 5 if self._only else 19  # requests come first, but someone is waiting for a command
        inbox, outbox = context.Pipe(duplex=False)
        for left in Path(gettempdir()).glob(f"wardcast-{claim.id}-*"):  # by a worker that was killed
            shutil.rmtree(left, ignore_errors=True)
        with TemporaryDirectory(prefix=f"wardcast-{claim.id}-") as scratch, inbox:
            process = context.Process(
                target=_execute, args=(self._site.settings, claim, Path(scratch), outbox, niceness), daemon=True
            )
            with outbox:
                process.start()
            try:
                self._follow(claim, inbox)
            except EOFError:
                process.join()
                if self.stopping.wait(1):  # a signal to the whole group reached it first
                    self._jobs.release(claim)
                else:
                    self._jobs.fail(
                        claim, f"Its process ended with code {process.exitcode}; -9 usually means too little memory."
                    )
            finally:
                process.kill()
                process.join()

    def _follow(self, claim: Claim, inbox: Connection) -> None:
        progress, renewed_at = (0.0, "starting"), 0.0
        while not self.stopping.is_set():
            if time.monotonic() - renewed_at >= _RENEW_SECONDS:
                if not self._jobs.renew(claim, *progress):
                    return
                renewed_at = time.monotonic()
            if not inbox.poll(_POLL_SECONDS):
                continue
            match inbox.recv():
                case "progress", share, step:
                    progress = share, step
                case "succeeded", result:
                    self._jobs.succeed(claim, result)
                    return
                case "failed", error:
                    self._jobs.fail(claim, error)
                    return
        self._jobs.release(claim)


def _execute(settings: Settings, claim: Claim, scratch: Path, outbox: Connection, niceness: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the worker decides what Ctrl-C means
    when_parent_ends(partial(_abandon, scratch))
    os.nice(niceness)
    outcome: tuple[str, Any]
    try:
        cluster = settings.dask_address if TASKS[claim.kind].spreads else None
        with Site(settings) as site, on_cluster(cluster), acting(claim.created_by):
            progress = Progress(lambda share, step: outbox.send(("progress", share, step)))
            outcome = "succeeded", TASKS[claim.kind].run(site, claim, scratch, progress)
    except WardcastError as error:
        outcome = "failed", str(error)
    except OSError as error:
        outcome = "failed", f"A file could not be read or written: {error.strerror}."
    except Exception as error:
        log.error("Job %s failed: %s", claim.id, trace_without_data(error))
        outcome = "failed", f"An unexpected {type(error).__name__}; the worker's log has the trace."
    outbox.send(outcome)


def _abandon(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)
