"""What became of a file's or a replay's messages."""

from typing import Literal

from pydantic import BaseModel, Field

Format = Literal["hl7", "fhir"]
_FAULTS_SHOWN = 20


class MessageFault(BaseModel):
    place: str
    cause: str


class MessageSummary(BaseModel):
    file: str
    format: Format
    stored: int = Field(0, description="Messages or resources.")
    unchanged: int = Field(0, description="Sent before.")
    ignored: int = Field(0, description="In order, and of a kind that holds nothing to store.")
    rejected: int = Field(0, description="Kept, to be replayed.")
    faults: list[MessageFault] = Field([], description="The first 20; /v1/messages has them all.")

    def reject(self, place: str, cause: str) -> None:
        self.rejected += 1
        self.faults += [MessageFault(place=place, cause=cause)] * (len(self.faults) < _FAULTS_SHOWN)

    def count(self, effect: str | None) -> None:
        self.ignored += effect in (None, "ignored")
        self.unchanged += effect == "unchanged"
        self.stored += effect in ("created", "updated", "stored")
