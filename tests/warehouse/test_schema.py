import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from reliax.errors import WarehouseError
from reliax.warehouse import migrations
from reliax.warehouse.database import writing
from reliax.warehouse.schema import full_schema
from tests.outcomes.book import Book

pytestmark = pytest.mark.usefixtures("each_database")


def test_the_migrations_give_the_schema_that_the_code_expects():
    with writing() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrations.VERSION_TABLE})
        assert compare_metadata(context, full_schema()) == []
        for table in full_schema().sorted_tables:
            key = sa.inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert key == table.primary_key.columns.keys() != [], table.name


def test_a_warehouse_from_a_later_release_is_refused():
    with writing() as connection:
        connection.exec_driver_sql(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '9999'")
        with pytest.raises(WarehouseError, match="later Reliax"):
            migrations.migrate(connection)


@pytest.mark.parametrize("each_database", ["postgresql"], indirect=True)
def test_it_runs_under_a_publication_of_all_tables(tmp_path):
    """PostgreSQL then refuses to update or delete in a table that has no key."""
    with writing() as connection:
        connection.exec_driver_sql("CREATE PUBLICATION everything FOR ALL TABLES")
    book = Book(tmp_path)
    book.calibrate(300)
    rows = book.days(0, 1, 100)
    book.report(rows[:50], "first")
    book.check(95)
    book.report(rows[50:], "second")
    assert book.check(95).new_outcomes == 150
