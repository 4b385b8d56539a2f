"""Raising, acknowledging and withdrawing alerts. News of each goes into the outbox in the same commit."""

from collections.abc import Sequence
from typing import Any

import orjson

from app.errors import Conflict, NotFound
from app.site import Site
from app.store.alerts import Alert
from app.store.ids import new_id
from app.store.outbox import Delivery
from app.timeline import clock


def new_alert(
    patient_id: str,
    ward: str | None,
    as_of: int,
    cause: str,
    details: dict[str, Any],
    model: str | None = None,
    silent: bool = False,
) -> Alert:
    body = details | {"raised_at": clock.iso(clock.now()), "acknowledged": None, "withdrawn": None}
    return Alert(new_id(), patient_id, ward, model, silent, cause, as_of, "open", orjson.dumps(body).decode())


def raise_alerts(site: Site, alerts: Sequence[Alert]) -> None:
    with site.store.database.transaction():
        site.store.alerts.add(alerts)
        _announce(site, "alert.raised", alerts)


def withdraw(site: Site, id: str, why: str) -> None:
    with site.store.database.transaction():
        if alert := site.store.alerts.move(id, "withdrawn", {"at": clock.iso(clock.now()), "why": why}):
            _announce(site, "alert.withdrawn", [alert])


def acknowledge(site: Site, id: str, key: str, by: str | None, note: str | None) -> Alert:
    """The first acknowledgement stands."""
    details = {"at": clock.iso(clock.now()), "by": by or key, "key": key, "note": note}
    with site.store.database.transaction():
        if site.store.alerts.get(id).silent:
            raise NotFound("There is no alert with that id.")
        if alert := site.store.alerts.move(id, "acknowledged", details):
            _announce(site, "alert.acknowledged", [alert])
        elif (alert := site.store.alerts.get(id)).state == "withdrawn":
            raise Conflict("The alert has been withdrawn.")
        site.store.audit.note("acknowledged an alert", [alert.patient_id])
    return alert


def _announce(site: Site, type: str, alerts: Sequence[Alert]) -> None:
    now, deliveries = clock.now(), list[Delivery]()
    for alert in (alert for alert in alerts if not alert.silent):
        body, id = orjson.dumps({"type": type, "timestamp": clock.iso(now), "data": alert.shown()}).decode(), new_id()
        deliveries += [
            Delivery(id, name, alert.id, now, now, 0, None, body) for name in site.interfaces.current().webhooks
        ]
    site.store.outbox.add(deliveries)
