"""One prediction over HTTP while a model trains and a file imports

icu-2019's hypotension model, on one connection, for 20 seconds each way. Meanwhile the server's own worker trains
on icu-2019, and `wardcast import` stores a twentieth of the synthetic region. Any error ends the benchmark.
"""

import asyncio
import subprocess
import time

import numpy as np

from benchmarks.bench import COMMAND, DATA, DATABASES, TASKS, client_of, header, row
from benchmarks.population import patient_id
from benchmarks.serving import load, questions
from tests.helpers import wait_for

SECONDS = 20
TRAINED = {
    "name": "meanwhile",
    "task": "completion",
    "cohort": {"kind": "event", "event": "sepsis", "horizon": "PT6H", "every": "PT1H"},
}


def compare(installation, model, folder):
    bodies, quiet = questions("icu-2019", "hours", model), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with installation.serving() as address, client_of(address) as api:
        time.sleep(5)  # the watcher is starting
        found = [asyncio.run(load(address, "/v1/predictions/completion", bodies, 1, SECONDS))]
        job = api.post("/v1/models", json=TRAINED).json()["id"]
        with subprocess.Popen([*COMMAND, "import", folder], env=installation.environment, **quiet) as importing:
            wait_for(
                lambda: any(api.get(f"/v1/patients/{patient_id(n)}/history").is_success for n in range(0, 2000, 20))
            )
            found.append(asyncio.run(load(address, "/v1/predictions/completion", bodies, 1, SECONDS)))
            assert importing.poll() is None and api.get(f"/v1/jobs/{job}").json()["state"] == "running"
            importing.terminate()
        api.post(f"/v1/jobs/{job}/cancel")
    cells = [(f"{rate:.0f}", *(f"{1e3 * np.quantile(own, q):.1f} ms" for q in (0.5, 0.99))) for own, rate in found]
    return *cells[0], *cells[1], f"{np.quantile(found[1][0], 0.99) / np.quantile(found[0][0], 0.99):.1f}x"


def run(bench):
    header(
        "database", "quiet: a second", "p50", "p99", "busy: a second", "p50", "p99", "p99's ratio (target at most 3x)"
    )
    data_set, spec = TASKS["icu-2019, hypotension"]
    for database in DATABASES:
        installation = bench.empty(database)
        installation.command("import", DATA / data_set)
        bench.lend(data_set, spec, installation)
        row(database, *compare(installation, spec["name"], bench.population(0.05)))
