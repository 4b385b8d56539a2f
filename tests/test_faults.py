"""Real processes under load, killed and starved. `make soak` runs these for much longer."""

import os
import random
import shutil
import signal
import socket
import statistics
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryFile

import httpx2
import psutil
import pytest
from hl7.client import MLLPClient

from app.site import Site
from app.store.jobs import JobStore
from app.timeline import clock
from tests import databases
from tests.conftest import settings_for
from tests.helpers import ADMIN_KEY, at, configure, fill_hospital, free_port, history, lab, obx, oru, spec_for, wait_for
from tests.load import Load
from tests.processes import COMMAND, api, environment
from tests.test_fhir import observation
from tests.test_live import SECRET, receiver


class Installation(ExitStack):
    """A server and a worker, each in a process group of its own, with one log."""

    def __init__(self, settings, trained_home):
        super().__init__()
        self.site, self.load = self.enter_context(Site(settings)), Load(free_port(), free_port())
        fill_hospital(self.site)
        shutil.copytree(trained_home / "models/knn", settings.home / "models/knn")
        url, self.taken = self.enter_context(receiver([]))
        configure(self.site, mllp={"port": self.load.mllp}, webhooks={"pager": {"url": url, "secret": SECRET}})
        self.api, self.processes = self.enter_context(api(self.load.port)), {}
        self.log = self.enter_context(TemporaryFile("a+"))  # noqa: SIM115
        self.callback(lambda: [self.kill(name) for name in self.processes])
        for name in ("worker", "serve"):
            self.start(name)

    def start(self, name):
        line = [*COMMAND, name, *["--no-worker", "--port", str(self.load.port)] * (name == "serve")]
        self.processes[name] = subprocess.Popen(
            line, env=environment(self.site.settings), stdout=self.log, stderr=self.log, start_new_session=True
        )

    def kill(self, name, with_children=True):
        with suppress(ProcessLookupError):
            (os.killpg if with_children else os.kill)(self.processes[name].pid, signal.SIGKILL)
        self.processes[name].wait()

    def submit_jobs(self, number):
        rows = "".join(f"file-{number},urea,{at(hour)},2\n" for hour in range(2000))
        uploaded = self.api.post("/v1/imports", content=f"patient_id,code,time,value\n{rows}")
        return [reply.json()["id"] for reply in (self.api.post("/v1/models", json=spec_for("knn")), uploaded)]

    def ended(self, job):
        return wait_for(lambda: (found := self.site.store.jobs.get(job))["finished_at"] and found, 600)

    def let_leases_lapse(self):
        self.site.store.database.query("UPDATE jobs SET leased_until = 0 WHERE state = 'running'")

    def check(self):
        for job in map(self.ended, self.site.store.jobs.unfinished()):
            assert job["state"] == "succeeded" or job["error"]
        self.load.check(self.site, self.taken)
        for version in self.site.registry.describe("knn")["versions"]:
            asked = {"model": f"knn@{version['version']}", "patient_id": "p001"}
            assert self.api.post("/v1/predictions/priority", json=asked).json()["status"] == "scored"
        self.log.seek(0)
        log = self.log.read()
        assert not any(sign in log for sign in ("rest-", "mllp-", "p001", "Traceback")), log


def test_killing_the_server_and_the_worker_loses_and_repeats_nothing(settings, trained_home, soak):
    rng, jobs = random.Random(0), []
    with Installation(settings, trained_home) as running:
        with running.load.running() as load:
            for number in range(50 if soak else 2):
                load.wait_until_both_get_through()
                jobs += running.submit_jobs(number) if number % 3 == 0 else []
                for name in ("worker", "serve"):
                    time.sleep(rng.uniform(0, 5 if soak else 1))
                    running.kill(name, with_children=bool(number % 2))
                    if name == "worker":
                        running.let_leases_lapse()
                    running.start(name)
            load.wait_until_both_get_through()
        running.check()
        ended = list(map(running.ended, jobs))
        done = Counter(job["kind"] for job in ended if job["state"] == "succeeded")
        assert done["train"] and done["import"] and max(job["attempt"] for job in ended) > 1
        for number, job in enumerate(ended[1::2]):
            assert job["error"] or len(history(running.site, patient_id=f"file-{3 * number}")["labs"]) == 2000
        print(f"{sum(map(len, load.acknowledged.values())):,} acknowledged; of {len(jobs)} jobs, {dict(done)}")


def test_while_postgresql_is_away_requests_get_a_prompt_503_and_nothing_is_lost(tmp_path, trained_home, soak):
    with (
        settings_for("postgresql", tmp_path) as settings,
        databases.own_cluster() as (url, control),
        Installation(type(settings)(home=tmp_path, database_url=url), trained_home) as running,
    ):
        with running.load.running() as load:
            load.wait_until_both_get_through()
            running.api.post("/sign-in", data={"key": ADMIN_KEY})
            jobs = running.submit_jobs(0)
            for number in range(10 if soak else 1):
                control(f"stop -m {('immediate', 'fast')[number % 2]}")
                for path in ("/ready", "/v1/worklist", "/v1/patients/p001/history", "/fhir/Patient/p", "/worklist"):
                    reply = running.api.get(path, timeout=5)
                    assert reply.status_code == 503 and "The database is not available" in reply.text
                assert running.api.get("/health").is_success and "wardcast_up 0" in running.api.get("/metrics").text
                wait_for(lambda: load.answers["mllp", "AR"] and load.answers["rest", 503])
                control("start")
                load.wait_until_both_get_through()
                assert running.api.get("/ready").is_success
        running.let_leases_lapse()
        running.check()
        assert [running.ended(job)["state"] for job in jobs] == ["succeeded"] * 2


@contextmanager
def small_disk(folder):
    """Gives a context in which it is full."""
    folder.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")

    @contextmanager
    def full():
        with (folder / ".filler").open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
            while True:
                filler.write(bytes(4096))
        yield
        (folder / ".filler").unlink()

    try:
        yield full
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_registry_fails_the_job_by_name_and_the_live_model_serves_on(settings, trained_home, soak):
    if settings.database_url and not soak:
        pytest.skip("on PostgreSQL only in `make soak`")
    with small_disk(settings.home / "models") as full, Installation(settings, trained_home) as running:
        with running.load.running() as load:
            load.wait_until_both_get_through()
            with full():
                assert "No space left" in running.ended(running.submit_jobs(0)[0])["error"]
                refused = running.api.post("/v1/models/knn/retire")
                assert refused.status_code == 503 and "No space left" in refused.text
            assert running.ended(running.submit_jobs(1)[0])["result"]["version"] == 2
        running.check()
        assert {status for _, status in load.answers} == {200, "AA"}


def test_a_full_disk_under_sqlite_refuses_what_it_cannot_keep(tmp_path, trained_home, soak):
    with (
        small_disk(tmp_path / "home") as full,
        settings_for("sqlite", tmp_path / "home") as settings,
        Installation(settings, trained_home) as running,
    ):
        with running.load.running() as load:
            for number in range(10 if soak else 1):
                load.wait_until_both_get_through()
                running.submit_jobs(number)
                refused = load.answers.copy()
                with full():
                    wait_for(lambda refused=refused: {("mllp", "AR"), ("rest", 503)} <= (load.answers - refused).keys())
            load.wait_until_both_get_through()
        running.let_leases_lapse()
        running.check()
        assert running.site.store.database.query("PRAGMA integrity_check") == [("ok",)]


def test_sigterm_finishes_what_is_in_flight(settings, trained_home):
    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", running.load.port))

    def is_ready():
        with suppress(httpx2.TransportError):
            return running.api.get("/ready").is_success

    with Installation(settings, trained_home) as running, ThreadPoolExecutor(2) as pool:
        site, server = running.site, running.processes["serve"]
        wait_for(is_ready)
        with MLLPClient("127.0.0.1", running.load.mllp) as link:
            link.send_message(oru(obx(4)))
            with site.store.database.transaction():  # holds up both writers
                site.store.records.versions("p")
                rest = pool.submit(running.api.post, "/v1/records", json={"labs": [lab(2, 4.2)]})
                mllp = pool.submit(link.send_message, oru(obx(4.3), order="2", taken=3))
                time.sleep(0.5)
                server.terminate()
                wait_for(is_closed)
                assert not (rest.done() or mllp.done())
            assert rest.result().json()["stored"] == 1 and b"MSA|AA" in mllp.result()
        assert server.wait(30) == 0 and len(history(site)["labs"]) == 3


def test_an_upload_that_was_cut_off_is_never_imported(site, tmp_path, monkeypatch):
    def killed(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit), (tmp_path / "file").open("wb+") as upload:
        patch.setattr(JobStore, "attach", killed)
        site.store.jobs.submit("import", {"name": "labs.csv"}, "feed", upload)
    now = clock.now()
    monkeypatch.setattr(clock, "now", lambda: now + clock.MINUTE)
    assert site.store.jobs.claim() is None and "cut off" in site.store.jobs.newest(1)[0]["error"]


def test_racing_writers_of_one_resource_leave_its_records_as_its_newest_version_says(client):
    def put(number):
        return client.put("/fhir/Observation/o", json=observation(4 + number / 100, subject=f"Patient/p{number % 2}"))

    with ThreadPoolExecutor(8) as pool:
        assert sorted(int(reply.json()["meta"]["versionId"]) for reply in pool.map(put, range(24))) == [*range(1, 25)]
    newest = client.get("/fhir/Observation/o").json()
    charts = (client.get(f"/v1/patients/p{number}/history").json() for number in range(2))
    found = [(f"Patient/{one['patient_id']}", one["value"]) for chart in charts for one in chart["labs"]]
    assert found == [(newest["subject"]["reference"], newest["valueQuantity"]["value"])]


def test_racing_promotions_leave_one_version_live_and_each_other_to_roll_back_to(local_site, trained_home):
    registry, folder = local_site.registry, local_site.settings.home / "models/knn"
    for version in range(1, 9):
        shutil.copytree(trained_home / "models/knn/1", folder / str(version))
    registry.set_watch("knn", "on")
    with ThreadPoolExecutor(7) as pool:
        list(pool.map(registry.promote, (f"knn@{version}" for version in range(2, 9))))
    seen = []
    for _ in range(7):
        seen.append(registry.get("knn").manifest.version)
        assert [one[:2] for one in registry.watched("knn")] == [(f"knn@{seen[-1]}", "on")]
        registry.roll_back("knn")
    assert sorted(seen) == [*range(2, 9)] and registry.get("knn").manifest.version == 1


@pytest.mark.parametrize("file", ["1/arrays.safetensors", "1/manifest.json", "state.json"])
def test_a_damaged_model_is_refused_by_name_while_the_others_serve(served, file):
    (served.app.state.site.settings.home / "models/knn" / file).write_text("damaged")
    served.app.state.site.registry._load.cache_clear()  # as at the next start
    refused, answered = (
        served.post("/v1/predictions/priority", json={"model": name, "patient_id": "p001"}) for name in ("knn", "lstm")
    )
    assert (refused.status_code, answered.status_code) == (503, 200) and "knn" in refused.text
    assert served.get("/ready").is_success and served.get("/v1/models").is_success


def test_memory_stays_flat_for_an_hour(settings, trained_home, soak):
    if not soak:
        pytest.skip("only in `make soak`")
    with Installation(settings, trained_home) as running:
        running.site.registry.set_watch("knn", "on")
        running.load._pause, samples = 0.1, {}
        with running.load.running() as load:
            for number in range(360):
                time.sleep(10)
                if number % 60 == 30:
                    running.submit_jobs(number)
                for name, own in running.processes.items():
                    for one in (parent := psutil.Process(own.pid), *parent.children()):
                        with suppress(psutil.NoSuchProcess):
                            held = one.memory_info()  # libraries' pages come and go, and could hide a leak
                            samples.setdefault((name, one.pid), []).append((held.rss - held.shared) / 2**20)
        running.check()
    lasting = {process: sizes for process, sizes in samples.items() if len(sizes) == 360}
    assert len(lasting) >= 3  # the server, the worker and its watcher
    for (name, _), sizes in lasting.items():
        early, late = statistics.median(sizes[60:120]), statistics.median(sizes[-60:])
        print(f"{name}: {early:.0f} MiB after 15 minutes, {late:.0f} after 55; {load.answers.total():,} answers")
        assert late < 1.05 * early
