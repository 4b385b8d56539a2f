"""What the reader of a prediction should know before trusting it. A caution changes no score."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from app.kernels import Array
from app.registry import Served
from app.timeline.catalogue import folded
from app.timeline.clock import DAY, spoken_duration, spoken_time
from app.timeline.codebook import Codebook
from app.timeline.events import event_periods, event_terms
from app.timeline.histories import Histories
from app.timeline.selectors import Event

STALE_AFTER = 90 * DAY


class Cautions:
    def __init__(self, served: Served) -> None:
        event = served.manifest.spec["cohort"].get("event")
        self._event, self._model = Event.parse(event) if event else None, served.model
        self._terms: WeakKeyDictionary[Codebook, Array] = WeakKeyDictionary()

    def terms(self, codebook: Codebook) -> Array:
        """Two masks: the model's inputs in whatever unit, and the terms of its event."""
        if codebook not in self._terms:
            tests = frozenset(folded(code) for code, _ in self._model.vocabulary.labs)
            inputs = codebook.where(lambda meaning: codebook.catalogue.test_key(meaning.code) in tests, tests)
            inputs = (inputs & codebook.is_lab) | (self._model.vocabulary.numbers(codebook) >= 0)
            event = event_terms(self._event, codebook, strict=False) if self._event else np.zeros_like(inputs)
            self._terms[codebook] = np.stack([inputs, event])
        return self._terms[codebook]

    def of(self, histories: Histories) -> list[list[dict[str, Any]]]:
        """Per example."""
        timelines, found = histories.timelines, [list[dict[str, Any]]() for _ in range(len(histories))]
        inputs, event = self.terms(timelines.codebook)
        if self._event and timelines.has_visible(event, histories.patient, histories.as_of).any():
            periods = event_periods(self._event, event, timelines, histories.patient, histories.as_of)
            text = f"the chart already shows {self._event.names[0]}; the model learned only from patients without it"
            for example in np.flatnonzero(periods.around(np.arange(len(found)), histories.as_of)[0]).tolist():
                found[example].append({"kind": "already_has_event", "text": text})

        everything = np.ones(len(timelines.rows), bool)
        rows, offsets = timelines.visible(inputs, histories.patient, histories.as_of, self._model.lookback, everything)
        term, time, end = (timelines.rows[name][rows] for name in ("term", "time", "end"))
        read = timelines.usable[rows] & (self._model.vocabulary.numbers(timelines.codebook)[term] >= 0)
        for example, as_of in enumerate(histories.as_of.tolist()):
            own = slice(offsets[example], offsets[example + 1])
            if not read[own].all():
                found[example] += _unread(histories, term[own], time[own], read[own])
            if read[own].any() and (age := as_of - end[own][read[own]].max()) > STALE_AFTER:
                text = f"the newest record that the model reads is {spoken_duration(age)} old"
                found[example].append({"kind": "stale", "text": text})
        return found


def _unread(histories: Histories, term: Array, time: Array, read: Array) -> list[dict[str, Any]]:
    """For each test whose newest result is text, or in a unit that the model cannot read."""
    codebook = histories.timelines.codebook
    newest: dict[str, tuple[int, bool]] = {}
    for own, when, seen in zip(term.tolist(), time.tolist(), read.tolist(), strict=True):
        test = codebook.catalogue.test_key(codebook.meanings[own].code)
        newest[test] = max(newest.get(test, (when, not seen)), (when, not seen))
    return [
        {"kind": "unread_result", "text": f"the newest {test}, of {spoken_time(when, histories.zone)}, was not usable"}
        for test, (when, unread) in sorted(newest.items())
        if unread
    ]
