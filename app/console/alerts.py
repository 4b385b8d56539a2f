"""The alerts page."""

from fastapi import Request, Response

from app.api.feeds import Id
from app.api.guard import Filter, needs, site_of
from app.console.guard import console_router, form_of, local, see, signer
from app.console.pages import page
from app.console.worklist import ROWS, troubles
from app.live.alerts import acknowledge
from app.store.alerts import AlertState

router = console_router()


@router.get("/alerts", openapi_extra=needs("read", "review"))
def alerts(request: Request, state: AlertState = "open", ward: Filter = None, cursor: Filter = None) -> Response:
    site = site_of(request)
    found = site.store.alerts.newest(ROWS + 1, cursor, state=state, ward=ward)
    return page(
        request,
        "alerts",
        alerts=[alert.shown() for alert in found[:ROWS]],
        state=state,
        ward=ward,
        cursor=cursor,
        wards=sorted({*site.store.worklist.wards(), *filter(None, [ward, *(alert.ward for alert in found)])}),
        following=found[ROWS - 1].id if len(found) > ROWS else None,
        troubles=troubles(site),
    )


@router.post("/alerts/{id}/acknowledge", openapi_extra=needs("review"))
def acknowledge_alert(request: Request, id: Id) -> Response:
    acknowledge(site_of(request), id, *signer(request), None)
    return see(local(form_of(request).get("back"), "/alerts"))
