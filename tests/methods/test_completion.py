import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from app.errors import InvalidInput
from app.methods.tirp import durations
from app.settings import Settings
from app.site import Site
from tests import simulation
from tests.helpers import fill_hospital, histories_of, interval, spec_for, trained

LAWS = [
    (stats.expon(scale=30), [0, 30, 1, 1, 0]),
    (stats.halfnorm(scale=30), [1, 30, 1, 1, 0]),
    (stats.weibull_min(2.5, scale=30), [2, 30, 2.5, 1, 0]),
    (stats.lognorm(0.8, scale=30), [3, 30, 1 / 0.8, 1, 0]),
    (stats.lomax(1.5, scale=30), [4, 30, 1.5, 1, 0]),
    (stats.exponweib(0.4, 4, scale=30), [5, 30, 4, 0.4, 0]),
]


@pytest.mark.parametrize(("truth", "law"), LAWS, ids=range(len(LAWS)))
def test_each_family_matches_scipy_and_is_recovered_from_times_cut_short(truth, law):
    times = truth.ppf(np.linspace(0.05, 0.9, 12))
    assert [durations.survival(np.array(law, float), time) for time in times] == pytest.approx(truth.sf(times))
    rng = np.random.default_rng(0)
    drawn, limit = truth.rvs(6000, random_state=rng), rng.uniform(0, 200, 6000)
    fitted = durations.fit(np.minimum(drawn, limit), np.ones(6000), limit < drawn)
    assert [durations.survival(fitted, time) for time in times] == pytest.approx(truth.sf(times), abs=0.02)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    with Site(Settings(home=tmp_path_factory.mktemp("simulated"))) as site:
        training = simulation.store(site, "train", simulation.patients(2500, seed=1))
        models = {method: simulation.model_of(site, method, training) for method in ("scpm", "fcpm")}
        simulation.store(site, "new", people := list(simulation.patients(1500, seed=2)))
        return models, *simulation.moments(site, "new", people)


def test_fcpm_is_calibrated_and_beats_scpm(simulated):
    models, histories, truth, happened, _ = simulated
    scpm, fcpm = (simulation.pattern_chances(model, histories) for model in models.values())
    assert np.abs(fcpm - truth).mean() < 0.025
    assert simulation.calibration_error(fcpm, happened) < 0.03
    assert roc_auc_score(happened, fcpm) > roc_auc_score(happened, scpm) + 0.1
    within_horizon = models["fcpm"].predict(histories).probabilities[:, 0]
    assert np.abs(within_horizon - truth).mean() < 0.04


def test_scpm_is_the_share_that_completed(simulated):
    with_b = simulation.COMPLETES / (1 - (1 - simulation.COMPLETES) * simulation.LACKS_B)
    shares = expit(simulated[0]["scpm"].fitted.outlook.watch.stages.prior[0])
    assert shares == pytest.approx([simulation.COMPLETES, with_b, with_b, with_b], abs=0.03)


def test_the_time_to_event_is_unbiased(simulated):
    models, histories, _, happened, hours_left = simulated
    found = models["fcpm"].predict(histories.take(np.flatnonzero(happened)), explain=True).explanations
    expected = np.array([one.extras["time_to_event"]["seconds"] for one in found]) / 3600
    assert expected.mean() == pytest.approx(hours_left[happened].mean(), rel=0.08)
    assert np.corrcoef(expected, hours_left[happened])[0, 1] > 0.5


def test_only_fcpm_moves_with_time_alone(simulated):
    histories = histories_of([2, 3, 7], intervals=[interval("A", 0), interval("B", 1)])
    scpm, fcpm = (model.predict(histories).probabilities[:, 0] for model in simulated[0].values())
    assert scpm[0] == scpm[1] == scpm[2]
    assert fcpm[0] > fcpm[1] > fcpm[2]


def test_an_open_instance_says_what_has_happened_and_what_can(simulated):
    histories = histories_of([2, 9], intervals=[interval("A", 0, 9), interval("B", 1, 8)])
    under_way, dead = simulated[0]["fcpm"].predict(histories, explain=True).explanations
    [instance] = under_way.extras["patterns"]
    assert [step["step"] for step in instance["seen"]] == ["A starts", "B starts"]
    assert instance["to_come"] == ["A ends", "B ends", "Y starts"]
    assert instance["could_become"] == ["A overlaps B", "A starts before B and ends with it", "A runs throughout B"]
    assert (dead.extras["patterns"], dead.extras["time_to_event"]) == ([], None)


def test_instances_cut_short_by_the_end_of_the_data_are_shared_between_the_classes(local_site):
    people = list(simulation.patients(6000, seed=3, spread_over=100))
    training = simulation.store(local_site, "train", people, until=100)
    model = simulation.model_of(local_site, "fcpm", training)
    with_b = simulation.COMPLETES / (1 - (1 - simulation.COMPLETES) * simulation.LACKS_B)
    # Leaving them out would favour those who complete, who are decided sooner.
    assert expit(model.fitted.outlook.watch.stages.prior[0]) == pytest.approx(
        [simulation.COMPLETES, *[with_b] * 3], abs=0.04
    )


def test_with_too_few_instances_fcpm_equals_scpm(local_site):
    training = simulation.store(local_site, "p", simulation.patients(50, seed=4))
    histories = histories_of([2, 7], intervals=[interval("A", 0), interval("B", 1)])
    scpm, fcpm = (
        simulation.pattern_chances(simulation.model_of(local_site, m, training), histories) for m in ("scpm", "fcpm")
    )
    assert scpm.tolist() == fcpm.tolist()


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ({"codes": "map:lo hypotension", "relations": "before"}, "map:low, map:normal"),
        ({"codes": "map:low hypotension", "relations": "during"}, "'during' is not one of"),
        ({"codes": "map:low map:high hypotension", "relations": "before"}, "need 3 relations"),
        ({"codes": "map:low map:high hypotension", "relations": "before overlaps before"}, "contradict"),
        ({"codes": "map:low hypotension", "relations": "starts"}, "before the event"),
    ],
)
def test_a_faulty_pattern_is_refused_with_its_place(local_site, pattern, message):
    fill_hospital(local_site)
    with pytest.raises(InvalidInput, match=rf"params\.patterns\[0\].*{message}"):
        trained(local_site, spec_for("scpm", params={"abstraction": "knowledge", "patterns": [pattern]}))
