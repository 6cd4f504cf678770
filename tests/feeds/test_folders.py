"""Hive's partitioned folders, and Delta tables."""

import json
import struct
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from deltalake import DeltaTable, write_deltalake

from reliax.errors import FeedError
from reliax.feeds.days import decision_days
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import file_source, list_sources

ROWS = pa.table(
    {
        "id": ["a", "b", "c", "d"],
        "at": [date(2025, 3, 4)] * 3 + [date(2025, 3, 5)],
        "pd": [0.1, 0.2, 0.3, 0.4],
        "income": [1.0, 2.0, None, 4.0],
        "product": ["car / van", "car / van", "007", None],
    }
)
COLUMNS = ["decision_id", "day", "score", "field:income", "field:product"]


def read(lender, path="decisions"):
    monitor = lender.monitor(path=path)
    sources = list_sources(monitor, monitor.decisions)
    rows = pa.concat_tables(lender.rows(monitor, source) for source in sources)
    assert rows["problem"].null_count == len(rows)
    assert sum(sum(decision_days(monitor, source).rows.values()) for source in sources) == len(rows)
    return rows.select(COLUMNS).rename_columns(ROWS.column_names).sort_by("id")


def calibration(lender):
    rows = read_calibration(lender.monitor(), file_source(lender.folder / "decisions"))
    return rows.select(COLUMNS).rename_columns(ROWS.column_names).sort_by("id")


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_hives_folder_names_are_columns(lender, kind):
    ds.write_dataset(
        ROWS,
        lender.folder / "decisions",
        format=kind,
        partitioning=["at", "product"],
        partitioning_flavor="hive",
    )
    assert read(lender) == read(lender, f"decisions/*/*/*.{kind}") == calibration(lender) == ROWS


def test_a_files_own_column_wins_over_its_folders_name(lender):
    lender.file(ROWS.to_pandas().to_parquet(), "decisions/AT=2020-01-01/a.parquet")
    assert read(lender) == ROWS


@pytest.mark.parametrize("partitions", [None, ["at", "product"]])
def test_a_delta_table_gives_its_current_rows_and_no_others(lender, partitions):
    folder = lender.folder / "decisions"
    stale = pa.concat_tables([ROWS, ROWS[:1].set_column(0, "id", [["gone"]])])
    write_deltalake(folder, stale.set_column(2, "pd", [[0.9, 0.2, 0.3, 0.4, 0.5]]), partition_by=partitions)
    DeltaTable(folder).delete("id = 'gone'")
    DeltaTable(folder).update({"pd": "0.1"}, predicate="id = 'a'")
    assert read(lender) == read(lender, f"file://{folder}") == calibration(lender) == ROWS


def test_an_append_to_a_delta_table_leaves_the_earlier_sources_as_they_were(lender):
    monitor, folder = lender.monitor(path="decisions"), lender.folder / "decisions"
    write_deltalake(folder, ROWS[2:3].drop_columns("income"))
    before = list_sources(monitor, monitor.decisions)
    write_deltalake(folder, ROWS.take([0, 1, 3]), mode="append", schema_mode="merge")
    assert set(before) < set(list_sources(monitor, monitor.decisions))
    assert read(lender) == ROWS


def test_a_delta_tables_columns_go_by_their_mapped_names(lender):
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake(lender.folder / "decisions", ROWS, partition_by=["product"], configuration=mapped)
    assert read(lender) == ROWS


def test_a_delta_tables_times_keep_their_instant_as_partitions(lender):
    noon = datetime(2025, 3, 4, 12, tzinfo=UTC)
    write_deltalake(lender.folder / "decisions", ROWS.set_column(1, "at", [[noon] * 4]), partition_by=["at"])
    monitor = lender.monitor("Asia/Tokyo", path="decisions")
    [source] = list_sources(monitor, monitor.decisions)
    assert lender.rows(monitor, source)["decided_at"].to_pylist() == [noon] * 4


def test_rows_that_a_deletion_vector_hides_are_left_out(lender):
    folder = lender.folder / "decisions"
    write_deltalake(folder, ROWS, configuration={"delta.enableDeletionVectors": "true"})
    monitor = lender.monitor(path="decisions")
    before = list_sources(monitor, monitor.decisions)
    [log] = (folder / "_delta_log").glob("*.json")
    [added] = [action["add"] for action in map(json.loads, log.read_text().splitlines()) if "add" in action]
    # Rows 0 and 2, as the protocol stores them: a 64-bit Roaring bitmap, in Z85.
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 0, 2)
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(">9I", bitmap)
    inline = "".join(digits[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": len(bitmap), "cardinality": 2}
    actions = [
        {"remove": {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}},
        {"add": added | {"deletionVector": vector}},
    ]
    log.with_stem(f"{1:020}").write_text("\n".join(map(json.dumps, actions)))
    assert read(lender) == ROWS.take([1, 3])
    assert list_sources(monitor, monitor.decisions) != before


@pytest.mark.parametrize("path", ["decisions/*/*.parquet", "decisions/at=2025-03-04", "**/*.parquet", "."])
def test_a_pattern_that_reaches_into_a_delta_table_is_refused(lender, path):
    write_deltalake(lender.folder / "decisions", ROWS, partition_by=["at"])
    with pytest.raises(FeedError, match=r"Delta table; name just its folder, .*decisions$"):
        read(lender, path)
