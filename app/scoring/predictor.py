"""Predictions as users get them: scored, explained, checked against the rules, and logged."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import orjson

from app.errors import NotFound, WardcastError
from app.intake.listing import Listing
from app.kernels import Array
from app.methods.contract import Explanation
from app.methods.model import EXAMPLES_A_PASS, Predictions
from app.methods.tirp.outlook import NO_OUTLOOK
from app.parallel import spread
from app.progress import SILENT, Progress
from app.registry import Served
from app.scoring.cautions import Cautions
from app.scoring.rules import CRITICAL_LABEL, Rules
from app.site import Site
from app.store.ids import new_id
from app.store.predictions import Logged
from app.store.records import TermFilter
from app.timeline import clock
from app.timeline.chart import evidence
from app.timeline.codebook import Codebook
from app.timeline.histories import Histories
from app.timeline.records import INTERVALS, LABS, Records, Term, blank_rows
from app.timeline.timelines import Timelines

Prediction = dict[str, Any]
RULED_TASK = "priority"
# Every prediction of a task has the same fields, whatever its status.
_UNEXPLAINED: dict[str, dict[str, Any]] = {
    "completion": NO_OUTLOOK,
    "priority": {"votes": {}},
    "lab-trend": {"trends": {}},
}


@dataclass(frozen=True)
class Question:
    """About a stored patient or, with `history`, about records that are not stored."""

    task: str
    model: str
    patient_id: str | None
    as_of: int
    asked_by: str
    history: Records | None = None


class _Asked(NamedTuple):
    place: int
    question: Question


class Predictor:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._rules = Rules(site.catalogue)
        self._cautions = lru_cache(maxsize=32)(Cautions)

    def model_for(self, task: str, reference: str) -> Served:
        served = self._site.registry.get(reference)
        if served.manifest.task != task:
            raise NotFound(f"'{served.manifest.name}' is a model for {served.manifest.task}, not for this task.")
        return served

    def answer(self, questions: Sequence[Question]) -> list[str | Exception]:
        """JSON for each question, or what went wrong with it. Those about one model are scored together."""
        groups: dict[tuple[str, str, int], list[_Asked]] = {}
        for place, question in enumerate(questions):
            key = question.task, question.model, -1 if question.history is None else place
            groups.setdefault(key, []).append(_Asked(place, question))
        answers: dict[int, Logged | Exception] = {}
        with self._site.store.database.connect():
            for group in groups.values():
                answers |= self._answer_group(group)
            self._site.store.predictions.append([answer for answer in answers.values() if isinstance(answer, Logged)])
        return [found.body if isinstance(found := answers[place], Logged) else found for place in range(len(questions))]

    def _answer_group(self, group: list[_Asked]) -> dict[int, Logged | Exception]:
        first = group[0].question
        try:
            served = self.model_for(first.task, first.model)
            patients = {name: place for place, name in enumerate(dict.fromkeys(q.patient_id or "" for _, q in group))}
            if first.history is None:
                until = max(question.as_of for _, question in group)
                timelines = self._site.store.records.read(list(patients), *self._needs(served, True), until)
            else:
                timelines = Timelines.unstored(first.history, self._site.catalogue, clock.now())
            patient = np.array([patients[question.patient_id or ""] for _, question in group])
            predictions = self.predict(served, timelines, patient, np.array([q.as_of for _, q in group]), explain=True)
        except Exception as error:
            if len(group) == 1 or (isinstance(error, WardcastError) and error.status != 413):
                return {place: error for place, _ in group}
            return {asked.place: self._answer_group([asked])[asked.place] for asked in group}  # one must not fail all
        return {
            place: NotFound("There is no patient with that id.")
            if question.patient_id in timelines.unknown
            else logged(prediction | {"patient_id": question.patient_id}, question.as_of, question.asked_by)
            for (place, question), prediction in zip(group, predictions, strict=True)
        }

    def batch(
        self, served: Served, examples: Listing, asked_by: str, explain: bool, progress: Progress = SILENT
    ) -> Iterator[tuple[Array, list[Prediction]]]:
        """Logged predictions in parts, each with its rows in `examples`. An unknown patient has no history."""
        begun: deque[tuple[Array, Histories]] = deque()

        def passes() -> Iterator[Histories]:
            for rows, histories in self._passes(served, examples, explain, progress):
                begun.append((rows, histories))
                yield histories

        for found in spread(partial(served.model.predict, explain=explain), passes(), here=explain):
            rows, histories = begun.popleft()
            predictions = self._told(served, histories, found, explain, ruled=True)
            moments = zip(predictions, histories.as_of.tolist(), strict=True)
            self._site.store.predictions.append([logged(one, when, asked_by) for one, when in moments])
            yield rows, predictions

    def _passes(
        self, served: Served, examples: Listing, explain: bool, progress: Progress
    ) -> Iterator[tuple[Array, Histories]]:
        (patient_ids, patient), as_of = examples.numbered(), np.array(examples.as_of, "i8")
        order = np.lexsort((as_of, patient))
        (terms, with_text), until, in_order = self._needs(served, explain), int(as_of.max(initial=0)), patient[order]
        for first, timelines in self._site.store.records.scan(
            patient_ids, terms, progress.part(0, 1, "scoring"), with_text, until
        ):
            begin, stop = in_order.searchsorted([first, first + len(timelines.patient_ids)])
            for start in range(begin, stop, EXAMPLES_A_PASS):
                rows = order[start : min(start + EXAMPLES_A_PASS, stop)]
                yield rows, Histories(timelines, patient[rows] - first, as_of[rows], zone=self._site.zone)

    def warm(self, served: Served) -> None:
        """Compile or load every kernel that the model uses, by scoring one record of each of its inputs."""
        vocabulary = served.model.vocabulary
        terms = [Term(LABS, code, unit=unit) for code, unit in vocabulary.labs]
        terms += [Term(INTERVALS, code, kind) for kind, code in vocabulary.intervals]
        rows = blank_rows(len(terms))
        rows["term"], rows["value"], rows["time"] = (np.arange(len(terms)), 1.0, np.arange(len(terms)) % 3 * clock.HOUR)
        timelines = Timelines.unstored(Records([""], terms, rows), self._site.catalogue, 0)
        self.predict(served, timelines, np.array([0]), np.array([2 * clock.HOUR]), explain=True)

    def predict(
        self, served: Served, timelines: Timelines, patient: Array, as_of: Array, explain: bool, ruled: bool = True
    ) -> list[Prediction]:
        """Unless `ruled`, the label is the model's own, for a caller that applies the rules itself."""
        histories = Histories(timelines, patient, as_of, zone=self._site.zone)
        return self._told(served, histories, served.model.predict(histories, explain), explain, ruled)

    def _told(
        self, served: Served, histories: Histories, found: Predictions, explain: bool, ruled: bool
    ) -> list[Prediction]:
        manifest, classes, batch_id = served.manifest, served.model.classes, new_id()
        timelines, patient, as_of = histories.timelines, histories.patient, histories.as_of
        times = {when: clock.iso(when) for when in set(as_of.tolist())}
        columns = (patient, as_of, found.usable, found.label, found.probabilities)
        predictions: list[Prediction] = [
            {
                "id": f"{batch_id}{place:04x}",
                "model": manifest.name,
                "version": manifest.version,
                "patient_id": timelines.patient_ids[who],
                "as_of": times[when],
                "status": "scored" if usable else "insufficient_history",
                "label": classes[label] if usable else None,
                "probabilities": dict(zip(classes, shares, strict=True)) if usable else None,
            }
            for place, (who, when, usable, label, shares) in enumerate(zip(*(c.tolist() for c in columns), strict=True))
        ]
        cautions = self._cautions(served).of(histories) if explain else []
        for example, explanation in enumerate(found.explanations):
            own = explanation if found.usable[example] else Explanation([], _UNEXPLAINED.get(manifest.task, {}))
            predictions[example] |= _with_evidence(own, timelines, int(as_of[example]))
            predictions[example]["cautions"] = cautions[example]
        if ruled and manifest.task == RULED_TASK:
            checked = self._rules.check(histories)
            for example in np.flatnonzero(checked.critical).tolist():
                predictions[example]["label"] = CRITICAL_LABEL if CRITICAL_LABEL in classes else classes[0]
            for example in range(len(predictions)) if explain else np.flatnonzero(checked.critical).tolist():
                predictions[example] |= checked.told(example)
        return predictions

    def _needs(self, served: Served, explain: bool) -> tuple[TermFilter, bool]:
        """Which terms to read, and whether with their text."""
        ruled = served.manifest.task == RULED_TASK
        return partial(self._terms, served, ruled), ruled and explain

    def _terms(self, served: Served, ruled: bool, codebook: Codebook) -> Array:
        read = codebook.is_fact | self._cautions(served).terms(codebook).any(axis=0)
        return read | (self._rules.vocabulary.numbers(codebook) >= 0) if ruled else read


def _with_evidence(explanation: Explanation, timelines: Timelines, as_of: int) -> dict[str, Any]:
    reasons = [{"text": one.text, "weight": round(one.weight, 6), "rows": one.rows} for one in explanation.reasons]
    cited: list[dict[str, Any]] = [*reasons, *explanation.extras.get("patterns", ())]
    rows = list({row for item in cited for row in item["rows"]})
    records = dict(zip(rows, evidence(timelines, rows, as_of), strict=True))
    for item in cited:
        item["evidence"] = [records[row] for row in item.pop("rows")]
    return {"score": None, "base": None, "reasons": reasons, **explanation.extras}


def logged(prediction: Prediction, as_of: int, asked_by: str) -> Logged:
    fields = (prediction[name] for name in ("model", "version", "patient_id"))
    return Logged(prediction["id"], clock.now(), asked_by, *fields, as_of, orjson.dumps(prediction).decode())  # type: ignore[call-arg]
