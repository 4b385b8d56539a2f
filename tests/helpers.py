"""Short ways to write records and specs. Every patient here is synthetic."""

import json
import socket
import time
from datetime import UTC, datetime
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from app.cli.demo import SPECS
from app.feeds.hl7 import answer
from app.intake.cells import Style
from app.intake.summary import Counts
from app.intake.synthetic import hospital
from app.intake.tables import parse_tables
from app.jobs.worker import Worker
from app.live.watcher import Watcher
from app.methods import METHODS
from app.timeline import clock
from app.timeline.abstraction import Sequences
from app.timeline.catalogue import Catalogue
from app.timeline.chart import chart
from app.timeline.histories import Histories
from app.timeline.timelines import Timelines
from app.training.order import Order
from app.training.spec import Spec
from app.training.train import train

ADMIN_KEY = "the-admin-key-of-the-tests"
CATALOGUE = Catalogue.load()
START = clock.micros(datetime(2024, 3, 1, tzinfo=UTC))
PATIENTS = [f"p{number:03}" for number in range(300)]
SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not here")
_edits = count(1)
_QUICK = {"smile": {"trees": 40}, "lstm": {"epochs": 6}}


def hours(number):
    return START + int(number * clock.HOUR)


def at(hour):
    return None if hour is None else clock.iso(hours(hour))


def lab(hour, value, code="potassium", patient_id="p", known=None, **fields):
    return {"patient_id": patient_id, "code": code, "time": at(hour), "value": value, "known_at": at(known), **fields}


def interval(code, start, end=None, patient_id="p", kind="medication", known=None, **fields):
    times = {"start": at(start), "end": at(end), "known_at": at(known)}
    return {"patient_id": patient_id, "kind": kind, "code": code, **times, **fields}


def write(site, now=None, **tables):
    counts, parsed = Counts(), parse_tables(tables, Style())
    counts.add(parsed, site.store.records.write(parsed.records, now and hours(now)))
    return counts.model_dump(exclude_defaults=True)


def history(site, hour=100_000, patient_id="p"):
    return chart(site.store.records.read([patient_id], with_text=True), 0, hours(hour))


def values(site, hour=100_000):
    return [row["value"] for row in history(site, hour)["labs"]]


def histories_of(moments, **tables):
    """The one patient in `tables` at each of `moments`, with every code as an input."""
    timelines = Timelines.unstored(parse_tables(tables, Style()).records, CATALOGUE, clock.now())
    return Histories(timelines, np.zeros(len(moments), "i8"), np.array(list(map(hours, moments)))).reading(bool)


def sequences_of(lists):
    """From lists of (start, end, symbol)."""
    rows = np.array([row for own in lists for row in sorted(own)], "i8").reshape(-1, 3)
    start, end, symbol = rows.T.copy()
    return Sequences(np.cumsum([0, *map(len, lists)]), symbol, start, end, np.arange(len(rows)), np.arange(len(rows)))


@cache
def _hospital():
    return list(hospital(PATIENTS, START))


def fill_hospital(site):
    for records in _hospital():
        site.store.records.write(records)


def mid_stay(site, patient_ids):
    """Each of the hospital's patients, 40 hours after admission."""
    timelines = site.store.records.read(patient_ids, with_text=True)
    stays = timelines.in_hindsight(timelines.codebook.where(lambda meaning: meaning.code == "ward"))
    return Histories(timelines, np.arange(len(patient_ids)), stays["time"] + 40 * clock.HOUR)


def spec_for(method, **changes):
    spec = next(spec for spec in SPECS if spec["task"] == METHODS[method].task)
    patients = [{"patient_id": name, "split": "train" if place % 5 else "test"} for place, name in enumerate(PATIENTS)]
    params = spec.get("params", {}) | _QUICK.get(method, {})
    return (
        spec
        | {
            "name": method,
            "method": method.partition("-")[0],
            "cohort": spec["cohort"] | {"patients": patients},
            "params": params,
        }
        | changes
    )


def trained(site, spec):
    return train(site, Order.of(site, Spec.parse(spec)))


def publish_demo_models(site):
    for method in METHODS:
        site.registry.publish(*trained(site, spec_for(method)))


def configure(site, **interfaces):
    (site.settings.home / "interfaces.yaml").write_text(json.dumps(interfaces) + " " * next(_edits))


def stamp(hour):
    return "" if hour is None else f"{clock.moment(hours(hour)):%Y%m%d%H%M%S}+0000"


def segment(name, **fields):
    """`segment("PID", f3="p")` is `PID|||p`."""
    given = {int(number[1:]): str(value) for number, value in fields.items()}
    return "|".join([name, *(given.get(number, "") for number in range(1, max(given, default=0) + 1))])


def message(kind, *segments, sent=10, patient="p", sender="LAB|H", tail="P|2.5.1"):
    header = f"MSH|^~\\&|{sender}|US|HERE|{stamp(sent)}||{kind}|{next(_edits)}|{tail}"
    return "\r".join([header, *[f"PID|1||{patient}"] * bool(patient), *segments]).encode()


def obx(value, status="F", code="2823-3^^LN", unit="mmol/L", **fields):
    return segment("OBX", **{"f2": "NM", "f3": code, "f5": value, "f6": unit, "f11": status} | fields)


def oru(*results, taken=1, reported=2, order="1", **more):
    return message("ORU^R01", segment("OBR", f3=order, f7=stamp(taken), f22=stamp(reported)), *results, **more)


def send(site, raw):
    """The acknowledgement's code, and its error's text."""
    [reply] = answer(site, raw, insisting=True)
    fields = {line[:3]: line.split("|") for line in reply.decode().split("\r")}
    return " ".join([fields["MSA"][1], *fields.get("ERR", [])[8:]])


def catch_up(site):
    watcher = Watcher(site)
    while watcher.step():
        pass
    assert site.store.changes.backlog()[0] == 0


def key_with(client, *roles):
    key = client.post("/v1/keys", json={"name": "-".join(roles), "roles": roles}).json()["key"]
    return {"Authorization": f"Bearer {key}"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def finished(client, response):
    """Run the job that `response` accepted, and return how it ended."""
    assert response.status_code == 202, response.text
    with Worker(client.app.state.site).in_background():
        return wait_for(lambda: (job := client.get(response.headers["Location"]).json())["finished_at"] and job)
