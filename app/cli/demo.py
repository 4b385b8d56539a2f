"""`wardcast demo`: a synthetic hospital in a folder and a database of its own."""

import os
import secrets
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson

from app.api import examples
from app.cli.display import progress_bar
from app.cli.running import run_jobs
from app.cli.serving import address, run_server
from app.discovery.spec import search_kind
from app.errors import Conflict
from app.feeds.synthetic import synthetic_feed
from app.intake.synthetic import hospital
from app.intake.tables import parse_tables
from app.jobs.tasks import SEARCH, TRAIN
from app.private import private_file, private_folder
from app.settings import read_settings
from app.site import Site
from app.store.records import SYNTHETIC_PREFIX
from app.timeline import clock
from app.training.order import Order
from app.training.spec import PANEL, Spec, Study

_RETURNS = {"kind": "outcome-levels", "levels": {"high": "emergency", "medium": "inpatient", "low": "outpatient"}}
SPECS: list[dict[str, Any]] = [
    examples.SPEC,
    {
        "name": examples.MODELS["completion"],
        "task": "completion",
        "cohort": {"kind": "event", "event": {"code": "hypotension"}, "horizon": "PT6H", "every": "PT2H"},
        "inputs": {"labs": ["temperature", "heart_rate", "map"]},
        "params": {"abstraction": "knowledge"},
    },
    {"name": examples.MODELS["priority"], "task": "priority", "cohort": _RETURNS},
    {"name": examples.MODELS["lab-trend"], "task": "lab-trend", "cohort": _RETURNS, "inputs": {"labs": PANEL}},
]
_MOST_TRAINED_ON = 20_000


def run_demo(patients: int, folder: Path, database_url: str | None, listen: tuple[str, int] | None) -> None:
    url = address(*listen) if listen else ""
    key = _isolate(folder, database_url)
    with Site(read_settings()) as site:
        site.store.records.reserve_for_synthetic()
        if site.store.records.read([examples.PATIENT]).unknown:
            _fill(site, patients)
        _train(site)
    if not listen:
        print(f"The synthetic hospital is ready in {folder}.")
        return
    body = orjson.dumps({"model": examples.MODELS["ade-risk"], "patient_id": examples.PATIENT, "as_of": examples.AS_OF})
    curl = f"curl {url}/v1/predictions/ade-risk -H 'Authorization: Bearer {key}' -d '{body.decode()}'"
    link = f"{url}/sign-in#key={quote(key)}"
    welcome = f"Key: {key}\nEvery patient here is synthetic. Open the ward:\n\n{link}\n\nOr try:\n\n{curl}\n"
    run_server(*listen, workers=1, run_jobs=True, welcome=welcome, beside=synthetic_feed)


def _isolate(folder: Path, database_url: str | None) -> str:
    """Replace the settings of any real installation, and return the demo's key."""
    key_file = folder / "demo-key"
    if not key_file.exists():
        if folder.exists() and any(folder.iterdir()):
            raise Conflict(f"{folder} is not empty. The synthetic hospital needs a folder of its own.")
        private_folder(folder)
        with private_file(key_file) as file:
            file.write(f"wc_{secrets.token_hex(24)}".encode())
    key = os.environ.get("WARDCAST_ADMIN_KEY") or key_file.read_text()
    settings = {"HOME": str(folder), "DATABASE_URL": database_url or "", "ADMIN_KEY": key}
    settings |= {"CATALOGUE": "", "INTERFACES": ""}
    os.environ.update({f"WARDCAST_{name}": value for name, value in settings.items()})
    return key


def _fill(site: Site, patients: int) -> None:
    """The example patient goes in last, and so marks a hospital that is whole."""
    patient_ids, done = [f"{SYNTHETIC_PREFIX}{number + 1}" for number in range(patients)], 0
    with progress_bar("admitting synthetic patients") as progress:
        for records in hospital(patient_ids, clock.now()):
            if site.store.records.read(records.patient_ids[:1]).unknown:  # an interrupted run got this far
                site.store.records.write(records)
            progress((done := done + len(records.patient_ids)) / patients)
    site.store.records.write(parse_tables(examples.RECORDS, site.json_style).records)


def _train(site: Site) -> None:
    """Also a second version and searches, so that every example in the docs has something to act on."""
    patient_ids = [name for name in site.store.records.patient_ids() if name.startswith(SYNTHETIC_PREFIX)]
    sides = zip(patient_ids[:_MOST_TRAINED_ON], cycle(["test", "train", "train", "train"]))
    rows = [{"patient_id": name, "split": split} for name, split in sides]

    def order(kind: type[Study], spec: dict[str, Any]) -> dict[str, Any]:
        return Order.of(site, kind.parse(spec | {"cohort": spec.get("cohort", {}) | {"patients": rows}})).to_json()

    missing = [order(Spec, spec) for spec in SPECS if spec["name"] not in site.registry.names()]
    for result in run_jobs(site, TRAIN, missing, "training"):
        site.registry.set_watch(result["model"], "silent" if result["task"] == "lab-trend" else "on")
        auroc = result["evaluation"]["auroc"]
        print(f"{result['model']} ({result['task']}, {result['method']}): held-out AUROC {auroc:.2f}")
    if len(site.registry.describe(examples.MODELS["ade-risk"])["versions"]) == 1:
        run_jobs(site, TRAIN, [order(Spec, examples.SPEC | {"seed": 1})], "training a second version")
    if not site.store.searches.newest(1):
        specs = [example["value"] for example in examples.SEARCHES.values()]
        run_jobs(site, SEARCH, [order(search_kind(spec), spec) for spec in specs], "searching for patterns")
