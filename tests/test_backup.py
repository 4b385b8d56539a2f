"""The commands in docs/operating.md, run as they stand."""

import os
import re
import subprocess
from pathlib import Path

from app.site import Site
from tests.conftest import client_for, settings_for
from tests.helpers import PATIENTS, at, configure

GUIDE = (Path(__file__).parents[1] / "docs/operating.md").read_text()


def follow(title, settings, backups):
    [script] = re.findall(rf"```sh\n(# {title}\n.*?)```", GUIDE, re.DOTALL)
    own = {"WARDCAST_HOME": str(settings.home), "WARDCAST_DATABASE_URL": settings.database}
    subprocess.run(["bash", "-euc", script], env=os.environ | own, cwd=backups, check=True)


def predictions(client):
    examples, models = [{"patient_id": name, "as_of": at(9000)} for name in PATIENTS[:20]], client.get("/v1/models")
    return [
        one | {"id": None}
        for model in models.json()["items"]
        for one in client.post(
            f"/v1/predictions/{model['task']}/batch", json={"model": model["name"], "examples": examples}
        ).json()["items"]
    ]


def test_a_restored_backup_gives_the_same_predictions(served, tmp_path_factory):
    site, backups, before = served.app.state.site, tmp_path_factory.mktemp("backups"), predictions(served)
    name = "SQLite" if site.store.database.file else "PostgreSQL"
    configure(site, senders={"LAB": {"timezone": "Europe/London"}})
    follow(f"Back up {name}", site.settings, backups)
    assert all(path.stat().st_mode & 0o077 == 0 for path in backups.iterdir())
    with settings_for(name.lower(), tmp_path_factory.mktemp("restored") / "home", migrated=False) as settings:
        follow(f"Restore {name}", settings, backups)
        with client_for(settings) as restored, Site(settings) as other:
            assert restored.get("/v1/audit").json() == served.get("/v1/audit").json()
            assert predictions(restored) == before and sum(one["status"] == "scored" for one in before) > 100
            assert other.interfaces.current() == site.interfaces.current()
