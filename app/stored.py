"""Two kinds of plain data: options that users write, and fitted objects that save as JSON plus arrays."""

from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
)

from app.errors import InvalidInput

Item = TypeVar("Item")
# Without stopping at the first fault, a long faulty list would fill the memory with errors.
Many = Annotated[list[Item], Field(fail_fast=True)]
OneOrMore = Annotated[
    list[Item], Field(fail_fast=True), BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


class Options(BaseModel):
    """A misspelt option is an error, never a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, data: Any, *under: str) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InvalidInput.from_pydantic(error.errors(), *under) from None


def _take_array(value: Any, info: ValidationInfo) -> Any:
    array = value if isinstance(value, np.ndarray) else (info.context or {})[value]
    return np.require(array, requirements=["C", "W"])


def _put_array(array: Any, info: SerializationInfo) -> str:
    assert info.context is not None
    name = str(len(info.context))
    info.context[name] = array
    return name


Tensor = Annotated[np.typing.NDArray[Any], PlainValidator(_take_array), PlainSerializer(_put_array)]


class Stored(BaseModel):
    """Dump and validate with a dict as the context: it collects, or supplies, the `Tensor` fields."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    def __getstate__(self) -> dict[Any, Any]:
        """For a cluster: without what it has cached."""
        return super().__getstate__() | {"__dict__": {name: getattr(self, name) for name in type(self).model_fields}}


def expect(condition: Any, what: str) -> None:
    """Kernels do not check bounds, so a stored object checks its indices when it is built or loaded."""
    if not condition:
        raise ValueError(f"inconsistent {what}")


def within(indices: Any, limit: int) -> bool:
    return bool(indices.dtype.kind == "i" and ((indices >= 0) & (indices < limit)).all())


def spans(offsets: Any, total: int) -> bool:
    """Whether `offsets` cut `total` items into consecutive runs."""
    return bool(within(offsets, total + 1) and offsets[-1] == total and (np.diff(offsets) >= 0).all())
