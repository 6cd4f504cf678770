import lzma
from pathlib import Path

import pytest
import sqlalchemy as sa

from reliax.warehouse.database import warehouse_url


@pytest.fixture
def plain(each_database):
    """A connection, with none of our code behind it, to a warehouse just as release 0.2.0 left it."""
    stored = lzma.decompress(Path(__file__).with_name(f"0.2.0.{each_database}.xz").read_bytes())
    engine = sa.create_engine(warehouse_url(), poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    if each_database == "sqlite":
        Path(warehouse_url().database).write_bytes(stored)
    else:
        with engine.connect() as connection:
            connection.connection.driver_connection.execute(stored.decode())
    with engine.connect() as connection:
        yield connection
