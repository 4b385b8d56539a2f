import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import InvalidInput
from app.timeline.clock import FOREVER, HOUR
from app.timeline.periods import Periods
from app.training.cohort import build_cohort
from app.training.order import Order
from app.training.spec import Spec
from tests.helpers import START, at, interval, lab, write

EVENT = {"kind": "event", "event": {"code": "fall"}, "horizon": "PT2H", "every": "PT1H", "data_until": at(1000)}


def cohort_of(site, cohort, **spec):
    return build_cohort(site, Order.of(site, Spec.parse({"name": "m", "task": "ade-risk", "cohort": cohort, **spec})))


def examples(cohort):
    histories, outcomes = cohort.histories, cohort.outcomes
    return [
        (histories.timelines.patient_ids[patient], (as_of - START) / HOUR, outcomes.classes[label])
        for patient, as_of, label in zip(histories.patient, histories.as_of, outcomes.label, strict=True)
    ]


def events(cohort):
    return [(patient, hour) for patient, hour, label in examples(cohort) if label == "event"]


def stay(start, end, patient_id="p"):
    return interval("ward", start, end, patient_id, kind="encounter")


def creatinine(patient_id, **by_hour):
    return [lab(int(hour[1:]), value, "creatinine", patient_id) for hour, value in by_hour.items()]


def test_examples_lie_strictly_before_the_event_however_late_it_was_recorded(site):
    write(site, labs=[lab(0.5, 4)], intervals=[stay(0, 9), interval("fall", 5, 5, known=500)])
    assert examples(cohort_of(site, EVENT)) == [
        ("p", 0, "none"),
        ("p", 1, "none"),
        ("p", 2, "none"),
        ("p", 3, "event"),
        ("p", 4, "event"),
    ]


def test_discharge_and_death_are_none_and_only_the_end_of_the_data_drops_an_example(site):
    labs = [lab(0, 4, patient_id=name) for name in ("home", "died", "still")] + [lab(3, 4, patient_id="still")]
    stays = [stay(0, 2, "home"), stay(0, None, "died"), stay(0, None, "still")]
    write(site, labs=labs, intervals=stays, patients=[{"patient_id": "died", "death_time": at(2)}])
    cohort = cohort_of(site, EVENT | {"data_until": None, "horizon": "PT3H"})
    assert examples(cohort) == [(name, hour, "none") for name in ("died", "home") for hour in (0, 1)] + [
        ("still", 0, "none")
    ]
    assert list(cohort.report["notes"].values()) == [1, 1]


def test_outside_a_stay_moments_go_on_after_the_last_record(local_site):
    write(local_site, labs=[lab(0, 4), lab(50, 4)])
    assert [hour for _, hour, _ in examples(cohort_of(local_site, EVENT | {"idle": "PT2H"}))] == [0, 1, 50, 51]


def test_an_ongoing_diagnosis_does_not_keep_a_discharged_patient_under_observation(local_site):
    write(local_site, intervals=[stay(1, 3), interval("E11", 0, kind="diagnosis"), interval("heparin", 2)])
    assert [hour for _, hour, _ in examples(cohort_of(local_site, EVENT))] == [0, 1, 2]


def test_observation_begins_with_the_admission_that_leads_to_a_record(local_site):
    stays = [stay(0, 6), interval("icu", 3, 6, kind="encounter"), stay(0, 22, "long"), stay(0, 2, "empty")]
    write(local_site, intervals=stays, labs=[lab(4.5, 4), lab(21, 4, patient_id="long")])
    assert [one[:2] for one in examples(cohort_of(local_site, EVENT))] == [("long", 21), ("p", 3), ("p", 4), ("p", 5)]


def test_nothing_after_the_end_of_the_data_counts(local_site):
    write(local_site, intervals=[interval("heparin", 8, 9), interval("fall", 9, 9)])
    indexed = EVENT | {"every": None, "index": {"first": "heparin"}}
    assert [len(examples(cohort_of(local_site, indexed | {"data_until": at(hour)}))) for hour in (5, 8, 9)] == [0, 0, 1]


def test_what_no_stored_record_has_is_named(local_site):
    write(local_site, intervals=[interval("heparin", 1, 2), interval("fall", 9, 9)])
    rules = {"exclude": ["medication", {"kind": "drug"}], "index": {"first": "heparin", "route": "IV"}}
    absent = cohort_of(local_site, EVENT | rules).report["never_recorded"]
    assert absent == ["medication", "*, kind drug", "heparin, route IV"]


def test_a_patient_is_at_risk_again_only_after_a_stated_recovery(local_site):
    write(local_site, labs=[lab(0, 4)], intervals=[stay(0, 12), interval("fall", 1, 2), interval("fall", 9, 9)])
    assert events(cohort_of(local_site, EVENT)) == [("p", 0)]
    again = EVENT | {"event": {"code": "fall", "recovery": "PT6H"}}
    assert events(cohort_of(local_site, again)) == [("p", 0), ("p", 8)]


@pytest.mark.parametrize(
    ("event", "onset"),
    [
        ({"code": "creatinine", "above": 125}, 30),
        ({"code": "creatinine", "above": 1.7, "unit": "mg/dL"}, 40),
        ({"rule": "rise", "code": "creatinine", "by": 15, "within": "PT10H"}, 20),
        ({"rule": "rise", "code": "creatinine", "ratio": 1.6, "within": "P2D"}, 30),
        ({"rule": "kdigo"}, 20),
        ({"rule": "kdigo", "stage": 2}, 40),
    ],
)
def test_lab_rules_find_the_onset(local_site, event, onset):
    write(local_site, labs=creatinine("p", h0=80, h10=90, h20=110, h30=130, h40=165), intervals=[stay(0, 60)])
    assert events(cohort_of(local_site, EVENT | {"event": event})) == [("p", onset - 2), ("p", onset - 1)]


def test_kidney_injury_within_seven_days_of_starting_vancomycin(site):
    names = ["injured", "late", "untested", "already", "oral", "recent", "other"]
    courses = [interval("Vancomycin", 100, 150, name, route="intravenous") for name in names[:4]]
    courses += [interval("vancomycin", 10, 20, name, route="PO") for name in ("oral", "recent")]
    courses += [interval("vancomycin", 100, 150, "recent", route="IV"), interval("heparin", 100, 150, "other")]
    labs = creatinine("injured", h90=80, h268=130) + creatinine("late", h90=80, h200=85, h269=130)
    write(site, labs=labs + creatinine("already", h50=80, h90=130), intervals=courses)
    index = {"first": "vancomycin", "route": "IV", "washout": "P30D"}
    cohort = cohort_of(site, EVENT | {"event": {"rule": "kdigo"}, "horizon": "P7D", "every": None, "index": index})
    assert examples(cohort) == [("injured", 100, "event"), ("late", 100, "none"), ("untested", 100, "none")]
    assert [(step["patients"], step["dropped"]) for step in cohort.report["flow"]] == [
        (7, 0),
        (6, 1),
        (5, 1),
        (4, 1),
        (4, 0),
        (3, 1),
        (3, 0),
    ]
    assert cohort.report["notes"]["never tested within a horizon, counted as none"] == 1


def test_case_control_reads_neither_the_defining_codes_nor_what_came_with_them(site):
    rows = [interval("D61.1", hour, hour, "case", "diagnosis") for hour in (100, 300)]
    rows += [interval("D61.9", 200, 200, name, "diagnosis") for name in ("case", "control")]
    rows += [
        interval("old", -3000, -2990, "case"),
        interval("before", 50, 60, "case"),
        interval("with", 100, 100, "case"),
    ]
    write(site, intervals=rows)
    cohort = cohort_of(site, {"kind": "case-control", "case": "d61.1", "control": ["D61*"], "gap": "PT0S"})
    assert [(name, round(hour), label) for name, hour, label in examples(cohort)] == [
        ("case", 100, "case"),
        ("control", 200, "control"),
    ]
    seen = cohort.histories.reading(cohort.reads)
    assert [seen.vocabulary.intervals[code][1] for code in seen.intervals().code] == ["before"]


def test_the_highest_outcome_names_the_level(site):
    visits = [("a", "emergency", 30), ("a", "outpatient", 90), ("b", "outpatient", 40), ("c", "dentist", 5)]
    write(site, intervals=[interval(code, hour, hour, name, "encounter") for name, code, hour in visits])
    cohort = {"kind": "outcome-levels", "levels": {"low": ["outpatient"], "high": ["emergency"]}, "gap": "PT10H"}
    assert examples(cohort_of(site, cohort)) == [("a", 20, "high"), ("b", 30, "low")]


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ({"require": "heparin"}, ["a"]),
        ({"exclude": [{"kind": "medication"}]}, ["b", "c"]),
        ({"require": [{"code": "heparin", "within": "PT1H"}]}, []),
        ({"require": [{"lab": "potassium", "count": 2}]}, ["b"]),
        ({"exclude": [{"lab": "potassium", "above": 5}]}, ["a", "c"]),
        ({"require": [{"min_age": 18, "sex": "female"}]}, ["c"]),
        ({"patients": ["b", "z"]}, ["b"]),
        ({"where": {"site": ["North", 2]}}, ["a", "c"]),
    ],
)
def test_a_cohort_is_narrowed_by_what_was_known_before_as_of(local_site, rules, kept):
    people = [
        {"patient_id": name, "sex": "F", "birth_date": born}
        for name, born in (("a", "2010-01-01"), ("c", "1960-01-01"))
    ]
    courses = [
        interval("heparin", 1, 2, "a"),
        interval("heparin", 1, 2, "b", known=11),
        interval("heparin", 11, 12, "c"),
    ]
    labs = [lab(1, 4, patient_id="a"), lab(1, 4, patient_id="b"), lab(2, 6, patient_id="b")]
    write(local_site, patients=people, labs=labs, intervals=courses)
    rows = [
        {"patient_id": name, "as_of": at(10), "label": "case", "site": site}
        for name, site in zip("abc", ("north", "south", 2.0), strict=True)
    ]
    assert [name for name, *_ in examples(cohort_of(local_site, {"kind": "examples", "rows": rows, **rules}))] == kept


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cohort": EVENT | {"horizon": 6}}, "horizon: write a duration"),
        ({"cohort": EVENT | {"event": {"rule": "kdigo", "above": 3}}}, "`above` does not go with kdigo"),
        ({"cohort": EVENT | {"where": {"split": "train"}}}, "where.split"),
        ({"cohort": EVENT | {"patients": "/etc/passwd"}}, "cannot name a file"),
        (
            {"cohort": EVENT | {"patients": [{"patient_id": "p", "split": side} for side in ("train", "test")]}},
            r"patients\[1\].split.*both sides",
        ),
        ({"method": "knn"}, "method: for ade-risk"),
        ({"params": {"tress": 5}}, "params.tress"),
        ({"inputs": {"lookback": "P1D"}}, "inputs: names no labs"),
        ({"name": "../m"}, "name"),
    ],
)
def test_a_faulty_spec_is_refused_with_its_field(local_site, changes, message):
    with pytest.raises(InvalidInput, match=message):
        cohort_of(local_site, **{"cohort": EVENT} | changes)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-5, 12), st.integers(0, 4)), max_size=10), st.integers(1, 3))
def test_periods_equal_sets_of_moments(rows, every):
    patient, start, length = np.array(rows, int).reshape(-1, 3).T
    periods = Periods.of(patient, start, start + length, 3)
    covered = {(who, first + step) for who, first, count in rows for step in range(count)}
    assert list(zip(*periods.moments(every), strict=True)) == sorted(pair for pair in covered if pair[1] % every == 0)
    for who, when in np.ndindex(3, 14):
        inside = (who, when) in covered
        end = next(time for time in range(when, 99) if (who, time) not in covered) if inside else FOREVER
        later = min((t for w, t in covered if w == who and t > when and (w, t - 1) not in covered), default=FOREVER)
        assert [found[0] for found in periods.around(np.array([who]), np.array([when]))] == [inside, end, later]
