"""Records as they were reported: one row a version, for results, intervals and facts about a patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from app.kernels import Array
from app.timeline.clock import FOREVER, UNSET

PATIENTS, LABS, INTERVALS = "patients", "labs", "intervals"
ENCOUNTER = "encounter"
COMPARATORS = ("", "<", "<=", ">", ">=")
SEXES = ("female", "male", "other")
TEXT_FIELDS = ("id", "text", "flag", "comment", "ward", "dose", "status", "range_text", "memo")
PRELIMINARY, CORRECTED = "preliminary", "corrected"  # a result with no status is final

ROW = np.dtype(
    [
        ("patient", "i4"),
        ("seq", "i4"),  # counts a patient's versions in order of arrival
        ("record", "i4"),  # the `seq` of this record's first version
        ("term", "i4"),
        ("time", "i8"),
        ("end", "i8"),
        ("known_at", "i8"),
        ("replaced_at", "i8"),  # when the next version became known
        ("value", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("comparator", "i4"),
        ("retracted", "i4"),
    ]
)
_BLANK = np.array([(0, 0, 0, 0, 0, FOREVER, UNSET, FOREVER, np.nan, np.nan, np.nan, 0, 0)], ROW)
_OPAQUE = np.dtype(f"V{ROW.itemsize}")


def blank_rows(count: int) -> Array:
    return _BLANK.view(_OPAQUE).repeat(count).view(ROW)


def take_rows(rows: Array, index: Array) -> Array:
    # numpy copies structured rows field by field, several times slower than as opaque bytes.
    return rows.view(_OPAQUE)[index].view(ROW)


def join_rows(parts: Sequence[Array]) -> Array:
    return np.concatenate([part.view(_OPAQUE) for part in parts or [blank_rows(0)]]).view(ROW)


def text_columns(rows: Sequence[Sequence[Any]]) -> dict[str, Array]:
    """Those in use, of rows that end in the `TEXT_FIELDS`."""
    columns = zip(TEXT_FIELDS, list(zip(*rows, strict=True))[-len(TEXT_FIELDS) :], strict=False)
    return {name: np.array(cells, object) for name, cells in columns if any(cells)}


class Term(NamedTuple):
    """What a record is of, in its sender's words."""

    table: str
    code: str
    kind: str = ""
    unit: str = ""
    specimen: str = ""
    route: str = ""
    sent: str = ""  # of a message: what its mapping made the code and unit from


class Record(NamedTuple):
    """One version on its own, as messages are read. The fields after `retracted` are the `TEXT_FIELDS`."""

    patient_id: str
    term: Term
    time: int
    end: int = FOREVER
    known_at: int = UNSET
    value: float | None = None
    low: float | None = None
    high: float | None = None
    comparator: int = 0
    retracted: int = 0
    id: str = ""
    text: str | None = None
    flag: str | None = None
    comment: str | None = None
    ward: str | None = None
    dose: str | None = None
    status: str | None = None
    range_text: str | None = None
    memo: str | None = None  # for the reader of later messages about the record; never shown


@dataclass(frozen=True)
class Records:
    """`rows` index into `patient_ids` and `terms`. `texts` has only the columns that are in use."""

    patient_ids: Sequence[str]
    terms: Sequence[Term]
    rows: Array
    texts: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Records":
        patients: dict[str, int] = {}
        terms: dict[Term, int] = {}
        rows = [
            (
                *(patients.setdefault(one.patient_id, len(patients)), 0, 0, terms.setdefault(one.term, len(terms))),
                *(one.time, one.end, one.known_at, FOREVER, one.value, one.low, one.high),
                *(one.comparator, one.retracted),
            )
            for one in records
        ]
        return cls(list(patients), list(terms), np.array(rows, ROW), text_columns(records))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: Array) -> "Records":
        texts = {name: column[index] for name, column in self.texts.items()}
        return replace(self, rows=take_rows(self.rows, index), texts=texts)

    def text(self, name: str) -> Array:
        return self.texts[name] if name in self.texts else np.full(len(self), None)

    def renamed(self, names: Mapping[str, str]) -> "Records":
        """With some patients under other ids. Two may become one."""
        return replace(self, patient_ids=[names.get(name, name) for name in self.patient_ids]).renumbered({}, {})

    def renumbered(self, patients: dict[str, int], terms: dict[Term, int]) -> "Records":
        """The same records, indexing into the given numberings, which gain what they lack."""
        rows = join_rows([self.rows])
        patient = [patients.setdefault(name, len(patients)) for name in self.patient_ids]
        term = [terms.setdefault(term, len(terms)) for term in self.terms]
        rows["patient"] = np.array(patient, "i4")[rows["patient"]]
        rows["term"] = np.array(term, "i4")[rows["term"]]
        return Records(list(patients), list(terms), rows, self.texts)

    @staticmethod
    def stacked(parts: Sequence["Records"]) -> "Records":
        """Join parts whose numberings agree with the last one's."""
        names = {name for part in parts for name in part.texts}
        texts = {name: np.concatenate([part.text(name) for part in parts]) for name in names}
        return replace(parts[-1], rows=join_rows([part.rows for part in parts]), texts=texts)

    @staticmethod
    def joined(parts: Sequence["Records"]) -> "Records":
        patients: dict[str, int] = {}
        terms: dict[Term, int] = {}
        return Records.stacked([part.renumbered(patients, terms) for part in (NO_RECORDS, *parts)])


NO_RECORDS = Records((), (), blank_rows(0))
