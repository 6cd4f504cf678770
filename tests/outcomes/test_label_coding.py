"""What labels mean is settled once, and the feed is held to it."""

import pytest

from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import file_source
from reliax.outcomes.calibration import with_outcomes
from reliax.outcomes.loading import load_outcomes
from tests.lender import CALIBRATION_DAY, day, query, scalar, write_csv
from tests.outcomes.book import Book


@pytest.fixture
def scored(tmp_path, each_database):
    book = Book(tmp_path, outcomes={"horizons": [90]})
    book.calibrate()
    rows = book.days(0, 2)
    book.good, book.bad = ([row["id"] for row in rows if row["bad"] == bad] for bad in (0, 1))
    return book


def send(book, name, ids, label):
    book.send_labels(name, [(decision, 90, label) for decision in ids])


def test_good_loans_coded_1_prove_no_breach_and_load_once_the_code_is_set(scored):
    send(scored, "good", scored.good, 1)
    result = scored.check(100)
    assert "`outcomes.bad_value`" in result.refused[0] and not result.suspended
    assert scalar("SELECT count(*) FROM outcomes") == 0
    send(scored, "bad", scored.bad, 2)
    scored.configure(outcomes={"bad_value": "2"})
    [check] = scored.check(100).horizons
    assert (check.default_rate, check.verdict) == (len(scored.bad) / 400, "held")


def test_a_few_1s_are_refused_beside_a_file_that_shows_a_2(scored):
    send(scored, "2025-09-01", scored.good[:100], 1)
    send(scored, "2025-09-02", scored.bad, 2)
    result = scored.check(100)
    assert (len(result.refused), result.new_outcomes) == (2, 0)


def test_a_stray_0_does_not_make_a_code_of_1_and_2_plain(scored):
    coded = [(name, 90, 1) for name in scored.good[1:]] + [(name, 90, 2) for name in scored.bad]
    scored.send_labels("all", [(scored.good[0], 90, 0), *coded])
    result = scored.check(100)
    assert "`outcomes.bad_value`" in result.refused[0] and not result.new_outcomes


def test_defaults_that_come_first_need_no_setting(scored):
    send(scored, "bad", scored.bad, 1)
    result = scored.check(100)
    assert (result.refused, result.new_outcomes) == ((), len(scored.bad))


def test_any_number_of_1s_load_where_a_later_file_shows_a_0(scored):
    send(scored, "2025-09-01", scored.good, 1)
    send(scored, "2025-09-02", scored.bad, 0)
    result = scored.check(100)
    assert (result.refused, result.new_outcomes) == ((), 400)


def test_the_feed_is_held_to_the_good_value_that_calibration_showed(tmp_path):
    book = Book(tmp_path, outcomes={"bad_value": ["Charged Off", "Default"]})
    words = ["Fully Paid"] * 8 + ["Charged Off", "Default"]
    rows = [row | {"bad": words[at % 10]} for at, row in enumerate(book.applicants(200, CALIBRATION_DAY))]
    source = file_source(write_csv(tmp_path / "past.csv", rows))
    past = with_outcomes(book.monitor, read_calibration(book.monitor, source), source, day(0))
    assert sum(past["label"].to_pylist()) == 40
    book.send_labels("sound", [("a", 90, "FULLY PAID"), ("b", 90, "Default")])
    book.send_labels("other", [("c", 90, "Written Off"), ("d", 90, "Written Off"), ("e", 90, "Default")])
    [refusal] = load_outcomes(book.monitor, day(100)).refused
    assert "other.csv" in refusal and "`outcomes.bad_value`" in refusal
    assert query("SELECT decision_id, label FROM outcomes ORDER BY 1") == [("a", 0), ("b", 1)]
