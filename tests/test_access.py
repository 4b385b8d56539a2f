"""Who may do what, the audit trail, and what is kept from others' eyes."""

import json
import re
import stat
from collections import Counter

import pytest
from fastapi.routing import APIRoute

from app import console
from app.api import examples
from app.api.rates import WRONG_KEYS_A_MINUTE
from app.main import API_ROUTERS
from app.timeline import clock
from tests.conftest import client_for
from tests.helpers import ADMIN_KEY, at, catch_up, finished, key_with, lab, obx, oru, send, spec_for
from tests.test_fhir import entry, observation

ROLES = ("read", "review", "write", "train")
OPEN = {"/health", "/ready", "/metrics", "/fhir/metadata", "/cds-services", "/sign-in", "/assets/{name}"}
# By the first step of the path. Admin may do everything; what is not here, nobody else may.
MAY = {
    "read": {
        "GET": "patients predictions worklist alerts feedback feeds unmapped messages merges models searches jobs fhir",
        "POST": "predictions cds-services fhir/_search",
    },
    "review": {"GET": "worklist alerts feeds", "POST": "worklist alerts"},
    "write": {
        "GET": "feeds unmapped messages/list jobs/list jobs/rejected",
        "POST": "records imports hl7 messages fhir/write jobs",
        "PUT": "fhir",
        "DELETE": "fhir merges",
    },
    "train": {
        "GET": "models searches/counts jobs/list jobs/card",
        "POST": "models searches jobs",
        "DELETE": "searches",
    },
}
MAY_SEE = {
    "read": {"GET": "home worklist alerts patient models patterns data jobs", "POST": "sign-out"},
    "review": {"GET": "home worklist alerts", "POST": "sign-out worklist alerts"},
    "write": {"GET": "home data jobs/list jobs/rejected", "POST": "sign-out data jobs"},
    "train": {
        "GET": "home models train patterns/counts jobs/list jobs/card",
        "POST": "sign-out models train patterns jobs",
    },
}
_PARTS = {
    "jobs": {"rejected": "rejected", "card": "card", "": "list"},
    "messages": {"raw": "raw", "": "list"},
    "searches": {"matches": "matches", "": "counts"},
    "patterns": {"number": "matches", "": "counts"},
    "fhir": {"_search": "_search", "": "write"},
}


def routes(routers):
    found = (route for router in routers for route in router.routes if isinstance(route, APIRoute))
    return [(method, route.path) for route in found for method in route.methods]


def may(table, method, path):
    area = path.removeprefix("/v1").split("/")[1] or "home"
    part = next(name for sign, name in _PARTS.get(area, {"": ""}).items() if sign in path)
    return bool({area, f"{area}/{part}"} & set(table.get(method, "").split()))


def filled(path):
    return re.sub(r"{[\w:]+}", "x", path)


def test_every_route_needs_a_key_with_its_role(client):
    keys = {role: key_with(client, role) for role in ROLES}
    for method, path in (route for route in routes(API_ROUTERS) if route[1] not in OPEN):
        for header in ("", "Bearer wrong", "Basic x"):
            assert client.request(method, filled(path), headers={"Authorization": header}).status_code == 401, path
        assert client.request(method, filled(path)).status_code not in (401, 403, 500), path
        for role, headers in keys.items():
            status = client.request(method, filled(path), headers=headers).status_code
            assert (status != 403) == may(MAY[role], method, path) and status != 500, (role, method, path)


def sign_in(client, key):
    client.cookies.clear()
    return re.search(r'name="token" value="(\w+)"', client.post("/sign-in", data={"key": key}).text)[1]


def test_every_page_needs_a_session_with_its_role(client):
    pages = sorted(
        (route for route in routes(console.ROUTERS) if route[1] not in OPEN), key=lambda one: "out" in one[1]
    )
    for method, path in pages:  # with the admin key in a header, which is no session
        refused = client.request(method, filled(path), follow_redirects=False)
        assert refused.status_code == 303 and refused.headers["location"].startswith("/sign-in"), path
    for role in (*ROLES, "admin"):
        token = sign_in(client, ADMIN_KEY if role == "admin" else key_with(client, role)["Authorization"].split()[1])
        for method, path in pages:
            status = client.request(
                method, filled(path), headers={"X-Token": token}, follow_redirects=False
            ).status_code
            assert (status != 403) == (role == "admin" or may(MAY_SEE[role], method, path)), (role, method, path)
            assert status != 500


def test_a_key_and_its_sessions_end_when_it_expires(client, monkeypatch):
    key = client.post("/v1/keys", json={"name": "locum", "roles": "read", "expires_in": "PT1H"}).json()
    headers, now = {"Authorization": f"Bearer {key['key']}"}, clock.now()
    sign_in(client, key["key"])
    monkeypatch.setattr("app.store.keys.REMEMBERED_SECONDS", 0)
    for minutes, statuses in ((59, [200, 200]), (61, [401, 303])):
        monkeypatch.setattr(clock, "now", lambda minutes=minutes: now + minutes * clock.MINUTE)
        replies = (client.get(path, headers=headers, follow_redirects=False) for path in ("/v1/models", "/models"))
        assert [reply.status_code for reply in replies] == statuses


def test_a_key_over_its_rate_is_refused_and_others_are_not(settings):
    with client_for(settings.model_copy(update={"max_requests_a_minute": 10})) as client:
        headers = key_with(client, "read")
        replies = [client.get("/v1/models", headers=headers) for _ in range(12)]
        assert Counter(reply.status_code for reply in replies) == {200: 10, 429: 2}
        assert "WARDCAST_MAX_REQUESTS_A_MINUTE" in replies[-1].text and int(replies[-1].headers["retry-after"]) <= 6
        assert client.get("/v1/models").status_code == 200


def test_guessing_keys_is_slowed_without_shutting_out_a_key_in_use(client):
    unused, guesses = key_with(client, "read"), client.app.state.rates.wrong_keys
    for _ in range(WRONG_KEYS_A_MINUTE - 1):
        guesses.spend("testclient")
    wrong = {"Authorization": "Bearer wrong"}
    assert 429 in {client.get("/v1/models", headers=wrong).status_code for _ in range(100)}
    for _ in range(WRONG_KEYS_A_MINUTE):
        guesses.spend("testclient")
    assert client.post("/sign-in", data={"key": "wrong"}).status_code == 429
    assert [client.get("/v1/models", headers=one).status_code for one in (unused, {})] == [429, 200]


def trail(client, **query):
    return [(one["who"], one["action"]) for one in client.get("/v1/audit", params=query).json()["items"]][::-1]


def test_whatever_shows_a_patient_is_in_the_audit_trail(served):
    search = {"kind": "tirp", "min_support": 0.5, "max_size": 1, "inputs": {"intervals": "encounter"}}
    finished(served, served.post("/v1/searches", json=search))
    name = served.get("/v1/searches/latest/patterns/1/matches").json()["items"][0]["patient_id"]
    site, now = served.app.state.site, clock.iso(clock.now())
    served.post("/v1/records", json={"labs": [lab(0, 7, patient_id=name) | {"time": now}]})
    served.put("/fhir/Observation/o", json=observation(subject=f"Patient/{name}"))
    served.post("/v1/hl7", content=oru(obx(4, "?"), patient=name))  # it fails, so its patient has to be worked out
    send(site, oru(obx(4), patient="old"))
    site.store.merges.merge("old", name)
    catch_up(site)
    [waiting], [alert], [failed] = (
        served.get(path).json()["items"][:1] for path in ("/v1/worklist", "/v1/alerts", "/v1/messages?state=failed")
    )
    asked, hook = {"model": "smile", "patient_id": name}, {"hook": "patient-view", "hookInstance": "0"}
    logged = served.post("/v1/predictions/ade-risk", json=asked).json()["id"]
    [card, *_] = served.post("/cds-services/patient-view", json=hook | {"context": {"patientId": name}}).json()["cards"]
    served.post(
        "/cds-services/patient-view/feedback",
        json={"feedback": [examples.FEEDBACK["feedback"][0] | {"card": card["uuid"]}]},
    )
    batch = {"resourceType": "Bundle", "type": "batch"}
    requests = {
        **dict.fromkeys(
            [f"/v1/patients/{name}/history", f"/v1/patients/{name}/trends/potassium", f"/patient?id={name}"]
        ),
        **dict.fromkeys(["/v1/worklist", f"/v1/worklist/{waiting['id']}", "/v1/alerts", "/worklist", "/alerts"]),
        **dict.fromkeys(["/v1/predictions", "/v1/merges", "/v1/feedback", f"/v1/messages/{failed['id']}/raw"]),
        **dict.fromkeys(["/v1/searches/latest/patterns/1/matches", "/patterns/latest/1"]),
        **dict.fromkeys(["/fhir/Observation/o", "/fhir/Observation?_id=o", f"/fhir/RiskAssessment/{logged}"]),
        f"/fhir/RiskAssessment?patient={name}&method=smile": None,
        "/v1/predictions/ade-risk": asked,
        "/v1/predictions/ade-risk/batch": {"model": "smile", "examples": [{"patient_id": name}]},
        "/cds-services/patient-view": hook | {"context": {"patientId": name}},
        "/fhir": batch | {"entry": [entry(None, "GET", "Observation/o")]},
        "/fhir/": batch | {"entry": [entry(None, "GET", "Observation?_id=o")]},
        "/fhir/Observation": observation(subject=f"Patient/{name}"),
        f"/v1/worklist/{waiting['id']}/review": {"revision": waiting["revision"]},
        f"/v1/alerts/{alert['id']}/acknowledge": {},
    }
    for number, (path, body) in enumerate(requests.items()):
        sign_in(served, key := site.store.keys.create(f"key {number}", ["admin"]))
        since = site.store.audit.newest(1, None, None, None, (0, clock.FOREVER))[0]["number"]
        if path != "/worklist":  # where signing in has led already
            site.store.audit._listed = 0, set()
        reply = served.request(
            "GET" if body is None else "POST", path, json=body, headers={"Authorization": f"Bearer {key}"}
        )
        found = served.get("/v1/audit", params={"patient_id": name, "who": f"key {number}"}).json()["items"]
        assert reply.is_success and any(one["number"] > since or path == "/worklist" for one in found), path


def test_every_way_of_changing_a_patient_is_noted_once_under_its_sender(client):
    site, feed = client.app.state.site, key_with(client, "write")
    for _ in range(2):  # a resend changes nothing
        client.post("/v1/records", json={"labs": [lab(1, 4)]}, headers=feed)
    client.post("/v1/hl7", content=oru(obx(5)), headers=feed)
    client.put("/fhir/Observation/o", json=observation(), headers=feed)
    client.delete("/fhir/Observation/o", headers=feed)
    finished(client, client.post("/v1/imports", content=f"patient_id,code,time,value\np,urea,{at(1)},5", headers=feed))
    site.store.merges.merge("p", "q")
    [*stored, (who, action)] = trail(client, patient_id="q", who="write") + trail(client, patient_id="p", limit=1)
    assert stored == [("write", "stored records")] * 5 and who.startswith("command/") and action == "merged with p"
    assert trail(client, since=clock.iso(clock.now())) == [] == trail(client, until=at(0))
    first = client.get("/v1/audit?limit=2").json()
    assert trail(client, limit=2, cursor=first["next"]) == trail(client, limit=4)[:2]


def test_a_read_under_a_merged_id_stays_in_the_others_trail(client):
    client.post("/v1/records", json={"labs": [lab(1, 4, patient_id=name) for name in "pq"]})
    client.app.state.site.store.merges.merge("p", "q")
    client.get("/v1/patients/p/history")
    client.delete("/v1/merges/p")
    assert ("admin", "read the history") in trail(client, patient_id="q")


def test_a_list_that_refreshes_itself_is_noted_now_and_then(client, monkeypatch):
    client.post("/v1/records", json={"labs": [lab(1, 4)]})
    catch_up(client.app.state.site)
    now = clock.now()
    for minutes in (0, 1, 2, 11):
        monkeypatch.setattr(clock, "now", lambda minutes=minutes: now + minutes * clock.MINUTE)
        client.get("/v1/worklist")
    assert trail(client, patient_id="p").count(("admin", "listed the worklist")) == 2


@pytest.mark.parametrize("sql", ["UPDATE audit SET who = 'other'", "DELETE FROM audit", "TRUNCATE audit"])
def test_the_database_refuses_to_alter_the_audit_trail(site, sql):
    site.store.audit.note("read the history", ["p"])
    with pytest.raises(Exception, match=r"append-only|TRUNCATE\": syntax error"):
        site.store.database.query(sql)
    assert site.store.database.query("SELECT count(*) FROM audit WHERE who <> 'other'") == [(1,)]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/models", spec_for("smile", name="../outside")),
        ("/v1/models", spec_for("smile", cohort={"kind": "examples", "file": "interfaces.yaml"})),
        (
            "/v1/models",
            spec_for("smile", cohort={"kind": "case-control", "case": "a", "control": "b", "patients": "x"}),
        ),
        ("/v1/searches", {"kind": "tirp", "cohort": {"kind": "all", "patients": "interfaces.yaml"}}),
        ("/v1/predictions/ade-risk", {"model": "../models/smile", "patient_id": "p"}),
        ("/v1/imports?mapping=../interfaces", {}),
    ],
    ids=range(6),
)
def test_a_name_or_a_spec_reaches_no_file(client, path, body):
    assert client.post(path, json=body).status_code == 422
    assert client.get("/v1/jobs").json()["items"] == []


def test_no_stored_key_can_be_used(client):
    secret = key_with(client, "read")["Authorization"].split()[1]
    sign_in(client, secret)
    database = client.app.state.site.store.database
    stored = json.dumps([database.query(f"SELECT * FROM {table}") for table in ("api_keys", "sessions", "audit")])
    assert not any(one in stored for one in (secret, ADMIN_KEY, *client.cookies.values()))


def test_the_database_and_the_models_are_private_to_their_owner(trained_home):
    assert {stat.S_IMODE((trained_home / name).stat().st_mode) & 0o077 for name in ("wardcast.db", "models")} == {0}
