"""Signing in with a key, and out."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.api.guard import key_of, key_with, needs, site_of
from app.console.guard import ANYONE, console_router, local, read_form, see
from app.console.pages import COOKIE, page, sections_of
from app.errors import Unauthorized, WardcastError

unguarded, router = APIRouter(), console_router()


@unguarded.get("/sign-in")
def form(request: Request, next: str = "/") -> Response:
    return page(request, "sign_in", next=local(next), error=None)


@unguarded.post("/sign-in")
async def sign_in(request: Request) -> Response:
    store, fields = site_of(request).store, dict[str, str]()
    try:
        fields = await read_form(request)
        if not await key_with(request, key := fields.get("key", "")):
            raise Unauthorized("That is not a valid key.")
        secret = await run_in_threadpool(store.sessions.begin, key, " ".join(fields.get("person", "").split())[:100])
    except WardcastError as error:
        return page(request, "sign_in", error.status, next=local(fields.get("next")), error=str(error))
    response = see(local(fields.get("next")))
    over_tls = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(COOKIE, secret, httponly=True, samesite="lax", secure=over_tls)
    return response


@router.get("/", openapi_extra=needs(*ANYONE))
def home(request: Request) -> Response:
    return see(sections_of(key_of(request))[0][1])


@router.post("/sign-out", openapi_extra=needs(*ANYONE))
def sign_out(request: Request) -> Response:
    site_of(request).store.sessions.end(request.cookies[COOKIE])
    (response := see("/sign-in")).delete_cookie(COOKIE)
    return response
