"""Scratch databases on the PostgreSQL server that the tests are given."""

import os
from contextlib import contextmanager

import pytest

from benchmarks.databases import new_database
from reliax.warehouse.dialects import dialect_of
from reliax.warehouse.views import definitions


def drop_views(connection):
    for name in reversed(definitions(dialect_of(connection))):
        connection.exec_driver_sql(f"DROP VIEW {name}")


@contextmanager
def new_postgres_database():
    """Yields its URL, and drops it afterwards."""
    if not os.environ.get("RELIAX_TEST_POSTGRES_URL"):
        pytest.skip("set RELIAX_TEST_POSTGRES_URL to a server where the tests may create databases")
    with new_database(os.environ["RELIAX_TEST_POSTGRES_URL"]) as url:
        yield url
