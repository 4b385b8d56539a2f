"""Works through the queue of changes, and the patients who are due. Of several watchers, one works at a time."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from app.errors import NotFound, Unavailable, WardcastError, trace_without_data
from app.live.alerts import raise_alerts, withdraw
from app.live.episodes import Episodes
from app.live.rounds import Round
from app.live.watched import Watched
from app.live.worklist import Triage, ranked_by
from app.scoring.predictor import RULED_TASK, Predictor
from app.site import Site
from app.store.alerts import Alert
from app.store.changes import FRESH, Change
from app.timeline import clock
from app.timeline.records import LABS, Record, Records, Term
from app.timeline.timelines import Timelines

log = logging.getLogger(__name__)
_A_ROUND = 200
_RETRY = clock.MINUTE
_COMPLAIN_SECONDS = 60


class Watcher:
    def __init__(self, site: Site) -> None:
        self._site, self._store = site, site.store
        self._predictor = Predictor(site)
        self._triage = Triage(site, self._predictor)
        self._watched = lru_cache(maxsize=64)(Watched)
        self._followed: list[str] | None = None
        self._complaints: dict[str, float] = {}

    def step(self) -> bool:
        """One round. False if there was nothing to do, or another watcher is at it."""
        store, now = self._store, clock.now()
        with store.database.alone("watcher") as alone:
            if not alone:
                return False
            watched = self._follow_registry(now)
            changes = store.changes.due(now, _A_ROUND)
            changes += [Change(patient_id, now) for patient_id in store.watches.due(now, _A_ROUND // 4)]
            if changes:
                self._attempt(changes, watched)
        return bool(changes)

    def warm(self) -> None:
        """Load the rules' kernels before the first result needs them."""
        now, catalogue = clock.now(), self._site.catalogue
        records = Records.of([Record("", Term(LABS, "creatinine"), now, value=80.0)])
        timelines = Timelines.unstored(records, catalogue, now)
        self._triage.update(Round(now, [Change("", now, [now])], timelines, {}), [])

    def _follow_registry(self, now: int) -> list[Watched]:
        """A watch begins with the patients who have fresh records, and the worklist follows its models."""
        watched = []
        for name in self._site.registry.names():
            try:
                for reference, mode, tau in self._site.registry.watched(name):
                    if (served := self._site.registry.get(reference)).model.ranked:
                        watched.append(self._watched(served, mode, tau))
            except WardcastError as error:  # the rules and the other models carry on
                self._complain(str(error))
        if (followed := [one.key for one in watched]) != self._followed:
            begun, store = self._store.watches.begun(), self._store
            for key in begun.difference(followed):
                store.watches.end(key)
            for one in (one for one in watched if one.key not in begun):
                fresh = store.records.last_times(lambda codebook: ~codebook.is_fact, now - FRESH, now + FRESH)
                store.watches.begin(one.key, one.episodes, sorted(fresh), now)
            times: dict[str, list[int]] = {}
            for patient_id, taken in store.worklist.ranked_otherwise(ranked_by(_rankers(watched))):
                times.setdefault(patient_id, []).append(taken)
            store.changes.add([Change(patient_id, now, touched=own) for patient_id, own in times.items()])
            self._followed = followed
        return watched

    def _attempt(self, changes: list[Change], watched: list[Watched]) -> None:
        """One patient's fault must not hold up the rest, nor a model's fault the rules."""
        try:
            self._round(changes, watched)
        except Unavailable:
            raise
        except Exception as error:
            self._complain(f"Rescoring failed, and will be tried again: {trace_without_data(error)}")
            if len(patient_ids := sorted({change.patient_id for change in changes})) > 1:
                for half in (set(patient_ids[::2]), set(patient_ids[1::2])):
                    self._attempt([change for change in changes if change.patient_id in half], watched)
                return
            self._store.changes.postpone(changes, clock.now() + _RETRY)
            self._store.watches.postpone(patient_ids[0], clock.now() + _RETRY)
            if watched:
                self._attempt([change._replace(id="") for change in changes], [])

    def _round(self, changes: list[Change], watched: list[Watched]) -> None:
        store, merged = self._store, _by_patient(changes)
        patient_ids, alerts = list(merged), dict[str, list[Alert]]()
        retired = store.merges.survivors(patient_ids)
        present = [name for name in patient_ids if name not in retired]
        timelines = store.records.read(present, with_text=True)
        for alert in store.alerts.standing(patient_ids):
            alerts.setdefault(alert.patient_id, []).append(alert)
        round, standings = (
            Round(clock.now(), [merged[name] for name in present], timelines, alerts),
            store.watches.of(patient_ids),
        )
        self._triage.update(round, _rankers(watched))
        alerted = {one.model for name in present if merged[name].revised for one in alerts.get(name, ()) if one.model}
        for reference in alerted.difference(one.reference for one in watched):  # it has been replaced or turned off
            with suppress(NotFound, Unavailable):
                former = self._watched(self._site.registry.get(reference, retired_too=True))
                Episodes(self._site, self._predictor, former, round).withdraw({}, {})
        for one in watched:
            own = {standing.patient_id: standing for standing in standings if standing.watch == one.episodes}
            Episodes(self._site, self._predictor, one, round).update(own)
        followed = {one.episodes for one in watched}
        round.standings += [  # a watch that begins again wakes them
            one._replace(due_at=None)
            for one in standings
            if one.due_at and one.watch not in followed and one.patient_id not in retired
        ]
        round.ended += [one for one in standings if one.patient_id in retired]
        for change in merged.values():
            if heir := retired.get(change.patient_id) or change.heir:
                self._hand_over(round, change, heir, change.patient_id in retired)
        self._commit(round, changes)

    def _hand_over(self, round: Round, change: Change, heir: str, retired: bool) -> None:
        """Results that waited for a review under one id wait under the other, and open alerts are raised there."""
        entries = self._store.worklist.of([change.patient_id])
        alerts = [one for one in round.alerts.get(change.patient_id, ()) if one.state == "open"]
        listed = change.listed + [one.time for one in entries]
        alerting = change.alerting + [one.as_of for one in alerts if not one.model]
        touched = listed + alerting + change.touched
        round.handed_over.append(Change(heir, round.now, listed + alerting, touched, alerting, True, True))
        if retired:
            dealt_with = (
                one for one in round.alerts.get(change.patient_id, ()) if one.state != "open" and not one.model
            )
            round.reassigned |= {one.id: heir for one in dealt_with}
            round.entries += [one._replace(revision=one.reviewed) for one in entries if one.reviewed]
            round.removed += [one.id for one in entries]
            round.withdrawn |= dict.fromkeys((one.id for one in alerts), "the patient was merged into another")

    def _commit(self, round: Round, changes: list[Change]) -> None:
        store = self._store
        moves = [
            (alert.id, ward)
            for patient, change in enumerate(round.changes)
            for alert in round.alerts.get(change.patient_id, ())
            if alert.state == "open" and (ward := round.ward(patient, round.now)) and ward != alert.ward
        ]
        with store.database.transaction():
            store.worklist.save(round.entries, round.removed)
            for id, why in round.withdrawn.items():
                withdraw(self._site, id, why)
            raise_alerts(self._site, round.raised)
            store.alerts.follow(moves)
            store.alerts.reassign(round.reassigned)
            store.watches.save(round.standings, round.ended, round.scores)
            store.predictions.append(round.logged)
            store.changes.add(round.handed_over)
            store.changes.finish([change for change in changes if change.id])

    def _complain(self, text: str) -> None:
        if time.monotonic() - self._complaints.get(text, -_COMPLAIN_SECONDS) >= _COMPLAIN_SECONDS:
            self._complaints[text] = time.monotonic()
            log.error("%s", text)


def _rankers(watched: Sequence[Watched]) -> list[Watched]:
    return [one for one in watched if one.mode == "on" and one.served.manifest.task == RULED_TASK]


def _by_patient(changes: Sequence[Change]) -> dict[str, Change]:
    merged: dict[str, Change] = {}
    for one in changes:
        other = merged.get(one.patient_id) or Change(one.patient_id, one.arrived_at)
        times = (other.listed + one.listed, other.touched + one.touched, other.alerting + one.alerting)
        merged[one.patient_id] = Change(
            *other[:2], *times, other.fresh or one.fresh, other.revised or one.revised, one.heir or other.heir
        )
    return merged
