import os
import shutil
from contextlib import contextmanager, nullcontext

import pytest
from fastapi.testclient import TestClient
from filelock import FileLock
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from app.main import create_app
from app.settings import Settings
from app.site import Site
from tests import databases
from tests.helpers import ADMIN_KEY, fill_hospital, publish_demo_models

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")
DATABASES = ["sqlite", "postgresql"]


def only_on(database):
    """For slow tests in which the database plays no part that others do not cover."""
    return pytest.mark.parametrize("settings", [database], indirect=True)


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the fault and fuzz tests at full length")


@pytest.fixture
def soak(request):
    return request.config.getoption("--soak")


@pytest.fixture(autouse=True, scope="session")
def no_outside_settings():
    """A developer's own WARDCAST_DATABASE_URL must never be written to."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WARDCAST_")]:
            patch.delenv(name)
        yield


@contextmanager
def settings_for(database, home, migrated=True):
    if database == "postgresql" and not databases.CLUSTER:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no PostgreSQL: run under scripts/with-postgres")
    template = [databases.migrated_template()] if migrated and database == "postgresql" else []
    with databases.postgres_database(*template) if database == "postgresql" else nullcontext() as url:
        yield Settings(home=home, database_url=url, admin_key=ADMIN_KEY)


@contextmanager
def client_for(settings):
    with TestClient(create_app(settings), headers={"Authorization": f"Bearer {ADMIN_KEY}"}) as client:
        yield client


@pytest.fixture(params=DATABASES)
def settings(request, tmp_path):
    with settings_for(request.param, tmp_path) as settings:
        yield settings


@pytest.fixture
def site(settings):
    with Site(settings) as site:
        yield site


@pytest.fixture
def client(settings):
    with client_for(settings) as client:
        yield client


@pytest.fixture
def local_site(tmp_path):
    """For tests in which the database plays no part of its own."""
    with Site(Settings(home=tmp_path)) as site:
        yield site


@pytest.fixture(scope="session")
def trained_home(tmp_path_factory, worker_id):
    """A small synthetic hospital on SQLite, with one model of every method. Not to be changed."""
    own = tmp_path_factory.getbasetemp()
    home = (own if worker_id == "master" else own.parent) / "trained"  # one for all the processes
    with FileLock(f"{home}.lock"):
        if not home.exists():
            with Site(Settings(home=home)) as site:
                fill_hospital(site)
                publish_demo_models(site)
    return home


@pytest.fixture
def hospital(settings, trained_home):
    """The same hospital and models, on each database, free to change."""
    shutil.copytree(trained_home / "models", settings.home / "models")
    with Site(settings) as site:
        fill_hospital(site)
        yield site


@pytest.fixture
def served(hospital):
    with client_for(hospital.settings) as client:
        yield client
