"""Keeps the worklist true. Every result is tested, so a later normal one never hides a critical one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson

from app.kernels import Array
from app.live.alerts import new_alert
from app.live.entries import LEVELS, enter, is_notable
from app.live.panels import Panel, apply_rules, cause_of, changed_panels
from app.live.rounds import Round
from app.live.watched import Watched
from app.progress import Progress
from app.scoring.predictor import Predictor
from app.scoring.rules import Rules
from app.site import Site
from app.store.changes import RECENT, Change
from app.timeline import clock
from app.timeline.codebook import Codebook
from app.timeline.histories import Histories


def ranked_by(rankers: Sequence[Watched]) -> str:
    return " ".join(one.reference for one in rankers)


def tests_named(codebook: Codebook, names: Sequence[str]) -> Array:
    wanted = {codebook.catalogue.test_key(name) for name in names}
    return codebook.where(lambda meaning: codebook.catalogue.test_key(meaning.code) in wanted) & codebook.is_lab


def stored_results(
    site: Site, since: int, until: int, tests: Sequence[str], progress: Progress
) -> Iterator[list[Change]]:
    """Changes that put results from the store on the worklist, and raise no alerts."""

    def wanted(codebook: Codebook) -> Array:
        return tests_named(codebook, tests) if tests else codebook.is_lab

    patient_ids = sorted(site.store.records.last_times(wanted, since, until))
    for _, timelines in site.store.records.scan(patient_ids, wanted, progress):
        rows, times = timelines.rows, dict[int, list[int]]()
        rows = rows[wanted(timelines.codebook)[rows["term"]] & (rows["time"] >= since) & (rows["time"] <= until)]
        for patient, time in set(rows[["patient", "time"]].tolist()):
            times.setdefault(patient, []).append(time)
        yield [Change(timelines.patient_ids[patient], clock.now(), own, own) for patient, own in times.items()]


class Triage:
    def __init__(self, site: Site, predictor: Predictor) -> None:
        self._site, self._predictor, self._rules = site, predictor, Rules(site.catalogue)

    def update(self, round: Round, rankers: Sequence[Watched]) -> None:
        # Each result is judged with the earlier ones as they stand now, however late it arrived.
        timelines = round.timelines.as_corrected(known_when_taken=True)
        panels = list(changed_panels(self._site.store.worklist, round))
        patient, time = (np.array([getattr(one, name) for one in panels], "i8") for name in ("patient", "time"))
        histories = Histories(timelines, patient, time, zone=self._site.zone)
        if panels:
            apply_rules(self._rules, histories, panels, round.now)
        unlisted = tests_named(timelines.codebook, self._site.interfaces.current().live.unlisted_tests)
        listed = [
            bool(one.earlier or one.rules or not unlisted[timelines.rows["term"][one.rows]].all()) for one in panels
        ]
        for ranker in rankers:
            self._rank(ranker, histories, panels, np.flatnonzero(listed))
        for panel, wanted in zip(panels, listed, strict=True):
            if wanted:
                enter(round, panel, ranked_by(rankers))
            self._alert(round, panel)

    def _rank(self, ranker: Watched, histories: Histories, panels: list[Panel], listed: Array) -> None:
        """A model speaks only of panels that hold one of its tests. Of several models, the most urgent speaks."""
        timelines = histories.timelines
        read = timelines.usable & (
            ranker.served.model.vocabulary.numbers(timelines.codebook)[timelines.rows["term"]] >= 0
        )
        places = np.array([place for place in listed if read[panels[place].rows].any()], "i8")
        if not len(places) or not len(places := places[ranker.covers(histories.take(places), followed=False)]):
            return
        found = self._predictor.predict(
            ranker.served, timelines, histories.patient[places], histories.as_of[places], explain=True, ruled=False
        )
        for place, prediction in zip(places, found, strict=True):
            classes, panel = ranker.served.model.classes, panels[place]
            if prediction["probabilities"]:
                label = prediction["label"]
                level = label if label in LEVELS else "high" if label == classes[0] else "low"
                if level == "low" and any(
                    is_notable(one) for row, one in zip(panel.rows, panel.results, strict=True) if not read[row]
                ):
                    level = "unscored"  # the model has not seen what is wrong
                prediction |= {"level": level, "risk": prediction["probabilities"][classes[0]]}
                panel.prediction = min(filter(None, (panel.prediction, prediction)), key=_urgency)

    def _alert(self, round: Round, panel: Panel) -> None:
        change, causes = round.changes[panel.patient], {cause_of(one): one for one in panel.rules}
        standing = [one for one in round.alerts.get(change.patient_id, ()) if not one.model and one.as_of == panel.time]
        known = set(map(cause_of, panel.known_rules))
        for alert in standing:
            if not causes.pop(alert.cause, None) and alert.cause not in known:
                round.withdrawn[alert.id] = "its results were corrected or retracted"
        # A baseline that arrives late can make a later result critical.
        before = orjson.loads(panel.earlier.body)["rules"] if panel.earlier and causes else panel.rules
        turned = (change.alerting or change.revised) and not before and panel.time >= round.now - RECENT
        if (
            panel.time in change.alerting or standing or turned
        ) and self._site.interfaces.current().live.critical_alerts:
            round.raised += [
                new_alert(change.patient_id, panel.ward(round), panel.time, cause, {"text": one["text"], "rule": one})
                for cause, one in causes.items()
            ]


def _urgency(prediction: dict[str, Any]) -> tuple[int, float]:
    return LEVELS.index(prediction["level"]), -prediction["risk"]
