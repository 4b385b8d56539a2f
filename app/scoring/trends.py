"""A stored patient's level, trend and forecast for one test. It needs no model."""

from typing import Any

import numpy as np

from app.errors import Fault, InvalidInput, NotFound
from app.methods.trinf.forecast import forecast
from app.site import Site
from app.timeline.catalogue import Meaning, folded
from app.timeline.chart import evidence
from app.timeline.clock import DAY, iso
from app.timeline.histories import Histories
from app.timeline.records import LABS


def trend_of(site: Site, patient_id: str, code: str, as_of: int, at: int | None, coverage: float) -> dict[str, Any]:
    if at is not None and at < as_of:
        raise InvalidInput.at(Fault("at", "must not be before `as_of`"))
    code = site.catalogue.code(code)

    def wanted(meaning: Meaning) -> bool:
        return meaning.table == LABS and folded(meaning.code) == folded(code)

    timelines = site.store.records.read([patient_id], lambda codebook: codebook.where(wanted), until=as_of)
    if timelines.unknown:
        raise NotFound("There is no patient with that id.")
    site.store.audit.note("read a trend", [patient_id])
    histories = Histories(timelines, np.array([0]), np.array([as_of])).reading(wanted)
    asked = {"patient_id": patient_id, "code": code, "as_of": iso(as_of)}
    if not histories.vocabulary.labs:
        return (
            asked
            | {"status": "insufficient_history", "results": 0}
            | dict.fromkeys(("unit", "last", "level", "trend_per_day", "forecast"))
        )
    labs = histories.labs()
    test = site.catalogue.tests.get(code)  # only the catalogue can say that a test is never negative
    found = forecast(
        labs.time, labs.value, at, coverage, as_of, 0 if test and test.range and test.range[0] > 0 else -np.inf
    )
    return asked | {
        "status": "scored",
        "results": found.visits,
        "unit": histories.vocabulary.labs[0][1] or None,
        "last": evidence(timelines, labs.row[-1:], as_of)[0],
        "level": found.level,
        "trend_per_day": None if found.trend is None else found.trend * DAY,
        "forecast": {
            "at": iso(found.at),
            "value": found.value,
            "low": found.low,
            "high": found.high,
            "coverage": coverage,
        },
    }
