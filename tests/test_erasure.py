"""Erasing a patient leaves nothing of them but the audit trail, and takes nothing of anyone else."""

import threading
import time

import pytest

from app.erasure import erase
from app.errors import Conflict, NotFound
from app.feeds.replay import dismiss
from app.intake.files import TableFile
from app.live.watcher import Watcher
from app.progress import SILENT
from app.store import schema
from app.timeline import clock
from tests.helpers import at, catch_up, configure, finished, history, lab, message, obx, oru, send, write
from tests.test_fhir import about, observation, patient
from tests.test_live import SECRET

REMARK = "remark-about-"


def tell_everything_about(client, name):
    site, now = client.app.state.site, clock.iso(clock.now())
    client.post("/v1/records", json={"labs": [lab(0, 7, patient_id=name, comment=REMARK + name) | {"time": now}]})
    for raw in (
        oru(obx(4), patient=f"{name}-old"),
        oru(obx(4), patient=f"{name}^^^H^MR~{name}-insured^^^I^SS"),
        message("ADT^A40", f"MRG|{name}-old", patient=name),
        message("ADT^A60", patient=name),  # ignored
        oru(obx(4, "?"), patient=name),  # failed
        message("MDM^T02", patient=name),
    ):
        send(site, raw)
    subject = {"subject": {"reference": f"Patient/{name}"}}
    for resource in (
        patient(name, f"{name}-number"),
        observation(id=f"{name}-result", specimen={"reference": f"Specimen/{name}-late"}) | subject,
        about("Specimen", f"{name}-sample") | subject,
        observation(id=f"{name}-faulty", status="?") | subject,
    ):
        client.put(f"/fhir/{resource['resourceType']}/{resource['id']}", json=resource)
    catch_up(site)
    client.post("/v1/predictions/priority", json={"model": "knn", "patient_id": name})
    hook = {"hook": "patient-view", "hookInstance": "0", "context": {"patientId": name}}
    card = client.post("/cds-services/patient-view", json=hook).json()["cards"][0]["uuid"]
    reaction = {"card": card, "outcome": "overridden", "outcomeTimestamp": now}
    feedback = [reaction | {"overrideReason": {"userComment": REMARK + name}}]
    client.post("/cds-services/patient-view/feedback", json={"feedback": feedback})
    for one in client.get("/v1/worklist", params={"patient_id": name}).json()["items"]:
        client.post(f"/v1/worklist/{one['id']}/review", json={"revision": one["revision"], "note": REMARK + name})
    site.store.trainings.save(name, [name])


def rows_with(site, text):
    found = {}
    for table in schema.metadata.tables:
        rows = [str(row) for row in site.store.database.query(f"SELECT * FROM {table}")]
        found[table] = sorted(row for row in rows if text in row)
    return {table: rows for table, rows in found.items() if rows}


def test_an_erased_patient_is_only_in_the_audit_trail_and_others_are_untouched(served):
    site, gone, kept = served.app.state.site, "zeb", "yol"
    configure(site, webhooks={"pager": {"url": "http://127.0.0.1:9/", "secret": SECRET}})  # nothing here sends
    site.registry.set_watch("knn", "on")
    for name in (gone, kept):
        tell_everything_about(served, name)
    write(site, labs=[lab(0, 4, patient_id=gone) | {"time": clock.iso(clock.now())}])  # a change that still waits
    faulty = f"patient_id,code,time,value\n{gone},urea,when,5\n{gone},urea,{at(1)},5,6,7\n{kept},urea,when,5\n"
    upload = finished(served, served.post("/v1/imports", content=faulty))
    (folder := site.settings.home / "rejected").mkdir()
    (folder / "labs.rejected.csv").write_bytes(served.get(upload["result"]["rejected_rows"]).content)
    search = {"kind": "tirp", "min_support": 0.5, "max_size": 1, "inputs": {"labs": "potassium"}}
    finished(served, served.post("/v1/searches", json=search))
    before = rows_with(site, kept)
    tables = {table.name for table in schema.metadata.tables.values() if "patient_id" in table.c}
    assert rows_with(site, gone).keys() >= tables | {"messages", "reviews", "outbox", "feedback", "job_files"}

    reply = served.delete(f"/v1/patients/{gone}-old").json()
    assert reply["patient_ids"] == [gone, f"{gone}-old"] and reply["removed"]["rejected_rows"] == 4
    assert rows_with(site, gone).keys() == {"audit"}
    assert rows_with(site, kept) | {"job_files": 0} == before | {"job_files": 0}
    for rejected in (served.get(upload["result"]["rejected_rows"]).text, (folder / "labs.rejected.csv").read_text()):
        assert kept in rejected and gone not in rejected and rejected.startswith('"patient_id"')
    if file := site.store.database.file:
        on_disk = b"".join(path.read_bytes() for path in file.parent.glob(f"{file.name}*"))
        assert (REMARK + kept).encode() in on_disk and (REMARK + gone).encode() not in on_disk
    assert (
        served.get(f"/v1/patients/{gone}/history").status_code
        == 404
        == served.delete(f"/v1/patients/{gone}").status_code
    )
    assert served.get(f"/v1/audit?limit=1&patient_id={gone}").json()["items"][0]["action"] == "erased"
    matching = served.get("/v1/searches/latest/patterns/1/matches?limit=1000").json()["items"]
    assert matching and all(one["patient_id"] for one in matching)


def test_an_id_that_only_looks_like_the_patients_takes_nothing_away(site):
    write(site, labs=[lab(1, 4, patient_id=name) for name in ("1", "11")])
    for other in ("11", "2^^^H^MR~1^^^INSURER^SS"):
        send(site, oru(obx(1, "?"), patient=other))
        send(site, oru(obx(1), patient=other))
    assert erase(site, "1")["removed"] == {"records": 1, "patients": 1}
    with pytest.raises(NotFound):
        erase(site, "1")


def test_another_patients_unstored_result_is_not_erased_unasked(site):
    write(site, labs=[lab(1, 4)])
    send(site, oru(obx(7.5), "PID|2||p", obx(4, "?"), patient="other"))
    [failed] = site.store.messages.newest(1, None)
    with pytest.raises(Conflict, match=failed.id):
        erase(site, "p")
    assert len(history(site)["labs"]) == 1
    dismiss(site, failed.id)
    assert erase(site, "p")["removed"]["messages"] == 1


def test_what_only_has_the_id_somewhere_stays_and_is_listed(local_site, tmp_path):
    (tmp_path / "labs.csv").write_text(
        f"patient_id,code,time,value,unit\n140,urea,{at(1)},5,\n2002,sodium,{at(1)},140\n"
    )
    (tmp_path / "rejected").mkdir()
    rejected = tmp_path / "rejected/labs.rejected.csv"
    local_site.import_file(TableFile(tmp_path / "labs.csv", "labs"), None, lambda: rejected.open("wb"), SILENT)
    send(local_site, oru(obx(140), patient=""))
    [damaged], before = local_site.store.messages.newest(1, None), rejected.read_bytes()
    assert erase(local_site, "140")["to_check"] == [f"the message {damaged.id}", "rejected/labs.rejected.csv"]
    assert rejected.read_bytes() == before and local_site.store.messages.get(damaged.id)


def test_an_erased_patient_can_come_back_under_their_alias(site):
    configure(site, senders={"LAB": {"authority": "H"}})
    for _ in range(2):
        assert send(site, oru(obx(4), patient="p^^^H^MR~9^^^OTHER^MR")) == "AA"
        assert send(site, oru(obx(5), patient="9^^^OTHER^MR", order="2")) == "AA"
        assert len(history(site)["labs"]) == 2
        erase(site, "p")


def test_a_job_that_may_hold_the_patient_must_end_first(client):
    client.post("/v1/records", json={"labs": [lab(1, 4)]})
    job = client.post("/v1/imports", content=f"patient_id,code,time,value\np,urea,{at(1)},5").json()["id"]
    assert job in (refused := client.delete("/v1/patients/p")).text and refused.status_code == 409
    client.post(f"/v1/jobs/{job}/cancel")
    assert client.delete("/v1/patients/p").status_code == 200


def test_a_round_of_the_watcher_does_not_write_an_erased_patient_back(site, monkeypatch):
    write(site, labs=[lab(0, 7, patient_id="zeb") | {"time": clock.iso(clock.now())}])
    watcher, has_read = Watcher(site), threading.Event()
    commit = watcher._commit
    monkeypatch.setattr(watcher, "_commit", lambda *given: has_read.set() or time.sleep(0.3) or commit(*given))
    (round := threading.Thread(target=watcher.step)).start()
    has_read.wait()
    erase(site, "zeb")
    round.join()
    assert rows_with(site, "zeb").keys() == {"audit"}
