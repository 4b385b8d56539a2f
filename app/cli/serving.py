"""`wardcast serve` and `wardcast worker`."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from tempfile import TemporaryDirectory

import uvicorn

from app.errors import Unavailable
from app.feeds.mllp import Listener
from app.jobs.processes import start_logging
from app.jobs.watching import watching
from app.jobs.worker import Worker
from app.settings import read_settings
from app.site import Site

MAX_CONNECTIONS, _GRACE_SECONDS = 2000, 60


def address(host: str, port: int) -> str:
    """The URL to show, once the port is known to be free."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}. Try --port."
        ) from None
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announce(host: str, port: int, text: str) -> None:
    while True:
        with suppress(OSError), socket.create_connection((host, port)):
            print(text, flush=True)
            return
        time.sleep(0.1)


def run_server(
    host: str,
    port: int,
    workers: int,
    run_jobs: bool,
    welcome: str = "",
    beside: Callable[[Site], AbstractContextManager[None]] | None = None,
) -> None:
    """`welcome` is printed, with the addresses of the console and the docs, once requests are answered."""
    start_logging()
    url = address(host, port)
    # uvicorn raises the signal again once it has stopped; the worker must then still hand its job back.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with Site(read_settings()) as site, ExitStack() as stack:
        mllp = site.interfaces.checked().mllp
        if generated := site.first_key():
            print(f"The admin key, shown only now: {generated}", flush=True)
        if run_jobs:
            stack.enter_context(Worker(site).in_background())
            stack.enter_context(watching(site.settings))
        if mllp:
            stack.enter_context(Listener(site, mllp).in_background())
            welcome = f"MLLP: {mllp.host}, port {mllp.port}{', with TLS' * bool(mllp.tls)}\n{welcome}"
        if beside:
            stack.enter_context(beside(site))
        if workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(TemporaryDirectory(prefix="wardcast-"))
        threading.Thread(
            target=_announce, args=(host, port, f"\nConsole: {url}/\nDocs: {url}/docs\n{welcome}"), daemon=True
        ).start()
        uvicorn.run(
            "app.main:app",
            host=host,
            port=port,
            workers=workers,
            access_log=False,
            log_level="warning",
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
            timeout_worker_healthcheck=60,
        )


def run_worker() -> None:
    start_logging()
    with Site(read_settings()) as site:
        worker = Worker(site)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: worker.stopping.set())
        site.interfaces.checked()
        print("Waiting for jobs and new records.", flush=True)
        with watching(site.settings):
            worker.run()
