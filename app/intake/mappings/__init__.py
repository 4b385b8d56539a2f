"""Mappings: how a site's own columns become the product's tables. The YAML files here are built in."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator

from app.errors import InvalidInput
from app.intake.tables import OPTIONAL, REQUIRED
from app.stored import OneOrMore, Options
from app.yaml_files import read_yaml

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def column_name(heading: str) -> str:
    """Letter case and spacing do not matter. Signs do: `Lymph%` is not `Lymph#`."""
    return " ".join(heading.replace("_", " ").casefold().split()).replace(" ", "_")


class Source(Options):
    """Its steps, in order: `column`, `minus`, `pattern`, `map`, `text`. One that finds nothing leaves it empty."""

    column: str | None = Field(None, description="With `?` after its name, the file need not have it.")
    minus: str | None = None
    pattern: re.Pattern[str] | None = None
    map: dict[str, str] | None = None
    text: str | None = Field(None, description="`{}` stands for the result so far, and `{NAME}` for a column.")

    @model_validator(mode="after")
    def _gives_something(self) -> Self:
        if not self.column and (not self.text or "{}" in self.text or self.minus or self.pattern or self.map):
            raise ValueError("needs a `column`, or a fixed `text`")
        return self

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.column, self.minus, *PLACEHOLDER.findall(self.text or "")) if name]


class Test(Options):
    code: str | None = None
    unit: str = ""
    low: str = ""
    high: str = ""


class Join(Options):
    file: str
    on: str
    optional: bool = False


def _named(field: str) -> BeforeValidator:
    return BeforeValidator(lambda value: ({field: value} if value else {}) if isinstance(value, str) else value)


class Table(Options):
    into: Literal["patients", "labs", "intervals"]
    file: OneOrMore[str] = Field([], description="Its name up to the first dot, with * for anything.")
    sheet: str | None = None
    join: OneOrMore[Join] = []
    where: dict[str, OneOrMore[str]] = {}
    unless: dict[str, OneOrMore[str]] = {}
    missing: OneOrMore[str] = []
    skip_without: OneOrMore[str] = []
    fields: dict[str, Annotated[OneOrMore[Annotated[Source, _named("column")]], Field(min_length=1)]]
    tests: dict[str, Annotated[Test, _named("code")]] = {}
    other_columns: Literal["ignore", "tests"] = "ignore"
    timezone: ZoneInfo | None = None
    date_format: OneOrMore[str] = []

    @field_validator("date_format")
    @classmethod
    def _whole_dates(cls, formats: list[str]) -> list[str]:
        for form in formats:
            if not all(re.search(part, form) for part in ("%[Yy]", "%[mbB]", "%d")) or "%Z" in form:
                raise ValueError("needs a year, a month and a day as strptime writes them, such as %d/%m/%Y %H:%M")
            if "%I" in form and "%p" not in form:
                raise ValueError("has a 12-hour clock and no %p")
        return formats

    @model_validator(mode="after")
    def _complete(self) -> Self:
        from_headings = {"code", "value"} if self.is_wide else set()
        if self.is_wide and (self.into != "labs" or from_headings & self.fields.keys()):
            raise ValueError("`tests` go into labs, and take the place of the fields `code` and `value`")
        if unknown := self.fields.keys() - {*REQUIRED[self.into], *OPTIONAL[self.into]}:
            raise ValueError(f"{self.into} have no field `{min(unknown)}`")
        if lacking := {*REQUIRED[self.into], *self.skip_without} - self.fields.keys() - from_headings:
            raise ValueError(f"`fields` needs `{min(lacking)}`")
        if not self.fields["patient_id"][0].columns:
            raise ValueError("`patient_id` needs a column")
        return self

    @property
    def is_wide(self) -> bool:
        return bool(self.tests) or self.other_columns == "tests"


class Mapping(Options):
    tables: Annotated[list[Table], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _shared_settings(cls, data: Any) -> Any:
        """What stands beside `tables` holds for each of them. A mapping of one table needs no `tables`."""
        shared, tables = {name: part for name, part in data.items() if name != "tables"}, data.get("tables", [{}])
        if not isinstance(tables, list):
            return {"tables": tables}
        return {"tables": [shared | one if isinstance(one, dict) else one for one in tables]}


def read_mapping(name: str, home: Path) -> Mapping:
    """From a path, or by name."""
    if Path(name).is_file() or not re.fullmatch(r"[\w-]+", name):
        return Mapping.parse(read_yaml(Path(name)), "mapping")
    return named_mapping(name, home)


def mapping_files(home: Path) -> dict[str, Path]:
    """By name. A site's own comes before a built-in one."""
    folders = Path(__file__).parent, home / "mappings"
    return {path.stem.lower(): path for folder in folders for path in folder.glob("*.yaml")}


def named_mapping(name: str, home: Path) -> Mapping:
    known = mapping_files(home)
    if name.lower() not in known:
        raise InvalidInput(f"There is no mapping named '{name}'. There are: {', '.join(sorted(known))}.")
    return Mapping.parse(read_yaml(known[name.lower()]), "mapping")
