import sqlite3

import pytest
import sqlalchemy as sa

from reliax.warehouse import guards
from reliax.warehouse.database import reading, warehouse_url, writing
from reliax.warehouse.dialects import sqlite
from reliax.warehouse.schema import full_schema
from tests.lender import day, scalar

CORE = ["records", "verdicts", "batches", "seals", "policies", "bundles", "claims", "audit_log", "reviews"]


def refused(connection, statement):
    with pytest.raises(sa.exc.DBAPIError, match="append-only"), connection.begin_nested():
        connection.exec_driver_sql(statement)


def filled(owner):
    tables = [t for t in guards.guarded_tables() if owner.scalar(sa.select(sa.func.count()).select_from(t))]
    assert {*CORE, "quarantine", "inputs"} <= {table.name for table in tables}
    return tables


def test_every_append_only_table_has_its_guards(history, owner):
    assert {t for t in full_schema().sorted_tables if t.info["append_only"]} < set(guards.guarded_tables())
    assert guards.inspect_guards(owner) == ([], [])


def test_updates_deletes_upserts_and_truncation_are_refused(history, owner):
    for table in filled(owner):
        keys = [f'"{column.name}"' for column in table.primary_key]
        last = f'"{table.c.keys()[-1]}"'
        refused(owner, f"DELETE FROM {table.name}")
        if table.name != "inputs":
            refused(owner, f"UPDATE {table.name} SET {last} = NULL")
            refused(
                owner,
                f"INSERT INTO {table.name} SELECT * FROM {table.name} WHERE true "
                f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {last} = excluded.{last}",
            )
        if history.kind == "postgresql":
            refused(owner, f"TRUNCATE {table.name}")
        else:
            refused(owner, f"INSERT OR REPLACE INTO {table.name} SELECT * FROM {table.name}")


def test_quarantine_allows_only_erasure_and_inputs_only_new_content(history, owner):
    refused(owner, "UPDATE quarantine SET raw_values = '{}'")
    refused(owner, "UPDATE quarantine SET salt = NULL")
    refused(owner, "UPDATE quarantine SET raw_values = NULL, salt = NULL, reason = 'other'")
    refused(owner, "UPDATE inputs SET first_position = first_position + 1")
    assert owner.exec_driver_sql("UPDATE quarantine SET raw_values = NULL, salt = NULL").rowcount
    assert owner.exec_driver_sql("UPDATE inputs SET content = content").rowcount


@pytest.mark.parametrize("history", ["postgresql"], indirect=True)
def test_postgresql_refuses_merges_views_and_replica_sessions(history, owner):
    refused(owner, "DELETE FROM current_batches")
    refused(
        owner, "MERGE INTO records USING batches b ON b.batch_id = records.batch_id WHEN MATCHED THEN DELETE"
    )
    owner.exec_driver_sql("SET LOCAL session_replication_role = replica")
    refused(owner, "DELETE FROM records")


@pytest.mark.parametrize("history", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "statement",
    [
        "REPLACE INTO policies (rowid, monitor, policy_id, settings, created_at) VALUES (1, '', '', '', '')",
        "REPLACE INTO batches SELECT 999, {batch_columns} FROM batches LIMIT 1",
        "UPDATE OR REPLACE inputs SET rowid = 1 WHERE rowid = 2",
        "UPDATE OR REPLACE quarantine SET rowid = 1, raw_values = NULL, salt = NULL WHERE rowid = 2",
    ],
)
def test_sqlite_refuses_a_replace_through_the_rowid_or_a_second_key(history, statement):
    plain = sqlite3.connect(warehouse_url().database)
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        plain.execute(statement.format(batch_columns=", ".join(full_schema().tables["batches"].c.keys()[1:])))
    plain.close()


def test_a_bulk_write_leaves_the_guards_in_place_even_if_it_fails(lender):
    lender.calibrate(100)
    with (
        pytest.raises(ZeroDivisionError),
        writing() as connection,
        sqlite._plain_inserts(connection, full_schema().tables["records"]),
    ):
        with reading() as other:
            assert guards.inspect_guards(other) == ([], [])
        raise ZeroDivisionError
    lender.live(day(0), 10_500)
    assert scalar("SELECT COUNT(*) FROM evidence") == 10_500
    with writing() as connection:
        refused(connection, "INSERT OR REPLACE INTO records SELECT * FROM records")


def test_guards_can_be_made_anew_as_a_migration_does(history, owner):
    guards.drop_guards(owner)
    assert "records" in guards.inspect_guards(owner)[0]
    guards.create_guards(owner)
    refused(owner, "DELETE FROM records")
