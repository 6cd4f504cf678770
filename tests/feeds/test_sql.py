import getpass
import json
import os
import subprocess
import uuid
from datetime import UTC, date, datetime
from urllib.parse import unquote

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa

from reliax.cli.options import file_or_table
from reliax.columns import PROVENANCE
from reliax.config import SqlTable
from reliax.errors import ConfigError, FeedError, FeedUnavailable, ReliaxError
from reliax.feeds.days import decision_days
from reliax.feeds.outcomes import read_outcomes
from reliax.feeds.sources import list_sources
from reliax.recalibration.propose import recalibrate
from reliax.recalibration.simulate import Choices, simulate
from reliax.secrets import database_url, use_databases
from tests.lender import CALIBRATION_DAY, Lender, run_cli
from tests.production.servers import free_port, program

TABLE = 'Decisions"; drop table x --'
QUOTED = '"Decisions""; drop table x --"'


def fill(database, time_type, times):
    values = ", ".join(f"({number}, {time}, 0.1, 1200.50, 1)" for number, time in enumerate(times))
    database(
        f'create table {QUOTED} ("ID" bigint, "at" {time_type}, pd real, income numeric, product float)',
        f"insert into {QUOTED} values {values}",
    )


def read(lender, day=date(2025, 3, 14), **settings):
    monitor = lender.monitor(**{"table": TABLE, "url_env": "LENDER_URL"} | settings)
    [source] = list_sources(monitor, monitor.decisions, day)
    return lender.rows(monitor, source), decision_days(monitor, source).rows


def test_a_table_reads_as_a_file_of_the_same_values(lender, database):
    fill(database, "timestamp", ["'2025-03-14 10:00:00'"])
    rows, _ = read(lender, timezone="Asia/Tokyo")
    file = lender.read(lender.header + "0,2025-03-14 10:00,0.1,1200.5,1\n", timezone="Asia/Tokyo")
    assert rows.drop_columns(list(PROVENANCE)).equals(file.drop_columns(list(PROVENANCE)))


@pytest.mark.parametrize("time_type", ["timestamptz", "text"])
def test_a_run_reads_its_day_the_late_days_and_undated_rows(lender, database, time_type):
    times = [
        "2020-01-01T00:00Z",
        "2025-03-11T14:59Z",
        "2025-03-11T15:00Z",
        "2025-03-14T14:59Z",
        "2025-03-14T15:00Z",
    ]
    fill(database, time_type, [*map(repr, times), "null"])
    rows, days = read(lender, timezone="Asia/Tokyo", late_days=2)
    assert sorted(rows["decision_id"].to_pylist()) == ["2", "3", "5"]
    assert days == {date(2025, 3, 12): 1, date(2025, 3, 14): 1, None: 1}


@pytest.mark.parametrize("time_type", ["timestamptz", "timestamp"])
def test_the_days_first_and_last_moments_are_read_in_any_zone(lender, database, time_type):
    for zone, offset in (("Pacific/Kiritimati", "+14:00"), ("Pacific/Pago_Pago", "-11:00")):
        written = offset if time_type == "timestamptz" else ""
        times = ("12 23:59:59", "13 00:00:00", "14 23:59:59", "15 00:00:00")
        database(f"drop table if exists {QUOTED}")
        fill(database, time_type, [f"'2025-03-{time}{written}'" for time in times])
        assert read(lender, timezone=zone, late_days=1)[0]["decision_id"].to_pylist() == ["1", "2"]


def test_dates_as_text_that_does_not_sort_are_still_found(lender, database):
    fill(database, "text", ["'14/03/2025'", "'14/03/2024'"])
    assert read(lender)[1] == {date(2025, 3, 14): 1}


def test_an_outcomes_view_is_read_whole(lender, database):
    database("create view results as select '007' as id, 30 as days, true as bad")
    monitor = lender.monitor(outcomes={"path": None, "table": "results", "url_env": "LENDER_URL"})
    [source] = list_sources(monitor, monitor.outcomes, date(2025, 3, 14))
    [rows] = read_outcomes(monitor, source)
    assert source.version is None
    assert rows.select(range(3)).to_pylist() == [{"decision_id": "007", "horizon_days": 30, "label": 1}]


def test_a_connection_is_whatever_engine_its_hook_gives(lender, database, monkeypatch):
    fill(database, "date", ["'2025-03-14'"])
    monkeypatch.setattr("reliax.secrets._databases", [])
    with pytest.raises(ConfigError, match="'lender' is Airflow's"):
        read(lender, url_env=None, connection="lender")
    use_databases({"lender": sa.create_engine(database.url)}.get)
    assert len(read(lender, url_env=None, connection="lender")[0]) == 1


def test_a_locked_table_is_an_outage_within_the_time_limit(lender, database):
    fill(database, "date", ["'2025-03-14'"])
    lock = "begin exclusive" if database.url.get_backend_name() == "sqlite" else f"lock table {QUOTED}"
    with sa.create_engine(database.url, poolclass=sa.NullPool).connect() as holder:
        holder.exec_driver_sql(lock)
        with pytest.raises(FeedUnavailable, match=r"no answer in 1 seconds.*`timeout_seconds`"):
            read(lender, timeout_seconds=1)
    assert len(read(lender)[0]) == 1


@pytest.fixture
def mysql(tmp_path_factory, monkeypatch):
    """A real server, five hours behind UTC."""
    folder, port = tmp_path_factory.mktemp("mysql"), free_port()
    command = [program("mysqld"), "--no-defaults", f"--user={getpass.getuser()}", f"--datadir={folder}/data"]
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    command += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/s", "--mysqlx=OFF"]
    with subprocess.Popen([*command, "--default-time-zone=-05:00"], stderr=subprocess.PIPE) as server:
        try:
            assert any(b"ready for connections" in line for line in server.stderr)
            engine = sa.create_engine(f"mysql+pymysql://root@127.0.0.1:{port}", isolation_level="AUTOCOMMIT")
            with engine.connect() as connection:
                for statement in (
                    "create database risk",
                    "create user reader identified by 'p@ss@s3cret'",
                    "grant select on risk.* to reader",
                ):
                    connection.exec_driver_sql(statement)
                monkeypatch.setenv("LENDER_URL", f"mysql+pymysql://reader:p@ss@s3cret@127.0.0.1:{port}/risk")
                yield server, connection.exec_driver_sql
                connection.invalidate()
        finally:
            server.kill()


def test_mysql_gives_a_timestamps_instant_and_a_datetimes_clock_until_it_goes_down(lender, mysql):
    server, run = mysql
    run("create table risk.d (id bigint, at timestamp(6), clock datetime, pd float, income decimal(9, 2))")
    run("insert into risk.d values (7, '2025-03-13 22:30:00.25', '2025-03-13 22:30', 0.1, 1200.5)")
    run("create view risk.v as select *, 'card' as product from risk.d")
    [row] = read(lender, table="v", timezone="Europe/Paris")[0].to_pylist()
    assert row["decided_at"] == datetime(2025, 3, 14, 3, 30, 0, 250_000, UTC)
    assert (row["decision_id"], row["score"], row["field:income"]) == ("7", 0.1, 1200.5)
    [row] = read(lender, table="risk.v", time="clock", timezone="Europe/Paris")[0].to_pylist()
    assert row["decided_at"] == datetime(2025, 3, 13, 21, 30, tzinfo=UTC)

    with pytest.raises(FeedError, match="absent does not exist"):
        read(lender, table="absent")
    run("lock tables risk.d write")
    with pytest.raises(FeedUnavailable, match="no answer"):
        read(lender, table="v", timeout_seconds=1)
    server.kill()
    server.wait()
    with pytest.raises(FeedUnavailable, match="LENDER_URL is up") as outage:
        read(lender, table="v")
    assert "s3cret" not in str(outage.value)


def test_duckdb_is_read_and_never_created(lender, monkeypatch):
    file = lender.folder / "lender.duckdb"
    monkeypatch.setenv("LENDER_URL", f"duckdb:///{file}")
    with pytest.raises(FeedUnavailable):
        read(lender, table="d")
    assert not file.exists()
    with duckdb.connect(file) as connection:
        connection.execute(
            """create table d as select 7 as id, written::timestamptz as "at", 0.1::float as pd,
            1234567.891::double as income, 'card' as product
            from (values ('2025-03-13 22:30:00-05'), ('2020-01-01 00:00:00Z')) t(written)"""
        )
    rows, days = read(lender, table="d", timezone="Europe/Paris")
    [row] = rows.to_pylist()
    assert (row["decided_at"], days) == (datetime(2025, 3, 14, 3, 30, tzinfo=UTC), {date(2025, 3, 14): 1})
    assert (row["decision_id"], row["score"], row["field:income"]) == ("7", 0.1, 1234567.891)


@pytest.mark.parametrize("password", ["plain", "p@ss", "a@b/c@d", "p%40ss"])
def test_a_password_is_read_whole_whatever_it_holds(password):
    url = database_url(f"postgresql://me@bank:{password}@db.example/loans?application_name=a@b", "URL")
    assert (url.password, url.host, url.database) == (unquote(password), "db.example", "loans")


def test_postgresql_types_are_read_as_their_text(lender, postgres_url, monkeypatch):
    monkeypatch.setenv("LENDER_URL", postgres_url)
    key = str(uuid.uuid4())
    with sa.create_engine(postgres_url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(
            "create schema risk; create table risk.scored as "
            f"select '{key}'::uuid as id, date '2025-03-14' as at, "
            "0.1 as pd, 'NaN'::numeric as income, 'card'::char(9) as product, array['R1', 'R2'] as why"
        )
    [row] = read(lender, table="risk.scored", reason_codes="why")[0].to_pylist()
    assert (row["decision_id"], row["field:income"], row["field:product"]) == (key, None, "card")
    assert json.loads(row["reason_codes"]) == ["R1", "R2"]


def test_a_missing_table_or_column_is_named(lender, database):
    fill(database, "date", ["null"])
    with pytest.raises(FeedError, match="absent does not exist"):
        read(lender, table="absent")
    with pytest.raises(FeedError, match=r"no column 'grade' \(set in `decisions.segment`"):
        read(lender, segment="grade")


def test_a_missing_sqlite_file_is_not_created(lender, monkeypatch):
    monkeypatch.setenv("LENDER_URL", f"sqlite:///{lender.folder / 'absent.db'}")
    with pytest.raises(FeedUnavailable, match="no SQLite file"):
        read(lender)
    assert not (lender.folder / "absent.db").exists()


@pytest.mark.parametrize(
    "url", ["postgresql://reader:s3cret@/loans?host={folder}", "s3cret", "unheard://reader:s3cret@/loans", ""]
)
def test_an_address_that_fails_is_not_quoted(lender, monkeypatch, url):
    monkeypatch.setenv("LENDER_URL", url.format(folder=lender.folder))
    with pytest.raises((FeedUnavailable, ConfigError), match=r"LENDER_URL|driver") as refusal:
        read(lender)
    assert "s3cret" not in str(refusal.value)


def test_calibration_data_in_a_table_gives_the_bundle_that_its_file_does(tmp_path, database):
    lender = Lender(tmp_path)
    rows = lender.applicants(300, CALIBRATION_DAY)
    from_file = lender.calibrate(rows).bundle
    engine = sa.create_engine(database.url, poolclass=sa.NullPool)
    pd.DataFrame(rows[::-1]).rename(columns=str.upper).to_sql("past", engine, index=False)
    table = ("--table", "past", "--url-env", "LENDER_URL")

    fresh = os.environ | {"RELIAX_WAREHOUSE_URL": f"sqlite:///{tmp_path / 'fresh.db'}"}
    assert f"Bundle {from_file.id} is active" in run_cli("calibrate", lender.file, *table, env=fresh).stdout
    file, data = tmp_path / "calibration.csv", SqlTable("past", "LENDER_URL")
    choices = Choices(None, None, (), ())
    [simulated], [expected] = (simulate(lender.monitor, each, choices) for each in (data, file))
    assert simulated.simulation == expected.simulation
    tried, expected = (recalibrate(lender.monitor, date(2025, 6, 1), each) for each in (data, file))
    assert tried.gates and tried.gates == expected.gates


def test_a_calibration_table_is_looked_for_beside_the_monitors_own(lender):
    monitor = lender.monitor(table="decisions", connection="lending")
    assert file_or_table(monitor, None, "past", None, None) == SqlTable("past", connection="lending")
    assert file_or_table(monitor, None, "past", "OTHER", None) == SqlTable("past", url_env="OTHER")
    with pytest.raises(ReliaxError, match="--data or --table"):
        file_or_table(monitor, "past.csv", "past", None, None)
    with pytest.raises(ReliaxError, match="needs --url-env or --connection"):
        file_or_table(lender.monitor(), None, "past", None, None)
