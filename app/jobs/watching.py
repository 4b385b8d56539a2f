"""Runs the watcher and the webhooks in a process of their own, so that scoring never delays an acknowledgement."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from app.errors import WardcastError, trace_without_data
from app.jobs.processes import start_logging, when_parent_ends
from app.settings import Settings
from app.site import Site
from app.timeline import clock

log = logging.getLogger(__name__)
_PAUSE_SECONDS = 0.05  # also lets changes gather, as a round costs little more for many than for one


@contextmanager
def watching(settings: Settings) -> Iterator[None]:
    """A watcher that dies is replaced. Each round is one commit, so stopping at any moment loses nothing."""
    stopping = threading.Event()

    def supervise() -> None:
        while not stopping.is_set():
            process = multiprocessing.get_context("spawn").Process(target=_watch, args=(settings,), daemon=True)
            process.start()
            while process.is_alive() and not stopping.wait(0.2):
                pass
            process.kill()
            process.join()
            if not stopping.wait(1):
                log.error("The watcher ended with code %s, and is started again.", process.exitcode)

    (thread := threading.Thread(target=supervise, name="watching")).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _watch(settings: Settings) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    when_parent_ends(partial(os._exit, 1))
    start_logging()
    from app.live.watcher import Watcher
    from app.live.webhooks import deliver

    with Site(settings) as site:
        watcher, sending = Watcher(site), set[str]()

        def step() -> bool:
            for name in site.interfaces.current().webhooks.keys() - sending:  # a slow receiver delays only itself
                sending.add(name)
                send = partial(lambda name: deliver(site, name, clock.now()), name)
                threading.Thread(target=_repeat, args=(send,), daemon=True).start()
            return watcher.step() and site.store.changes.backlog()[0] > 50

        watcher.warm()
        _repeat(step)


def _repeat(work: Callable[[], bool]) -> None:
    """`work` says whether more is waiting."""
    while True:
        try:
            pause = 0 if work() else _PAUSE_SECONDS
        except Exception as error:
            log.error("%s", error if isinstance(error, WardcastError) else trace_without_data(error))
            pause = 2
        time.sleep(pause)
