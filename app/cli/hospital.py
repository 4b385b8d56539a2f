"""The commands for feeds, the worklist and alerts, and their options."""

from typing import Annotated, Literal

import typer

Limit = Annotated[int, typer.Option(min=1, max=10_000, help="How many to print.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Ward = Annotated[str | None, typer.Option(help="Only this ward.")]
Sender = Annotated[str | None, typer.Option(help="Only this one: APPLICATION@FACILITY, or fhir.")]

feeds = typer.Typer(help="Check interfaces.yaml, and show when each feed was last heard from.", rich_markup_mode=None)
messages = typer.Typer(help="List failed messages and unmapped codes, and replay them.", rich_markup_mode=None)
merges = typer.Typer(help="List merged patients, and undo a merge.", rich_markup_mode=None)
worklist = typer.Typer(help="Show the results that wait for a review, most urgent first.", rich_markup_mode=None)
alerts = typer.Typer(help="Show alerts, newest first.", rich_markup_mode=None)
GROUPS = {"feeds": feeds, "messages": messages, "merges": merges, "worklist": worklist, "alerts": alerts}


@feeds.callback(invoke_without_command=True)
def list_feeds(json: Json = False) -> None:
    from app.cli.feeds import show_feeds

    show_feeds(json)


@messages.callback(invoke_without_command=True)
def list_messages(
    context: typer.Context,
    state: Literal["failed", "waiting", "stored", "ignored", "dismissed"] | None = None,
    sender: Sender = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    if not context.invoked_subcommand:
        from app.cli.feeds import show_messages

        show_messages([state] if state else ["failed", "waiting"], sender, limit, json)


@messages.command()
def show(id: str) -> None:
    """Print a message as it arrived."""
    from app.cli.feeds import show_raw

    show_raw(id)


@messages.command()
def unmapped(json: Json = False) -> None:
    """List the codes and units that need a mapping."""
    from app.cli.feeds import show_unmapped

    show_unmapped(json)


@messages.command()
def replay(ids: Annotated[list[str] | None, typer.Argument()] = None, sender: Sender = None) -> None:
    """Apply changed mappings to stored records, and read failed messages again."""
    from app.cli.feeds import run_replay

    raise typer.Exit(not run_replay(ids or [], sender))


@messages.command()
def dismiss(ids: list[str]) -> None:
    """Stop counting and replaying failed messages. They stay stored."""
    from app.cli.feeds import dismiss_messages

    dismiss_messages(ids)


@merges.callback(invoke_without_command=True)
def list_merges(context: typer.Context, limit: Limit = 1000) -> None:
    if not context.invoked_subcommand:
        from app.cli.feeds import show_merges

        show_merges(limit)


@merges.command()
def undo(retired_id: str) -> None:
    """Give a retired id its records back."""
    from app.cli.feeds import undo_merge

    undo_merge(retired_id)


@worklist.callback(invoke_without_command=True)
def list_worklist(context: typer.Context, ward: Ward = None, limit: Limit = 20, json: Json = False) -> None:
    if not context.invoked_subcommand:
        from app.cli.live import show_worklist

        show_worklist(ward, limit, json)


@worklist.command("replay")
def replay_results(
    tests: Annotated[str | None, typer.Option(help="Only collections with one of these, such as sodium,urea.")] = None,
    since: Annotated[str | None, typer.Option(help="Only results from this time.")] = None,
    until: Annotated[str | None, typer.Option(help="Only results up to this time.")] = None,
) -> None:
    """Put stored results on the worklist. It raises no alerts."""
    from app.cli.live import replay_results

    replay_results(tests, since, until)


@alerts.callback(invoke_without_command=True)
def list_alerts(
    state: Literal["open", "acknowledged", "withdrawn"] | None = None,
    ward: Ward = None,
    silent: Annotated[bool, typer.Option("--silent", help="What silent versions would have raised.")] = False,
    limit: Limit = 20,
    json: Json = False,
) -> None:
    from app.cli.live import show_alerts

    show_alerts(state, ward, silent, limit, json)
