"""Scoring every hour of icu-2019's test patients, against single requests

The batch is the whole `wardcast score` command, with its start-up, the log and the file. The single requests go over
one connection. Then one synthetic stay of growing length is scored every hour, from memory.
"""

import asyncio
import time

import numpy as np
import pyarrow.parquet as parquet

from app.scoring.predictor import Predictor
from app.timeline import clock
from benchmarks.bench import DATA, DATABASES, TASKS, fastest, header, row
from benchmarks.serving import load, questions
from tests.helpers import histories_of, interval, lab

HOURLY, DAILY = {"heart_rate": 80, "map": 80, "temperature": 37}, {"creatinine": 90, "potassium": 4.2, "sodium": 139}


def stay(hours):
    rng = np.random.default_rng(0)
    labs = [
        lab(hour, round(usual * rng.normal(1, 0.05), 1), code)
        for tests, step in ((HOURLY, 1), (DAILY, 12))
        for code, usual in tests.items()
        for hour in range(0, hours, step)
    ]
    return histories_of(range(hours), labs=labs, intervals=[interval("icu", 0, kind="encounter")])


def run(bench):
    data_set, spec = TASKS["icu-2019, hypotension"]
    hours = parquet.read_table(
        DATA / data_set / "hours.parquet", columns=["patient_id", "as_of"], filters=[("split", "=", "test")]
    )
    parquet.write_table(hours, path := bench.folder / "hours.parquet")
    header("database", "hours", "scored a second", "single requests a second", "ratio (target 20x)")
    for database in DATABASES:
        bench.lend(data_set, spec, installation := bench.filled(data_set, database))
        _, seconds, _ = installation.measured("score", spec["name"], path, "--out", bench.folder / "scores.parquet")
        with installation.serving() as address:
            time.sleep(5)  # the watcher is starting
            _, single = asyncio.run(
                load(address, "/v1/predictions/completion", questions(data_set, "hours", spec["name"]), 1)
            )
        rate = len(hours) / seconds
        row(database, f"{len(hours):,}", f"{rate:,.0f}", f"{single:.0f}", f"{rate / single:.0f}x")
    print()
    lengths = (100, 1000, 10_000)
    header("model", *(f"an hour of a stay of {length:,}" for length in lengths))
    for name in ("icu-2019, hypotension", "icu-2012, U&E"):
        (installation := bench.filled(TASKS[name][0])).train(spec := TASKS[name][1])
        with installation.site() as site:
            predictor, served, costs = Predictor(site), site.registry.get(spec["name"]), []
            for own in map(stay, lengths):
                asked = served, own.timelines, own.patient, own.as_of, False
                costs.append(fastest(lambda asked=asked, predictor=predictor: predictor.predict(*asked))[0] / len(own))
        row(name, *(f"{cost * clock.SECOND:.0f} µs" for cost in costs))
