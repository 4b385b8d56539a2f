"""SMILE's feature fitting, against the forest fit that follows it

One core each, on the training side of the first fold. Feature fitting runs from stored timelines to the
finished table: the as-of cut, abstraction, choosing all four levels, and computing them.
"""

import numpy as np

from app.methods.smile.model import SmileParams, fit_classifier, fit_features
from benchmarks.bench import examples, fastest, header, row
from benchmarks.sequences import PUBLISHED


def compare(name, cohort, index):
    histories, outcomes = cohort.histories.take(index).reading(cohort.reads), cohort.outcomes.take(index)
    params = SmileParams()
    features, (_, x) = fastest(lambda: fit_features(histories, outcomes, params, 0, cores=1))
    forest, _ = fastest(lambda: fit_classifier(x, outcomes, params, 0, cores=1), repeats=1)
    row(name, f"{len(index):,}", f"{features:.3f} s", f"{forest:.3f} s", f"{features / forest:.2f}")


def run(bench):
    header("data", "patients", "features", "forest", "ratio (target at most 0.5)")
    tables = {f"sequences/{name}": "examples" for name in PUBLISHED} | {"icu-drugs": "examples-kidney-injury"}
    for data_set, table in tables.items():
        cohort = bench.filled(data_set).cohort(examples("timed", "ade-risk", f"{data_set}/{table}.parquet"))
        compare(data_set, cohort, np.flatnonzero(cohort.fold != "0"))
    common = {"kind": "case-control", "case": "X0003", "control": ["X0000", "X0001", "X0002"]}
    cohort = bench.region(0.03).cohort({"name": "timed", "task": "ade-risk", "cohort": common})
    for patients in (3000, 10_000, 30_000):
        compare("the synthetic region", cohort, np.arange(min(patients, len(cohort.histories))))
