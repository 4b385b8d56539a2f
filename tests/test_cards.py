import re
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from app.cards.alerts import Ward
from app.cards.heading import headed
from app.cards.page import page
from app.cards.resampling import Resamples, areas, estimate
from app.errors import InvalidInput
from app.methods import METHODS
from app.methods.contract import FollowUp
from app.methods.labelling import Validation, warning_threshold
from app.timeline.clock import HOUR
from tests.conftest import only_on
from tests.helpers import PATIENTS, at, finished, interval, lab, spec_for, trained, write

BLUNT = {"method": "smile", "params": {"trees": 20, "states": 2}}  # it sees only the side of the median


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 7)), min_size=1), st.integers(0, 99))
def test_weighted_areas_equal_the_librarys(rows, seed):
    score, happened, patient = map(np.array, zip(*sorted(rows, key=lambda row: -row[0]), strict=True))
    weights = np.random.default_rng(seed).integers(0, 3, (8, 4)).astype("f4")
    for own, *found in zip(weights[patient].T, *areas(score * 1.0, happened, patient, weights), strict=True):
        if own[happened].sum() and own[~happened].sum():
            kept = happened[own > 0], score[own > 0]
            plain = [area(*kept, sample_weight=own[own > 0]) for area in (roc_auc_score, average_precision_score)]
            assert found == pytest.approx(plain)
        else:
            assert np.isnan(found).all()


def test_intervals_cover_the_truth_and_repeating_each_patient_does_not_narrow_them():
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        x = rng.normal(size=500)
        happened = rng.random(500) < expit(0.7 * x - 1)
        slope = estimate(Resamples(np.arange(500)).slope(expit(x), happened))
        covered.append(slope["low"] < 0.7 < slope["high"])
    assert 0.85 < np.mean(covered) < 1
    once, often = (
        estimate(Resamples(np.arange(500).repeat(n)).areas(x.repeat(n), happened.repeat(n))[0]) for n in (1, 9)
    )
    assert often == pytest.approx(once)


stays = st.lists(st.tuples(st.lists(st.booleans(), min_size=2, max_size=12), st.booleans()), min_size=1, max_size=6)


@given(stays, st.integers(0, 3))
def test_alerts_equal_watching_each_patient_hour_by_hour(stays, tau):
    """A stay is its hourly flags, and whether it ends in the event; the horizon is three hours."""
    rows = [
        (who, hour, flag, len(flags), event)
        for who, (flags, event) in enumerate(stays)
        for hour, flag in enumerate(flags)
    ]
    patient, hour, flagged, end, event = map(np.array, zip(*rows, strict=True))
    trial = SimpleNamespace(
        histories=SimpleNamespace(patient=patient, as_of=hour * HOUR),
        outcomes=SimpleNamespace(follow_up=FollowUp(end * HOUR, event, ~event), horizon=3 * HOUR),
        repeat=0 * patient,
        truth=1 - (event & (end - hour <= 3)),
        label=1 - flagged,
    )
    alerts, right, leads = 0, 0, []
    for flags, has_event in stays:
        runs = [[hour for hour, _ in run] for on, run in groupby(enumerate(flags), lambda pair: pair[1]) if on]
        runs = [run[tau:] for run in runs if len(run) > tau]
        timely = [run for run in runs if has_event and len(flags) - run[-1] <= 3]
        alerts, right, leads = (
            alerts + len(runs),
            right + len(timely),
            leads + [len(flags) - run[0] for run in timely[:1]],
        )
    found, events = Ward(trial).by_delay()[tau], sum(has_event for _, has_event in stays)
    assert found["alerts_per_100_patient_days"] == pytest.approx(100 * alerts / (len(rows) / 24))
    assert found["alerts_followed_by_event"] == (right / alerts if alerts else None)
    assert found["events_caught"] == (len(leads) / events if events else None)
    assert (found["lead_hours"] or {}).get("median") == (np.median(leads) if leads else None)


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans(), st.integers(1, 4)), min_size=1), st.integers(1, 9))
def test_a_threshold_meets_its_aim_and_the_next_one_would_not(rows, tenths):
    score, happened, weight = map(np.array, zip(*[*rows, (5, True, 1)], strict=True))
    validation, aim = Validation(np.c_[score, 10 - score] / 10, 1 - happened, weight * 1.0), tenths / 10

    def share(flagged, among=True):
        return (weight * flagged * among).sum() / (weight * among).sum()

    flagged = score / 10 >= warning_threshold(validation, None, aim)
    assert share(flagged, happened) >= aim > share(score > score[flagged].min(), happened)
    flagged = score / 10 >= warning_threshold(validation, aim, None)
    assert share(flagged) <= aim or set(score[flagged]) == {score.max()}
    assert share(score >= score[~flagged].max(initial=0)) > aim


def test_by_default_a_likely_event_is_always_labelled():
    chance = np.repeat([0.9, 0.6, 0.05], [20, 10, 70])
    validation = Validation(np.c_[chance, 1 - chance], (np.arange(100) >= 20) * 1, np.ones(100))
    assert 0.05 < warning_threshold(validation, None, None) <= 0.5


def cohort_of(site, count, chance, label=("case", "control"), **columns):
    """One potassium a patient, a day apart; `chance` of the first label is a function of its standard score."""
    rng = np.random.default_rng(0)
    levels = rng.normal(size=count)
    happened = rng.random(count) < chance(levels)
    write(site, labs=[lab(24 * n, round(4.4 + level / 2, 2), patient_id=f"p{n}") for n, level in enumerate(levels)])
    rows = [
        {"patient_id": f"p{n}", "as_of": at(24 * n + 1), "label": label[0] if happened[n] else label[1]}
        | {name: cell(n) for name, cell in columns.items()}
        for n in range(count)
    ]
    return {"name": "m", "task": "ade-risk", "cohort": {"kind": "examples", "rows": rows}}, happened


def halves(number):
    return "test" if number % 2 else "train"


@pytest.mark.parametrize("method", [{}, {"method": "smile", "params": {"trees": 20}}])
def test_a_rare_event_is_labelled_whatever_it_is_called(local_site, method):
    spec, _ = cohort_of(local_site, 4000, lambda level: expit(1.5 * level - 4.5), ("bleed", "fine"), split=halves)
    own = trained(local_site, spec | method).card["classes"]["bleed"]
    assert own["share"] < 0.04 and own["labelled"] < 0.3 and own["recall"]["value"] > 0.35


def test_the_label_follows_the_specs_aim_on_new_patients(local_site):
    spec, _ = cohort_of(local_site, 3000, lambda level: expit(1.5 * level - 2), split=halves)
    by_rate, by_recall = (
        trained(local_site, spec | aim).card["classes"]["case"] for aim in ({"alert_rate": 0.1}, {"recall": 0.9})
    )
    assert by_rate["labelled"] == pytest.approx(0.1, abs=0.03)
    assert by_recall["recall"]["value"] == pytest.approx(0.9, abs=0.05)
    with pytest.raises(InvalidInput, match="only one of"):
        trained(local_site, spec | {"alert_rate": 0.1, "recall": 0.9})


def warnings(card):
    return {one["kind"]: one["text"] for one in card["findings"] if one["warning"]}


def test_a_useless_model_is_called_useless(local_site):
    found = warnings(trained(local_site, cohort_of(local_site, 400, lambda _: 0.3, split=halves)[0]).card)
    assert {"chance", "baseline", "few_outcomes"} <= found.keys() and "leakage" not in found


def test_a_model_that_is_worse_than_the_baseline_says_so(local_site):
    spec, _ = cohort_of(local_site, 600, lambda level: expit(3 * level), split=halves)
    assert "does not beat the plain baseline" in warnings(trained(local_site, spec | BLUNT).card)["baseline"]


@pytest.mark.parametrize("leak", ["value", "presence", "some of the cases"])
def test_an_input_that_gives_the_label_away_is_named_and_stays_text(local_site, leak):
    (spec, happened), name = cohort_of(local_site, 1000, lambda level: expit(level - 1.5), split=halves), "<script>x"
    if leak == "value":
        write(
            local_site, labs=[lab(24 * n, 9 * case + n % 7, name, f"p{n}") for n, case in enumerate(happened.tolist())]
        )
    else:
        cases = [n for n in np.flatnonzero(happened).tolist() if leak == "presence" or n % 3]
        write(local_site, intervals=[interval(name, 24 * n, None, f"p{n}") for n in cases])
    local_site.registry.publish(*trained(local_site, spec))
    card = headed(*local_site.registry.card("m"))
    assert name in warnings(card)["leakage"] and "potassium" not in warnings(card)["leakage"]
    assert name not in page(card) and "&lt;script&gt;x" in page(card)


@only_on("postgresql")
def test_a_split_by_date_learns_nothing_from_after_it(hospital):
    cohort = {"kind": "event", "event": "hypotension", "horizon": "PT6H", "every": "PT2H"}
    spec = spec_for("auto-completion", name="dated", cohort=cohort, evaluation={"test_from": at(-3000)})
    _, manifest, card = before = trained(hospital, spec)
    learned = hospital.store.trainings.patients(manifest.training)
    assert len(learned) + card["split"]["patients"] == card["cohort"]["flow"][-1]["patients"] > 250
    write(hospital, intervals=[interval("hypotension", -2999, -2998, name) for name in learned])
    write(hospital, labs=[lab(-2999.5, 41, "temperature", name) for name in learned])
    published = [hospital.registry.publish(*one) for one in (before, trained(hospital, spec))]
    assert len({one.checksums["arrays.safetensors"] for one in published}) == 1


def test_a_split_by_date_waits_for_the_code_that_labels_a_patient(local_site):
    rows = [interval("a" if n % 2 else "b", 24 * n, patient_id=f"p{n}") for n in range(60)]
    write(local_site, intervals=rows, labs=[lab(-9, 4, patient_id=f"p{n}") for n in range(60)])
    cohort = {"kind": "case-control", "case": "a", "control": "b", "gap": "P5D"}
    spec = {"name": "m", "task": "ade-risk", "cohort": cohort, "evaluation": {"test_from": at(24 * 40 + 1)}}
    manifest = trained(local_site, spec).manifest
    assert local_site.store.trainings.patients(manifest.training) == {f"p{n}" for n in range(41)}


@pytest.mark.parametrize("method", METHODS)
def test_every_card_is_served_and_its_page_loads_nothing(trained_home, client, method):
    (client.app.state.site.settings.home / "models").symlink_to(trained_home / "models")
    card, html = (client.get(f"/v1/models/{method}/card{suffix}") for suffix in ("", ".html"))
    card = card.json()
    assert card["performance"]["auroc"]["low"] < card["performance"]["auroc"]["value"]
    assert sum(group["patients"] for group in card["subgroups"][:2]) == card["split"]["patients"]
    assert card["influences"]["inputs"] and sum(row["chosen"] for row in card["thresholds"]) == 1
    assert bool(card["delays"]) == bool(card["revealed"]) == (card["task"] == "completion")
    assert html.text.count("<svg") == 4 and not re.search(r"""https?:|src=|href=["'][^#]|<script""", html.text)
    assert not any(re.search(rf"\b{name}\b", html.text) for name in PATIENTS)


@only_on("postgresql")
def test_an_evaluation_leaves_out_whom_either_model_learned_from(site, client):
    spec, _ = cohort_of(site, 900, lambda level: expit(2 * level - 1), split=lambda n: "train" if n < 300 else "test")
    rows = spec["cohort"]["rows"]
    first = site.registry.publish(*trained(site, spec))
    site.registry.publish(*trained(site, spec | BLUNT | {"cohort": {"kind": "examples", "rows": rows[200:]}}))
    later = [row | {"split": "train" if n < 400 else "test"} for n, row in enumerate(rows)]
    site.registry.publish(*trained(site, spec | BLUNT | {"cohort": {"kind": "examples", "rows": later[200:]}}))

    def evaluated(**asked):
        return finished(client, client.post("/v1/models/m/evaluations", json={"examples": rows, **asked}))

    assert evaluated()["result"]["performance"]["auroc"]["value"] == first.evaluation["auroc"]
    card = evaluated(against="m@3", until=at(24 * 800))["result"]
    assert card["split"]["patients"] == 400 and card["comparison"]["difference"]["auroc"]["low"] > 0
    assert "The model beats m@3" in client.get("/v1/jobs/latest/card.html").text
    assert "No patient is left" in evaluated(until=at(24 * 300))["error"]
    assert "lacks" in evaluated(examples=[rows[-1] | {"label": "other"}])["error"]
    assert warnings(evaluated(examples=rows[-1:])["result"]).keys() <= {"one_class", "few_outcomes"}
    assert client.get("/v1/jobs/latest/card.html").is_success
    assert client.post("/v1/models/m/evaluations").json()["errors"][0]["field"] == "examples"


def test_an_evaluation_says_when_it_cannot_know_whom_the_model_learned_from(served):
    job = finished(served, served.post("/v1/models/auto-completion/evaluations", json={"since": at(-2000)}))
    assert "overlap_unknown" in warnings(job["result"]) and job["result"]["delays"]
