"""The inputs and patterns that matter most, judged by the reasons that clinicians would be shown."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from app.kernels import Array, sample
from app.methods.contract import OpenPatterns
from app.methods.model import Model
from app.timeline.histories import Histories

_SHOWN = 15
_LEAST_OPEN = 20  # examples
_LEAST_LIFT = 1.2


@dataclass
class Influences:
    explained: int = 0
    reasons: dict[str, Array] = field(default_factory=lambda: defaultdict(lambda: np.zeros(3)))  # shown, up, down
    patterns: dict[str, Array] = field(default_factory=lambda: defaultdict(lambda: np.zeros(4)))  # see `count_patterns`

    @classmethod
    def of_reasons(cls, model: Model, histories: Histories, most: int, rng: np.random.Generator) -> "Influences":
        some = histories.take(sample(len(histories), most, rng))
        found, (meanings, terms) = cls(len(some)), (some.timelines.codebook.meanings, some.timelines.rows["term"])
        for explanation in model.predict(some, explain=True).explanations:
            weights: dict[str, float] = defaultdict(float)
            for _, weight, rows, about in explanation.reasons:
                codes = [about] if about else {meanings[terms[row]].code for row in rows if about is not None}
                for code in codes:
                    weights[code] += weight / len(codes)
            for name, weight in weights.items():
                found.reasons[name] += 1, max(weight, 0), min(weight, 0)
        return found

    @classmethod
    def joined(cls, parts: Sequence["Influences"]) -> "Influences":
        whole = cls(sum(part.explained for part in parts))
        for part in parts:
            for tally, own in ((whole.reasons, part.reasons), (whole.patterns, part.patterns)):
                for name, sums in own.items():
                    tally[name] += sums
        return whole

    def count_patterns(self, patterns: OpenPatterns, happened: Array) -> None:
        for name, opened in zip(patterns.names, patterns.opened.T, strict=True):
            self.patterns[name] += opened.sum(), happened[opened].sum(), len(opened), happened.sum()

    def told(self) -> dict[str, Any]:
        inputs = [
            {"name": name, "shown": shown, "weight": up - down, "up": up, "down": down}
            for name, sums in sorted(self.reasons.items())
            for shown, up, down in [sums / self.explained]
        ]
        patterns = [
            {"name": name, "open": opened / seen, "followed_by_event": hits / opened, "events_covered": hits / events}
            for name, (opened, hits, seen, events) in sorted(self.patterns.items())
            if opened >= _LEAST_OPEN and hits / opened > _LEAST_LIFT * events / seen
        ]
        return {
            "explained": self.explained,
            "inputs": sorted(inputs, key=lambda one: -one["weight"])[:_SHOWN],
            "patterns": sorted(patterns, key=lambda one: -one["followed_by_event"] * one["events_covered"])[:_SHOWN],
        }
