"""The lakehouse, as DuckDB reads it, holds what the warehouse does."""

import signal
import subprocess
import sys
from datetime import UTC, datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from reliax.audit.erasure import apply_retention, erase
from reliax.audit.export import export
from reliax.audit.pack import verify_pack
from reliax.errors import ReliaxError
from reliax.publish.delta import publish
from reliax.review.decisions import Review, record_reviews
from reliax.scoring import interventions
from tests.lender import day, query, run_cli
from tests.outcomes.book import Book
from tests.production.test_object_store import store  # noqa: F401

COMPARED = {
    "evidence": ("evidence", "decision_id, revision, batch, score, distance, route, reason"),
    "reviews": ("current_reviews", "reference, answer, reviewer, sequence"),
    "outcomes": ("outcomes", "load_id, decision_id, horizon_days, label"),
    "bookings": ("bookings", "decision_id"),
    "metrics": ("metrics", "metric, slice, period, horizon_days, n, value, status"),
    "audit_log": ("audit_log", "sequence, action, details, hash"),
    "policies": ("policies", "policy_id, settings"),
}
KILLED = """
import os, signal, sys
from reliax.config import load_monitor
from reliax.publish import delta

write = delta.write_deltalake
def write_and_die(table, *arguments, **options):
    write(table, *arguments, **options)
    if table.table_uri.rstrip("/").endswith(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
delta.write_deltalake = write_and_die
delta.publish(load_monitor(sys.argv[1]))
"""


@pytest.fixture
def book(tmp_path):
    return Book(tmp_path, decisions={"decision": "decision"}, policy={"mode": "gate"}, publish={"to": "lake"})


@pytest.fixture
def lake(tmp_path, book):
    book.calibrate(300)
    return tmp_path / "lake"


def read(lake, name, columns="*", where="true"):
    options = {"allow_http": "true"} if "://" in str(lake) else None
    with duckdb.connect() as database:
        database.register("lake", DeltaTable(f"{lake}/{name}", storage_options=options).to_pyarrow_dataset())
        return database.sql(f"SELECT {columns} FROM lake WHERE {where}").fetchall()


def assert_in_step(lake):
    for name, (view, columns) in COMPARED.items():
        stored = [tuple(row) for row in query(f"SELECT monitor, {columns} FROM {view}")]
        assert sorted(read(lake, name, f"monitor, {columns}"), key=repr) == sorted(stored, key=repr), name


def files(lake):
    return {path: path.stat().st_mtime_ns for path in lake.rglob("*") if path.is_file()}


def on_disk(lake, income):
    """In any file, whether a version names it or not."""
    logs = b"".join(path.read_bytes() for path in lake.rglob("*.json"))
    tables = (pq.ParquetFile(path).read().to_pylist() for path in lake.rglob("*.parquet"))
    return str(income).encode() in logs or any(repr(income) in repr(rows) for rows in tables)


def review(book, reference, answer):
    record_reviews(book.monitor, [Review(reference, answer, "underwriter")], "underwriter", "seen", True)


def test_it_follows_scoring_reviews_outcomes_and_voids_and_sends_only_what_changed(each_database, book, lake):
    first = book.days(0, 1, 300)
    assert publish(book.monitor)["evidence"] == 300
    assert_in_step(lake)
    before = files(lake)
    assert set(publish(book.monitor).values()) == {0}
    assert files(lake) == before
    assert not on_disk(lake, first[0]["income"])
    where = f"decision_id = '{first[1]['id']}'"
    assert read(lake, "evidence", "epoch(decided_at), decision_date, retrospective", where) == [
        (datetime(2025, 6, 1, 9, 1, tzinfo=UTC).timestamp(), day(0), False)
    ]

    book.days(1, 1, 50)
    [(waiting,)] = query("SELECT reference FROM review_queue WHERE batch = 2 LIMIT 1")
    review(book, waiting, "approve")
    book.report(first, "labels")
    assert run_cli("outcomes", book.file, "--date", day(120)).returncode == 0
    sent = publish(book.monitor)
    assert (sent["evidence"], sent["reviews"], sent["outcomes"]) == (50, 1, 900)
    assert_in_step(lake)

    review(book, waiting, "decline")
    assert publish(book.monitor)["evidence"] == 0
    assert read(lake, "reviews", "answer") == [("decline",)]
    interventions.void(book.monitor, 2, "data-lead", "a bad export")
    publish(book.monitor)
    assert (len(read(lake, "evidence")), read(lake, "reviews")) == (300, [])
    assert_in_step(lake)


def test_inputs_go_only_when_asked_and_leave_every_file_when_they_are_erased(book, lake):
    old, new = book.days(0, 1, 20), book.days(1, 1, 20)
    richest = max(new, key=lambda row: row["income"])
    assert publish(book.monitor, with_inputs=True)["inputs_cards"] == 40
    picked = "numbers['field:income'], texts['field:product']"
    where = f"decision_id = '{richest['id']}'"
    assert read(lake, "inputs_cards", picked, where) == [(richest["income"], richest["product"])]
    assert on_disk(lake, richest["income"])

    erase(book.monitor, [richest["id"]], "privacy-officer", "asked")
    assert publish(book.monitor, with_inputs=True)["inputs_cards"] == 19
    assert not on_disk(lake, richest["income"])
    book.configure(retention_days=30)
    apply_retention(book.monitor, day(30))
    assert publish(book.monitor, with_inputs=True)["inputs_cards"] == 0
    assert (len(read(lake, "inputs_cards")), on_disk(lake, old[0]["income"])) == (19, False)

    publish(book.monitor)
    assert read(lake, "inputs_cards") == []
    assert not any(on_disk(lake, row["income"]) for row in new[:2])
    assert publish(book.monitor, with_inputs=True)["inputs_cards"] == 19


@pytest.mark.parametrize("table", ["evidence", "inputs_cards"])
def test_a_killed_run_is_finished_by_the_next(book, lake, table):
    book.configure(publish={"inputs": True})
    rows = book.days(0, 1, 20)
    publish(book.monitor)
    book.days(1, 1, 20)
    erase(book.monitor, [rows[0]["id"]], "privacy-officer", "asked")
    killed = subprocess.run([sys.executable, "-c", KILLED, book.file, table], check=False)
    assert (killed.returncode, on_disk(lake, rows[0]["income"])) == (-signal.SIGKILL, True)
    assert publish(book.monitor)["evidence"] == 0
    assert_in_step(lake)
    assert (len(read(lake, "inputs_cards")), on_disk(lake, rows[0]["income"])) == (39, False)


def test_of_two_runs_at_once_the_slower_adds_nothing_twice(book, lake, monkeypatch):
    book.days(0, 1, 20)
    publish(book.monitor)
    book.days(1, 1, 20)

    def overtaken(table, *arguments, **options):
        if "/lake/evidence" in table.table_uri:
            monkeypatch.setattr("reliax.publish.delta.write_deltalake", write_deltalake)
            book.days(2, 1, 20)
            assert publish(book.monitor)["evidence"] == 40
        write_deltalake(table, *arguments, **options)

    monkeypatch.setattr("reliax.publish.delta.write_deltalake", overtaken)
    publish(book.monitor)
    assert_in_step(lake)
    assert set(publish(book.monitor).values()) == {0}


def test_a_later_booking_is_published(book, lake):
    book.configure(decisions={"booked": "booked"})
    rows = [row | {"booked": 0} for row in book.applicants(10, day(0))]
    for booked in range(3):
        book.send([row | {"booked": int(at < booked)} for at, row in enumerate(rows)])
        book.score(day(0))
        publish(book.monitor)
        assert len(read(lake, "bookings")) == booked


def test_monitors_share_an_address(book, lake):
    other = Book(book.folder / "other", name="loans")
    other.calibrate(100)
    for each in (book, other):
        each.days(0, 1, 20)
        publish(each.monitor, lake.as_uri())
    interventions.void(other.monitor, 1, "data-lead", "a bad export")
    publish(other.monitor, str(lake))
    assert read(lake, "evidence", "DISTINCT monitor") == [("cards",)]
    assert_in_step(lake)


def test_another_warehouses_tables_and_a_strangers_are_left_alone(book, lake, monkeypatch):
    write_deltalake(book.folder / "theirs" / "audit_log", pa.table({"theirs": [1]}))
    with pytest.raises(ReliaxError, match="Reliax did not make"):
        publish(book.monitor, str(book.folder / "theirs"))
    publish(book.monitor)
    before = files(lake)
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{book.folder / 'staging.db'}")
    book.calibrate(300)
    book.days(0, 1, 20)
    with pytest.raises(ReliaxError, match="does not hold it"):
        publish(book.monitor)
    assert files(lake) == before


def test_tables_and_packs_go_to_a_bucket(book, lake, store, monkeypatch):  # noqa: F811
    monkeypatch.chdir(book.folder)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    rows = book.days(0, 2, 20)
    done = run_cli("publish", book.file, "--to", "s3://loans/lake", "--with-inputs")
    assert (done.returncode, done.stderr) == (0, "")
    interventions.void(book.monitor, 2, "data-lead", "a bad export")
    erase(book.monitor, [rows[0]["id"]], "privacy-officer", "asked")
    publish(book.monitor, "s3://loans/lake", with_inputs=True)
    assert_in_step("s3://loans/lake")
    assert len(read("s3://loans/lake", "inputs_cards")) == 19
    store.invalidate_cache()
    assert len(store.glob("loans/lake/inputs_cards/monitor=cards/*.parquet")) == 1

    assert export(book.monitor, day(0), day(1), "s3://loans/q2").records == 40
    assert verify_pack("s3://loans/q2").intact
    again = run_cli("export", book.file, "--date", day(0), "--out", "s3://loans/q2")
    assert "s3://loans/q2 already exists" in again.stderr
    assert not (book.folder / "s3:").exists()

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-key")
    with pytest.raises(ReliaxError, match=r"cannot use s3://loans/lake/audit_log \(403 Forbidden\)"):
        publish(book.monitor, "s3://loans/lake")
