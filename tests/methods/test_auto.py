import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import train
from scipy.special import logit, logsumexp
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from app.methods import AUTO, boosting
from app.methods.auto import courses, curves, results
from app.methods.auto.ensemble import Ensemble, Lesson, parts_that_help
from app.methods.auto.model import log_odds_terms
from app.methods.auto.sentences import Results
from app.methods.auto.summaries import Summaries
from app.methods.linear import softmax
from app.methods.splits import sample_by_class
from app.methods.trees import Forest, Trees
from app.progress import SILENT
from app.scoring.predictor import Predictor
from app.settings import Settings
from app.site import Site
from app.timeline.clock import HOUR
from tests.helpers import PATIENTS, at, histories_of, hours, interval, lab, mid_stay, trained, write

WINDOWS, BOUNDS = (3, 12), (2.5, 7.0)
moments = st.lists(st.integers(0, 40), min_size=1, max_size=6).map(sorted)


def summarised(histories):
    """Every aspect of the one test or code, per example."""
    tests, codes = len(histories.vocabulary.labs), len(histories.vocabulary.intervals)
    wanted = [np.ones((tests, len(results.ASPECTS)), bool), np.ones((codes, len(courses.ASPECTS)), bool)]
    summaries = Summaries._of(np.tile(BOUNDS, (tests, 1)), np.array(WINDOWS) * HOUR, wanted)
    columns = summaries.columns
    return [
        {
            column[1:]: value
            for column, value in zip(columns, row, strict=True)
            if column.subject == 4 and value == value
        }
        for row in summaries.table(histories)
    ]


def plain_results(series, now):
    raw = sorted((time, value) for time, value in series if time <= now)
    found = {("count", stretch): 0 for stretch in range(3)}
    if not raw:
        return found
    time, value = np.array([time for time, _ in raw], float), np.clip([value for _, value in raw], *BOUNDS)
    last = value[-1]
    whole = {"last": last, "first": value[0], "since_last": now - time[-1], "since_first": now - time[0]}
    whole |= {
        "beyond_range": max(3.5 - last, last - 5.3, 0),
        "out_of_range": np.mean([not 3.5 <= v <= 5.3 for _, v in raw]),
    }
    if len(raw) > 1:
        whole |= {"step": last - value[-2], "from_first": last - value[0]}
        whole |= {"from_min": last - value.min(), "from_max": last - value.max()}
    found |= {(name, 0): figure for name, figure in whole.items()}
    for stretch, window in enumerate((np.inf, *WINDOWS)):
        inside = time > now - window
        if not len(own := value[inside]):
            continue
        figures = {"count": len(own), "mean": own.mean(), "min": own.min(), "max": own.max(), "total": own.sum()}
        if len(own) > 1:
            figures |= {"spread": own.std(), "from_mean": last - own.mean()}
        if np.ptp(time[inside]):
            figures["slope"] = np.polyfit(time[inside], own, 1)[0]
        if not inside.all():
            figures["shift"] = own.mean() - value[~inside].mean()
        found |= {(name, stretch): figure for name, figure in figures.items()}
    return found


@given(st.sets(st.tuples(st.integers(0, 30), st.integers(4, 18).map(lambda n: n / 2)), min_size=1), moments)
def test_summaries_of_results_equal_working_each_out_alone(series, moments):
    moments = [*moments, 41]
    found = summarised(histories_of(moments, labs=[lab(*result) for result in series]))
    for now, row in zip(moments, found, strict=True):
        assert row == pytest.approx(plain_results(series, now), abs=1e-4)


def plain_courses(spans, now):
    own = sorted((start, min(start + length, now), start + length > now) for start, length in spans if start <= now)
    if not own:
        return {(name, 0): 0 for name in courses.ASPECTS[:10]}
    start, end, running = np.array(own, float).T
    origin, span, lengths = start[0], now - start[0] or np.inf, end - start
    found = {"count": len(own), "running": running.sum(), "total": lengths.sum(), "share": lengths.sum() / span}
    found |= {"mean_length": lengths.mean(), "longest": lengths.max(), "first_place": 0}
    found |= {"since_start": now - start[-1], "since_first": now - origin, "since_end": now - end.max()}
    found["last_place"] = (end.max() - origin) / span
    ticks = np.arange(origin, now, 0.25) + 0.125
    for quarter, part in enumerate(np.split(ticks, 4)):
        covers = [((start < tick) & (tick < end)).sum() for tick in part]
        found[f"share_of_quarter_{quarter + 1}"] = np.mean(covers) if covers else 0
    return {(name, 0): figure for name, figure in found.items()}


@given(st.sets(st.tuples(st.integers(0, 30), st.integers(0, 15)), min_size=1), moments)
def test_summaries_of_intervals_equal_working_each_out_alone(spans, moments):
    moments = [*moments, 41]
    found = summarised(histories_of(moments, intervals=[interval("a", start, start + n) for start, n in spans]))
    for now, row in zip(moments, found, strict=True):
        assert row == pytest.approx(plain_courses(spans, now), abs=1e-4)


def with_gaps(seed, rows=300, classes=2):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6)).round(1).astype("f4")
    x[:, :3][rng.random((rows, 3)) < 0.3] = np.nan
    drive = np.nan_to_num(x[:, 0], nan=2) - np.nan_to_num(x[:, 1], nan=2) + x[:, 4] + rng.normal(size=rows)
    return x, np.searchsorted(np.quantile(drive, np.arange(1, classes) / classes), drive)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_served_trees_equal_the_libraries_own_with_missing_values(seed, classes):
    (x, label), (new, _) = with_gaps(seed, classes=classes), with_gaps(seed + 9)
    options = boosting.settings_for(classes, seed) | {"min_data_in_leaf": 5, "extra_trees": bool(seed % 2)}
    booster = train(options, boosting.binned(x, label, options), 15)
    totals = Trees.joined(list(boosting.trees_of(booster, 15, classes, 1)), 6).totals(new)
    assert (totals if classes > 2 else totals[:, 0]) == pytest.approx(booster.predict(new, raw_score=True), abs=1e-5)
    forest = RandomForestClassifier(20, random_state=seed).fit(x, label)
    assert Forest.of(forest.estimators_).probabilities(new) == pytest.approx(forest.predict_proba(new), abs=1e-6)


@given(st.integers(0, 99))
@settings(max_examples=10)
def test_normal_scores_equal_interpolating_each_column(seed):
    scale, new = curves.NormalScores.learn(with_gaps(seed)[0]), 1.3 * with_gaps(seed + 1)[0]
    plain = [np.interp(*own) for own in zip(new.T, scale.knots, scale.scores, strict=True)]
    assert scale.of(new) == pytest.approx(np.nan_to_num(plain).T, abs=1e-5)


@pytest.mark.parametrize("shape", [(40, 6), (10, 30)])
def test_ridge_equals_the_librarys_whichever_side_it_is_solved_on(shape):
    rng = np.random.default_rng(0)
    z, truth = rng.normal(size=shape).astype("f4"), np.eye(2, dtype="f4")[np.arange(shape[0]) % 2]
    _, [weights] = curves._solutions(z, truth, np.zeros(shape[1], "i8"), False, np.array([2.0]))
    assert pytest.approx(Ridge(2 * z.var(axis=0).sum()).fit(z, truth).coef_, abs=1e-4) == weights.T


@given(st.integers(2, 5), st.integers(0, 999), st.sampled_from([0, 0.1, 5]))
def test_terms_add_up_to_the_change_in_log_odds(classes, seed, size):
    rng = np.random.default_rng(seed)
    base, terms, target = rng.normal(size=classes), size * rng.normal(size=(classes, 7)), seed % classes
    start, shares = log_odds_terms(base, terms, target)
    for logits, found in ((base, start), (base + terms.sum(axis=1), start + shares.sum())):
        assert found == pytest.approx(logits[target] - logsumexp(np.delete(logits, target)), abs=1e-8)


def test_the_ensemble_is_calibrated_to_the_cohort_although_it_learns_from_a_sample():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 5)).astype("f4")
    label = (rng.random(len(x)) > softmax(np.c_[1.2 * np.abs(x[:, 0]) + x[:, 1] - 5, 0 * x[:, 0]])[:, 0]).astype("i8")
    index, rates = sample_by_class(label[:30_000], 3000, rng)
    assert rates[0] > 5 * rates[1]
    ensemble, _ = Ensemble.fit(
        Lesson(x[index], np.zeros(5, "i8"), np.arange(5) > 0, label[index], index), -np.log(rates), 0, SILENT
    )
    chance, happened = softmax(ensemble.logits(x[30_000:]))[:, 0], label[30_000:] == 0
    assert chance.mean() == pytest.approx(happened.mean(), rel=0.12)
    assert LogisticRegression(C=1e6).fit(logit(chance)[:, None], happened).coef_[0, 0] == pytest.approx(1, abs=0.12)


def test_noise_looks_like_noise_out_of_fold_even_when_a_patient_has_many_like_examples():
    rng, patient = np.random.default_rng(0), np.arange(200).repeat(3)
    x, label = rng.normal(size=(200, 300)).astype("f4")[patient], (np.arange(200) % 2)[patient]
    _, held_out = Ensemble.fit(
        Lesson(x, np.zeros(300, "i8"), np.arange(300) % 9 == 0, label, patient), np.zeros(2), 0, SILENT
    )
    assert roc_auc_score(label == 0, held_out[:, 0] - held_out[:, 1]) < 0.62
    assert np.abs(softmax(held_out) - 0.5).mean() < 0.08


def test_a_part_is_kept_only_if_it_helps():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 60)).astype("f4")
    label = (x[:, 0] + x[:, 45] + rng.normal(size=600) > 0).astype("i8")
    assert parts_that_help(Lesson(x, np.arange(60) // 20, np.ones(60, bool), label, np.arange(600)), 0) == [0, 2]


def test_how_two_drugs_lie_in_time_is_learned_and_named(local_site):
    """Each drug's own timing says nothing: only whether the two overlap."""
    rng, rows, examples = np.random.default_rng(0), [], []
    for number in range(240):
        a, b = rng.uniform(0, 90, 2)
        b = (a + rng.uniform(-4, 4)) % 90 if number % 2 else b
        rows += [interval("a", a, a + 5, f"p{number}"), interval("b", b, b + 5, f"p{number}")]
        rows.append(interval("ward", -5, None, f"p{number}", "encounter"))
        label, split = "case" if abs(a - b) < 5 else "control", "test" if number > 180 else "train"
        examples.append({"patient_id": f"p{number}", "as_of": at(100), "label": label, "split": split})
    write(local_site, intervals=rows)
    spec = {"name": "m", "task": "ade-risk", "cohort": {"kind": "examples", "rows": examples}}
    model, manifest, _ = trained(local_site, spec)
    assert manifest.evaluation["auroc"] > 0.99 and manifest.learned["columns"]["2-lets"]
    asked = histories_of(
        [100], intervals=[interval("ward", -5, kind="encounter"), interval("a", 40, 45), interval("b", 43, 48)]
    )
    assert not model.predict(histories_of([100], intervals=[interval("ward", -5, kind="encounter")])).usable[0]
    assert model.predict(asked, explain=True).explanations[0].reasons[0].text.startswith("a overlaps b")


@pytest.mark.parametrize("method", AUTO.values())
def test_the_weights_add_up_to_the_score_and_every_reason_names_a_record(trained_home, method):
    with Site(Settings(home=trained_home)) as site:
        served, asked = site.registry.get(method), mid_stay(site, PATIENTS[:60])
        predictions = Predictor(site).predict(served, asked.timelines, asked.patient, asked.as_of, explain=True)
    for one in predictions:
        assert sum(reason["weight"] for reason in one["reasons"]) == pytest.approx(one["score"], abs=1e-5)
        assert one["base"] + one["score"] == pytest.approx(
            logit(one["probabilities"][served.model.classes[0]]), abs=1e-5
        )
        assert all(reason["evidence"] for reason in one["reasons"])
    field = {"completion": "patterns", "priority": "votes", "lab-trend": "trends"}.get(served.manifest.task, "reasons")
    assert any(one[field] for one in predictions)


@pytest.mark.parametrize(
    ("aspect", "window", "clause", "cited"),
    [
        ("last", None, "up from 3.1 on 1 March 2024 09:00", 2),
        ("min", None, "the lowest was 3.1, on 1 March 2024 09:00", 2),
        ("max", 3, "the highest of 2 results in the last 3 hours", 2),
        ("mean", None, "the mean of 3 results is 4.9", 3),
        ("shift", 3, "the mean in the last 3 hours is 4.35, against 6 before", 2),
        ("slope", None, "down from 6 on 1 March 2024 01:00", 2),
        ("count", 0.5, "no result in the last 30 minutes", 1),
        ("out_of_range", None, "3 of 3 results out of range", 3),
    ],
)
def test_a_sentence_says_what_the_chart_shows(aspect, window, clause, cited):
    asked = histories_of([11], labs=[lab(1, 6.0), lab(9, 3.1), lab(10, 5.6)])
    series = Results("potassium", "mmol/L", asked.labs(), slice(0, 3), asked.timelines, hours(11), asked.zone)
    text, rows = series.tell(aspect, window and int(window * HOUR))
    assert (text, len(rows)) == (f"potassium 5.6 mmol/L (above 5.3) on 1 March 2024 10:00; {clause}", cited)
