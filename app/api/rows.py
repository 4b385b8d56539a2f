"""The tables' rows in JSON. These name the fields; `app.intake` reads the cells, as it does for files."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, GetCoreSchemaHandler, WithJsonSchema, with_config
from pydantic_core import core_schema
from typing_extensions import TypedDict


class _Scalar:
    """Any JSON scalar, untouched, with one plain error for the rest."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        kinds = (core_schema.str_schema, core_schema.int_schema, core_schema.float_schema)
        choices: list[Any] = [*(kind(strict=True) for kind in kinds), core_schema.none_schema()]
        return core_schema.union_schema(
            choices, mode="left_to_right", custom_error_type="scalar", custom_error_message="must be text or a number"
        )


Text = Annotated[Any, _Scalar, WithJsonSchema({"type": ["string", "null"]})]
Time = Annotated[Any, _Scalar, WithJsonSchema({"type": ["string", "null"], "format": "date-time"})]
Date = Annotated[Any, _Scalar, WithJsonSchema({"type": ["string", "null"], "format": "date"})]
Number = Annotated[Any, _Scalar, WithJsonSchema({"type": ["number", "string", "null"]})]
MAX_ROWS = 200_000
_STRICT = ConfigDict(extra="forbid")


class _Versioned(TypedDict, total=False):
    patient_id: Text
    known_at: Time
    retracted: bool | None


@with_config(_STRICT)
class PatientRow(_Versioned, total=False):
    """Needs patient_id."""

    sex: Text
    birth_date: Date
    death_time: Time


class _Record(_Versioned, total=False):
    id: Text
    code: Text
    ward: Text
    status: Annotated[
        Text, Field(description="preliminary or corrected; of a drug: order, administration or statement.")
    ]
    record: Annotated[int, Field(description="Given by the history route; keeps look-alike records apart inline.")]


@with_config(_STRICT)
class LabRow(_Record, total=False):
    """Needs patient_id, code, time and value."""

    time: Time
    value: Annotated[Number, Field(description="A number, a limit such as `<15`, or text.")]
    comparator: Text
    unit: Text
    low: Number
    high: Number
    flag: Text
    specimen: Text
    comment: Text
    usable: Annotated[bool, Field(description="Given by the history route: whether models see the value.")]
    reported: Annotated[dict[str, Any], Field(description="Given by the history route: the result as it was sent.")]


@with_config(_STRICT)
class IntervalRow(_Record, total=False):
    """Needs patient_id, kind, code and start."""

    kind: Text
    start: Time
    end: Time
    route: Text
    dose: Text


def cells_of(rows: list[Any]) -> list[dict[str, Any]]:
    """Without what the history route adds, so that its output can be sent back."""
    return [
        {name: cell for name, cell in row.items() if name != "reported"} if "reported" in row else row for row in rows
    ]
