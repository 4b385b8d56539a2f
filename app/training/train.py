"""Fits a spec's model, and makes its card."""

from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from app.cards.arrivals import profile
from app.cards.card import Card, headline, make_card, plain
from app.cards.drift import score_profile
from app.cards.trial import Trial
from app.errors import InvalidInput
from app.kernels import Array, sample
from app.methods import METHODS
from app.methods.baseline import Baseline
from app.methods.labelling import Validation
from app.methods.model import Model
from app.methods.splits import folds_by_patient, whole_patients
from app.parallel import spread
from app.progress import SILENT, Progress
from app.registry.files import Manifest
from app.site import Site
from app.store.ids import new_id
from app.timeline import clock
from app.training.cohort import Cohort, build_cohort
from app.training.evaluation import EXPLAINED, Plan, affordable, patients_by_class, plan
from app.training.order import Order
from app.training.spec import Spec
from app.training.thresholds import needs_validation, thresholds_for

MIN_CLASS = 10  # training patients
_PROFILED = 200_000  # examples


class Trained(NamedTuple):
    model: Model
    manifest: Manifest
    card: Card


class Fit(NamedTuple):
    model: Model  # with no thresholds yet
    validation: Validation | None


def dry_run(site: Site, order: Order[Spec], progress: Progress = SILENT) -> dict[str, Any]:
    cohort = build_cohort(site, order, progress.part(0, 1, "building the cohort"))
    whole = None if order.examples or order.patients else order.spec.to_json()  # its tables are not kept
    return {"cohort": cohort.report, "refusal": _refusal(cohort, order.spec), "spec": whole}


def train(site: Site, order: Order[Spec], job: str | None = None, progress: Progress = SILENT) -> Trained:
    spec, cohort = order.spec, build_cohort(site, order, progress.part(0, 0.15, "building the cohort"))
    if refusal := _refusal(cohort, spec):
        raise InvalidInput(refusal)
    chosen, histories = plan(cohort, spec.evaluation, spec.seed), cohort.histories
    learned = np.flatnonzero(~chosen.rounds[0][0]) if chosen.single else np.arange(len(histories))
    if chosen.single:
        model, trial = _held_out(cohort, learned, spec, progress.part(0.15, 0.95))
    else:
        model, trial = _cross_validated(cohort, chosen, spec, progress.part(0.15, 0.95))

    progress(0.95, "making the card")
    card = make_card(model, trial, cohort.report, chosen.scheme)
    fair = cohort.outcomes.fair(learned)
    some = fair[whole_patients(histories.patient[fair], _PROFILED, np.random.default_rng(0))]
    inputs = profile(model, histories.take(some))
    card["profile"] = plain({"inputs": inputs, "scores": score_profile(trial.risk, trial.label)})
    manifest = Manifest(
        name=spec.name,
        task=spec.task,
        method=spec.method,
        classes=model.classes,
        synthetic=site.store.records.synthetic,
        created_at=clock.iso(clock.now()),
        training=job or new_id(),
        spec=spec.to_json(),
        learned=model.fitted.summary(model.vocabulary),
        cohort=cohort.report,
        evaluation=headline(card),
    )
    patient_ids = [histories.timelines.patient_ids[one] for one in np.unique(histories.patient[learned])]
    site.store.trainings.save(manifest.training, patient_ids)
    return Trained(model, manifest, card)


def _held_out(cohort: Cohort, learned: Array, spec: Spec, progress: Progress) -> tuple[Model, Trial]:
    model, validation = fit(cohort, learned, spec, progress.part(0, 0.85))
    if validation is None and needs_validation(spec, cohort.outcomes):
        aside = folds_by_patient(cohort.histories.patient[learned], cohort.outcomes.label[learned], 4, spec.seed) == 0
        other = fit(cohort, learned[~aside], spec, progress.part(0.85, 0.9, "for the threshold"), baseline=False).model
        index = affordable(cohort.histories.patient, learned[aside], type(other.fitted))
        found = other.predict(cohort.histories.take(index))
        validation = Validation(found.probabilities, cohort.outcomes.label[index], found.usable + 1e-9)
    progress(0.9, "evaluating")
    model = _labelling(model, spec, cohort, validation)
    return model, _trial(model, cohort, np.setdiff1d(np.arange(len(cohort.histories)), learned), EXPLAINED)


def _cross_validated(cohort: Cohort, chosen: Plan, spec: Spec, progress: Progress) -> tuple[Model, Trial]:
    """Where a method gives no validation scores, each fold's threshold comes from the other folds' patients."""
    masks = [*(test for folds in chosen.rounds for test in folds), np.zeros(len(cohort.histories), bool)]
    count = len(masks)

    def fit_without(place: int) -> Fit:
        part = progress.part(place / count, (place + 1) / count, f"fit {place + 1} of {count}")
        return fit(cohort, np.flatnonzero(~masks[place]), spec, part)

    fits = spread(fit_without, range(count), threads=1)  # here, each uses all the cores itself
    repeats: list[list[Trial]] = []
    for done, folds in enumerate(chosen.rounds):
        progress(done * len(folds) / count)
        trials, validations = [], []
        for test in folds:
            model, validation = next(fits)
            trials.append(_trial(model, cohort, np.flatnonzero(test), 1 + EXPLAINED // (count - 1)))
            validations.append(validation)
        repeats.append([])
        for trial, validation in zip(trials, validations, strict=True):
            others = validation or Trial.joined([[one for one in trials if one is not trial]]).validation
            repeats[-1].append(trial.relabelled(thresholds_for(spec, cohort.outcomes, others)))
    whole = Trial.joined(repeats)
    [(model, validation)] = fits
    return _labelling(model, spec, cohort, validation or whole.validation), whole


def _labelling(model: Model, spec: Spec, cohort: Cohort, validation: Validation | None) -> Model:
    return model.model_copy(update={"thresholds": thresholds_for(spec, cohort.outcomes, validation)})


def _trial(model: Model, cohort: Cohort, test: Array, explained: int) -> Trial:
    index = affordable(cohort.histories.patient, cohort.outcomes.fair(test), type(model.fitted))
    return Trial.of(model, cohort.histories, cohort.outcomes, index, explained)


def fit(cohort: Cohort, index: Array, spec: Spec, progress: Progress = SILENT, baseline: bool = True) -> Fit:
    """Everything that is learned, the list of codes included, is learned from `index` alone."""
    threadpool_limits(1, "blas")  # folds run side by side, and the rounding must not depend on the cores
    method, classes = METHODS[spec.chosen_method], cohort.outcomes.classes
    histories = cohort.histories.take(index).reading(cohort.reads)
    prevalence = np.bincount(cohort.outcomes.label[index], minlength=len(classes)) / cohort.outcomes.rates
    usable = np.flatnonzero(histories.have_inputs())
    histories, outcomes = histories.take(usable), cohort.outcomes.take(index[usable])
    some = sample(len(usable), method.max_examples, np.random.default_rng(spec.seed))
    if min((counts := patients_by_class(histories.patient[some], outcomes.take(some))).values()) < MIN_CLASS // 2:
        raise InvalidInput(
            f"Too few training patients have an input record by their `as_of`: {_listed(counts)}. "
            f"Check `inputs`, the times, the folds, and that the records were imported.{_hint(cohort)}"
        )
    fitted, validation = method.fit_validated(
        histories.take(some), outcomes.take(some), spec.chosen_params, spec.seed, progress.part(0, 0.9)
    )
    progress(0.9, "plain baseline")
    model = Model(
        method=spec.chosen_method,
        fitted=fitted,
        vocabulary=histories.vocabulary,
        lookback=histories.lookback,
        classes=classes,
        ranked=outcomes.ranked,
        prevalence=(prevalence / prevalence.sum()).tolist(),
        baseline=Baseline.fit(histories, outcomes, spec.seed) if baseline else None,
    )
    return Fit(model, validation)


def _refusal(cohort: Cohort, spec: Spec) -> str | None:
    if spec.evaluation.test_from and cohort.test is not None and not cohort.test.any():
        return "No patient enters the cohort from `evaluation.test_from` on, so there is nobody to test on."
    training = np.arange(len(cohort.histories)) if cohort.test is None else np.flatnonzero(~cohort.test)
    counts = patients_by_class(cohort.histories.patient[training], cohort.outcomes.take(training))
    if len(counts) > 1 and min(counts.values()) >= MIN_CLASS:
        aimless = (spec.threshold or spec.alert_rate or spec.recall) and not cohort.outcomes.ranked
        return "A threshold, `alert_rate` or `recall` needs a label to warn of: set `positive`." if aimless else None
    return (
        f"Training needs at least two classes, with {MIN_CLASS} training patients in each. "
        f"Found: {_listed(counts) or 'no examples'}.{_hint(cohort)}"
    )


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _hint(cohort: Cohort) -> str:
    absent = cohort.report["never_recorded"]
    return f" No stored record has: {'; '.join(absent)}." if absent else ""
