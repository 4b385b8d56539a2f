"""A hospital that keeps sending, over REST and MLLP, and sends again whatever was not acknowledged."""

import itertools
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2

from app.timeline import clock
from tests.helpers import START, lab, obx, oru, wait_for
from tests.processes import api

_A_PATIENT = 10  # results, of which the first is critical


class Load:
    def __init__(self, port, mllp, pause=0.01):
        self.port, self.mllp, self._pause, self._stopping = port, mllp, pause, threading.Event()
        self.acknowledged = {"rest": [], "mllp": []}  # each a patient and a value
        self.answers = Counter()  # by way in and status

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(3) as pool:
            work = [pool.submit(self._feed, way) for way in self.acknowledged] + [pool.submit(self._ask)]
            try:
                yield self
            finally:
                self._stopping.set()
            for one in work:
                one.result()

    def wait_until_both_get_through(self):
        before = [len(own) for own in self.acknowledged.values()]
        wait_for(lambda: all(len(own) > n + 3 for own, n in zip(self.acknowledged.values(), before, strict=True)))

    def _feed(self, way):
        with api(self.port) as client:
            for number in itertools.count():
                patient, place = divmod(number, _A_PATIENT)
                name, value, now = f"{way}-{patient}", 4 + place / 100 if place else 7, clock.now()
                if way == "rest":
                    content = {"labs": [lab(0, value, patient_id=name) | {"time": clock.iso(now)}]}
                else:
                    hour = (now - START) / clock.HOUR
                    content = oru(obx(value), patient=name, order=str(number), taken=hour, reported=hour, sent=hour)
                while not self._delivered(way, client, content):
                    if self._stopping.wait(0.1):
                        return
                self.acknowledged[way].append((name, value))
                if self._stopping.wait(self._pause):
                    return

    def _delivered(self, way, client, content):
        with suppress(OSError, httpx2.TransportError):
            if way == "rest":
                status = client.post("/v1/records", json=content).status_code
            else:
                with socket.create_connection(("127.0.0.1", self.mllp), 30) as link:
                    link.sendall(b"\x0b" + content + b"\x1c\r")
                    status = link.recv(4096).partition(b"MSA|")[2][:2].decode()
            self.answers[way, status] += 1
            return status in (200, "AA")
        return False

    def _ask(self):
        with api(self.port) as client:
            for number in itertools.count():
                with suppress(httpx2.TransportError):
                    name = f"p{number % 300:03}"
                    self.answers["ask", client.get(f"/v1/patients/{name}/history").status_code] += 1
                    self.answers["ask", client.get("/v1/worklist?limit=10").status_code] += 1
                    asked = client.post("/v1/predictions/priority", json={"model": "knn", "patient_id": name})
                    self.answers["ask", asked.status_code] += 1
                if self._stopping.wait(5 * self._pause):
                    return

    def check(self, site, taken):
        """Once all is quiet. `taken` are the calls that the webhook has had."""
        store = site.store
        assert {status for _, status in self.answers} <= {200, 503, "AA", "AR", ""}  # the last is a link that was cut
        sent = Counter(result for own in self.acknowledged.values() for result in own)
        sql = "SELECT patient_id, value FROM records JOIN patients ON patient = number WHERE value > 3"
        stored = Counter(row for row in store.database.query(sql) if row[0].startswith(tuple(self.acknowledged)))
        assert sent <= stored and max(stored.values()) == 1 and len(stored - sent) <= 2  # the two under way at the end
        wait_for(lambda: not store.changes.backlog()[0] and not store.outbox.waiting())
        alerted = Counter(name for (name,) in store.database.query("SELECT patient_id FROM alerts WHERE model IS NULL"))
        assert alerted == Counter(name for name, value in stored if value == 7)
        assert (
            len({id for *_, id in taken}) == store.database.query("SELECT count(*) FROM alerts WHERE NOT silent")[0][0]
        )
