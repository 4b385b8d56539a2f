"""The routes that need no key."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from app.api import metrics
from app.api.guard import site_of

router = APIRouter(tags=["health"])


@router.get("/health", summary="The process is up")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/ready", summary="The live models are warm, and the database answers")
def ready(request: Request) -> dict[str, str]:
    site_of(request).store.ping()
    return {"status": "ready"}


@router.get("/metrics", summary="Prometheus metrics", response_class=Response)
def prometheus(request: Request) -> Response:
    return Response(metrics.exposition(site_of(request)), media_type=CONTENT_TYPE_LATEST)
