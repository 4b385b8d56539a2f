"""What each kind of job does. A job may be run again after a crash, so each is safe to repeat."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from app.errors import Conflict
from app.progress import Progress
from app.site import Site
from app.store.jobs import UPLOAD, Claim
from app.store.keys import Role

TRAIN, DRY_RUN, IMPORT, SEARCH = "train", "dry-run", "import", "search"
EVALUATE, EVALUATE_LOG, DRIFT, REPLAY = "evaluate", "evaluate-log", "drift", "replay"
REJECTED = "rejected"


class Task(NamedTuple):
    run: Callable[[Site, Claim, Path, Progress], dict[str, Any]]  # the path is a scratch folder
    role: Role
    spreads: bool = False  # over a cluster, where there is one


def _insist_on_lease(site: Site, claim: Claim) -> None:
    if not site.store.jobs.renew(claim, 1.0, "saving"):
        raise Conflict("The job was cancelled.")


def _train(site: Site, claim: Claim, scratch: Path, progress: Progress) -> dict[str, Any]:
    from app.training.order import Order
    from app.training.spec import Spec
    from app.training.train import train

    trained = train(site, Order.from_json(claim.payload, Spec), claim.id, progress)
    _insist_on_lease(site, claim)
    manifest = site.registry.publish(*trained)
    [version] = site.registry.describe(manifest.reference)["versions"]
    return {"model": manifest.name, **version}


def _dry_run(site: Site, claim: Claim, scratch: Path, progress: Progress) -> dict[str, Any]:
    from app.training.order import Order
    from app.training.spec import Spec
    from app.training.train import dry_run

    return dry_run(site, Order.from_json(claim.payload, Spec), progress)


def _evaluate(site: Site, claim: Claim, scratch: Path, progress: Progress) -> dict[str, Any]:
    from app.training.reassess import reassess

    return reassess(site, claim.payload, progress)


def _drift(site: Site, claim: Claim, scratch: Path, progress: Progress) -> dict[str, Any]:
    from app.training.drift import drift_report

    return drift_report(site, claim.payload, progress)


def _search(site: Site, claim: Claim, scratch: Path, progress: Progress) -> dict[str, Any]:
    from app.discovery.search import run_search
    from app.discovery.spec import search_kind
    from app.training.order import Order

    found = run_search(site, Order.from_json(claim.payload, search_kind(claim.payload["spec"])), progress)
    _insist_on_lease(site, claim)
    site.store.searches.save(claim.id, found)
    return site.store.searches.get(claim.id)


def _import(site: Site, claim: Claim, scratch: Path, progress: Progress) -> dict[str, Any]:
    from app.feeds.importing import Importer
    from app.intake.mappings import named_mapping
    from app.private import private_file

    upload, options, reports = scratch / UPLOAD, claim.payload, []
    with upload.open("wb") as file:
        file.writelines(site.store.jobs.attachment(claim.id, UPLOAD))
    mapping = named_mapping(options["mapping"], site.settings.home) if options.get("mapping") else None
    importer = Importer(site, options.get("encoding", "utf-8"), options.get("dates"), mapping)
    for part, store in enumerate(importer.parts(upload, options["name"], named=True)):
        rejected = scratch / f"{REJECTED}{part}"
        reports.append(store(partial(private_file, rejected), progress).model_dump())
        if rejected.exists():
            with rejected.open("rb") as rows:
                site.store.jobs.attach(claim.id, rejected.name, rows)
            reports[-1]["rejected_rows"] = f"/v1/jobs/{claim.id}/rejected" + f"?part={part}" * bool(part)
    if len(reports) == 1:
        return reports[0]
    return {"parts": reports} | {
        name: sum(one[name] for one in reports) for name in ("stored", "unchanged", "rejected")
    }


def _replay(site: Site, claim: Claim, scratch: Path, progress: Progress) -> dict[str, Any]:
    from app.feeds.replay import Replay, replay

    return replay(site, Replay.parse(claim.payload), progress)


def _judge_log(site: Site, claim: Claim, scratch: Path, progress: Progress) -> dict[str, Any]:
    from app.live.logged import judge_log

    return judge_log(site, claim.payload, progress)


TASKS = {
    TRAIN: Task(_train, "train", spreads=True),
    DRY_RUN: Task(_dry_run, "train"),
    EVALUATE: Task(_evaluate, "train", spreads=True),
    EVALUATE_LOG: Task(_judge_log, "train"),
    REPLAY: Task(_replay, "write"),
    DRIFT: Task(_drift, "train"),
    IMPORT: Task(_import, "write"),
    SEARCH: Task(_search, "train", spreads=True),
}
