"""What a sender's messages cannot say for themselves."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from app.stored import OneOrMore, Options
from app.timeline.catalogue import folded
from app.timeline.clock import Duration


class Coding(NamedTuple):
    code: str
    name: str = ""
    system: str = ""


class Sender(Options):
    timezone: ZoneInfo | None = None
    codes: dict[str, str] = {}
    units: dict[str, str] = {}
    history: bool = Field(False, description="It sends old results, which need no review.")
    quiet_after: Duration = timedelta(hours=1)

    def mapped(self, codings: Sequence[Coding]) -> tuple[Coding, str] | None:
        """The first of some codes for one thing that has a mapping, as `SYSTEM|CODE` or alone, and what it maps to."""
        for coding in codings if self.codes else ():
            if found := self._codes.get(folded(f"{coding.system}|{coding.code}")) or self._codes.get(
                folded(coding.code)
            ):
                return coding, found
        return None

    def unit(self, code: str, unit: str) -> str:
        """`CODE|UNIT` maps the unit of one test, also where it is left empty."""
        if not self.units:
            return unit
        return self._units.get(folded(f"{code}|{unit}")) or self._units.get(folded(unit), unit)

    @cached_property
    def _codes(self) -> dict[str, str]:
        return {folded(code): meant for code, meant in self.codes.items()}

    @cached_property
    def _units(self) -> dict[str, str]:
        return {folded(unit): meant for unit, meant in self.units.items()}


class Hl7Sender(Sender):
    inherit_offset: bool = True
    charset: str | None = None
    authority: str | None = None
    id_prefix: str = ""
    decimal_comma: bool = False
    processing_ids: OneOrMore[Literal["P", "T", "D", "N", "V"]] = ["P"]
    ignore_types: OneOrMore[str] = []
    acknowledge: Literal["as_asked", "always", "original"] = "as_asked"
    on_bad_content: Literal["AE", "AR", "AA"] = "AE"
    on_failure: Literal["AR", "AE"] = "AR"

    @field_validator("charset")
    @classmethod
    def _an_encoding(cls, charset: str | None) -> str | None:
        try:
            "".encode(charset or "utf-8")
        except LookupError:
            raise ValueError("is not a text encoding, such as utf-8, cp1252 or iso-8859-1") from None
        return charset


class FhirSender(Sender):
    identifier_system: str | None = None
    bases: OneOrMore[str] = []
    code_systems: OneOrMore[str] = []
