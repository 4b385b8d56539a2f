"""The id that a posted resource gets. FHIR leaves that to the server, so senders may use placeholders."""

import hashlib
import re
from datetime import UTC
from typing import Any, NamedTuple

import orjson

from app.intake.draft import Refusal
from app.intake.fhir import models
from app.intake.fhir.references import ID, Shelf
from app.intake.fhir.times import span
from app.store.ids import new_id
from app.timeline.clock import HOUR

Content = dict[str, Any]
_CONCEPTS = ("code", "medicationCodeableConcept", "event", "type")
_TIMES = ("effectiveDateTime", "effectiveInstant", "effectivePeriod", "period", "onsetDateTime", "authoredOn", "date")
_UNFINISHED = ("registered", "preliminary", "planned", "arrived", "triaged", "in-progress", "onleave", "active")
_AMENDING = ("amended", "corrected", "entered-in-error", "cancelled")


def valid_id(id: Any) -> str | None:
    return id if isinstance(id, str) and re.fullmatch(ID, id) else None


def digest(content: Any) -> str:
    try:
        return hashlib.sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
    except orjson.JSONEncodeError:
        raise Refusal("too-costly", "", "The resource is nested too deeply.") from None


class _Gist(NamedTuple):
    """What every version of a resource has in common."""

    patient_id: str | None
    codes: list[str]
    time: int | None

    @classmethod
    def of(cls, content: Content, resource: models.Resource, patient_id: str | None) -> "_Gist":
        concepts = (getattr(resource, name, None) for name in _CONCEPTS)
        codes = [code.code for one in concepts if isinstance(one, models.Concept) for code in one.codes]
        if isinstance(resource, models.Drug) and (named := resource.medicationReference):
            codes.append(named.reference + digest(resource.contained))
        if isinstance(resource, models.Location | models.Medication) and not codes:
            codes.append(digest([content.get("name"), content.get("ingredient")]))
        time = next(filter(None, map(content.get, _TIMES)), None)
        time = time.get("start") if isinstance(time, dict) else time
        return cls(
            patient_id,
            codes,
            span(time, f"{content['resourceType']}.effective", UTC)[0] if isinstance(time, str) else None,
        )

    def is_about(self, stored: "_Gist") -> bool:
        same_thing = not (self.codes and stored.codes) or bool(set(self.codes) & set(stored.codes))
        return self.patient_id == stored.patient_id and same_thing

    def apart(self, stored: "_Gist") -> int:
        return abs(self.time - stored.time) if self.time and stored.time else 0


def id_for(shelf: Shelf, content: Content, resource: models.Resource) -> str:
    if isinstance(resource, models.Patient):
        return _of_patient(shelf, valid_id(content.get("id")), resource)
    type, given = content["resourceType"], valid_id(content.get("id"))
    about = shelf.patient_id(resource.subject, f"{type}.subject") if isinstance(resource, models.About) else None
    gist, status = _Gist.of(content, resource, shelf.survivor(about)), content.get("status")

    def distance(id: str, loosely: bool) -> int | None:
        """From a stored resource that this may be a version of. Only a change of status lets the time move."""
        if not ((kept := shelf.get(type, id)) and kept.body):
            return None
        earlier = orjson.loads(kept.body)
        stored = _Gist.of(earlier, resource.model_validate(earlier), shelf.survivor(kept.patient_id))
        progresses = earlier.get("status") in _UNFINISHED and status != earlier.get("status")
        near = loosely or type == "Encounter" or gist.apart(stored) <= HOUR
        fits = not gist.apart(stored) or status in _AMENDING or (progresses and near)
        return gist.apart(stored) if gist.is_about(stored) and fits else None

    def nearest(ids: list[str], loosely: bool) -> str | None:
        return min(((far, id) for id in ids if (far := distance(id, loosely)) is not None), default=(0, None))[1]

    if given:
        spare, taken = digest([given, *gist]), (kept := shelf.get(type, given)) and kept.body
        return nearest([given, spare], loosely=False) or (spare if taken else given)
    # An identifier may be a whole panel's, so the code must be the same too.
    identifiers = (one for one in resource.identifier[:10] if one.value)
    named = [id for one in identifiers for id in shelf.with_identifier(type, one.system, one.value)]
    return nearest(named, loosely=True) or digest(content)


def _of_patient(shelf: Shelf, given: str | None, patient: models.Patient) -> str:
    """With no id of their own that is free: their record number, so that they meet their other records."""
    named = [one for one in patient.identifier if one.value]
    numbers = [one.value for one in named if one.type.has("MR")]
    for id in filter(None, (given, valid_id(numbers[0]) if len(numbers) == 1 else None)):
        if not ((kept := shelf.get("Patient", id)) and kept.body):
            return id
        earlier = patient.model_validate(orjson.loads(kept.body))
        ours, theirs = ({(one.system, one.value) for one in own.identifier if one.value} for own in (patient, earlier))
        systems = {system for system, _ in ours - theirs} & {system for system, _ in theirs - ours}
        numbered = any((one.system, one.value) in theirs for one in named if one.type.has("MR"))
        if numbered or (
            not systems and (ours & theirs or (not (ours and theirs) and patient.birthDate == earlier.birthDate))
        ):
            return id
    return digest(sorted([one.system, one.value] for one in named)) if named else new_id()
