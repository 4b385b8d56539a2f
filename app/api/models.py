"""Training models, and choosing which version is live."""

from typing import Annotated, Any

from fastapi import Body, Path, Query, Request, Response
from pydantic import BaseModel, Field

from app.api import examples
from app.api.guard import Page, guarded_router, key_of, needs, site_of
from app.api.jobs import Job, accepted
from app.jobs.tasks import DRY_RUN, TRAIN
from app.registry import Watch
from app.stored import Options
from app.timeline.clock import Delay
from app.training.order import Order
from app.training.spec import Spec

router = guarded_router("models")
Name = Annotated[str, Path(description="NAME, or NAME@VERSION.", openapi_examples=examples.one(examples.SPEC["name"]))]


class Described(BaseModel):
    name: str
    task: str | None
    live: int | None
    previous: int | None = Field(description="The version that a rollback would make live.")
    versions: list[dict[str, Any]] = Field(description="Each with its state, spec, cohort and evaluation.")


class Models(BaseModel):
    items: list[Described]
    next: str | None


class Choice(Options):
    version: Annotated[int, Field(ge=1, lt=10**9)] | None = None


class Watching(Choice):
    watch: Watch
    tau: Delay | None = Field(None, description="How long a warning must last before it raises an alert.")


def _reference(name: str, choice: Choice | None) -> str:
    return f"{name}@{choice.version}" if choice and choice.version else name


def _described(request: Request, name: str) -> dict[str, Any]:
    return site_of(request).registry.describe(name.partition("@")[0])


@router.post("/models", summary="Train a model", status_code=202, response_model=Job, openapi_extra=needs("train"))
def train(
    request: Request,
    spec: Annotated[Spec, Body(openapi_examples=examples.one(examples.SPEC))],
    dry_run: Annotated[bool, Query(description="Only count whom each rule of the cohort keeps.")] = False,
) -> Response:
    """A name's first version goes live; a later one waits to be promoted."""
    site = site_of(request)
    order = Order.of(site, spec).to_json()
    return accepted(site, site.store.jobs.submit(DRY_RUN if dry_run else TRAIN, order, key_of(request).name))


@router.get("/models", summary="Models by name", response_model=Models, openapi_extra=needs("read", "train"))
def list_models(request: Request, page: Page) -> Any:
    names = [name for name in site_of(request).registry.names() if name > (page.cursor or "")]
    return page.page([_described(request, name) for name in names[: page.limit + 1]], by="name")


@router.get(
    "/models/{name}", summary="A model's versions", response_model=Described, openapi_extra=needs("read", "train")
)
def get_model(request: Request, name: Name) -> Any:
    return site_of(request).registry.describe(name)


@router.post(
    "/models/{name}/promote", summary="Make a version live", response_model=Described, openapi_extra=needs("train")
)
def promote(
    request: Request,
    name: Name,
    choice: Annotated[Choice | None, Body(openapi_examples=examples.one({"version": 2}))] = None,
) -> Any:
    """Without a version: the newest."""
    site_of(request).registry.promote(_reference(name, choice))
    return _described(request, name)


@router.post(
    "/models/{name}/rollback",
    summary="Go back to the version that was live before",
    response_model=Described,
    openapi_extra=needs("train"),
)
def roll_back(request: Request, name: Name) -> Any:
    site_of(request).registry.roll_back(name)
    return _described(request, name)


@router.post(
    "/models/{name}/watch", summary="Watch a version, or stop", response_model=Described, openapi_extra=needs("train")
)
def watch(
    request: Request,
    name: Name,
    choice: Annotated[Watching, Body(openapi_examples=examples.one({"watch": "silent", "tau": "PT1H"}))],
) -> Any:
    """Without a version: the live one. A silent version logs its scores and would-be alerts, and shows nothing."""
    site_of(request).registry.set_watch(_reference(name, choice), choice.watch, choice.tau)
    return _described(request, name)


@router.post(
    "/models/{name}/retire", summary="Stop serving a version", response_model=Described, openapi_extra=needs("train")
)
def retire(
    request: Request,
    name: Name,
    choice: Annotated[Choice | None, Body(openapi_examples=examples.one({"version": 2}))] = None,
) -> Any:
    """Without a version: the live one. Its files stay, and it can be promoted again."""
    site_of(request).registry.retire(_reference(name, choice))
    return _described(request, name)
