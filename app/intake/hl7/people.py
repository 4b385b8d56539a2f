"""PID and MRG: whom a message is about. Never by name."""

from typing import NamedTuple

from app.errors import InvalidInput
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
_NOT_PATIENTS = ("AN", "VN")  # an account and a visit


class _Id(NamedTuple):
    value: str
    authorities: tuple[str, ...]  # by name and by universal id
    type: str

    @property
    def authority(self) -> str:
        return self.authorities[0] if self.authorities else ""

    @property
    def is_record_number(self) -> bool:
        return not self.type or any(self.type in types for types in _RECORD_NUMBERS)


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
    own = [one for one in ids if one.type not in _NOT_PATIENTS]
    if authority := context.sender.authority:
        named = [one for one in own if folded(authority) in one.authorities]
        own = named or [one for one in own if len(ids) == 1 and not one.authorities]
    for types in _RECORD_NUMBERS:
        own = [one for one in own if one.type in types] or own
    if len({one.value for one in own}) == 1:
        return context.sender.id_prefix + own[0].value, own[0]
    if own:
        raise segment.refusal(
            DUPLICATE_KEY, field, "has several ids that could be the patient's; give the sender's `authority`"
        )
    store, aliases = context.draft.store, {(one.value, _system(context, one)) for one in ids}
    known = store.identifiers.find(_KIND, [one.value for one in ids])
    patients = sorted({one.target for one in known if (one.value, one.system) in aliases})
    merged = store.merges.survivors(patients)
    if len({merged.get(name, name) for name in patients}) != 1:
        whose = "no id of the sender's `authority`" if authority else "only an account or visit number"
        raise segment.refusal(UNKNOWN_KEY, field, f"has {whose}, and no known alias of a patient's id")
    return patients[0], None


def _system(context: Context, id: _Id) -> str:
    """Where an id is unique. One that names no authority is taken to be its facility's."""
    authority = id.authority or f"@{folded(context.header.sender.partition('@')[2])}"
    return authority if id.is_record_number else f"{authority} {id.type[:10]}"


def patient_of(context: Context, pid: Segment, wanted: list[str]) -> str:
    """Also drafts what PID says of them, and reads ahead their records with the `wanted` prefixes."""
    draft, ids = context.draft, _ids(pid, 3, 2)
    patient_id, own = _chosen(context, pid, 3, ids)
    born = died = None
    try:
        born = context.day(pid, 7)
        died = context.time(pid, 29)
    except Refusal as fault:  # a result must not wait on a mistyped birthday
        context.passing_over(fault)
    draft.read_ahead(patient_id, [*FACTS, *wanted])
    facts = {name: one for name, one in draft.held(patient_id, PATIENTS, *FACTS).items() if not one.retracted}
    aliases = {Identifier(_KIND, one.value, _system(context, one), patient_id) for one in ids}
    if not (facts and draft.store.identifiers.remembers(aliases)):
        draft.identifiers += aliases
    differs = born is not None and "birth_date" in facts and facts["birth_date"].time != born
    if differs and own and not context.sender.authority and _is_anothers(context, own, patient_id):
        cause = "is in use for a patient of another authority and birth date; give this sender an `id_prefix`"
        raise pid.refusal(DUPLICATE_KEY, 3, f"{cause} or, if they are one person, its `authority`")
    registry, alive = context.header.type == "ADT", pid.raw(29) == NULL or pid.get(30).upper() == "N"
    if registry and alive and died is None and "death_time" in facts and context.sent > facts["death_time"].time:
        died = FOREVER
    draft.person(patient_id, _SEXES.get(pid.get(8).upper()), born, died, decisive=registry)
    return patient_id


def named_in(context: Context, segment: Segment) -> set[str]:
    """Whom a PID or an MRG names or, where that cannot be told, whom it may name."""
    ids: list[_Id] = []
    try:
        ids = _ids(segment, 3, 2) if segment.name == "PID" else _ids(segment, 1, 4)
        return {_chosen(context, segment, 3, ids)[0]}
    except InvalidInput:
        return {context.sender.id_prefix + one.value for one in ids if one.is_record_number}


def _is_anothers(context: Context, id: _Id, patient_id: str) -> bool:
    """Whether the patient has this number only from other authorities. Two hospitals may give it to two people."""
    systems = {
        one.system for one in context.draft.store.identifiers.find(_KIND, [id.value]) if one.target == patient_id
    }
    return bool(systems) and _system(context, id) not in systems


def merge(context: Context, survivor: str, pid: Segment, mrg: Segment) -> None:
    """Only an id of the kind that names patients is merged: an old insurance number may be someone's record number."""
    ids, kept = _ids(mrg, 1, 4), _chosen(context, pid, 3, _ids(pid, 3, 2))[1]
    authority = folded(context.sender.authority or "")
    alike = [
        one
        for one in ids
        if one.type not in _NOT_PATIENTS
        and (
            not kept
            or not (one.type and kept.type)
            or one.type == kept.type
            or (one.is_record_number and kept.is_record_number)
        )
        and (not (authority and one.authorities) or authority in one.authorities)
    ]
    if not alike:
        context.draft.notes.append("MRG-1 has no id of the kind that names patients here, so nobody is merged.")
        return
    retired, own = _chosen(context, mrg, 1, alike)
    if own and kept and own.authority and kept.authority and own.authority != kept.authority and not authority:
        known = context.draft.store.identifiers.find(_KIND, [own.value])
        stored = context.draft.store.records.current(retired, FACTS)[1]
        if stored and Identifier(_KIND, own.value, _system(context, own), retired) not in known:
            raise mrg.refusal(DUPLICATE_KEY, 1, "is of another authority than the stored patient with that number")
        context.draft.identifiers.append(Identifier(_KIND, own.value, _system(context, own), retired))
    context.draft.merges.append((retired, survivor))
