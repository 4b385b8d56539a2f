"""Whether what the worklist shows is up to date: the feeds, the models, the watcher's backlog and the outbox."""

from typing import Any

from app.errors import Unavailable
from app.interfaces import EVERY_SENDER
from app.site import Site
from app.timeline import clock
from app.timeline.catalogue import folded

_MOST_FEEDS = 200


def feeds(site: Site) -> list[dict[str, Any]]:
    """With the configured senders that have never been heard from."""
    interfaces, now = site.interfaces.current(), clock.now()
    heard: dict[str, int | None] = dict(site.store.messages.last_heard())
    known = {folded(part) for name in heard for part in (name, name.partition("@")[0])}
    heard |= {name: None for name in interfaces.senders if name != EVERY_SENDER and folded(name) not in known}
    failed: dict[str, int] = {}
    for sender, _, count in site.store.messages.unstored():
        failed[sender] = failed.get(sender, 0) + count
    return [
        {
            "feed": name,
            "last_heard": clock.iso(when) if (when := heard.get(name)) else None,
            "silent_seconds": max(now - when, 0) / clock.SECOND if when else None,
            "quiet": name in heard and (not when or now - when > clock.micros(interfaces.feed(name).quiet_after)),
            "failed": failed.get(name, 0),
        }
        for name in sorted(heard.keys() | failed.keys(), key=lambda name: (-(heard.get(name) or 0), name))[:_MOST_FEEDS]
    ]


def damaged_models(site: Site) -> list[str]:
    """Of those that clinicians would be shown."""
    found = []
    for name in site.registry.names():
        try:
            if reference := site.registry.shown(name):
                site.registry.get(reference)
        except Unavailable:
            found.append(name)
    return found


def backlog(site: Site) -> dict[str, Any]:
    waiting, oldest = site.store.changes.backlog()
    return {"waiting": waiting, "behind_seconds": max(clock.now() - oldest, 0) / clock.SECOND if oldest else 0.0}


def webhooks(site: Site) -> list[dict[str, Any]]:
    waiting, now = site.store.outbox.waiting(), clock.now()
    return [
        {"webhook": name, "waiting": count, "behind_seconds": (now - oldest) / clock.SECOND, "error": error}
        for name in sorted(waiting.keys() | site.interfaces.current().webhooks.keys())
        for count, oldest, error in [waiting.get(name, (0, now, None))]
    ]
