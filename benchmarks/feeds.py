"""HL7 v2 over MLLP: stored against python-hl7's server that stores nothing, and from a message to the worklist

The stream goes over one connection of python-hl7's client, into an empty database, with the watcher running. Each
figure is the median of three runs, taken in turns with the peer's.
"""

import http.client
import json
import queue
import re
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np
from hl7.client import MLLPClient

from benchmarks.bench import DATA, DATABASES, KEY, TASKS, header, row
from tests.helpers import free_port, wait_for

STREAM = DATA.parent / "samples/hl7/google-simhospital/stream-1013-messages.txt"
RATE, SECONDS, EVERY = 100, 60, 10  # every tenth message is looked for over HTTP
PANEL = {"2951-2": (139, 5, "mmol/L"), "2823-3": (4.4, 0.9, "mmol/L"), "22664-7": (9, 2, "mmol/L")}
PANEL |= {"14682-9": (110, 25, "umol/L"), "1963-8": (24, 3, "mmol/L")}


@contextmanager
def fed(installation):
    port, simulator = free_port(), {"timezone": "Europe/London", "processing_ids": ["P", "T"], "ignore_types": "MDM"}
    simulator["codes"] = {
        f"tt-0003-0{n + 1}": test for n, test in enumerate(["creatinine", "potassium", "sodium", "urea"])
    }
    (installation.home / "interfaces.yaml").write_text(
        json.dumps({"mllp": {"port": port}, "senders": {"SIMHOSP": simulator}})
    )
    with installation.serving() as address:
        with MLLPClient("127.0.0.1", port) as client:
            client.send_message(panel("warming-up", 0, np.random.default_rng(0)))
        wait_for(lambda: entries(http.client.HTTPConnection(*address), "warming-up"))
        yield address, port


def entries(connection, patient_id):
    connection.request("GET", f"/v1/worklist?patient_id={patient_id}", headers={"Authorization": f"Bearer {KEY}"})
    return json.load(connection.getresponse())["items"]


def panel(patient_id, number, rng):
    now = f"{datetime.now(UTC):%Y%m%d%H%M%S}+0000"
    segments = [
        f"MSH|^~\\&|LAB|BENCH|||{now}||ORU^R01|{number}|P|2.5.1",
        f"PID|1||{patient_id}",
        f"OBR|1||{number}|UE|||{now}",
    ]
    segments += [
        f"OBX|1|NM|{code}^^LN||{rng.normal(mean, spread):.1f}|{unit}|||||F"
        for code, (mean, spread, unit) in PANEL.items()
    ]
    return "\r".join(segments)


def rate(port, messages):
    with MLLPClient("127.0.0.1", port) as client:
        began = time.perf_counter()
        for message in messages:
            assert re.search(rb"MSA\|[AC]A", client.send_message(message))
        return len(messages) / (time.perf_counter() - began)


def peer_rate(messages):
    port = free_port()
    with subprocess.Popen([sys.executable, "-m", "benchmarks.bare_mllp", str(port)]) as server:
        try:
            time.sleep(1)
            rate(port, messages[:20])
            return rate(port, messages)
        finally:
            server.terminate()


def delays(address, port, patient_ids):
    """From the moment at which each message was due to be sent, so that a slow acknowledgement counts too."""
    sent, found, rng = queue.SimpleQueue(), [], np.random.default_rng(0)

    def look():
        connection = http.client.HTTPConnection(*address)
        for patient_id, due in iter(sent.get, None):
            while not entries(connection, patient_id):
                time.sleep(0.01)
            found.append(time.perf_counter() - due)

    (looking := threading.Thread(target=look)).start()
    with MLLPClient("127.0.0.1", port) as client:
        began = time.perf_counter()
        for number, patient_id in enumerate(patient_ids[: RATE * SECONDS], start=1):
            time.sleep(max((due := began + number / RATE) - time.perf_counter(), 0))
            assert b"MSA|AA" in client.send_message(panel(patient_id, number, rng))
            if not number % EVERY:
                sent.put((patient_id, due))
    sent.put(None)
    looking.join()
    return found


def run(bench):
    messages = [one.strip() for one in re.split(rb"(?=MSH\|)", STREAM.read_bytes()) if one.strip()]
    header("database", "stored a second", "python-hl7, storing nothing", "ratio (target 0.5)")
    for database in DATABASES:
        ours, peer = [], []
        for _ in range(3):
            with fed(bench.empty(database)) as (_, port):
                ours.append(rate(port, messages))
            peer.append(peer_rate(messages))
        ours, peer = statistics.median(ours), statistics.median(peer)
        row(database, f"{ours:,.0f}", f"{peer:,.0f}", f"{ours / peer:.2f}")
    print()
    header("database", "model", "message to worklist: p50", "p99 (target 1 s)", "longest")
    data_set, spec = TASKS["icu-2012, U&E"]
    for database in DATABASES:
        for watched in (False, True):
            installation = bench.empty(database)
            installation.command("import", DATA / data_set)
            if watched:
                installation.train(spec | {"watch": "on"})
            with installation.site() as site:
                patient_ids = site.store.records.patient_ids()
            with fed(installation) as (address, port):
                found = delays(address, port, patient_ids)
            row(
                database,
                "priority, on" if watched else "rules alone",
                *(f"{np.quantile(found, share):.2f} s" for share in (0.5, 0.99, 1)),
            )
