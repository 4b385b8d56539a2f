"""One message to a draft."""

from app.intake.draft import Draft, Refusal
from app.intake.hl7 import drugs, people, results, stays
from app.intake.hl7.context import Context
from app.intake.hl7.syntax import (
    EVENT,
    MESSAGE_TYPE,
    MISSING,
    PROCESSING_ID,
    SEQUENCE,
    VERSION,
    Header,
    Segment,
    segments_of,
)
from app.intake.senders import Hl7Sender
from app.store.messages import MessageState

_MERGES = ("A18", "A30", "A34", "A36", "A39", "A40", "A47")
_ADT = (*stays.STAY_EVENTS, *_MERGES, "A05", "A28", "A31")
_EVENTS = {"ORU": ("R01", "R30", "R31", "R32", ""), "RDE": ("O01", "O11", "O25", ""), "RAS": ("O01", "O17", "")}
# These move results or visits between patients. Passing over them would leave records with the wrong one.
_MOVES = ("A43", "A44", "A45")


def read_message(raw: bytes, header: Header, sender: Hl7Sender, draft: Draft) -> MessageState:
    """A message that fails without a refusal is one that no sender could mend: it is accepted, and listed."""
    msh = header.msh
    if (msh.get(11).upper() or "P") not in sender.processing_ids:
        cause = "marks a test or training message; to store those, add its letter to the sender's `processing_ids`"
        raise msh.refusal(PROCESSING_ID, 11, cause)
    if not (msh.get(12) or "2").startswith("2"):
        raise msh.refusal(VERSION, 12, "is not a version 2")
    if {header.type, f"{header.type}^{header.event}"} & {name.upper() for name in sender.ignore_types}:
        return "ignored"
    if header.type not in ("ADT", *_EVENTS):
        raise msh.refusal(MESSAGE_TYPE, 9, "is not ORU, ADT, RDE or RAS; to accept it unread, add it to `ignore_types`")
    if header.type != "ADT" and header.event not in _EVENTS[header.type]:
        raise msh.refusal(EVENT, 9, "has an event that is not read; to accept it unread, add it to `ignore_types`")
    segments = segments_of(raw, header, sender.charset)
    context = Context(header, segments, sender, draft)
    if header.type == "ADT" and context.event not in _ADT:
        if context.event in _MOVES:
            draft.notes.append("A move between patients is not applied: retract the records, and send them again.")
            return "failed"
        return "ignored"
    for group in _by_patient(segments):
        _read_patient(context, group)
    return "stored"


def _by_patient(segments: list[Segment]) -> list[list[Segment]]:
    groups: list[list[Segment]] = []
    for segment in segments[1:]:
        if segment.name == "MSH" or (not groups and segment.name in ("OBX", "RXE", "RXA")):
            raise Refusal(
                SEQUENCE, f"segment {segment.number}", f"{segment.name} comes where it cannot: is PID missing?"
            )
        if segment.name == "PID":
            groups.append([])
        if groups:
            groups[-1].append(segment)
    if not groups:
        raise Refusal(MISSING, "PID", "is missing")
    return groups


def _read_patient(context: Context, segments: list[Segment]) -> None:
    pid, kind, orders = segments[0], context.header.type, results.orders_in(segments)
    wanted = [context.id(number) for order in orders for number in order.numbers][:50]
    wanted += [context.id("visit"), context.id("diagnosis")] if kind == "ADT" else []
    patient_id, pv1 = (
        people.patient_of(context, pid, wanted),
        next((one for one in segments if one.name == "PV1"), None),
    )
    if kind == "ADT" and context.event in _MERGES:
        if not (retiring := [one for one in segments if one.name == "MRG"]):
            raise Refusal(MISSING, "MRG", "is missing")
        for mrg in retiring:
            people.merge(context, patient_id, pid, mrg)
        return
    if kind == "ADT" and pv1 and context.event in stays.STAY_EVENTS:
        stays.Visit(context, patient_id, pid, pv1).read()
    if kind == "ADT" and (diagnoses := [one for one in segments if one.name == "DG1"]):
        stays.read_diagnoses(context, patient_id, pid, pv1, diagnoses)
    if kind == "ADT" and not pv1 and context.event in (stays.ADMIT, stays.TRANSFER, stays.DISCHARGE):
        context.draft.notes.append("It has no PV1, so no stay is read.")
    if kind == "RDE":
        drugs.read_orders(context, patient_id, segments)
    if kind == "RAS":
        drugs.read_administrations(context, patient_id, segments)
    results.read_results(context, patient_id, orders, stays.ward_of(pv1))
