import json
import shutil
import threading
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import groupby

import pytest
from standardwebhooks import Webhook

from app.live.logged import LogQuestion, judge_log, log_order
from app.live.watcher import Watcher
from app.live.webhooks import deliver
from app.progress import SILENT
from app.scoring.predictor import Predictor
from app.store.watches import Score
from app.timeline import clock
from tests.helpers import (
    at,
    catch_up,
    configure,
    hours,
    interval,
    key_with,
    lab,
    message,
    obx,
    oru,
    segment,
    send,
    stamp,
    write,
)

SECRET = "whsec_" + "c2VjcmV0" * 5


@pytest.fixture
def clocked(monkeypatch):
    """Sets the hour. Time still moves a little, as ids sort by it."""
    real, offset = clock.now, [0]
    monkeypatch.setattr(clock, "now", lambda: real() + offset[0])

    def set_hour(hour):
        offset[0] = hours(hour) - real()

    set_hour(2)
    return set_hour


@pytest.fixture
def modelled(site, trained_home):
    shutil.copytree(trained_home / "models", site.settings.home / "models")
    return site


def listed(site, **equal):
    catch_up(site)
    return site.store.worklist.shown(site.store.worklist.page(100, None, **equal))


def alerts(site, silent=False):
    catch_up(site)
    return [alert.shown() for alert in site.store.alerts.newest(100, None, silent)][::-1]


def scripted(monkeypatch, warns):
    """The model warns whenever `warns` says so of the heart rates that it is shown."""
    real = Predictor.predict

    def predict(self, served, timelines, patient, as_of, *more, **options):
        found = real(self, served, timelines, patient, as_of, *more, **options)
        rows, offsets = timelines.visible(timelines.codebook.is_lab, patient, as_of)
        for place, one in enumerate(found):
            one["label"] = (
                "event" if warns(timelines.rows["value"][rows[offsets[place] : offsets[place + 1]]]) else "none"
            )
        return found

    monkeypatch.setattr(Predictor, "predict", predict)


def test_a_critical_result_stays_first_whatever_follows_until_it_is_corrected(site):
    send(site, oru(obx(5.9), patient="mild"))
    send(site, oru(obx(7.1), "NTE|1||haemolysed"))
    send(site, oru(obx(4.0), taken=5, reported=5, order="2"))
    send(site, oru(obx(90, code="heart_rate", unit="/min"), taken=6, order="3"))
    first, *rest = listed(site)
    assert (first["level"], first["time"], first["rules"][0]["comment"]) == ("critical", at(1), "haemolysed")
    assert [(one["patient_id"], one["level"]) for one in rest] == [("mild", "unscored"), ("p", "unscored")]
    assert rest[0]["reasons"] == [{"text": "potassium 5.9 mmol/L (above 5.3)"}]
    send(site, oru(obx(4.1, "C"), reported=9))
    send(site, oru(obx("", "D"), taken=5, order="2"))
    assert [(one["level"], one["results"][0]["value"]) for one in listed(site, patient_id="p")] == [("unscored", 4.1)]


def test_the_laboratorys_own_flag_and_a_clock_that_runs_ahead_are_critical_too(site, clocked):
    send(site, oru(obx("positive", code="culture", f8="AA")))
    send(site, oru(obx(7), taken=5, reported=6, order="2"))
    assert [one["level"] for one in listed(site)] == ["critical"] * 2 and len(alerts(site)) == 2


def test_a_repeat_is_known_and_older_results_that_arrive_later_lower_nothing(site):
    for hour in (30, 50, 10):
        send(site, oru(obx(400, code="creatinine", unit="umol/L"), taken=hour, reported=hour, order=hour))
        found = {one["time"]: (one["level"], len(one["known_rules"])) for one in listed(site)}
    assert found == {at(10): ("critical", 0), at(30): ("critical", 0), at(50): ("unscored", 1)}


def test_a_review_covers_only_what_was_read_and_a_newer_result_reopens_it(client):
    site, clinician = client.app.state.site, key_with(client, "review")

    def review(**body):
        return client.post(f"/v1/worklist/{entry['id']}/review", json=body, headers=clinician)

    send(site, oru(obx(4, "P")))
    [entry] = listed(site)
    [done] = review(by="on call").json()["reviews"]
    assert (done["by"], done["key"]) == ("on call", "review")
    send(site, oru(obx(4), reported=3))
    assert listed(site) == []
    for sodium in (140, 118):
        send(site, oru(obx(sodium, code="sodium"), reported=4))
        assert [one["id"] for one in listed(site)] == [entry["id"]]
    assert [review().status_code, review(revision=2).status_code, review(revision=3).status_code] == [409, 409, 200]
    assert len(client.get("/v1/worklist?state=reviewed").json()["items"][0]["reviews"]) == 2
    send(site, message("ORU^R01", segment("OBR", f3="1", f25="X")))
    assert "retracted" in listed(site)[0]["reasons"][0]["text"]


def test_the_list_pages_follows_transfers_and_merges_and_says_when_it_is_behind(client, clocked):
    site = client.app.state.site
    for number in range(5):
        send(
            site,
            message(
                "ORU^R01",
                "PV1|1|I|ED",
                segment("OBR", f3="1", f7=stamp(1)),
                obx(3 + number),
                patient=f"p{number}",
                sent=1,
            ),
        )
    assert client.get("/v1/worklist").json()["waiting"] == 5
    send(site, message("ADT^A01", segment("PV1", f2="I", f3="W4", f19="V", f44=stamp(1.5)), patient="p", sent=2))
    assert len(listed(site, ward="ED")) == 5
    send(site, message("ADT^A40", "MRG|p4"))
    assert [(one["patient_id"], one["level"]) for one in listed(site, ward="W4")] == [("p", "critical")]
    assert [(one["patient_id"], one["state"]) for one in alerts(site)] == [("p4", "withdrawn"), ("p", "open")]
    pages = [client.get("/v1/worklist?limit=2").json()]
    while pages[-1]["next"]:
        pages.append(client.get("/v1/worklist", params={"limit": 2, "cursor": pages[-1]["next"]}).json())
    assert [one["id"] for page in pages for one in page["items"]] == [one["id"] for one in listed(site)]
    assert (len(pages), pages[0]["counts"]["critical"]) == (3, 1)
    site.store.merges.undo("p4")
    assert [one["patient_id"] for one in listed(site, level="critical")] == ["p4"]


def test_old_history_raises_no_alert_and_from_files_is_not_listed(modelled, monkeypatch):
    scripted(monkeypatch, lambda _: True)
    modelled.registry.set_watch("fcpm", "on")
    write(modelled, labs=[lab(1, 7.5), lab(1, 130, "heart_rate")], intervals=[interval("ward", 0, kind="encounter")])
    assert listed(modelled) == []
    send(modelled, oru(obx(7.5), taken=2, reported=None, sent=None))
    assert len(listed(modelled)) == 1 and alerts(modelled) == []


def test_a_model_ranks_only_while_it_is_on_and_never_lowers_a_critical_result(modelled, clocked):
    for name, results in {
        "a": [obx(4)],
        "b": [obx(7)],
        "c": [obx(5, code="crp")],
        "d": [obx(4), obx(5000, code="troponin", f7="<14")],
    }.items():
        send(modelled, oru(*results, patient=name))
    for mode in ("silent", "on", "off"):
        modelled.registry.set_watch("auto-priority", mode)
        found = {one["patient_id"]: one for one in listed(modelled)}
        assert [name for name in "abcd" if found[name]["model"]] == list("abd" * (mode == "on"))
        assert (found["b"]["level"], found["c"]["level"]) == ("critical", "unscored") and found["d"]["level"] != "low"


@pytest.mark.parametrize("mode", ["on", "silent"])
def test_an_alert_waits_for_tau_and_comes_once_an_episode(modelled, clocked, monkeypatch, mode):
    scripted(monkeypatch, lambda rates: rates[-1] > 100)
    modelled.registry.set_watch("fcpm", mode, timedelta(hours=1))
    rates = {2: 120, 2.5: 80, 3: 120, 5: 125, 6: 80, 7: 130}
    for quarter in range(8, 40):
        clocked(quarter / 4 + quarter / 10_000)
        if quarter / 4 in rates:
            write(modelled, labs=[lab(quarter / 4, rates[quarter / 4], "heart_rate")])
        catch_up(modelled)
    assert [one["as_of"][11:16] for one in alerts(modelled, mode == "silent")] == ["04:00", "08:00"]
    assert alerts(modelled, mode != "silent") == []
    scores = sorted(modelled.store.watches.scores("fcpm@1", 0, clock.FOREVER))
    assert [len(list(run)) for _, run in groupby(one.alert for one in scores)] == [8, 8, 8, 8]
    assert len(modelled.store.predictions.newest(99)) == (32 if mode == "on" else 0)


@pytest.mark.parametrize("then", ["on", "off"])
def test_only_a_correction_of_its_cause_withdraws_an_alert(modelled, clocked, monkeypatch, then):
    scripted(monkeypatch, lambda rates: len(rates) and rates[-1] > 100)
    modelled.registry.set_watch("fcpm", "on")
    write(modelled, labs=[lab(0, 70, "heart_rate", id="0"), lab(1, 170, "heart_rate", id="1")])
    assert len(alerts(modelled)) == 1
    clocked(3)
    write(modelled, labs=[lab(1.5, 70, "heart_rate"), lab(0, 75, "heart_rate", id="0")])
    assert [one["state"] for one in alerts(modelled)] == ["open"]
    modelled.registry.set_watch("fcpm", then)
    write(modelled, labs=[lab(1, 70, "heart_rate", id="1")])
    assert [one["state"] for one in alerts(modelled)] == ["withdrawn"]


def test_a_model_is_watched_only_on_those_whom_its_cohort_would_take(modelled, clocked):
    for name in ("auto-ade-risk", "fcpm"):
        modelled.registry.set_watch(name, "silent")
    names = ["plain", "treated", "left", "dead", "has it"]
    write(
        modelled,
        patients=[{"patient_id": "dead", "death_time": at(1.5)}],
        labs=[lab(1, 80, "heart_rate", name) for name in names],
        intervals=[
            interval("vancomycin", 1, patient_id="treated", route="IV"),
            interval("ward", 0, 1.5, "left", "encounter"),
            interval("hypotension", 1, 1, "has it", "event"),
        ],
    )
    catch_up(modelled)
    scored = [
        {one.patient_id for one in modelled.store.watches.scores(f"{name}@1", 0, clock.FOREVER)}
        for name in ("auto-ade-risk", "fcpm")
    ]
    assert scored == [{"treated"}, {"plain", "treated"}]
    clocked(100)
    catch_up(modelled)
    assert modelled.store.watches.due(clock.FOREVER, 9) == []


def test_a_promotion_carries_the_alerts_over_and_retiring_ends_them(modelled):
    registry, folder = modelled.registry, modelled.settings.home / "models" / "fcpm"
    shutil.copytree(folder / "1", folder / "2")
    registry.set_watch("fcpm", "on")
    registry.set_watch("fcpm@2", "silent")
    for change, expected in ((registry.promote, ["fcpm@2"]), (registry.roll_back, ["fcpm@1"]), (registry.retire, [])):
        change("fcpm")
        assert [reference for reference, mode, _ in registry.watched("fcpm") if mode == "on"] == expected


def test_a_failing_model_holds_up_no_critical_result(modelled, clocked, monkeypatch, caplog):
    scripted(monkeypatch, lambda _: {}["Zebedee".upper()])
    modelled.registry.set_watch("fcpm", "on")
    write(modelled, labs=[lab(1, 7.5), lab(1, 7.5, patient_id="q")])
    watcher = Watcher(modelled)
    assert watcher.step() and not watcher.step()
    assert modelled.store.worklist.counts() == {"critical": 2} and modelled.store.changes.backlog()[0] == 2
    assert "KeyError" in caplog.text and "ZEBEDEE" not in caplog.text


def test_two_watchers_raise_each_alert_once(site, clocked):
    write(site, labs=[lab(1, 7.5, patient_id=f"p{number}") for number in range(40)])
    threads = [threading.Thread(target=Watcher(site).step) for _ in range(3)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert len(alerts(site)) == 40


@contextmanager
def receiver(statuses):
    taken = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = Webhook(SECRET).verify(self.rfile.read(int(self.headers["content-length"])), dict(self.headers))
            self.send_response(status := statuses.pop(0) if statuses else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            taken.append((self.path, status, event["type"], self.headers["webhook-id"]))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hook", taken
        finally:
            server.shutdown()


def test_webhooks_are_signed_retried_in_order_and_follow_no_redirect(client):
    site, result = client.app.state.site, lab(0, 7.5, id="1") | {"time": clock.iso(clock.now())}
    with receiver([307, 503]) as (url, taken):
        configure(site, webhooks={"pager": {"url": url, "secret": SECRET}})
        write(site, labs=[result])
        [alert] = alerts(site)
        assert client.post(f"/v1/alerts/{alert['id']}/acknowledge").json()["acknowledged"]["by"] == "admin"
        write(site, labs=[result | {"value": 4.5}])
        assert alerts(site)[0]["state"] == "withdrawn"
        assert not deliver(site, "pager", clock.now()) and not deliver(site, "pager", clock.now()) and len(taken) == 1
        assert 'wardcast_webhook_waiting{webhook="pager"} 3' in client.get("/metrics").text
        for minute in range(1, 6):
            deliver(site, "pager", clock.now() + minute * clock.MINUTE)
    assert [one[1:3] for one in taken] == [
        (307, "alert.raised"),
        (503, "alert.raised"),
        (204, "alert.raised"),
        (204, "alert.acknowledged"),
        (204, "alert.withdrawn"),
    ]
    assert {one[0] for one in taken} == {"/hook"} and len({one[3] for one in taken}) == 3
    assert client.post(f"/v1/alerts/{alert['id']}/acknowledge").status_code == 409


def test_a_feed_that_falls_silent_shows_in_the_metrics(client, clocked):
    site = client.app.state.site
    configure(site, senders={"LAB": {"quiet_after": "PT2H"}, "PHARMACY": {}})
    send(site, oru(obx(4)))
    for hour, quiet in ((3.9, 0), (4.1, 1)):
        clocked(hour)
        metrics = client.get("/metrics").text
        assert f'wardcast_feed_quiet{{feed="LAB@H"}} {quiet}' in metrics and 'quiet{feed="PHARMACY"} 1' in metrics


def test_the_log_is_judged_on_finished_horizons_only(modelled):
    onsets = {"caught": 10, "missed": 10, "unfinished": 47}
    write(
        modelled,
        labs=[lab(48, 80, "heart_rate")],
        intervals=[interval("hypotension", hour, hour, name, "event") for name, hour in onsets.items()],
    )
    warned = {"caught": range(7, 10), "missed": range(1, 3), "false": range(5, 9), "unfinished": range(45, 47)}
    scores = [
        Score("fcpm@1", hours(hour), name, 0.5, name if hour in span else None)
        for name, span in warned.items()
        for hour in range(onsets.get(name, 48))
    ]
    modelled.store.watches.save([], [], scores)
    report = json.loads(json.dumps(judge_log(modelled, log_order(modelled, "fcpm", LogQuestion()), SILENT)))
    # The event at hour 47 was due at hours 41 and 42, whose horizons have ended; its alert came too late to judge.
    assert (report["unfinished"], report["alerts"], report["events"], report["enough_events"]) == (9, 3, 3, False)
    assert (report["precision"]["value"], report["events_caught"]["value"]) == (1 / 3, 1 / 3)
    assert (report["lead_hours"]["median"], report["alerts_per_day"]) == (3, 3 / (42 / 24))
    assert "Too few events" in report["findings"][0]["text"]


def test_a_baseline_that_arrives_late_reopens_and_alerts(site, clocked):
    clocked(30)
    send(site, oru(obx(200, code="creatinine", unit="umol/L"), taken=29, reported=29, sent=29))
    site.store.worklist.review(listed(site)[0]["id"], 1, "key", None, None)
    send(site, oru(obx(70, code="creatinine", unit="umol/L"), taken=5, reported=30, order="2", sent=30))
    assert [(one["time"], one["level"]) for one in listed(site)] == [(at(29), "critical"), (at(5), "unscored")]
    assert "kidney injury stage 2" in alerts(site)[0]["text"]


def test_an_episode_goes_on_through_a_promotion_and_a_pause(modelled, clocked, monkeypatch):
    scripted(monkeypatch, lambda _: True)
    registry, folder = modelled.registry, modelled.settings.home / "models" / "fcpm"
    shutil.copytree(folder / "1", folder / "2")
    write(modelled, labs=[lab(1, 130, "heart_rate")])
    for hour, change in enumerate(("on", "promote", "off", "on"), start=3):
        clocked(hour)
        registry.promote("fcpm") if change == "promote" else registry.set_watch("fcpm", change)
        assert len(alerts(modelled)) == 1
    assert modelled.store.watches.scores("fcpm@2", hours(6), clock.FOREVER)


def test_a_merge_neither_drops_an_open_alert_nor_repeats_what_was_dealt_with(local_site, clocked):
    for name in "ab":
        send(local_site, oru(obx(7), patient=name, order=name, taken=ord(name) - 97))
    local_site.store.worklist.review(listed(local_site, patient_id="b")[0]["id"], 1, "key", None, None)
    local_site.store.alerts.move(
        next(one["id"] for one in alerts(local_site) if one["patient_id"] == "b"), "acknowledged", {}
    )
    for hour, name in ((3, "b"), (50, "a")):
        clocked(hour)
        send(local_site, message("ADT^A40", f"MRG|{name}"))
        catch_up(local_site)
    assert [(one["patient_id"], one["time"]) for one in listed(local_site)] == [("p", at(0))]
    assert [(one["patient_id"], one["as_of"]) for one in alerts(local_site) if one["state"] != "withdrawn"] == [
        ("p", at(1)),
        ("p", at(0)),
    ]


def test_a_birth_date_or_a_corrected_unit_has_results_read_again(local_site, clocked):
    send(local_site, oru(obx(125, code="sodium"), obx(8, code="urea")))
    local_site.store.worklist.review(listed(local_site)[0]["id"], 1, "key", None, None)
    send(local_site, oru(obx(8, "C", code="urea", unit="mg/dL")))
    assert [one["level"] for one in listed(local_site)] == ["unscored"]
    send(local_site, message("ADT^A31", patient="p||||20200101"))
    assert [one["level"] for one in listed(local_site)] == ["critical"] and len(alerts(local_site)) == 1
