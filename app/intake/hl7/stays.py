"""PV1 and DG1: stays, transfers and diagnoses."""

from app.intake.draft import DIAGNOSIS, EMERGENCY, INPATIENT, OUTPATIENT, shortened
from app.intake.hl7.context import Context, id_part
from app.intake.hl7.syntax import DATA_TYPE, Segment
from app.intake.senders import Coding
from app.timeline.clock import FOREVER, SECOND
from app.timeline.records import ENCOUNTER, INTERVALS, Record, Term

ADMIT, TRANSFER, DISCHARGE, REGISTER, UPDATE = "A01", "A02", "A03", "A04", "A08"
CANCEL_ADMIT, CANCEL_TRANSFER, CANCEL_DISCHARGE = "A11", "A12", "A13"
_MOVES = (ADMIT, TRANSFER, "A06", "A07")
STAY_EVENTS = (*_MOVES, DISCHARGE, REGISTER, UPDATE, CANCEL_ADMIT, CANCEL_TRANSFER, CANCEL_DISCHARGE)
_REOPENED = "reopened"
_CLASSES = {"I": INPATIENT, "E": EMERGENCY, "O": OUTPATIENT, "R": OUTPATIENT}  # HL7 table 0004
_IMPLIED = {ADMIT: INPATIENT, "A06": INPATIENT, "A07": OUTPATIENT, REGISTER: OUTPATIENT}


def ward_of(pv1: Segment | None) -> str | None:
    return shortened(pv1.get(3), 200) if pv1 else None


def visit_of(pid: Segment, pv1: Segment | None) -> str:
    return (pv1.get(19) if pv1 else "") or pid.get(18)


class Visit:
    """A visit is one interval for each class that it has had: an emergency, say, and then an admission."""

    def __init__(self, context: Context, patient_id: str, pid: Segment, pv1: Segment) -> None:
        self._context, self._draft, self._patient_id, self._pv1 = context, context.draft, patient_id, pv1
        self._number, self._event = visit_of(pid, pv1), context.event
        self._prefix = context.id("visit", self._number)
        self._admitted, self._left = context.time(pv1, 44), context.time(pv1, 45)
        self._happened = context.time(context.evn, 6) or min(context.time(context.evn, 2) or FOREVER, context.sent)
        self._held = self._draft.held(patient_id, INTERVALS, self._prefix)
        self._class = _CLASSES.get(pv1.get(2).upper())

    def read(self) -> None:
        parts = sorted((one for one in self._held.values() if not one.retracted), key=lambda one: one.time)
        if not self._number:  # only the admission time, or its being open, tells one visit from the next
            parts = [one for one in parts[-1:] if self._continues(one)]
        if self._event == REGISTER and self._pv1.get(2).upper() == "P":
            return  # only planned
        if parts and self._event in (ADMIT, REGISTER) and (self._admitted or 0) > parts[-1].end:
            self._begin(self._admitted or 0)  # a recurring account keeps its number
        elif self._event == CANCEL_ADMIT:
            self._cancel(parts)
        elif parts:
            self._change(parts[-1], first=len(parts) == 1)
        elif self._event in (*_MOVES, DISCHARGE, REGISTER, CANCEL_DISCHARGE) and not self._is_stale(
            *self._held.values()
        ):
            self._end_the_visit_before()
            self._begin(self._admitted or self._happened)

    def _end_the_visit_before(self) -> None:
        """A change of class may come with a new visit number."""
        if self._event not in ("A06", "A07"):
            return
        code, moved = self._class or _IMPLIED[self._event], max(self._admitted or 0, self._happened)
        stays = self._draft.held(self._patient_id, INTERVALS, self._context.id("visit")).values()
        running = [one for one in stays if one.end == FOREVER and one.time <= moved and not one.retracted]
        for last in sorted((one for one in running if one.term.code != code), key=lambda one: one.time)[-1:]:
            self._put(last._replace(end=moved), last, moved)

    def _cancel(self, parts: list[Record]) -> None:
        """What the admission ended goes on. One that is still on its way finds its cancellation here."""
        when = max(self._happened, self._context.sent)
        if not self._held:
            stay = Record(self._patient_id, Term(INTERVALS, INPATIENT, ENCOUNTER), when, known_at=when, retracted=1)
            self._draft.records.append(stay._replace(id=f"{self._prefix}1"))
        for one in parts[-1:]:
            self._draft.retract(one, when)
        for one in parts[-2:-1]:
            if one.time < one.end == parts[-1].time:
                self._draft.put(one._replace(end=FOREVER), one, when)

    def _continues(self, last: Record) -> bool:
        if self._event in (ADMIT, REGISTER) and self._is_stale(last) and last.end == last.time:
            return True
        if self._admitted:
            return self._admitted == last.time or (last.end == FOREVER and self._event not in (ADMIT, REGISTER))
        return last.end == FOREVER or self._event not in (ADMIT, REGISTER)

    def _is_stale(self, *newer: Record) -> bool:
        """Sent before what is stored of the visit."""
        return any(max(self._context.sent, self._happened) < one.known_at - SECOND for one in newer)

    def _begin(self, start: int) -> None:
        code = self._class or _IMPLIED.get(self._event, INPATIENT)
        end = self._end(FOREVER)
        end = start if code == OUTPATIENT and end == FOREVER else end  # nobody discharges a clinic visit
        term, id = Term(INTERVALS, code, ENCOUNTER), f"{self._prefix}{len(self._held) + 1}"
        self._put(Record(self._patient_id, term, start, end, start, id=id, ward=ward_of(self._pv1)), None, start)

    def _end(self, so_far: int) -> int:
        if self._event == CANCEL_DISCHARGE:
            return FOREVER
        if self._event == DISCHARGE:
            return self._left or self._happened
        # An update may mend a discharge time; before the discharge, one is only planned.
        return self._left if self._left and self._event == UPDATE and so_far != FOREVER else so_far

    def _change(self, last: Record, first: bool) -> None:
        if self._is_stale(last) and (self._event not in (DISCHARGE, CANCEL_DISCHARGE) or last.memo == _REOPENED):
            if self._event in (ADMIT, REGISTER) and first and (start := self._admitted or self._happened) < last.time:
                self._draft.records.append(last._replace(time=start, known_at=start))
                self._put(last._replace(time=start), last, start)  # its discharge came first, and did not say when
            return
        code = self._class or (_IMPLIED[self._event] if self._event in ("A06", "A07") else last.term.code)
        if code != last.term.code and self._moves_on(last):
            moved = max(self._happened, last.time)
            self._put(last._replace(end=min(last.end, moved)), last, moved)
            self._begin(moved)
            return
        start = self._admitted if self._admitted and first else last.time
        end = (
            start if last.end == last.time and self._event != DISCHARGE and code == OUTPATIENT else self._end(last.end)
        )
        end = end if first else max(end, start)  # a later part began when its message said, which may be too late
        changed = last._replace(time=start, end=end, ward=ward_of(self._pv1) or last.ward)
        if self._event == UPDATE:
            changed = changed._replace(term=last.term._replace(code=code))
        if self._event == CANCEL_DISCHARGE:  # so that the discharge changes nothing, should it arrive after this
            changed = changed._replace(memo=_REOPENED)
        when = end if self._event == DISCHARGE else self._happened if self._event in _MOVES else self._context.sent
        self._put(changed, last, when)

    def _moves_on(self, last: Record) -> bool:
        """Whether another class is a next part of the visit, and not a correction of the last."""
        if self._event == UPDATE:
            return last.end in (FOREVER, last.time) and self._happened > last.time
        return self._event in _MOVES and (last.end == FOREVER or self._happened >= last.end)

    def _put(self, stay: Record, earlier: Record | None, when: int) -> None:
        if stay.end < stay.time:
            raise self._pv1.refusal(DATA_TYPE, 45, "the discharge is before the admission")
        self._draft.put(stay, earlier, when)


def read_diagnoses(context: Context, patient_id: str, pid: Segment, pv1: Segment | None, dg1s: list[Segment]) -> None:
    """Known from the message, not from the admission that they are dated at: most are coded after discharge."""
    draft, admitted = context.draft, context.time(pv1, 44)
    prefix = context.id("diagnosis", visit_of(pid, pv1) or str(admitted or ""))
    held, known_at = (
        draft.held(patient_id, INTERVALS, prefix),
        min(context.time(context.evn, 2) or FOREVER, context.sent),
    )
    for dg1 in dg1s:
        if not (codings := dg1.codings(3) or [Coding(text[:200]) for text in [dg1.get(4)] if text]):
            continue
        id = prefix + id_part(dg1.get(20) or codings[0].code)
        earlier = held.get(id)
        if dg1.get(21).upper() == "D":
            if earlier:
                draft.retract(earlier, known_at)
            continue
        time = context.time(dg1, 5) or (earlier.time if earlier else admitted or known_at)
        held[id] = Record(patient_id, draft.term(dg1.place(3), DIAGNOSIS, codings), time, time, known_at, id=id)
        if not earlier or known_at >= earlier.known_at:
            draft.put(held[id], earlier, known_at)
