"""Throwaway databases in the cluster that WARDCAST_TEST_POSTGRES names."""

import atexit
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import psycopg
import sqlalchemy as sa

from app.store.database import Database

CLUSTER = os.environ.get("WARDCAST_TEST_POSTGRES")


@contextmanager
def postgres_database(template="template1"):
    name = f"wardcast_{secrets.token_hex(6)}"
    with psycopg.connect(CLUSTER, autocommit=True) as cluster:
        cluster.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield sa.make_url(CLUSTER).set(database=name).render_as_string(hide_password=False)
        finally:
            cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")


@cache
def migrated_template():
    """Copying one is quicker than migrating."""
    atexit.register((stack := ExitStack()).close)
    (database := Database(stack.enter_context(postgres_database()))).migrate()
    database.engine.dispose()
    return database.engine.url.database


@contextmanager
def own_cluster():
    """Its address, and a function that gives pg_ctl a command."""
    script = Path(__file__).parents[1] / "scripts/with-postgres"
    with subprocess.Popen([script, "bash", "-e"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:

        def run(line):
            print(line, file=shell.stdin, flush=True)
            return shell.stdout.readline().strip()

        yield run("echo $WARDCAST_TEST_POSTGRES"), lambda command: run(f"cluster {command}; echo")
