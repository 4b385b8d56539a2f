"""RDE and RAS: drugs as ordered, and as given."""

import re

from app.intake.draft import MEDICATION, Refusal, shortened
from app.intake.hl7.context import Context, id_part
from app.intake.hl7.syntax import DATA_TYPE, MISSING, TABLE_VALUE, UNKNOWN_KEY, Segment
from app.intake.senders import Coding
from app.timeline.clock import DAY, FOREVER, HOUR, MINUTE, SECOND
from app.timeline.records import INTERVALS, Record

# ORC-1 (HL7 table 0119) and, for a change of status, ORC-5 (table 0038).
_HOLDS, _CANCELS, _HELD = ("HD", "OH", "HR"), ("CA", "OC", "CR"), "held"
_STOPS = ("DC", "OD", "DR", "RP", "RQ", "RU", "CM", *_HOLDS)
_RELEASES, _STATES = ("RL", "OE", "OR"), ("NW", "OK", "XO", "XX", "XR", "RO", "RE", "SC", "CH", "PA", "RF", "AF", "")
_REFUSED = ("UA", "UC", "UD", "UH", "UR", "UX", "UM", "UF", "DF")  # "unable to": nothing has changed
# Of a duration: in TQ1-6, and in the timing field of earlier versions.
_UNITS = {"min": MINUTE, "h": HOUR, "hr": HOUR, "d": DAY, "day": DAY, "days": DAY, "wk": 7 * DAY, "mo": 30 * DAY}
_LETTERS = {"S": SECOND, "M": MINUTE, "H": HOUR, "D": DAY, "W": 7 * DAY, "L": 30 * DAY}


def _groups(segments: list[Segment], opener: str) -> list[list[Segment]]:
    groups: list[list[Segment]] = []
    for segment in segments:
        if segment.name == opener:
            groups.append([])
        if groups:
            groups[-1].append(segment)
    return groups


def _first(group: list[Segment], name: str) -> Segment | None:
    return next((segment for segment in group if segment.name == name), None)


def _dose(segment: Segment, amount: int, unit: int) -> str | None:
    return (
        shortened(f"{segment.get(amount)} {segment.get(unit, 2) or segment.get(unit)}".strip())
        if segment.get(amount)
        else None
    )


def _length(amount: str, unit: int | None) -> int:
    return int(float(amount) * unit) if unit and re.fullmatch(r"0*[1-9][0-9]{0,3}(\.[0-9]{1,9})?", amount) else FOREVER


def _following(id: str) -> str:
    name, _, course = id.rpartition("|")
    return f"{name}|{int(course) + 1}"


def _route(rxr: Segment | None) -> str:
    return (rxr.get(1) or rxr.get(1, 2)) if rxr else ""


def read_orders(context: Context, patient_id: str, segments: list[Segment]) -> None:
    if not (groups := _groups(segments, "ORC")):
        raise Refusal(MISSING, "ORC", "is missing")
    for group in groups:
        _Order(context, patient_id, group).read()


class _Order:
    """One interval for each drug of the order, and a further one when a hold is released or a new dose starts."""

    def __init__(self, context: Context, patient_id: str, group: list[Segment]) -> None:
        self._context, self._draft, self._patient_id, self._orc = context, context.draft, patient_id, group[0]
        # What the pharmacy encoded, from RXE on, takes the place of what was asked for.
        self._rxe = _first(group, "RXE")
        self._encoded, self._group = group[group.index(self._rxe) :] if self._rxe else group, group
        numbers = list(filter(None, (self._orc.get(2), self._orc.get(3))))
        if not numbers:
            raise self._orc.refusal(MISSING, 2, "has no order number, and nor has ORC-3")
        for number in numbers[::-1]:
            self._prefix = context.id("order", number)
            if held := self._draft.held(patient_id, INTERVALS, self._prefix):
                break
        self._held = held
        self._entered = context.time(self._orc, 9)
        # Some senders repeat the order's own ORC-9 in every later message about it.
        repeated = any(one.known_at >= (self._entered or 0) for one in held.values())
        self._at = self._entered if self._entered and not repeated else context.sent

    def read(self) -> None:
        asked, status = self._orc.get(1).upper(), self._orc.get(5).upper()
        if asked in _REFUSED:
            return
        if asked not in (*_STOPS, *_CANCELS, *_RELEASES, *_STATES):
            raise self._orc.refusal(TABLE_VALUE, 1, "is not an order control code of a drug order")
        if asked in _STATES or not self._held:  # a stop may overtake its order, or the order be older than the feed
            if not self._held and not self._drugs() and asked not in _STATES:
                raise self._orc.refusal(UNKNOWN_KEY, 2, "names an order that is not stored, and no drug")
            self._state()
        control = asked
        if asked in _STATES:  # the pharmacy may mark an order complete once it has dispensed it
            control = "RL" if status == "IP" else "" if status == "CM" and asked != "SC" else status
        courses = list(self._draft.held(self._patient_id, INTERVALS, self._prefix).values())
        effective = self._context.time(self._orc, 15) or self._at
        for one in self._latest(courses) if control in _RELEASES else courses:
            if control in _CANCELS:
                self._draft.retract(one._replace(memo=None), self._at)
            elif control in _HOLDS and (one.end > effective and not one.retracted):
                self._stop(one, effective, _HELD)
            elif control in _STOPS and control not in _HOLDS and (one.end > effective or one.memo):
                self._stop(one, min(self._timing()[1], effective))
            elif control in _RELEASES and one.memo == _HELD and one.known_at <= self._at + SECOND:
                self._resume(one, max(effective, one.time))

    def _resume(self, held: Record, start: int) -> None:
        if start <= (end := self._timing()[1]):
            again = held._replace(
                id=_following(held.id), time=start, end=end, known_at=self._at, retracted=0, memo=None
            )
            self._draft.put(again, None, self._at)

    def _stop(self, course: Record, end: int, memo: str | None = None) -> None:
        end = min(end, course.end)
        stopped = course._replace(retracted=1) if end < course.time else course._replace(end=end)
        self._draft.put(stopped._replace(memo=memo), course, min(end, self._at))

    def _latest(self, courses: list[Record]) -> list[Record]:
        return list(
            {
                one.id.rpartition("|")[0]: one
                for one in sorted(courses, key=lambda one: int(one.id.rpartition("|")[2]))
            }.values()
        )

    def _state(self) -> None:
        if not (drugs := self._drugs()):
            if not self._held:
                raise (self._rxe or self._orc).refusal(MISSING, 2, "has no drug")
            return
        earlier = {one.id.rpartition("|")[0]: one for one in self._latest(list(self._held.values()))}
        changing = self._orc.get(1).upper() in ("XO", "XX", "XR")
        start, end = self._timing()
        route = _route(_first(self._encoded, "RXR") or _first(self._group, "RXR"))
        for segment, field, codings, dose in drugs:
            name = self._prefix + id_part(codings[0].code)
            term, old = (
                self._draft.term(segment.place(field), MEDICATION, codings, route=route),
                earlier.pop(name, None),
            )
            if old and not (changing and self._at >= old.known_at - SECOND):
                continue
            known_at = self._at if self._held else self._entered or min(start or self._at, self._at)
            course = Record(
                self._patient_id, term, start or self._at, end, known_at, id=f"{name}|1", dose=dose, status="order"
            )
            if old and (old.memo == _HELD or old.retracted):
                course = old._replace(term=term, dose=dose)
            elif old and (dose, route) != (old.dose, old.term.route) and start and old.time < min(start, self._at):
                self._stop(old, start)  # what has been given so far stands
                course, old = course._replace(id=_following(old.id)), None
            elif old:
                begins = start if start and old.id.endswith("|1") else old.time
                course = course._replace(id=old.id, time=begins, end=old.end if end == FOREVER else end)
            if course.end < course.time:
                raise segment.refusal(DATA_TYPE, field, "the order ends before it starts")
            self._draft.put(course, old, self._at)
        for dropped in earlier.values() if changing else ():
            self._stop(dropped, self._at)

    def _drugs(self) -> list[tuple[Segment, int, list[Coding], str | None]]:
        """The drug, and the other parts of a mixture."""
        rxo = _first(self._group, "RXO")
        places = [(self._rxe, 2, 3, 5)] if self._rxe else [(rxo, 1, 2, 4)] if rxo else []
        places += [(segment, 2, 3, 4) for segment in self._encoded if segment.name == "RXC"]
        found = {
            codings[0].code: (segment, field, codings, _dose(segment, amount, unit))
            for segment, field, amount, unit in places[::-1]
            if (codings := segment.codings(field))
        }
        return list(found.values())[::-1]

    def _timing(self) -> tuple[int | None, int]:
        time = self._context.time
        steps = [one for one in self._encoded if one.name == "TQ1"] or [one for one in self._group if one.name == "TQ1"]
        start = time(steps[0] if steps else None, 7) or time(self._rxe, 1, 4) or time(self._orc, 7, 4)
        end = time(steps[-1] if steps else None, 8) or time(self._rxe, 1, 5) or time(self._orc, 7, 5) or FOREVER
        planned = [(time(one, 7), _length(one.get(6), _UNITS.get(one.get(6, 2).lower()))) for one in steps]
        code = (self._rxe.get(1, 3) if self._rxe else "") or self._orc.get(7, 3)
        lasts = start or min((one.time for one in self._held.values()), default=self._at)
        for begins, length in planned or [(None, _length(code[1:], _LETTERS.get(code[:1].upper())))]:
            lasts = min((begins or lasts) + length, FOREVER)
        return start, min(end, lasts)


def read_administrations(context: Context, patient_id: str, segments: list[Segment]) -> None:
    draft = context.draft
    for order in _groups(segments, "ORC") or [segments]:
        number = order[0].get(2) or order[0].get(3) if order[0].name == "ORC" else ""
        for rxa in (segment for segment in order if segment.name == "RXA"):
            if not (start := context.time(rxa, 3)) or not (codings := rxa.codings(5)):
                raise rxa.refusal(MISSING, 5 if start else 3, "is empty")
            if (end := context.time(rxa, 4) or start) < start:
                raise rxa.refusal(DATA_TYPE, 4, "is before RXA-3")
            id = context.id("given", number, codings[0].code, str(start))[:-1]
            route = _route(_first(order[order.index(rxa) :], "RXR") or _first(order, "RXR"))
            term = draft.term(rxa.place(5), MEDICATION, codings, route=route)
            withheld = rxa.get(20).upper() in ("RE", "NA") or rxa.get(21).upper() == "D"
            known_at = context.sent if withheld else context.time(rxa, 22) or start
            given = Record(patient_id, term, start, end, known_at, retracted=int(withheld), id=id)
            earlier = draft.held(patient_id, INTERVALS, id).get(id)
            if not earlier or context.sent >= earlier.known_at - SECOND:
                draft.put(given._replace(dose=_dose(rxa, 6, 7), status="administration"), earlier, context.sent)
