"""Scratch databases on the PostgreSQL server that the tests are given."""

import os
import uuid
from contextlib import contextmanager

import pytest
import sqlalchemy as sa


@contextmanager
def new_postgres_database():
    """Yields its URL, and drops it afterwards."""
    if not os.environ.get("RELIAX_TEST_POSTGRES_URL"):
        pytest.skip("set RELIAX_TEST_POSTGRES_URL to a server where the tests may create databases")
    server = sa.create_engine(os.environ["RELIAX_TEST_POSTGRES_URL"], isolation_level="AUTOCOMMIT")
    name = f"reliax_test_{uuid.uuid4().hex}"
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield server.url.set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    server.dispose()
