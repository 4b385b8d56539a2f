"""The console without a browser: sessions, roles, forms from other sites, and what pages compute."""

import json
import re
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.console.drawings import bars, sparkline
from app.console.forms import search_spec, training_spec
from app.discovery.spec import search_kind
from app.settings import Settings
from app.store import sessions
from app.timeline import clock
from app.timeline.relations import RELATIONS
from app.training.spec import Spec
from tests.conftest import client_for
from tests.helpers import ADMIN_KEY, at, catch_up, hours, interval, key_with, lab, obx, oru, send, write
from tests.methods.twins import relation


def sign_in(client, key=ADMIN_KEY, **fields):
    """The session's form token."""
    page = client.post("/sign-in", data={"key": key, **fields})
    return re.search(r'name="token" content="(\w+)"', page.text)[1]


def secret_with(client, *roles):
    return key_with(client, *roles)["Authorization"].split()[1]


@pytest.fixture
def review(client):
    """The address that reviews one critical result."""
    send(client.app.state.site, oru(obx(7)))
    catch_up(client.app.state.site)
    return f"/worklist/{client.get('/v1/worklist').json()['items'][0]['id']}/review"


def waiting(client):
    return len(client.get("/v1/worklist").json()["items"])


def test_a_page_asks_for_a_key_and_then_returns_to_where_it_was(client):
    assert client.get("/alerts?state=withdrawn").url.path == "/sign-in"  # a bearer key is no session
    assert client.post("/sign-in", data={"key": "wrong"}).status_code == 401 and not client.cookies
    reply = client.post("/sign-in", data={"key": f" {ADMIN_KEY} ", "next": "/alerts?state=withdrawn"})
    assert "No withdrawn alerts" in reply.text
    cookie = reply.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and ADMIN_KEY not in cookie
    assert client.get("/v1/worklist", headers={"Authorization": ""}).status_code == 401  # nor a session a key


@pytest.mark.parametrize("elsewhere", ["//other.invalid", "/\\other.invalid", "https://other.invalid", "/\t/other"])
def test_signing_in_leads_to_no_other_site(client, elsewhere):
    reply = client.post("/sign-in", data={"key": ADMIN_KEY, "next": elsewhere}, follow_redirects=False)
    assert reply.headers["location"] == "/"


@pytest.mark.parametrize("ending", ["sign out", "revoke", "expire"])
def test_a_session_ends(client, ending, monkeypatch):
    token, cookies = sign_in(client, secret_with(client, "read")), dict(client.cookies)
    assert client.get("/worklist").url.path == "/worklist"
    if ending == "sign out":
        client.post("/sign-out", data={"token": token})
        client.cookies.update(cookies)
    elif ending == "revoke":
        client.app.state.site.store.keys.revoke("read")
    else:
        later = clock.now() + sessions.LIFETIME
        monkeypatch.setattr(clock, "now", lambda: later)
    assert client.get("/worklist").url.path == "/sign-in"
    assert client.get("/worklist", headers={"X-Console": "1"}).status_code == 401


def test_a_form_needs_its_sessions_token_and_must_come_from_this_site(client, review):
    earlier, token = sign_in(client), sign_in(client, person="Night  shift")
    for form, headers in (
        ({}, {}),
        ({"token": earlier}, {}),
        ({"token": token}, {"Sec-Fetch-Site": "same-site"}),
        ({"token": token}, {"Origin": "https://other.invalid"}),
    ):
        assert client.post(review, data={"revision": 1, **form}, headers=headers).status_code == 403
    assert client.post("/sign-in", data={"key": ADMIN_KEY}, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert waiting(client) == 1
    client.post(review, data={"revision": 1, "token": token})
    assert waiting(client) == 0 and "Night shift" in client.get("/worklist?state=reviewed").text


def test_a_reader_is_offered_no_review_and_cannot_make_one(client, review):
    token = sign_in(client, secret_with(client, "read"))
    assert "Critical" in (page := client.get("/worklist").text) and "Mark reviewed" not in page
    assert client.post(review, data={"revision": 1, "token": token}).status_code == 403 and waiting(client) == 1


def test_each_role_starts_on_a_page_that_it_may_see(client):
    for role, start in (("read", "/worklist"), ("review", "/worklist"), ("train", "/models"), ("write", "/data")):
        sign_in(client, secret_with(client, role))
        assert ((home := client.get("/")).status_code, home.url.path) == (200, start)


def test_a_review_of_results_that_changed_on_the_screen_is_refused(client, review):
    token = sign_in(client)
    send(client.app.state.site, oru(obx(7.9, "C"), reported=3))
    catch_up(client.app.state.site)
    reply = client.post(review, data={"revision": 1, "token": token})
    assert reply.status_code == 409 and "have changed" in reply.text and waiting(client) == 1


def plotted(client, **query):
    page = client.get("/patient", params={"id": "p", **query}).text
    return json.loads(re.search(r'id="plotted">(.*?)</script>', page)[1])


def test_the_chart_shows_what_was_known_on_the_sites_clock(tmp_path):
    with client_for(Settings(home=tmp_path, admin_key=ADMIN_KEY, timezone="Asia/Kolkata")) as client:
        sign_in(client)
        labs = [lab(1, 4.0, id="a"), lab(1, 6.0, id="a", known=8), lab(2, 5.0, known=6), lab(9, 4.5)]
        write(client.app.state.site, labs=labs, intervals=[interval("heparin", 0, 7)])
        then, now = plotted(client, as_of=at(5)), plotted(client)
        assert (then["tests"][0]["y"], then["lanes"][0]["open"]) == ([4], [True])
        assert (now["tests"][0]["y"], now["lanes"][0]["open"]) == ([6, 5, 4.5], [False])
        assert then["tests"][0]["x"] == [hours(6.5) // 1000]
        assert plotted(client, as_of="2024-03-01T10:30") == then


def test_the_forms_make_the_specs_that_a_file_would():
    form = {"name": "aki", "method": "ade-risk smile", "outcome": "kdigo", "horizon": "36", "horizon_unit": "hours"}
    spec = Spec.parse(training_spec(form | {"first": "vancomycin, gentamicin", "washout": "30", "labs": "urea,"}))
    index = {"first": ["vancomycin", "gentamicin"], "washout": "P30D"}
    cohort = {"kind": "event", "event": {"rule": "kdigo"}, "horizon": "PT36H", "index": index}
    assert spec == Spec.parse(
        {"name": "aki", "task": "ade-risk", "method": "smile", "cohort": cohort, "inputs": {"labs": ["urea"]}}
        | {"watch": "silent"}
    )
    search = search_spec({"kind": "tirp", "support": "12.5", "size": "4", "outcome": "none"})
    assert search_kind(search).parse(search).min_support == 0.125


def test_a_fault_in_the_training_form_keeps_what_was_typed(client):
    form = {"name": "kept", "method": "ade-risk auto", "outcome": "threshold", "test": "urea", "horizon": "2"}
    reply = client.post("/train", data=form | {"token": sign_in(client)})
    assert reply.status_code == 422 and 'value="kept"' in reply.text and "cohort.event" in reply.text


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 4)), min_size=2, max_size=5))
def test_a_diagram_has_the_relations_that_it_was_drawn_from(spans):
    def relations(spans):
        return [RELATIONS[relation(a, b)] for a, b in combinations(spans, 2)]

    wanted = relations(sorted((start, start + length) for start, length in spans))
    drawn, _ = bars(list("abcde")[: len(spans)], wanted)
    assert relations([(bar.start, bar.end) for bar in drawn]) == wanted


def test_a_trend_line_leaves_its_band_where_the_value_leaves_its_range():
    line = sparkline([4, 7, 3], 3.5, 5.3)
    top, height = line.band
    assert [top <= y <= top + height for _, y in line.points] == [True, False, False]
    assert line.points[1][1] < top and sparkline([4], 3.5, 5.3) is None


def test_a_chart_opens_after_its_last_change_and_not_at_a_mistyped_date(client):
    sign_in(client)
    labs, person = [lab(1, 6.9), lab(500_000, 4)], {"patient_id": "p", "death_time": at(30)}
    write(client.app.state.site, labs=labs, intervals=[interval("heparin", 0, 20)], patients=[person])
    page, plot = client.get("/patient?id=p").text, plotted(client)
    assert "died 2 Mar 2024" in page and "not shown: 1 record" in page
    assert (plot["tests"][0]["y"], plot["lanes"][0]["open"]) == ([6.9], [False])


def test_the_hour_that_comes_twice_is_told_apart(tmp_path):
    with client_for(Settings(home=tmp_path, admin_key=ADMIN_KEY, timezone="America/New_York")) as client:
        sign_in(client)
        labs = [lab(0, 6.9) | {"time": "2024-11-03T05:30Z"}, lab(0, 4) | {"time": "2024-11-03T06:10Z"}]
        write(client.app.state.site, labs=labs)
        plot = plotted(client, as_of="2024-11-03T01:10")
        assert plot["tests"][0]["y"] == [6.9, 4] and plot["span"] == sorted(plot["tests"][0]["x"])
        assert "01:10 EST" in client.get("/patient?id=p").text


@pytest.mark.parametrize(
    "value, low, high, side",
    [("<60", 60, None, "low"), (">5", 0, 5, "high"), ("<500", None, 250, ""), ("<=60", 60, None, "")],
)
def test_a_bound_is_out_of_range_only_if_all_that_it_allows_is(client, value, low, high, side):
    sign_in(client)
    write(client.app.state.site, labs=[lab(1, value, "marker", low=low, high=high)])
    assert plotted(client)["tests"][0]["sides"] == [side]


@pytest.mark.parametrize("file", ["1/model.json", "state.json"])
def test_a_damaged_model_is_named_wherever_it_is_missed(served, file):
    sign_in(served)
    (served.app.state.site.settings.home / "models/fcpm" / file).write_text("{")
    served.app.state.site.registry._load.cache_clear()
    for address in ("/worklist", "/alerts", "/patient?id=p001"):
        assert "A model cannot be used: fcpm." in served.get(address).text
    assert (page := served.get("/models").text).count("Damaged") == 1 and "auto-priority" in page
