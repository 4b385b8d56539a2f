"""A synthetic hospital. No real patient is behind any of it.

Three effects are planted, each under noise:
- vancomycin injures the kidneys more often when furosemide overlaps it;
- a fever that a fast pulse joins often ends in hypotension;
- a frail patient's U&E drifts, and they tend to come back as an emergency.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from app.intake.cells import Micros, Style
from app.intake.tables import parse_tables
from app.kernels import Array
from app.timeline.clock import HOUR, YEAR
from app.timeline.records import INTERVALS, LABS, PATIENTS, Records

_PERIOD_HOURS = 365 * 24
_PATIENTS_A_BATCH = 250
WARDS = ("Acute Medicine", "Renal", "Surgery")
_OTHER_DRUGS = ("paracetamol", "omeprazole", "enoxaparin", "ramipril", "amoxicillin", "metformin", "atorvastatin")
# Per test: unit, usual value, noise, and how far it drifts in a stay for each unit of frailty.
_PANEL = {
    "sodium": ("mmol/L", 139, 1.8, -3.0),
    "potassium": ("mmol/L", 4.2, 0.25, 0.3),
    "urea": ("mmol/L", 6.0, 0.7, 1.6),
    "creatinine": ("umol/L", 82, 4.0, 3.0),
    "bicarbonate": ("mmol/L", 25, 1.4, -1.8),
}


def hospital(patient_ids: list[str], now: int, seed: int = 0) -> Iterator[Records]:
    """The last fiftieth of the patients are still on the ward at `now`."""
    for first in range(0, len(patient_ids), _PATIENTS_A_BATCH):
        tables: dict[str, list[dict[str, Any]]] = {PATIENTS: [], LABS: [], INTERVALS: []}
        for number in range(first, min(first + _PATIENTS_A_BATCH, len(patient_ids))):
            rng = np.random.default_rng([seed, number])
            hours_ago = (
                rng.integers(48, 72) if number >= 0.98 * len(patient_ids) - 1 else rng.integers(900, _PERIOD_HOURS)
            )
            _Stay(patient_ids[number], now // HOUR * HOUR - int(hours_ago) * HOUR, now, rng, tables).live()
        yield parse_tables(tables, Style()).records


class _Stay:
    """Times are hours since admission; what would lie after `now` is not written."""

    def __init__(
        self,
        patient_id: str,
        admitted: int,
        now: int,
        rng: np.random.Generator,
        tables: dict[str, list[dict[str, Any]]],
    ) -> None:
        self._id, self._admitted, self._now, self._rng, self._tables = patient_id, admitted, now, rng, tables
        self._length = int(rng.integers(96, 170))
        self._age = rng.uniform(25, 92)
        self._frailty = rng.normal((self._age - 60) / 50, 0.9)

    def live(self) -> None:
        rng = self._rng
        born, sex = Micros(self._admitted - int(self._age * YEAR)), ("female", "male")[rng.integers(2)]
        self._tables[PATIENTS].append({"patient_id": self._id, "sex": sex, "birth_date": born})
        self._interval("encounter", "ward", 0, self._length, ward=WARDS[self._length % len(WARDS)])
        for drug in rng.choice(_OTHER_DRUGS, rng.integers(1, 5), replace=False):
            self._interval(
                "medication", str(drug), start := rng.integers(1, 48), min(start + rng.integers(12, 96), self._length)
            )
        self._panel(self._kidney_injury())
        self._vital_signs()
        urgency = self._frailty + rng.normal(0, 0.6)
        visit = "emergency" if urgency > 1.1 else "inpatient" if urgency > 0.4 else "outpatient"
        self._interval("encounter", visit, start := self._length + rng.integers(48, 600), start + 4)

    def _kidney_injury(self) -> float:
        """The hour at which creatinine starts to climb, if ever."""
        rng = self._rng
        start, diuretic = int(rng.integers(26, 46)), rng.random() < 0.45
        diuretic_end = int(rng.integers(14, 100))
        if diuretic:
            self._interval("medication", "furosemide", rng.integers(2, 12), min(diuretic_end, self._length), "IV")
        if rng.random() < 0.45:
            return rng.uniform(24, 72) if rng.random() < 0.03 else np.inf
        self._interval("medication", "vancomycin", start, min(start + rng.integers(48, 96), self._length), "IV")
        risk = 0.65 if diuretic and diuretic_end > start else 0.08
        return start + rng.uniform(2, 16) if rng.random() < risk + 0.04 * self._frailty else np.inf

    def _panel(self, injured_at: float) -> None:
        hours = np.arange(1, self._length, 22) + self._rng.integers(0, 3)
        injury = np.clip((hours - injured_at) / 40, 0, 1.2)
        for code, (unit, usual, noise, drift) in _PANEL.items():
            values = usual + noise * (self._rng.normal() + self._rng.normal(size=len(hours)))
            values += drift * self._frailty * (0.3 + hours / self._length)
            values *= 1 + injury * {"creatinine": 1.1, "urea": 0.9, "potassium": 0.2}.get(code, 0)
            self._results(code, unit, hours, np.maximum(values, 0.5))

    def _vital_signs(self) -> None:
        rng, hours = self._rng, np.arange(2, self._length, 2)
        fever = rng.integers(8, self._length - 40) if rng.random() < 0.55 else np.inf
        pulse = fever + rng.integers(2, 8) if rng.random() < 0.65 else np.inf
        falls = pulse + 2 + round(rng.gamma(4, 1.5)) if rng.random() < 0.7 else np.inf
        if rng.random() < 0.03:
            falls = rng.integers(8, self._length - 8)
        if falls < self._length:
            self._interval("outcome", "hypotension", falls, falls)
        # An episode that leads nowhere also settles sooner.
        calm = min(falls + 10, self._length) if falls < np.inf else min(fever + rng.integers(6, 16), self._length)
        for code, unit, usual, noise, shift, start in (
            ("temperature", "Cel", 36.9, 0.3, 1.9, fever),
            ("heart_rate", "/min", 78, 7, 38, pulse),
            ("map", "mm[Hg]", 85, 6, -28, falls),
        ):
            self._results(
                code, unit, hours, rng.normal(usual, noise, len(hours)) + shift * ((hours >= start) & (hours < calm))
            )

    def _at(self, hour: float) -> Micros | None:
        when = self._admitted + int(hour) * HOUR
        return Micros(when) if when <= self._now else None

    def _interval(
        self, kind: str, code: str, start: Any, end: Any, route: str | None = None, ward: str | None = None
    ) -> None:
        if began := self._at(start):
            row = {"kind": kind, "code": code, "start": began, "end": self._at(end), "route": route, "ward": ward}
            self._tables[INTERVALS].append({"patient_id": self._id, **row})

    def _results(self, code: str, unit: str, hours: Array, values: Array) -> None:
        self._tables[LABS] += [
            {"patient_id": self._id, "code": code, "time": time, "value": value, "unit": unit}
            for time, value in zip(map(self._at, hours.tolist()), values.round(1).tolist(), strict=True)
            if time
        ]
