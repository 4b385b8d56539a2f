"""Wardcast's commands as real processes."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx2

from tests.helpers import ADMIN_KEY, free_port

COMMAND = [sys.executable, "-m", "app.cli"]


def environment(settings, **more):
    own = {"HOME": str(settings.home), "DATABASE_URL": settings.database, "ADMIN_KEY": ADMIN_KEY, **more}
    return os.environ | {f"WARDCAST_{name}": value for name, value in own.items()}


@contextmanager
def running(settings, *arguments, **more):
    """`serve` or `worker`, once it says that it is ready."""
    line = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(line, env=environment(settings, **more), stdout=subprocess.PIPE) as process:
        try:
            assert any(line.startswith((b"Docs", b"Waiting")) for line in process.stdout)
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(20)
            finally:
                process.kill()


def api(port):
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
    return httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=30)


@contextmanager
def serving(settings, *options, **more):
    with running(settings, "serve", "--port", port := free_port(), *options, **more), api(port) as client:
        yield client
