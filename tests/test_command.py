"""The `wardcast` command, as real processes."""

import csv
import json
import os
import re
import shlex
import signal
import subprocess

import httpx2
import pytest
from fhirpy import SyncFHIRClient
from fhirpy.base.exceptions import OperationOutcome
from hl7.client import MLLPClient

from tests.conftest import only_on
from tests.helpers import ADMIN_KEY, at, free_port, obx, oru, wait_for
from tests.processes import COMMAND

SPEC = """
name: bleeding
task: ade-risk
cohort: {kind: examples, file: examples.csv}
"""


@pytest.fixture
def wardcast(settings):
    environment = os.environ | {"WARDCAST_HOME": str(settings.home), "WARDCAST_DATABASE_URL": settings.database}

    def run(*arguments, status=0):
        done = subprocess.run([*COMMAND, *map(str, arguments)], env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + (done.stderr if status else "")

    return run


@only_on("sqlite")
def test_from_own_files_to_scores(wardcast, tmp_path):
    (data := tmp_path / "data").mkdir()
    people = {f"{number:03}": number % 3 == 0 for number in range(60)}
    courses = [
        f"{name},medication,{'warfarin' if bled else 'aspirin'},{at(1)},{at(9)}" for name, bled in people.items()
    ]
    examples = [f"{name},{at(5)},{'case' if bled else 'control'},{int(name) % 2}" for name, bled in people.items()]
    (data / "drugs.csv").write_text(
        "\n".join(["patient_id,kind,code,start,end", *courses, "x,medication,aspirin,soon,"])
    )
    (data / "examples.csv").write_text(
        "\n".join(["patient_id,as_of,label,fold", *examples[::-1], f"=x,{at(5)},case,0"])
    )
    (data / "spec.yaml").write_text(SPEC)

    report = wardcast("import", data, status=1)
    assert "60 stored, 0 unchanged, 1 rejected" in report and "drugs.csv, row 62, column start" in report
    assert "examples.csv: skipped" in report
    assert (tmp_path / "rejected/drugs.rejected.csv").stat().st_mode & 0o077 == 0

    assert re.search(r"case +21", wardcast("train", data / "spec.yaml", "--dry-run"))
    assert "bleeding@1 (auto) is live" in wardcast("train", data / "spec.yaml")
    assert re.search(
        "Caution: Possible leakage.*warfarin", wardcast("card", "bleeding", "--out", tmp_path / "card.html")
    )
    assert "<svg" in (tmp_path / "card.html").read_text()
    assert "was not learned from: 0" in wardcast("evaluate", "bleeding", data / "examples.csv", status=1)
    assert json.loads(wardcast("drift", "bleeding", "--json"))["drifted"] is False
    wardcast("score", "bleeding", data / "examples.csv", "--out", tmp_path / "scores.csv")
    *rows, unknown = csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())
    assert [(row["patient_id"], row["label"] == "case") for row in rows] == list(people.items())[::-1]
    empty = dict.fromkeys(("label", "p_case", "p_control"), "")
    assert unknown == {"patient_id": "'=x", "as_of": at(5), "status": "insufficient_history", **empty}

    (data / "search.yaml").write_text("{kind: tirp, min_support: 0.3, cohort: {kind: examples, file: examples.csv}}")
    search = re.search(r"Search (\w+)", wardcast("mine", data / "search.yaml", "--out", tmp_path / "patterns.csv"))[1]
    patterns = {row["codes"]: row for row in csv.DictReader((tmp_path / "patterns.csv").read_text().splitlines())}
    assert (patterns["warfarin"]["patients_case"], patterns["aspirin"]["patients_control"]) == ("20", "40")
    assert re.search(r"003 +case +warfarin", wardcast("searches", "matches", search, patterns["warfarin"]["number"]))

    assert "retired" in wardcast("models", "retire", "bleeding")
    assert "no live version" in wardcast(
        "score", "bleeding", data / "examples.csv", "--out", tmp_path / "x.csv", status=1
    )


def test_the_demo_serves_its_own_database_on_loopback_and_its_curl_line_works(tmp_path):
    port = free_port()
    environment = os.environ | {"WARDCAST_DATABASE_URL": f"sqlite:///{tmp_path}/real.db"}
    arguments = [*COMMAND, "demo", "--port", str(port), "--folder", tmp_path / "demo"]
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            _, url, _, header, _, body = shlex.split(next(line for line in demo.stdout if line.startswith("curl")))
            assert url.startswith(f"http://127.0.0.1:{port}/")
            reply = httpx2.post(url, headers=dict([header.split(": ")]), content=body, trust_env=False)
            assert reply.json()["label"] == "event"
        finally:
            demo.send_signal(signal.SIGTERM)
    assert demo.returncode == 0 and not (tmp_path / "real.db").exists()
    assert json.loads((tmp_path / "demo/models/results/1/manifest.json").read_text())["synthetic"]


@only_on("sqlite")
def test_other_peoples_clients_feed_a_running_server_and_the_worklist_follows(wardcast, settings):
    port, mllp, secret = free_port(), free_port(), f"Bearer {ADMIN_KEY}"
    (settings.home / "interfaces.yaml").write_text(f"mllp: {{port: {mllp}}}\nsenders:\n  LAB:\n")
    environment = os.environ | {"WARDCAST_HOME": str(settings.home), "WARDCAST_DATABASE_URL": settings.database}
    environment |= {"WARDCAST_ADMIN_KEY": ADMIN_KEY}

    def critical():
        reply = httpx2.get(f"http://127.0.0.1:{port}/v1/worklist", headers={"Authorization": secret}, trust_env=False)
        return reply.json()["counts"]["critical"]

    with subprocess.Popen([*COMMAND, "serve", "--port", str(port)], env=environment, stdout=subprocess.PIPE) as server:
        try:
            assert any(line.startswith(b"MLLP") for line in server.stdout)
            with MLLPClient("127.0.0.1", mllp) as client:
                assert b"MSA|AA" in client.send_message(oru(obx(7)))
                assert b"MSA|AA" in client.send_message(oru(obx(118, code="L2"), order="2", taken=2))
            fhir = SyncFHIRClient(f"http://127.0.0.1:{port}/fhir", authorization=secret)
            number = {"type": {"coding": [{"code": "MR"}]}, "system": "urn:mrn", "value": "p"}
            (patient := fhir.resource("Patient", identifier=[number], gender="female")).save()
            assert fhir.resources("Patient").search(identifier="urn:mrn|p").get().id == patient.id == "p"
            result = fhir.resource("Observation", status="final", code={"text": "potassium"}, subject=patient)
            result["effectiveDateTime"], result["valueQuantity"] = at(5), {"value": 2.1, "unit": "mmol/L"}
            result.save()
            wait_for(lambda: critical() == 2)
            result.delete()
            wait_for(lambda: critical() == 1)
            with pytest.raises(OperationOutcome):
                fhir.resource("Observation", status="final").save()

            assert "L2" in wardcast("messages", "unmapped")
            (settings.home / "interfaces.yaml").write_text("senders: {LAB: {codes: {L2: sodium}}}")
            assert "1 records remapped" in wardcast("messages", "replay", status=1)
            wait_for(lambda: critical() == 2)
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0 and "sodium 118" in wardcast("worklist") and "LAB@H" in wardcast("feeds")
