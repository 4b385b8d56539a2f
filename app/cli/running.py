"""What the commands that run jobs share."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from app.cli.display import progress_bar
from app.errors import InvalidInput
from app.intake.cells import DateOrder
from app.intake.files import TableFile
from app.intake.tables import Sheet
from app.jobs.worker import Worker
from app.site import Site
from app.store.audit import actor


def run_jobs(site: Site, kind: str, payloads: Sequence[dict[str, Any]], title: str) -> list[dict[str, Any]]:
    """Queue jobs, work on them unless another worker gets there first, and return their results."""
    jobs = site.store.jobs
    ids = [jobs.submit(kind, payload, actor()) for payload in payloads]
    with ExitStack() as stack, progress_bar(title) as progress:
        for job_id in ids:
            stack.enter_context(Worker(site, only=job_id).in_background())
        try:
            while active := [job for job in map(jobs.get, ids) if not job["finished_at"]]:
                progress(1 - sum(1 - job["progress"] for job in active) / len(ids), active[0]["step"])
                time.sleep(0.1)
        except KeyboardInterrupt:
            for job_id in ids:
                jobs.cancel(job_id)
            raise
    ended = list(map(jobs.get, ids))
    if unhappy := [job for job in ended if job["state"] != "succeeded"]:
        raise InvalidInput(unhappy[0]["error"] or "The job was cancelled.")
    return [job["result"] for job in ended]


def table_opener(site: Site, folder: Path, encoding: str, dates: DateOrder | None) -> Callable[[str], Sheet]:
    def open_table(name: str) -> Sheet:
        beside = folder / name
        return TableFile(beside if beside.exists() else Path(name), name, encoding).whole(site.file_style(dates))

    return open_table


def check_out(out: Path, *inputs: Path, formats: tuple[str, ...] = (".csv", ".parquet", "")) -> None:
    if out.suffix.lower() not in formats:
        raise InvalidInput(f"--out: name a {formats[0]} or {formats[1]} file.")
    if not out.parent.is_dir():
        raise InvalidInput(f"--out: there is no folder {out.parent}.")
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InvalidInput("--out would overwrite the input.")
