"""The kinds of cohort. Each turns a batch of patients' timelines into labelled examples."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence

import numpy as np

from app.errors import Fault, InvalidInput
from app.intake import cells
from app.intake.listing import Listing
from app.kernels import Array
from app.site import Site
from app.timeline.clock import DAWN, FOREVER, HINDSIGHT, micros, now, spoken_duration
from app.timeline.codebook import Codebook
from app.timeline.events import event_periods, event_terms, terms_of
from app.timeline.periods import Periods
from app.timeline.records import INTERVALS
from app.timeline.selectors import Selector
from app.timeline.timelines import Timelines
from app.training.flow import Flow, new_examples
from app.training.spec import CaseControlCohort, EventCohort, Index, LevelsCohort

_RARE = 0.25
_LEVELS = ["high", "medium", "low"]
_WARNING_LABELS = ["event", "case", "high", "yes", "true", "positive", "1"]


class Kind(ABC):
    classes: list[str]
    ranked = True  # whether the first class is the one to warn of
    defining_codes: Sequence[str] = ()  # these intervals are the label, so they are no input
    event_names: Sequence[str] = ()
    horizon: int | None = None
    gap = 0  # from an example to the record that labels it, where that is fixed

    @abstractmethod
    def terms(self, codebook: Codebook) -> Array:
        """What it needs to read."""

    @abstractmethod
    def examples(self, timelines: Timelines, flow: Flow) -> Array: ...

    def notes(self, timelines: Timelines, examples: Array, flow: Flow) -> None:  # noqa: B027
        """Remarks on the examples that every rule has kept."""


class Everyone(Kind):
    def __init__(self) -> None:
        self.classes, self.ranked = [], False

    def terms(self, codebook: Codebook) -> Array:
        return codebook.is_fact

    def examples(self, timelines: Timelines, flow: Flow) -> Array:
        rows, as_of = timelines.rows, np.full(len(timelines.patient_ids), DAWN)
        for name in ("time", "end", "known_at", "replaced_at"):
            np.maximum.at(as_of, rows["patient"], np.where(rows[name] < FOREVER, rows[name], DAWN))
        return new_examples(np.arange(len(as_of)), np.where(as_of > DAWN, as_of, now()))


class Listed(Kind):
    def __init__(self, listing: Listing, positive: str | None) -> None:
        labels = set(listing.label or ())
        if positive and labels and positive.lower() not in labels:
            raise InvalidInput.at(Fault("positive", "no example has this label"))
        if len(labels) > 100:
            raise InvalidInput.at(
                Fault("cohort", f"the examples have {len(labels):,} different labels; the limit is 100")
            )
        named = [label for label in _WARNING_LABELS if label in labels and (len(labels) == 2 or label != "1")]
        if len(labels) == 2 and not named:  # by the likeliest label, a rare one would be "never"
            rarer, count = Counter(listing.label).most_common()[-1]
            named = [rarer] if count < _RARE * len(listing.patient_id) else []
        order = [*([positive.lower()] if positive else named[:1]), *_LEVELS[1:], *sorted(labels)]
        self.classes, self.ranked = (
            [label for label in dict.fromkeys(order) if label in labels],
            bool(positive or named),
        )
        self._as_of = np.array(listing.as_of, "i8")
        self._label = np.array([self.classes.index(label) for label in listing.label or ()] or [0] * len(self._as_of))
        self._rows: dict[str, list[int]] = {}
        for row, name in enumerate(listing.patient_id):
            self._rows.setdefault(name, []).append(row)

    def terms(self, codebook: Codebook) -> Array:
        return codebook.is_fact

    def examples(self, timelines: Timelines, flow: Flow) -> Array:
        own = [self._rows[name] for name in timelines.patient_ids]
        rows = np.concatenate(own)
        examples = new_examples(np.arange(len(own)).repeat(list(map(len, own))), self._as_of[rows], self._label[rows])
        examples["row"] = rows
        return flow.kept("has an example", examples)


class ByCode(Kind):
    """A patient's class is the first whose codes they have, and the example lies `gap` before one of those.

    Case-control takes the first: before a later one, what was recorded with the first would give it away.
    """

    def __init__(self, cohort: CaseControlCohort | LevelsCohort) -> None:
        if isinstance(cohort, CaseControlCohort):
            self._codes, self.gap = ({"case": cohort.case, "control": cohort.control}, max(micros(cohort.gap), 1))
        else:
            levels = sorted(cohort.levels, key=_LEVELS.index)
            self._codes, self.gap = {level: cohort.levels[level] for level in levels}, micros(cohort.gap)
        self.classes, self._first = list(self._codes), isinstance(cohort, CaseControlCohort)
        self.defining_codes = [code for codes in self._codes.values() for code in codes]

    def terms(self, codebook: Codebook) -> Array:
        return terms_of(Selector(code=list(self.defining_codes)), codebook, INTERVALS)

    def examples(self, timelines: Timelines, flow: Flow) -> Array:
        label, when = np.full(len(timelines.patient_ids), -1), np.zeros(len(timelines.patient_ids), "i8")
        for number, codes in enumerate(self._codes.values()):
            rows = timelines.in_hindsight(terms_of(Selector(code=codes), timelines.codebook, INTERVALS))
            rows = rows[label[rows["patient"]] < 0]
            label[rows["patient"]], when[rows["patient"]] = number, rows["time"]
            (np.minimum if self._first else np.maximum).at(when, rows["patient"], rows["time"])
        patient = np.flatnonzero(label >= 0)
        examples = new_examples(patient, when[patient] - self.gap, label[patient])
        return flow.kept(f"has a code of {' or '.join(self.classes)}", examples)


class AtRisk(Kind):
    """Moments at which a patient does not have the event, labelled by whether it starts within the horizon."""

    horizon: int

    def __init__(self, cohort: EventCohort, site: Site) -> None:
        self._cohort, self._event = cohort, cohort.event
        self.classes, self.horizon = ["event", "none"], micros(cohort.horizon)
        self.defining_codes, self.event_names = () if self._event.lab_rule else self._event.code, self._event.names
        self._every = micros(cohort.every) if cohort.every else None if cohort.index else self.horizon
        self._idle = micros(cohort.chosen_idle)
        if cohort.data_until:
            self._data_end = cells.field("cohort.data_until", cells.instant, cohort.data_until, site.json_style)
        else:
            self._data_end = site.store.records.data_end()

    def terms(self, codebook: Codebook) -> Array:
        if self._every:
            return np.ones(len(codebook), bool)
        assert self._cohort.index
        drug = terms_of(Selector(code=self._cohort.index.first), codebook, INTERVALS)
        return drug | event_terms(self._event, codebook) | codebook.is_stay

    def examples(self, timelines: Timelines, flow: Flow) -> Array:
        stays = _stays(timelines)
        examples = self._indexed(timelines, self._cohort.index, flow) if self._cohort.index else None
        if self._every:
            began = np.full(len(timelines.patient_ids), -FOREVER if examples is None else FOREVER)
            if examples is not None:
                began[examples["patient"]] = examples["as_of"]
            examples = new_examples(*self._observed(timelines, stays).moments(self._every))
            rule = f"is under observation, every {spoken_duration(self._every)}"
            examples = flow.kept(rule, examples, examples["as_of"] >= began[examples["patient"]])
        assert examples is not None

        deaths = _deaths(timelines)
        examples = flow.kept("is alive", examples, examples["as_of"] < deaths[examples["patient"]])
        patient, as_of = examples["patient"], examples["as_of"]
        everyone, terms = np.arange(len(deaths)), event_terms(self._event, timelines.codebook)
        periods = event_periods(self._event, terms, timelines, everyone, np.full(len(everyone), HINDSIGHT))
        has_it, _, onset = periods.around(patient, as_of)
        onset[onset > self._data_end] = FOREVER
        leaves = np.minimum(stays.around(patient, as_of)[1], deaths[patient])
        event, ends = onset <= as_of + self.horizon, np.minimum(leaves, self._data_end + 1)
        examples["label"], examples["event"] = ~event, event | (onset < ends)
        examples["until"] = np.where(examples["event"], onset, ends)
        examples["censored"] = ~examples["event"] & (leaves > self._data_end)
        examples = flow.kept("does not have the event already", examples, ~has_it)
        unfinished = examples["censored"] & (examples["as_of"] + self.horizon > self._data_end)
        return flow.kept("the data does not end within the horizon", examples, ~unfinished)

    def notes(self, timelines: Timelines, examples: Array, flow: Flow) -> None:
        quiet = examples[examples["label"] == 1]
        left = ~quiet["event"] & (quiet["until"] <= quiet["as_of"] + self.horizon)
        died = quiet["until"] == _deaths(timelines)[quiet["patient"]]
        flow.note("discharged within a horizon, counted as none", quiet[left & ~died])
        flow.note("died within a horizon, counted as none", quiet[left & died])
        if self._event.lab_rule:
            rows = timelines.in_hindsight(event_terms(self._event, timelines.codebook))
            results = Periods.of(rows["patient"], rows["time"], rows["time"] + 1, len(timelines.patient_ids))
            tested = results.around(examples["patient"], examples["as_of"])[2] <= examples["as_of"] + self.horizon
            flow.note(
                "never tested within a horizon, counted as none",
                examples[~np.isin(examples["patient"], examples["patient"][tested])],
            )

    def _indexed(self, timelines: Timelines, index: Index, flow: Flow) -> Array:
        drug, codebook = " or ".join(index.first), timelines.codebook
        courses = starts = timelines.in_hindsight(terms_of(Selector(code=index.first), codebook, INTERVALS))
        flow.patients(f"starts {drug}", len(np.unique(starts["patient"])))
        if index.route:
            starts = starts[
                terms_of(Selector(code=index.first, route=index.route), codebook, INTERVALS)[starts["term"]]
            ]
            flow.patients(f"by the route {index.route}", len(np.unique(starts["patient"])))
        rule = "at the first such start"
        if index.washout:
            end = courses["end"] + micros(index.washout) + 1
            exposed = Periods.of(courses["patient"], courses["time"] + 1, end, len(timelines.patient_ids))
            starts = starts[~exposed.around(starts["patient"], starts["time"])[0]]
            rule = f"after {spoken_duration(micros(index.washout))} without it"
        starts = starts[np.lexsort((starts["time"], starts["patient"]))]
        starts = starts[np.diff(starts["patient"], prepend=-1) != 0]
        return flow.kept(rule, new_examples(starts["patient"], starts["time"]))

    def _observed(self, timelines: Timelines, stays: Periods) -> Periods:
        """From each record to the end of its stay or, outside one, until it has been idle for long enough.

        Ending at a patient's last record instead would tell the model that more is to come. The wait from an
        admission to its first record counts too, because a model is asked then.
        """
        rows = timelines.in_hindsight(~(timelines.codebook.is_fact | timelines.codebook.is_stay))
        in_stay, discharge, admission = stays.around(rows["patient"], rows["time"])
        next_discharge = stays.around(rows["patient"], admission)[1]
        end = np.where(in_stay, discharge, np.minimum(rows["end"] + self._idle, next_discharge))
        patients, admitted = len(timelines.patient_ids), timelines.in_hindsight(timelines.codebook.is_stay)
        first_record, next_stay = (
            Periods.of(own["patient"], own["time"], own["time"] + 1, patients).around(admitted["patient"], when)[2]
            for own, when in ((rows, admitted["time"] - 1), (admitted, admitted["time"]))
        )
        waited = first_record < np.min([next_stay, admitted["end"], admitted["time"] + self._idle], axis=0)
        patient, start = (np.append(rows[name], admitted[name][waited]) for name in ("patient", "time"))
        return Periods.of(
            patient, start, np.minimum(np.append(end, first_record[waited]), self._data_end + 1), patients
        )


def _stays(timelines: Timelines) -> Periods:
    rows = timelines.in_hindsight(timelines.codebook.is_stay)
    return Periods.of(rows["patient"], rows["time"], rows["end"], len(timelines.patient_ids))


def _deaths(timelines: Timelines) -> Array:
    rows = timelines.in_hindsight(timelines.codebook.is_death)
    deaths = np.full(len(timelines.patient_ids), FOREVER)
    deaths[rows["patient"]] = rows["time"]
    return deaths
