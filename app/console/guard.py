"""What every page does first: find the session and its roles, and refuse a form that another site sent."""

import hmac
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, RedirectResponse

from app.api.guard import GuardedRoute, limited, site_of
from app.api.problems import explained, problem
from app.console.pages import COOKIE, form_token, page
from app.errors import Forbidden, InvalidInput, Unauthorized
from app.store.keys import Key

ANYONE: tuple[Any, ...] = ("read", "review", "write", "train")
_FORM = "application/x-www-form-urlencoded"


async def read_form(request: Request) -> dict[str, str]:
    """Browsers say where a request comes from. One that says nothing must still bring the session's token."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site not in ("same-origin", None) or (
        not site and origin and urlsplit(origin).netloc != request.headers.get("host")
    ):
        raise Forbidden("This form was sent from another site.")
    if not request.headers.get("content-type", "").startswith(_FORM):
        return {}
    body = b"".join([chunk async for chunk in limited(request, 1, "the console")])
    fields = {name: value.strip() for name, value in parse_qsl(body.decode("latin-1"))}
    if any("\0" in value for value in fields.values()):
        raise InvalidInput("A field has a character that is not text.")
    return {name: value for name, value in fields.items() if value}


def form_of(request: Request) -> dict[str, str]:
    """Without its empty fields."""
    return request.scope["form"]


def signer(request: Request) -> tuple[str, str | None]:
    """The key's name, and the person's if they gave it."""
    session = request.scope["session"]
    return session.key.name, session.person or None


def see(address: str) -> Response:
    return RedirectResponse(address, 303)


def local(address: str | None, otherwise: str = "/") -> str:
    """An address on this server, so that no link can send a reader on to another."""
    safe = address and address.startswith("/") and address.isprintable() and address[1:2] not in ("/", "\\")
    return address if address and safe else otherwise


def is_scripted(request: Request) -> bool:
    return "x-console" in request.headers


class _SignedIn(GuardedRoute):
    async def authenticate(self, request: Request) -> Key:
        secret = request.cookies.get(COOKIE, "")
        if not (session := await run_in_threadpool(site_of(request).store.sessions.find, secret)):
            raise Unauthorized("You are signed out. Sign in again.")
        request.scope["session"] = session
        if request.method == "POST":
            request.scope["form"] = form = await read_form(request)
            token = form.pop("token", None) or request.headers.get("x-token", "")
            if not hmac.compare_digest(token.encode(), form_token(request).encode()):
                raise Forbidden("This form is from an earlier session, or another site. Load the page again.")
        return session.key

    async def refuse(self, request: Request, error: Exception) -> Response:
        status, text, _ = explained(error)
        if is_scripted(request):
            return PlainTextResponse(text, status)
        if status == 401:
            wanted = request.url.path + f"?{request.url.query}" * bool(request.url.query)
            return see("/sign-in" + f"?{urlencode({'next': wanted})}" * (request.method == "GET" and wanted != "/"))
        return page(request, "error", status, text=text, code=status)


async def unrouted(request: Request, error: Exception) -> Response:
    """An address that nothing answers gets a page if a browser asked for it."""
    if "text/html" not in request.headers.get("accept", "") or request.url.path.startswith(("/v1", "/fhir", "/cds")):
        return await problem(request, error)
    return page(request, "error", explained(error)[0], text="There is no page at this address.", code=404)


def console_router() -> APIRouter:
    return APIRouter(route_class=_SignedIn)
