"""The pattern pages: starting a search, its patterns, and who matches one."""

from typing import Annotated

import orjson
from fastapi import Path, Query, Request, Response

from app.api.guard import needs, site_of
from app.api.searches import SearchId
from app.console.forms import UNITS, search_spec, suggestions
from app.console.guard import console_router, form_of
from app.console.jobs import submitted
from app.console.pages import page
from app.discovery.results import matches
from app.discovery.spec import search_kind
from app.errors import InvalidInput
from app.jobs.tasks import SEARCH
from app.store.searches import Sort
from app.training.order import Order

router = console_router()
ROWS = 25
Skip = Annotated[int, Query(ge=0, lt=2**31)]


def _searches(request: Request, form: dict[str, str], error: InvalidInput | None = None) -> Response:
    site = site_of(request)
    content = {"searches": site.store.searches.newest(50), "units": UNITS, "codes": suggestions(site)}
    return page(request, "searches", 422 if error else 200, form=form, error=error, **content)


@router.get("/patterns", openapi_extra=needs("read", "train"))
def searches(request: Request) -> Response:
    return _searches(request, {})


@router.post("/patterns", openapi_extra=needs("train"))
def search(request: Request) -> Response:
    try:
        spec = search_spec(form_of(request))
        return submitted(request, SEARCH, Order.of(site_of(request), search_kind(spec).parse(spec)).to_json())
    except InvalidInput as error:
        return _searches(request, form_of(request), error)


@router.get("/patterns/{id}", openapi_extra=needs("read", "train"))
def patterns(
    request: Request,
    id: SearchId,
    sort: Sort | None = None,
    min_size: Annotated[int, Query(ge=1, le=100)] = 2,
    skip: Skip = 0,
) -> Response:
    store = site_of(request).store.searches
    search = store.get(id)
    sort = sort or ("q_value" if search["odds_of"] else "patients")
    found = store.patterns(search["id"], sort, False, min_size, skip, ROWS + 1)
    paging = {"skip": skip, "rows": ROWS, "more": len(found) > ROWS}
    return page(request, "patterns", search=search, patterns=found[:ROWS], sort=sort, min_size=min_size, **paging)


@router.get("/patterns/{id}/{number}", openapi_extra=needs("read"))
def matching(request: Request, id: SearchId, number: Annotated[int, Path(ge=1, lt=2**31)], skip: Skip = 0) -> Response:
    site = site_of(request)
    search = site.store.searches.get(id)
    pattern = orjson.loads(site.store.searches.pattern(search["id"], number).body)
    found = matches(site, search["id"], number, skip, ROWS + 1)
    paging = {"skip": skip, "rows": ROWS, "more": len(found) > ROWS}
    return page(request, "matches", search=search, pattern=pattern, matches=found[:ROWS], **paging)
