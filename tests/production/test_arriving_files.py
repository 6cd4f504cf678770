"""A run that meets a file whose writer has stalled stores nothing that the whole file contradicts."""

import pytest

from reliax.audit.verify import verify
from tests.lender import day, query, run_cli, scalar
from tests.production.faults import assert_intact, state

CUTS = {
    "nothing yet": lambda text: 0,
    "in the header": lambda text: 7,
    "in a row": lambda text: text.index(",", text.index("\n", len(text) // 2)),
    "in the last row": lambda text: len(text) - 20,
}


@pytest.fixture
def file(lender):
    """The second day's, with a model's field as its last column."""
    columns = ("id", "at", "pd", "product", "age", "debt", "income")
    return lender.send([{name: row[name] for name in columns} for row in lender.days[1]])


def test_a_file_that_is_cut_anywhere_is_left_for_a_later_run(lender, elsewhere, file):
    with elsewhere():
        lender.begin()
        lender.score(day(0), day(1))
        clean = state()
    whole = file.read_bytes().decode()
    file.unlink()
    lender.begin()
    lender.score(day(0))
    for place, cut in CUTS.items():
        file.write_bytes(whole[: cut(whole)].encode())
        result = lender.score(day(1))
        assert (result.state, result.sealed.rows_read, result.faults) == ("no_data", 0, ()), place
        assert "is still being written" in result.waiting[0], place
    file.write_bytes(whole.encode())
    lender.score(day(1))
    assert_intact(lender, clean)


def test_a_file_that_is_cut_between_two_rows_is_taken_in_two_batches(lender, elsewhere, file):
    lines = file.read_bytes().splitlines(keepends=True)
    with elsewhere():
        lender.begin()
        for name, rows in (("first", lines[1:50]), ("second", lines[50:])):
            file.unlink(missing_ok=True)
            file.with_stem(name).write_bytes(b"".join([lines[0], *rows]))
            lender.score(day(1))
        clean = state()
    for name in ("first", "second"):
        file.with_stem(name).unlink()
    lender.begin()
    for written in (lines[:50], lines):
        file.write_bytes(b"".join(written))
        lender.score(day(1))
    assert_intact(lender, clean)
    assert query("SELECT stored FROM batches ORDER BY batch") == [(48,), (71,)]


def test_a_feed_whose_writer_never_ends_with_a_newline_is_not_kept_waiting(lender):
    for file in (lender.folder / "decisions").iterdir():
        file.write_bytes(file.read_bytes().rstrip())
    lender.begin()
    lender.score(day(0), day(1))
    assert scalar("SELECT count(*) FROM evidence") == 2 * 119


@pytest.mark.parametrize("kept", ["", "0.0"])
def test_a_half_written_last_cell_does_not_stand_once_the_file_is_whole(lender, kept):
    rows = lender.days[1]
    rows[-1] |= {"pd": 0.093, "income": 0.093}
    last = "pd" if kept else "income"
    file = lender.send([{name: row[name] for name in sorted(row, key=last.__eq__)} for row in rows])
    whole = file.read_bytes()
    lender.begin()
    file.write_bytes(whole[: whole.rindex(b",") + 1] + kept.encode())
    assert lender.score(day(1)).sealed.stored == 119
    file.write_bytes(whole)
    for _ in range(2):
        lender.score(day(1))
        assert query("SELECT batch, count(*) FROM evidence GROUP BY 1") == [(2, 119)]
    assert scalar("SELECT score FROM evidence WHERE decision_id = :id", id=rows[-1]["id"]) == 0.093
    assert scalar("SELECT count(*) FROM alerts WHERE title LIKE '%last line%'") == 1
    assert verify(lender.monitor, replay=True).findings == []


def test_a_file_with_no_last_newline_may_grow_by_whole_rows(lender, file):
    lines = file.read_bytes().splitlines()
    lender.begin()
    for written in (lines[:50], lines):
        file.write_bytes(b"\r\n".join(written))
        lender.score(day(1))
    assert query("SELECT stored FROM current_batches ORDER BY batch") == [(48,), (71,)]


def test_a_run_that_waits_for_a_file_is_not_green(lender, file):
    lender.begin()
    file.write_bytes(file.read_bytes()[:-30])
    waited = run_cli("score", lender.file, "--date", day(1))
    assert waited.returncode == 1 and "still being written" in waited.stderr
