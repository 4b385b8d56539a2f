"""FHIR bundles: a transaction is all or nothing, and the entries of any other are independent."""

import re
from typing import Any, Literal, NamedTuple

from app.errors import InvalidInput, TooLarge
from app.feeds.fhir import Done, Intake, type_of
from app.intake.draft import Refusal
from app.intake.fhir.models import MODELS, Element, Resource
from app.intake.fhir.naming import valid_id
from app.intake.fhir.reading import parsed
from app.store.resources import Kept
from app.stored import Many

MAX_ENTRIES = 100_000
_STAGED = 500
_METHODS = ("DELETE", "POST", "PUT", "PATCH", "GET", "HEAD")
_TARGET = re.compile(r"(?:https?://[^?]*?/|/)?([A-Z][A-Za-z]+)(?:/([^/?]+)|\?(.*))?")


class Request(Element):
    method: Literal["GET", "HEAD", "POST", "PUT", "DELETE", "PATCH"]
    url: str
    ifNoneExist: str | None = None
    ifMatch: str | None = None


class Entry(Element):
    fullUrl: str = ""
    resource: dict[str, Any] | None = None
    request: Request | None = None


class Bundle(Resource):
    type: Literal["transaction", "batch", "collection", "searchset", "document", "message"]
    entry: Many[Entry] = []


class Result(NamedTuple):
    """With neither a resource nor an error, the entry was a deletion, or of a type that is not kept."""

    status: int
    done: Done | None = None
    error: InvalidInput | None = None
    matches: list[Kept] | None = None  # of a search


def read_bundle(content: Any) -> Bundle:
    if type_of(content) != "Bundle":
        raise Refusal("structure", "resourceType", "must be Bundle here; send a single resource to its type's address")
    if len(entries if isinstance(entries := content.get("entry"), list) else ()) > MAX_ENTRIES:
        raise TooLarge(f"A bundle may have at most {MAX_ENTRIES:,} entries. Send bulk data as NDJSON.")
    if str(content.get("type")).endswith("-response"):
        raise Refusal("not-supported", "Bundle.type", "is a server's response, which holds no records to store")
    return parsed(Bundle, content, "Bundle")


def take_bundle(intake: Intake, bundle: Bundle) -> list[Result]:
    """In the bundle's order. A transaction raises its first fault; the caller commits."""
    results: dict[int, Result] = {}
    intake.shelf.urls, changed = _urls(bundle), set[tuple[str, str]]()
    try:
        for place in sorted(range(len(bundle.entry)), key=lambda place: _turn(bundle.entry[place])):
            entry = bundle.entry[place]
            if entry.resource:
                entry = bundle.entry[place] = entry.model_copy(
                    update={"resource": intake.shelf.resolved(entry.resource)}
                )
            try:
                if bundle.type != "transaction" and (
                    len(intake.shelf.staged) > _STAGED or _key(entry) in intake.shelf.staged
                ):
                    intake.commit()
                results[place] = result = _take(intake, entry, bundle.type in ("transaction", "batch"))
                if result.done and result.done.effect != "unchanged" and bundle.type == "transaction":
                    if result.done.kept[:2] in changed:
                        raise Refusal("duplicate", "", "An earlier entry of the transaction changes the same resource.")
                    changed.add(result.done.kept[:2])
            except InvalidInput as error:
                if bundle.type == "transaction":
                    raise Refusal(getattr(error, "code", "value"), f"Bundle.entry[{place}]", str(error)) from None
                results[place] = Result(status_of(error), error=error)
                _disown(intake, entry)
    finally:
        intake.shelf.urls = {}
    return [results[place] for place in range(len(results))]


def _disown(intake: Intake, entry: Entry) -> None:
    """The id that a refused POST brought may be another's, who must not get what refers to the entry."""
    if (not entry.request or entry.request.method == "POST") and (key := _key(entry)) and intake.shelf.get(*key):
        names = filter(None, (entry.fullUrl, "/".join(key)))
        intake.shelf.urls |= dict.fromkeys(names, f"urn:wardcast:refused:{key[1]}")


def status_of(error: InvalidInput) -> int:
    statuses = {"multiple-matches": 412, "conflict": 412, "structure": 400, "not-supported": 400, "deleted": 404}
    return statuses.get(getattr(error, "code", ""), error.status)


def _key(entry: Entry) -> tuple[str, str] | None:
    """The resource that an entry names outright."""
    if entry.request and (found := _TARGET.fullmatch(entry.request.url)) and found[2]:
        return found[1], found[2]
    type, id = ((entry.resource or {}).get(name) for name in ("resourceType", "id"))
    return (str(type), str(id)) if valid_id(id) else None


def _urls(bundle: Bundle) -> dict[str, str]:
    return {entry.fullUrl: "/".join(key) for entry in bundle.entry if entry.fullUrl and (key := _key(entry))}


def _turn(entry: Entry) -> tuple[int, int, bool, int]:
    """Deletions, writes and then reads, as the standard asks. Among writes, what is referred to comes first."""
    method, content = _METHODS.index(entry.request.method if entry.request else "POST"), entry.resource or {}
    type = content.get("resourceType")
    rank = list(MODELS).index(type) if isinstance(type, str) and type in MODELS else len(MODELS)
    return (0, 1, 1, 1, 2, 2)[method], rank, "link" in content or "ingredient" in content, method


def _take(intake: Intake, entry: Entry, requests: bool) -> Result:
    if entry.request is None:
        if requests:
            raise Refusal("required", "request", "is missing")
        type = type_of(entry.resource)
        entry = entry.model_copy(update={"request": Request(method="POST", url=type)})
    assert entry.request
    result = perform(intake, entry.request, entry.resource)
    if result.done:  # it may not have got the id that the other entries call it by
        names = filter(None, (entry.fullUrl, (key := _key(entry)) and "/".join(key)))
        intake.shelf.urls |= dict.fromkeys(names, "/".join(result.done.kept[:2]))
    return result


def perform(intake: Intake, request: Request, content: dict[str, Any] | None) -> Result:
    """One interaction, whether it came alone or in a bundle."""
    found, method = _TARGET.fullmatch(request.url), request.method
    if not found or "$" in (found[2] or "") or method == "PATCH":
        raise Refusal("not-supported", "request", "is not a create, update, delete or read; see /fhir/metadata")
    type, id, query = found.groups()
    if type not in MODELS and method not in ("GET", "HEAD"):
        return Result(200)
    if id and not valid_id(id):
        raise Refusal("value", "request.url", "has an id with other than 1 to 64 letters, digits, dots and dashes")
    if method in ("POST", "PUT") and type_of(content) != type:
        raise Refusal("structure", "resourceType", "is not the type in the address")
    if method == "POST":
        assert content
        if request.ifNoneExist and (match := intake.shelf.only(type, request.ifNoneExist)):
            return _read(intake, type, match)
        return _written(intake.create(content))
    if not id and not query:
        raise Refusal("not-supported", "request.url", "names no id and no `identifier`")
    if query and method in ("GET", "HEAD"):
        return Result(200, matches=intake.shelf.matches(type, query))
    id = id or intake.shelf.only(type, query)
    if method in ("GET", "HEAD"):
        return _read(intake, type, id)
    if request.ifMatch and not (
        id and (kept := intake.shelf.get(type, id)) and request.ifMatch.strip('W/"') == str(kept.version)
    ):
        raise Refusal("conflict", "If-Match", "is not the stored version")
    if method == "DELETE":
        if id:
            intake.delete(type, id)
        return Result(204)
    assert content
    if id and not query and content.get("id", id) != id:
        raise Refusal("structure", f"{type}.id", "is not the id in the address")
    return _written(intake.put(content, id) if id else intake.create(content))


def _written(done: Done) -> Result:
    return Result(201 if done.effect == "created" else 200, done)


def _read(intake: Intake, type: str, id: str | None) -> Result:
    if not (id and (kept := intake.shelf.get(type, id)) and kept.body):
        raise Refusal("deleted", "", "There is no such resource.")
    return Result(200, Done(kept, "unchanged"))
