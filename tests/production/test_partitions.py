import pytest

from reliax.audit.partitions import start_partition
from reliax.audit.verify import verify
from reliax.errors import ReliaxError, WarehouseError
from reliax.warehouse import guards, views
from reliax.warehouse.database import writing
from tests.databases import drop_views
from tests.lender import day, query, run_cli, scalar
from tests.production.faults import assert_intact, state

on_postgresql = pytest.mark.parametrize("each_database", ["postgresql"], indirect=True)


def places():
    return query(
        "SELECT CAST(CAST(tableoid AS regclass) AS text), count(*) FROM records GROUP BY 1 ORDER BY 1"
    )


@on_postgresql
def test_partitioning_changes_no_evidence_grant_or_view(lender, elsewhere):
    with elsewhere():
        lender.begin()
        lender.score(day(0), day(1))
        clean = state()
    lender.begin()
    lender.score(day(0))
    with writing() as connection:
        connection.exec_driver_sql(
            "GRANT SELECT ON records TO PUBLIC; CREATE VIEW ours AS SELECT * FROM records"
        )
    assert "records_from_2" in run_cli("partition").stdout
    second = start_partition()
    lender.send(lender.days[0][:5], "resent")
    assert lender.score(day(0)).sealed.already_stored == 5
    lender.score(day(1))
    start_partition()
    assert_intact(lender, clean)
    assert places() == [("records_0", 119), (second, 119)]
    assert scalar("SELECT count(*) FROM ours") == 238
    assert scalar("SELECT has_table_privilege('public', 'records', 'SELECT')")

    with pytest.raises(WarehouseError, match="append-only"), writing() as connection:
        connection.exec_driver_sql("DELETE FROM records")
    with writing() as connection:
        connection.exec_driver_sql("UPDATE records_0 SET score = 0.5 WHERE position = 3")
    assert verify(lender.monitor).findings


@on_postgresql
def test_it_takes_over_partitions_that_were_made_by_hand(lender, each_database):
    lender.calibrate(100)
    with writing() as connection:
        drop_views(connection)
        guards.drop_guards(connection)
        connection.exec_driver_sql(
            """ALTER TABLE records RENAME TO records_0;
            CREATE TABLE records (LIKE records_0 INCLUDING ALL) PARTITION BY RANGE (batch_id);
            ALTER TABLE records ATTACH PARTITION records_0 FOR VALUES FROM (MINVALUE) TO (2);
            CREATE TABLE records_1 PARTITION OF records FOR VALUES FROM (2) TO (1002);
            CREATE TABLE records_later PARTITION OF records DEFAULT"""
        )
        views.create_views(connection)
        guards.create_guards(connection)
    lender.live(day(0), 10)
    lender.live(day(1), 20)
    name = start_partition()
    lender.live(day(2), 30)
    assert places() == [("records_0", 10), ("records_1", 20), (name, 30)]
    assert verify(lender.monitor).findings == []


def test_sqlite_is_refused_and_keeps_its_guards(lender):
    lender.calibrate(100)
    with pytest.raises(ReliaxError, match="cannot be partitioned"):
        start_partition()
    with writing() as connection:
        assert guards.inspect_guards(connection) == ([], [])
