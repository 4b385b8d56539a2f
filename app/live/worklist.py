"""Keeps the worklist true. Every result is tested, so a later normal one never hides a critical one."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from app.kernels import Array
from app.live.alerts import new_alert
from app.live.rounds import Round
from app.live.watched import Watched
from app.progress import Progress
from app.scoring.predictor import Predictor
from app.scoring.rules import Rules
from app.site import Site
from app.store.changes import Change
from app.store.ids import new_id
from app.store.worklist import Entry
from app.timeline import clock
from app.timeline.catalogue import folded
from app.timeline.chart import against_range, in_full
from app.timeline.clock import FOREVER
from app.timeline.codebook import Codebook
from app.timeline.histories import Histories

# Results that no model has read come before those that one has called low.
LEVELS = ("critical", "high", "medium", "unscored", "low")
_CRITICAL_FLAGS = {"HH", "LL", "AA", "HU", "LU", "CRITICAL", "PANIC"}
_SHOWN = ("code", "value", "comparator", "unit", "low", "high", "flag", "status", "comment", "usable", "record")
_REASONS = 3
Finding = dict[str, Any]


@dataclass
class _Panel:
    patient: int
    time: int
    earlier: Entry | None
    rows: Array
    results: list[dict[str, Any]]
    rules: list[Finding]
    known_rules: list[Finding]
    prediction: dict[str, Any] | None = None


def ranked_by(rankers: Sequence[Watched]) -> str:
    return " ".join(one.reference for one in rankers)


def tests_named(codebook: Codebook, names: Sequence[str]) -> Array:
    wanted = {folded(codebook.catalogue.code(name)) for name in names}
    return codebook.where(lambda meaning: folded(codebook.catalogue.code(meaning.code)) in wanted) & codebook.is_lab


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
        panels = list(self._panels(round))
        patient, time = (np.array([getattr(one, name) for one in panels], "i8") for name in ("patient", "time"))
        histories = Histories(timelines, patient, time, zone=self._site.zone)
        if panels:
            self._check(histories, panels, round.now)
        unlisted = tests_named(timelines.codebook, self._site.interfaces.current().live.unlisted_tests)
        listed = [
            bool(one.earlier or one.rules or not unlisted[timelines.rows["term"][one.rows]].all()) for one in panels
        ]
        for ranker in rankers:
            self._rank(ranker, histories, panels, np.flatnonzero(listed))
        for panel, wanted in zip(panels, listed, strict=True):
            if wanted:
                self._enter(round, panel, ranked_by(rankers))
            self._alert(round, panel)

    def _panels(self, round: Round) -> Iterator[_Panel]:
        """Those that have changed, and later open ones, whose baseline may have. The others only follow the ward."""
        timelines, stored = round.timelines, dict[str, dict[int, Entry]]()
        times = {time for change in round.changes for time in change.touched}
        for entry in self._site.store.worklist.of(timelines.patient_ids, sorted(times)):
            stored.setdefault(entry.patient_id, {})[entry.time] = entry
        current = timelines.codebook.is_lab[timelines.rows["term"]] & (timelines.rows["replaced_at"] == FOREVER)
        for patient, change in enumerate(round.changes):
            entries, touched = stored.get(change.patient_id, {}), set(change.touched)
            since = min(touched, default=clock.DAWN if change.revised else FOREVER)
            again = {time for time, entry in entries.items() if time in touched or (entry.is_open and time > since)}
            if ward := round.ward(patient, round.now) if entries else None:
                moved = (one for time, one in entries.items() if time not in again and one.is_open and one.ward != ward)
                round.entries += [one._replace(ward=ward) for one in moved]
            first, stop = timelines.offsets[patient : patient + 2]
            rows = first + np.flatnonzero(current[first:stop])
            rows = rows[timelines.rows["time"][rows].argsort(kind="stable")]
            taken = timelines.rows["time"][rows]
            alerted = {alert.as_of for alert in round.alerts.get(change.patient_id, ()) if not alert.model}
            # A correction may have moved a result that waits for review to another time.
            waiting = change.revised and any(entries[time].is_open for time in touched & entries.keys())
            for time in sorted(again.union(touched if waiting else change.listed, touched & alerted)):
                own = rows[taken.searchsorted(time) : taken.searchsorted(time, "right")]
                yield _Panel(patient, time, entries.get(time), own, [], [], [])

    def _check(self, histories: Histories, panels: list[_Panel], now: int) -> None:
        checked, timelines = self._rules.check(histories), histories.timelines
        rows = np.concatenate([panel.rows for panel in panels])
        limits = timelines.codebook.ranges(*(timelines.rows[name][rows] for name in ("term", "low", "high")))
        results = iter(zip(in_full(timelines, rows, now), *(limit.tolist() for limit in limits), strict=True))
        for place, panel in enumerate(panels):
            for result, low, high in (next(results) for _ in panel.rows):
                if result["usable"]:  # the catalogue's range stands in where none was sent
                    result |= {"low": None if np.isnan(low) else low, "high": None if np.isnan(high) else high}
                panel.results.append(result)
            if checked.findings.status[place].any():
                told, taken = checked.told(place), clock.iso(panel.time)
                panel.rules, panel.known_rules = (
                    [one for one in told[name] if any(cited["time"] == taken for cited in one["evidence"])]
                    for name in ("rules", "known_rules")
                )
            if panel.earlier and panel.known_rules:  # older results that arrive later must not lower it
                fired = {_cause(one): one for one in orjson.loads(panel.earlier.body)["rules"]}
                panel.rules += [fired[_cause(one)] for one in panel.known_rules if _cause(one) in fired]
                panel.known_rules = [one for one in panel.known_rules if _cause(one) not in fired]
            ruled = {cited["code"] for one in panel.rules for cited in one["evidence"]}
            flagged = (one for one in panel.results if _CRITICAL_FLAGS & set((one["flag"] or "").upper().split()))
            panel.rules += [_flagged(one) for one in flagged if one["code"] not in ruled]

    def _rank(self, ranker: Watched, histories: Histories, panels: list[_Panel], listed: Array) -> None:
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
                prediction |= {"level": level, "risk": prediction["probabilities"][classes[0]]}
                panel.prediction = min(filter(None, (panel.prediction, prediction)), key=_urgency)

    def _enter(self, round: Round, panel: _Panel, ranked_by: str) -> None:
        earlier, patient_id, prediction = panel.earlier, round.changes[panel.patient].patient_id, panel.prediction
        if not panel.results and not (earlier and earlier.reviewed):
            round.removed += [earlier.id] if earlier else []
            return
        outside = [
            f"{one['code']} {one['comparator'] or ''}{one['value']:g} {one['unit'] or ''}".rstrip() + remark
            for one in panel.results
            if (remark := _remark(one))
        ]
        level = "critical" if panel.rules else prediction["level"] if prediction else "unscored"
        if level == "low" and (panel.known_rules or not all(one["usable"] for one in panel.results)):
            level = "unscored"
        reasons = [one["text"] for one in (*panel.rules, *panel.known_rules)]
        reasons += [one["text"] for one in prediction["reasons"][:_REASONS]] if prediction else []
        reasons += outside if panel.results else ["the results that were reviewed have been retracted"]
        # What a reader would have seen. A new mapping, or a preliminary result made final, changes none of it.
        seen = sorted(f"{one['record']} {one['comparator']} {one['reported']['value']}" for one in panel.results)
        body = {
            "risk": prediction and prediction["risk"],
            "model": prediction and f"{prediction['model']}@{prediction['version']}",
            "reasons": [{"text": text} for text in reasons],
            "results": [{name: one[name] for name in _SHOWN} for one in panel.results],
            "rules": panel.rules,
            "known_rules": panel.known_rules,
            "cautions": prediction["cautions"] if prediction else [],
            "digest": hashlib.sha256(orjson.dumps(seen)).hexdigest()[:16],
        }
        urgency = prediction["risk"] if prediction and level != "unscored" else 1 - 1 / (1 + len(outside))
        ward = round.ward(panel.patient, round.now) or next(filter(None, (one["ward"] for one in panel.results)), None)
        revision, listed_at = 1, round.now
        if earlier:
            before = orjson.loads(earlier.body)
            newly_critical = {one["rule"] for one in panel.rules} - {one["rule"] for one in before["rules"]}
            revision = earlier.revision + bool(before["digest"] != body["digest"] or newly_critical)
            listed_at = earlier.listed_at if earlier.is_open or revision == earlier.revision else round.now
        round.entries.append(
            Entry(
                *(earlier.id if earlier else new_id(), patient_id, panel.time),
                ward=ward or round.ward(panel.patient, panel.time),
                level=level,
                rank=2 * LEVELS.index(level) + 1.0 - urgency,
                ranked_by=ranked_by,
                revision=revision,
                reviewed=0,
                listed_at=listed_at,
                body=orjson.dumps(body).decode(),
            )
        )

    def _alert(self, round: Round, panel: _Panel) -> None:
        change, causes = round.changes[panel.patient], {_cause(one): one for one in panel.rules}
        standing = [one for one in round.alerts.get(change.patient_id, ()) if not one.model and one.as_of == panel.time]
        known = set(map(_cause, panel.known_rules))
        for alert in standing:
            if not causes.pop(alert.cause, None) and alert.cause not in known:
                round.withdrawn[alert.id] = "its results were corrected or retracted"
        if (panel.time in change.alerting or standing) and self._site.interfaces.current().live.critical_alerts:
            ward = round.ward(panel.patient, round.now) or next(
                filter(None, (one["ward"] for one in panel.results)), None
            )
            round.raised += [
                new_alert(change.patient_id, ward, panel.time, cause, {"text": one["text"], "rule": one})
                for cause, one in causes.items()
            ]


def _urgency(prediction: dict[str, Any]) -> tuple[int, float]:
    return LEVELS.index(prediction["level"]), -prediction["risk"]


def _cause(finding: Finding) -> str:
    return " ".join([finding["rule"], *(str(cited["value"])[:40] for cited in finding["evidence"])])


def _remark(result: dict[str, Any]) -> str:
    if not result["usable"]:
        return ""
    low, high = (np.nan if result[name] is None else result[name] for name in ("low", "high"))
    return against_range(result["value"], low, high) if result["value"] < low or result["value"] > high else ""


def _flagged(result: dict[str, Any]) -> Finding:
    value = result["value"] if isinstance(result["value"], str) else f"{result['value']:g}"
    shown = f"{result['code']} {result['comparator'] or ''}{value[:80]} {result['unit'] or ''}".rstrip()
    cited = {"table": "labs", **{name: result[name] for name in ("code", "time", "value", "unit")}}
    text = f"{shown} is flagged {result['flag']} by the laboratory"
    return {"rule": result["code"], "status": "fired", "text": text, "comment": result["comment"], "evidence": [cited]}
