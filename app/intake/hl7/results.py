"""OBR and OBX: results, their corrections and their deletions."""

from collections import Counter
from dataclasses import dataclass, field

from app.intake.draft import shortened
from app.intake.hl7.context import Context
from app.intake.hl7.syntax import MISSING, NULL, TABLE_VALUE, Segment
from app.intake.quantities import quantity, reference_range
from app.timeline.records import CORRECTED, LABS, PRELIMINARY, Record

# HL7 table 0085.
_STATUSES = dict.fromkeys("PRS", PRELIMINARY) | dict.fromkeys("CA", CORRECTED) | dict.fromkeys(("", *"FBVUX"))
_WITHDRAWN, _NOTHING_YET = ("D", "W"), ("I", "N", "O")
_CODED, _ATTACHED = ("CE", "CWE", "CNE", "CF"), ("ED", "RP")
_NEVER_A_QUANTITY = ("DT", "DTM", "TS", "TM", "ID", "IS")
_NO_RESULT = "no result"


@dataclass
class _Order:
    orc: Segment | None = None
    obr: Segment | None = None
    spm: Segment | None = None
    notes: list[str] = field(default_factory=list)
    results: list[tuple[Segment, list[str]]] = field(default_factory=list)  # each with its own notes


def _orders(segments: list[Segment]) -> list[_Order]:
    """The first holds the observations that come before any order."""
    orders, orc, notes = [_Order()], None, list[str]()
    for segment in segments:
        order = orders[-1]
        match segment.name:
            case "ORC":
                orc, notes = segment, []
            case "OBR":
                orders.append(_Order(orc, segment))
                orc, notes = None, orders[-1].notes
            case "SPM":
                order.spm, notes = order.spm or segment, []
            case "OBX":
                notes = []
                # After SPM it describes the specimen, unless the order has no other results.
                if not order.spm or not order.results or order.results[0][0].number > order.spm.number:
                    order.results.append((segment, notes))
            case "NTE":
                notes.append(segment.text(3))
    return orders


def read_results(context: Context, patient_id: str, segments: list[Segment], ward: str | None) -> None:
    seen: Counter[str] = Counter()
    for order in _orders(segments):
        if not (order.obr or order.results):
            continue
        collected = context.time(order.spm, 17) or context.time(order.obr, 7)
        reported, number = context.time(order.obr, 22), _order_number(order)
        if order.obr and order.obr.get(25).upper() == "X":
            prefix = context.id(number or str(collected))
            for earlier in context.draft.held(patient_id, LABS, prefix).values():
                context.draft.retract(earlier, max(reported or 0, context.sent))
            continue
        for obx, notes in order.results:
            if not (codings := obx.codings(3)):
                if obx.get(2).upper() not in _ATTACHED and obx.text(5):
                    raise obx.refusal(MISSING, 3, "has no code for the test")
                continue
            time = collected or context.time(obx, 14) or (None if order.obr else context.sent)
            if instance := obx.get(21):
                id = context.id(number, instance)
            else:
                id = context.id(number or str(time), codings[0].code, obx.get(4))
            seen[id] += 1
            id = id[:-1] if seen[id] == 1 else f"{id}{seen[id]}"
            known_at = reported or context.time(obx, 19) or context.sent
            _read_result(context, order, obx, notes, _Common(patient_id, id, time, known_at, ward))


def _order_number(order: _Order) -> str:
    """The filler's, else the placer's."""
    segments = [segment for segment in (order.obr, order.orc) if segment]
    return next((number for field in (3, 2) for segment in segments if (number := segment.get(field))), "")


@dataclass
class _Common:
    patient_id: str
    id: str
    time: int | None
    known_at: int
    ward: str | None


def _read_result(context: Context, order: _Order, obx: Segment, notes: list[str], common: _Common) -> None:
    draft, status = context.draft, obx.get(11).upper()
    if status in _NOTHING_YET:
        return
    if status not in _STATUSES and status not in _WITHDRAWN:
        raise obx.refusal(TABLE_VALUE, 11, "is not a result status of table 0085")
    value, comparator, text = _value(obx, context.sender.decimal_comma)
    if status == "X" and value is not None:
        value, comparator, text = None, 0, _NO_RESULT
    if value is None and not text and status not in _WITHDRAWN:
        if status not in ("X", "F", "C", "") or not any(notes):
            _without_value(context, obx, status, common)
            return
        text = _NO_RESULT  # the note says why
    if common.time is None and status not in _WITHDRAWN:
        raise (order.obr or obx).refusal(MISSING, 7, "has no collection time, and nor have SPM-17 and OBX-14")
    term = draft.term(obx.place(3), LABS, obx.codings(3), _unit(obx), specimen=_specimen(order))
    spelled = obx.text(7)
    low, high = reference_range(spelled, context.sender.decimal_comma) if spelled else (None, None)
    withdrawn = status in _WITHDRAWN
    if not status and order.obr:
        status = order.obr.get(25).upper().replace("A", "P")  # of an order, A means that some results are in
    draft.records.append(
        Record(
            *(common.patient_id, term, common.time or context.sent),
            known_at=max(common.known_at, context.sent) if withdrawn else common.known_at,
            value=value,
            low=low,
            high=high,
            comparator=comparator,
            retracted=int(withdrawn),
            id=common.id,
            text=shortened(text),
            flag=shortened(" ".join(map(obx.part, obx.repetitions(8))).strip()),
            comment=shortened("\n".join(filter(None, (*notes, *order.notes)))),
            ward=common.ward,
            status=_STATUSES.get(status),
            range_text=shortened(spelled),
        )
    )


def _without_value(context: Context, obx: Segment, status: str, common: _Common) -> None:
    """An empty field changes nothing, but its status may."""
    cleared = status == "X" or obx.raw(5) == NULL
    if (cleared or status in ("U", "V", "F")) and (
        earlier := context.draft.held(common.patient_id, LABS, common.id).get(common.id)
    ):
        if cleared:
            context.draft.retract(earlier, max(common.known_at, context.sent))
        elif earlier.status == PRELIMINARY:
            context.draft.put(earlier._replace(status=None), earlier, common.known_at)


def _value(obx: Segment, decimal_comma: bool) -> tuple[float | None, int, str | None]:
    kind, repetitions = obx.get(2).upper(), obx.repetitions(5)
    if kind in _ATTACHED:
        return None, 0, "an attachment, in the raw message" if repetitions else None
    if kind in _CODED:
        pairs = [(obx.part(one), obx.part(one, 2) or obx.part(one, 9)) for one in repetitions]
        return None, 0, "\n".join(f"{name} ({code})" if name and code else name or code for code, name in pairs)
    text = obx.text(5)
    if kind == "SN":
        text = "\n".join("".join(obx.part(one, part) for part in range(1, 5)) for one in repetitions)
    if kind not in _NEVER_A_QUANTITY and (found := quantity(text, decimal_comma)):
        return *found, None
    return None, 0, text


def _unit(obx: Segment) -> str:
    unit, second = obx.get(6), obx.get(6, 2)
    if unit.endswith("10") and second[:1].isdigit():  # 10^9/L, with its caret unescaped
        return f"{unit}^{second}"
    return unit or second


def _specimen(order: _Order) -> str:
    if order.spm:
        return (order.spm.get(4, 2) or order.spm.get(4))[:200]
    return (order.obr.get(15, 1, 2) or order.obr.get(15))[:200] if order.obr else ""
