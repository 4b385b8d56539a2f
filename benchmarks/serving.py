"""One explained, logged prediction over HTTP, against a bare FastAPI route around a 500-tree forest

One server process each, and the load from another. Every request names a different stored patient, drawn
at random. The peer is measured again beside each row.
"""

import asyncio
import json
import re
import sys
import time

import numpy as np
import pyarrow.parquet as parquet

from benchmarks.bench import DATA, DATABASES, KEY, TASKS, header, listening, row

SECONDS = 4
# Each task's default model, and a table of moments to ask it about.
ASKED = {
    "icu-drugs, kidney injury": "examples-kidney-injury",
    "icu-2019, hypotension": "hours",
    "icu-2012, U&E": "examples",
    "liver": "examples",
}


async def load(address, path, bodies, connections, seconds=SECONDS):
    """Each request's latency, and the requests a second. A general client would be slower than the server."""
    head = f"POST {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {KEY}\r\nContent-Type: application/json\r\n"
    requests = [f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode() for body in map(json.dumps, bodies)]
    latencies, began = [], time.perf_counter()

    async def connection(place):
        reader, writer = await asyncio.open_connection(*address)
        while (sent := time.perf_counter()) < began + seconds:
            writer.write(requests[(place := place + connections) % len(requests)])
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1]))
            latencies.append(time.perf_counter() - sent)
        writer.close()

    await asyncio.gather(*map(connection, range(connections)))
    return np.array(latencies), len(latencies) / (time.perf_counter() - began)


def questions(data_set, table, model):
    rows = parquet.read_table(DATA / data_set / f"{table}.parquet")
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:5000]).to_pylist()
    return [{"model": model, "patient_id": one["patient_id"], "as_of": one["as_of"].isoformat()} for one in rows]


def run(bench):
    header("model", "database", "connections", "requests a second", "p50", "p99", "bare route", "ratio (target 10x)")
    features = [{"values": values} for values in np.random.default_rng(0).normal(size=(100, 20)).tolist()]
    with listening([sys.executable, "-m", "uvicorn", "benchmarks.bare_route:app", "--no-access-log"]) as bare:
        for name, table in ASKED.items():
            data_set, spec = TASKS[name][0], TASKS[name][1]
            for database in DATABASES:
                installation, bodies = bench.filled(data_set, database), questions(data_set, table, spec["name"])
                bench.lend(data_set, spec, installation)
                with installation.serving() as address:
                    time.sleep(5)  # the watcher is starting
                    for connections in (1, 16):
                        latencies, ours = asyncio.run(
                            load(address, f"/v1/predictions/{spec['task']}", bodies, connections)
                        )
                        _, peer = asyncio.run(load(bare, "/predict", features, connections))
                        times = (f"{1e3 * np.quantile(latencies, share):.1f} ms" for share in (0.5, 0.99))
                        row(name, database, connections, f"{ours:,.0f}", *times, f"{peer:.0f}", f"{ours / peer:.1f}x")
