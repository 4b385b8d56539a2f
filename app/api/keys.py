"""API keys."""

from typing import Annotated, Any

from fastapi import Body, Path, Request
from pydantic import Field

from app.api import examples
from app.api.guard import Page, guarded_router, needs, site_of
from app.store.keys import Role
from app.stored import OneOrMore, Options
from app.timeline.clock import Duration

router = guarded_router("keys")
_EXAMPLE = "lab-feed"


class NewKey(Options):
    name: str
    roles: Annotated[OneOrMore[Role], Field(min_length=1)]
    expires_in: Duration | None = Field(None, description="Such as P90D. Default: never.")


@router.post("/keys", summary="Create a key; it is shown only now", status_code=201, openapi_extra=needs("admin"))
def create_key(
    request: Request,
    body: Annotated[NewKey, Body(openapi_examples=examples.one({"name": _EXAMPLE, "roles": ["write"]}))],
) -> dict[str, Any]:
    keys = site_of(request).store.keys
    secret = keys.create(body.name, body.roles, body.expires_in)
    return next(key for key in keys.all() if key["name"] == body.name) | {"key": secret}


@router.get("/keys", summary="Keys by name", openapi_extra=needs("admin"))
def list_keys(request: Request, page: Page) -> dict[str, Any]:
    return page.page([key for key in site_of(request).store.keys.all() if key["name"] > (page.cursor or "")], by="name")


@router.delete("/keys/{name}", summary="Revoke a key", status_code=204, openapi_extra=needs("admin"))
def revoke_key(
    request: Request, name: Annotated[str, Path(pattern=r"^[^\x00]+$", openapi_examples=examples.one(_EXAMPLE))]
) -> None:
    site_of(request).store.keys.revoke(name)
