"""The one way from a draft to the store."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from app.intake.draft import Draft
from app.intake.senders import Sender
from app.site import Site
from app.store.messages import SentCode
from app.store.records import Basis
from app.timeline import clock
from app.timeline.records import Records

_REMEMBERED = 100_000
_noted: WeakKeyDictionary[Site, tuple[object, set[SentCode]]] = WeakKeyDictionary()


def new_draft(site: Site, name: str, sender: Sender, now: int | None = None) -> Draft:
    zone = sender.timezone or site.settings.timezone
    return Draft(site.store, site.catalogue, name, sender, zone, now or clock.now())


def commit(
    site: Site, drafts: Sequence[Draft], also: Callable[[], None], reported: bool, basis: Basis | None = None
) -> None:
    """Records, merges, and what `also` writes of the messages themselves: all or nothing."""
    store, records = site.store, Records.of([record for draft in drafts for record in draft.records])
    noted, identifiers = _noted_codes(site), [one for draft in drafts for one in draft.identifiers]
    codes = {code for draft in drafts for code in draft.codes} - noted
    store.records.prepare(records)
    with store.database.transaction():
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
