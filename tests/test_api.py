import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reliax
from reliax.api import RECORD
from reliax.bundle.fitting import fit_bundle
from reliax.errors import FeedError
from reliax.feeds.decisions import read_calibration
from reliax.feeds.one_row import RowParser
from reliax.feeds.sources import file_source
from reliax.governance import audit_log
from reliax.governance.bundles import store_bundle
from reliax.governance.events import Promote
from reliax.scoring.interventions import clear_alarm, void
from reliax.warehouse.database import writing
from tests.lender import CALIBRATION_DAY, Lender, day, query, scalar, write_csv

SETTINGS = {
    "decisions": {
        "decision": "decision",
        "segment": "region",
        "model_version": "version",
        "booked": "booked",
    },
    "features": {"special": {"age": [-9]}},
    "policy": {"mode": "gate", "per_group": "region", "queue_order": "criticality"},
}
STORED_ONLY = ["batch", "revision"]


@pytest.fixture
def lender(tmp_path):
    lender = Lender(tmp_path, **SETTINGS)
    lender.calibrate(600)
    return lender


def awkward(lender, on, count=60, **population):
    rows = lender.applicants(count, on, **population)
    changes = [
        {"debt": 1e9},
        {"pd": 1.5},
        {"age": -9},
        {"income": None},
        {"product": "boat"},
        {"product": None},
    ]
    changes += [{"version": "v2"}, {"region": "east"}, {"income": float("inf")}]
    for row, change in zip(rows, changes, strict=False):
        row |= change
    return rows


def as_rows(frame):
    return pa.Table.from_pandas(frame, RECORD, preserve_index=False).to_pylist()


def test_frames_give_the_same_evidence_as_the_same_batches_in_files(tmp_path, each_database):
    files = Lender(tmp_path / "files", **SETTINGS)
    frames = Lender(tmp_path / "frames", **SETTINGS, name="frames")
    files.calibrate(600)
    frames.calibrate(files.calibration)
    engine = reliax.Engine(frames.file)
    for offset, shift in enumerate([0, 3]):
        files.send(rows := awkward(files, day(offset), shift=shift))
        files.score(day(offset))
        frame = pd.DataFrame(rows).sample(frac=1, random_state=offset)
        preview, returned = engine.assess(frame), engine.score(frame)
        assert returned.index.equals(frame.index) and list(returned.decision_id) == list(frame.id)
        pd.testing.assert_frame_equal(preview.drop(columns=STORED_ONLY), returned.drop(columns=STORED_ONLY))
        pd.testing.assert_frame_equal(engine.score(frame, day(offset)), returned)
        assert list(returned.sort_index().query("route == 'QUARANTINE'").index) == [1, 8]

    stored = [query("SELECT * FROM evidence WHERE monitor = :m ORDER BY 2", m=m) for m in ("cards", "frames")]
    assert [row[1:] for row in stored[0]] == [row[1:] for row in stored[1]]
    assert {row.reason for row in stored[0]} >= {"settled", "unsettled", "no_bundle", "drift_alarm"}
    scored = returned.query("route != 'QUARANTINE'").sort_index()
    assert list(scored.reason) == [row.reason for row in stored[0] if row.batch == 2]
    assert (scalar("SELECT COUNT(*) FROM batches"), scalar("SELECT COUNT(*) FROM quarantine")) == (4, 8)


def test_one_decision_gets_the_record_that_it_gets_in_a_frame_and_nothing_is_written(lender):
    engine, rows = reliax.Engine(lender.file), awkward(lender, day(0))
    entries = scalar("SELECT COUNT(*) FROM audit_log")
    expected = as_rows(engine.assess(pd.DataFrame(rows)))
    # The second time round, every category is remembered.
    assert [engine.assess_one(row) for row in rows] == expected
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(engine.assess_one, rows)) == expected
    assert scalar("SELECT COUNT(*) FROM audit_log") == entries


def test_one_decision_honours_what_happened_since_the_last(each_database, lender):
    engine, [row] = reliax.Engine(lender.file), lender.applicants(1, day(1))
    first = engine.assess_one(row)
    assert first["guarantee"] == "active"
    lender.live(day(0), 100, shift=3)
    assert engine.assess_one(row)["reason"] == "drift_alarm"
    clear_alarm(lender.monitor, None, "risk-lead", "a known campaign")
    assert engine.assess_one(row) == first

    data = write_csv(lender.folder / "later.csv", lender.applicants(300, CALIBRATION_DAY))
    bundle = fit_bundle(lender.monitor, read_calibration(lender.monitor, file_source(data)), "v1")
    with writing("cards") as connection:
        store_bundle(connection, "cards", bundle)
        audit_log.append(connection, "cards", Promote(model_version="v1", replaces=None), bundle.id)
    if each_database == "postgresql":
        query(
            "SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    assert engine.assess_one(row)["bundle_id"] == bundle.id


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_engine_outlives_a_fork(tmp_path, each_database):
    lender = Lender(tmp_path)
    lender.calibrate(200)
    engine, [row] = reliax.Engine(lender.file), lender.applicants(1, day(0))
    before = engine.assess_one(row)
    if (child := os.fork()) == 0:
        try:
            os._exit(int(engine.assess_one(row) != before))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert engine.assess_one(row) == before


def test_a_frame_that_cannot_be_trusted_is_refused_whole(lender):
    engine, frame = reliax.Engine(lender.file), pd.DataFrame(lender.applicants(20, day(0)))
    for broken, message in [
        (frame.drop(columns="debt"), "no column 'debt'"),
        (frame.assign(income="lots"), "20 of its 20 rows"),
        (frame.assign(pd=frame.pd * 100), "percentages"),
    ]:
        with pytest.raises(FeedError, match=message):
            engine.score(broken)
    with pytest.raises(FeedError, match="after the day to score"):
        engine.score(frame, str(day(-1)))
    assert list(engine.score(frame[:0]).columns) == list(engine.assess(frame[:0]).columns) == RECORD.names
    assert scalar("SELECT COUNT(*) FROM batches") == 0

    engine.score(frame)
    changed = frame.assign(age=frame.age + 1)
    assert engine.score(changed[:1]).reason[0].startswith("conflict")
    void(lender.monitor, 1, "risk-lead", "wrong ages")
    with pytest.raises(FeedError, match="repeats voided batch 1"):
        engine.score(frame)
    assert set(engine.score(changed).revision) == {2}


NUMBERS = st.floats() | st.integers() | st.sampled_from([None, -1, True, "12", "x", np.float32(0.1), pd.NA])
TIMES = st.datetimes(datetime(2025, 3, 29), datetime(2025, 10, 27), timezones=st.sampled_from([None, UTC]))
TIMES |= st.sampled_from([datetime(2025, 3, 30, 1, 30), datetime(2025, 10, 26, 1, 30, fold=1), datetime.min])
CHANGES = {
    "id": st.integers() | st.text("0a.+ -e", max_size=5) | st.none(),
    "at": TIMES | TIMES.map(str) | TIMES.map(pd.Timestamp) | st.sampled_from([pd.NaT, "2025-02-30 10:00:00"]),
    "pd": st.floats(0, 1) | NUMBERS,
    "income": NUMBERS,
    "product": st.sampled_from(["card", " card", 1, 1.0, True, None, float("nan"), "-1", "\0", pd.NA]),
}


def test_the_quick_way_to_read_a_decision_agrees_with_the_table_parser(tmp_path):
    lender = Lender(tmp_path, timezone="Europe/London", decisions={"missing": ["-1", "NA"]})
    [usual] = lender.applicants(1, day(0))
    parser = RowParser(lender.monitor)

    @given(st.fixed_dictionaries({}, optional=CHANGES))
    @settings(max_examples=300)
    def agrees(changes):
        expected = parser._by_table(usual | changes)
        assert parser.parse(usual | changes).items() <= expected.items()

    agrees()


def test_importing_the_package_loads_nothing_heavy():
    code = "import reliax, sys; sys.exit(bool({'numpy', 'pydantic', 'sqlalchemy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
