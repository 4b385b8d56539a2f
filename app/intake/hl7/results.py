"""OBR and OBX: results, their corrections and their deletions."""

from dataclasses import dataclass, field
from functools import cached_property

from app.intake.draft import shortened
from app.intake.hl7.context import Context, id_part
from app.intake.hl7.identity import CANCELLED, Held, Memo, cancels
from app.intake.hl7.syntax import MISSING, NULL, TABLE_VALUE, Segment
from app.intake.quantities import quantity, reference_range
from app.intake.senders import Coding
from app.timeline.clock import DAWN
from app.timeline.records import CORRECTED, LABS, PRELIMINARY, Record, Term

# HL7 table 0085.
_STATUSES = dict.fromkeys("PRS", PRELIMINARY) | dict.fromkeys("CA", CORRECTED) | dict.fromkeys(("", *"FBVUX"))
_WITHDRAWN, _NOTHING_YET = ("D", "W"), ("I", "N", "O")
_CODED, _ATTACHED = ("CE", "CWE", "CNE", "CF"), ("ED", "RP")
_NEVER_A_QUANTITY = ("DT", "DTM", "TS", "TM", "ID", "IS")
_NO_RESULT = "no result"


@dataclass
class Order:
    orc: Segment | None = None
    obr: Segment | None = None
    spm: Segment | None = None
    notes: list[str] = field(default_factory=list)
    results: list[tuple[Segment, list[str]]] = field(default_factory=list)  # each with its own notes

    @cached_property
    def numbers(self) -> list[str]:
        """The filler's, and then the placer's."""
        segments = [segment for segment in (self.obr, self.orc) if segment]
        found = (next(filter(None, (segment.get(field) for segment in segments)), "") for field in (3, 2))
        return list(dict.fromkeys(filter(None, found)))


def orders_in(segments: list[Segment]) -> list[Order]:
    """The first holds the observations that come before any order."""
    orders, orc, notes = [Order()], None, list[str]()
    for segment in segments:
        order = orders[-1]
        match segment.name:
            case "ORC":
                orc, notes = segment, []
            case "OBR":
                orders.append(Order(orc, segment))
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


def read_results(context: Context, patient_id: str, orders: list[Order], ward: str | None) -> None:
    matched: set[str] = set()
    for order in orders:
        if order.obr or order.results:
            _Results(context, patient_id, order, ward, matched).read()


class _Results:
    def __init__(self, context: Context, patient_id: str, order: Order, ward: str | None, matched: set[str]) -> None:
        self._context, self._draft, self._patient_id, self._order = context, context.draft, patient_id, order
        self._ward, self._matched, self._specimen = ward, matched, _specimen(order)
        self._collected = context.time(order.spm, 17) or context.time(order.obr, 7)
        self._numbered = [context.id(number) for number in order.numbers]
        self._panel = id_part(order.obr.get(4)) if order.obr else ""

    def read(self) -> None:
        context, order = self._context, self._order
        if order.obr and order.obr.get(25).upper() == "X":
            self._cancel()
            return
        held = self._held(self._collected) if order.numbers else None
        for obx, notes in order.results:
            if codings := obx.codings(3):
                time = self._collected or context.time(obx, 14) or (None if order.obr else context.sent)
                self._read(obx, codings, notes, time, held or self._held(time))
            elif obx.get(2).upper() not in _ATTACHED and obx.text(5):
                self._draft.notes.append(f"Not read: {obx.place(3)} has no code for the test.")
        for line, correction in held.lines_left_over() if held else ():
            self._draft.retract(line._replace(memo=correction.memo), max(correction.known_at, context.sent))

    def _prefixes(self, time: int | None) -> list[str]:
        return self._numbered or [self._context.id(str(time))]

    def _held(self, time: int | None) -> Held:
        return Held(self._draft.held(self._patient_id, LABS, *self._prefixes(time)).values(), self._matched)

    def _cancel(self) -> None:
        """A mark is left, in case the results are still on their way."""
        context, prefixes = self._context, self._prefixes(self._collected)
        when = max(context.time(self._order.obr, 22) or 0, context.sent)
        id, memo = (
            f"{prefixes[0]}{CANCELLED}|{self._panel}|{self._collected}",
            str(Memo(when, context.sent, self._panel)),
        )
        mark = Record(
            self._patient_id,
            Term(LABS, CANCELLED),
            self._collected or DAWN,
            known_at=when,
            retracted=1,
            id=id,
            memo=memo,
        )
        for earlier in self._draft.held(self._patient_id, LABS, *prefixes[: None if self._collected else 1]).values():
            if not earlier.retracted and (before := Memo.of(earlier)).sent <= context.sent and cancels(mark, earlier):
                self._draft.retract(earlier._replace(memo=str(before._replace(sent=context.sent))), when)
        self._draft.records.append(mark)

    def _read(self, obx: Segment, codings: list[Coding], notes: list[str], time: int | None, held: Held) -> None:
        context, order, status = self._context, self._order, obx.get(11).upper()
        if status not in _STATUSES and status not in (*_WITHDRAWN, *_NOTHING_YET):
            raise obx.refusal(TABLE_VALUE, 11, "is not a result status of table 0085")
        if not status and order.obr:
            status = {"A": "P", "P": "P", "R": "R", "C": "C"}.get(order.obr.get(25).upper(), "")  # A: some are in
        withdrawn, (value, comparator, text) = status in _WITHDRAWN, _value(obx, context.sender.decimal_comma)
        if (status == "X" and value is not None) or (
            status in ("X", "F", "C", "") and value is None and not text and any(notes)
        ):
            value, comparator, text = None, 0, _NO_RESULT  # a note may say why
        issued = context.time(order.obr, 22) or context.time(obx, 19) or context.sent
        name = "|".join(map(id_part, [obx.get(21)] if obx.get(21) else [codings[0].code, obx.get(4)]))
        spelled = obx.text(7)
        record = Record(
            *(self._patient_id, Term(LABS, "", specimen=self._specimen), time or context.sent),
            known_at=max(issued, context.sent) if withdrawn else issued,
            value=value,
            comparator=comparator,
            retracted=int(withdrawn),
            text=shortened(text),
            flag=shortened(" ".join(map(obx.part, obx.repetitions(8))).strip()),
            comment=shortened("\n".join(filter(None, (*notes, *order.notes)))),
            ward=self._ward,
            status=_STATUSES.get(status),
            range_text=shortened(spelled),
            memo=str(Memo(issued, context.sent, self._panel)),
        )
        id, earlier = held.identify([prefix + name for prefix in self._prefixes(time)], record, bool(self._collected))
        if status in _NOTHING_YET:
            return
        if value is None and not text and record.flag and not earlier and status != "X":
            record = record._replace(text=(text := "no value"))  # some laboratories send only their verdict
        if value is None and not text and not withdrawn:  # an empty field changes nothing, but its status may
            if earlier and (status == "X" or obx.raw(5) == NULL):
                self._draft.retract(earlier._replace(memo=record.memo), max(issued, context.sent))
            elif earlier and status in ("U", "V", "F") and earlier.status == PRELIMINARY:
                self._draft.put(earlier._replace(status=None), earlier, issued)
            return
        if time is None and not withdrawn:
            raise (order.obr or obx).refusal(MISSING, 7, "has no collection time, and nor have SPM-17 and OBX-14")
        low, high = reference_range(spelled, context.sender.decimal_comma) if spelled else (None, None)
        term = self._draft.term(obx.place(3), LABS, codings, _unit(obx), specimen=self._specimen)
        self._draft.records += held.versions(record._replace(id=id, term=term, low=low, high=high), earlier)


def _value(obx: Segment, decimal_comma: bool) -> tuple[float | None, int, str | None]:
    kind, repetitions = obx.get(2).upper(), obx.repetitions(5)
    if kind in _ATTACHED:
        return None, 0, "an attachment, in the raw message" if repetitions else None
    if kind in _CODED:
        parts = [[obx.part(one, place) for place in (1, 2, 4, 5, 9)] for one in repetitions]
        pairs = [(own[0], own[1] or own[4]) if any(own[:2]) else (own[2], own[3] or own[4]) for own in parts]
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


def _specimen(order: Order) -> str:
    if order.spm:
        return (order.spm.get(4, 2) or order.spm.get(4))[:200]
    return (order.obr.get(15, 1, 2) or order.obr.get(15))[:200] if order.obr else ""
