"""The style sheet and the scripts. Nothing is loaded from outside, so plotly.js comes from its Python package."""

import gzip
import hashlib
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from app.errors import NotFound

router = APIRouter()
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in (Path(__file__).parent / "static").iterdir() if path.suffix in _TYPES}
_FILES["plotly.js"] = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


class _Asset(NamedTuple):
    packed: bytes
    version: str


@cache
def _asset(name: str) -> _Asset:
    content = _FILES[name].read_bytes()
    return _Asset(gzip.compress(content, 4), hashlib.sha256(content).hexdigest()[:12])


def address(name: str) -> str:
    """It changes with the content, so browsers may keep each for good."""
    return f"/assets/{name}?v={_asset(name).version}"


@router.get("/assets/{name}")
def asset(request: Request, name: str) -> Response:
    if name not in _FILES:
        raise NotFound("There is no such file.")
    headers = {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    content, kind = _asset(name).packed, _TYPES[Path(name).suffix]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(content, headers=headers | {"Content-Encoding": "gzip"}, media_type=kind)
    return Response(gzip.decompress(content), headers=headers, media_type=kind)
