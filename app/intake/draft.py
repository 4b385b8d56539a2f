"""What messages come to, before it is stored: records, merges, and the codes that they used."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

import orjson

from app.errors import Fault, InvalidInput
from app.intake import cells
from app.intake.senders import Coding, Sender
from app.store import Store
from app.store.identifiers import Identifier
from app.store.messages import SentCode
from app.store.records import Basis, Mark
from app.timeline.catalogue import Catalogue
from app.timeline.clock import DAWN, FOREVER
from app.timeline.records import INTERVALS, LABS, PATIENTS, SEXES, Record, Term

MEDICATION, DIAGNOSIS = "medication", "diagnosis"
INPATIENT, EMERGENCY, OUTPATIENT = "inpatient", "emergency", "outpatient"
_MOST_CODINGS = 4
FACTS = ("patient_id", "sex", "birth_date", "death_time")


class Refusal(InvalidInput):
    """`code` is the protocol's own for the kind of fault."""

    def __init__(self, code: str, place: str, cause: str) -> None:
        super().__init__(f"{place}: {cause}" if place else cause, [Fault(place, cause)])
        self.code = code


def shortened(text: str | None, limit: int = cells.MAX_TEXT) -> str | None:
    """For text that is only shown. The raw message keeps all of it."""
    if not text:
        return None
    return (text if len(text) <= limit else f"{text[: limit - 1]}…").replace("\0", "\N{REPLACEMENT CHARACTER}")


class Sent(NamedTuple):
    """How a sender put what a record is of. It stays with the term, so that a later mapping can be applied."""

    sender: str
    kind: str  # `LABS`, or an interval's kind
    codes: Sequence[Sequence[str]]  # each with its system
    unit: str

    @classmethod
    def of(cls, text: str) -> "Sent":
        return cls(*orjson.loads(text))

    def meaning(self, sender: Sender, catalogue: Catalogue) -> tuple[Coding, str, str]:
        """The coding that counts, and the code and unit to store."""
        codings = [Coding(code, "", system) for code, system in self.codes]
        coding, code = chosen_code(sender, catalogue, codings, self.kind)
        return coding, code, sender.unit(coding.code, self.unit)


def chosen_code(sender: Sender, catalogue: Catalogue, codings: Sequence[Coding], kind: str) -> tuple[Coding, str]:
    """Of several codes for one thing: one that is mapped, else a test that the catalogue knows, else the first."""
    if mapped := sender.mapped(codings):
        return mapped
    coding = next((one for one in codings if kind == LABS and catalogue.knows(one.code)), codings[0])
    return coding, coding.code


@dataclass
class Draft:
    store: Store
    catalogue: Catalogue
    sender_name: str
    sender: Sender
    zone: tzinfo | None
    now: int
    patient_ids: set[str] = field(default_factory=set)
    records: list[Record] = field(default_factory=list)
    merges: list[tuple[str, str]] = field(default_factory=list)  # retired, survivor
    identifiers: list[Identifier] = field(default_factory=list)
    codes: set[SentCode] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    _marks: dict[str, Mark | None] = field(default_factory=dict)  # where each patient stood when first read
    _read: tuple[str, tuple[str, ...], Sequence[Record]] = ("", (), ())

    def term(self, place: str, kind: str, codings: Sequence[Coding], unit: str = "", **more: str) -> Term:
        codes = list(dict.fromkeys((one.code, one.system[:100]) for one in codings))[:_MOST_CODINGS]
        for words in (*(part for pair in codes for part in pair), unit, *more.values()):
            if len(words) > cells.MAX_NAME or "\0" in words:
                cells.field(place, cells.text, words)
        sent = Sent(self.sender_name, kind, codes, unit)
        (_, code, unit), text = sent.meaning(self.sender, self.catalogue), orjson.dumps(tuple(sent)).decode()
        self.codes.add(SentCode(text, code, unit, shortened(codings[0].name, cells.MAX_NAME) or ""))
        return (
            Term(LABS, code, "", unit, **more, sent=text)
            if kind == LABS
            else Term(INTERVALS, code, kind, **more, sent=text)
        )

    def read_ahead(self, patient_id: str, prefixes: Sequence[str]) -> None:
        """One read for several calls of `held`."""
        found, mark = self.store.records.current(patient_id, prefixes)
        self._read = patient_id, tuple(prefixes), found
        self._marks.setdefault(patient_id, mark)

    @property
    def basis(self) -> Basis | None:
        """For a draft that is about one patient, and merges nobody."""
        (patient_id, prefixes, found), about = self._read, {one.patient_id for one in self.records}
        if about != {patient_id} or self.merges:
            return None
        stored = {one.id for one in found}
        return Basis(
            self._marks[patient_id], all(one.id.startswith(prefixes) and one.id not in stored for one in self.records)
        )

    def held(self, patient_id: str, table: str, *prefixes: str) -> dict[str, Record]:
        """By id: the newest version of each record whose id has one of `prefixes`, stored or in this draft."""
        if self._read[0] != patient_id or not all(prefix.startswith(self._read[1]) for prefix in prefixes):
            self.read_ahead(patient_id, prefixes)
        found = (one for one in (*self._read[2], *self.records) if one.id.startswith(prefixes))
        return {one.id: one for one in found if one.term.table == table and one.patient_id == patient_id}

    def put(self, record: Record, earlier: Record | None, changed_at: int) -> None:
        """A change is known from `changed_at`, and after the version that it replaces.

        A closing takes its opening's place, as an end shows only from its time anyway.
        """
        if earlier is None:
            self.records.append(record)
        elif (record := record._replace(known_at=earlier.known_at)) != earlier:
            closes = earlier.end == FOREVER and record._replace(end=FOREVER) == earlier
            later = max(changed_at, earlier.known_at + 1)
            self.records.append(record if closes else record._replace(known_at=later))

    def retract(self, earlier: Record, at: int) -> None:
        self.put(earlier._replace(retracted=1), earlier, at)

    def person(self, patient_id: str, sex: str | None, born: int | None, died: int | None, decisive: bool) -> None:
        """Only a `decisive` source changes a fact, or withdraws a death (`died` is then `FOREVER`).

        A laboratory's stale copy of a birth date would otherwise undo each correction.
        """
        self.patient_ids.add(patient_id)
        facts = [("patient_id", DAWN, 0.0)]
        facts += [("sex", DAWN, float(SEXES.index(sex)))] if sex else []
        facts += [(name, when, 0.0) for name, when in (("birth_date", born), ("death_time", died)) if when is not None]
        held = self.held(patient_id, PATIENTS, *FACTS)
        for name, time, value in facts:
            earlier = held.get(name)
            if time == FOREVER:
                if earlier:
                    self.retract(earlier, self.now)
            elif decisive or not earlier:
                self.put(Record(patient_id, Term(PATIENTS, name), time, value=value, id=name), earlier, self.now)
            elif (time, value) != (earlier.time, earlier.value):
                self.notes.append(f"Its {name} is not the stored one, which stands.")
