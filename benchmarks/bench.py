"""What the benchmarks share: installations filled and trained through the command, each made once."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

from app.intake.files import TableFile
from app.settings import Settings
from app.site import Site
from app.training.cohort import build_cohort
from app.training.order import Order
from app.training.spec import Spec
from benchmarks.population import write_population
from tests import databases
from tests.helpers import free_port

DATA = Path(__file__).parents[2] / "shared" / "data"
DATABASES = ["SQLite", "PostgreSQL"] if databases.CLUSTER else ["SQLite"]
KEY = "the-key-of-the-benchmarks"
COMMAND = [sys.executable, "-m", "app.cli"]
PEAK = [sys.executable, "-m", "benchmarks.peak"]


def examples(name, task, path, **more):
    return {"name": name, "task": task, "cohort": {"kind": "examples", "file": str(DATA / path)}, **more}


def hourly(event, horizon):
    cohort = {"kind": "event", "event": {"code": event}, "horizon": horizon, "every": "PT1H"}
    return {"name": event, "task": "completion", "cohort": cohort | {"patients": str(DATA / "icu-2019/hours.parquet")}}


def by(method, spec):
    return spec | {"name": f"{spec['name']}-{method}", "method": method}


# Each task on real data: its data set, and its spec with the default method.
TASKS = {
    "icu-2012, U&E": ("icu-2012", examples("panel", "priority", "icu-2012/examples.parquet")),
    "icu-2012, all tests": (
        "icu-2012",
        examples("all-tests", "priority", "icu-2012/examples.parquet", inputs={"labs": "all", "intervals": "all"}),
    ),
    "icu-2019, hypotension": ("icu-2019", hourly("hypotension", "PT6H")),
    "icu-2019, sepsis": ("icu-2019", hourly("sepsis", "PT6H")),
    "icu-drugs, hypokalaemia": (
        "icu-drugs",
        examples("hypokalaemia", "ade-risk", "icu-drugs/examples-hypokalaemia.parquet"),
    ),
    "icu-drugs, kidney injury": (
        "icu-drugs",
        examples("kidney-injury", "ade-risk", "icu-drugs/examples-kidney-injury.parquet"),
    ),
    "liver": ("liver", examples("liver", "lab-trend", "liver/examples.parquet")),
    "thrombosis": ("thrombosis", examples("thrombosis", "lab-trend", "thrombosis/examples.parquet")),
}
SEQUENCES = {
    name: (f"sequences/{name}", examples(name, "ade-risk", f"sequences/{name}/examples.parquet"))
    for name in ("auslan2", "blocks", "context", "hepatitis", "pioneer", "skating")
}


def fastest(work, repeats=3):
    """The least of several timings in seconds, after a run that warms up, and the work's result."""
    result, timings = work(), []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        timings.append(time.perf_counter() - began)
    return min(timings), result


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


@contextmanager
def listening(command, environment=None):
    """Runs a server on a free loopback port, and gives its address once it is ready."""
    port = free_port()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--port", str(port)], env=environment, **quiet) as server:
        try:
            for _ in range(1200):
                with suppress(httpx2.TransportError):
                    httpx2.get(f"http://127.0.0.1:{port}/ready", trust_env=False)
                    break
                time.sleep(0.1)
            yield "127.0.0.1", port
        finally:
            server.terminate()


def client_of(address):
    headers = {"Authorization": f"Bearer {KEY}"}
    return httpx2.Client(base_url="http://{}:{}".format(*address), headers=headers, trust_env=False, timeout=600)


@dataclass
class Installation:
    home: Path
    url: str | None
    models: dict = field(default_factory=dict)

    @property
    def environment(self):
        outside = {name: value for name, value in os.environ.items() if not name.startswith("WARDCAST_")}
        own = {"HOME": str(self.home), "DATABASE_URL": self.url or "", "ADMIN_KEY": KEY}
        return outside | {f"WARDCAST_{name}": value for name, value in own.items()}

    def site(self):
        return Site(Settings(home=self.home, database_url=self.url))

    def command(self, *arguments, runner=()):
        line = [*runner, *COMMAND, *map(str, arguments)]
        done = subprocess.run(line, env=self.environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def measured(self, *arguments):
        """A command's output, its seconds, and the most bytes that any of its processes held."""
        began, output = time.perf_counter(), self.command(*arguments, runner=PEAK)
        return output, time.perf_counter() - began, int((self.home / "peak").read_text())

    def file_of(self, spec):
        (path := self.home / "spec.yaml").write_text(json.dumps(spec))
        return path

    def train(self, spec):
        if spec["name"] not in self.models:
            output, seconds, peak = self.measured("train", self.file_of(spec), "--json")
            self.models[spec["name"]] = json.loads(output) | {"seconds": seconds, "bytes": peak}
        return self.models[spec["name"]]

    def cohort(self, spec):
        with self.site() as site:
            order = Order.of(site, Spec.parse(spec), lambda name: TableFile(Path(name), name).whole(site.file_style()))
            return build_cohort(site, order)

    def serving(self):
        return listening([*COMMAND, "serve"], self.environment)


class Bench(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._filled = folder, {}

    def empty(self, database):
        (home := self.folder / str(time.monotonic_ns())).mkdir()
        return Installation(home, self.enter_context(databases.postgres_database()) if database != "SQLite" else None)

    def population(self, share):
        if not (folder := self.folder / f"region-{share}").exists():
            write_population(folder, share)
        return folder

    def region(self, share, database="SQLite"):
        return self.filled(self.population(share), database)

    def lend(self, data_set, spec, installation):
        """A model is trained once, and copied to whichever installation wants it."""
        (source := self.filled(data_set)).train(spec)
        if source is not installation:
            folder = Path("models", spec["name"])
            shutil.copytree(source.home / folder, installation.home / folder, dirs_exist_ok=True)

    def filled(self, data_set, database="SQLite"):
        if (data_set, database) not in self._filled:
            self._filled[data_set, database] = self.empty(database)
            self._filled[data_set, database].command("import", DATA / data_set)
        return self._filled[data_set, database]
