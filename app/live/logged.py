"""Judges a watched model's log against what then happened."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from app.cards.alerts import alert_figures
from app.cards.findings import finding
from app.errors import Fault, InvalidInput
from app.kernels import Array
from app.live.watched import Watched
from app.progress import Progress
from app.site import Site
from app.timeline import clock
from app.timeline.clock import DAWN, DAY, FOREVER, HINDSIGHT, Duration
from app.timeline.events import event_periods, event_terms
from app.timeline.selectors import Event
from app.training.reassess import Period
from app.training.spec import CaseControlCohort, EventCohort, LevelsCohort, code_alone

ENOUGH_EVENTS = 30  # with fewer, the 95% interval of a share is about 35 points wide


class LogQuestion(Period):
    event: Annotated[Event, BeforeValidator(code_alone)] | None = Field(None, description="Default: the cohort's.")
    horizon: Duration | None = Field(None, description="Default: the cohort's.")


def log_order(site: Site, reference: str, asked: LogQuestion) -> dict[str, Any]:
    """A job's payload."""
    watched = Watched(site.registry.get(reference, retired_too=True))
    event, horizon, cohort = asked.event, asked.horizon, watched.cohort
    if isinstance(cohort, EventCohort):
        event, horizon = event or cohort.event, horizon or cohort.horizon
    elif not event and isinstance(cohort, CaseControlCohort | LevelsCohort):
        codes = cohort.case if isinstance(cohort, CaseControlCohort) else cohort.levels.get("high")
        event = Event(code=codes, recovery="PT1S") if codes else None
    if not (event and horizon):
        cause = "is needed: this model's cohort does not say what must happen, and how soon, to bear an alert out"
        raise InvalidInput.at(Fault("horizon" if event else "event", cause))
    judged = {"event": event.model_dump(mode="json", exclude_defaults=True), "horizon": clock.micros(horizon)}
    return {"model": watched.reference, "period": asked.bounds(site), **judged}


def judge_log(site: Site, payload: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """Every score whose horizon has not ended is left out: keeping only those with an event would flatter."""
    (since, until), event, horizon = payload["period"], Event.parse(payload["event"]), payload["horizon"]
    scores = site.store.watches.scores(payload["model"], DAWN if since is None else since, until or FOREVER)
    data_end = min(site.store.records.data_end(), clock.now())
    merged = site.store.merges.survivors(sorted({one.patient_id for one in scores}))
    finished = sorted(
        (merged.get(one.patient_id, one.patient_id), one.as_of, one.alert or "", one.risk)
        for one in scores
        if one.as_of + horizon <= data_end
    )
    report: dict[str, Any] = {
        "model": payload["model"],
        "outcome": f"{event.names[0]} within {clock.spoken_duration(horizon)}",
        "data_until": clock.iso(data_end),
        "scores": len(finished),
        "unfinished": len(scores) - len(finished),
    }
    if not finished:
        text = (
            "No score's horizon has ended yet." if scores else "It has logged no scores in the period. Is it watched?"
        )
        return report | {
            "enough_events": False,
            "findings": [finding("too_early", f"Too few events to judge by. {text}")],
        }
    names, times, alert_ids, risks = zip(*finished, strict=True)
    (patient_ids, patient), as_of = np.unique(names, return_inverse=True), np.array(times, "i8")
    onset = _onsets(site, event, patient_ids.tolist(), patient, as_of, progress)
    due, active = onset <= as_of + horizon, np.array(alert_ids) != ""
    _, first, alert = np.unique(np.array(alert_ids)[active], return_index=True, return_inverse=True)
    numbered = np.full(len(as_of), -1)
    numbered[active] = alert
    events, event_of = np.unique(np.stack([patient, onset])[:, due], axis=1, return_inverse=True)
    which = np.full(len(as_of), -1)
    which[due] = event_of
    days, count = max(int(np.ptp(as_of)), horizon) / DAY, events.shape[1]
    figures = alert_figures(numbered, as_of[active][first], which, count, onset)
    report |= {
        "since": clock.iso(int(as_of.min())),
        "until": clock.iso(int(as_of.max())),
        "days": days,
        "patients": len(patient_ids),
        "insufficient_history": risks.count(None) / len(risks),
        "alerts": len(first),
        "alerts_per_day": len(first) / days,
        "events": count,
        "precision": _share(figures["alerts_followed_by_event"], len(first)),
        "events_caught": _share(figures["events_caught"], count),
        "lead_hours": figures["lead_hours"],
        "enough_events": count >= ENOUGH_EVENTS,
    }
    few = f"Too few events to judge it by: {count}, where about {ENOUGH_EVENTS} are needed. Let it run for longer."
    return report | {"findings": [] if count >= ENOUGH_EVENTS else [finding("few_events", few)]}


def _onsets(
    site: Site, event: Event, patient_ids: list[str], patient: Array, as_of: Array, progress: Progress
) -> Array:
    """For each score: the next, judged from all records whatever their `known_at`."""
    onset = np.full(len(as_of), FOREVER)
    for start, timelines in site.store.records.scan(patient_ids, lambda book: event_terms(event, book), progress):
        everyone, terms = np.arange(len(timelines.patient_ids)), event_terms(event, timelines.codebook)
        periods = event_periods(event, terms, timelines, everyone, np.full(len(everyone), HINDSIGHT))
        own = slice(*patient.searchsorted([start, start + len(everyone)]))
        onset[own] = periods.around(patient[own] - start, as_of[own])[2]
    return onset


def _share(share: float | None, count: int) -> dict[str, float] | None:
    """With Wilson's 95% interval."""
    if share is None:
        return None
    spread = 1.96**2 / count
    middle, half = share + spread / 2, (spread * share * (1 - share) + spread**2 / 4) ** 0.5
    return {
        "value": share,
        "low": max((middle - half) / (1 + spread), 0.0),
        "high": min((middle + half) / (1 + spread), 1.0),
    }
