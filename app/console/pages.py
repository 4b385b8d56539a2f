"""Rendering a page: its frame, its headers, and how times and numbers read."""

import hmac
from datetime import datetime, tzinfo
from typing import Any
from urllib.parse import urlencode

import numpy as np
from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context

from app.api.guard import site_of
from app.cards.findings import figure
from app.console import assets, drawings
from app.store.keys import Key, Role
from app.timeline import clock

COOKIE = "wardcast_session"
SECTIONS: list[tuple[str, str, tuple[Role, ...]]] = [
    ("Worklist", "/worklist", ("read", "review")),
    ("Alerts", "/alerts", ("read", "review")),
    ("Models", "/models", ("read", "train")),
    ("Patterns", "/patterns", ("read", "train")),
    ("Data", "/data", ("read", "write")),
]
# plotly.js writes styles of its own; no script may be written into a page.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "same-origin", "Cache-Control": "no-store"}


def form_token(request: Request) -> str:
    return hmac.new(request.cookies.get(COOKIE, "").encode(errors="replace"), b"form", "sha256").hexdigest()


def sections_of(key: Key | None) -> list[tuple[str, str]]:
    return [(title, path) for title, path, roles in SECTIONS if key and any(map(key.allows, roles))]


def page(request: Request, template: str, status: int = 200, **content: Any) -> Response:
    site, session = site_of(request), request.scope.get("session")
    key = session.key if session else None

    def here(**changes: Any) -> str:
        """This page, with some of its query changed."""
        query = {name: value for name, value in (dict(request.query_params) | changes).items() if value}
        return request.url.path + f"?{urlencode(query)}" * bool(query)

    frame = {
        "session": session,
        "may": key.allows if key else lambda _: False,
        "sections": sections_of(key),
        "path": request.url.path,
        "here": here,
        "token": form_token(request),
        "zone": site.zone,
        "synthetic": request.app.state.synthetic,
        "now": clock.now(),
    }
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(frame | content), status, _HEADERS)


def in_zone(when: str | int, zone: tzinfo) -> datetime:
    return (datetime.fromisoformat(when) if isinstance(when, str) else clock.moment(when)).astimezone(zone)


@pass_context
def _when(context: Any, when: str | int | None) -> str:
    """The year and the day only where they are not today's."""
    if when is None:
        return ""
    local, today = in_zone(when, context["zone"]), in_zone(context["now"], context["zone"])
    day = (
        "today"
        if local.date() == today.date()
        else f"{local.day} {local:%b}" + f" {local.year}" * (local.year != today.year)
    )
    return f"{day} {clock.wall_clock(local)}"


def _number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.0f}" if abs(value) >= 1000 else np.format_float_positional(value, 4, fractional=False, trim="-")


def _percent(share: float | None) -> str:
    if share is None:
        return "n/a"
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


_TEMPLATES = Environment(
    loader=PackageLoader("app.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"asset": assets.address, "sparkline": drawings.sparkline, "bars": drawings.bars}
_TEMPLATES.filters |= {
    "when": _when,
    "number": _number,
    "percent": _percent,
    "figure": figure,
    "plural": clock.plural,
    "seconds": lambda seconds: clock.spoken_duration(seconds * clock.SECOND),
    "standing": drawings.standing,
    "unit": drawings.printed_unit,
    "prefixed": lambda text, prefix: prefix + text,
    "words": lambda codes, states: [states.get(code, code) for code in codes],
}
