"""More than one machine: servers and workers that share a database, and a Dask cluster of separate processes."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import cloudpickle
import numpy as np
import pytest

from app import cluster
from app.discovery.search import run_search
from app.discovery.spec import search_kind
from app.errors import InvalidInput, Unavailable
from app.parallel import on_cluster, spread
from app.settings import Settings
from app.site import Site
from app.timeline import clock
from app.training.order import Order
from tests.conftest import only_on
from tests.helpers import PATIENTS, configure, free_port, lab, mid_stay, spec_for, trained, wait_for
from tests.processes import COMMAND, environment, running, serving
from tests.test_live import SECRET, receiver

on_the_cluster = pytest.mark.xdist_group("cluster")


@only_on("postgresql")
def test_two_servers_and_two_workers_do_nothing_twice_and_agree_on_the_live_version(hospital):
    settings, now = hospital.settings, clock.iso(clock.now())
    with ExitStack() as stack, receiver([]) as (url, taken), ThreadPoolExecutor(4) as pool:
        configure(hospital, webhooks={"pager": {"url": url, "secret": SECRET}})
        parts = [serving(settings, "--no-worker") for _ in range(2)] + [running(settings, "worker") for _ in range(2)]
        servers = list(pool.map(stack.enter_context, parts))[:2]

        jobs = [servers[n % 2].post("/v1/models", json=spec_for("knn", seed=n)).json()["id"] for n in range(4)]
        results = [{"labs": [lab(0, 7, patient_id=f"c{n // 2}") | {"time": now}]} for n in range(60)]
        replies = pool.map(lambda n: servers[n % 2].post("/v1/records", json=results[n]).json(), range(60))
        assert sum(reply["stored"] for reply in replies) == 30  # each went to both servers
        wait_for(lambda: all(hospital.store.jobs.get(job)["finished_at"] for job in jobs))
        wait_for(lambda: len(taken) >= 30 and not hospital.store.outbox.waiting())
        assert len(taken) == len({id for *_, id in taken}) == len(servers[0].get("/v1/alerts").json()["items"]) == 30
        ended = list(map(hospital.store.jobs.get, jobs))
        assert sorted((job["attempt"], job["result"]["version"]) for job in ended) == [(1, n) for n in range(2, 6)]

        def live(server):
            return server.post("/v1/predictions/priority", json={"model": "knn", "patient_id": "p001"}).json()[
                "version"
            ]

        assert list(map(live, servers)) == [1, 1]
        assert all(pool.map(lambda n: servers[n % 2].post(f"/v1/models/knn@{n}/promote").is_success, range(2, 6)))
        assert list(map(live, servers)) == [hospital.registry.describe("knn")["live"]] * 2 != [1, 1]


@contextmanager
def dask(part, *arguments):
    line = [sys.executable, "-m", f"distributed.cli.dask_{part}", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
    with subprocess.Popen([*line, "--dashboard-address", "127.0.0.1:0"], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def dask_worker(address):
    return dask("worker", address, "--no-nanny", "--nthreads", "1")


@pytest.fixture(scope="module")
def address():
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with dask("scheduler", "--port", str(port)), dask_worker(address):
        yield address


@pytest.fixture(scope="module")
def site(trained_home):
    with Site(Settings(home=trained_home)) as site:
        yield site


@pytest.fixture
def sent(monkeypatch):
    """All that goes to the cluster."""
    found, dumps = [], cloudpickle.dumps
    monkeypatch.setattr(cluster, "dumps", lambda content: found.append(dumps(content)) or found[-1])
    yield found
    assert len(found) > 2 and not any(b"p017" in one for one in found)


@on_the_cluster
@pytest.mark.parametrize("method", ["auto-ade-risk", "smile", "fcpm", "lstm", "trinf"])
def test_folds_and_features_on_a_cluster_give_the_same_model_and_card(site, address, sent, method):
    spec = spec_for(method, evaluation={"folds": 2, "repeats": 1})
    spec["cohort"]["patients"] = PATIENTS[:150]
    here = trained(site, spec)
    with on_cluster(address):
        there = trained(site, spec)
    histories = mid_stay(site, PATIENTS)
    assert np.array_equal(*(one.model.predict(histories).probabilities for one in (here, there)))
    assert here.card == there.card


@on_the_cluster
@pytest.mark.parametrize(
    "spec", [{"kind": "tirp", "max_size": 3}, {"kind": "milprit", "expression": "medication(x,*,#)+"}]
)
def test_mining_on_a_cluster_finds_the_same_patterns(site, address, sent, spec):
    order = Order.of(site, search_kind(spec).parse(spec | {"min_support": 0.05, "inputs": {"intervals": "all"}}))
    with on_cluster(address):
        there = run_search(site, order).patterns
    assert there == run_search(site, order).patterns != []


@on_the_cluster
def test_the_command_scores_everyone_alike_on_a_cluster(hospital, address, tmp_path):
    for name, more in (("here", {}), ("there", {"DASK_ADDRESS": address})):
        line = [*COMMAND, "score", "auto-priority", "--as-of", "2024-03-01T00:00Z", "--out", tmp_path / f"{name}.csv"]
        subprocess.run(line, env=environment(hospital.settings, **more), check=True)
    scores = (tmp_path / "here.csv").read_text()
    assert scores == (tmp_path / "there.csv").read_text() and scores.count(',"scored",') == len(PATIENTS)


@on_the_cluster
def test_losing_a_worker_in_the_middle_changes_no_score(site, address, monkeypatch, tmp_path):
    served, histories = site.registry.get("auto-completion").model, mid_stay(site, PATIENTS)
    with dask_worker(address) as doomed, on_cluster(address):
        victim = doomed.pid
        wait_for(lambda: victim in spread(lambda _: time.sleep(0.05) or os.getpid(), range(4)))

        def score(some):
            if os.getpid() == victim:
                os._exit(1)
            time.sleep(0.05)
            return served.predict(some).probabilities

        found = np.concatenate(list(spread(score, list(histories.chunks(20)))))
        assert doomed.poll() == 1
    assert np.array_equal(found, served.predict(histories).probabilities)


@on_the_cluster
def test_errors_come_back_and_an_unexpected_one_quotes_nothing(address):
    def refuse(error):
        raise error

    with on_cluster(address):
        with pytest.raises(InvalidInput, match="too few"):
            list(spread(refuse, [InvalidInput("too few")] * 2))
        with pytest.raises(cluster.RemoteFault, match=r"^$"):
            list(spread(refuse, [KeyError("a patient")] * 2))


def test_a_cluster_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 1)
    with pytest.raises(Unavailable, match="WARDCAST_DASK_ADDRESS"), on_cluster(f"tcp://127.0.0.1:{free_port()}"):
        pass
