"""Input at and past each stated limit, against a server whose memory is capped."""

import gzip
import io
import json
import resource
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from app.api.rows import MAX_ROWS
from app.errors import InvalidInput, TooLarge
from app.settings import Settings
from app.store import records
from app.yaml_files import read_yaml
from tests.helpers import at, free_port, history, lab, obx, oru, wait_for, write
from tests.processes import api, running

pytestmark = pytest.mark.xdist_group("capped")
CAP, HEADER = 3 << 30, b"patient_id,code,time,value\n"


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """The jobs' processes inherit the cap. A request may take 30 seconds."""
    settings, port = Settings(home=tmp_path_factory.mktemp("capped")), free_port()
    with running(settings, "serve", "--port", port) as server, api(port) as client:
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (CAP, CAP))
        yield client
        assert client.get("/ready").is_success


def many(item, count):
    return "[" + ",".join([item] * count) + "]"


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


BODIES = {
    "bytes": ("/v1/records", lambda: " " * (33 << 20), 413, "32 MB"),
    "rows": ("/v1/records", lambda: f'{{"labs": {many("{}", MAX_ROWS + 1)}}}', 422, "200000"),
    "faulty rows": (
        "/v1/records",
        lambda: '{"labs": ' + many('{"a": 1, "b": 1, "c": 1}', MAX_ROWS) + "}",
        422,
        "labs[0]",
    ),
    "values": ("/fhir", lambda: many("[]", 10_000_000), 413, "values"),
    "faulty values": (
        "/fhir/Patient",
        lambda: f'{{"resourceType": "Patient", "identifier": {many("1", 2_900_000)}}}',
        422,
        "identifier",
    ),
    "repeats": (
        "/fhir/Patient",
        lambda: f'{{"resourceType": "Patient", "identifier": {many("{}", 1_400_000)}}}',
        422,
        "10000",
    ),
    "faulty spec": ("/v1/models", lambda: '{"inputs": {"labs": ' + many("[]", 1_400_000) + "}}", 422, "name"),
    "fields": ("/v1/records", lambda: json.dumps(dict.fromkeys(range(2_000_000), 1)), 413, "1,000 fields"),
    "nesting": ("/v1/records", lambda: nested(2000), 422, "JSON"),
    "nesting in a spec": ("/v1/models", lambda: f'{{"params": {nested(1000)}}}', 422, "name"),
    "nesting in a resource": (
        "/fhir/Patient",
        lambda: f'{{"resourceType": "Patient", "x": {nested(1000)}}}',
        422,
        "deep",
    ),
    "examples": ("/v1/predictions/priority/batch", lambda: f'{{"examples": {many("{}", 10_001)}}}', 422, "10000"),
    "segments": ("/v1/hl7", lambda: oru(*[obx(4)] * 50_001), 200, "over 50,000 segments"),
    "messages": ("/v1/hl7", lambda: b"MSH|^~\\&|\r" * 2_000_000, 200, "10,000 messages"),
    "expression": (
        "/v1/searches",
        lambda: json.dumps({"kind": "milprit", "min_support": 0.1, "expression": "(" * 40}),
        422,
        "30 deep",
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body_past_a_limit_is_refused(capped, name):
    path, body, status, cause = BODIES[name]
    reply = capped.post(path, content=body())
    assert reply.status_code == status and cause in reply.text and len(reply.content) < 100_000


def test_the_most_rows_are_stored_and_read_back(capped):
    labs = [lab(number / 60, 4 + number % 7 / 10, patient_id="long") for number in range(MAX_ROWS)]
    assert capped.post("/v1/records?history=true", json={"labs": labs}).json()["stored"] == MAX_ROWS
    assert len(capped.get("/v1/patients/long/history").json()["labs"]) == MAX_ROWS


def workbook():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(70 << 20))
    return file.getvalue()


def repeated_text():
    long = pa.DictionaryArray.from_arrays(np.zeros(100_000, "i4"), ["x" * 1_000_000])
    table = pa.table(dict.fromkeys(("patient_id", "code", "time", "value"), long))
    parquet.write_table(table, file := io.BytesIO(), store_schema=False, dictionary_pagesize_limit=1 << 24)
    return file.getvalue()


FILES = {
    "gzipped table": (lambda: gzip.compress(HEADER + f"p,urea,{at(1)},5\n".encode() * 3_000_000), "expands"),
    "gzipped messages": (lambda: gzip.compress(oru(obx(4)) + b"\r" * (100 << 20)), "expands"),
    "workbook": (workbook, "expands"),
    "parquet": (repeated_text, "expands"),
    "row": (lambda: HEADER + b"p," * (5 << 20), "4 MiB"),
}


def failure(client, accepted):
    return wait_for(lambda: client.get(accepted.headers["location"]).json()["error"], 30)


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused(capped, name):
    content, cause = FILES[name]
    assert cause in failure(capped, capped.post("/v1/imports", content=content()))


def test_a_search_past_its_limit_is_refused(capped):
    rng = np.random.default_rng(0)
    spans = [(patient, start, start + rng.integers(1, 9)) for patient in range(3) for start in range(120)]
    rows = [
        {"patient_id": f"s{patient}", "kind": "x", "code": f"c{rng.integers(90)}", "start": at(start), "end": at(end)}
        for patient, start, end in spans
    ]
    capped.post("/v1/records", json={"intervals": rows}).raise_for_status()
    spec = {"kind": "tirp", "min_support": 0.05, "max_size": 3, "inputs": {"intervals": "x"}}
    assert "which is the limit" in failure(capped, capped.post("/v1/searches", json=spec))


def test_a_history_past_its_limit_takes_no_more_and_loses_nothing(local_site, monkeypatch):
    monkeypatch.setattr(records, "MAX_HISTORY", 5)
    write(local_site, labs=[lab(hour, 4) for hour in range(5)])
    with pytest.raises(TooLarge, match="at most 5 records"):
        write(local_site, labs=[lab(6, 4)])
    assert len(history(local_site)["labs"]) == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: " + "[" * 40 + "]" * 40, "30 deep"),
        ("a: " + "[" * 50_000, "30 deep"),
        ("k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} {many(f'*k{n}', 10)}\n" for n in range(12)), "values"),
        ("a: " + "x" * (5 << 20), "4 MB"),
        ("senders: {}\nlive: {}\nsenders: {}", "line 3.*`senders` is given twice"),
    ],
    ids=range(5),
)
def test_yaml_that_is_too_much_or_says_a_thing_twice_is_refused(tmp_path, text, cause):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises((TooLarge, InvalidInput), match=cause):
        read_yaml(tmp_path / "spec.yaml")
