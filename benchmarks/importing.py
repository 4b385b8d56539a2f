"""Importing into PostgreSQL, against plain COPY into the same table

The import is the whole command, start-up and migration included. COPY loads the rows that the import
stored, from a text file made beforehand, into the emptied table with its index.
"""

import os
import subprocess
import time

import psycopg
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet

from benchmarks.bench import COMMAND, DATA, DATABASES, header, row


def timed_import(installation, folder):
    """Seconds, and peak memory in MiB."""
    began, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*COMMAND, "import", folder], env=installation.environment, **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def timed_copy(url, dump):
    table = 'records (patient, seq, record, term, time, "end", known_at, value, id)'
    with psycopg.connect(url, autocommit=True) as connection, connection.cursor() as cursor, dump.open("w+b") as file:
        with cursor.copy(f"COPY {table} TO STDOUT") as copy:
            file.writelines(copy)
        cursor.execute("TRUNCATE records")
        cursor.execute("CHECKPOINT")
        file.seek(0)
        began = time.perf_counter()
        with cursor.copy(f"COPY {table} FROM STDIN") as copy:
            while block := file.read(1 << 20):
                copy.write(block)
        return time.perf_counter() - began


def as_csv(original, folder):
    folder.mkdir()
    for table in ("patients", "labs", "intervals"):
        source = parquet.ParquetFile(original / f"{table}.parquet")
        with arrow_csv.CSVWriter(folder / f"{table}.csv", source.schema_arrow) as writer:
            for batch in source.iter_batches():
                writer.write(batch)
    return folder


def run(bench):
    if "PostgreSQL" not in DATABASES:
        print("Not measured: run under scripts/with-postgres.")
        return
    bench.filled("icu-drugs")  # so that no kernel is compiled while the clock runs
    header("data", "from", "import", "COPY", "rate against COPY (target 0.5)", "peak memory")
    for name, original in (("icu-2019", DATA / "icu-2019"), ("a tenth of the region", bench.population(0.1))):
        for form, folder in (("Parquet", original), ("CSV", as_csv(original, bench.folder / f"{name} as CSV"))):
            installation = bench.empty("PostgreSQL")
            seconds, memory = timed_import(installation, folder)
            copy = timed_copy(installation.url, bench.folder / "dump")
            row(name, form, f"{seconds:.1f} s", f"{copy:.1f} s", f"{copy / seconds:.2f}", f"{memory:,.0f} MiB")
