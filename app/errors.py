"""The errors that users see. Their text names causes and places, and never patient data."""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class Fault(NamedTuple):
    field: str
    cause: str


class WardcastError(Exception):
    status = 500


class InvalidInput(WardcastError):
    status = 422

    def __init__(self, message: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(message)
        self.faults = faults

    @classmethod
    def at(cls, *faults: Fault) -> "InvalidInput":
        shown = [f"{field}: {cause}" if field else cause for field, cause in faults[:5]]
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        return cls("; ".join(shown) + more, faults[:100])

    @classmethod
    def from_pydantic(cls, errors: Iterable[Mapping[str, Any]], *under: str) -> "InvalidInput":
        """Keep pydantic's places and messages, and leave out the input that it echoes."""
        faults = []
        for error in errors:
            steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in (*under, *error["loc"]))
            place = "".join(steps).removeprefix(".body").lstrip(".")
            faults.append(Fault(place or "body", error["msg"].removeprefix("Value error, ")))
        return cls.at(*faults)


class Unauthorized(WardcastError):
    status = 401


class Forbidden(WardcastError):
    status = 403


class NotFound(WardcastError):
    status = 404


class Conflict(WardcastError):
    status = 409


class PreconditionFailed(WardcastError):
    status = 412


class TooLarge(WardcastError):
    status = 413


class TooMany(WardcastError):
    status = 429

    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(WardcastError):
    status = 503


def trace_without_data(error: BaseException) -> str:
    """An unexpected error's type and stack. Its message may quote a record, so it is left out."""
    return f"{type(error).__qualname__}\n{''.join(traceback.format_tb(error.__traceback__))}"
