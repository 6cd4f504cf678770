import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from reliax.errors import WarehouseError
from reliax.warehouse import migrations
from reliax.warehouse.database import reading, writing
from reliax.warehouse.schema import full_schema

pytestmark = pytest.mark.usefixtures("each_database")


def test_the_migrations_give_the_schema_that_the_code_expects():
    with reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrations.VERSION_TABLE})
        assert compare_metadata(context, full_schema()) == []
        for table in full_schema().sorted_tables:
            key = sa.inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert key == table.primary_key.columns.keys()


def test_a_warehouse_from_a_later_release_is_refused():
    with writing() as connection:
        connection.exec_driver_sql(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '9999'")
        with pytest.raises(WarehouseError, match="later Reliax"):
            migrations.migrate(connection)


def test_an_upgrade_keeps_grants_and_the_views_that_users_have_built(each_database):
    postgres = each_database == "postgresql"
    with writing() as connection:
        run = connection.exec_driver_sql
        run("ALTER TABLE outcome_loads DROP COLUMN updated_until")
        run(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '0001'")
        run("CREATE VIEW blocked AS SELECT decision_id FROM evidence WHERE route = 'BLOCK'")
        if postgres:
            run("GRANT SELECT ON review_queue TO PUBLIC")
        migrations.migrate(connection)
        assert run("SELECT count(*) FROM blocked, outcome_loads WHERE updated_until IS NULL").scalar() == 0
        assert not postgres or run("SELECT has_table_privilege('public', 'review_queue', 'SELECT')").scalar()
