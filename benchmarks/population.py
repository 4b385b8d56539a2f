"""A synthetic region with as many patients and entries as the SMILE paper's source. No real patient is behind it.

Codes follow Zipf's law, and histories are skewed in length. One effect is planted: the outcome is rare, and follows
a certain drug more often, and most of all in those whose creatinine is high.
"""

from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as parquet

from app.timeline.clock import DAY, MINUTE, YEAR

PATIENTS, ENTRIES = 1_314_646, 84_000_000
BEGINS, YEARS = 1_230_768_000_000_000, 6  # from 2009
OUTCOME = "D61.1"
SPEC = {
    "name": "anaemia",
    "task": "ade-risk",
    "cohort": {"kind": "event", "event": OUTCOME, "horizon": "P365D", "every": "P365D"},
}
AS_OF = "2013-06-01T00:00:00Z"
_DIAGNOSES = [f"X{number:04}" for number in range(9000)]
_DRUGS = [f"drug-{number}" for number in range(1300)]
_PANEL = {"creatinine": 85, "sodium": 139, "potassium": 4.2, "urea": 6, "bicarbonate": 25}
_TESTS = _PANEL | {f"test-{number}": 50 for number in range(1800)}
_CULPRIT, _A_BATCH = 12, 20_000


def patient_id(number):
    return f"r{number:07}"


def write_population(folder, share):
    """As three Parquet files. Returns the patients and the entries."""
    count, entries, writers = round(PATIENTS * share), 0, {}
    folder.mkdir()
    with ExitStack() as stack:
        for first in range(0, count, _A_BATCH):
            for name, table in _tables(range(first, min(first + _A_BATCH, count))).items():
                if name not in writers:
                    writers[name] = stack.enter_context(parquet.ParquetWriter(folder / f"{name}.parquet", table.schema))
                writers[name].write_table(table)
                entries += len(table) * (name != "patients")
    return count, entries


def _tables(numbers):
    rng, count, ids = np.random.default_rng(numbers.start), len(numbers), pa.array(map(patient_id, numbers))
    lengths = 1 + rng.poisson((ENTRIES / PATIENTS - 1) * rng.lognormal(-0.5, 1, count))
    owner = np.arange(count).repeat(lengths)
    began, kidney = rng.uniform(0, YEARS - 1, count), rng.normal(size=count)
    time = BEGINS + ((began[owner] + rng.random(len(owner)) * (YEARS - began[owner])) * YEAR).astype("i8")
    time -= time % MINUTE
    tested, diagnosed, treated = (np.flatnonzero(own) for own in rng.multinomial(1, [0.6, 0.25, 0.15], len(owner)).T)

    test, diagnosis, drug = (
        _zipf(rng, len(own), len(codes))
        for own, codes in ((tested, _TESTS), (diagnosed, _DIAGNOSES), (treated, _DRUGS))
    )
    value = np.array(list(_TESTS.values()))[test] * rng.normal(1, 0.03, len(test))
    value *= np.exp(0.25 * kidney[owner[tested]] * (test == 0))
    exposed = treated[drug == _CULPRIT]
    harmed = np.append(
        exposed[rng.random(len(exposed)) < 0.03 * np.exp(kidney[owner[exposed]])], rng.choice(diagnosed, count // 1000)
    )
    onset = np.minimum(time[harmed] + rng.integers(7, 365, len(harmed)) * DAY, BEGINS + YEARS * YEAR)

    def times(*parts):
        return pa.array(np.concatenate(parts), pa.timestamp("us", "UTC"))

    def words(names, *parts):
        return pc.take(list(names), np.concatenate(parts))

    return {
        "patients": pa.table(
            {
                "patient_id": ids,
                "sex": words(["female", "male"], rng.integers(2, size=count)),
                "birth_date": pa.array(rng.integers(-15_000, 8000, count, "i4"), pa.date32()),
            }
        ),
        "labs": pa.table(
            {
                "patient_id": ids.take(owner[tested]),
                "code": words(_TESTS, test),
                "time": times(time[tested]),
                "value": value.round(2),
            }
        ),
        "intervals": pa.table(
            {
                "patient_id": ids.take(owner[np.concatenate([harmed, diagnosed, treated])]),
                "kind": words(
                    ["diagnosis", "medication"], np.repeat([0, 1], [len(harmed) + len(diagnosed), len(drug)])
                ),
                "code": words(
                    [OUTCOME, *_DIAGNOSES, *_DRUGS], np.zeros_like(harmed), 1 + diagnosis, 1 + len(_DIAGNOSES) + drug
                ),
                "start": times(onset, time[diagnosed], time[treated]),
                "end": times(onset, time[diagnosed], time[treated] + rng.integers(1, 90, len(drug)) * DAY),
            }
        ),
    }


def _zipf(rng, count, codes):
    shares = 1 / np.arange(2, codes + 2)
    return (shares.cumsum() / shares.sum()).searchsorted(rng.random(count)).clip(max=codes - 1)
