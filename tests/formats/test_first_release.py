"""What the first release stored still opens. The warehouse beside this file is never made again."""

import lzma
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from reliax.audit.explain import explain
from reliax.audit.verify import verify
from reliax.warehouse.database import writing
from reliax.warehouse.migrations import VERSION_TABLE
from tests.lender import Lender, day, query

SETTINGS = {
    "decisions": {"segment": "region", "decision": "decision", "model_version": "version"},
    "features": {"special": {"age": [99]}},
    "audit": ["booked"],
    "policy": {"mode": "gate", "queue_order": "criticality", "per_group": "region", "coverage": 0.9},
}


@pytest.fixture
def warehouse(tmp_path):
    packed = Path(__file__).with_name("first_release.sqlite.xz").read_bytes()
    (tmp_path / "warehouse.db").write_bytes(lzma.decompress(packed))
    return tmp_path / "warehouse.db"


def test_each_table_and_view_keeps_its_rows_and_its_columns_in_their_places(warehouse):
    with closing(sqlite3.connect(warehouse)) as stored:
        names = stored.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')").fetchall()
        before = {}
        for [name] in names:
            cursor = stored.execute(f"SELECT * FROM {name}")
            before[name] = [column[0] for column in cursor.description], Counter(cursor)
    # The first run after an upgrade counts these two again.
    del before[VERSION_TABLE], before["outcome_cohorts"], before["cohort_tallies"]
    with writing() as connection:
        for name, (columns, rows) in before.items():
            found = connection.exec_driver_sql(f"SELECT * FROM {name}")
            assert list(found.keys())[: len(columns)] == columns, name
            assert Counter(row[: len(columns)] for row in found) == rows, name


def test_it_verifies_replays_and_takes_a_new_day(tmp_path, warehouse):
    lender = Lender(tmp_path, seed=1, **SETTINGS)

    assert verify(lender.monitor, replay=True).findings == []
    assert query("SELECT batch, count(*) FROM evidence GROUP BY 1") == [(1, 39), (3, 40)]
    assert explain(lender.monitor, "20250601-00005")[0].lines["Inputs"] == "Erased."

    lender.live(day(2), 40)
    assert lender.status().bundles[0].decisions_tested == 119
    assert verify(lender.monitor, replay=True).findings == []
