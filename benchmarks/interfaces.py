"""Every feature through every interface, on both databases, in a small and a larger synthetic region

A request's figure is the median of 15, each about another patient, with a general HTTP client. A command is timed
once, whole. Jobs are timed through the command: REST and the console queue the same ones.
"""

import json
from datetime import UTC, datetime
from itertools import count

import numpy as np
from hl7.client import MLLPClient

from benchmarks.bench import DATABASES, KEY, client_of, header, row
from benchmarks.feeds import fed, panel
from benchmarks.population import AS_OF, SPEC, patient_id
from benchmarks.scale import median_ms
from tests.helpers import wait_for

SHARES, MODEL = (0.01, 0.05), SPEC["name"]
SEARCH = {"kind": "tirp", "min_support": 0.02, "max_size": 3, "max_gap": "P90D", "inputs": {"intervals": "medication"}}
_numbers, _rng = count(), np.random.default_rng(0)


def someone():
    return patient_id(next(_numbers) % 13_000)


def results(size):
    now = datetime.now(UTC).isoformat()
    return [{"patient_id": someone(), "code": "urea", "time": now, "value": 5.5, "unit": "mmol/L"} for _ in range(size)]


def observation(result):
    return {
        "resourceType": "Observation",
        "status": "final",
        "subject": {"reference": f"Patient/{result['patient_id']}"},
        "code": {"text": result["code"]},
        "effectiveDateTime": result["time"],
        "valueQuantity": {"value": result["value"], "unit": result["unit"]},
    }


def bundle(size):
    entries = [
        {"resource": observation(one), "request": {"method": "POST", "url": "Observation"}} for one in results(size)
    ]
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries}


def message():
    return panel(someone(), next(_numbers), _rng)


def requests(api, search):
    def asked():
        return {"patient_id": someone(), "as_of": AS_OF}

    def hook():
        return {"hook": "patient-view", "hookInstance": "0", "context": {"patientId": someone()}}

    return {
        ("store a result", "REST"): lambda: api.post("/v1/records", json={"labs": results(1)}),
        ("store a result", "FHIR"): lambda: api.post("/fhir/Observation", json=observation(*results(1))),
        ("store a panel", "HL7 over HTTP"): lambda: api.post("/v1/hl7", content=message()),
        ("store 100 patients' results", "REST"): lambda: api.post("/v1/records", json={"labs": results(100)}),
        ("store 100 patients' results", "FHIR"): lambda: api.post("/fhir", json=bundle(100)),
        ("a history", "REST"): lambda: api.get(f"/v1/patients/{someone()}/history"),
        ("a history, with risks", "console"): lambda: api.get(f"/patient?id={someone()}"),
        ("a trend", "REST"): lambda: api.get("/v1/patients/warming-up/trends/creatinine"),
        ("a prediction", "REST"): lambda: api.post("/v1/predictions/ade-risk", json={"model": MODEL, **asked()}),
        ("a prediction", "FHIR"): lambda: api.get(f"/fhir/RiskAssessment?patient={someone()}&method={MODEL}"),
        ("a prediction", "CDS Hooks"): lambda: api.post("/cds-services/patient-view", json=hook()),
        ("100 explained predictions", "REST"): lambda: api.post(
            "/v1/predictions/ade-risk/batch", json={"model": MODEL, "examples": [asked() for _ in range(100)]}
        ),
        ("the worklist", "REST"): lambda: api.get("/v1/worklist"),
        ("the worklist", "console"): lambda: api.get("/worklist"),
        ("alerts", "REST"): lambda: api.get("/v1/alerts"),
        ("alerts", "console"): lambda: api.get("/alerts"),
        ("a card", "console"): lambda: api.get(f"/models/{MODEL}/card"),
        ("patterns", "console"): lambda: api.get(f"/patterns/{search}"),
        ("a pattern's patients", "console"): lambda: api.get(f"/patterns/{search}/2"),
    }


def commands(installation, folder):
    def saved(name, lines):
        (path := installation.home / name).write_text("\n".join(lines))
        return path

    yield "import the region", ("import", folder)
    yield "train", ("train", installation.file_of(SPEC | {"evaluation": {"test_from": "2013-01-01T00:00Z"}}))
    yield "a card", ("card", MODEL, "--out", installation.home / "card.html")
    yield "evaluate", ("evaluate", MODEL)
    yield "drift", ("drift", MODEL, "--until", AS_OF, "--json")
    yield "score everyone", ("score", MODEL, "--as-of", AS_OF, "--out", installation.home / "scores.csv")
    yield "mine", ("mine", installation.file_of(SEARCH))
    yield "replay a month's worklist", ("worklist", "replay", "--tests", "creatinine", "--since", "2014-12-01T00:00Z")
    yield "the worklist", ("worklist",)
    yield "import 2,000 HL7 messages", ("import", saved("sent.hl7", (message() for _ in range(2000))))
    yield (
        "import 2,000 FHIR resources",
        ("import", saved("sent.ndjson", map(json.dumps, map(observation, results(2000))))),
    )


def measure(bench, share, database):
    installation, found = bench.empty(database), {}
    for feature, arguments in commands(installation, bench.population(share)):
        found[feature, "command"] = f"{installation.measured(*arguments)[1]:.1f} s"
    with fed(installation) as (address, port), client_of(address) as api, MLLPClient("127.0.0.1", port) as feed:
        api.post("/sign-in", data={"key": KEY})
        search = api.get("/v1/searches").json()["items"][0]["id"]
        for name, request in requests(api, search).items():
            wait_for(lambda: not api.get("/v1/worklist?limit=1").json()["waiting"])
            found[name] = median_ms(lambda _, request=request: request().raise_for_status(), 15)
        found["store a panel", "MLLP"] = median_ms(lambda _: feed.send_message(message()).index(b"MSA|AA"), 15)
    return found


def run(bench):
    columns = {f"{name}, {share:.0%}": measure(bench, share, name) for name in DATABASES for share in SHARES}
    header("feature", "through", *columns)
    for name in next(iter(columns.values())):
        row(*name, *(column[name] for column in columns.values()))
