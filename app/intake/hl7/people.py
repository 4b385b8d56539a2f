"""PID and MRG: whom a message is about. Never by name."""

from typing import NamedTuple

from app.intake import cells
from app.intake.draft import FACTS, Refusal
from app.intake.hl7.context import Context
from app.intake.hl7.syntax import DUPLICATE_KEY, MISSING, NULL, UNKNOWN_KEY, Segment
from app.store.identifiers import Identifier
from app.timeline.catalogue import folded
from app.timeline.clock import FOREVER
from app.timeline.records import PATIENTS

_KIND = "hl7"
_SEXES = {"F": "female", "FEMALE": "female", "M": "male", "MALE": "male", "O": "other", "A": "other", "X": "other"}
_RECORD_NUMBERS = (("MR", "MRN"), ("PI",))


class _Id(NamedTuple):
    value: str
    authorities: tuple[str, ...]  # by name and by universal id
    type: str

    @property
    def authority(self) -> str:
        return self.authorities[0] if self.authorities else ""


def _ids(segment: Segment, *fields: int) -> list[_Id]:
    """Of the first of `fields` that has any."""
    for field in fields:
        found = [
            _Id(
                cells.field(segment.place(field), cells.name, value),
                tuple(folded(name)[:100] for part in (1, 2) if (name := segment.part(text, 4, part))),
                segment.part(text, 5).upper(),
            )
            for text in segment.repetitions(field)[:50]
            if (value := segment.part(text))
        ]
        if found:
            return found
    raise segment.refusal(MISSING, fields[0], "has no patient id")


def _chosen(context: Context, segment: Segment, field: int, ids: list[_Id]) -> tuple[str, _Id | None]:
    """The patient's id, and the identifier that gave it, unless it was found by an alias."""
    if authority := context.sender.authority:
        own = [one for one in ids if folded(authority) in one.authorities]
        own = own or [one for one in ids if len(ids) == 1 and not one.authorities]
    else:
        own = ids
    for types in _RECORD_NUMBERS:
        own = [one for one in own if one.type in types] or own
    if len({one.value for one in own}) == 1:
        return context.sender.id_prefix + own[0].value, own[0]
    if own:
        raise segment.refusal(
            DUPLICATE_KEY, field, "has several ids that could be the patient's; give the sender's `authority`"
        )
    store, named = context.draft.store, {(one.value, one.authority) for one in ids if one.authority}
    known = store.identifiers.find(_KIND, [one.value for one in ids])
    patients = sorted({one.target for one in known if (one.value, one.system) in named})
    merged = store.merges.survivors(patients)
    if len({merged.get(name, name) for name in patients}) != 1:
        raise segment.refusal(UNKNOWN_KEY, field, "has no id of the sender's `authority`, and no known alias of one")
    return patients[0], None


def patient_of(context: Context, pid: Segment) -> str:
    """Also drafts what PID says of them."""
    draft, ids = context.draft, _ids(pid, 3, 2)
    patient_id, own = _chosen(context, pid, 3, ids)
    born = died = None
    try:
        born = context.day(pid, 7)
        died = context.time(pid, 29)
    except Refusal as fault:  # a result must not wait on a mistyped birthday
        context.passing_over(fault)
    aliases = {Identifier(_KIND, one.value, one.authority, patient_id) for one in ids if one.authority}
    if not draft.store.identifiers.remembers(aliases):
        known = draft.store.identifiers.find(_KIND, [one.value for one in aliases])
        if own and own.authority and not context.sender.authority:
            _refuse_namesake(context, pid, patient_id, own, known, born)
        draft.identifiers += aliases.difference(known)
    registry = context.header.type == "ADT"
    if registry:
        draft.read_ahead(patient_id, [*FACTS, context.id("visit"), context.id("diagnosis")])
    if registry and died is None and (pid.raw(29) == NULL or pid.get(30).upper() == "N"):
        died = FOREVER
    draft.person(patient_id, _SEXES.get(pid.get(8).upper()), born, died, decisive=registry)
    return patient_id


def _refuse_namesake(
    context: Context, pid: Segment, patient_id: str, own: _Id, known: list[Identifier], born: int | None
) -> None:
    """Two hospitals may give one number to two people."""
    authorities = {one.system for one in known if one.target == patient_id and one.value == own.value}
    if born is not None and authorities and own.authority not in authorities:
        stored = context.draft.held(patient_id, PATIENTS, "birth_date").get("birth_date")
        if stored and not stored.retracted and stored.time != born:
            cause = "is in use for a patient of another authority and birth date; give this sender an `id_prefix`"
            raise pid.refusal(DUPLICATE_KEY, 3, f"{cause} or, if they are one person, its `authority`")


def merge(context: Context, survivor: str, mrg: Segment) -> None:
    context.draft.merges.append((_chosen(context, mrg, 1, _ids(mrg, 1, 4))[0], survivor))
