"""Every feed in a real S3 server."""

import os
import subprocess
from urllib.request import urlopen

import pyarrow as pa
import pytest
import s3fs
from deltalake import DeltaTable, write_deltalake

from reliax.errors import FeedUnavailable
from reliax.feeds.sources import list_sources
from reliax.onboarding.check import check_monitor
from reliax.outcomes.loading import load_outcomes
from reliax.recalibration.calibrate import calibrate
from tests.lender import day, run_cli, scalar, write_csv
from tests.production.faults import assert_intact, state
from tests.production.servers import free_port, program, wait_for

USER, PASSWORD = "reader", "s3cret-key"


def answers(url):
    try:
        with urlopen(url, timeout=5):
            return True
    except OSError:
        return False


@pytest.fixture
def store(tmp_path_factory, monkeypatch):
    folder, address = tmp_path_factory.mktemp("store"), f"127.0.0.1:{free_port()}"
    settings = {"ROOT_USER": USER, "ROOT_PASSWORD": PASSWORD, "BROWSER": "off", "UPDATE": "off"}
    environment = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    command = [program("minio"), "server", "--quiet", "--address", address, "--certs-dir", "certs", "data"]
    for name, value in {
        "ENDPOINT_URL": f"http://{address}",
        "ACCESS_KEY_ID": USER,
        "SECRET_ACCESS_KEY": PASSWORD,
        "REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            wait_for(lambda: answers(f"http://{address}/minio/health/cluster"))
            s3fs.S3FileSystem.clear_instance_cache()
            bucket = s3fs.S3FileSystem()
            bucket.mkdir("loans")
            yield bucket
        finally:
            server.kill()


def test_feeds_in_a_bucket_give_the_evidence_that_local_files_do(lender, elsewhere, store):
    with elsewhere():
        lender.begin()
        lender.score(day(0), day(1))
        local = state()
    labels = [{"id": row["id"], "days": 90, "bad": row["bad"]} for row in lender.days[0][:50]]
    write_csv(lender.folder / "outcomes" / "september.csv", labels)
    files = lender.folder.rglob("*.csv")
    store.pipe({f"loans/{file.relative_to(lender.folder)}": file.read_bytes() for file in files})
    lender.configure(
        decisions={"path": "s3://loans/decisions"}, outcomes={"path": "s3://loans/outcomes/*.csv"}
    )

    calibrate(lender.monitor, "s3://loans/calibration.csv")
    lender.score(day(0), day(1))
    assert_intact(lender, local)
    assert lender.score(day(1)).sealed.rows_read == 0
    assert [load_outcomes(lender.monitor, day(100)).counts.rows_read for _ in range(2)] == [50, 0]
    assert check_monitor(lender.monitor)["outcomes"].state == "ok"


def test_listing_a_long_history_asks_nothing_about_each_file(lender, store, monkeypatch):
    store.pipe({f"loans/decisions/{day(offset)}.csv": b"id\n" for offset in range(50)})
    lender.configure(decisions={"path": "s3://loans/decisions/*.csv"})
    requests, send = [], s3fs.S3FileSystem._call_s3

    async def counted(self, method, *arguments, **options):
        requests.append(method)
        return await send(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    assert len(list_sources(lender.monitor, lender.monitor.decisions)) == 50
    assert len(requests) < 5


def test_a_wrong_key_is_one_message_without_it(lender, store):
    environment = os.environ | {"AWS_SECRET_ACCESS_KEY": "wr0ng-key"}
    result = run_cli("calibrate", lender.file, "--data", "s3://loans/past.csv", env=environment)
    assert result.returncode == 1
    assert result.stderr == "Error: s3://loans/past.csv cannot be read: PermissionError\n"


def test_a_delta_table_in_a_bucket_is_scored_without_its_deleted_rows(lender, store):
    options, rows = {"allow_http": "true"}, lender.applicants(30, day(0))
    write_deltalake(
        "s3://loans/table", pa.Table.from_pylist(rows), partition_by=["product"], storage_options=options
    )
    DeltaTable("s3://loans/table", storage_options=options).delete(f"id = '{rows[0]['id']}'")
    lender.configure(decisions={"path": "s3://loans/table"})
    lender.begin()
    lender.score(day(0))
    assert scalar("SELECT count(*) FROM evidence") == 29


def test_a_mistyped_bucket_is_an_error_and_an_empty_prefix_is_not(lender, store):
    lender.configure(decisions={"path": "s3://loans/later/*.csv"})
    assert list_sources(lender.monitor, lender.monitor.decisions) == []
    for path in ("s3://lones/decisions/*.csv", "s3://lones/decisions"):
        lender.configure(decisions={"path": path})
        with pytest.raises(FeedUnavailable, match="no folder lones"):
            list_sources(lender.monitor, lender.monitor.decisions)
