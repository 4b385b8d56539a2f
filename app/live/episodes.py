"""Rescoring patients with a watched model. An episode is an unbroken stretch of its warning label."""

from typing import Any

import numpy as np

from app.kernels import Array
from app.live.alerts import new_alert
from app.live.rounds import Round
from app.live.watched import Watched
from app.scoring.predictor import Predictor, logged
from app.site import Site
from app.store.alerts import Alert
from app.store.changes import FRESH, RECENT
from app.store.predictions import WATCH
from app.store.watches import Score, Standing
from app.timeline.clock import FOREVER, micros, spoken_chance
from app.timeline.histories import Histories
from app.timeline.timelines import Timelines


class Episodes:
    def __init__(self, site: Site, predictor: Predictor, watched: Watched, round: Round) -> None:
        self._site, self._predictor, self._watched, self._round = site, predictor, watched, round
        self._warning = watched.served.model.classes[0]

    def update(self, standings: dict[str, Standing]) -> None:
        round, now = self._round, self._round.now
        wanted = [
            change.fresh
            or bool((own := standings.get(change.patient_id)) and (change.revised or (own.due_at or FOREVER) <= now))
            for change in round.changes
        ]
        patients = np.flatnonzero(wanted)
        found = dict(
            zip(patients.tolist(), self._scored(round.timelines, patients, np.full(len(patients), now)), strict=True)
        )
        self.withdraw(found, standings)
        for patient, prediction in found.items():
            self._advance(patient, prediction, standings.get(round.changes[patient].patient_id))

    def _scored(self, timelines: Timelines, patient: Array, as_of: Array) -> list[dict[str, Any] | None]:
        """None for a patient whom the model does not cover. Critical results raise their own alerts."""
        found: list[dict[str, Any] | None] = [None] * len(patient)
        places = np.flatnonzero(self._watched.covers(Histories(timelines, patient, as_of)) if len(patient) else [])
        if len(places):
            scored = self._predictor.predict(
                self._watched.served, timelines, patient[places], as_of[places], explain=True, ruled=False
            )
            for place, prediction in zip(places, scored, strict=True):
                found[place] = prediction
        return found

    def _warns(self, prediction: dict[str, Any] | None) -> bool:
        return bool(prediction and prediction["label"] == self._warning)

    def withdraw(self, present: dict[int, dict[str, Any] | None], standings: dict[str, Standing]) -> None:
        """An alert goes if the records that it saw, as corrected, give no warning, and its episode is over too."""
        round = self._round
        for patient, change in enumerate(round.changes):
            own = standings.get(change.patient_id)
            for alert in round.alerts.get(change.patient_id, ()) if change.revised else ():
                if alert.model != self._watched.reference or alert.as_of < round.now - RECENT:
                    continue
                ongoing = own and own.alert == alert.id and self._warns(present.get(patient))
                if not ongoing and not self._warns(self._as_corrected(patient, alert)):
                    round.withdrawn[alert.id] = "its records were corrected or retracted"

    def _as_corrected(self, patient: int, alert: Alert) -> dict[str, Any] | None:
        timelines = self._round.timelines.only(np.array([patient])).as_corrected(known_when_taken=False)
        timelines.rows["known_at"][timelines.rows["record"] > int(alert.cause)] = FOREVER
        histories = Histories(timelines, np.array([0]), np.array([alert.as_of]))
        if not self._watched.covers(histories, followed=False)[0]:  # a discharge is no correction
            return None
        return self._predictor.predict(
            self._watched.served, timelines, histories.patient, histories.as_of, False, False
        )[0]

    def _advance(self, patient: int, prediction: dict[str, Any] | None, before: Standing | None) -> None:
        round, watched, now = self._round, self._watched, self._round.now
        patient_id, rows = (
            round.changes[patient].patient_id,
            round.timelines.rows[slice(*round.timelines.offsets[patient : patient + 2])],
        )
        shows_at = np.maximum(rows["time"], rows["known_at"])
        due = shows_at[(shows_at > now) & (shows_at <= now + FRESH)].tolist()  # its sender's clock runs ahead
        since = alert_id = None
        if prediction:
            step = watched.step(self._site.interfaces.current().live.rescore_every)
            due += [now + step] if step else []
            if self._warns(prediction):
                continues = before and before.above_since is not None and now - before.scored_at <= RECENT
                since, alert_id = (before.above_since, before.alert) if before and continues else (now, None)
                alert_id = None if alert_id in round.withdrawn else alert_id
                ripe = (since or now) + micros(watched.tau)
                if not alert_id and ripe <= now:
                    alert_id = self._raise(patient, prediction, int(rows["seq"].max()))
                due += [] if alert_id else [ripe]
            risk = (prediction["probabilities"] or {}).get(self._warning)
            round.scores.append(Score(watched.reference, now, patient_id, risk, alert_id))
            round.logged.append(logged(prediction, now, WATCH + watched.mode))
        if prediction or due:
            round.standings.append(Standing(patient_id, watched.episodes, now, min(due, default=None), since, alert_id))
        elif before:
            round.ended.append(before)

    def _raise(self, patient: int, prediction: dict[str, Any], seen: int) -> str:
        round, watched, risk = self._round, self._watched, prediction["probabilities"][self._warning]
        details = {"text": f"{spoken_chance(risk)} risk of {watched.outcome}", "risk": risk, "prediction": prediction}
        ward, silent = round.ward(patient, round.now), watched.mode == "silent"
        alert = new_alert(prediction["patient_id"], ward, round.now, str(seen), details, watched.reference, silent)
        round.raised.append(alert)
        return alert.id
