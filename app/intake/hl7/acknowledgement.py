"""The answer to a message."""

import re
from typing import NamedTuple

from app.intake.hl7.syntax import EVENT, INTERNAL, MESSAGE_TYPE, PROCESSING_ID, UNREADABLE, VERSION, Delimiters, Header
from app.intake.senders import Hl7Sender
from app.store.ids import new_id
from app.timeline import clock

_REJECTIONS = (MESSAGE_TYPE, EVENT, PROCESSING_ID, VERSION)
_NAMES = {
    "100": "Segment sequence error",
    "101": "Required field missing",
    "102": "Data type error",
    "103": "Table value not found",
    "200": "Unsupported message type",
    "201": "Unsupported event code",
    "202": "Unsupported processing id",
    "203": "Unsupported version id",
    "204": "Unknown key identifier",
    "205": "Duplicate key identifier",
    "207": "Application internal error",
}


class Fault(NamedTuple):
    code: str
    text: str


def acknowledgement(header: Header, sender: Hl7Sender, fault: Fault | None, insisting: bool = False) -> bytes | None:
    """None where MSH-15 and MSH-16 ask for no answer, unless the transport is `insisting` on one."""
    code = "AA"
    if fault:
        rejected = fault.code in _REJECTIONS or header is UNREADABLE
        code = "AR" if rejected else sender.on_failure if fault.code == INTERNAL else sender.on_bad_content
    accept, application = (header.msh.get(field).upper() for field in (15, 16))
    due = ("AL", "SU" if code == "AA" else "ER")
    if (accept or application) and sender.acknowledge != "original":
        if accept in due:
            code = "CE" if fault and fault.code == INTERNAL and code == "AR" else f"C{code[1]}"  # CR is for MSH alone
        elif application not in due and not insisting and sender.acknowledge == "as_asked":
            return None
    return _written(header, code, fault)


def _written(header: Header, code: str, fault: Fault | None) -> bytes:
    marks, raw = header.marks, header.msh.raw
    sent = f"{clock.moment(clock.now()):%Y%m%d%H%M%S}+0000"
    kind = marks.component.join(["ACK", header.event, "ACK"])
    msh = [
        "MSH",
        raw(2),
        raw(5),
        raw(6),
        raw(3),
        raw(4),
        sent,
        "",
        kind,
        new_id()[-20:],
        raw(11) or "P",
        raw(12) or "2.5",
    ]
    segments = [msh + [""] * 5 + [raw(18)] if raw(18) else msh, ["MSA", code, raw(10)]]
    if fault:
        text = _escaped(fault.text, marks)
        segments[1].append(_escaped(fault.text[:80], marks))
        condition = [fault.code, _NAMES[fault.code], "HL70357"]
        early = re.fullmatch(r"2\.[1-4](\.\d)?", header.msh.get(12))  # these versions have only ERR-1
        first = marks.component * 3 + marks.subcomponent.join(condition) if early else ""
        segments.append(["ERR", first, "", marks.component.join(condition), "E", "", "", "", text])
    return "".join(marks.field.join(fields) + "\r" for fields in segments).encode("latin-1", "replace")


def _escaped(text: str, marks: Delimiters) -> str:
    letters = dict(zip(marks, "FSRET", strict=True))
    return re.sub(
        f"[{re.escape(''.join(marks))}]", lambda found: f"{marks.escape}{letters[found[0]]}{marks.escape}", text
    )
