"""What a completion prediction says of its open patterns, and of the time to the event."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from app.kernels import offsets_of
from app.methods.contract import OpenPatterns, Outcomes
from app.methods.tirp.learning import CompletionParams
from app.methods.tirp.reasons import Storyteller, period
from app.methods.tirp.tracker import PATTERN, STAGE
from app.methods.tirp.watch import Sighting, Watch
from app.stored import Stored
from app.timeline.histories import Histories

NO_OUTLOOK: dict[str, Any] = {"patterns": [], "open_patterns": 0, "time_to_event": None}
_INSTANCES_SHOWN = 10


class Outlook(Stored):
    watch: Watch
    event: str

    @classmethod
    def of(cls, watch: Watch, outcomes: Outcomes, params: CompletionParams) -> "Outlook":
        names = outcomes.event_names or [named.codes[-1] for named in params.patterns] or ["the event"]
        return cls(watch=watch, event=names[0])

    @cached_property
    def storytellers(self) -> list[Storyteller]:
        return [Storyteller(pattern, self.watch.abstraction, self.event) for pattern in self.watch.patterns]

    @property
    def specs(self) -> list[dict[str, Any]]:
        return [storyteller.spec for storyteller in self.storytellers]

    def tell(
        self, histories: Histories, sighting: Sighting, also: Sequence[Sequence[int]] = ()
    ) -> Iterator[tuple[dict[str, Any], dict[int, dict[str, Any]]]]:
        """Per example: its fields, and the instances in them by entry: the likeliest, and those in `also`."""
        remaining, _ = self.watch.timing(sighting, np.arange(len(sighting.example)), 0)
        pattern, bounds = sighting.instances[sighting.instance, PATTERN], offsets_of(sighting.example, len(histories))
        for example, as_of in enumerate(histories.as_of.tolist()):
            own = slice(bounds[example], bounds[example + 1])
            order = own.start + np.lexsort((-sighting.instance[own], -sighting.probability[own]))
            told: dict[int, dict[str, Any]] = {
                entry: self.storytellers[pattern[entry]].tell(sighting, entry, as_of, histories.zone)
                | {"time_to_event": period(remaining[entry], as_of)}
                for place, entry in enumerate(order.tolist())
                if place < _INSTANCES_SHOWN or (also and entry in also[example])
            }
            timed = order[~np.isnan(remaining[order])]
            chances = sighting.probability[timed]
            expected = period((remaining[timed] * chances).sum() / chances.sum(), as_of) if len(timed) else None
            yield {"patterns": list(told.values()), "open_patterns": len(order), "time_to_event": expected}, told

    def open_patterns(self, histories: Histories) -> OpenPatterns:
        steps = np.array([storyteller.steps for storyteller in self.storytellers])
        opened, revealed = [], []
        for chunk in histories.chunks(4096):
            seen = self.watch.look(chunk)
            instances = seen.instances[seen.instance]
            shares = np.append((instances[:, STAGE] + 1) / steps[instances[:, PATTERN]], 0)
            likeliest = np.append(seen.probability, -1)[seen.likeliest].argmax(axis=1)
            opened.append(seen.likeliest >= 0)
            revealed.append(shares[seen.likeliest[np.arange(len(chunk)), likeliest]])
        names = [storyteller.title for storyteller in self.storytellers]
        return OpenPatterns(names, np.concatenate(opened), np.concatenate(revealed))
