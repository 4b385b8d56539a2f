"""`wardcast worklist`, `wardcast alerts` and `wardcast evaluate --logged`."""

import time
from typing import Any

from app.cli.display import print_items, print_json, print_table, progress_bar
from app.errors import InvalidInput, Unavailable
from app.live.entries import LEVELS
from app.live.logged import LogQuestion, judge_log, log_order
from app.live.watcher import Watcher
from app.live.worklist import stored_results, tests_named
from app.progress import Progress
from app.settings import read_settings
from app.site import Site
from app.timeline import clock
from app.training.reassess import Period


def _catch_up(site: Site, progress: Progress) -> None:
    """So that the commands are right also where no server runs. Under a busy feed, it does not wait for ever."""
    began, watcher = clock.now(), None
    total = max(site.store.changes.backlog()[0], 1)
    while site.store.changes.due(min(clock.now(), began + 5 * clock.SECOND), 1):
        watcher = watcher or Watcher(site)
        if not watcher.step():
            time.sleep(0.05)
        progress(max(1 - site.store.changes.backlog()[0] / total, 0), "applying the rules")
    if (oldest := site.store.changes.backlog()[1]) and oldest < began:
        raise Unavailable("Some patients could not be rescored, so the list would be incomplete. See the log above.")


def _print_counts(counts: dict[str, int]) -> None:
    levels = ", ".join(f"{counts[level]:,} {level}" for level in LEVELS if level in counts)
    print(f"{sum(counts.values()):,} wait for a review{levels and ': '}{levels}")


def show_worklist(ward: str | None, limit: int, as_json: bool) -> None:
    with Site(read_settings()) as site:
        with progress_bar("worklist") as progress:
            _catch_up(site, progress)
        store = site.store.worklist
        items, counts = store.shown(store.page(limit, None, ward=ward)), store.counts(ward=ward)
    if as_json:
        print_json({"items": items, "counts": counts})
        return
    rows = [one | {"reason": one["reasons"][0]["text"] if one["reasons"] else ""} for one in items]
    print_items(rows, ("level", "risk", "patient_id", "ward", "time", "reason"))
    _print_counts(counts)


def replay_results(tests: str | None, since: str | None, until: str | None) -> None:
    names = [name.strip() for name in (tests or "").split(",") if name.strip()]
    with Site(read_settings()) as site:
        first, last = Period(since=since, until=until).bounds(site)
        if unknown := [name for name in names if not tests_named(site.store.records.codebook(), [name]).any()]:
            raise InvalidInput(f"--tests: no stored result is of '{unknown[0]}'.")
        with progress_bar("replaying") as progress:
            for changes in stored_results(
                site, first or clock.DAWN, last or clock.FOREVER, names, progress.part(0, 0.2)
            ):
                site.store.changes.add(changes)
            _catch_up(site, progress.part(0.2, 1))
        _print_counts(site.store.worklist.counts())


def show_alerts(state: str | None, ward: str | None, silent: bool, limit: int, as_json: bool) -> None:
    with Site(read_settings()) as site:
        with progress_bar("alerts") as progress:
            _catch_up(site, progress)
        found = [one.shown() for one in site.store.alerts.newest(limit, None, silent, state=state, ward=ward)]
    print_items(found, ("state", "patient_id", "ward", "as_of", "model", "text"), "No alerts.", as_json)


def show_judgement(reference: str, asked: dict[str, Any], as_json: bool) -> None:
    with Site(read_settings()) as site, progress_bar(reference) as progress:
        report = judge_log(site, log_order(site, reference, LogQuestion.parse(asked)), progress)
    if as_json:
        print_json(report)
        return
    print(f"{report['model']} against {report['outcome']}, with data until {report['data_until']}")
    print(f"{report['scores']:,} scores are judged; {report['unfinished']:,} with an unfinished horizon are left out\n")
    if report["scores"]:
        lead = report["lead_hours"]
        rows = [
            ("alerts a day", f"{report['alerts_per_day']:,.1f} ({report['alerts']:,} in {report['days']:,.1f} days)"),
            ("precision", _share(report["precision"])),
            ("events caught", f"{_share(report['events_caught'])} of {report['events']:,}"),
            ("lead time", lead and f"{lead['median']:.1f} hours (quartiles {lead['low']:.1f} and {lead['high']:.1f})"),
        ]
        print_table(("patients", f"{report['patients']:,}"), rows)
    for one in report["findings"]:
        print(f"Caution: {one['text']}")


def _share(share: dict[str, float] | None) -> str:
    return f"{share['value']:.0%} ({share['low']:.0%} to {share['high']:.0%})" if share else "n/a"
