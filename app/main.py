"""The ASGI app. `wardcast serve` runs it beside a worker; `uvicorn app.main:app` runs it alone."""

import gc
import logging
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from app import console
from app.api import (
    cards,
    cds_hooks,
    feeds,
    fhir,
    health,
    jobs,
    keys,
    live,
    models,
    predictions,
    privacy,
    records,
    searches,
)
from app.api.batcher import Batcher
from app.api.guard import SCHEME
from app.api.problems import problem
from app.api.rates import Rates
from app.console.guard import unrouted
from app.errors import Conflict, WardcastError
from app.jobs.processes import when_parent_ends
from app.scoring.predictor import Predictor
from app.settings import Settings, read_settings
from app.site import Site

log = logging.getLogger(__name__)
API_ROUTERS = [
    *(module.router for module in (records, feeds, predictions, live, models, cards, searches, jobs, keys, privacy)),
    *(fhir.unguarded, fhir.router, cds_hooks.unguarded, cds_hooks.router, health.router),
]
_DESCRIPTION = """Explained predictions from a hospital's own lab results and intervals.

Press **Authorize** and paste a key. Against `wardcast demo`, every example runs as it stands, from top to bottom.
One that reads a job's result needs the few seconds that the job takes, and an empty `id` is to be copied from a list.
"""


def create_app(settings: Settings | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with Site(settings or read_settings()) as site:
            logging.getLogger("uvicorn.access").disabled = True  # paths hold patient ids
            site.interfaces.checked()
            if generated := site.first_key():
                print(f"The admin key, shown only now: {generated}", flush=True)
            app.state.site, app.state.predictor = site, Predictor(site)
            app.state.rates = Rates(site.settings.max_requests_a_minute)
            app.state.synthetic = site.store.records.synthetic  # an error page needs it while the database is away
            app.state.batcher = Batcher(app.state.predictor.answer)
            when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
            _warm(site, app.state.predictor)
            gc.freeze()  # or each full collection walks every module, in the middle of a request
            yield
            gc.unfreeze()
            app.state.batcher.close()

    app = FastAPIOffline(
        title="Wardcast",
        version=version("wardcast"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"tryItOutEnabled": True, "defaultModelsExpandDepth": 0, "validatorUrl": None},
        # Spans and logs would carry patient ids in paths and in validation errors.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in API_ROUTERS:
        app.include_router(router)
    for router in console.ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.add_exception_handler(WardcastError, problem)
    app.add_exception_handler(HTTPException, unrouted)
    _describe_keys(app)
    return app


def _describe_keys(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, object]:
        schema = generate()
        schema["components"]["securitySchemes"] = {SCHEME: {"type": "http", "scheme": "bearer"}}
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _warm(site: Site, predictor: Predictor) -> None:
    for name in site.registry.names():
        try:
            predictor.warm(site.registry.get(name))
        except Conflict:
            continue  # it has no live version
        except WardcastError as error:
            log.error("%s", error)


app = create_app()
