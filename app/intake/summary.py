"""What became of each row that was sent."""

import numpy as np
from pydantic import BaseModel, Field

from app.intake.tables import Parsed
from app.timeline.versions import Settlement, Verdict


class Counts(BaseModel):
    stored: int = Field(0, description="New records, corrections and retractions.")
    unchanged: int = Field(0, description="Equal to what is stored.")
    superseded: int = Field(0, description="Equal to an older version. To change back, send a later `known_at`.")
    rejected: int = 0
    corrections: int = Field(0, description="Of those stored: later versions of a record.")
    backdated: int = Field(0, description="Of those stored: behind a version with a later `known_at`, so not current.")
    unmatched_retractions: int = Field(0, description="Of those stored: retractions that found no record.")
    unusable: int = Field(0, description="Of those stored: text, or a unit that cannot be converted.")

    def add(self, parsed: Parsed, settled: Settlement) -> None:
        # A patient's row makes several records, and counts once.
        verdicts = np.full(parsed.source.max(initial=-1) + 1, -1, "i1")
        np.maximum.at(verdicts, parsed.source, settled.verdicts)
        counts = np.bincount(verdicts + 1, minlength=len(Verdict) + 1)[1:].tolist()
        self.stored += sum(counts[Verdict.NEW :])
        self.unchanged += counts[Verdict.UNCHANGED]
        self.superseded += counts[Verdict.SUPERSEDED]
        self.corrections += counts[Verdict.CORRECTED]
        self.backdated += counts[Verdict.BACKDATED]
        self.unmatched_retractions += counts[Verdict.UNMATCHED_RETRACTION]
        self.unusable += int((~settled.usable & (settled.verdicts >= Verdict.NEW)).sum())


class RowFault(BaseModel):
    row: int
    column: str
    cause: str


class ImportSummary(Counts):
    file: str
    table: str
    skipped: str | None = None
    left_out: int = Field(0, description="Rows that the mapping does not take.")
    ignored_columns: list[str] = []
    faults: list[RowFault] = Field([], description="The first 20; the file of rejected rows has them all.")
