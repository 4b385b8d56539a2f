"""A trained model's card on other patients, or on a later period."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from app.cards.card import Card, make_card
from app.cards.findings import finding
from app.cards.heading import headed
from app.cards.trial import Trial
from app.errors import Fault, InvalidInput
from app.intake import cells
from app.intake.tables import Sheet
from app.methods.contract import Outcomes
from app.progress import SILENT, Progress
from app.registry import Served
from app.registry.files import Manifest
from app.site import Site
from app.stored import Options
from app.timeline import clock
from app.timeline.clock import DAWN, FOREVER
from app.training.cohort import Narrowing, build_cohort
from app.training.evaluation import EXPLAINED, affordable
from app.training.order import Order
from app.training.spec import Row, Study


class Period(Options):
    since: str | None = Field(None, description="The first moment that counts.")
    until: str | None = Field(None, description="The last.")

    def bounds(self, site: Site) -> tuple[int | None, int | None]:
        since, until = (
            cells.field(name, cells.instant, text, site.json_style) if text else None
            for name, text in (("since", self.since), ("until", self.until))
        )
        if since is not None and until is not None and since > until:
            raise InvalidInput.at(Fault("since", "is after `until`"))
        return since, until


class Assessment(Period):
    """With neither table, the model's own cohort is built again from the store."""

    examples: list[Row] | str | None = Field(None, description="Rows with `patient_id`, `as_of` and `label`.")
    patients: list[str | Row] | str | None = Field(None, description="Only these.")
    against: str | None = Field(None, description="Another model or version, to compare with.")


class Labelled(Study):
    needs_labels: ClassVar = True


def study_of(manifest: Manifest, **changes: Any) -> Labelled:
    """The model's cohort, without what tied it to the tables and the time of its training."""
    tied = ("file", "where", "data_until")
    cohort = {name: part for name, part in manifest.spec["cohort"].items() if name not in tied}
    if changes.get("kind", cohort["kind"]) != cohort["kind"]:
        cohort = {name: cohort[name] for name in ("require", "exclude") if name in cohort}
    return Labelled.parse({"cohort": cohort | changes, "inputs": manifest.spec.get("inputs")})


def assessment_order(
    site: Site, reference: str, asked: Assessment, open_table: Callable[[str], Sheet] | None = None
) -> dict[str, Any]:
    """A job's payload. It names versions, so that a promotion meanwhile changes nothing."""
    manifests = [site.registry.get(one, retired_too=True).manifest for one in (reference, asked.against) if one]
    if (
        sorted(manifests[0].classes) != sorted(manifests[-1].classes)
        or manifests[0].classes[0] != manifests[-1].classes[0]
    ):
        raise InvalidInput.at(Fault("against", "has other labels, so the two cannot be compared"))
    if asked.against and manifests[0].reference == manifests[1].reference:
        raise InvalidInput.at(Fault("against", "is the same version"))
    if asked.examples is None and manifests[0].spec["cohort"]["kind"] == "examples":
        raise InvalidInput.at(Fault("examples", "are needed: this model learned from a table of labelled examples"))
    changes: dict[str, Any] = {"patients": asked.patients}
    if asked.examples is not None:
        changes |= {"kind": "examples", "file" if isinstance(asked.examples, str) else "rows": asked.examples}
    return {
        "models": [manifest.reference for manifest in manifests],
        "period": asked.bounds(site),
        "order": Order.of(site, study_of(manifests[0], **changes), open_table).to_json(),
    }


def reassess(site: Site, payload: dict[str, Any], progress: Progress = SILENT) -> Card:
    served = [site.registry.get(reference, retired_too=True) for reference in payload["models"]]
    learners = [site.store.trainings.patients(one.manifest.training) for one in served]
    since, until = payload["period"]
    narrowing = Narrowing(
        DAWN if since is None else since,
        FOREVER if until is None else until,
        frozenset().union(*filter(None, learners)),
        [one.model.vocabulary for one in served],
    )
    cohort = build_cohort(site, Order.from_json(payload["order"], Labelled), progress.part(0, 0.5, "cohort"), narrowing)
    if not len(cohort.histories):
        steps = "; ".join(f"{step['rule']}: {step['patients']:,}" for step in cohort.report["flow"])
        raise InvalidInput(f"No patient is left to evaluate on. {steps[:1].upper()}{steps[1:]}.")

    progress(0.5, "scoring")
    outcomes, index = _in_terms_of(served[0], cohort.outcomes), np.arange(len(cohort.histories))
    for one in served:
        index = affordable(cohort.histories.patient, index, type(one.model.fitted))
    trials = [Trial.of(one.model, cohort.histories, outcomes, index, EXPLAINED) for one in served]
    progress(0.8, "resampling")
    period = "".join(f", {word} {clock.iso(when)}" for word, when in (("from", since), ("until", until)) if when)
    scheme = ("patients whom it did not learn from" if None not in learners else "the patients given") + period
    rival = (served[1].manifest.reference, trials[1]) if len(served) > 1 else None
    card = make_card(served[0].model, trials[0], cohort.report, scheme, rival)
    card["findings"][:0] = _caveats(served, learners)
    return headed(served[0].manifest, card | {"evaluated_at": clock.iso(clock.now())})


def _in_terms_of(served: Served, outcomes: Outcomes) -> Outcomes:
    classes = served.model.classes
    if not set(outcomes.classes) <= set(classes):
        raise InvalidInput.at(Fault("examples", f"have a label that the model lacks; it knows {', '.join(classes)}"))
    label = np.array([classes.index(name) for name in outcomes.classes])[outcomes.label]
    return replace(outcomes, classes=classes, label=label, ranked=served.model.ranked)


def _caveats(served: list[Served], learners: list[frozenset[str] | None]) -> list[dict[str, Any]]:
    found = [
        finding(
            "overlap_unknown",
            f"{one.manifest.reference} was trained on another database, so patients whom it learned from could not "
            "be left out. If any are here, these figures are too good.",
        )
        for one, known in zip(served, learners, strict=True)
        if known is None
    ]
    if study_of(served[0].manifest).cohort != study_of(served[-1].manifest).cohort:
        text = (
            f"{served[-1].manifest.reference} was trained on a differently defined cohort; both are judged on this one."
        )
        found.append(finding("other_cohort", text))
    return found
