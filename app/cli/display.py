"""Progress on standard error, results on standard output."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import orjson
from rich import progress as bars
from rich.console import Console

from app.progress import Progress


def print_json(content: Any) -> None:
    print(orjson.dumps(content, option=orjson.OPT_INDENT_2).decode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Never wrapped or cut, so that it can be piped."""
    rows = list(rows)
    numeric = [any(isinstance(row[place], int | float) for row in rows) for place in range(len(headings))]
    lines = [list(headings), *([_shown(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        print("  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in cells).rstrip())


def print_items(
    items: Sequence[dict[str, Any]], columns: Sequence[str], if_none: str = "", as_json: bool = False
) -> None:
    if as_json:
        print_json(items)
    elif items:
        print_table([name.replace("_", " ") for name in columns], ([item[name] for name in columns] for item in items))
    elif if_none:
        print(if_none)


def _shown(cell: Any) -> str:
    if isinstance(cell, float) and 0 < abs(cell) < 0.001:
        return f"{cell:.0e}"
    return (
        ""
        if cell is None
        else f"{cell:.3f}"
        if isinstance(cell, float)
        else f"{cell:,}"
        if isinstance(cell, int)
        else "".join(letter if letter.isprintable() else " " for letter in cell)  # a sender's text is no terminal code
    )


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """Without a terminal: a line for each tenth."""
    if not sys.stderr.isatty():
        shown = 0

        def line(share: float, step: str) -> None:
            nonlocal shown
            if int(share * 10) > shown:
                shown = int(share * 10)
                print(f"{title}: {share:.0%} {step}".rstrip(), file=sys.stderr, flush=True)

        yield Progress(line)
        return
    columns = bars.BarColumn(24), bars.TaskProgressColumn(), bars.TimeElapsedColumn()
    label = bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(*columns, label, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=1)
        yield Progress(lambda share, step: bar.update(task, completed=share, description=f"{title}: {step}"))


def print_cohort(cohort: dict[str, Any]) -> None:
    steps = [(step["rule"], step["patients"], step["dropped"], step["examples"]) for step in cohort["flow"]]
    classes = [(f"  {name}", own["patients"], None, own["examples"]) for name, own in cohort["classes"].items()]
    print_table(("cohort", "patients", "dropped", "examples"), steps + classes)
    for note, count in cohort["notes"].items():
        print(f"{count:,} patients {note}")
    if cohort["never_recorded"]:
        print(f"No stored record has: {'; '.join(cohort['never_recorded'])}")
    print()
