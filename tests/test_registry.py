import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.numpy

from app.errors import Conflict, InvalidInput, NotFound, Unavailable
from app.registry import Registry
from app.store.ids import new_id


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path)


@pytest.fixture
def publish(registry, trained_home):
    def publish(method="smile", **changes):
        served = Registry(trained_home / "models").get(method)
        manifest = served.manifest.model_copy(update={"name": "m", "training": new_id(), **changes})
        return registry.publish(served.model, manifest, {}).version

    return publish


def test_the_first_version_goes_live_and_later_ones_wait_to_be_promoted(registry, publish, tmp_path):
    server = Registry(tmp_path)
    assert [publish() for _ in range(3)] == [1, 2, 3]
    assert (server.get("m").manifest.version, server.get("m@3").manifest.version) == (1, 3)
    live = []
    for change, reference in (("promote", "m"), ("promote", "m@2"), ("roll_back", "m"), ("roll_back", "m")):
        getattr(registry, change)(reference)
        live.append(server.get("m").manifest.version)
    assert live == [3, 2, 3, 1]
    with pytest.raises(Conflict, match="no earlier"):
        registry.roll_back("m")


def test_a_retired_version_is_not_served_and_none_takes_its_place(registry, publish):
    publish(), publish()
    registry.retire("m")
    for reference in ("m", "m@1"):
        with pytest.raises(Conflict):
            registry.get(reference)
    assert [version["state"] for version in registry.describe("m")["versions"]] == ["retired", "waiting"]


def test_racing_publishers_get_a_version_each_and_a_repeated_job_gets_one(publish):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda job: publish(training=str(job)), range(6))) == [1, 2, 3, 4, 5, 6]
    assert publish(training="again") == publish(training="again") == 7


def test_a_name_keeps_its_task(publish):
    publish()
    with pytest.raises(Conflict, match="ade-risk"):
        publish("knn")


@pytest.mark.parametrize(
    ("reference", "error"), [("../m", InvalidInput), ("m@x", InvalidInput), ("m@2", NotFound), ("n", NotFound)]
)
def test_a_reference_stays_inside_the_registry(registry, publish, reference, error):
    publish()
    with pytest.raises(error):
        registry.get(reference)


@pytest.mark.parametrize("name", ["manifest.json", "model.json", "arrays.safetensors"])
def test_a_damaged_version_is_refused_by_name_and_cannot_be_promoted(registry, publish, tmp_path, name):
    publish(), publish()
    (path := tmp_path / "m/2" / name).write_bytes(path.read_bytes()[:-9])
    with pytest.raises(Unavailable, match=f"m@2.*{name}"):
        registry.promote("m@2")
    assert registry.get("m").manifest.version == 1


def test_an_altered_card_is_refused(registry, publish, tmp_path):
    publish()
    (tmp_path / "m/1/card.json").write_text('{"findings": []}')
    with pytest.raises(Unavailable, match=r"m@1.*card\.json"):
        registry.card("m")


@pytest.mark.parametrize(("column", "value"), [(0, 10**6), (2, 10**8), (3, -1), (3, 0)])
def test_tree_indices_are_checked_even_when_the_checksums_hold(registry, publish, tmp_path, column, value):
    publish()
    folder = tmp_path / "m/1"
    arrays = safetensors.numpy.load_file(folder / "arrays.safetensors")
    arrays[json.loads((folder / "model.json").read_text())["fitted"]["classifier"]["nodes"]][5, column] = value
    (folder / "arrays.safetensors").write_bytes(content := safetensors.numpy.save(arrays))
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["checksums"]["arrays.safetensors"] = hashlib.sha256(content).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(Unavailable, match="do not fit"):
        registry.get("m")
