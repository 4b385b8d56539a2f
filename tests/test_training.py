import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import InvalidInput
from app.methods.splits import folds_by_patient
from app.settings import Settings
from app.site import Site
from app.timeline.histories import Histories
from app.training import train as training
from tests.helpers import PATIENTS, at, hours, interval, lab, mid_stay, spec_for, trained, write


@pytest.fixture(scope="module")
def hospital(trained_home):
    with Site(Settings(home=trained_home)) as site:
        yield site


def listed(count=60, **columns):
    """Two examples a patient; every third patient is a case."""
    rows = [
        {"patient_id": f"p{number}", "as_of": at(hour), "label": "control" if number % 3 else "Case"}
        | {name: cell(number) for name, cell in columns.items()}
        for number in range(count)
        for hour in (5, 6)
    ]
    return {"name": "m", "task": "ade-risk", "cohort": {"kind": "examples", "rows": rows}}


@pytest.fixture
def fits(local_site, monkeypatch):
    """The patients that each fit has learned from."""
    write(local_site, intervals=[interval("b" if number % 3 else "a", 1, 2, f"p{number}") for number in range(57)])
    seen, fit = [], training.fit

    def watched(cohort, index, *arguments, **options):
        seen.append({int(cohort.histories.timelines.patient_ids[one][1:]) for one in cohort.histories.patient[index]})
        return fit(cohort, index, *arguments, **options)

    monkeypatch.setattr(training, "fit", watched)
    return seen


def test_a_test_split_is_never_trained_on(local_site, fits):
    _, manifest, _ = trained(local_site, listed(split=lambda number: "TEST" if number >= 45 else "train"))
    assert fits == [set(range(45))]
    assert (manifest.evaluation["patients"], manifest.evaluation["insufficient_history"]) == (15, 0.2)
    assert manifest.classes == ["case", "control"]


def test_given_folds_are_followed_and_the_served_model_learns_from_all(local_site, fits):
    trained(local_site, listed(fold=lambda number: number // 20))
    everyone = set(range(60))
    assert fits == [*(everyone - set(range(first, first + 20)) for first in (0, 20, 40)), everyone]


def test_a_small_cohort_is_evaluated_by_repeated_cross_validation(local_site, fits):
    _, manifest, _ = trained(local_site, listed())
    for repeat in (fits[:5], fits[5:10]):
        assert sorted(one for fit in repeat for one in set(range(60)) - fit) == list(range(60))
    assert len(fits) == 11 and fits[:5] != fits[5:10]
    assert manifest.evaluation["auroc"] > 0.95


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 2)), min_size=1), st.integers(0, 9))
def test_no_patient_is_in_two_folds(examples, seed):
    patient, label = np.array(examples).T
    folds = folds_by_patient(patient, label, 3, seed)
    assert len(set(zip(patient, folds, strict=True))) == len(set(patient))


def test_a_tiny_class_is_refused_with_the_counts(local_site):
    with pytest.raises(InvalidInput, match="case 8, control 16"):
        trained(local_site, listed(24))


def test_a_misspelt_code_is_named(hospital):
    with pytest.raises(InvalidInput, match=r"event 0.*No stored record has: hypotention"):
        trained(hospital, spec_for("scpm", cohort={"kind": "event", "event": "hypotention", "horizon": "PT6H"}))


def test_examples_without_records_are_refused(local_site):
    with pytest.raises(InvalidInput, match="have an input record"):
        trained(local_site, listed())


def test_a_lookback_hides_older_records(local_site, fits):
    model, *_ = trained(local_site, listed(fold=lambda n: n % 2) | {"inputs": {"intervals": "all", "lookback": "PT4H"}})
    histories = Histories(local_site.store.records.read(["p0"]), np.array([0, 0]), np.array([hours(6), hours(7)]))
    assert model.predict(histories).usable.tolist() == [True, False]


@pytest.mark.parametrize(
    ("method", "params"),
    [
        *(("smile", {"classifier": name}) for name in ("tree", "logistic", "svm")),
        *(("smile", {"levels": [level], "trees": 30}) for level in ("static", "medoids", "2-lets", "e-lets")),
        *(("fcpm", {"abstraction": name}) for name in ("equal-width", "equal-frequency", "sax", "gradient")),
        ("fcpm", {"combine": "mean"}),
        (
            "fcpm",
            {
                "patterns": [
                    {"codes": "temperature:high heart_rate:high event", "relations": "overlaps overlaps overlaps"}
                ]
            },
        ),
        ("fcpm", {"patterns": [{"codes": "temperature:high heart_rate:high", "relations": "overlaps"}]}),
        ("knn", {"by_sex": True}),
        ("trinf", {"reduct": True, "smoothing": [0.2, 0.4]}),
    ],
    ids=str,
)
def test_each_option_trains_saves_and_explains(hospital, local_site, method, params):
    model, manifest, card = trained(hospital, spec_for(method, params=params))
    local_site.registry.publish(model, manifest, card)
    histories = mid_stay(hospital, PATIENTS)
    found = local_site.registry.get(method).model.predict(histories, explain=True)
    assert found.probabilities == pytest.approx(model.predict(histories).probabilities)
    assert found.probabilities[:, 0].std() > 0 and any(one.reasons for one in found.explanations)


@pytest.mark.parametrize("method", ["auto", "fcpm"])
def test_completion_also_learns_from_labelled_examples(local_site, fits, method):
    model, manifest, _ = trained(
        local_site, listed(fold=lambda number: number % 2) | {"task": "completion", "method": method}
    )
    assert manifest.evaluation["auroc"] > 0.95
    assert model.fitted.outlook.event == "the event"


def test_a_rule_labels_a_patient_whom_the_model_cannot_score(hospital, client):
    client.app.state.site.registry.publish(*trained(hospital, spec_for("knn", inputs={"labs": "urea"})))
    found = client.post("/v1/predictions/priority", json={"model": "knn", "history": {"labs": [lab(0, 7.0)]}}).json()
    assert (found["status"], found["label"], found["probabilities"]) == ("insufficient_history", "high", None)
