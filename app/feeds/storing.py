"""The one way from a draft to the store."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar
from weakref import WeakKeyDictionary

from app.intake.draft import Draft
from app.intake.senders import Sender
from app.site import Site
from app.store.messages import SentCode
from app.store.records import Basis, Overtaken
from app.timeline import clock
from app.timeline.records import Records

Result = TypeVar("Result")
_REMEMBERED, _ATTEMPTS = 100_000, 100
_noted: WeakKeyDictionary[Site, tuple[object, set[SentCode]]] = WeakKeyDictionary()


def new_draft(site: Site, name: str, sender: Sender, now: int | None = None) -> Draft:
    zone = sender.timezone or site.settings.timezone
    return Draft(site.store, site.catalogue, name, sender, zone, now or clock.now())


def until_not_overtaken(attempt: Callable[[], Result]) -> Result:
    """What a message means depends on what is stored, so it is read again if another got there first."""
    for _ in range(_ATTEMPTS):
        with suppress(Overtaken):
            return attempt()
    return attempt()


def commit(
    site: Site,
    drafts: Sequence[Draft],
    also: Callable[[], None],
    reported: bool,
    basis: Basis | None = None,
    versions: dict[tuple[str, str], int | None] | None = None,
) -> None:
    """Records, merges, and what `also` writes of the messages themselves: all or nothing.

    They were drafted on a `basis`, or on some `versions` of resources.
    """
    store, records = site.store, Records.of([record for draft in drafts for record in draft.records])
    noted, identifiers = _noted_codes(site), [one for draft in drafts for one in draft.identifiers]
    codes = {code for draft in drafts for code in draft.codes} - noted
    store.records.prepare(records)
    with store.database.transaction():
        if versions and not store.resources.still_at(versions):
            raise Overtaken("Another sender is changing the same resource at this moment. Send it again.")
        for retired, survivor in (pair for draft in drafts for pair in draft.merges):
            store.merges.merge(retired, survivor)
        with store.database.gathering():
            if len(records):
                store.records.write(records, reported=reported, basis=basis)
            store.identifiers.add(identifiers)
            store.messages.add_codes(list(codes), min((draft.now for draft in drafts), default=0))
            also()
    store.identifiers.remember(identifiers)
    noted |= codes


def _noted_codes(site: Site) -> set[SentCode]:
    """Those that this process has stored under the present settings."""
    interfaces, (under, codes) = site.interfaces.current(), _noted.get(site, (None, set()))
    if under is not interfaces or len(codes) > _REMEMBERED:
        _noted[site] = interfaces, (codes := set())
    return codes
