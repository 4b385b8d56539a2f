"""`wardcast feeds`, `wardcast messages` and `wardcast merges`."""

import sys
from collections.abc import Sequence

from app.cli.display import print_items, print_json, progress_bar
from app.feeds import replay
from app.live import status
from app.settings import read_settings
from app.site import Site


def show_feeds(as_json: bool) -> None:
    with Site(read_settings()) as site:
        site.interfaces.checked()
        feeds, backlog, webhooks = status.feeds(site), status.backlog(site), status.webhooks(site)
    if as_json:
        print_json({"items": feeds, "watcher": backlog, "webhooks": webhooks})
        return
    rows = [one | {"quiet": "QUIET" * one["quiet"], "last_heard": one["last_heard"] or "never"} for one in feeds]
    print_items(rows, ("feed", "last_heard", "quiet", "failed"), "No feed has sent anything.")
    if webhooks:
        print()
        print_items(webhooks, ("webhook", "waiting", "error"))
    print(f"\nChanges that wait for the watcher: {backlog['waiting']:,}")


def show_messages(states: Sequence[str], sender: str | None, limit: int, as_json: bool) -> None:
    with Site(read_settings()) as site:
        found = [one for state in states for one in site.store.messages.newest(limit, None, state=state, sender=sender)]
    columns, none = ("id", "sender", "kind", "control_id", "state", "note"), f"No message is {' or '.join(states)}."
    print_items(list(map(replay.shown, sorted(found, reverse=True)[:limit])), columns, none, as_json)


def show_raw(id: str) -> None:
    with Site(read_settings()) as site:
        raw = replay.as_it_arrived(site, id).raw
    if sys.stdout.isatty():  # a terminal would overwrite each segment with the next, and obey control codes
        raw = b"\n".join(line.translate(None, bytes(range(32))) for line in raw.splitlines()) + b"\n"
    sys.stdout.buffer.write(raw)


def show_unmapped(as_json: bool) -> None:
    with Site(read_settings()) as site:
        found = replay.unmapped(site)
    print_items(found, ("sender", "code", "name", "unit", "problem"), "Every code is mapped.", as_json)


def run_replay(ids: list[str], sender: str | None) -> bool:
    with Site(read_settings()) as site, progress_bar("replaying") as progress:
        summary = replay.replay(site, replay.Replay.parse({"ids": ids, "sender": sender}), progress)
    print(f"{summary['remapped']:,} records remapped")
    print(f"{summary['stored']:,} messages stored, {summary['unchanged']:,} unchanged, {summary['rejected']:,} failing")
    for fault in summary["faults"]:
        print(f"  {fault['place']}: {fault['cause']}")
    return not summary["rejected"]


def dismiss_messages(ids: list[str]) -> None:
    with Site(read_settings()) as site:
        for id in ids:
            print(f"{id}: {replay.dismiss(site, id).state}")


def show_merges(limit: int) -> None:
    with Site(read_settings()) as site:
        print_items(site.store.merges.listed(limit, None), ("retired", "survivor", "merged_at"), "Nobody is merged.")


def undo_merge(retired: str) -> None:
    with Site(read_settings()) as site:
        site.store.merges.undo(retired)
    print("The merge is undone. Records that came under the survivor's id stay with the survivor.")
