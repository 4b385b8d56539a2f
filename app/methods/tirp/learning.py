"""From a cohort to the patterns worth watching, with their stages fitted."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from app.errors import InvalidInput
from app.kernels import Array, sample
from app.methods.contract import Outcomes
from app.methods.splits import whole_patients
from app.methods.tirp import discovery
from app.methods.tirp.episodes import Episodes, resolution_of
from app.methods.tirp.patterns import Pattern
from app.methods.tirp.stages import Stages
from app.methods.tirp.tracker import Plans
from app.methods.tirp.watch import Watch
from app.progress import Progress
from app.stored import OneOrMore
from app.timeline.abstraction import Abstraction, AbstractionParams, Scheme
from app.timeline.clock import DAY, Duration, micros
from app.timeline.histories import Histories

_MINE_FROM = 1500  # windows before an event, and as many others
_SHORTLIST = 200
_CHOOSE_ON = 60_000  # examples
_INTERVALS_TRACKED = 60_000_000  # times patterns: what bounds the memory of fitting


class CompletionParams(AbstractionParams):
    abstraction: Annotated[OneOrMore[Scheme], Field(min_length=1)] = ["knowledge", "equal-frequency", "gradient"]
    patterns: Annotated[list[discovery.NamedPattern], Field(max_length=200)] = []
    max_gap: Duration | None = None
    min_support: Annotated[float, Field(gt=0, le=1)] = 0.05
    max_size: Annotated[int, Field(ge=2, le=5)] = 3
    max_patterns: Annotated[int, Field(ge=1, le=200)] = 30
    combine: Literal["weighted", "mean"] = "weighted"


def insist_on_an_event(outcomes: Outcomes) -> None:
    if len(outcomes.classes) != 2:
        raise InvalidInput(f"completion needs a cohort with two labels; this one has {len(outcomes.classes)}.")
    if not outcomes.ranked:
        raise InvalidInput("completion needs to know which label is the event: call it `event`, or set `positive`.")


def learn_watch(
    histories: Histories,
    outcomes: Outcomes,
    params: CompletionParams,
    timed: bool,
    rng: np.random.Generator,
    progress: Progress,
) -> Watch | None:
    """None if no pattern is frequent before the event."""
    progress(0, "abstracting results")
    episodes, max_gap = Episodes.of(histories, outcomes), _max_gap(params, outcomes.horizon)
    some = episodes.histories.take(sample(len(episodes.stop), 5000, rng))
    abstraction = Abstraction.learn(some.labs(), histories.vocabulary, params)
    typical = abstraction.sequences(some.cut())
    resolution = resolution_of(typical, max_gap)

    def fitted(patterns: list[Pattern], timed: bool, regress: bool) -> Watch:
        affordable = _INTERVALS_TRACKED * len(some) // (len(patterns) * (len(typical.symbol) + 1))
        own, plans = episodes.take(sample(len(episodes.stop), max(affordable, 100), rng)), Plans.of(patterns)
        tracked = own.tracked(own.sequences(abstraction), plans, max_gap)
        stages = Stages.fit(tracked, plans, resolution, timed, regress, rng)
        return Watch(abstraction=abstraction, patterns=patterns, max_gap=max_gap, stages=stages)

    patterns = [
        pattern
        for place, named in enumerate(params.patterns)
        for pattern in discovery.resolve(named, abstraction, outcomes.event_names, f"params.patterns[{place}]")
    ]
    patterns = list({(pattern.symbols, pattern.relations): pattern for pattern in patterns}.values())
    if not patterns:
        progress(0.1, "mining patterns")
        windows, event = _windows(histories, outcomes, episodes, rng)
        patterns = discovery.shortlist(
            windows, event, abstraction, params.min_support, max_gap, params.max_size, _SHORTLIST
        )
        if not patterns:
            return None
        progress(0.3, "choosing patterns")
        candidates, chosen_on = (
            fitted(patterns, timed=False, regress=False),
            whole_patients(histories.patient, _CHOOSE_ON, rng),
        )
        sightings = map(candidates.look, histories.take(chosen_on).chunks(1024))
        chances = np.concatenate([np.append(seen.probability, 0.0)[seen.likeliest] for seen in sightings])
        most = min(params.max_patterns, 1 + episodes.event.sum() // 10)
        patterns = [patterns[best] for best in discovery.best_together(chances, outcomes.label[chosen_on] == 0, most)]
    progress(0.6, "learning durations")
    return fitted(patterns, timed, regress=outcomes.follow_up is not None)


def _windows(
    histories: Histories, outcomes: Outcomes, episodes: Episodes, rng: np.random.Generator
) -> tuple[Histories, Array]:
    """Moments just before an event, then moments that no event followed, and which are which."""
    before, quiet = (
        group.take(sample(len(group), _MINE_FROM, rng))
        for group in (
            episodes.histories.take(np.flatnonzero(episodes.event)),
            histories.take(np.flatnonzero(outcomes.label)),
        )
    )
    both = before.at(np.append(before.patient, quiet.patient), np.append(before.as_of, quiet.as_of))
    return both, np.arange(len(both)) < len(before)


def _max_gap(params: CompletionParams, horizon: int | None) -> int:
    """Mining must keep to the time just before events; a named pattern may be slow to unfold."""
    if params.max_gap:
        return micros(params.max_gap)
    return 2 * horizon if horizon and not params.patterns else max(30 * DAY, 4 * (horizon or 0))
