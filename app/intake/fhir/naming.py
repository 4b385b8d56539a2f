"""The id that a posted resource gets. FHIR leaves that to the server, so senders may use placeholders."""

import hashlib
import re
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

from app.intake.draft import Refusal
from app.intake.fhir import models
from app.intake.fhir.references import ID, Shelf
from app.store.ids import new_id

Content = dict[str, Any]
_CONCEPTS = ("code", "medicationCodeableConcept", "event", "type")
_TIMES = ("effectiveDateTime", "effectiveInstant", "effectivePeriod", "period", "onsetDateTime", "authoredOn", "date")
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
    time: Any

    @classmethod
    def of(cls, content: Content, resource: models.Resource, patient_id: str | None) -> "_Gist":
        concepts = (getattr(resource, name, None) for name in _CONCEPTS)
        codes = [code.code for one in concepts if isinstance(one, models.Concept) for code in one.codes]
        if isinstance(resource, models.Drug) and (named := resource.medicationReference):
            codes.append(named.reference + digest(resource.contained))
        if isinstance(resource, models.Location | models.Medication) and not codes:
            codes.append(digest([content.get("name"), content.get("ingredient")]))
        time = next(filter(None, map(content.get, _TIMES)), None)
        return cls(patient_id, codes, time.get("start") if isinstance(time, dict) else time)

    def fits(self, stored: "_Gist", amending: bool) -> bool:
        same_thing = not (self.codes and stored.codes) or bool(set(self.codes) & set(stored.codes))
        same_time = not (self.time and stored.time) or self.time == stored.time
        return self.patient_id == stored.patient_id and (
            same_thing or same_time if amending else same_thing and same_time
        )


def id_for(shelf: Shelf, content: Content, resource: models.Resource) -> str:
    if isinstance(resource, models.Patient):
        return _of_patient(shelf, valid_id(content.get("id")), resource)
    type, given = content["resourceType"], valid_id(content.get("id"))
    about = shelf.patient_id(resource.subject, f"{type}.subject") if isinstance(resource, models.About) else None
    gist, amending = _Gist.of(content, resource, about), content.get("status") in _AMENDING
    spare = digest([given, *gist]) if given else digest(content)

    def stored(id: str) -> _Gist | None:
        if not ((kept := shelf.get(type, id)) and kept.body):
            return None
        earlier = orjson.loads(kept.body)
        return _Gist.of(earlier, resource.model_validate(earlier), kept.patient_id)

    if given:
        taken = stored(given)
        return spare if stored(spare) or (taken and not gist.fits(taken, amending)) else given
    # An identifier may be a whole panel's, so the code must be the same too.
    named = [id for one in resource.identifier[:10] if one.value for id in _search(shelf, type, one)]
    found = [(id, other) for id in named if (other := stored(id)) and gist.fits(other._replace(time=None), False)]
    same = [id for id, other in found if gist.fits(other, False)] or [
        id for id, _ in found if amending and len(found) == 1
    ]
    return same[0] if same else spare


def _search(shelf: Shelf, type: str, identifier: models.Identifier) -> list[str]:
    return shelf.search(type, f"identifier={quote(identifier.system)}|{quote(identifier.value)}")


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
        if not systems and (ours & theirs or (not (ours and theirs) and patient.birthDate == earlier.birthDate)):
            return id
    return digest(sorted([one.system, one.value] for one in named)) if named else new_id()
