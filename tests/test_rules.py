import pytest

from app.scoring.rules import Rules
from tests.helpers import CATALOGUE, at, histories_of, lab

DAY = 24


def told(*labs, born="1950-01-01"):
    histories = histories_of([1000], labs=list(labs), patients=[{"patient_id": "p", "birth_date": born}])
    return Rules(CATALOGUE).check(histories).told(0)


def fired(*labs, **person):
    found = told(*labs, **person)
    return [rule["rule"] for rule in found["rules"]] + [f"known {rule['rule']}" for rule in found["known_rules"]]


def creatinine(*values, step=DAY):
    return [lab(place * step, value, "creatinine") for place, value in enumerate(values)]


@pytest.mark.parametrize(
    ("code", "critical", "not_critical"),
    [
        ("sodium", [120, 160, "<110"], [121, 159, ">110"]),
        ("potassium", [2.5, 6.5, ">10"], [2.6, 6.4, "<7"]),
        ("bicarbonate", [10, "<5"], [11, "<15"]),
        ("urea", [30], [29.9]),
        ("creatinine", [354, 4.0 * 88.4], [353]),
    ],
)
def test_a_first_result_at_or_beyond_its_limit_fires(code, critical, not_critical):
    assert [fired(lab(0, value, code)) for value in critical + not_critical] == [[code]] * len(critical) + [[]] * len(
        not_critical
    )


def test_children_have_their_own_limits():
    labs = lab(0, 128, "sodium"), lab(0, 12, "urea"), lab(0, 210, "creatinine"), lab(0, 6.5)
    assert fired(*labs, born="2010-01-01") == ["creatinine", "potassium", "sodium", "urea"]
    assert fired(*labs, born="2008-01-01") == ["potassium"]


def test_every_newest_result_is_tested_and_no_older_one():
    assert fired(lab(0, 7), lab(1, 4)) == []
    assert fired(lab(1, 2), lab(1, 4)) == ["potassium"]


def test_only_urea_and_creatinine_are_known_on_repeat():
    assert fired(lab(0, 7), lab(DAY, 7)) == ["potassium"]
    assert fired(lab(0, 31, "urea"), lab(7 * DAY, 35, "urea")) == ["known urea"]
    assert fired(lab(0, 31, "urea"), lab(7 * DAY + 1, 35, "urea")) == ["urea"]


def test_a_haemolysis_comment_is_shown_and_lowers_nothing():
    assert [rule["comment"] for rule in told(lab(0, 7, comment="haemolysed"))["rules"]] == ["haemolysed"]


@pytest.mark.parametrize(
    ("labs", "stage", "expected"),
    [
        (creatinine(90), "no baseline", []),
        (creatinine(90, 100), 0, []),
        (creatinine(90, 120), 1, []),
        ([*creatinine(90, 120), lab(DAY, 6.1)], 1, ["kidney injury"]),
        ([*creatinine(90, 120, 140), lab(DAY, 4), lab(2 * DAY, 6.1)], 1, ["kidney injury"]),
        ([*creatinine(90, 120, 140), lab(DAY, 6.1), lab(2 * DAY, 6.1)], 1, ["known kidney injury"]),
        ([*creatinine(90, 120), lab(DAY, ">6.0")], 1, ["kidney injury"]),
        ([*creatinine(90, 120), lab(30 * DAY, 6.1)], 1, []),
        (creatinine(90, 185, step=20 * DAY), 2, ["kidney injury"]),
        (creatinine(90, 185, 190), 2, ["known kidney injury"]),
        (creatinine(90, 185, 280), 3, ["kidney injury"]),
        (creatinine(400, 430), 3, ["kidney injury", "known creatinine"]),
        ([lab(0, 4)], None, []),
    ],
)
def test_kidney_injury_fires_when_new_or_worse(labs, stage, expected):
    assert (told(*labs)["kidney_stage"], fired(*labs)) == (stage, expected)


def test_a_rule_sets_the_label_and_leaves_the_probabilities(served):
    def ask(**fields):
        body = {"model": "knn", "history": {"patient": fields, "labs": [lab(0, 129.5, "sodium")]}, "as_of": at(1)}
        return served.post("/v1/predictions/priority", json=body).json()

    adult, child = ask(), ask(birth_date="2020-01-01")
    assert (adult["rules"], child["label"], len(child["rules"])) == ([], "high", 1)
    assert child["probabilities"] == adult["probabilities"]
