"""`wardcast mine`, `wardcast searches` and `wardcast trend`."""

from pathlib import Path
from typing import Any

from app.cli.display import print_cohort, print_json, print_table
from app.cli.running import check_out, run_jobs, table_opener
from app.discovery.results import matches, pattern_table
from app.discovery.spec import search_kind
from app.intake import cells
from app.intake.spreadsheet import write_table
from app.jobs.tasks import SEARCH
from app.private import private_file
from app.scoring.trends import trend_of
from app.settings import read_settings
from app.site import Site
from app.store.searches import Sort
from app.timeline import clock
from app.training.order import Order
from app.yaml_files import read_yaml


def run_mining(path: Path, out: Path | None, encoding: str, dates: cells.DateOrder | None) -> None:
    if out:
        check_out(out, path)
    with Site(read_settings()) as site:
        spec = search_kind(data := read_yaml(path)).parse(data)
        order = Order.of(site, spec, table_opener(site, path.parent, encoding, dates))
        [search] = run_jobs(site, SEARCH, [order.to_json()], spec.kind)
    print_cohort(search["cohort"])
    show_patterns(search["id"], None, 1, 10, out)


def show_patterns(search_id: str, sort: Sort | None, min_size: int, limit: int, out: Path | None) -> None:
    if out:
        check_out(out)
    with Site(read_settings()) as site:
        search = site.store.searches.get(search_id)
        labelled = len(search["classes"]) > 1
        sort = sort or ("q_value" if labelled else "patients")
        patterns = site.store.searches.patterns(search["id"], sort, min_size=min_size, limit=None if out else limit)
    figures = ["odds_ratio", "odds_ratio_low", "odds_ratio_high", "q_value"] * labelled
    headings = [
        "number",
        "patients",
        "support",
        *[f"odds ratio of {search['odds_of']}", "from", "to", "q"] * labelled,
        "pattern",
    ]
    print_table(
        headings, [list(map(one.get, ["number", "patients", "support", *figures, "text"])) for one in patterns[:limit]]
    )
    patterns_found, patients = (clock.plural(search[f"{noun}s"], noun) for noun in ("pattern", "patient"))
    print(f"\nSearch {search['id']}: {patterns_found} in {patients}.")
    if out:
        with private_file(out) as file:
            write_table(pattern_table(search, patterns), file, out.suffix.lower() == ".parquet")
        print(f"Wrote {len(patterns):,} to {out}.")


def show_searches() -> None:
    with Site(read_settings()) as site:
        searches = site.store.searches.newest(50)
    rows = [(one["id"], one["kind"], one["patients"], one["patterns"], one["created_at"][:10]) for one in searches]
    print_table(("search", "kind", "patients", "patterns", "made"), rows)


def show_matches(search_id: str, number: int, skip: int, limit: int, as_json: bool) -> None:
    with Site(read_settings()) as site:
        search_id = site.store.searches.get(search_id)["id"]
        found = matches(site, search_id, number, skip, limit)
        total = site.store.searches.pattern(search_id, number).patients
    if as_json:
        print_json(found)
        return
    changed: list[dict[str, Any]] = [{"code": "(the records have changed since)", "start": None, "end": None}]
    rows = [
        (one["patient_id"], one["label"], own["code"], own["start"], own["end"])
        for one in found
        for own in one["intervals"] or changed
    ]
    print_table(("patient", "label", "code", "start", "end"), rows)
    print(f"\n{len(found):,} of {clock.plural(total, 'patient')}.")


def show_trend(patient_id: str, code: str, as_of: str | None, at: str | None, coverage: float) -> None:
    with Site(read_settings()) as site:
        when = cells.field("--as-of", cells.instant, as_of, site.json_style) if as_of else clock.now()
        ahead = cells.field("--at", cells.instant, at, site.json_style) if at else None
        print_json(trend_of(site, patient_id, code, when, ahead, coverage))
