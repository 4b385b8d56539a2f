"""What holds for every method. One that is added to `METHODS` is tested here."""

import itertools
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from app.methods import METHODS
from app.registry import Registry, Served
from app.scoring.predictor import Predictor
from app.timeline.clock import iso
from tests.conftest import DATABASES, client_for, settings_for
from tests.helpers import PATIENTS, at, fill_hospital, interval, lab, mid_stay, spec_for, trained, write

every_method = pytest.mark.parametrize("method", METHODS)
AS_OF = 24
_LEVELS = {
    "creatinine": (70, 95, 400),
    "potassium": (3.0, 4.4, 6.8),
    "temperature": (35.5, 37, 39),
    "heart_rate": (45, 80, 125),
}
_patients = itertools.count()


def records(times, known):
    """Rows for tables, from few ids, so that some correct or retract others."""
    shared = {
        "known": known,
        "id": st.sampled_from([None, "a", "b", "c"]),
        "retracted": st.sampled_from([False] * 5 + [True]),
    }

    def result(hour, code, level, **fields):
        return "labs", lab(hour, _LEVELS[code][level], code, **fields)

    def course(hour, code, length, **fields):
        return "intervals", interval(code, hour, None if length is None else hour + length, **fields)

    drugs, lengths = st.sampled_from(["vancomycin", "furosemide", "ramipril"]), st.none() | st.integers(0, 20)
    one = st.builds(result, times, st.sampled_from(list(_LEVELS)), st.integers(0, 2), **shared)
    return st.lists(one | one | st.builds(course, times, drugs, lengths, **shared), min_size=1, max_size=14)


later = st.integers(AS_OF + 1, AS_OF + 12)
past = records(st.integers(0, AS_OF + 4), st.none() | st.integers(0, AS_OF + 4))
future = st.tuples(records(later, st.none() | later), records(st.integers(0, AS_OF), later)).map(
    lambda both: both[0] + both[1]
)


def tables_of(rows, patient_id):
    return {
        name: [row | {"patient_id": patient_id} for table, row in rows if table == name]
        for name in ("labs", "intervals")
    }


def comparable(prediction):
    """Without its id, and with numbers rounded far below anything that matters."""
    return json.loads(json.dumps({**prediction, "id": None}), parse_float=lambda number: round(float(number), 9))


@pytest.fixture(scope="module", params=DATABASES)
def client(request, tmp_path_factory, trained_home):
    (home := tmp_path_factory.mktemp("contract")).joinpath("models").symlink_to(trained_home / "models")
    with settings_for(request.param, home) as settings, client_for(settings) as client:
        yield client


def ask(client, method, path="", **body):
    response = client.post(f"/v1/predictions/{METHODS[method].task}{path}", json={"model": method, **body})
    assert response.status_code == 200, response.text
    return response.json()


@every_method
@hypothesis_settings(max_examples=30)
@given(past=past, future=future)
def test_nothing_after_as_of_changes_a_prediction_and_every_way_of_asking_agrees(client, method, past, future):
    patient_id, moments = f"new{next(_patients)}", [at(hour) for hour in (AS_OF, 6, AS_OF - 1, 14)]
    person = {"patient_id": patient_id, "sex": "female", "birth_date": "1950-01-01"}
    client.post("/v1/records", json=tables_of(past, patient_id) | {"patients": [person]}).raise_for_status()
    stored = [comparable(ask(client, method, patient_id=patient_id, as_of=as_of)) for as_of in moments]
    sent = tables_of(past, patient_id) | {"patient": person}
    assert comparable(ask(client, method, history=sent, as_of=moments[0])) == stored[0]

    amended = person | {"sex": "male", "birth_date": "2020-01-01", "death_time": at(AS_OF + 1)}
    client.post("/v1/records", json=tables_of(future, patient_id) | {"patients": [amended]}).raise_for_status()
    assert comparable(ask(client, method, patient_id=patient_id, as_of=moments[0])) == stored[0]
    view = client.get(f"/v1/patients/{patient_id}/history", params={"as_of": moments[0]}).json()
    assert comparable(ask(client, method, history=view)) == stored[0]
    examples = [{"patient_id": patient_id, "as_of": as_of} for as_of in (*moments, at(AS_OF + 20))]
    assert list(map(comparable, ask(client, method, "/batch", examples=examples)["items"][:-1])) == stored


@every_method
def test_a_reloaded_model_answers_as_it_did_and_the_same_seed_gives_the_same_files(method, local_site, trained_home):
    fill_hospital(local_site)
    # Other records for the test patients must leave the model as it was.
    write(local_site, labs=[lab(-9000, 999, code, name) for name in PATIENTS[::5] for code in ("urea", "map", "rare")])
    model, manifest, card = trained(local_site, spec_for(method))
    published = local_site.registry.publish(model, manifest, card)
    reloaded = Registry(trained_home / "models").get(method)
    for name in ("model.json", "arrays.safetensors"):
        assert published.checksums[name] == reloaded.manifest.checksums[name]

    asked = mid_stay(local_site, PATIENTS[:40])
    fresh, loaded = (
        list(
            map(
                comparable,
                Predictor(local_site).predict(served, asked.timelines, asked.patient, asked.as_of, explain=True),
            )
        )
        for served in (Served(published, model), reloaded)
    )
    assert fresh == loaded
    assert all(one["reasons"] and sum(one["probabilities"].values()) == pytest.approx(1) for one in fresh)


@every_method
def test_the_planted_effect_is_learned(method, trained_home):
    assert Registry(trained_home / "models").get(method).manifest.evaluation["auroc"] > 0.62


@every_method
def test_reasons_cite_records_that_are_in_the_chart(method, served):
    cited, site = 0, served.app.state.site
    for patient_id, as_of in zip(PATIENTS, map(iso, mid_stay(site, PATIENTS[:12]).as_of), strict=False):
        chart = served.get(f"/v1/patients/{patient_id}/history", params={"as_of": as_of}).json()
        for reason in ask(served, method, patient_id=patient_id, as_of=as_of)["reasons"]:
            for record in reason["evidence"]:
                table, cited = record.pop("table"), cited + 1
                rows = [chart["patient"]] if table == "patients" else chart[table]
                assert any(row.items() >= record.items() for row in rows)
    assert cited


@every_method
def test_too_little_history_is_never_a_low_risk(client, method):
    history = {"labs": [lab(1, "haemolysed", "creatinine"), lab(1, 5, "unheard-of"), lab(9, 80, "creatinine")]}
    found = ask(client, method, history=history, as_of=at(2))
    assert (found["status"], found["label"], found["probabilities"]) == ("insufficient_history", None, None)


@every_method
def test_a_model_holds_no_patient_id(method, trained_home):
    for path in (trained_home / "models" / method / "1").iterdir():
        assert not any(f'"{name}"'.encode() in path.read_bytes() for name in PATIENTS)


def test_serving_imports_no_library_that_only_training_needs(trained_home):
    script = f"""
import sys
from fastapi.testclient import TestClient
from app.main import create_app
from app.settings import Settings
with TestClient(create_app(Settings(home={str(trained_home)!r}, admin_key="key"))) as client:
    print(client.get("/ready").status_code, {{"torch", "sklearn", "lightgbm", "matplotlib"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "200 set()"
