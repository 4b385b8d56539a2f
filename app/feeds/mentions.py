"""Whom a raw message or a resource is about, also where it could not be read as a whole."""

from contextlib import suppress
from typing import Any

import orjson

from app.errors import InvalidInput
from app.feeds.fhir import record_number
from app.feeds.storing import new_draft
from app.intake.fhir import models
from app.intake.fhir.reading import parsed
from app.intake.fhir.references import Shelf
from app.intake.hl7.context import Context
from app.intake.hl7.people import named_in
from app.intake.hl7.syntax import Segment, header_of
from app.interfaces import FHIR
from app.site import Site
from app.store.messages import Message
from app.store.resources import Kept


def in_message(site: Site, message: Message) -> set[str]:
    if known := orjson.loads(message.patient_ids):
        return set(known)
    return _in_fhir(site, message.raw) if message.sender == FHIR else _in_hl7(site, message.raw)


def in_resource(site: Site, kept: Kept) -> set[str]:
    return {kept.patient_id} if kept.patient_id else _in_fhir(site, kept.body.encode())


def _in_hl7(site: Site, raw: bytes) -> set[str]:
    header = header_of(raw)
    sender = site.interfaces.current().sender(header.sender)
    encoding = sender.charset or "utf-8"
    lines = (line.strip() for line in raw.decode(encoding, "replace").splitlines())
    segments = [Segment(line, 0, header.marks, encoding) for line in lines if line[:3].upper() in ("PID", "MRG")]
    context = Context(header, [], sender, new_draft(site, header.sender, sender))
    return {name for segment in segments for name in named_in(context, segment)}


def _in_fhir(site: Site, body: bytes) -> set[str]:
    settings, found = site.interfaces.current().fhir, set[str]()
    shelf, unvisited = Shelf(site.store, settings), list[Any]()
    with suppress(orjson.JSONDecodeError):
        unvisited.append(orjson.loads(body))
    while unvisited:
        if isinstance(node := unvisited.pop(), list):
            unvisited += node
        elif isinstance(node, dict):
            unvisited += node.values()
            with suppress(InvalidInput):
                if node.get("resourceType") == "Patient":
                    named = parsed(models.Patient, {"identifier": node.get("identifier", [])}, "")
                    found.add(record_number(named, settings.identifier_system) or str(node.get("id", "")))
                elif isinstance(subject := node.get("subject"), dict):
                    reference = parsed(models.About, {"subject": subject}, "").subject
                    _, patient, rest = reference.reference.rpartition("Patient/")  # on whichever server
                    local = reference.model_copy(update={"reference": patient + rest})
                    found.add(shelf.patient_id(local, ""))
    return found - {""}
