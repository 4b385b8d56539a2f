"""What each type of resource says, as records."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ValidationError

from app.errors import InvalidInput
from app.intake.draft import DIAGNOSIS, EMERGENCY, INPATIENT, MEDICATION, OUTPATIENT, Draft, Refusal, shortened
from app.intake.fhir import models
from app.intake.fhir.models import Dosage, Measured, Reference, Resource
from app.intake.fhir.times import span
from app.intake.quantities import quantity, reference_range
from app.intake.senders import Coding
from app.timeline.clock import DAY, FOREVER, HOUR, UNSET
from app.timeline.records import COMPARATORS, CORRECTED, ENCOUNTER, INTERVALS, LABS, PRELIMINARY, Record, Term

Model = TypeVar("Model", bound=Resource)
ADVERSE_EVENT = "adverse_event"
ENDED = UNSET  # an end that has come, at a time that the resource does not give
_STATUSES = {"preliminary": PRELIMINARY, "amended": CORRECTED, "corrected": CORRECTED}
_CLASSES = dict.fromkeys(("IMP", "ACUTE", "NONAC", "OBSENC", "SS"), INPATIENT) | {"EMER": EMERGENCY}
_CLASSES |= dict.fromkeys(("AMB", "HH", "VR", "FLD"), OUTPATIENT)
_MIXTURE_DEPTH = 2
_UNITS = {"h": HOUR, "d": DAY, "wk": 7 * DAY, "mo": 30 * DAY, "hours": HOUR, "days": DAY, "weeks": 7 * DAY}


def parsed(model: type[Model], content: Any, place: str) -> Model:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        faults = InvalidInput.from_pydantic(error.errors(), place).faults
        raise Refusal("required" if "required" in faults[0].cause else "value", *faults[0]) from None


def _person(named: Reference) -> str | None:
    return found[0] if (found := re.search(r"\b(Patient|RelatedPerson)/[^/]+", named.reference)) else None


@dataclass
class Reader:
    """Reads one resource. `find` gives the content of what a reference names, or None."""

    draft: Draft
    resource: Resource
    patient_id: str
    id: str
    find: Callable[[str, Reference], dict[str, Any] | None]
    code_systems: Sequence[str] = ()

    def records(self) -> list[Record]:
        match resource := self.resource:
            case models.Observation():
                return self._observation(resource)
            case models.Encounter():
                return self._encounter(resource)
            case models.Condition():
                return self._condition(resource)
            case models.AdverseEvent() if resource.actuality == "actual":
                start = self._start("date", resource.date, resource.detected, resource.recordedDate)
                term = self._term("event", ADVERSE_EVENT, resource.event.codes)
                return [self._interval(term, start, start, self._known("recordedDate", resource.recordedDate))]
            case models.MedicationRequest():
                return self._request(resource)
            case models.MedicationAdministration() if resource.status not in ("not-done", "entered-in-error"):
                start = self._start("effective", resource.effectiveDateTime, resource.effectivePeriod.start)
                ongoing = resource.status == "in-progress"
                end = self._end("effectivePeriod.end", resource.effectivePeriod.end, ongoing)
                return self._drugs(resource, [resource.dosage], start, end, UNSET, "administration")
            case models.MedicationStatement() if resource.status not in ("not-taken", "intended", "entered-in-error"):
                period, asserted = resource.effectivePeriod, resource.dateAsserted
                start = self._start("effective", resource.effectiveDateTime, period.start, asserted)
                end = self._end("effectivePeriod.end", period.end, resource.status == "active")
                return self._drugs(
                    resource, resource.dosage, start, end, self._known("dateAsserted", asserted), "statement"
                )
        return []

    def _observation(self, found: models.Observation) -> list[Record]:
        if found.status in ("registered", "cancelled", "entered-in-error"):
            return []
        if any(_person(one) not in (None, _person(found.subject)) for one in found.focus):
            return []  # it is of a fetus, a donor or a relative
        parts = [(part, read) for part in (found, *found.component) if (read := _value(part))]
        if not parts and found.interpretation:  # such as a culture that is flagged, with a note
            parts = [(found, (None, 0, "", found.interpretation[0].words or "no value"))]
        if not parts:
            return []
        times = found.effectiveDateTime, found.effectiveInstant, found.effectivePeriod.start, found.effectivePeriod.end
        written = next(filter(None, (*times, *found.effectiveTiming.event, found.issued)), "")
        if 0 < len(written) < len("2026-03-31"):
            raise Refusal("value", self._place("effective"), "needs at least the day")
        time, known_at = self._start("effective", written), self._known("issued", found.issued)
        sample = self._referred(models.Specimen, found.specimen, "specimen")
        specimen = (sample.type.words if sample else found.specimen.display if found.specimen else "")[:200]
        comment, records = shortened("\n".join(note.text for note in found.note)), {}
        for place, (part, (value, comparator, unit, text)) in enumerate(parts):
            term = self._term("code", LABS, part.code.codes, unit, specimen=specimen)
            id = self.id if part is found else f"{self.id}|{part.code.codes[0].code[:80]}"
            id = f"{id}|{place}" if id in records else id
            low, high, spelled = _normal_range(part, unit)
            verdicts = part.interpretation or found.interpretation
            flag = " ".join(dict.fromkeys(code.code for concept in verdicts for code in concept.codes))
            records[id] = Record(
                *(self.patient_id, term, time, FOREVER, known_at, value, low, high, comparator),
                id=id,
                text=shortened(text),
                flag=shortened(flag),
                comment=comment,
                status=_STATUSES.get(found.status),
                range_text=shortened(spelled),
            )
        return list(records.values())

    def _encounter(self, found: models.Encounter) -> list[Record]:
        if found.status in ("planned", "cancelled", "entered-in-error") or found.class_.code.upper() == "PRENC":
            return []
        if not (sent := found.class_.code[:200]):
            raise Refusal("required", self._place("class"), "has no code")
        mapped = self.draft.sender.mapped([Coding(sent, "", found.class_.system)])
        term = Term(INTERVALS, mapped[1] if mapped else _CLASSES.get(sent.upper(), sent), ENCOUNTER)
        end = self._end("period.end", found.period.end, found.status not in ("finished", "unknown"))
        visited = [one for one in found.location if one.status not in ("planned", "reserved")]
        ward = None
        for one in sorted(visited, key=_how_present)[-1:]:
            place = None if one.location.display else self._referred(models.Location, one.location, "location")
            ward = shortened(place.name if place else one.location.display, 200)
        return [self._interval(term, self._start("period.start", found.period.start), end)._replace(ward=ward)]

    def _condition(self, found: models.Condition) -> list[Record]:
        if found.verificationStatus.has("entered-in-error", "refuted", "differential"):
            return []
        onset, recorded = found.onsetDateTime or found.onsetPeriod.start, found.recordedDate
        if not (onset or recorded) and found.encounter:  # such diagnoses are coded at discharge
            stay = self._referred(models.Encounter, found.encounter, "encounter", needed=True)
            recorded = stay.period.end or stay.period.start if stay else None
        start = self._start("onsetDateTime", onset, recorded)
        active = found.clinicalStatus.has("active", "recurrence", "relapse")
        end = self._end("abatement", found.abatementDateTime or found.abatementPeriod.end, active)
        term = self._term("code", DIAGNOSIS, found.code.codes)
        return [self._interval(term, start, end, self._known("recordedDate", recorded))]

    def _request(self, found: models.MedicationRequest) -> list[Record]:
        unordered = found.status in ("draft", "cancelled", "entered-in-error") or not found.intent.endswith("order")
        if unordered or found.doNotPerform:
            return []
        timings, valid = [one.timing for one in found.dosageInstruction], found.dispenseRequest.validityPeriod
        bounds = [one.repeat.boundsPeriod for one in timings]
        doses = sorted((when for one in timings for when in one.event), key=lambda when: self._start("timing", when))
        start = self._start("authoredOn", *(one.start for one in bounds), *doses, valid.start, found.authoredOn)
        last = (bounds[-1].end if bounds else None) or (doses[-1] if doses else None) or valid.end
        end = self._end("dosageInstruction.timing or validityPeriod", last, found.status == "active")
        lengths = [one.repeat.boundsDuration for one in timings]
        if (
            lengths
            and not (bounds[-1].end or doses)
            and all(0 < (one.value or 0) < 1e5 and one.units in _UNITS for one in lengths)
        ):
            steps: dict[int, float] = {}  # dosages with one `sequence` run side by side
            for place, (dosage, length) in enumerate(zip(found.dosageInstruction, lengths, strict=True)):
                step = -1 - place if dosage.sequence is None else dosage.sequence
                steps[step] = max(steps.get(step, 0), (length.value or 0) * _UNITS[length.units])
            end = start + int(sum(steps.values()))
        if found.status in ("stopped", "on-hold") and end > self.draft.now >= start:
            end = ENDED  # before the end that was planned
        known_at = self._known("authoredOn", found.authoredOn)
        return self._drugs(found, found.dosageInstruction, start, end, known_at, "order")

    def _drugs(
        self, found: models.Drug, dosages: list[Dosage], start: int, end: int, known_at: int, status: str
    ) -> list[Record]:
        dosage = dosages[0] if dosages else Dosage()
        amounts = [
            dosage.dose,
            *(amount for one in dosage.doseAndRate for amount in (one.doseQuantity, one.rateQuantity)),
        ]
        dose, records = next((amount.words for amount in amounts if amount), None), {}
        for place, codes in enumerate(
            drugs := self.drug_codes(found.medicationCodeableConcept, found.medicationReference)
        ):
            term = self._term("medication", MEDICATION, codes, route=self.route(dosages))
            course = self._interval(term, start, end, known_at)._replace(dose=shortened(dose), status=status)
            records[term] = course._replace(id=f"{self.id}|{place + 1}") if len(drugs) > 1 else course
        return list(records.values())

    def route(self, dosages: list[Dosage]) -> str:
        """Whichever of its codes and names the catalogue knows, and otherwise a name before a number."""
        if not (codes := dosages[0].route.codes if dosages else []):
            return ""
        if mapped := self.draft.sender.mapped(codes):
            return mapped[1]
        words = [word for one in codes for word in (one.code, one.name)] + [dosages[0].route.text]
        names = [word.partition(" (")[0].removesuffix(" route").removesuffix(" use")[:200] for word in words if word]
        unnumbered = [name for name in names if not name.isdecimal()]
        return next(filter(self.draft.catalogue.knows_route, unnumbered + names), (unnumbered or names)[0])

    def drug_codes(self, concept: models.Concept | None, named: Reference | None, depth: int = 0) -> list[list[Coding]]:
        """The codes of a drug or, of a mixture that has none, those of each active ingredient."""
        if concept and concept.codes:
            return [concept.codes]
        shown = [[Coding(named.display[:200])]] if named and named.display else []
        if drug := self._referred(models.Medication, named, "medicationReference", needed=not shown):
            labels = [Coding(one.value, "", one.system) for one in drug.identifier if one.system in self.code_systems]
            if codes := drug.code.codes + labels:
                return [codes]
            parts = [one for one in drug.ingredient[:50] if one.isActive and depth < _MIXTURE_DEPTH]
            shown = [
                c for one in parts for c in self.drug_codes(one.itemCodeableConcept, one.itemReference, depth + 1)
            ] or shown
        if not shown:
            raise Refusal("required", self._place("medication"), "names no drug")
        return shown

    def _referred(self, model: type[Model], named: Reference | None, field: str, needed: bool = False) -> Model | None:
        if named is None:
            return None
        if named.reference.startswith("#"):
            content = next((one for one in self.resource.contained if one.get("id") == named.reference[1:]), None)
        else:
            content = self.find(model.__name__, named)
        if content and content.get("resourceType") == model.__name__:
            return parsed(model, content, self._place(field))
        if needed:
            raise Refusal("not-found", self._place(field), f"names a {model.__name__} that has not been sent")
        return None

    def _term(self, field: str, kind: str, codes: list[Coding], unit: str = "", **more: str) -> Term:
        if not codes:
            raise Refusal("required", self._place(field), "has no code and no text")
        preferred = [code for system in self.code_systems for code in codes if code.system == system]
        return self.draft.term(self._place(field), kind, preferred + codes, unit, **more)

    def _interval(self, term: Term, start: int, end: int, known_at: int = UNSET) -> Record:
        if ENDED != end < start:
            raise Refusal("invariant", self._place("period"), "ends before it starts")
        return Record(self.patient_id, term, start, end, known_at, id=self.id)

    def _start(self, field: str, *choices: str | None) -> int:
        if not (text := next(filter(None, choices), None)) or text.startswith("9999"):
            raise Refusal("required", self._place(field), "is missing, and a record needs a time")
        return span(text, self._place(field), self.draft.zone)[0]

    def _end(self, field: str, text: str | None, ongoing: bool) -> int:
        return span(text, self._place(field), self.draft.zone)[1] if text else FOREVER if ongoing else ENDED

    def _known(self, field: str, text: str | None) -> int:
        """What was recorded on some day is sure to be known only by that day's end, or by its arrival."""
        if not text or text.startswith("9999"):
            return UNSET
        first, last = span(text, self._place(field), self.draft.zone)
        return max(first, min(last, self.draft.now))

    def _place(self, field: str) -> str:
        return f"{type(self.resource).__name__}.{field}"


def _how_present(one: models.Whereabouts) -> tuple[bool, bool, bool, str]:
    """Greatest for where the patient is now; a ward goes before its rooms and beds."""
    kind, left = one.physicalType, one.status == "completed" or bool(one.period.end)
    return not left, kind.has("wa"), not kind.has("bd", "ro", "si", "bu"), (one.period.start or "")[:19]


def _value(part: Measured) -> tuple[float | None, int, str, str | None] | None:
    """Its number, comparator and unit, or else its text."""
    if (amount := part.valueQuantity) and amount.value is not None:
        return amount.value, COMPARATORS.index(amount.comparator), amount.units, None
    if part.valueInteger is not None:
        return part.valueInteger, 0, "", None
    if part.valueString and (number := quantity(part.valueString.strip())):
        return *number, "", None
    text = part.valueString or part.valueDateTime or part.valueTime
    if part.valueBoolean is not None:
        text = str(part.valueBoolean).lower()
    if part.valueCodeableConcept:
        text = part.valueCodeableConcept.words
    if between := part.valueRange:
        text = f"{between.low.words} to {between.high.words}"
    if ratio := part.valueRatio:
        text = f"{ratio.numerator.words}:{ratio.denominator.words}"
    if not text and (reason := part.dataAbsentReason) and not reason.has("not-performed", "not-asked", "temp-unknown"):
        text = f"no result: {reason.words}"
    return (None, 0, "", text) if text else None


def _normal_range(part: Measured, unit: str) -> tuple[float | None, float | None, str]:
    """Of several normal ranges, for other ages say, none is chosen."""
    normal = [one for one in part.referenceRange if not one.type or one.type.has("normal")]
    normal = normal or part.referenceRange[:1] * (len(part.referenceRange) == 1)
    if len(normal) != 1:
        return None, None, ""
    [one] = normal
    if one.low.value is None and one.high.value is None:
        return *reference_range(one.text), one.text
    if any(bound.units.lower() not in ("", unit.lower()) for bound in (one.low, one.high)):
        return None, None, f"{one.low.words} to {one.high.words}"
    if one.low.value is not None and one.high.value is not None and one.low.value > one.high.value:
        return None, None, one.text
    return one.low.value, one.high.value, one.text
