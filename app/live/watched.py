"""A watched model version, and whom it applies to: the patients that its cohort would have taken."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np
from pydantic import TypeAdapter

from app.kernels import Array, owners_of
from app.registry import Served, Watch
from app.store.changes import RECENT
from app.timeline.clock import DAWN, micros, spoken_duration
from app.timeline.events import event_periods, event_terms, holds, terms_of
from app.timeline.histories import Histories
from app.timeline.records import INTERVALS, take_rows
from app.timeline.selectors import Selector
from app.training.spec import CaseControlCohort, Cohort, EventCohort, Index, LevelsCohort

_COHORT: TypeAdapter[Cohort] = TypeAdapter(Cohort)


@dataclass(frozen=True, eq=False)
class Watched:
    served: Served
    mode: Watch = "off"
    tau: timedelta = timedelta(0)

    @property
    def reference(self) -> str:
        return self.served.manifest.reference

    @property
    def key(self) -> str:
        return f"{self.reference}/{self.mode}"

    @property
    def episodes(self) -> str:
        """Whose episodes it continues: a version that is `on` takes over those of the one before."""
        return f"{self.served.manifest.name}/on" if self.mode == "on" else self.key

    @cached_property
    def cohort(self) -> Cohort:
        return _COHORT.validate_python(self.served.manifest.spec["cohort"])

    @property
    def index(self) -> Index | None:
        return self.cohort.index if isinstance(self.cohort, EventCohort) else None

    @property
    def horizon(self) -> int | None:
        return micros(self.cohort.horizon) if isinstance(self.cohort, EventCohort) else None

    @property
    def outcome(self) -> str:
        """What it warns of, in words."""
        if isinstance(self.cohort, EventCohort):
            return f"{self.cohort.event.names[0]} within {spoken_duration(micros(self.cohort.horizon))}"
        label = self.served.model.classes[0]
        if isinstance(self.cohort, CaseControlCohort):
            return " or ".join(self.cohort.case)
        if isinstance(self.cohort, LevelsCohort):
            return next(
                f"{' or '.join(codes)} as the next encounter"
                for level, codes in self.cohort.levels.items()
                if level == label
            )
        return f"the label '{label}'"

    def step(self, longest: timedelta) -> int | None:
        """How often it is scored while no record arrives."""
        if self.served.manifest.task != "completion":
            return None
        every = self.cohort.every if isinstance(self.cohort, EventCohort) else None
        return micros(min(longest, every or longest))

    def covers(self, histories: Histories, followed: bool = True) -> Array:
        """Unless `followed` is false, a patient must also be under observation."""
        cohort, codebook = self.cohort, histories.timelines.codebook
        dead = codebook.is_death
        covered = _latest(histories, dead, "time") == DAWN
        for rules, wanted in ((cohort.require, True), (cohort.exclude, False)):
            for rule in rules:
                covered &= holds(rule, histories) == wanted
        if isinstance(cohort, EventCohort):
            terms = event_terms(cohort.event, codebook, strict=False)
            periods = event_periods(cohort.event, terms, histories.timelines, histories.patient, histories.as_of)
            covered &= ~periods.around(np.arange(len(histories)), histories.as_of)[0]
            if cohort.index:
                drug = terms_of(Selector(code=cohort.index.first, route=cohort.index.route), codebook, INTERVALS)
                longest = histories.as_of - DAWN - 1 if cohort.every else micros(cohort.horizon)
                covered &= histories.as_of - _latest(histories, drug, "time") <= longest
        return covered & self._is_followed(histories) if followed else covered

    def _is_followed(self, histories: Histories) -> Array:
        """As in training: through a stay, and outside one until discharge or until records stop coming."""
        codebook, as_of = histories.timelines.codebook, histories.as_of
        if not (isinstance(cohort := self.cohort, EventCohort) and (cohort.every or not cohort.index)):
            return as_of - _latest(histories, ~codebook.is_fact, "time") <= RECENT
        idle = micros(cohort.chosen_idle)
        is_stay = codebook.is_stay
        last, left = _latest(histories, ~codebook.is_fact & ~is_stay, "time"), _latest(histories, is_stay, "end")
        # A stay whose discharge was never sent must not be followed for ever.
        return np.where(left > as_of, as_of - last <= max(idle, RECENT), (last >= left) & (as_of - last <= idle))


def _latest(histories: Histories, terms: Array, field: str) -> Array:
    found, offsets = histories.timelines.visible(terms, histories.patient, histories.as_of)
    latest = np.full(len(histories), DAWN)
    np.maximum.at(latest, owners_of(offsets), take_rows(histories.timelines.rows, found)[field])
    return latest
