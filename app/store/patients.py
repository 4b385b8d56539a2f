"""Patients' numbers, through any merges, and the locks that writers take on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.kernels import Array
from app.store.database import Database
from app.store.dialects import overwriting
from app.timeline.clock import UNSET
from app.timeline.records import PATIENTS, Records
from app.timeline.versions import Settlement, Verdict

_COUNTED = ("number", "patient_id", "next_seq")
_RECOUNTED = overwriting(["number"], ["next_seq"])


class Patient(NamedTuple):
    number: int
    next_seq: int
    survivor: str | None


class PatientStore:
    def __init__(self, database: Database) -> None:
        self._database, self._sql = database, database.dialect

    def locked(self, patient_ids: Sequence[str]) -> dict[str, Patient]:
        """Writers insert, and then lock, in one order, so that they cannot deadlock."""
        columns = f"patient_id, {', '.join(Patient._fields)}"
        sql = f"SELECT {columns} FROM patients WHERE patient_id {self._sql.in_list}"
        locking, listed = f"{sql} ORDER BY number {self._sql.for_update}", self._sql.as_list(patient_ids)
        alone = len(patient_ids) == 1
        found = self._database.query(locking if alone else sql, listed)
        if missing := sorted(set(patient_ids).difference(row[0] for row in found)):
            sql = (
                f"INSERT INTO patients (patient_id) {self._sql.select_list} ON CONFLICT DO NOTHING RETURNING {columns}"
            )
            found = self._database.query(sql, self._sql.as_list(missing))
        if not (alone and found):
            found = self._database.query(locking, listed)
        if len(found) < len(set(patient_ids)):  # one has just been erased
            return self.locked(patient_ids)
        return {row[0]: Patient(*row[1:]) for row in found}

    def lock_for(self, records: Records) -> tuple[Records, Array, Array]:
        """The records, with what is sent about a merged patient now their survivor's; their numbers; the next `seq`."""
        found = self.locked(records.patient_ids)
        if moved := {name: one.survivor for name, one in found.items() if one.survivor}:
            renamed = records.renamed(moved)
            # A retired id's sex and birth date were often placeholders, so they go behind the survivor's own.
            guessed = np.array(
                [term.table == PATIENTS and term.code in ("sex", "birth_date") for term in records.terms]
            )
            theirs = np.array([name in moved for name in records.patient_ids])
            renamed.rows["known_at"][guessed[records.rows["term"]] & theirs[records.rows["patient"]]] = UNSET - 1
            return self.lock_for(renamed)
        numbers, next_seq = np.array([found[name][:2] for name in records.patient_ids], "i4").reshape(-1, 2).T
        return records, numbers.copy(), next_seq

    def count_on(self, added: Records, numbers: Array, next_seq: Array) -> None:
        counts = np.bincount(added.rows["patient"], minlength=len(numbers))
        patients = zip(numbers.tolist(), added.patient_ids, (next_seq + counts).tolist(), counts.tolist(), strict=True)
        self._database.append("patients", _COUNTED, [row[:3] for row in patients if row[3]], _RECOUNTED)

    def note_redirected(self, sent: Records, settled: Settlement) -> None:
        """Which new records came under a retired id, so that undoing its merge can give them back."""
        senders, added = sent.rows["patient"][settled.verdicts >= Verdict.NEW].tolist(), settled.added
        rows = [
            (sent.patient_ids[sender], added.patient_ids[patient], record)
            for sender, (patient, seq, record) in zip(
                senders, added.rows[["patient", "seq", "record"]].tolist(), strict=True
            )
            if seq == record and sent.patient_ids[sender] != added.patient_ids[patient]
        ]
        self._database.append("redirected", ("retired", "survivor", "record"), rows)
