"""Sends the outbox, signed as the Standard Webhooks specification says, to the addresses in the settings."""

import base64
import hmac
import logging
import ssl

import httpx2
import orjson

from app.interfaces import Webhook
from app.site import Site
from app.store.audit import acting
from app.store.outbox import Delivery
from app.timeline import clock

log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 15
_LONGEST_WAIT = 5 * clock.MINUTE


def signature(key: bytes, id: str, seconds: int, body: str) -> str:
    return f"v1,{base64.b64encode(hmac.digest(key, f'{id}.{seconds}.{body}'.encode(), 'sha256')).decode()}"


def deliver(site: Site, name: str, now: int) -> bool:
    """Whether anything was taken. A call is tried again until it is, so a receiver may get one twice."""
    outbox, webhook = site.store.outbox, site.interfaces.current().webhooks.get(name)
    if not webhook or not outbox.due(name, now, 1):
        return False
    taken = False
    with site.store.database.alone(f"webhook-{name.encode().hex()[:100]}") as alone:
        if not alone:
            return False
        deliveries = outbox.due(name, now, 100)
        try:
            trusted = ssl.create_default_context(cafile=webhook.ca and site.interfaces.beside(webhook.ca))
            # No proxy from the environment and no redirect: only the configured address sees an alert.
            with httpx2.Client(verify=trusted, trust_env=False, timeout=_TIMEOUT_SECONDS) as client:
                with acting(f"webhook/{name}"):
                    about = (orjson.loads(delivery.body)["data"]["patient_id"] for delivery in deliveries)
                    site.store.audit.listed("alerts", about)
                while deliveries:
                    if (status := _post(client, webhook, deliveries[0])) // 100 == 2:
                        outbox.delivered(deliveries[0])
                        taken = True
                    else:
                        _failed(site, deliveries[0], f"HTTP {status}", now)
                    deliveries.pop(0)
        except (httpx2.HTTPError, OSError) as error:
            for delivery in deliveries:
                _failed(site, delivery, type(error).__name__, now)
    return taken


def _post(client: httpx2.Client, webhook: Webhook, delivery: Delivery) -> int:
    seconds = clock.now() // clock.SECOND
    headers = {
        "content-type": "application/json",
        "webhook-id": delivery.id,
        "webhook-timestamp": str(seconds),
        "webhook-signature": signature(webhook.key, delivery.id, seconds, delivery.body),
    }
    with client.stream("POST", str(webhook.url), content=delivery.body, headers=headers) as response:
        return response.status_code


def _failed(site: Site, delivery: Delivery, error: str, now: int) -> None:
    if not delivery.attempts:
        log.warning("The webhook '%s' did not take an alert (%s). It will be tried again.", delivery.webhook, error)
    site.store.outbox.failed(delivery, error, now + min(clock.SECOND << min(delivery.attempts, 20), _LONGEST_WAIT))
