import shutil

import numpy as np
import pytest

from app.errors import InvalidInput
from app.intake.listing import Listing
from app.scoring.predictor import Predictor
from app.settings import Settings
from app.site import Site
from app.training.drift import drift_order, drift_report
from app.training.reassess import Period
from tests.helpers import at, hours, lab, trained, write

TESTS = {"creatinine": (90, "umol/L"), "urea": (7, "mmol/L"), "ferritin": (150, "")}


def admit(site, prefix, first_day, change=lambda row: row, since=0):
    """Five patients a day for 30 days, each with two days of results. `change` applies from day `since`."""
    rng, rows, examples = np.random.default_rng(first_day), [], []
    for number in range(150):
        day, level = first_day + number // 5, rng.normal()
        for code, (usual, unit) in TESTS.items():
            for hour in (24 * day + number % 5, 24 * day + 25 + number % 5):
                row = lab(hour, usual * np.exp(0.3 * level + 0.2 * rng.normal()), code, f"{prefix}{number}", unit=unit)
                rows.append(change(row) if hour >= 24 * (first_day + since) else row)
        label = "case" if level + rng.normal() > 1 else "control"
        examples.append({"patient_id": f"{prefix}{number}", "as_of": at(hour), "label": label, "fold": number % 2})
    write(site, labs=list(filter(None, rows)))
    return examples


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    with Site(Settings(home=tmp_path_factory.mktemp("drift"))) as site:
        cohort = {"kind": "examples", "rows": admit(site, "old", 0) + admit(site, "older", 40)}
        site.registry.publish(*trained(site, {"name": "m", "task": "ade-risk", "cohort": cohort}))
        return site.settings.home / "models"


@pytest.fixture
def report(site, models):
    shutil.copytree(models, site.settings.home / "models")
    return lambda **period: drift_report(site, drift_order(site, "m", Period(**period)))


def only(code, **changes):
    def change(row):
        if row["code"] != code:
            return row
        return changes and row | {name: new(row["value"]) if callable(new) else new for name, new in changes.items()}

    return change


@pytest.mark.parametrize("since", [0, 22], ids=["throughout", "lately"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda row: row, None),
        (only("urea"), ("urea", "stopped")),
        (lambda row: row | {"code": row["code"].replace("urea", "u2")}, ("urea", "stopped")),
        (only("ferritin", value=lambda value: value / 1000), ("ferritin", "unit")),
        (only("urea", value=lambda value: value * 2.8), ("urea", "unit")),
        (only("ferritin", unit="pmol/L"), ("ferritin", "unit")),
        (only("creatinine", value=lambda value: value / 88.4, unit=""), ("creatinine", "unit")),
        (only("creatinine", value=lambda value: value / 88.4, unit="mg/dL"), ("creatinine", "unit_converted")),
        (only("creatinine", value="see comment"), ("creatinine", "unread")),
    ],
    ids=["none", "stopped", "renamed", "rescaled", "nitrogen", "unknown unit", "no unit", "converted", "text"],
)
def test_each_change_is_noticed_and_nothing_else(site, report, change, expected, since):
    admit(site, "new", 100, change, since)
    found = report()
    assert [(one["input"], one["kind"]) for one in found["findings"] if "input" in one] == [expected] * bool(expected)
    assert found["drifted"] == (bool(expected) and expected[1] != "unit_converted")


def test_sicker_patients_move_the_scores_and_the_log_says_who_is_recent(site, report):
    examples = admit(site, "new", 100, lambda row: row | {"value": row["value"] * 1.45})
    asked = Listing([one["patient_id"] for one in examples[:60]], [hours(24 * 114)] * 60)
    list(Predictor(site).batch(site.registry.get("m"), asked, "a test", explain=False))
    found = report()
    assert (found["patients"], found["source"]) == (60, "the patients whom it was asked about")
    assert {one["kind"] for one in found["findings"] if one["warning"]} == {"shift", "scores"}
    assert found["scores"]["mean"]["recent"] > 1.5 * found["scores"]["mean"]["training"]


def test_all_inputs_stopping_is_noticed_while_other_records_go_on(site, report):
    admit(site, "new", 100, lambda row: row | {"code": "sodium", "value": 140, "unit": "mmol/L"}, since=20)
    assert "None of the model's inputs has arrived since" in report()["findings"][0]["text"]


def test_a_day_that_has_just_begun_is_not_a_missed_one(site, report):
    admit(site, "new", 100)
    write(site, labs=[lab(24 * 130 + 20, 7 + n % 3, "urea", f"late{n}", unit="mmol/L") for n in range(25)])
    assert "stopped" not in {one["kind"] for one in report()["findings"]}


def test_a_silent_or_thin_period_is_never_called_free_of_drift(site, report):
    admit(site, "new", 100)
    assert [one["kind"] for one in report(until=at(24 * 100 + 3))["findings"]] == ["few_patients"]
    with pytest.raises(InvalidInput, match="has arrived"):
        report(since=at(24 * 200), until=at(24 * 210))
