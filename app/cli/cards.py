"""`wardcast card`, `wardcast evaluate` and `wardcast drift`."""

from pathlib import Path
from typing import Any

import orjson

from app.cards.card import Card
from app.cards.findings import figure
from app.cards.heading import headed
from app.cli.display import print_cohort, print_json, print_table
from app.cli.running import check_out, run_jobs, table_opener
from app.intake.cells import DateOrder
from app.jobs.tasks import DRIFT, EVALUATE
from app.private import private_file
from app.settings import read_settings
from app.site import Site
from app.training.drift import drift_order
from app.training.reassess import Assessment, Period, assessment_order

_FORMATS = (".html", ".json")
_MEASURES = {"auroc": "AUROC", "auprc": "AUPRC", "brier": "Brier", "calibration_slope": "calibration slope"}


def show_card(reference: str, out: Path | None, as_json: bool) -> None:
    if out:
        check_out(out, formats=_FORMATS)
    with Site(read_settings()) as site:
        _deliver(headed(*site.registry.card(reference)), out, as_json)


def run_evaluation(
    reference: str, asked: dict[str, Any], out: Path | None, encoding: str, dates: DateOrder | None, as_json: bool
) -> None:
    if out:
        check_out(out, formats=_FORMATS)
    with Site(read_settings()) as site:
        order = assessment_order(site, reference, Assessment.parse(asked), table_opener(site, Path(), encoding, dates))
        [card] = run_jobs(site, EVALUATE, [order], reference)
    _deliver(card, out, as_json)


def _deliver(card: Card, out: Path | None, as_json: bool) -> None:
    if out and out.suffix.lower() == ".html":
        from app.cards.page import page  # brings in matplotlib

        content = page(card).encode()
    else:
        content = orjson.dumps(card, option=orjson.OPT_INDENT_2)
    if out:
        with private_file(out) as file:
            file.write(content)
    if as_json:
        print_json(card)
        return
    print_card(card)
    print(f"The whole card is in {out}." if out else "For the whole card, add: --out card.html")


def print_card(card: Card) -> None:
    print_cohort(card["cohort"])
    split, ours = card["split"], card["performance"]
    print(f"Evaluated on {split['scheme']}: {split['patients']:,} patients, {split['examples']:,} examples")
    columns = {f"{card['model']}@{card['version']}": ours, "plain baseline": card["baseline"]}
    titles = [*columns, *([card["comparison"]["model"]] if card["comparison"] else [])]
    figures = [*columns.values(), card["comparison"]][: len(titles)]
    print_table(("", *titles), [(title, *(figure(own[name]) for own in figures)) for name, title in _MEASURES.items()])
    print(f"{ours['insufficient_history']:.1%} with insufficient history\n\n{card['labelling']}")
    rows = [
        (name, own["share"], own["labelled"], figure(own["precision"], ".2f"), figure(own["recall"], ".2f"))
        for name, own in card["classes"].items()
    ]
    print_table(("label", "share", "labelled", "precision", "recall"), rows)
    print(f"Accuracy {figure(ours['accuracy'])}; always the commonest label: {ours['majority_accuracy']:.3f}\n")
    _print_findings(card["findings"])


def _print_findings(findings: list[dict[str, Any]]) -> None:
    for one in findings:
        print(f"{'Caution: ' * one['warning']}{one['text']}")
    print()


def run_drift(reference: str, since: str | None, until: str | None, as_json: bool) -> None:
    with Site(read_settings()) as site:
        [report] = run_jobs(site, DRIFT, [drift_order(site, reference, Period(since=since, until=until))], reference)
    if as_json:
        print_json(report)
        return
    print(f"{report['model']}@{report['version']}, from {report['since']} to {report['until']}")
    print(f"Recent: {report['source']} ({report['patients']:,})\n")
    rows = [
        (
            one["input"],
            *one["share_of_days"].values(),
            *(one["median"].values() if one["median"] else (None, None)),
            one["unit"],
            " ".join(one["changes"]),
        )
        for one in report["inputs"]
        if one["median"] or one["changes"]
    ]
    print_table(("input", "share of days: training", "recent", "median: training", "recent", "unit", "changes"), rows)
    if quiet := len(report["inputs"]) - len(rows):
        print(f"Interval codes that arrive as before: {quiet:,}")
    print()
    scores = report["scores"]
    titles = {"mean": "mean probability", "labelled": "labelled", "insufficient_history": "insufficient history"}
    print_table(
        (scores["label"], "training", "recent"), [(title, *scores[name].values()) for name, title in titles.items()]
    )
    print()
    _print_findings(report["findings"] + [{"warning": False, "text": "No drift was found."}] * (not report["drifted"]))
