"""`wardcast train` and `wardcast score`."""

from pathlib import Path

from app.cards.heading import headed
from app.cli.cards import print_card
from app.cli.display import print_cohort, print_json, progress_bar
from app.cli.running import check_out, run_jobs, table_opener
from app.intake import cells
from app.intake.cells import DateOrder
from app.intake.files import TableFile
from app.intake.listing import Listing
from app.intake.spreadsheet import write_table
from app.jobs.tasks import DRY_RUN, TRAIN
from app.parallel import on_cluster
from app.private import private_file
from app.scoring.export import score_table
from app.scoring.predictor import Predictor
from app.settings import read_settings
from app.site import Site
from app.store.audit import actor
from app.timeline import clock
from app.training.order import Order
from app.training.spec import Spec
from app.yaml_files import read_yaml


def run_training(path: Path, dry_run: bool, encoding: str, dates: DateOrder | None, as_json: bool) -> None:
    with Site(read_settings()) as site:
        order = Order.of(site, Spec.parse(read_yaml(path)), table_opener(site, path.parent, encoding, dates))
        [result] = run_jobs(site, DRY_RUN if dry_run else TRAIN, [order.to_json()], order.spec.name)
        if as_json:
            print_json(result)
            return
        if dry_run:
            print_cohort(result["cohort"])
            print(result["refusal"] or "The cohort is large enough to train on.")
            return
        reference = f"{result['model']}@{result['version']}"
        print_card(headed(*site.registry.card(reference)))
    for number, rule in enumerate(result["learned"].get("rules", ()), start=1):
        print(f"Rule {number}: {rule}")
    waiting = f"is trained. To serve it: wardcast models promote {reference}"
    print(f"{reference} ({result['method']}) {'is live.' if result['state'] == 'live' else waiting}")
    print(f"For its card: wardcast card {reference} --out card.html")


def run_scoring(
    reference: str, path: Path | None, as_of: str | None, out: Path, encoding: str, dates: DateOrder | None
) -> None:
    check_out(out, *filter(None, [path]))
    as_parquet = out.suffix.lower() == ".parquet"
    with Site(read_settings()) as site, on_cluster(site.settings.dask_address), progress_bar(reference) as progress:
        served, style = site.registry.get(reference), site.file_style(dates)
        if path:
            examples = Listing.of_examples(TableFile(path, str(path), encoding).whole(style), {}, labelled=False)
        else:
            when = cells.field("--as-of", cells.instant, as_of, style) if as_of else clock.now()
            examples = Listing(patient_ids := site.store.records.patient_ids(), [when] * len(patient_ids))
        parts = Predictor(site).batch(served, examples, actor(), False, progress)
        table = score_table(parts, served.model.classes, as_parquet)
    with private_file(out) as file:
        write_table(table, file, as_parquet)
    unscored = table.column(len(table.columns) - 1).null_count
    print(f"{out}: {len(table) - unscored:,} scored, {unscored:,} with insufficient history")
