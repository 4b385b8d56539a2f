import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from app.api.examples import MODELS
from app.errors import Unavailable
from app.store.predictions import PredictionLog
from tests.conftest import client_for, only_on
from tests.helpers import PATIENTS, at, finished, interval, key_with, lab

SECRET = "Zebedee"


def operations(client):
    paths = client.get("/openapi.json").json()["paths"]
    return [(method, path, operation) for path, own in paths.items() for method, operation in own.items()]


def ask(client, patient_id, model="smile", **more):
    return client.post(
        "/v1/predictions/ade-risk", json={"model": model, "patient_id": patient_id, "as_of": at(0), **more}
    )


def test_a_revoked_key_stops_working_on_every_server(client, settings):
    headers = key_with(client, "read")
    with client_for(settings) as other:
        assert other.get("/v1/models", headers=headers).status_code == 200
        assert client.delete("/v1/keys/read").status_code == 204
        assert other.get("/v1/models", headers=headers).status_code == 401


def test_a_key_is_generated_and_shown_at_the_first_start_only(site, settings, capsys):
    site.store.keys.create("made-before-the-first-start", ["write"])
    for _ in range(2):
        with client_for(settings.model_copy(update={"admin_key": None})) as client:
            pass
    [key] = re.findall(r"wc_\w+", capsys.readouterr().out)
    with client_for(settings.model_copy(update={"admin_key": None})) as client:
        assert client.get("/v1/keys", headers={"Authorization": f"Bearer {key}"}).status_code == 200
        with client.app.state.site.store.database.connect() as connection:
            assert key not in str(connection.exec_driver_sql("SELECT * FROM api_keys").all())


def test_records_are_stored_all_or_nothing(client):
    body = {"labs": [lab(1, 4.0, patient_id="a/b 1")], "intervals": [interval("heparin", 5, 4)]}
    assert client.post("/v1/records", json=body).json()["errors"] == [
        {"field": "intervals[0].end", "cause": "is before `start`"}
    ]
    assert client.get("/v1/patients/a%2Fb 1/history").status_code == 404
    assert client.post("/v1/records", json=body | {"intervals": []}).json()["stored"] == 1
    assert len(client.get("/v1/patients/a%2Fb 1/history?as_of=2024-03-01T02:00:00+01:00").json()["labs"]) == 1
    assert client.get("/v1/patients/a%2Fb 1/history?as_of=2024-03-01T01:59:59+01:00").json()["labs"] == []


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"labs": [lab(1, 4, patient_id=SECRET) | {"time": SECRET}]}, "labs[0].time"),
        ({"labs": [lab(1, 4, patient_id=SECRET) | {"time": "2024-03-01T10:00:00"}]}, "labs[0].time"),
        ({"labs": [lab(1, [SECRET])]}, "labs[0].value"),
        ({"labs": [lab(1, "4,1", patient_id=SECRET)]}, "labs[0].value"),
        ({"labs": [lab(1, True)]}, "labs[0].value"),
        ({"labs": [lab(1, 4, patient_id=f"{SECRET}\0")]}, "labs[0].patient_id"),
        ({"labs": [lab(1, 4, knownAt=SECRET)]}, "labs[0].knownAt"),
        ({"patients": [{"sex": "F"}]}, "patients[0].patient_id"),
        (f'{{"labs": [{{"patient_id": "{SECRET}", "value": NaN}}]}}', "body"),
        ("[" * 5000, "body"),
        ("", "body"),
    ],
    ids=range(11),
)
def test_an_error_names_the_field_and_echoes_nothing(client, body, field):
    response = client.post("/v1/records", **{"content" if isinstance(body, str) else "json": body})
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert [error["field"] for error in response.json()["errors"]] == [field]
    assert SECRET not in response.text


def test_neither_an_unexpected_error_nor_the_metrics_show_patient_data(client, monkeypatch, caplog):
    def broken(patient_ids, **_):
        raise KeyError(*patient_ids)

    monkeypatch.setattr(client.app.state.site.store.records, "read", broken)
    response, metrics = client.get(f"/v1/patients/{SECRET}/history"), client.get("/metrics").text
    assert response.status_code == 500 and "KeyError" in caplog.text and 'status="500"' in metrics
    assert SECRET not in response.text + metrics + caplog.text


def test_a_body_over_the_limit_is_refused_even_without_a_length(settings):
    with client_for(settings.model_copy(update={"max_body_mb": 1, "max_upload_mb": 1})) as client:
        for path in ("/v1/records", "/v1/imports"):
            assert client.post(path, content=iter([b" " * 600_000] * 2)).status_code == 413


def test_an_upload_is_imported_and_its_rejected_rows_can_be_fetched(client):
    content = f"patient_id;code;time;value\np;sodium;{at(1)};140,5\np;sodium;{SECRET};141\n"
    job = finished(client, client.post("/v1/imports?name=labs.csv", content=content))
    assert (job["result"]["stored"], job["result"]["faults"][0]["row"]) == (1, 3)
    assert SECRET in client.get(job["result"]["rejected_rows"]).text and SECRET not in str(job)
    assert client.get(job["result"]["rejected_rows"], headers=key_with(client, "write")).status_code == 403
    assert list(client.app.state.site.store.jobs.attachment(job["id"], "upload")) == []


def test_every_prediction_is_logged_as_it_was_returned_and_the_log_pages(served):
    made = [ask(served, name).json() for name in PATIENTS[-3:]]
    examples = [{"patient_id": name} for name in (PATIENTS[0], "nobody")]
    made += served.post("/v1/predictions/ade-risk/batch", json={"model": "smile", "examples": examples}).json()["items"]
    assert made[-1]["status"] == "insufficient_history"
    first = served.get("/v1/predictions?limit=3").json()
    second = served.get("/v1/predictions", params={"limit": 3, "cursor": first["next"]}).json()
    logged = {one["id"]: one for one in first["items"] + second["items"]}
    assert len(logged) == 5 and second["next"] is None
    assert all(logged[one["id"]].items() >= (one | {"asked_by": "admin"}).items() for one in made)
    assert len(served.get("/v1/predictions", params={"patient_id": PATIENTS[0]}).json()["items"]) == 1


def test_a_prediction_that_cannot_be_logged_is_not_returned(served, monkeypatch):
    def away(*_):
        raise Unavailable("The database is not available.")

    monkeypatch.setattr(PredictionLog, "append", away)
    assert ask(served, PATIENTS[0]).status_code == 503


def test_requests_that_arrive_together_each_get_their_own_answer(served):
    asked = [(name, "smile") for name in PATIENTS[-12:]] + [
        ("nobody", "smile"),
        (PATIENTS[0], "knn"),
        (PATIENTS[0], "x"),
    ]

    def answer(question):
        return ask(served, *question).json() | {"id": None}

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(answer, asked * 2))
    assert together == list(map(answer, asked)) * 2
    assert [one["status"] for one in together[-4:]] == ["scored", 404, 404, 404]


def test_a_prediction_is_one_read_and_one_write(served, monkeypatch):
    ask(served, PATIENTS[0])
    database, calls = served.app.state.site.store.database, []
    for name in ("query", "read", "append"):
        original = getattr(database.dialect, name)
        monkeypatch.setattr(
            database.dialect, name, lambda *given, call=original: calls.append(call.__name__) or call(*given)
        )
    sa.event.listen(
        database.engine, "before_cursor_execute", lambda *event: "api_keys" in event[2] or calls.append(event[2])
    )
    ask(served, PATIENTS[1])
    assert calls == (["read", "append"] if database.file else ["read", "query", "append", "query"])


def test_the_docs_load_nothing_from_outside(client):
    addresses = re.findall(r"""(?:src|href)=["']([^"']+)""", client.get("/docs").text)
    assert len(addresses) >= 2 and all(
        address.startswith("/") and client.get(address).is_success for address in addresses
    )


@only_on("postgresql")
def test_every_example_in_the_docs_runs_as_it_stands(served):
    site = served.app.state.site
    for task, name in MODELS.items():
        folder = (site.settings.home / "models" / f"auto-{task}").rename(site.settings.home / "models" / name)
        shutil.copytree(folder / "1", folder / "2")
    for method, path, operation in operations(served):
        if any(one["required"] and "examples" not in one for one in operation.get("parameters", ())):
            continue  # it takes an id from a list
        for parameter in operation.get("parameters", ()):
            if parameter["required"]:
                path = path.replace(f"{{{parameter['name']}}}", str(parameter["examples"]["example"]["value"]))
        content = operation.get("requestBody", {}).get("content", {})
        requests = [{"json": one["value"]} for one in content.get("application/json", {}).get("examples", {}).values()]
        requests += [{"content": kind["example"]} for kind in content.values() if "example" in kind]
        query = {
            one["name"]: one["examples"]["example"]["value"]
            for one in operation.get("parameters", ())
            if one["in"] == "query" and "examples" in one
        }
        assert requests or not content, path
        for request in requests or [{}]:
            response = served.request(method, path, params=query, **request)
            assert response.is_success, (path, response.text)
            if response.status_code == 202:
                assert finished(served, response)["state"] == "succeeded"


@pytest.mark.parametrize(
    ("path", "model", "history", "kinds"),
    [
        ("priority", "knn", {"labs": [lab(0, "haemolysed"), lab(1, 4.0)]}, []),
        ("priority", "knn", {"labs": [lab(0, 4.0), lab(1, "haemolysed")]}, ["unread_result"]),
        ("priority", "knn", {"labs": [lab(0, 140, "sodium"), lab(1, 7.2, "K", unit="mmol")]}, ["unread_result"]),
        ("priority", "knn", {"labs": [lab(-9000, 4.0)]}, ["stale"]),
        ("completion", "fcpm", {"intervals": [interval("hypotension", 1, 1)]}, ["already_has_event"]),
        ("completion", "fcpm", {"intervals": [interval("hypotension", 3)]}, []),
        ("ade-risk", "smile", {"labs": [lab(0, 80, "creatinine"), lab(1, 170, "creatinine")]}, ["already_has_event"]),
    ],
    ids=range(7),
)
def test_a_prediction_says_what_should_limit_trust_in_it(trained_home, client, path, model, history, kinds):
    (client.app.state.site.settings.home / "models").symlink_to(trained_home / "models")
    found = client.post(f"/v1/predictions/{path}", json={"model": model, "history": history, "as_of": at(2)}).json()
    assert [caution["kind"] for caution in found["cautions"]] == kinds
