"""Every error leaves as RFC 9457 problem details, or an OperationOutcome, and echoes nothing that was sent."""

import errno
import logging
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from app.api.fhir_replies import FHIR_JSON, outcome
from app.errors import InvalidInput, WardcastError, trace_without_data
from app.feeds.bundles import status_of

log = logging.getLogger(__name__)
MEDIA_TYPE = "application/problem+json"


class FieldError(BaseModel):
    field: str
    cause: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []


def documented() -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {"default": {"description": "Problem details (RFC 9457)", "model": Problem, "content": content}}


def json_response(content: Any, status: int = 200) -> Response:
    return Response(
        content if isinstance(content, str) else orjson.dumps(content), status, media_type="application/json"
    )


def explained(error: Exception) -> tuple[int, str, Exception]:
    """Its status, and what may be said of it."""
    if isinstance(error, RequestValidationError):
        error = InvalidInput.from_pydantic(error.errors())
    if isinstance(error, WardcastError):
        return error.status, str(error), error
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        return 503, f"A file could not be written: {error.strerror}.", error
    log.error("A request failed: %s", trace_without_data(error))
    return 500, "An unexpected error; the server's log has the trace.", error


async def problem(request: Request, error: Exception) -> Response:
    status, detail, error = explained(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status in (429, 503):
        headers["Retry-After"] = str(getattr(error, "retry_after", 2))
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if request.url.path.removeprefix(request.scope.get("root_path", "")).split("/")[1:2] == ["fhir"]:
        status = status_of(error) if isinstance(error, InvalidInput) else status
        return Response(orjson.dumps(outcome(status, detail, error)), status, headers, FHIR_JSON)
    faults = [FieldError(**fault._asdict()) for fault in getattr(error, "faults", ())]
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=faults)
    return Response(body.model_dump_json(), status, headers, MEDIA_TYPE)
