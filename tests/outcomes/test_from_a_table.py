"""Outcomes in the lender's own database, which grows for years."""

import pytest

from reliax.onboarding.check import check_monitor
from reliax.outcomes.loading import load_outcomes
from tests.lender import day, query
from tests.outcomes.book import Book


@pytest.fixture
def book(tmp_path, database):
    database("CREATE TABLE loans (id text, days int, bad int, written timestamp)")
    feed = {"path": None, "table": "loans", "url_env": "LENDER_URL", "updated_at": "written", "late_days": 2}
    book = Book(tmp_path, outcomes=feed)

    def append(loan, label, offset):
        written = "null" if offset is None else f"'{day(offset)} 09:00:00'"
        database(f"INSERT INTO loans VALUES ('{loan}', 90, {label}, {written})")

    book.append = append
    return book


def load(book):
    return load_outcomes(book.monitor, day(100)).counts


def labels():
    return dict(query("SELECT decision_id, label FROM outcomes ORDER BY load_id"))


def test_a_run_reads_what_was_written_since_the_last_and_the_late_days(book):
    for offset in range(30):
        book.append(f"old{offset}", 0, offset)
    assert load(book).stored == 30
    book.append("late", 1, 27)
    book.append("after an outage", 1, 60)
    counts = load(book)
    assert (counts.rows_read, counts.stored) == (5, 2)
    assert load(book).rows_read == 1
    loads = query("SELECT * FROM outcome_loads")
    assert load(book).stored == 0 and query("SELECT * FROM outcome_loads") == loads


@pytest.mark.parametrize("updated_at", ["written", None])
def test_a_row_that_is_updated_in_place_restates(book, database, updated_at):
    book.configure(outcomes={"updated_at": updated_at})
    book.append("a", 0, 0)
    book.append("b", 0, 50)
    load(book)
    for offset, label, new in ((51, 0, 0), (60, 1, 1), (60, 0, 1), (90, 1, 1)):
        database(f"UPDATE loans SET bad = {label}, written = '{day(offset)}' WHERE id = 'a'")
        assert load(book).stored == new
        assert labels() == {"a": label, "b": 0}


@pytest.mark.parametrize("first_written", [0, None])
def test_of_an_outcomes_appended_rows_the_latest_counts_for_good(book, first_written):
    book.append("a", 1, first_written)
    book.append("b", 0, 0)
    load(book)
    book.append("a", 0, 1)
    book.append("c", 0, 2)
    book.append("c", 1, 1)
    for offset in (2, 20, 40):
        book.append(f"later{offset}", 0, offset)
        assert load(book).rejected == 0
        assert (labels()["a"], labels()["c"]) == (0, 0)
    book.append("undated", 1, None)
    assert load(book).stored == 1


def test_a_mistyped_year_does_not_hide_later_rows(book):
    book.append("a", 0, 0)
    book.append("mistyped", 0, 50_000)
    load(book)
    book.append("b", 1, 1)
    assert load(book).stored == 1


def test_new_settings_read_the_whole_table_again(book):
    book.append("a", 0, 0)
    book.append("b", 1, 50)
    load(book)
    book.configure(outcomes={"bad_value": "0", "good_value": "1"})
    assert load(book).stored == 2
    assert labels() == {"a": 1, "b": 0}


def test_check_says_when_every_run_would_read_the_whole_table(book):
    book.append("a", 0, 0)
    book.configure(outcomes={"updated_at": None})
    assert "`outcomes.updated_at`" in check_monitor(book.monitor)["outcomes"].text
