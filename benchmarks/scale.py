"""A synthetic region in PostgreSQL, at 1%, 10% and all of 1.3 million patients and 84 million entries

Each step is the whole command, with the most memory that any of its processes held. The cohort is everyone, once a
year. The worklist has the last week's U&E panels of at most 2,000 patients waiting, and a reviewed entry for every
patient. A latency is the median over one connection. The full size needs about 25 GB of disk.
"""

import asyncio
import statistics
import time

import numpy as np

from app.store.worklist import Entry
from benchmarks.bench import DATABASES, client_of, header, row
from benchmarks.population import AS_OF, PATIENTS, SPEC, patient_id
from benchmarks.serving import load

SHARES, WAITING = (0.01, 0.1, 1), 2000


def fill_worklist(site, patients):
    """Copies of a real entry, since reviewing a million one by one would take hours."""
    [entry, *_] = site.store.worklist.page(1, None)
    site.store.database.query("DELETE FROM worklist")
    for first in range(0, patients, 20_000):
        own = [
            entry._replace(id=f"{n:024x}", patient_id=patient_id(n), time=entry.time - n, reviewed=int(n >= WAITING))
            for n in range(first, min(first + 20_000, patients))
        ]
        site.store.database.append("worklist", Entry._fields, own)
    for upkeep in ("VACUUM ANALYZE", "CHECKPOINT"):  # or they would run beside the requests
        site.store.database.query(upkeep)


def median_ms(request, repeats=30):
    timings = []
    for number in range(repeats):
        began = time.perf_counter()
        request(number)
        timings.append(time.perf_counter() - began)
    return f"{1e3 * statistics.median(timings):.1f} ms"


def measure(bench, share):
    installation, patients, found = bench.empty("PostgreSQL"), round(PATIENTS * share), {}
    for name, arguments in {
        "import": ("import", bench.population(share)),
        "count the cohort": ("train", installation.file_of(SPEC), "--dry-run"),
        "train": ("train", installation.file_of(SPEC)),
        "score everyone": ("score", SPEC["name"], "--as-of", AS_OF, "--out", bench.folder / "scores.parquet"),
    }.items():
        _, seconds, peak = installation.measured(*arguments)
        found[name] = f"{seconds:.0f} s, {peak / 2**30:.1f} GiB"
    installation.command("worklist", "replay", "--tests", "creatinine", "--since", "2014-12-31T00:00Z")
    with installation.site() as site:
        evaluation = site.registry.get(SPEC["name"]).manifest.evaluation
        found["AUROC; observed over expected"] = (
            f"{evaluation['auroc']:.3f}; {evaluation['observed_over_expected']:.2f}"
        )
        fill_worklist(site, patients)
    asked = np.random.default_rng(0).integers(patients, size=5000)
    bodies = [{"model": SPEC["name"], "patient_id": patient_id(number), "as_of": AS_OF} for number in asked]
    with installation.serving() as address, client_of(address) as api:
        time.sleep(5)  # the watcher is starting
        latencies, _ = asyncio.run(load(address, "/v1/predictions/ade-risk", bodies, 1))
        found["one prediction"] = f"{1e3 * np.median(latencies):.1f} ms"
        for name, query in (("the worklist", ""), ("its reviewed entries", "?state=reviewed")):
            found[name] = median_ms(lambda _, query=query: api.get(f"/v1/worklist{query}").raise_for_status())
    return found


def run(bench):
    if "PostgreSQL" not in DATABASES:
        print("Not measured: run under scripts/with-postgres.")
        return
    columns = [measure(bench, share) for share in SHARES]
    header("step", *(f"{round(PATIENTS * share):,} patients" for share in SHARES))
    for name in columns[0]:
        row(name, *(column[name] for column in columns))
