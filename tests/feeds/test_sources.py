import gzip
import shutil
import uuid
from datetime import date

import fsspec
import pandas as pd
import pytest

from reliax.config import load_monitor
from reliax.errors import FeedError, FeedUnavailable
from reliax.feeds.days import decision_days
from reliax.feeds.decisions import read_decisions
from reliax.feeds.sources import StillWriting, file_source, list_sources

DAY = "id,at,pd,income,product\n1,2025-03-04,0.25,1200,card\n"
PARQUET = pd.DataFrame({"id": [1], "at": "2025-03-04", "pd": 0.25, "income": 1, "product": "a"}).to_parquet()
CUT_SHORT = {
    "a.csv": b"",
    "b.csv": (DAY + "2,2025-03-04,0.25,1200,café").encode()[:-1],
    "c.csv": (DAY + '2,2025-03-04,0.25,1200,"ca').encode(),
    "a.parquet": PARQUET[:-20],
    "a.csv.gz": gzip.compress(DAY.encode())[:-12],
}


def names(monitor):
    return [source.name for source in list_sources(monitor, monitor.decisions)]


def test_no_file_yet_is_no_error_unless_it_was_named(lender):
    (lender.folder / "decisions").mkdir()
    for path in ("decisions", "decisions/*.csv", "decisions/day=*/*", "decisions/today.csv"):
        assert names(lender.monitor(path=path)) == []
    with pytest.raises(FeedError, match=r"absent\.csv does not exist"):
        file_source(lender.folder / "absent.csv")


@pytest.mark.parametrize("path", ["decisons", "decisons/*.csv", "decisons/a.csv", "memory://decisons/*"])
def test_a_folder_that_is_not_there_is_an_error(lender, path):
    with pytest.raises(FeedUnavailable, match=r"there is no folder .*decisons$"):
        names(lender.monitor(path=path))


@pytest.mark.parametrize("path", ["decisions/*", "decisions", "./decisions/**/*"])
def test_files_are_listed_in_order_without_locks_and_temporary_ones(lender, path):
    for name in (
        "b.csv",
        "a.csv",
        ".~lock.a.csv#",
        "~$a.csv",
        "a.csv~",
        "c.csv.part",
        "_SUCCESS",
        "_temporary/d.csv",
    ):
        lender.file(DAY, f"decisions/{name}")
    assert names(lender.monitor(path=path)) == ["decisions/a.csv", "decisions/b.csv"]


def test_names_do_not_depend_on_where_the_monitor_is(lender, tmp_path_factory):
    lender.file(DAY, "decisions/a.csv")
    lender.monitor()
    moved = shutil.copytree(lender.folder, tmp_path_factory.mktemp("other") / "copy [2]")
    assert names(load_monitor(moved / "monitor.yaml")) == ["decisions/a.csv"]


def test_the_version_changes_with_the_file(lender):
    first = file_source(lender.file(DAY))
    assert file_source(lender.file(DAY)) == first
    assert file_source(lender.file(DAY.replace("1200", "1300"), fresh=True)).version != first.version


def test_a_store_is_read_through_fsspec(lender):
    folder = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe(
        {f"{folder}/a.csv.gz": gzip.compress(DAY.encode()), f"{folder}/b.parquet": PARQUET}
    )
    monitor = lender.monitor(path=f"{folder}/*")
    sources = list_sources(monitor, monitor.decisions)
    assert [lender.rows(monitor, source)["score"].to_pylist() for source in sources] == [[0.25], [0.25]]


def test_files_in_an_archive_are_read_through_fsspec(lender):
    archive = shutil.make_archive(lender.folder / "days", "zip", lender.file(DAY, "decisions/a.csv").parent)
    monitor = lender.monitor(path=f"zip://*.csv::{archive}")
    [source] = list_sources(monitor, monitor.decisions)
    assert decision_days(monitor, source).rows == {date(2025, 3, 4): 1}


@pytest.mark.parametrize(
    "path",
    [
        "nowhere://reader:s3cret@store/*.csv",
        "nowhere://a:s3/cret@b/c.csv?sig=s3cret",
        "nowhere://a:s3@cr/e@cret@b/c",
    ],
)
def test_credentials_in_an_address_reach_no_message(lender, path):
    with pytest.raises(FeedError, match="nowhere://") as refusal:
        names(lender.monitor(path=path))
    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize("name", CUT_SHORT)
def test_a_file_that_is_cut_short_is_awaited_while_fresh_and_damaged_later(lender, name):
    with pytest.raises(StillWriting):
        decision_days(lender.monitor(), file_source(lender.file(CUT_SHORT[name], name, fresh=True)))
    with pytest.raises(FeedError, match="cut short or damaged"):
        lender.read(CUT_SHORT[name], name)


def test_an_unfinished_last_line_is_awaited_while_fresh_and_quarantined_later(lender):
    with pytest.raises(StillWriting):
        decision_days(lender.monitor(), file_source(lender.file(DAY + "2,2025-03-04,0.", fresh=True)))
    assert lender.read(DAY + "2,2025-03-04,0.")["problem"].is_valid().to_pylist() == [False, True]


def test_a_fresh_file_with_no_last_newline_is_read_only_if_it_stays_as_it_is(lender, monkeypatch):
    monitor, source = lender.monitor(), file_source(lender.file(DAY[:-3], fresh=True))
    monkeypatch.setattr("reliax.feeds.files.time.sleep", lambda seconds: None)
    assert len(lender.rows(monitor, source)) == 1
    monkeypatch.setattr("reliax.feeds.files.time.sleep", lambda seconds: lender.file(DAY, fresh=True))
    with pytest.raises(StillWriting):
        lender.rows(monitor, source)


def test_a_file_that_grows_while_it_is_read_is_awaited(lender, small_chunks):
    path = lender.file(DAY + "2,2025-03-04,0.25,1200,card\n" * 300)
    chunks = read_decisions(lender.monitor(), file_source(path))
    next(chunks)
    with path.open("a") as file:
        file.write("3,2025-03-04,0.25,1200,card\n")
    with pytest.raises(StillWriting):
        list(chunks)
