"""A set of patterns with their fitted stages, and which of their instances are open at each example."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator
from scipy.special import expit

from app.kernels import Array, kernel, owners_of
from app.methods.tirp.patterns import Pattern
from app.methods.tirp.stages import Stages
from app.methods.tirp.tracker import ENTERED, PATTERN, Plans, durations_of, open_instances, track
from app.stored import Stored, expect
from app.timeline.abstraction import Abstraction, Sequences
from app.timeline.clock import FOREVER
from app.timeline.histories import Histories, Views


class Sighting(NamedTuple):
    """`example` to `probability` have one entry for each open instance at each example."""

    sequences: Sequences
    instances: Array
    durations: Array
    usable: Array
    example: Array
    instance: Array
    waited: Array
    probability: Array  # that it ever completes
    likeliest: Array  # examples by patterns: the entry with the highest probability, or -1


class Watch(Stored):
    abstraction: Abstraction
    patterns: list[Pattern]  # each ends in the event
    max_gap: int
    stages: Stages

    @model_validator(mode="after")
    def _check(self) -> Self:
        event = len(self.abstraction.names)
        expect(all(p.groups and p.symbols[-1] == event > max(p.symbols[:-1]) for p in self.patterns), "patterns")
        expect(self.stages.prior.shape == (len(self.patterns), self.plans.final.max()), "stages")
        return self

    @cached_property
    def plans(self) -> Plans:
        return Plans.of(self.patterns)

    def look(self, histories: Histories, views: Views | None = None) -> Sighting:
        views = views or histories.cut_shared()
        sequences = self.abstraction.sequences(views)
        instances = track(sequences, self.plans, self.max_gap)
        spans = durations_of(instances, sequences.start, sequences.end, self.plans.anchors)
        example, instance = open_instances(instances, views.examples, histories.as_of).T.copy()
        waited = histories.as_of[example] - instances[instance, ENTERED]
        probability = expit(self.stages.log_odds(instances, spans, instance, waited))
        likeliest = _likeliest(instances, example, instance, probability, len(histories), len(self.patterns))
        usable = _first_record(views)[owners_of(views.examples)] <= histories.as_of
        return Sighting(sequences, instances, spans, usable, example, instance, waited, probability, likeliest)

    def timing(self, sighting: Sighting, entries: Array, horizon: int) -> tuple[Array, Array]:
        index = sighting.instance[entries]
        return self.stages.remaining(
            sighting.instances[index], sighting.durations[index], sighting.waited[entries], horizon
        )


def _first_record(views: Views) -> Array:
    first = np.full(len(views.as_of), FOREVER)
    for offsets, times in ((views.labs.offsets, views.labs.time), (views.intervals.offsets, views.intervals.start)):
        np.minimum.at(first, owners_of(offsets), times)
    return first


@kernel
def _likeliest(
    instances: Array, example: Array, instance: Array, probability: Array, examples: int, patterns: int
) -> Array:
    """Among equals, the one that began last."""
    best = np.full((examples, patterns), -1)
    for entry in range(len(example)):
        at = example[entry], instances[instance[entry], PATTERN]
        if best[at] < 0 or (probability[entry], instance[entry]) > (probability[best[at]], instance[best[at]]):
            best[at] = entry
    return best
