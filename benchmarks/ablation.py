"""What each part of `auto` adds, on training patients only

The large sets give their training split, and the small ones all but their first fold. Within those, patients are
held out by folds (icu-2019: one fold of three). The papers' supervised scores are made out of fold.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from app.intake.files import TableFile
from app.methods import METHODS
from app.methods.auto.ensemble import MEMBERS, Ensemble, Lesson
from app.methods.auto.inputs import Inputs
from app.methods.smile.features import FeatureParams
from app.methods.smile.model import fit_features
from app.methods.splits import folds_by_patient, sample_by_class
from app.progress import SILENT
from app.training.cohort import build_cohort
from app.training.order import Order
from app.training.spec import Spec
from benchmarks.bench import SEQUENCES, TASKS, header, row

VARIANTS = [
    "auto",
    "plain columns only",
    "no windows",
    "no 2-lets or e-lets",
    "no plain members",
    "trees only",
    "curves only",
]
VARIANTS += ["plus the paper's features"]
PAPERS = {"priority": "lstm", "completion": "fcpm", "lab-trend": "trinf"}
MOST, MOST_NETWORKS = 60_000, 5


def training_cohort(bench, data_set, spec):
    where = {"split": "train"} if data_set in ("icu-2012", "icu-2019") else {"fold": list(range(1, 10))}
    spec = Spec.parse(spec | {"cohort": spec["cohort"] | {"where": where}})
    with bench.filled(data_set).site() as site:
        order = Order.of(site, spec, lambda name: TableFile(Path(name), name).whole(site.file_style()))
        return build_cohort(site, order)


def papers_features(task, learning, outcomes, testing):
    """For both sides: per-test votes, FCPM's chance, smoothed trends, or SMILE's table with results' states."""
    if task == "ade-risk" or (len(learning.vocabulary.labs) > MOST_NETWORKS and task == "priority"):
        params = FeatureParams(levels=["static", "e-lets"])  # those that are chosen without the labels
        features, x = fit_features(learning, outcomes, params, 0)
        return x, features.table(testing, features.alphabet.prepare(testing)).x
    method, halves = METHODS[PAPERS[task]], folds_by_patient(learning.patient, outcomes.label, 2, 0)

    def fitted(index):
        return method.fit(learning.take(index), outcomes.take(index), method.Params(), 0, SILENT)

    def read(model, histories):
        if task == "lab-trend":
            found = model.smoother.read(histories.labs())
            return np.hstack([found.level, found.trend])
        if task == "completion":
            return model.score(histories, False).probabilities[:, :1]  # each half has patterns of its own
        labs, voters = histories.labs(), model.panels["all"].voters
        votes = np.full((len(histories), len(histories.vocabulary.labs)), np.nan)
        for voter in voters:
            series = voter.reader.read(labs)
            votes[series.example, voter.reader.code] = voter.opinions(series)[:, 0]
        return votes

    def table(model, histories):
        return np.concatenate([read(model, chunk) for chunk in histories.chunks(4096)])

    sides = [np.flatnonzero(halves == half) for half in range(2)]
    models = [fitted(side) for side in sides]
    crossed = np.concatenate(
        [table(model, learning.take(side)) for model, side in zip(models[::-1], sides, strict=True)]
    )
    return crossed[np.concatenate(sides).argsort()], table(models[0], testing)


def logits_by_variant(task, cohort, test):
    outcomes, rng = cohort.outcomes, np.random.default_rng(0)
    if outcomes.ranked:
        outcomes = replace(outcomes, label=np.minimum(outcomes.label, 1), classes=["event", "none"])
    index = np.flatnonzero(~test)
    learning = cohort.histories.take(index).reading(cohort.reads)
    testing = replace(cohort.histories.take(np.flatnonzero(test)), vocabulary=learning.vocabulary)
    extra, extra_of_test = papers_features(task, learning, outcomes.take(index), testing)
    some, rates = sample_by_class(outcomes.label[index], MOST, rng)
    learning, label = learning.take(some), outcomes.label[index][some]
    inputs = Inputs.learn(learning, label, outcomes.horizon, 0)
    lesson = inputs.lesson(learning, label)
    x = np.hstack([lesson.x, extra[some]], dtype="f4")
    of_test = np.hstack([inputs.lesson(testing, label).x, extra_of_test], dtype="f4")
    part, plain = np.append(lesson.part, [3] * extra.shape[1]), np.append(lesson.plain, [False] * extra.shape[1])
    whole, windowed = np.flatnonzero(part < 3), np.flatnonzero([one.stretch for one in inputs.summaries.columns])
    chosen = [
        (whole, MEMBERS),
        (np.flatnonzero(plain), MEMBERS),
        (np.setdiff1d(whole, windowed), MEMBERS),
        (np.flatnonzero(part == 0), MEMBERS),
        (whole, tuple(name for name in MEMBERS if "plain" not in name)),
        (whole, MEMBERS[:3]),
        (whole, MEMBERS[3:]),
        (np.arange(len(part)), MEMBERS),
    ]
    if len(x) >= MOST:  # a large cohort's members are fixed
        chosen = [(own, MEMBERS) for own, _ in chosen]
    found = {}
    for own, members in chosen:
        if (key := (own.tobytes(), members)) not in found:
            lesson = Lesson(x[:, own], part[own], plain[own], label, learning.patient)
            found[key] = Ensemble.fit(lesson, -np.log(rates), 0, SILENT, members)[0].logits(of_test[:, own])
    return [found[own.tobytes(), members] for own, members in chosen], outcomes.label[test]


def figures(bench, data_set, spec):
    cohort = training_cohort(bench, data_set, spec)
    folds, large = 3 if data_set == "icu-2019" else 9 if "sequences" in data_set else 5, data_set == "icu-2019"
    dealt, found = folds_by_patient(cohort.histories.patient, cohort.outcomes.label, folds, 0), []
    for fold in range(1 if large else folds):
        with threadpool_limits(1, "blas"):
            variants, truth = logits_by_variant(spec["task"], cohort, dealt == fold)
        found.append(
            [
                roc_auc_score(truth == 0, z[:, 0] - z[:, 1])
                if cohort.outcomes.ranked
                else np.mean(z.argmax(1) == truth)
                for z in variants
            ]
        )
    return np.mean(found, axis=0)


def run(bench):
    header("AUROC (accuracy for sequences)", *VARIANTS)
    small = [name for name, (data_set, _) in TASKS.items() if data_set not in ("icu-2012", "icu-2019")]
    groups = {name: [task] for name, task in TASKS.items() if name not in small}
    groups["the four small tasks"] = [TASKS[name] for name in small]
    groups |= {name: [SEQUENCES[name]] for name in ("auslan2", "hepatitis")}  # the other four are nearly solved
    for name, tasks in groups.items():
        row(name, *(f"{figure:.3f}" for figure in np.mean([figures(bench, *task) for task in tasks], axis=0)))
