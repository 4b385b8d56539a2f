"""Open instances in words: what has happened, what is still to come, and how else it could go."""

from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from itertools import combinations
from math import isnan
from typing import Any

from app.methods.tirp.candidates import possible_relations
from app.methods.tirp.patterns import Pattern
from app.methods.tirp.tracker import SLOTS, STAGE
from app.methods.tirp.watch import Sighting
from app.timeline.abstraction import Abstraction
from app.timeline.clock import DAY, SECOND, iso, spoken_chance, spoken_duration, spoken_time
from app.timeline.relations import PHRASES, RELATIONS, STARTS

_MOST_UNFINISHED = 3  # four can end in 75 ways, which helps nobody


@dataclass
class Storyteller:
    """Tells the instances of one pattern."""

    pattern: Pattern
    abstraction: Abstraction
    event: str

    @cached_property
    def _phrases(self) -> list[str]:
        return [*(self.abstraction.phrases[symbol] for symbol in self.pattern.symbols[:-1]), self.event]

    @cached_property
    def _steps(self) -> list[tuple[int, str]]:
        """Each group up to the event's start: one of its end points, and its words."""
        groups = self.pattern.groups or []
        points = [[point for point, own in enumerate(groups[:-1]) if own == group] for group in range(groups[-2] + 1)]
        return [
            (
                group[0],
                " and ".join(f"{self._phrases[point // 2]} {'ends' if point % 2 else 'starts'}" for point in group),
            )
            for group in points
        ]

    @property
    def steps(self) -> int:
        return len(self._steps)

    @cached_property
    def title(self) -> str:
        return ", then ".join([*(words for _, words in self._steps[:-1]), self.event])

    @cached_property
    def spec(self) -> dict[str, Any]:
        """As `params.patterns` takes it."""
        codes = [*(self.abstraction.names[symbol] for symbol in self.pattern.symbols[:-1]), self.event]
        return {"codes": codes, "relations": [RELATIONS[kind] for kind in self.pattern.relations]}

    def tell(self, sighting: Sighting, entry: int, as_of: int, zone: tzinfo) -> dict[str, Any]:
        row, sequences = sighting.instances[sighting.instance[entry]].tolist(), sighting.sequences
        seen, slots = row[STAGE] + 1, [slot for slot in row[SLOTS:] if slot >= 0]
        times = [
            int((sequences.end if point % 2 else sequences.start)[slots[point // 2]]) for point, _ in self._steps[:seen]
        ]
        steps, probability = [words for _, words in self._steps], float(sighting.probability[entry])
        story = ", then ".join(
            f"{words} ({spoken_time(time, zone)})" for words, time in zip(steps, times, strict=False)
        )
        ahead = [*steps[seen:-1], self.event]
        share = spoken_chance(probability)
        running = [place for place, slot in enumerate(slots) if sequences.end[slot] > as_of]
        return {
            **self.spec,
            "names": self._phrases,
            "text": f"{story}; in {share} of such cases there follows: {', then '.join(ahead)}",
            "probability": probability,
            "steps_seen": seen,
            "steps": len(steps),
            "seen": [{"step": words, "time": iso(time)} for words, time in zip(steps, times, strict=False)],
            "to_come": steps[seen:],
            "could_become": self._futures(running, [int(sequences.start[slots[place]]) for place in running]),
            "rows": list(dict.fromkeys(int(sequences.first_row[slot]) for slot in slots)),
        }

    def _futures(self, running: list[int], starts: list[int]) -> list[str]:
        if not 2 <= len(running) <= _MOST_UNFINISHED:
            return []
        pairs = list(combinations((self._phrases[place] for place in running), 2))
        return [
            "; ".join(
                PHRASES[STARTS].format(b, a) if kind is None else PHRASES[kind].format(a, b)
                for (a, b), kind in zip(pairs, kinds, strict=True)
            )
            for kinds in possible_relations(starts)
        ]


def period(length: float, as_of: int) -> dict[str, Any] | None:
    """A time to the event, as predictions give it."""
    if isnan(length):
        return None
    seconds = round(min(max(length, 0), 36_500 * DAY) / SECOND)
    return {
        "seconds": seconds,
        "at": iso(as_of + seconds * SECOND),
        "text": f"about {spoken_duration(seconds * SECOND)}",
    }
