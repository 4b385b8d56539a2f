"""One round of the watcher: the patients that it looks at, and what it is about to store."""

from dataclasses import dataclass, field

from app.store.alerts import Alert
from app.store.changes import Change
from app.store.predictions import Logged
from app.store.watches import Score, Standing
from app.store.worklist import Entry
from app.timeline.timelines import Timelines


@dataclass
class Round:
    now: int
    changes: list[Change]  # one for each patient of `timelines`
    timelines: Timelines
    alerts: dict[str, list[Alert]]  # by patient: those that have not been withdrawn
    entries: list[Entry] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    raised: list[Alert] = field(default_factory=list)
    withdrawn: dict[str, str] = field(default_factory=dict)  # why, by alert
    standings: list[Standing] = field(default_factory=list)
    ended: list[Standing] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    logged: list[Logged] = field(default_factory=list)
    reassigned: dict[str, str] = field(default_factory=dict)  # to which patient, by alert
    handed_over: list[Change] = field(default_factory=list)

    def ward(self, patient: int, when: int) -> str | None:
        return self.timelines.ward(patient, when)
