"""Scratch databases on the PostgreSQL server that the tests are given."""

import os
from contextlib import contextmanager

import pytest

from benchmarks.databases import new_database


@contextmanager
def new_postgres_database():
    """Yields its URL, and drops it afterwards."""
    if not os.environ.get("RELIAX_TEST_POSTGRES_URL"):
        pytest.skip("set RELIAX_TEST_POSTGRES_URL to a server where the tests may create databases")
    with new_database(os.environ["RELIAX_TEST_POSTGRES_URL"]) as url:
        yield url
