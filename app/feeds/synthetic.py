"""The demo's laboratory: it keeps sending HL7 results about the synthetic patients who are on a ward."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np

from app.errors import WardcastError
from app.feeds.hl7 import receive
from app.site import Site
from app.store.ids import new_id
from app.timeline import clock
from app.timeline.chart import chart
from app.timeline.records import ENCOUNTER

log = logging.getLogger(__name__)
_SECONDS = 6
_CRITICAL_EVERY = 25
_REVIEWED_AFTER = 30 * clock.MINUTE
# Per test: its usual value, and how far one result strays from the one before.
_PANEL = {
    "sodium": (139, 1),
    "potassium": (4.3, 0.15),
    "urea": (7, 0.4),
    "creatinine": (90, 3),
    "bicarbonate": (24, 0.7),
}
_VITAL_SIGNS = {"temperature": (37, 0.2), "heart_rate": (80, 4), "map": (85, 3)}


@contextmanager
def synthetic_feed(site: Site) -> Iterator[None]:
    stopping = threading.Event()

    def run() -> None:
        rng, patient_ids = np.random.default_rng(), _on_a_ward(site)
        for number in count() if patient_ids else ():
            try:
                _send(site, patient_ids[rng.integers(len(patient_ids))], rng, critical=not number % _CRITICAL_EVERY)
                _review_old(site)
            except WardcastError as error:
                log.warning("The synthetic feed missed a message: %s", error)
            if stopping.wait(_SECONDS):
                return

    (thread := threading.Thread(target=run, name="synthetic feed")).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _on_a_ward(site: Site) -> list[str]:
    found, records = list[str](), site.store.records
    for _, timelines in records.scan(records.patient_ids(), lambda book: book.where(lambda one: one.code == "ward")):
        stays = timelines.in_hindsight(
            timelines.codebook.where(lambda one: (one.kind, one.code) == (ENCOUNTER, "ward"))
        )
        found += [timelines.patient_ids[patient] for patient in stays["patient"][stays["end"] == clock.FOREVER]]
    return found


def _send(site: Site, patient_id: str, rng: np.random.Generator, critical: bool) -> None:
    now = clock.now()
    last = {one["code"]: one for one in chart(site.store.records.read([patient_id], with_text=True), 0, now)["labs"]}
    stamp = f"{clock.moment(now):%Y%m%d%H%M%S}+0000"
    segments = [f"MSH|^~\\&|SYNTHETIC|LAB|||{stamp}||ORU^R01|{new_id()[-20:]}|P|2.5.1", f"PID|1||{patient_id}"]
    for tests, taken in ((_PANEL, now - 40 * clock.SECOND), (_VITAL_SIGNS, now)):
        segments.append(f"OBR|1||{new_id()}||||{clock.moment(taken):%Y%m%d%H%M%S}+0000")
        for code, (usual, step) in tests.items():
            value = last[code]["value"] + rng.normal(0, step) + 0.05 * (usual - last[code]["value"])
            if code == "potassium":
                value = rng.uniform(6.5, 7.1) if critical else min(value, 5.9)
            segments.append(f"OBX|1|NM|{code}||{value:.1f}|{last[code]['unit']}|||||F")
    receive(site, "\r".join(segments).encode(), live=True)


def _review_old(site: Site) -> None:
    """Or a demo that is left running would fill its worklist."""
    worklist, before = site.store.worklist, clock.now() - _REVIEWED_AFTER
    for entry in sorted(worklist.page(1000, None), key=lambda entry: entry.listed_at)[:2]:
        if entry.listed_at < before:
            worklist.review(entry.id, entry.revision, "demo", "the synthetic ward", None)
