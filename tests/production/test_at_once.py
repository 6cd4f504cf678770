"""Whatever runs beside what, the result is that of the same batches, one after another."""

import os
import sqlite3
import threading
from contextlib import closing
from datetime import date
from functools import partial
from pathlib import Path

import pytest
import sqlalchemy as sa

from reliax.audit.verify import verify
from reliax.feeds import spool
from reliax.recalibration import promotion
from reliax.scoring import daily
from reliax.scoring.shards import stage_shard
from reliax.warehouse.database import URL_VARIABLE, upgrade, warehouse_url, writing
from tests.lender import day, query, scalar
from tests.production.faults import Forked, assert_intact, at_once, state


def one_by_one(lender, elsewhere, *works):
    with elsewhere():
        lender.begin()
        for work in works:
            work()
        return state()


def batches_in_order(lender):
    batches = query("SELECT run_date FROM batches ORDER BY batch")
    return [partial(lender.score, date.fromisoformat(str(batch.run_date))) for batch in batches]


@pytest.fixture
def overtake(monkeypatch):
    """Has another process do its work between the next run's measuring and its sealing."""

    def arrange(work):
        def overtaken(*arguments):
            monkeypatch.setattr(daily, "check_mostly_sound", check)
            assert Forked(work).ending() == "done"
            check(*arguments)

        check = daily.check_mostly_sound
        monkeypatch.setattr(daily, "check_mostly_sound", overtaken)

    return arrange


def test_runs_of_one_day_at_once(lender, elsewhere):
    score = partial(lender.score, day(2))
    clean = one_by_one(lender, elsewhere, score)
    lender.begin()
    assert at_once(score, score, score) == ["done"] * 3
    assert_intact(lender, clean)


def test_a_run_that_is_overtaken_by_another_of_its_day(lender, elsewhere, overtake):
    score = partial(lender.score, day(2))
    clean = one_by_one(lender, elsewhere, score)
    lender.begin()
    overtake(score)
    assert (score().state, state()) == ("scored", clean)
    assert_intact(lender, clean)


def test_first_ever_runs_at_once_make_one_schema_and_one_bundle(lender, elsewhere):
    clean = one_by_one(lender, elsewhere, partial(lender.score, day(0)))
    assert at_once(*[partial(upgrade, create=True)] * 4, lender.begin) == ["done"] * 5
    lender.score(day(0))
    assert_intact(lender, clean)


@pytest.mark.parametrize("looks", [1, 2, 3])
def test_a_first_run_goes_on_if_another_makes_the_sqlite_file_between_two_looks(monkeypatch, looks):
    file, access, seen = Path(warehouse_url().database), os.access, []

    def overtaken(path, mode):
        answer = access(path, mode)
        seen.append(path == file)
        if sum(seen) == looks:
            file.touch()
        return answer

    monkeypatch.setattr(os, "access", overtaken)
    upgrade(create=True)
    assert scalar("SELECT count(*) FROM batches") == 0


def test_a_first_run_waits_for_another_that_holds_the_new_sqlite_file():
    """SQLite itself does not wait when it turns to WAL mode."""
    with closing(sqlite3.connect(warehouse_url().database, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        finishing = threading.Timer(0.5, other.rollback)
        finishing.start()
        try:
            upgrade(create=True)
            assert query("PRAGMA journal_mode") == [("wal",)]
        finally:
            finishing.join()


def test_a_backfill_beside_the_live_run(lender, elsewhere):
    lender.begin()
    backfill, live = partial(lender.score, day(0), day(3)), partial(lender.score, day(3), day(5))
    assert at_once(backfill, live) == ["done"] * 2
    assert scalar("SELECT count(*) FROM batches") == 6
    assert_intact(lender, one_by_one(lender, elsewhere, *batches_in_order(lender)))


def test_a_run_that_is_overtaken_by_an_alarm_is_suspended(lender, elsewhere, overtake):
    alarm, live = partial(lender.score, day(2)), partial(lender.score, day(5))
    clean = one_by_one(lender, elsewhere, alarm, live)
    lender.begin()
    overtake(alarm)
    live()
    assert_intact(lender, clean)
    assert query("SELECT DISTINCT guarantee FROM evidence") == [("suspended",)]


def test_a_promotion_during_scoring(lender, elsewhere, overtake):
    lender.begin()
    candidate = lender.propose()
    promote = partial(promotion.approve, lender.monitor, candidate, "risk-lead")
    score = partial(lender.score, day(0))
    clean = one_by_one(lender, elsewhere, lender.propose, promote, score)
    overtake(promote)
    score()
    assert_intact(lender, clean)
    assert query("SELECT DISTINCT bundle_id FROM evidence") == [(candidate,)]


def test_the_shards_of_a_range_of_days_measured_at_once(lender, elsewhere, monkeypatch):
    """The third day repeats an id of the first, which its workers could not yet know."""
    monkeypatch.setattr(spool, "chunk_rows", lambda schema: 64)
    lender.send([*lender.days[2], lender.days[2][0] | {"id": lender.days[0][0]["id"]}])
    clean = one_by_one(lender, elsewhere, partial(lender.score, day(0), day(2)))
    lender.begin()
    shards = [partial(stage_shard, lender.monitor, day(at), shard, 2) for at in range(3) for shard in (0, 1)]
    assert at_once(*shards) == ["done"] * 6
    results = daily.score_days(lender.monitor, day(0), day(2))
    assert [result.staged_parts for result in results] == [2, 2, 0]
    assert_intact(lender, clean)


def test_days_out_of_order(lender, elsewhere):
    """Only the drift state depends on the order, and a rerun in the calendar's order leaves it alone."""
    measures = (
        "SELECT decision_id, distance, prediction_set, bracket_low, bracket_high FROM evidence ORDER BY 1"
    )
    lender.begin()
    for offset in (4, 1, 2, 5, 0, 3):
        lender.score(day(offset))
    clean = state()
    lender.score(day(0), day(5))
    assert_intact(lender, clean)
    suspended = query("SELECT DISTINCT batch FROM evidence WHERE guarantee = 'suspended' ORDER BY 1")
    assert suspended == [(3,), (4,), (5,), (6,)]
    found = query(measures)
    with elsewhere():
        lender.begin()
        lender.score(day(0), day(5))
        assert query(measures) == found


def test_a_server_with_a_stricter_default_isolation_lets_no_chain_fork(lender, postgres_url, monkeypatch):
    """A snapshot from before the wait for the lock would hide the writer that was waited for."""
    monkeypatch.setenv(URL_VARIABLE, postgres_url)
    with sa.create_engine(warehouse_url(), poolclass=sa.NullPool).begin() as connection:
        setting = "default_transaction_isolation = 'repeatable read'"
        connection.exec_driver_sql(f"ALTER DATABASE {warehouse_url().database} SET {setting}")
    with writing("cards") as connection:
        assert connection.scalar(sa.text("SHOW transaction_isolation")) == "read committed"
    lender.begin()
    assert at_once(*[partial(lender.score, day(offset)) for offset in range(3)]) == ["done"] * 3
    assert scalar("SELECT count(*) FROM batches") == 3
    assert verify(lender.monitor, replay=True).findings == []


def test_a_writer_has_the_server_notice_within_minutes_if_its_machine_vanishes(postgres_url, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, postgres_url)
    with writing("cards") as connection:
        idle, interval, probes = (
            int(connection.scalar(sa.text(f"SHOW tcp_keepalives_{name}")))
            for name in ("idle", "interval", "count")
        )
    assert 0 < idle + interval * probes <= 120
