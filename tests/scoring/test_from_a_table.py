"""Decisions in the lender's own database, where rows come late, are edited, and are loaded anew."""

import pandas as pd
import pytest
import sqlalchemy as sa

from reliax.errors import FeedError
from reliax.feeds import spool
from reliax.scoring.interventions import void
from reliax.scoring.shards import stage_shard
from tests.lender import Lender, day, query, scalar


class TableLender(Lender):
    def send(self, rows, name=None):
        frame = pd.DataFrame(rows).assign(at=lambda rows: pd.to_datetime(rows["at"]))
        frame.to_sql("decided", self.engine, if_exists="append", index=False)


@pytest.fixture
def lender(tmp_path, database):
    lender = TableLender(tmp_path, decisions={"path": None, "table": "decided", "url_env": "LENDER_URL"})
    lender.engine = sa.create_engine(database.url, poolclass=sa.NullPool)
    lender.calibrate(200)
    lender.live(day(0), 20)
    return lender


def next_day(lender, offset):
    lender.send(lender.applicants(10, day(offset)))
    sealed = lender.score(day(offset)).sealed
    return sealed.stored - 10, sealed.quarantined


def once_before_reading(monkeypatch, action):
    real = spool.read_decisions

    def reader(*arguments):
        monkeypatch.setattr(spool, "read_decisions", real)
        action()
        return real(*arguments)

    monkeypatch.setattr(spool, "read_decisions", reader)


def test_postgresql_sends_only_the_days_that_changed(lender, database):
    database("UPDATE decided SET region = 'unread', pd = pd")
    lender.send(lender.applicants(10, day(1)))
    checksummed = database.url.get_backend_name() == "postgresql"
    assert lender.score(day(1)).sealed.rows_read == (10 if checksummed else 30)
    again = lender.score(day(1))
    assert (again.state, again.sealed.stored, scalar("SELECT count(*) FROM evidence")) == ("scored", 0, 30)


def test_late_edited_and_mended_rows_of_earlier_days_are_found(lender, database):
    lender.send(lender.applicants(3, day(0), prefix="late"))
    database("UPDATE decided SET pd = 7 WHERE id = 'late20250601-00000'")
    assert next_day(lender, 1) == (2, 1)
    database("UPDATE decided SET pd = 0.5 WHERE id = 'late20250601-00000'")
    assert next_day(lender, 2) == (1, 0)
    database("UPDATE decided SET income = income + 0.01 WHERE id = '20250601-00004'")
    assert next_day(lender, 3) == (0, 1)
    assert next_day(lender, 4) == (0, 0)


def test_a_voided_day_stays_void_until_it_is_corrected_even_back_to_what_it_was(lender, database):
    for offset, change in ((1, "age + 1"), (3, "age - 1")):
        void(
            lender.monitor,
            scalar("SELECT max(batch) FROM evidence WHERE decision_date = :d", d=str(day(0))),
            "risk-lead",
            "ages",
        )
        assert next_day(lender, offset) == (0, 0)
        database(f"UPDATE decided SET age = {change} WHERE id LIKE '20250601' || '%%'")
        assert next_day(lender, offset + 1) == (20, 0)
    assert query("SELECT DISTINCT revision FROM evidence WHERE decision_date = '2025-06-01'") == [(3,)]


def test_rows_that_are_missing_while_the_table_is_refilled_are_taken_later(lender, database, monkeypatch):
    lender.send(lender.applicants(30, day(1)))
    database("CREATE TABLE spare AS SELECT * FROM decided WHERE id >= '20250602-00025'")
    once_before_reading(monkeypatch, lambda: database("DELETE FROM decided WHERE id >= '20250602-00025'"))
    assert lender.score(day(1)).sealed.stored == 25
    database("INSERT INTO decided SELECT * FROM spare")
    assert next_day(lender, 2) == (5, 0)


def test_a_day_that_the_database_failed_to_send_is_taken_by_the_next_run(lender, monkeypatch):
    def fail():
        raise FeedError("the table cannot be read")

    lender.send(lender.applicants(30, day(1)))
    once_before_reading(monkeypatch, fail)
    assert lender.score(day(1)).state == "refused"
    assert next_day(lender, 2) == (30, 0)


def test_workers_measure_a_day_of_a_table(lender):
    lender.send(lender.applicants(30, day(1)))
    assert sum(stage_shard(lender.monitor, day(1), shard, 2) for shard in range(2)) == 1
    result = lender.score(day(1))
    assert (result.staged_parts, result.sealed.stored) == (1, 30)
