"""What every guarded route does first: check the key, its rate and its role, then read a body of bounded size."""

import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic import Field
from starlette.requests import ClientDisconnect

from app.api import metrics
from app.api.problems import documented, problem
from app.api.rates import Rates
from app.errors import Fault, Forbidden, InvalidInput, TooLarge, Unauthorized
from app.site import Site
from app.store.audit import acting
from app.store.keys import Key, Role
from app.stored import Options

SCHEME = "key"
MAX_VALUES, MAX_FIELDS = 3_000_000, 1000


def needs(*roles: Role, **extra: Any) -> dict[str, Any]:
    """For a route's `openapi_extra`: any one of `roles` will do, and admin always does."""
    return {"security": [{SCHEME: []}], "x-roles": list(roles), **extra}


def site_of(request: Request) -> Site:
    return request.app.state.site


def key_of(request: Request) -> Key:
    return request.scope["key"]


def insist_on(key: Key, *roles: Role) -> None:
    if not any(map(key.allows, roles)):
        raise Forbidden(f"This needs a key with the role {' or '.join(roles)}.")


Filter = Annotated[str | None, Field(pattern=r"^[^\x00]*$")]


class Paging(Options):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Annotated[str | None, Field(pattern=r"^[^\x00]{1,200}$", description="The `next` of the page before.")] = (
        None
    )

    def page(self, items: list[dict[str, Any]], by: str) -> dict[str, Any]:
        """`items` has one more than the limit where another page follows."""
        return {"items": items[: self.limit], "next": items[self.limit - 1][by] if len(items) > self.limit else None}


Page = Annotated[Paging, Query()]


async def limited(request: Request, megabytes: int, setting: str) -> AsyncIterator[bytes]:
    refusal, received = (TooLarge(f"The body is over {megabytes} MB, which is the limit that {setting} sets."), 0)
    if int(request.headers.get("content-length") or 0) > megabytes << 20:
        raise refusal
    async for chunk in request.stream():
        if (received := received + len(chunk)) > megabytes << 20:
            raise refusal
        yield chunk


async def body_of(request: Request) -> bytes:
    limit = site_of(request).settings.max_body_mb
    return b"".join([chunk async for chunk in limited(request, limit, "WARDCAST_MAX_BODY_MB")])


class _JsonRequest(Request):
    """Holds a body that has been read. It is JSON whatever it calls itself, so that plain `curl -d` works."""

    @classmethod
    async def of(cls, request: Request) -> "_JsonRequest":
        body = await body_of(request)
        if (
            values := sum(map(body.count, (b",", b"[", b"{")))
        ) > MAX_VALUES:  # each costs far more memory than its bytes
            raise TooLarge(f"The body has over {MAX_VALUES:,} values, which is the limit. Send it in parts.")
        others = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        request.scope["headers"] = [*others, (b"content-type", b"application/json")]
        read = cls(request.scope, request.receive)
        try:
            read._body, read._json = body, orjson.loads(body or b"null")
        except orjson.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            is_odd_number = error.doc[error.pos :].lstrip("-").startswith(("NaN", "Infinity"))
            hint = "NaN and Infinity are not JSON" if is_odd_number else error.msg
            raise InvalidInput.at(Fault("body", f"is not valid JSON at {place}: {hint}")) from None
        if values > MAX_FIELDS and _has_wide_object(read._json):
            raise TooLarge(f"An object in the body has over {MAX_FIELDS:,} fields, which is the limit.")
        return read


def _has_wide_object(content: Any) -> bool:
    unvisited = [content]
    while unvisited:
        if isinstance(node := unvisited.pop(), dict) and len(node := node.values()) > MAX_FIELDS:
            return True
        if isinstance(node, Iterable) and not isinstance(node, str):
            unvisited += [child for child in node if type(child) in (dict, list)]
    return False


def bearer(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def rates_of(request: Request) -> Rates:
    return request.app.state.rates


async def key_with(request: Request, secret: str) -> Key | None:
    """An address that has tried too many wrong keys can go on only with those that have been in use."""
    keys, wrong_keys = site_of(request).store.keys, rates_of(request).wrong_keys
    if (key := keys.recall(secret)) or not secret:
        return key
    address = request.client.host if request.client else ""
    if not keys.has_accepted(secret):
        wrong_keys.check(address)
    if not (key := await run_in_threadpool(keys.look_up, secret)):
        wrong_keys.spend(address)
    return key


class GuardedRoute(APIRoute):
    async def authenticate(self, request: Request) -> Key:
        if key := await key_with(request, bearer(request)):
            return key
        raise Unauthorized("Send a valid API key, as `Authorization: Bearer KEY`.")

    async def refuse(self, request: Request, error: Exception) -> Response:
        return await problem(request, error)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, roles = (super().get_route_handler(), (self.openapi_extra or {})["x-roles"])  # no route without roles

        async def guarded(request: Request) -> Response:
            began = time.perf_counter()
            try:
                key = request.scope["key"] = await self.authenticate(request)
                (allowance := rates_of(request).requests).check(key.name)
                allowance.spend(key.name)
                insist_on(key, *roles)
                with acting(key.name):
                    response = await handle(await _JsonRequest.of(request) if self.body_field else request)
            except ClientDisconnect:
                response = Response(status_code=400)
            except Exception as error:  # not left to the server, which would log its message
                response = await self.refuse(request, error)
            metrics.observe(request.method, self.path, response.status_code, time.perf_counter() - began)
            response.headers["X-Content-Type-Options"] = "nosniff"
            response.headers["Cache-Control"] = "no-store"
            return response

        return guarded


def guarded_router(tag: str, prefix: str = "/v1", guard: type[GuardedRoute] = GuardedRoute) -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=guard, responses=documented())
