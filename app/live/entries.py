"""A judged panel as a worklist entry: its level, its rank, its reasons, and whether it is to be read again."""

import hashlib
from typing import Any, Literal, get_args

import numpy as np
import orjson

from app.live.panels import Panel, spoken_result
from app.live.rounds import Round
from app.store.ids import new_id
from app.store.worklist import Entry
from app.timeline.chart import against_range, side_of

# Results that no model has read come before those that one has called low.
Level = Literal["critical", "high", "medium", "unscored", "low"]
LEVELS: tuple[str, ...] = get_args(Level)
_SHOWN = (
    "code",
    "value",
    "comparator",
    "unit",
    "low",
    "high",
    "flag",
    "status",
    "comment",
    "usable",
    "record",
    "trend",
)
_REASONS = 3
_NORMAL = ("", "N", "NORMAL", "NEG", "ND", "NR")


def enter(round: Round, panel: Panel, ranked_by: str) -> None:
    earlier, patient_id, prediction = panel.earlier, round.changes[panel.patient].patient_id, panel.prediction
    if not panel.results and not (earlier and earlier.reviewed):
        round.removed += [earlier.id] if earlier else []
        return
    outside = list(filter(None, map(_remark, panel.results)))
    level = "critical" if panel.rules else prediction["level"] if prediction else "unscored"
    level = "unscored" if level == "low" and panel.known_rules else level
    learned = [one["text"] for one in prediction["reasons"][:_REASONS]] if prediction and level != "unscored" else []
    reasons = [one["text"] for one in (*panel.rules, *panel.known_rules)]
    reasons += outside + learned if level == "low" else learned + outside
    reasons += [] if panel.results else ["the results that were reviewed have been retracted"]
    # What a reader would have seen. A new mapping, or a preliminary result made final, changes none of it.
    seen = sorted(
        f"{one['record']} {one['comparator']} {one['reported']['value']} {one['term'].sent or one['term']}"
        for one in panel.results
    )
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
    revision, listed_at = 1, round.now
    if earlier:
        before = orjson.loads(earlier.body)
        newly_critical = {one["rule"] for one in panel.rules} - {one["rule"] for one in before["rules"]}
        revision = earlier.revision + bool(before["digest"] != body["digest"] or newly_critical)
        listed_at = earlier.listed_at if earlier.is_open or revision == earlier.revision else round.now
    round.entries.append(
        Entry(
            *(earlier.id if earlier else new_id(), patient_id, panel.time),
            ward=panel.ward(round),
            level=level,
            rank=2 * LEVELS.index(level) + 1.0 - urgency,
            ranked_by=ranked_by,
            revision=revision,
            reviewed=0,
            listed_at=listed_at,
            body=orjson.dumps(body).decode(),
        )
    )


def is_notable(result: dict[str, Any]) -> bool:
    return not result["usable"] or bool(_remark(result))


def _remark(result: dict[str, Any]) -> str:
    """For a result that is out of range, flagged, or a number that could not be read."""
    value, flag = result["value"], (result["flag"] or "").upper()
    if isinstance(value, str):
        numeric = result["unit"] or value.lstrip("<>= ")[:1].isdigit()
        remark = f" (flagged {result['flag']})" if flag not in _NORMAL else " (not read as a number)" if numeric else ""
    elif not result["usable"]:
        remark = " (its unit is not known, so no rule reads it)"
    else:
        low, high = (np.nan if result[name] is None else result[name] for name in ("low", "high"))
        remark = side_of(value, low, high, result["comparator"]) and against_range(
            value, low, high, result["comparator"]
        )
        remark = remark or (f" (flagged {result['flag']})" if flag not in _NORMAL else "")
    return remark and spoken_result(result) + remark
