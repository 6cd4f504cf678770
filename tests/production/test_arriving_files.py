"""A run that meets a file whose writer has stalled stores nothing that the whole file contradicts."""

import pytest

from tests.lender import day, query, scalar
from tests.production.faults import assert_intact, state

CUTS = {
    "nothing yet": lambda text: 0,
    "in the header": lambda text: 7,
    "in a row": lambda text: text.index(",", text.index("\n", len(text) // 2)),
    "in the last row": lambda text: len(text) - 20,
    "before the last number": lambda text: text.rindex(",") + 1,
    "in the last number": lambda text: text.rindex(",") + 3,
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
        assert "is still being written" in result.notes[0], place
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


def test_a_first_file_that_stops_in_its_last_number_waits_while_its_writer_has_it_open(lender, file):
    whole = file.read_bytes()
    for other in (lender.folder / "decisions").iterdir():
        other.unlink()
    lender.begin()
    with file.open("wb", buffering=0) as writer:
        writer.write(whole[:-5])
        assert "its writer seems to have it open" in lender.score(day(1)).notes[0]
        assert scalar("SELECT count(*) FROM evidence") == 0
        writer.write(whole[-5:])
        assert lender.score(day(1)).sealed.stored == 119
