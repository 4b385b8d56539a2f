"""What a card says of the model itself: which it is, what it is asked, and how it labels."""

from typing import Any

from pydantic import TypeAdapter

from app.cards.card import Card
from app.cards.findings import finding
from app.methods.labelling import DEFAULT_RECALL
from app.registry.files import ARRAYS, Manifest
from app.timeline.clock import Delay, micros, spoken_duration
from app.timeline.selectors import Event


def headed(manifest: Manifest, card: Card) -> Card:
    synthetic = [finding("synthetic", "It was trained on synthetic patients, and says nothing of real ones.")]
    return {
        "model": manifest.name,
        "version": manifest.version,
        "task": manifest.task,
        "method": manifest.method,
        "trained_at": manifest.created_at,
        "evaluated_at": None,
        "checksum": manifest.checksums[ARRAYS],
        "question": _question(manifest.spec["cohort"], manifest.classes),
        "labelling": _labelling(manifest, card),
        **card,
        "findings": synthetic * manifest.synthetic + card["findings"],
        "spec": manifest.spec,
    }


def _spoken(duration: str) -> str:
    return spoken_duration(micros(TypeAdapter(Delay).validate_python(duration)))


def _question(cohort: dict[str, Any], classes: list[str]) -> str:
    if cohort["kind"] == "case-control":
        return (
            f"Will the patient be coded with {' or '.join(cohort['case'])}, or with {' or '.join(cohort['control'])}?"
        )
    if cohort["kind"] == "outcome-levels":
        levels = [f"{' or '.join(codes)} ({level})" for level, codes in cohort["levels"].items()]
        return f"Will the next encounter be {', '.join(levels[:-1])} or {levels[-1]}?"
    if cohort["kind"] != "event":
        return f"Which label will the patient have: {', '.join(classes[:-1])} or {classes[-1]}?"
    asked = [f"every {_spoken(cohort['every']).removeprefix('1 ')}"] if "every" in cohort else []
    if "index" in cohort:
        asked.append(f"{'from' if asked else 'at'} the start of {' or '.join(cohort['index']['first'])}")
    question = f"Will {Event.parse(cohort['event']).names[0]} begin within {_spoken(cohort['horizon'])}?"
    return f"{question} It is asked {' '.join(asked)}." if asked else question


def _labelling(manifest: Manifest, card: Card) -> str:
    spec, label = manifest.spec, card["warns_of"]
    if not label:
        return "The likeliest label is given."
    if card["threshold"] is None:
        text = "The tests' votes give the label."
    else:
        if "alert_rate" in spec:
            aim = f"to label {100 * spec['alert_rate']:g}% of examples"
        elif "recall" in spec:
            aim = f"for a recall of {100 * spec['recall']:g}%"
        else:
            aim = f"to recall {DEFAULT_RECALL:.0%} or more and label as many examples as have it; it is never above 0.5"
        chosen = "The spec sets that." if "threshold" in spec else f"That was chosen on validation patients, {aim}."
        text = f"“{label}” is given from a probability of {card['threshold']:.3g}. {chosen}"
    ruled = " In use, a critical result raises the label whatever the model says; those are not counted here."
    return text + ruled * (manifest.task == "priority")
