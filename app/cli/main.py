"""The commands and their options. Each imports its work only when run, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli import hospital
from app.cli.hospital import Json, Limit
from app.errors import WardcastError, trace_without_data

cli = typer.Typer(
    help="Explained clinical predictions from a hospital's own history. Settings are WARDCAST_* variables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, which hold patient data
)
models = typer.Typer(help="List models, and choose which version is live.", rich_markup_mode=None)
keys = typer.Typer(help="Create, list and revoke API keys.", rich_markup_mode=None)
jobs = typer.Typer(help="List and cancel jobs.", rich_markup_mode=None)
searches = typer.Typer(help="List pattern searches, and read their results.", rich_markup_mode=None)

Out = Annotated[Path | None, typer.Option(dir_okay=False, help="A .csv or .parquet file for all the patterns.")]
CardFile = Annotated[Path | None, typer.Option(dir_okay=False, help="A .html or .json file for the whole card.")]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]
Encoding = Annotated[str, typer.Option(help="Of CSV files.")]
Dates = Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="The order in dates such as 03/04/2026.")]
Reference = Annotated[str, typer.Argument(metavar="NAME[@VERSION]")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"wardcast {version('wardcast')}")
        raise typer.Exit


@cli.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


@cli.command()
def demo(
    patients: Annotated[int, typer.Option(min=300)] = 1200,
    folder: Annotated[Path, typer.Option(help="Where its database and models go.")] = Path("demo-hospital"),
    database_url: Annotated[str | None, typer.Option(help="An empty PostgreSQL database, in place of SQLite.")] = None,
    serve: bool = True,
    host: Host = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Fill a synthetic hospital, train a model for each task, and serve them."""
    from app.cli.demo import run_demo

    run_demo(patients, folder, database_url, (host, port) if serve else None)


@cli.command()
def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Server processes.")] = 1,
    worker: Annotated[bool, typer.Option(help="Also run jobs, and keep the worklist and alerts up to date.")] = True,
) -> None:
    """Serve the API, and MLLP where interfaces.yaml asks for it."""
    from app.cli.serving import run_server

    run_server(host, port, workers, worker)


@cli.command()
def worker() -> None:
    """Run jobs, one at a time, and keep the worklist and alerts up to date."""
    from app.cli.serving import run_worker

    run_worker()


@cli.command("import")
def import_(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="Files or folders.")],
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    mapping: Annotated[
        str | None, typer.Option(help="For your own columns: a YAML file, or mimic-iv, omop or meds.")
    ] = None,
    rejected: Annotated[
        Path | None, typer.Option(help="The folder for rejected rows. [default: HOME/rejected]")
    ] = None,
    json: Json = False,
) -> None:
    """Store tables (CSV, Parquet, xlsx), HL7 v2 messages, or FHIR JSON and NDJSON."""
    from app.cli.importing import run_import

    raise typer.Exit(not run_import(paths, encoding, dates, mapping, rejected, json))


@cli.command()
def train(
    spec: Annotated[Path, typer.Argument(help="A YAML file.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count whom each rule keeps.")] = False,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    json: Json = False,
) -> None:
    """Train and evaluate a model."""
    from app.cli.modelling import run_training

    run_training(spec, dry_run, encoding, dates, json)


@cli.command()
def score(
    model: Reference,
    out: Annotated[Path, typer.Option(dir_okay=False, help="A .csv or .parquet file.")],
    examples: Annotated[
        Path | None, typer.Argument(help="A table with patient_id and as_of. [default: every stored patient]")
    ] = None,
    as_of: Annotated[str | None, typer.Option(help="For every stored patient. [default: now]")] = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
) -> None:
    """Score a table of examples, in its order."""
    from app.cli.modelling import run_scoring

    if examples and as_of:
        raise typer.BadParameter("a table has its own as_of, so it does not go with --as-of")
    run_scoring(model, examples, as_of, out, encoding, dates)


@cli.command()
def card(model: Reference, out: CardFile = None, json: Json = False) -> None:
    """Show the card that was made when a model was trained."""
    from app.cli.cards import show_card

    show_card(model, out, json)


@cli.command()
def evaluate(
    model: Reference,
    examples: Annotated[
        str | None, typer.Argument(help="A table with patient_id, as_of and label. [default: the model's own cohort]")
    ] = None,
    patients: Annotated[str | None, typer.Option(help="A table with patient_id: only these.")] = None,
    since: Annotated[str | None, typer.Option(help="Only examples from this time.")] = None,
    until: Annotated[str | None, typer.Option(help="Only examples up to this time.")] = None,
    against: Annotated[str | None, typer.Option(metavar="NAME[@VERSION]", help="A model to compare with.")] = None,
    logged: Annotated[bool, typer.Option("--logged", help="Judge its watch's log against what happened.")] = False,
    event: Annotated[
        str | None, typer.Option(help="With --logged: the outcome's code. [default: the cohort's]")
    ] = None,
    horizon: Annotated[str | None, typer.Option(help="With --logged: such as P7D. [default: the cohort's]")] = None,
    out: CardFile = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    json: Json = False,
) -> None:
    """Make a model's card on patients whom it did not learn from."""
    from app.cli.cards import run_evaluation
    from app.cli.live import show_judgement

    if any((examples, patients, against, out) if logged else (event, horizon)):
        raise typer.BadParameter("--logged goes with --since, --until, --event and --horizon; the last two need it")
    if logged:
        show_judgement(model, {"since": since, "until": until, "event": event, "horizon": horizon}, json)
        return
    asked = {"examples": examples, "patients": patients, "since": since, "until": until, "against": against}
    run_evaluation(model, asked, out, encoding, dates, json)


@cli.command()
def drift(
    model: Reference,
    since: Annotated[str | None, typer.Option(help="[default: 30 days before --until]")] = None,
    until: Annotated[str | None, typer.Option(help="[default: the store's latest time]")] = None,
    json: Json = False,
) -> None:
    """Compare a model's recent inputs and scores with those of its training."""
    from app.cli.cards import run_drift

    run_drift(model, since, until, json)


@cli.command()
def mine(
    spec: Annotated[Path, typer.Argument(help="A YAML file.")],
    out: Out = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
) -> None:
    """Search for frequent patterns: TIRPs or MILPRIT."""
    from app.cli.mining import run_mining

    run_mining(spec, out, encoding, dates)


@cli.command()
def trend(
    patient_id: str,
    code: str,
    as_of: Annotated[str | None, typer.Option(help="[default: now]")] = None,
    at: Annotated[str | None, typer.Option(help="The time to forecast. [default: one usual gap on]")] = None,
    coverage: Annotated[float, typer.Option(min=0.5, max=0.99, help="Of the interval.")] = 0.9,
) -> None:
    """Print a patient's level, trend and forecast for one test."""
    from app.cli.mining import show_trend

    show_trend(patient_id, code, as_of, at, coverage)


@cli.command()
def audit(
    patient: Annotated[str | None, typer.Option(help="Only this patient.")] = None,
    who: Annotated[str | None, typer.Option(help="Only this key.")] = None,
    since: Annotated[str | None, typer.Option(help="Only from this time.")] = None,
    until: Annotated[str | None, typer.Option(help="Only up to this time.")] = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """Show who read or changed which patient, newest first."""
    from app.cli.privacy import show_audit

    show_audit(patient, who, since, until, limit, json)


@cli.command()
def erase(patient_id: str, yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False) -> None:
    """Remove a patient's records, raw messages, predictions and alerts, for good."""
    from app.cli.privacy import erase_patient

    erase_patient(patient_id, yes)


@searches.callback(invoke_without_command=True)
def list_searches(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        from app.cli.mining import show_searches

        show_searches()


@searches.command()
def show(
    search: str,
    sort: Literal["patients", "size", "odds_ratio", "q_value", "number"] | None = None,
    min_size: Annotated[int, typer.Option(min=1, max=100)] = 1,
    limit: Limit = 20,
    out: Out = None,
) -> None:
    """Print or export a search's patterns."""
    from app.cli.mining import show_patterns

    show_patterns(search, sort, min_size, limit, out)


@searches.command()
def matches(
    search: str,
    number: Annotated[int, typer.Argument(min=1, max=2**31 - 1)],
    skip: Annotated[int, typer.Option(min=0)] = 0,
    limit: Limit = 20,
    json: Json = False,
) -> None:
    """List the patients and records that match a pattern."""
    from app.cli.mining import show_matches

    show_matches(search, number, skip, limit, json)


@models.callback(invoke_without_command=True)
def list_models(context: typer.Context, json: Json = False) -> None:
    if not context.invoked_subcommand:
        from app.cli.admin import show_models

        show_models(json)


@models.command()
def promote(model: Reference) -> None:
    """Make a version live; by default the newest."""
    from app.cli.admin import change_model

    change_model("promote", model)


@models.command()
def rollback(name: str) -> None:
    """Go back to the version that was live before."""
    from app.cli.admin import change_model

    change_model("roll_back", name)


@models.command()
def retire(model: Reference) -> None:
    """Stop serving a version; by default the live one."""
    from app.cli.admin import change_model

    change_model("retire", model)


@models.command()
def watch(
    model: Reference,
    mode: Literal["off", "silent", "on"],
    tau: Annotated[str | None, typer.Option(help="How long a warning must last before it alerts: PT1H.")] = None,
) -> None:
    """Rescore patients with a version as their records arrive; by default the live one."""
    from app.cli.admin import watch_model

    watch_model(model, mode, tau)


@keys.callback(invoke_without_command=True)
def list_keys(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        from app.cli.admin import show_keys

        show_keys()


@keys.command()
def create(
    name: str,
    role: Annotated[list[str], typer.Option(help="read, review, write, train or admin; repeat for more.")],
    expires_in: Annotated[str | None, typer.Option(help="Such as P90D. [default: never]")] = None,
) -> None:
    """Create a key, and print it this once."""
    from app.cli.admin import create_key

    create_key(name, role, expires_in)


@keys.command()
def revoke(name: str) -> None:
    """Revoke a key, on every server."""
    from app.cli.admin import revoke_key

    revoke_key(name)


@jobs.callback(invoke_without_command=True)
def list_jobs(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        from app.cli.admin import show_jobs

        show_jobs()


@jobs.command()
def cancel(job_id: str) -> None:
    """Cancel a job."""
    from app.cli.admin import cancel_job

    cancel_job(job_id)


for _name, _group in (
    *hospital.GROUPS.items(),
    ("models", models),
    ("keys", keys),
    ("jobs", jobs),
    ("searches", searches),
):
    cli.add_typer(_group, name=_name)


def main() -> None:
    try:
        cli()
    except WardcastError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'a file'}: {error.strerror}.")
    except Exception as error:
        sys.exit(f"An unexpected error: {trace_without_data(error)}")
