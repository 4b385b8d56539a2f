"""What messages come to, before it is stored: records, merges, and the codes that they used."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo

from app.errors import Fault, InvalidInput
from app.intake import cells
from app.intake.senders import Coding, Sender
from app.store import Store
from app.store.identifiers import Identifier
from app.store.messages import SentCode
from app.timeline.catalogue import Catalogue
from app.timeline.clock import DAWN, FOREVER, UNSET
from app.timeline.records import INTERVALS, LABS, PATIENTS, SEXES, Record, Term

MEDICATION, DIAGNOSIS = "medication", "diagnosis"
INPATIENT, EMERGENCY, OUTPATIENT = "inpatient", "emergency", "outpatient"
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
    fresh: bool = True  # unless its messages were stored before, and are being read again
    records: list[Record] = field(default_factory=list)
    merges: list[tuple[str, str]] = field(default_factory=list)  # retired, survivor
    identifiers: list[Identifier] = field(default_factory=list)
    codes: set[SentCode] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    _read: tuple[str, tuple[str, ...], Sequence[Record]] = ("", (), ())

    def term(self, place: str, kind: str, codings: Sequence[Coding], unit: str = "", **more: str) -> Term:
        """`kind` is `LABS`, or an interval's kind."""
        coding, code = chosen_code(self.sender, self.catalogue, codings, kind)
        meant = self.sender.unit(coding.code, unit)
        for words in (coding.code, coding.system, code, unit, *more.values()):
            if len(words) > cells.MAX_NAME or "\0" in words:
                cells.field(place, cells.text, words)
        name = shortened(coding.name, cells.MAX_NAME) or ""
        self.codes.add(SentCode(self.sender_name, kind, coding.code, unit, code, meant, coding.system, name))
        return Term(LABS, code, "", meant, **more) if kind == LABS else Term(INTERVALS, code, kind, **more)

    def read_ahead(self, patient_id: str, prefixes: Sequence[str]) -> None:
        """One read for several calls of `held`."""
        self._read = patient_id, tuple(prefixes), self.store.records.current(patient_id, prefixes)

    def held(self, patient_id: str, table: str, *prefixes: str) -> dict[str, Record]:
        """By id: the newest version of each record whose id has one of `prefixes`, stored or in this draft."""
        if self._read[0] != patient_id or not all(prefix.startswith(self._read[1]) for prefix in prefixes):
            self.read_ahead(patient_id, prefixes)
        found = (one for one in (*self._read[2], *self.records) if one.id.startswith(prefixes))
        return {one.id: one for one in found if one.term.table == table and one.patient_id == patient_id}

    def put(self, record: Record, earlier: Record | None, changed_at: int) -> None:
        """A change is known from `changed_at`, and after the version that it replaces.

        A closing takes its opening's place, as an end shows only from its time anyway. So does a new mapping.
        """
        if earlier is None:
            self.records.append(record)
        elif (record := record._replace(known_at=earlier.known_at)) != earlier:
            closes = earlier.end == FOREVER and record._replace(end=FOREVER) == earlier
            remapped = not self.fresh and record._replace(term=earlier.term) == earlier
            later = max(changed_at, earlier.known_at + 1)
            self.records.append(record if closes or remapped else record._replace(known_at=later))

    def retract(self, earlier: Record, at: int) -> None:
        self.put(earlier._replace(retracted=1), earlier, at)

    def person(self, patient_id: str, sex: str | None, born: int | None, died: int | None, decisive: bool) -> None:
        """Only a `decisive` source changes a fact back, or withdraws a death (`died` is then `FOREVER`).

        A laboratory's stale copy of a birth date would otherwise undo each correction.
        """
        facts = [("patient_id", DAWN, 0.0)]
        facts += [("sex", DAWN, float(SEXES.index(sex)))] if sex else []
        facts += [(name, when, 0.0) for name, when in (("birth_date", born), ("death_time", died)) if when is not None]
        held = self.held(patient_id, PATIENTS, *FACTS) if decisive and self.fresh else {}
        for name, time, value in facts:
            if time != FOREVER:
                fact = Record(patient_id, Term(PATIENTS, name), time, known_at=UNSET, value=value, id=name)
                self.put(fact, held.get(name), self.now)
            elif name in held:
                self.retract(held[name], self.now)
