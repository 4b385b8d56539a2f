"""What a clinician may be shown about one patient, in a chart or before an order. No silent model has a say."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from app.errors import Unavailable
from app.intake.draft import MEDICATION, chosen_code
from app.intake.senders import Coding
from app.live.watched import Watched
from app.scoring.predictor import Predictor, logged
from app.site import Site
from app.timeline.catalogue import folded, matches
from app.timeline.codebook import Codebook
from app.timeline.histories import Histories
from app.timeline.records import INTERVALS, Record, Records, Term
from app.timeline.timelines import Timelines

DRUG_TASK = "ade-risk"


class Drug(NamedTuple):
    codings: Sequence[Coding]
    route: str


class Estimate(NamedTuple):
    watched: Watched
    prediction: dict[str, Any]
    drug: str | None = None

    @property
    def risk(self) -> float | None:
        return (self.prediction["probabilities"] or {}).get(self.watched.served.model.classes[0])

    @property
    def warns(self) -> bool:
        return self.prediction["label"] == self.watched.served.model.classes[0]


class Adviser:
    def __init__(self, site: Site, predictor: Predictor, asked_by: str, now: int) -> None:
        self._site, self._predictor, self._asked_by, self._now = site, predictor, asked_by, now
        self._one = np.array([0]), np.array([now])

    def estimates(self, patient_id: str, only: str | None = None, followed: bool = True) -> list[Estimate]:
        """From each shown model whose cohort covers the patient. One that is asked for by name always answers."""
        return self.estimates_of(self._site.store.records.read([patient_id], with_text=True), only, followed)

    def estimates_of(self, timelines: Timelines, only: str | None = None, followed: bool = True) -> list[Estimate]:
        shown = [one for one in self.shown() if only in (None, one.served.manifest.name, one.reference)]
        found = [
            Estimate(one, self._predict(one, timelines))
            for one in ([] if timelines.unknown else shown)
            if only or one.covers(Histories(timelines, *self._one), followed)[0]
        ]
        return self._logged(found)

    def before_ordering(self, patient_id: str, drugs: Sequence[Drug]) -> list[Estimate]:
        """As if all the drugs began now. Nothing of them is stored."""
        stored, found = self._site.store.records.read([patient_id], with_text=True), list[Estimate]()
        for watched in (one for one in self.shown() if one.served.manifest.task == DRUG_TASK):
            terms = [self._term(watched, drug) for drug in drugs]
            if not (covered := [term.code for term in terms if self._is_about(watched, term)]):
                continue
            timelines = _with(stored, terms, self._now)
            prediction = self._predict(watched, timelines)
            if not watched.served.model.reading(Histories(stored, *self._one)).have_inputs()[0]:
                # The draft alone is no history.
                prediction |= {"status": "insufficient_history", "label": None, "probabilities": None, "reasons": []}
            elif not watched.covers(Histories(timelines, *self._one), followed=False)[0]:
                prediction |= {"status": "not_covered", "label": None, "probabilities": None, "reasons": []}
            found.append(
                Estimate(watched, prediction | {"as_if_started": covered}, " and ".join(dict.fromkeys(covered)))
            )
        return self._logged(found)

    def shown(self) -> list[Watched]:
        registry, found = self._site.registry, []
        for name in registry.names():
            try:
                found += [Watched(registry.get(reference)) for reference in filter(None, [registry.shown(name)])]
            except Unavailable:
                continue
        return [one for one in found if one.served.model.ranked]

    def _predict(self, watched: Watched, timelines: Timelines) -> dict[str, Any]:
        return self._predictor.predict(watched.served, timelines, *self._one, explain=True)[0]

    def _logged(self, estimates: list[Estimate]) -> list[Estimate]:
        self._site.store.predictions.append([logged(one.prediction, self._now, self._asked_by) for one in estimates])
        return estimates

    def _term(self, watched: Watched, drug: Drug) -> Term:
        """Under its mapping or, failing that, under whichever of its codes and names the model knows."""
        settings, route = (self._site.interfaces.current().fhir, drug.route)
        if watched.index and watched.index.route and not self._site.catalogue.knows_route(route):
            route = watched.index.route  # it may be that route, and a card too many does less harm than none
        names = [chosen_code(settings, self._site.catalogue, drug.codings, MEDICATION)[1]]
        if not settings.mapped(drug.codings):
            names += [name for coding in drug.codings for name in (coding.code, coding.name) if name]
        for name in names:
            for kind, code in watched.served.model.vocabulary.intervals:
                if folded(code) == folded(name):
                    return Term(INTERVALS, code, kind, route=route)
        terms = [Term(INTERVALS, name, MEDICATION, route=route) for name in names]
        return next((term for term in terms if self._is_about(watched, term)), terms[0])

    def _is_about(self, watched: Watched, drug: Term) -> bool:
        """A cohort that names its drugs covers those; any other covers the drugs that its model learned from."""
        catalogue, index = self._site.catalogue, watched.index
        if index:
            same_route = not index.route or catalogue.route(index.route) == catalogue.route(drug.route)
            return same_route and any(matches(drug.code, code) for code in index.first)
        if any(matches(drug.code, code) for rule in watched.cohort.require for code in rule.code):
            return True
        return (drug.kind, drug.code) in watched.served.model.vocabulary.intervals


def _with(stored: Timelines, terms: list[Term], now: int) -> Timelines:
    assert stored.reported is not None
    [patient_id], book = stored.patient_ids, stored.codebook
    drafts = Records.of([Record(patient_id, term, now, known_at=now) for term in terms])
    drafts.rows["seq"] = drafts.rows["record"] = stored.rows["seq"].max(initial=-1) + 1 + np.arange(len(drafts))
    records = Records.joined([replace(stored.reported, terms=book.terms), drafts])
    return Timelines.of(records, Codebook(book.catalogue, records.terms, book), with_text=True)
