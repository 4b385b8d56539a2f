"""A model's drift report: who counts as recent, and how they differ from its training patients."""

from typing import Any

import numpy as np

from app.cards.arrivals import Arrivals, input_numbers
from app.cards.card import plain
from app.cards.drift import LEAST_RECENT, input_drift, score_drift, silence
from app.cards.findings import finding
from app.errors import InvalidInput
from app.kernels import Array, sample
from app.methods.splits import whole_patients
from app.progress import SILENT, Progress
from app.registry import Served
from app.site import Site
from app.timeline import clock
from app.timeline.codebook import Codebook
from app.timeline.histories import Histories
from app.timeline.timelines import Timelines
from app.training.cohort import Narrowing, build_cohort
from app.training.order import Order
from app.training.reassess import Period, study_of
from app.training.spec import EventCohort

_USUAL_PERIOD = 30 * clock.DAY
_ENOUGH, _MOST_PATIENTS, _MOST_EXAMPLES = 30, 5000, 100_000


def drift_order(site: Site, reference: str, period: Period) -> dict[str, Any]:
    return {"model": site.registry.get(reference, retired_too=True).manifest.reference, "period": period.bounds(site)}


def drift_report(site: Site, payload: dict[str, Any], progress: Progress = SILENT) -> dict[str, Any]:
    served, (since, until) = site.registry.get(payload["model"], retired_too=True), payload["period"]
    until = site.store.records.data_end() if until is None else until
    since = until - _USUAL_PERIOD if since is None else since
    last_input = site.store.records.last_times(
        lambda codebook: input_numbers(served.model, codebook) >= 0, since, until
    )
    if not last_input:
        period = f"from {clock.iso(since)} to {clock.iso(until)}"
        raise InvalidInput(f"None of the model's inputs has arrived {period}. Check the feed, or set another period.")
    source, histories = _recent(site, served, last_input, since, until, progress.part(0, 0.7, "reading"))
    progress(0.7, "comparing")
    trained, patients = site.registry.card(payload["model"])[1]["profile"], len(np.unique(histories.patient))
    arrivals = Arrivals.of(served.model, histories, since)
    inputs = [input_drift(one, arrivals) for one in trained["inputs"]]
    some = histories.take(whole_patients(histories.patient, _MOST_EXAMPLES, np.random.default_rng(0)))
    found = served.model.predict(some)
    label = np.where(found.usable, found.label, -1)
    scores, of_scores = score_drift(trained["scores"], found.probabilities[:, 0], label, patients)
    findings = silence(np.array(list(last_input.values())), until)
    findings += [*(one for _, own in inputs for one in own), *of_scores]
    if payload["period"][1] is None and (age := clock.now() - until) > 2 * clock.DAY:
        text = f"The period ends with the store's newest record, which is {clock.spoken_duration(age)} old."
        findings.append(finding("old_data", text, warning=False))
    if len(np.unique(arrivals.day_patient)) < LEAST_RECENT:
        text = (
            "Too few patients have an input in this period to judge drift. Check the feed, or set an earlier `since`."
        )
        findings.append(finding("few_patients", text))
    report = {
        "model": served.manifest.name,
        "version": served.manifest.version,
        "since": clock.iso(since),
        "until": clock.iso(until),
        "source": source,
        "patients": patients,
        "drifted": any(one["warning"] for one in findings),
        "findings": sorted(findings, key=lambda one: (one["kind"] not in ("stopped", "unit"), not one["warning"])),
        "scores": {"label": served.model.classes[0], **scores},
        "inputs": [row for row, _ in inputs],
    }
    return plain(report)


def _recent(
    site: Site, served: Served, last_input: dict[str, int], since: int, until: int, progress: Progress
) -> tuple[str, Histories]:
    """The nearest thing to the model's own patients that the period has enough of."""
    records, model = site.store.records, served.model

    def inputs(codebook: Codebook) -> Array:
        return input_numbers(model, codebook) >= 0

    def read(patient_ids: list[str]) -> Timelines:
        parts = records.scan(patient_ids, lambda codebook: inputs(codebook) | codebook.is_fact, progress)
        return Timelines.joined([timelines for _, timelines in parts])

    asked = site.store.predictions.moments(served.manifest.name, since, until, 10 * _MOST_EXAMPLES)
    if len(names := _some({name for name, _ in asked})) >= _ENOUGH:
        places = {name: place for place, name in enumerate(names)}
        patient, as_of = np.array(sorted((places[name], when) for name, when in asked if name in places)).T.copy()
        return "the patients whom it was asked about", Histories(read(names), patient, as_of)

    names = _some(set(last_input))
    if isinstance(cohort := study_of(served.manifest).cohort, EventCohort):
        # As if the data went on, so that nobody is left out for an unfinished horizon.
        study = study_of(served.manifest, patients=names, data_until=clock.iso(until + clock.micros(cohort.horizon)))
        narrowing = Narrowing(since, until, frozenset(), [model.vocabulary])
        own = build_cohort(site, Order.of(site, study), progress, narrowing).histories
        if len(ids := list(own.timelines.patient_ids)) >= _ENOUGH:
            return "the patients who meet its cohort's rules", Histories(read(ids), own.patient, own.as_of)
    as_of = np.array([last_input[name] for name in names])
    return "all patients with its inputs, as of their last", Histories(read(names), np.arange(len(names)), as_of)


def _some(names: set[str]) -> list[str]:
    ordered = sorted(names)
    return [ordered[place] for place in sample(len(ordered), _MOST_PATIENTS, np.random.default_rng(0))]
