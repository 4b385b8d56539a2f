"""Finding what a reference or a search names, among stored resources and those about to be stored."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

import orjson

from app.intake import cells
from app.intake.draft import Refusal
from app.intake.fhir.models import MODELS, REFERRED_TO, Reference
from app.intake.senders import FhirSender
from app.store import Store
from app.store.identifiers import Identifier
from app.store.resources import Kept

ID = r"[A-Za-z0-9._-]{1,64}"  # FHIR has no underscore in ids; record numbers do
_REMEMBERED = 20_000
_LITERAL = re.compile(rf"(?:(.+)/)?([A-Z][A-Za-z]+)/({ID})(?:/_history/{ID})?")


class Shelf:
    def __init__(self, store: Store, settings: FhirSender, own_base: str = "") -> None:
        self._store, self._settings = store, settings
        self._bases = {base.rstrip("/") for base in (*settings.bases, own_base)}
        self._seen: dict[tuple[str, str], Kept | None] = {}
        self._survivors: dict[str, str] = {}
        self.staged: dict[tuple[str, str], Kept] = {}
        self.staged_names: dict[tuple[str, str], list[Identifier]] = {}  # by type and value
        self.urls: dict[str, str] = {}  # of a bundle's entries

    def fetch(self, type: str, ids: Iterable[str]) -> None:
        """Many at once, ahead of `get`."""
        if wanted := [id for id in ids if (type, id) not in self._seen]:
            self._seen |= dict.fromkeys((type, id) for id in wanted)
            self._seen |= {(type, one.id): one for one in self._store.resources.get(type, wanted)}

    def get(self, type: str, id: str) -> Kept | None:
        self.fetch(type, [id])
        return self.staged.get((type, id)) or self._seen[type, id]

    def versions_read(self) -> dict[tuple[str, str], int | None]:
        """Of what each staged resource replaces."""
        return {key: kept.version if (kept := self._seen.get(key)) else None for key in self.staged}

    def remember_staged(self) -> None:
        """Only what others may refer to, and not without bound."""
        self._survivors = {}
        known = (self._seen if len(self._seen) < _REMEMBERED else {}) | self.staged
        self._seen = {key: one for key, one in known.items() if one and key[0] in REFERRED_TO}

    def search(self, type: str, query: str) -> list[str]:
        """The ids that match `identifier=SYSTEM|VALUE` or `_id=ID`."""
        terms = parse_qsl(query.removeprefix(f"{type}?").removeprefix("?"))
        if len(terms) != 1 or terms[0][0] not in ("identifier", "_id") or "\0" in terms[0][1]:
            raise Refusal("not-supported", "", "The only searches are by one `identifier` or one `_id`.")
        [(name, token)] = terms
        system, bar, value = token.rpartition("|")
        if not value or re.search(r"(?<!\\),", token):
            raise Refusal("not-supported", "", "A search takes exactly one value. Within it, write a comma as `\\,`.")
        if name == "_id":
            return self._present(type, [token])
        return self.with_identifier(type, system if bar else None, value.replace("\\,", ","))

    def with_identifier(self, type: str, system: str | None, value: str) -> list[str]:
        return self._present(type, self._identified(type, system, value))

    def _present(self, type: str, ids: list[str]) -> list[str]:
        return [id for id in ids if (kept := self.get(type, id)) and kept.body]

    def matches(self, type: str, query: str) -> list[Kept]:
        return [kept for id in self.search(type, query) if (kept := self.get(type, id))]

    def only(self, type: str, query: str) -> str | None:
        if len(found := self.search(type, query)) > 1:
            raise Refusal("multiple-matches", "", f"A condition matches {len(found)} resources of the type {type}.")
        return found[0] if found else None

    def id_of(self, type: str, named: Reference) -> str | None:
        """None if it is of another type, or on a server that is not one of `bases`."""
        text = named.reference
        if text.startswith(f"{type}?"):
            return self.only(type, text)
        if found := _LITERAL.fullmatch(text):
            return found[3] if found[2] == type and (not found[1] or found[1] in self._bases) else None
        if named.identifier and not text:
            ids = self._identified(type, named.identifier.system, named.identifier.value)
            return ids[0] if len(ids) == 1 else None
        return None

    def content(self, type: str, named: Reference) -> dict[str, Any] | None:
        id = self.id_of(type, named)
        kept = self.get(type, id) if id else None
        return orjson.loads(kept.body) if kept and kept.body else None

    def patient_id(self, named: Reference, place: str) -> str:
        system, given = self._settings.identifier_system, named.identifier
        if system and given and given.system == system and given.value:
            return cells.field(place, cells.name, given.value)
        if system and (token := named.reference.removeprefix(f"Patient?identifier={system}|")) != named.reference:
            return cells.field(place, cells.name, token)
        if (id := self.id_of("Patient", named)) is None:
            if named.reference.startswith("Patient?") or (given and not named.reference):
                raise Refusal("not-found", place, "matches no one Patient that has been sent")
            cause = "is not a reference to a Patient in this bundle, on this server or on one of `fhir.bases`"
            raise Refusal("value", place, cause)
        if kept := self.get("Patient", id):
            return kept.patient_id or id
        if system:
            raise Refusal("not-found", place, "names a Patient that has not been sent, so its record number is unknown")
        return cells.field(place, cells.name, id)

    def survivor(self, patient_id: str | None) -> str | None:
        if patient_id and patient_id not in self._survivors:
            self._survivors[patient_id] = self._store.merges.survivor(patient_id)
        return patient_id and self._survivors[patient_id]

    def resolved(self, content: dict[str, Any]) -> dict[str, Any]:
        """A copy whose references to a bundle's entries hold without the bundle. Never for a resolved one again."""
        unvisited: list[Any] = [content := content.copy()]
        while unvisited:
            node = unvisited.pop()
            if isinstance(node, dict) and isinstance(text := node.get("reference"), str):
                node["reference"] = self.urls.get(text, text)
            for place, child in node.items() if isinstance(node, dict) else enumerate(node):
                if isinstance(child, dict | list):
                    node[place] = child.copy()
                    unvisited.append(node[place])
        return content

    def _identified(self, type: str, system: str | None, value: str) -> list[str]:
        known = self._store.identifiers.find(type, [value]) + self.staged_names.get((type, value), [])
        return sorted({one.target for one in known if system in (None, one.system)}) if type in MODELS else []
