"""Bytes to segments and fields. Text is split first, and unescaped last."""

import re
from typing import NamedTuple

from app.intake.draft import Refusal
from app.intake.senders import Coding

# HL7 table 0357.
SEQUENCE, MISSING, DATA_TYPE, TABLE_VALUE = "100", "101", "102", "103"
MESSAGE_TYPE, EVENT, PROCESSING_ID, VERSION = "200", "201", "202", "203"
UNKNOWN_KEY, DUPLICATE_KEY, INTERNAL = "204", "205", "207"
MAX_SEGMENTS = 50_000
NULL = '""'
PADDING = b"\xef\xbb\xbf\x0b\x1c \t\r\n"  # a byte-order mark, MLLP's frame, and blank lines

_CHARSETS = {f"8859/{part}": f"iso-8859-{part}" for part in (*range(1, 10), 15)}
_CHARSETS |= {"UNICODE UTF-8": "utf-8", "UNICODE": "utf-8", "UTF-8": "utf-8", "GB 18030-2000": "gb18030"}
_CHARSETS |= {"BIG-5": "big5", "KS X 1001": "euc_kr", "ISO IR87": "iso2022_jp", "ISO IR159": "iso2022_jp_1"}
_BARE = ("PID", "PV1", "PV2", "PD1", "EVN", "ORC", "NTE", "SPM")  # sent with no fields at all
_LINE = re.compile(r"[^\r\n]+")
_HEADER = re.compile(rb"MSH([^\w\s])([^\w\s]{2,5}?)\1[^\r\n]*")


class Delimiters(NamedTuple):
    field: str = "|"
    component: str = "^"
    repetition: str = "~"
    escape: str = "\\"
    subcomponent: str = "&"


class Segment:
    """Fields, components and subcomponents count from 1, as the standard does."""

    __slots__ = ("_encoding", "_marks", "fields", "name", "number")

    def __init__(self, line: str, number: int, marks: Delimiters, encoding: str) -> None:
        self.fields = line.split(marks.field)
        self.name, self.number, self._marks, self._encoding = self.fields[0].upper(), number, marks, encoding
        if self.name == "MSH":
            self.fields.insert(1, marks.field)

    def raw(self, field: int) -> str:
        return self.fields[field] if field < len(self.fields) else ""

    def get(self, field: int, component: int = 1, subcomponent: int = 1) -> str:
        """Of the first repetition. A cleared field reads as empty."""
        if field >= len(self.fields) or not (text := self.fields[field]):
            return ""
        if text.isalnum():  # most fields have no delimiter to split at
            return text if component == subcomponent == 1 else ""
        return self.part(text.partition(self._marks.repetition)[0], component, subcomponent)

    def repetitions(self, field: int) -> list[str]:
        """Still escaped: for `part` and `plain`."""
        return [text for text in self.raw(field).split(self._marks.repetition) if text]

    def part(self, repetition: str, component: int = 1, subcomponent: int = 1) -> str:
        components = repetition.split(self._marks.component, component)
        if component > len(components):
            return ""
        parts = components[component - 1].split(self._marks.subcomponent, subcomponent)
        return self.plain(parts[subcomponent - 1]) if subcomponent <= len(parts) else ""

    def text(self, field: int) -> str:
        """A whole field as free text, a repetition a line. Senders seldom escape the delimiters in it."""
        return "\n".join(filter(None, map(self.plain, self.repetitions(field))))

    def codings(self, field: int) -> list[Coding]:
        """A coded field's code and its alternate. One that has only a text is known by that."""
        first = self.raw(field).partition(self._marks.repetition)[0]
        parts = [*map(self.plain, first.split(self._marks.component)[:6]), *[""] * 6]
        found = [Coding(*parts[start : start + 3]) for start in (0, 3) if parts[start]]
        return found or [Coding(parts[1])] * bool(parts[1])

    def plain(self, text: str) -> str:
        if self._marks.escape in text:
            mark = re.escape(self._marks.escape)
            text = re.sub(rf"{mark}([FSTREHNP]|X(?:[0-9A-Fa-f]{{2}})+|\.[a-z]{{2}}[ +\d-]*){mark}", self._meant, text)
        return "" if text == NULL else text.strip()

    def place(self, field: int) -> str:
        return f"segment {self.number}, {self.name}-{field}"

    def refusal(self, code: str, field: int, cause: str) -> Refusal:
        return Refusal(code, self.place(field), cause)

    def _meant(self, found: re.Match[str]) -> str:
        marks, code = self._marks, found[1]
        if code[0] == "X":
            try:
                return bytes.fromhex(code[1:]).decode(self._encoding).replace("\0", "\N{REPLACEMENT CHARACTER}")
            except UnicodeError:
                return found[0]
        if code[0] == ".":
            return "\n" if code[1:3] in ("br", "sp", "ce") else ""
        meanings = marks.field, marks.component, marks.subcomponent, marks.repetition, marks.escape, "", "", "#"
        return meanings["FSTREHNP".index(code)]


class Header:
    """MSH, read byte for byte, as it must be before the character set is known."""

    def __init__(self, raw: bytes) -> None:
        if not (found := _HEADER.match(raw)):
            raise Refusal(SEQUENCE, "segment 1", "is not an MSH segment, so this is no HL7 v2 message")
        field, others = found[1].decode("latin-1"), found[2].decode("latin-1")[:4]
        self.marks = Delimiters(field, *others, *Delimiters()[1 + len(others) :])
        if len(set(self.marks)) < len(self.marks):
            raise Refusal(DATA_TYPE, "segment 1, MSH-2", "uses one character for two delimiters")
        self.msh = msh = Segment(found[0].decode("latin-1").replace("\0", ""), 1, self.marks, "latin-1")
        self.sender = "@".join(_readable(msh.get(place) or msh.get(place, 2))[:60] for place in (3, 4))
        self.type, self.event = msh.get(9).upper()[:10], msh.get(9, 2).upper()[:10]
        self.control_id = msh.get(10)[:200]


def _readable(text: str) -> str:
    """Settings and ids name a sender in ASCII, whatever its character set."""
    return text.encode("ascii", "backslashreplace").decode()


UNREADABLE = Header(b"MSH|^~\\&|||||||||P|2.5")


def header_of(raw: bytes) -> Header:
    try:
        return Header(raw)
    except Refusal:
        return UNREADABLE


def segments_of(raw: bytes, header: Header, fallback: str | None) -> list[Segment]:
    declared = header.msh.get(18).upper()
    if declared not in ("", "ASCII", *_CHARSETS) and not fallback and not raw.isascii():
        raise header.msh.refusal(TABLE_VALUE, 18, "names an unknown character set; give the sender's `charset`")
    encoding = _CHARSETS.get(declared) or fallback or "utf-8"
    try:
        text = raw.decode(encoding)
    except UnicodeError:
        raise header.msh.refusal(
            DATA_TYPE, 18, f"the message is not {encoding} text; give the sender's `charset`"
        ) from None
    lines: list[list[str]] = []
    for line in _LINE.findall(text):
        start = line.lstrip()[:4]
        if start == f"ADD{header.marks.field}":  # it continues the segment before
            lines[-1].append(line.lstrip()[4:])
        elif start[:3].isalnum() and start[3:] == header.marks.field:
            lines.append([line.lstrip()])
        elif start in _BARE:
            lines.append([start])
        elif start and start != "ADD":
            lines[-1].append(f"\n{line}")  # a line break that should have been escaped
    if len(lines) > MAX_SEGMENTS:
        raise Refusal(SEQUENCE, "", f"the message has over {MAX_SEGMENTS:,} segments")
    return [Segment("".join(parts), number, header.marks, encoding) for number, parts in enumerate(lines, start=1)]
