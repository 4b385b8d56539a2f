"""Receiving FHIR resources. Each is kept as it was sent, and its records follow its newest version."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from functools import partial
from typing import Any, Literal, NamedTuple

import orjson

from app.errors import InvalidInput
from app.feeds.storing import commit, new_draft
from app.intake import cells
from app.intake.draft import FACTS, Draft, Refusal
from app.intake.fhir import models
from app.intake.fhir.naming import digest, id_for, valid_id
from app.intake.fhir.reading import ENDED, Reader, parsed
from app.intake.fhir.references import Shelf
from app.intake.fhir.times import birthday, span
from app.interfaces import FHIR
from app.site import Site
from app.store.identifiers import Identifier
from app.store.ids import new_id
from app.store.messages import Message, MessageState
from app.store.resources import Kept
from app.timeline import clock
from app.timeline.clock import FOREVER, UNSET
from app.timeline.records import INTERVALS, LABS, PATIENTS, Record

_SETTLED = ("final", "amended", "corrected")
_OUTRANKING = [(later, "final") for later in ("amended", "corrected")]
_TYPES = {*models.MODELS, "Bundle"}
_FORMER = 20  # bodies of a resource by which a resend is known
_AWAITS = "awaits"
Content = dict[str, Any]


class Done(NamedTuple):
    kept: Kept
    effect: Literal["created", "updated", "unchanged"]


def type_of(content: Any) -> str:
    if not isinstance(content, dict) or not re.fullmatch(r"[A-Z][A-Za-z]{1,60}", str(content.get("resourceType", 0))):
        raise Refusal("structure", "resourceType", "is missing, so this is no FHIR resource")
    if (type := content["resourceType"]) not in _TYPES and type.lower() in map(str.lower, _TYPES):
        raise Refusal("structure", "resourceType", "is in the wrong letter case")
    return type


def unstored(content: Any, state: MessageState, error: Exception, live: bool) -> Message:
    """For the list of failed messages, from which it can be replayed."""
    kind, id = (str(content.get(name, ""))[:64] if isinstance(content, dict) else "" for name in ("resourceType", "id"))
    head = new_id(), digest(content), FHIR, valid_id(kind) or "", valid_id(id) or "", clock.now()
    return Message(*head, state, str(error), live, "[]", orjson.dumps(content))


class Intake:
    """Resources are staged, and stored together by `commit`. One that is refused stages nothing."""

    def __init__(self, site: Site, reported: bool, own_base: str = "") -> None:
        self._site, self._settings, self._live = site, site.interfaces.current().fhir, reported
        self._reported = reported and not self._settings.history
        self.shelf = Shelf(site.store, self._settings, own_base)
        self.newer_than = FOREVER  # a stored resource that is, stays as it is
        self._drafts: list[Draft] = []
        self._lost_names: list[Identifier] = []

    def commit(self, also: Callable[[], None] = lambda: None) -> None:
        def keep() -> None:
            store = self._site.store
            store.identifiers.remove(self._lost_names)
            store.resources.keep(list(self.shelf.staged.values()))
            also()

        commit(self._site, self._drafts, keep, self._reported, versions=self.shelf.versions_read())
        self.shelf.remember_staged()
        self.abandon()

    def abandon(self) -> None:
        self._drafts, self._lost_names, self.shelf.staged, self.shelf.staged_names = [], [], {}, {}

    def create(self, content: Content) -> Done:
        """The sender's own id is kept where it is free or names this very resource. Sent twice, it is stored once."""
        type = type_of(content)
        return self.put(content, id_for(self.shelf, content, parsed(models.MODELS[type], content, type)))

    def put(self, content: Content, id: str, again: bool = False) -> Done:
        """`again` reads a stored resource anew, as something that it refers to has arrived."""
        type = type_of(content)
        resource, earlier = parsed(models.MODELS[type], content, type), self.shelf.get(type, id)
        try:
            body = orjson.dumps(content | {"id": id}, option=orjson.OPT_SORT_KEYS).decode()
        except orjson.JSONEncodeError:
            raise Refusal("too-costly", type, "is nested too deeply") from None
        if earlier and not again and (earlier.body == body or self._is_stale(content, body, earlier)):
            return Done(earlier, "unchanged")
        draft, patient_id = new_draft(self._site, FHIR, self._settings), None
        if isinstance(resource, models.Patient):
            patient_id = self._patient(draft, resource, id, earlier)
        elif isinstance(resource, models.About):
            patient_id = self.shelf.patient_id(resource.subject, f"{type}.subject")
            find = partial(self._find, draft, type, id)
            reader = Reader(draft, resource, patient_id, f"{type}/{id}", find, self._settings.code_systems)
            self._reconcile(draft, reader.records(), patient_id, earlier, _stamp(content))
        names = {Identifier(type, one.value[:200], one.system[:200], id) for one in resource.identifier if one.value}
        kept = Kept(type, id, 1, draft.now, patient_id, body)
        self._stage(draft, kept := (earlier if again else _after(earlier, kept)) if earlier else kept, earlier, names)
        if not earlier and type in ("Specimen", "Location"):
            self._read_those_awaiting(f"{type}/{id}")
        return Done(kept, "updated" if earlier and earlier.body else "created")

    def delete(self, type: str, id: str) -> None:
        """One that has not arrived yet is marked, so that an older file cannot bring it in."""
        if type == "Patient":
            raise Refusal("not-supported", "", "A Patient cannot be deleted. Link a duplicate with `replaced-by`.")
        earlier, draft = self.shelf.get(type, id), new_draft(self._site, FHIR, self._settings)
        if not earlier:
            self._stage(draft, Kept(type, id, 0, draft.now, None, ""), None, set())
        elif earlier.body and earlier.updated_at <= self.newer_than:
            self._reconcile(draft, [], None, earlier, None)
            self._stage(draft, _after(earlier, earlier._replace(updated_at=draft.now, body="")), earlier, set())

    def _find(self, draft: Draft, type: str, id: str, wanted: str, named: models.Reference) -> Content | None:
        if not (found := self.shelf.content(wanted, named)) and (target := self.shelf.id_of(wanted, named)):
            draft.identifiers.append(Identifier(_AWAITS, f"{wanted}/{target}", type, id))
        return found

    def _read_those_awaiting(self, reference: str) -> None:
        awaiting = self._site.store.identifiers.find(_AWAITS, [reference])
        self._lost_names += awaiting
        for one in awaiting:
            if (kept := self.shelf.get(one.system, one.target)) and kept.body and kept[:2] not in self.shelf.staged:
                with suppress(InvalidInput):  # it stays as it was read before
                    self.put(orjson.loads(kept.body), kept.id, again=True)

    def _stage(self, draft: Draft, kept: Kept, earlier: Kept | None, names: set[Identifier]) -> None:
        if earlier and earlier.body:
            before = parsed(models.Resource, orjson.loads(earlier.body), kept.type).identifier
            self._lost_names += {Identifier(kept.type, one.value, one.system, kept.id) for one in before} - names
        draft.identifiers += names
        for name in names:
            self.shelf.staged_names.setdefault(name[:2], []).append(name)
        self._drafts.append(draft)
        self.shelf.staged[kept.type, kept.id] = kept

    def _is_stale(self, content: Content, body: str, earlier: Kept) -> bool:
        stored, status = orjson.loads(earlier.body or "{}"), content.get("status")
        if not earlier.body and not self._live:
            return (_stamp(content) or 0) <= earlier.updated_at
        for read in (_stamp, lambda one: _moment(one.get("issued"))):
            if (theirs := read(content)) and (ours := read(stored)) and theirs != ours:
                return (
                    theirs < ours and status != "entered-in-error" and (status, stored.get("status")) not in _OUTRANKING
                )
        late = status in ("registered", "preliminary") and stored.get("status") in (*_SETTLED, "entered-in-error")
        resent = digest(body)[:12] in earlier.former.split() and (
            not self._live or (stored.get("status"), status) in _OUTRANKING
        )
        return late or resent or earlier.updated_at > self.newer_than

    def _reconcile(
        self, draft: Draft, records: list[Record], patient_id: str | None, earlier: Kept | None, stamp: int | None
    ) -> None:
        """What the resource no longer says is retracted, also where it was about another patient."""
        held: dict[str, Record] = {}
        if earlier and earlier.patient_id:
            id, table = f"{earlier.type}/{earlier.id}", LABS if earlier.type == "Observation" else INTERVALS
            held = {
                name: one
                for name, one in draft.held(earlier.patient_id, table, id).items()
                if name.partition("|")[0] == id
            }
        moved = (
            earlier
            and patient_id
            and held
            and self.shelf.survivor(patient_id) != self.shelf.survivor(earlier.patient_id)
        )
        for record in records:
            before = None if moved else held.pop(record.id, None)
            if record.end == ENDED:
                closed = max(min(before.end, stamp or draft.now), record.time) if before else record.time
                record = record._replace(end=closed)
            if before:
                record = record._replace(patient_id=before.patient_id)
            elif moved:
                record = record._replace(known_at=max(record.known_at, draft.now))
            stated = before and UNSET != record.known_at > before.known_at
            draft.put(record, before, record.known_at if stated else draft.now)
        for gone in held.values():
            draft.retract(gone, draft.now)

    def _patient(self, draft: Draft, patient: models.Patient, id: str, earlier: Kept | None) -> str:
        patient_id = record_number(patient, self._settings.identifier_system) or cells.field(
            "Patient.id", cells.name, id
        )
        if earlier and earlier.patient_id and earlier.patient_id != patient_id:
            draft.merges.append((earlier.patient_id, patient_id))
        for link in patient.link:
            if link.type in ("replaced-by", "replaces"):
                other = self.shelf.patient_id(link.other, "Patient.link.other")
                draft.merges.append((patient_id, other) if link.type == "replaced-by" else (other, patient_id))
        born = birthday(patient.birthDate, "Patient.birthDate") if patient.birthDate else None
        died = FOREVER if patient.deceasedBoolean is False else None
        if patient.deceasedBoolean:  # all that is known is that it was no later than this
            known = draft.held(patient_id, PATIENTS, *FACTS).get("death_time")
            died = known.time if known and not known.retracted else _moment(patient.meta.lastUpdated) or draft.now
        if patient.deceasedDateTime:
            died = span(patient.deceasedDateTime, "Patient.deceasedDateTime", draft.zone)[1]
        if not any(link.type == "replaced-by" for link in patient.link):
            draft.person(patient_id, None if patient.gender == "unknown" else patient.gender, born, died, decisive=True)
        return patient_id


def _after(earlier: Kept, kept: Kept) -> Kept:
    former = [*earlier.former.split(), digest(earlier.body)[:12]][-_FORMER:]
    return kept._replace(version=earlier.version + 1, former=" ".join(former))


def record_number(patient: models.Patient, system: str | None) -> str | None:
    if not system:
        return None
    numbers = {one.value for one in patient.identifier if one.system == system and one.value and one.use != "old"}
    if len(numbers) != 1:
        raise Refusal("required", "Patient.identifier", "needs exactly one current value of `fhir.identifier_system`")
    return cells.field("Patient.identifier", cells.name, numbers.pop())


def _stamp(content: Content) -> int | None:
    return _moment(meta.get("lastUpdated") if isinstance(meta := content.get("meta"), dict) else None)


def _moment(text: Any) -> int | None:
    return span(text, "meta.lastUpdated or issued", UTC)[0] if text and isinstance(text, str) else None
