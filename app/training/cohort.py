"""Builds a spec's cohort from the store, a batch of patients at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from app.errors import Fault, InvalidInput
from app.intake import cells
from app.intake.listing import TEST
from app.kernels import Array
from app.methods import METHODS
from app.methods.contract import FollowUp, Outcomes
from app.progress import SILENT, Progress
from app.site import Site
from app.timeline.catalogue import Catalogue, Meaning, folded, matches
from app.timeline.clock import DAWN, FOREVER, micros
from app.timeline.codebook import Codebook
from app.timeline.events import holds, terms_of
from app.timeline.histories import Histories
from app.timeline.records import INTERVALS, LABS
from app.timeline.selectors import Selector
from app.timeline.timelines import Timelines
from app.timeline.vocabulary import Vocabulary
from app.training.flow import EXAMPLE, Flow
from app.training.kinds import AtRisk, ByCode, Everyone, Kind, Listed
from app.training.order import Order
from app.training.sampling import Census, Sample
from app.training.spec import AllCohort, EventCohort, ExamplesCohort, Inputs, Spec

_ON_ONE_SIDE = "is labelled before the test date, or first seen after it"


@dataclass(frozen=True)
class Cohort:
    histories: Histories
    outcomes: Outcomes
    reads: Callable[[Meaning], bool]
    test: Array | None  # per example, where the spec's tables say so
    fold: Array | None
    report: dict[str, Any]


class Narrowing(NamedTuple):
    """For judging models that are already trained."""

    since: int
    until: int
    learned_from: frozenset[str]
    vocabularies: list[Vocabulary]


class _Batch(NamedTuple):
    timelines: Timelines
    examples: Array

    @classmethod
    def of(cls, timelines: Timelines, examples: Array) -> "_Batch":
        """Without the patients who have no example."""
        kept, examples["patient"] = np.unique(examples["patient"], return_inverse=True)
        return cls(timelines.only(kept), examples)

    def drawn(self, sample: Sample) -> "_Batch":
        luck = sample.luck_of(*self)
        self.examples["extra"] = luck >= sample.rates.min()
        return self.of(self.timelines, self.examples[luck < sample.rates[self.examples["label"]]])

    @classmethod
    def joined(cls, batches: list["_Batch"]) -> "_Batch":
        firsts = np.cumsum([0, *(len(batch.timelines.patient_ids) for batch in batches[:-1])])
        examples = np.concatenate([batch.examples for batch in batches])
        examples["patient"] += firsts.repeat([len(batch.examples) for batch in batches])
        order = np.lexsort((examples["label"], examples["as_of"], examples["patient"]))
        return cls(Timelines.joined([batch.timelines for batch in batches]), examples[order])


def build_cohort(
    site: Site, order: Order[Any], progress: Progress = SILENT, narrowing: Narrowing | None = None
) -> Cohort:
    spec, inputs, flow = order.spec, order.spec.chosen_inputs, Flow()
    kind = _kind(site, order)
    reads = _reader(inputs, site.catalogue, kind)
    rules = [(rule, True) for rule in spec.cohort.require] + [(rule, False) for rule in spec.cohort.exclude]

    date = spec.evaluation.test_from if isinstance(spec, Spec) else None
    test_from = cells.field("evaluation.test_from", cells.instant, date, site.json_style) if date else None

    @cache
    def needed(codebook: Codebook) -> Array:
        conditions = [terms_of(rule, codebook) for rule, _ in rules if rule.code or rule.kind]
        read = [one.numbers(codebook) >= 0 for one in narrowing.vocabularies] if narrowing else [codebook.where(reads)]
        return np.any([codebook.is_fact, kind.terms(codebook), *read, *conditions], axis=0)

    patient_ids = sorted(set(order.examples.patient_id)) if order.examples else site.store.records.patient_ids()
    flow.patients("in the examples" if order.examples else "in the store", len(patient_ids))
    if order.patients:
        patient_ids = sorted(set(patient_ids).intersection(order.patients.patient_id))
        flow.patients("among the listed patients", len(patient_ids))
    if narrowing and narrowing.learned_from:
        patient_ids = [name for name in patient_ids if name not in narrowing.learned_from]
        flow.patients("was not learned from", len(patient_ids))

    def batches(patient_ids: list[str], flow: Flow, progress: Progress) -> Iterator[_Batch]:
        for _, timelines in site.store.records.scan(patient_ids, needed, progress):
            examples = kind.examples(timelines, flow)
            for place, (rule, wanted) in enumerate(rules):
                met = holds(rule, Histories(timelines, examples["patient"].copy(), examples["as_of"].copy()))
                words = f"{place + 1}. {'require' if wanted else 'exclude'} {_in_words(rule)}"
                examples = flow.kept(words, examples, met == wanted)
            if narrowing and (narrowing.since, narrowing.until) != (DAWN, FOREVER):
                inside = (narrowing.since <= examples["as_of"]) & (examples["as_of"] <= narrowing.until)
                examples = flow.kept("lies within the period", examples, inside)
            if test_from is not None:
                on_one_side = _on_one_side(examples, test_from, kind.horizon or kind.gap)
                examples = flow.kept(_ON_ONE_SIDE, examples, on_one_side)
            kind.notes(timelines, examples, flow)
            if test_from is not None:
                _stop_following(examples, test_from)
            if timelines.unknown:
                flow.notes["not in the store, counted as insufficient history"] += len(timelines.unknown)
            yield _Batch.of(timelines, examples)

    census, held, rates = Census(len(kind.classes)), list[_Batch](), np.ones(1)
    for batch in batches(patient_ids, flow, progress.part(0, 0.9)):
        census.add(*batch)
        held.append(batch) if census.fits else held.clear()
    if not census.fits:
        favouring = isinstance(spec, Spec) and METHODS[spec.chosen_method].corrects_rates
        sample = census.sample(getattr(spec, "seed", 0), favouring)
        held = [batch.drawn(sample) for batch in batches(list(sample.luck), Flow(), progress.part(0.9, 1))]
        flow.notes["drawn at random to stand for the cohort, which is too large to hold"] = len(sample.luck)
        rates = sample.rates

    timelines, examples = _Batch.joined([_Batch(site.store.records.read([]), np.zeros(0, EXAMPLE)), *held])
    column = {name: examples[name].copy() for name in EXAMPLE.names or ()}
    lookback = micros(inputs.lookback) if inputs.lookback else None
    histories = Histories(timelines, column["patient"], column["as_of"], lookback=lookback, zone=site.zone)
    follow_up = FollowUp(column["until"], column["event"], column["censored"]) if kind.horizon else None
    outcomes = Outcomes(kind.classes, column["label"], kind.ranked, list(kind.event_names), kind.horizon, follow_up)
    if rates.min() < rates.max():
        outcomes = replace(outcomes, rates=rates, extra=column["extra"])
    split, fold = (_side(order, name, histories, column["row"]) for name in ("split", "fold"))
    sizes = zip(kind.classes, census.patients.tolist(), census.examples.tolist(), strict=False)
    report = {
        "flow": flow.steps(),
        "classes": {name: {"patients": patients, "examples": count} for name, patients, count in sizes},
        "notes": dict(flow.notes),
        "never_recorded": _never_recorded(site.store.records.codebook(), order, kind),
    }
    test = None if split is None else split == TEST
    if test_from is not None:
        if test is not None and test.any():
            raise InvalidInput.at(Fault("evaluation.test_from", "cannot be used with a table that has a test split"))
        test = histories.as_of >= test_from
    return Cohort(histories, outcomes, reads, test, fold, report)


def _on_one_side(examples: Array, date: int, wait: int) -> Array:
    """A patient who was in the cohort before the date is for training, as far as their labels were settled by it."""
    early = examples["patient"][examples["as_of"] < date]
    return ~np.isin(examples["patient"], early) | (examples["as_of"] + max(wait, 1) <= date)


def _stop_following(examples: Array, date: int) -> None:
    """For training, the data ends at the date."""
    beyond = (examples["as_of"] < date) & (examples["until"] > date)
    examples["until"][beyond], examples["event"][beyond], examples["censored"][beyond] = date, False, True


def _kind(site: Site, order: Order[Any]) -> Kind:
    cohort = order.spec.cohort
    if isinstance(cohort, ExamplesCohort):
        assert order.examples
        return Listed(order.examples, None if order.spec.positive is None else str(order.spec.positive))
    if order.spec.positive:
        raise InvalidInput.at(Fault("positive", "goes only with a cohort of examples"))
    if isinstance(cohort, AllCohort):
        return Everyone()
    return AtRisk(cohort, site) if isinstance(cohort, EventCohort) else ByCode(cohort)


def _reader(inputs: Inputs, catalogue: Catalogue, kind: Kind) -> Callable[[Meaning], bool]:
    labs = ["*" if name == "all" else catalogue.code(name) for name in inputs.labs]
    intervals, defining = ["*" if name == "all" else name for name in inputs.intervals], kind.defining_codes

    def reads(meaning: Meaning) -> bool:
        if meaning.table == LABS:
            return any(matches(meaning.code, name) for name in labs)
        if meaning.table != INTERVALS or any(matches(meaning.code, code) for code in defining):
            return False
        return any(matches(meaning.code, name) or meaning.kind == folded(name) for name in intervals)

    return reads


def _in_words(selector: Selector) -> str:
    terms = selector.model_dump(mode="json", exclude_defaults=True)
    return ", ".join(" or ".join(value) if name == "code" else f"{name} {value}" for name, value in terms.items())


def _side(order: Order[Any], name: str, histories: Histories, row: Array) -> Array | None:
    """The `split` or `fold` of each example. Where two tables give a split, a test patient in either is one."""
    found = []
    if order.examples and (cells := getattr(order.examples, name)):
        found.append(np.array(cells)[row])
    if order.patients and (cells := getattr(order.patients, name)):
        of_patient = dict(zip(order.patients.patient_id, cells, strict=True))
        found.append(
            np.array([of_patient[patient] for patient in histories.timelines.patient_ids], str)[histories.patient]
        )
    return np.where(found[-1] == TEST, TEST, found[0]) if found else None


def _never_recorded(codebook: Codebook, order: Order[Any], kind: Kind) -> list[str]:
    """Names in the spec that no stored record has: usually a slip of spelling."""
    cohort, inputs = order.spec.cohort, order.spec.chosen_inputs
    kinds = {"all", *(meaning.kind for meaning in codebook.meanings)}
    codes = [*kind.defining_codes, *(name for name in (*inputs.labs, *inputs.intervals) if folded(name) not in kinds)]
    rules: list[Selector] = [rule for rule in (*cohort.require, *cohort.exclude) if rule.code or rule.kind]
    if isinstance(cohort, EventCohort):
        rules += [Selector(code=cohort.index.first, route=cohort.index.route)] if cohort.index else []
        rules += [cohort.event if cohort.event.code else Selector(code=["creatinine"])]
    selectors = [Selector(code=[code]) for code in codes]
    selectors += [
        Selector(code=[code], kind=rule.kind, route=rule.route) for rule in rules for code in rule.code or "*"
    ]
    return list(dict.fromkeys(_in_words(one) for one in selectors if not terms_of(one, codebook).any()))
