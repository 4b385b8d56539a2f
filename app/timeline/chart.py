"""Timeline rows as JSON, in the field names of the tables."""

from collections.abc import Sequence
from math import isnan
from typing import Any

import numpy as np

from app.kernels import Array
from app.timeline.clock import iso
from app.timeline.records import COMPARATORS, INTERVALS, LABS, PATIENTS, SEXES, take_rows
from app.timeline.timelines import Timelines


def evidence(timelines: Timelines, rows: Sequence[int] | Array, as_of: int) -> list[dict[str, Any]]:
    """Enough of each record to find it in the chart."""
    found = []
    for row in take_rows(timelines.rows, np.asarray(rows, "i8")).tolist():
        _, _, _, term, time, end, _, _, value, _, _, comparator, _ = row
        table, kind, code, unit, *_ = timelines.codebook.meanings[term]
        if table == INTERVALS:
            entry = {"kind": kind, "code": code, "start": iso(time), "end": iso(end) if end <= as_of else None}
        elif table == PATIENTS:
            entry = {code: SEXES[int(value)] if code == "sex" else iso(time)[:10]}
        else:
            entry = {"code": code, "time": iso(time), "value": value, "unit": unit or None}
            if comparator:
                entry["comparator"] = COMPARATORS[comparator]
        found.append({"table": table, **entry})
    return found


def chart(timelines: Timelines, patient: int, as_of: int) -> dict[str, Any]:
    """All that was known of a patient, including values that no model sees."""
    codebook, every_row = timelines.codebook, np.ones(len(timelines.rows), bool)
    facts, records = (
        timelines.visible(terms, np.array([patient]), np.array([as_of]), among=every_row)[0]
        for terms in (codebook.is_fact, ~codebook.is_fact)
    )
    known = {codebook.terms[row["term"]].code: row for row in timelines.rows[facts]}
    person = {
        "patient_id": timelines.patient_ids[patient],
        "sex": SEXES[int(known["sex"]["value"])] if "sex" in known else None,
        "birth_date": iso(known["birth_date"]["time"])[:10] if "birth_date" in known else None,
        "death_time": iso(known["death_time"]["time"]) if "death_time" in known else None,
    }
    records = records[timelines.rows["time"][records].argsort(kind="stable")]
    tables: dict[str, list[dict[str, Any]]] = {LABS: [], INTERVALS: []}
    for entry in in_full(timelines, records, as_of):
        tables[entry.pop("table")].append({"patient_id": person["patient_id"], **entry})
    return {"as_of": iso(as_of), "patient": person, **tables}


def in_full(timelines: Timelines, rows: Array, as_of: int) -> list[dict[str, Any]]:
    return [entry | _details(timelines, row) for row, entry in zip(rows, evidence(timelines, rows, as_of), strict=True)]


def _details(timelines: Timelines, index: int) -> dict[str, Any]:
    assert timelines.reported
    row, texts = timelines.rows[index], timelines.reported.texts
    term = timelines.codebook.terms[row["term"]]

    def text(name: str) -> str | None:
        return texts[name][index] if name in texts else None

    def number(value: float) -> float | None:
        return None if isnan(value) else float(value)

    shared = {
        "status": text("status"),
        "id": text("id"),
        "known_at": iso(row["known_at"]),
        "record": int(row["record"]),
    }
    if term.table == INTERVALS:
        return {"route": term.route or None, "dose": text("dose"), "ward": text("ward"), **shared}
    usable = bool(timelines.usable[index])
    reported = timelines.reported.rows[index]
    as_sent = {"code": term.code, "value": text("text") or number(reported["value"]), "unit": term.unit or None}
    if spelled := text("range_text"):
        as_sent["range"] = spelled
    details = {
        "comparator": COMPARATORS[row["comparator"]] or None,
        "low": number(row["low"]),
        "high": number(row["high"]),
        "specimen": term.specimen or None,
        **{name: text(name) for name in ("flag", "comment", "ward")},
        **shared,
        "usable": usable,
        "reported": as_sent,
    }
    if not usable:
        details |= {"value": as_sent["value"], "unit": as_sent["unit"]}
        details |= {"low": number(reported["low"]), "high": number(reported["high"])}
    return details


def side_of(value: float, low: float | None, high: float | None, comparator: str | None = "") -> str:
    """`low`, `high` or empty. "<60" is below a range that begins at 60, and "<500" is above none."""
    sign = comparator or ""
    if low is not None and ">" not in sign and (value < low or (value == low and sign == "<")):
        return "low"
    return "high" if high is not None and "<" not in sign and (value > high or (value == high and sign == ">")) else ""


def against_range(value: float, low: float, high: float, comparator: str | None = "") -> str:
    if side := side_of(value, low, high, comparator):
        return f" (below {low:g})" if side == "low" else f" (above {high:g})"
    return " (in range)" if not comparator and (low <= value or value <= high) else ""
