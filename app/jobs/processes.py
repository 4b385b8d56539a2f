"""What each of Wardcast's processes does when it starts."""

import logging
import multiprocessing
import threading
from collections.abc import Callable


def start_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")


def when_parent_ends(action: Callable[[], None]) -> None:
    """A process whose parent was killed must not carry on alone."""

    def watch(parent: multiprocessing.process.BaseProcess) -> None:
        parent.join()
        action()

    if parent := multiprocessing.parent_process():
        threading.Thread(target=watch, args=(parent,), daemon=True).start()
