"""`wardcast models`, `wardcast keys` and `wardcast jobs`."""

from typing import Any, Literal, get_args

from app.cli.display import print_json, print_table
from app.errors import InvalidInput
from app.registry import Watch
from app.settings import read_settings
from app.site import Site
from app.store.keys import Role
from app.stored import Options
from app.timeline.clock import Delay, Duration


class _Durations(Options):
    tau: Delay | None = None
    expires_in: Duration | None = None


def show_models(as_json: bool, only: str | None = None) -> None:
    with Site(read_settings()) as site:
        models = [site.registry.describe(name) for name in ([only] if only else site.registry.names())]
    if as_json:
        print_json(models)
        return
    rows = [
        (
            f"{model['name']}@{own['version']}",
            own["state"],
            own.get("watch"),
            model["task"],
            own.get("method"),
            own.get("evaluation", {}).get("auroc"),
            own.get("evaluation", {}).get("baseline", {}).get("auroc"),
            own.get("created_at", "")[:10],
        )
        for model in models
        for own in model["versions"]
    ]
    print_table(("model", "state", "watch", "task", "method", "AUROC", "baseline", "trained"), rows)


def change_model(change: Literal["promote", "roll_back", "retire"], reference: str) -> None:
    with Site(read_settings()) as site:
        getattr(site.registry, change)(reference)
    show_models(as_json=False, only=reference.partition("@")[0])


def watch_model(reference: str, mode: Watch, tau: str | None) -> None:
    with Site(read_settings()) as site:
        site.registry.set_watch(reference, mode, _Durations.parse({"tau": tau}).tau)
    show_models(as_json=False, only=reference.partition("@")[0])


def show_keys() -> None:
    with Site(read_settings()) as site:
        keys = site.store.keys.all()
    days = ("created_at", "expires_at", "revoked_at")
    rows = [(key["name"], " ".join(key["roles"]), *(key[day] and f"{key[day][:16]}Z" for day in days)) for key in keys]
    print_table(("key", "roles", "created", "expires", "revoked"), rows)


def create_key(name: str, roles: list[Any], expires_in: str | None) -> None:
    if not set(roles) <= set(get_args(Role)):
        raise InvalidInput(f"--role: choose from {', '.join(get_args(Role))}.")
    with Site(read_settings()) as site:
        print(site.store.keys.create(name, roles, _Durations.parse({"expires_in": expires_in}).expires_in))


def revoke_key(name: str) -> None:
    with Site(read_settings()) as site:
        site.store.keys.revoke(name)
    print(f"Revoked {name}.")


def show_jobs() -> None:
    with Site(read_settings()) as site:
        jobs = site.store.jobs.newest(50)
    rows = [
        (job["id"], job["kind"], job["state"], f"{job['progress']:.0%}", job["error"] or job["step"]) for job in jobs
    ]
    print_table(("job", "kind", "state", "progress", ""), rows)


def cancel_job(job_id: str) -> None:
    with Site(read_settings()) as site:
        site.store.jobs.cancel(job_id)
        print(f"The job is {site.store.jobs.get(job_id)['state']}.")
