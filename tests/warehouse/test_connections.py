"""Who may create a warehouse, where it lives, and how long it may take."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from reliax.audit.chain import Head
from reliax.audit.verify import verify
from reliax.errors import ConfigError, WarehouseError
from reliax.warehouse.database import (
    KeptQuery,
    NoWarehouse,
    kept_connections,
    reading,
    upgrade,
    warehouse_url,
    writing,
)
from reliax.warehouse.dialects import postgresql
from reliax.warehouse.dialects.sqlite import SQLite
from reliax.warehouse.migrations import HEAD
from reliax.warehouse.schema import full_schema
from tests.databases import new_postgres_database
from tests.lender import day, query, run_cli, scalar
from tests.production.servers import free_port, program

MANUAL = Path(__file__).parents[2] / "docs" / "warehouse.md"
on_postgresql = pytest.mark.parametrize("each_database", ["postgresql"], indirect=True)


def other_session():
    return sa.create_engine(warehouse_url(), poolclass=sa.NullPool).connect()


@pytest.mark.parametrize(
    "command",
    ["status", "verify", "report --out page.html", "explain A-1", "erase A-1 --by me --reason asked"],
)
def test_a_command_that_needs_stored_rows_names_the_missing_warehouse_and_makes_none(
    lender, monkeypatch, command
):
    monkeypatch.delenv("RELIAX_WAREHOUSE_URL")
    (elsewhere := lender.folder / "elsewhere").mkdir()
    verb, *rest = command.split()
    done = run_cli(verb, lender.file, *rest, cwd=elsewhere)
    assert done.returncode == 1
    assert f"no warehouse at {elsewhere / 'reliax.db'}" in done.stderr
    assert list(elsewhere.iterdir()) == []


def test_only_the_upgrade_command_or_a_writer_creates_it(each_database):
    assert upgrade() is None
    with pytest.raises(NoWarehouse), reading():
        pass
    assert f"was created with schema {HEAD}" in run_cli("upgrade").stdout
    assert f"already has schema {HEAD}" in run_cli("upgrade").stdout


@pytest.mark.parametrize("endings", [[""], ["", "-wal"]])
def test_a_copy_verifies_in_a_folder_that_cannot_be_written(lender, tmp_path, monkeypatch, endings):
    lender.calibrate(100)
    (vault := tmp_path / "vault").mkdir()
    with other_session() as holder:
        # While a reader is there, new work stays in the write-ahead log.
        if "-wal" in endings:
            holder.exec_driver_sql("SELECT * FROM batches").all()
        lender.live(day(0), 20)
        for ending in endings:
            Path(shutil.copy(warehouse_url().database + ending, vault / f"copy.db{ending}")).chmod(0o444)
    vault.chmod(0o555)
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{vault / 'copy.db'}")
    # Root may write anywhere, until it gives that right up.
    limits = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert subprocess.run([*limits, "touch", vault / "probe"], capture_output=True, check=False).returncode
    command = [*limits, sys.executable, "-m", "reliax", "verify", lender.file, "--replay"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr, len(list(vault.iterdir()))) == (0, "", len(endings))
    assert re.search(r"records +20\n", done.stdout)


def test_sqlite_connections_are_kept_only_on_request_and_then_see_later_writes(lender):
    def driver():
        with reading() as connection:
            return connection.connection.dbapi_connection

    lender.calibrate(100)
    log = Path(f"{warehouse_url().database}-wal")
    assert driver() is not driver() and not log.exists()
    with kept_connections():
        assert driver() is driver()
        with pytest.raises(ZeroDivisionError), writing() as connection:
            connection.exec_driver_sql("DELETE FROM reliax_version")
            raise ZeroDivisionError
        lender.live(day(0), 20)
        assert (scalar("SELECT count(*) FROM evidence, reliax_version"), log.exists()) == (20, True)
    assert not log.exists()


def test_a_reader_that_can_take_no_lock_notices_a_writer(lender, monkeypatch):
    lender.calibrate(100)
    monkeypatch.setattr(SQLite, "may_write", lambda *_: False)
    kept = KeptQuery(sa.select(sa.func.count()).select_from(full_schema().tables["scored_days"]))
    assert (kept.scalar(), kept.scalar()) == (0, 0)
    with reading() as connection:
        with other_session() as writer:
            writer.exec_driver_sql("INSERT INTO scored_days (monitor, day, state) VALUES ('a', 'b', 'c')")
            writer.commit()
        with pytest.raises(WarehouseError, match="changed while it was read"):
            connection.exec_driver_sql("SELECT * FROM scored_days")
    assert kept.scalar() == 1


@on_postgresql
def test_the_manuals_backup_and_restore_verifies(lender, each_database, monkeypatch):
    lender.configure(decisions={"decision": "decision"}, policy={"mode": "gate"})
    lender.calibrate(100)
    lender.live(day(0), 20)
    head = verify(lender.monitor).head
    with new_postgres_database() as restored:
        addresses = {"WAREHOUSE": os.environ["RELIAX_WAREHOUSE_URL"], "RESTORED": restored}
        for line in re.findall(r"^pg_(?:dump|restore) .*", MANUAL.read_text(), re.MULTILINE):
            name, *words = re.sub(r'"\$(\w+)"', lambda found: addresses[found[1]], line).split()
            words = [word.replace("+psycopg", "") for word in words]
            subprocess.run([program(name), *words], cwd=lender.folder, check=True)
        monkeypatch.setenv("RELIAX_WAREHOUSE_URL", restored)
        report = verify(lender.monitor, Head.parse(head), replay=True)
        assert (report.findings, report.notes) == ([], [])
        lender.live(day(1), 20)
        assert verify(lender.monitor).intact


@on_postgresql
def test_it_keeps_to_its_own_schema(lender, each_database, monkeypatch):
    with other_session() as theirs:
        theirs.exec_driver_sql("CREATE TABLE records (theirs text); CREATE VIEW evidence AS SELECT 1")
        theirs.commit()
        monkeypatch.setenv("RELIAX_WAREHOUSE_SCHEMA", "monitoring")
        lender.calibrate(100)
        lender.live(day(0), 20)
        assert theirs.exec_driver_sql("SELECT count(*) FROM monitoring.evidence").scalar() == 20
        assert sa.inspect(theirs).get_table_names("public") == ["records"]
    report = verify(lender.monitor, replay=True)
    assert (report.findings, len(report.notes)) == ([], 1)
    kept = KeptQuery(sa.select(sa.func.count()).select_from(full_schema().tables["records"]))
    assert kept.scalar() == 20
    driver = kept._driver
    assert (kept.scalar(), kept._driver) == (20, driver)
    kept.close()


@pytest.mark.parametrize(("name", "value"), [("SCHEMA", "a; drop"), ("TIMEOUT", "0"), ("TIMEOUT", "5m")])
def test_a_wrong_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"RELIAX_WAREHOUSE_{name}", value)
    with pytest.raises(ConfigError, match=f"RELIAX_WAREHOUSE_{name}"):
        warehouse_url()


def test_a_query_and_a_wait_for_another_writer_have_a_time_limit(each_database, monkeypatch):
    upgrade(create=True)
    monkeypatch.setenv("RELIAX_WAREHOUSE_TIMEOUT", "1")
    with pytest.raises(WarehouseError, match="time limit"):
        query("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n")
    with writing("cards"), pytest.raises(WarehouseError, match="holds a lock"), writing("cards"):
        pass


@on_postgresql
def test_a_locked_table_fails_scoring_rather_than_hang_it(lender, each_database, monkeypatch):
    lender.calibrate(100)
    monkeypatch.setattr(postgresql, "_TABLE_WAIT_SECONDS", 1)
    with other_session() as admin:
        admin.exec_driver_sql("LOCK TABLE records")
        with pytest.raises(WarehouseError, match="lock timeout"):
            lender.live(day(0), 20)
    lender.score(day(0))
    assert scalar("SELECT count(*) FROM evidence") == 20


def test_no_part_of_a_password_with_an_at_sign_is_shown(monkeypatch):
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"postgresql://me:top@secret@127.0.0.1:{free_port()}/loans")
    with pytest.raises(WarehouseError, match=r"127\.0\.0\.1/loans") as failure:
        query("SELECT 1")
    assert "secret" not in str(failure.value)
    assert warehouse_url().password == "top@secret"
