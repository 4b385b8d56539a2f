"""Prometheus metrics. A route is named by its template, so no patient id reaches a label."""

import os
from collections.abc import Iterator
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from app.errors import WardcastError
from app.live import status
from app.live.entries import LEVELS
from app.site import Site

_REQUESTS = Histogram(
    "wardcast_request_seconds",
    "Time taken by API requests.",
    ["method", "route", "status"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10),
)


def observe(method: str, route: str, code: int, seconds: float) -> None:
    _REQUESTS.labels(method, route, code).observe(seconds)


def exposition(site: Site) -> bytes:
    registry = REGISTRY
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        multiprocess.MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
    return generate_latest(registry) + generate_latest(_Live(site))


class _Live(Collector):
    """Read from the database at each scrape, so that every server says the same."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def collect(self) -> Iterator[GaugeMetricFamily]:
        store = self._site.store
        try:
            feeds, backlog, hooks = status.feeds(self._site), status.backlog(self._site), status.webhooks(self._site)
            levels, alerts = store.worklist.counts(), store.alerts.open_count()
        except WardcastError:
            yield GaugeMetricFamily("wardcast_up", "The database and the settings can be read.", 0)
            return
        yield GaugeMetricFamily("wardcast_up", "The database and the settings can be read.", 1)
        yield _by("feed", "silent_seconds", "Since its last message.", feeds)
        yield _by("feed", "quiet", "Silent for longer than its quiet_after, or never heard from.", feeds)
        yield _by("feed", "failed", "Messages that could not be stored, and wait for a replay.", feeds)
        yield _by("webhook", "waiting", "Calls that have not been taken.", hooks)
        yield _by("webhook", "behind_seconds", "The age of the oldest of them.", hooks)
        yield GaugeMetricFamily("wardcast_watcher_waiting", "Changes that are not scored yet.", backlog["waiting"])
        yield GaugeMetricFamily("wardcast_watcher_behind_seconds", "The oldest one's age.", backlog["behind_seconds"])
        yield GaugeMetricFamily("wardcast_alerts_open", "Alerts that nobody has acknowledged.", alerts)
        damaged = len(status.damaged_models(self._site))
        yield GaugeMetricFamily("wardcast_models_damaged", "Models that should be shown, and cannot be read.", damaged)
        entries = GaugeMetricFamily("wardcast_worklist_open", "Entries that wait for a review.", labels=["level"])
        for level in LEVELS:
            entries.add_metric([level], levels.get(level, 0))
        yield entries


def _by(label: str, field: str, meaning: str, rows: list[dict[str, Any]]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"wardcast_{label}_{field}", meaning, labels=[label])
    for row in (row for row in rows if row[field] is not None):
        family.add_metric([row[label]], float(row[field]))
    return family
