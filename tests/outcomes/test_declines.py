"""A feed that gives the lender's decision, and does not say which loans were booked."""

import pytest

from tests.lender import CALIBRATION_DAY, day, query
from tests.outcomes.book import Book, said


@pytest.fixture
def deciding(tmp_path, each_database):
    book = Book(tmp_path, decisions={"decision": "decision"}, outcomes={"horizons": [90]})
    book.calibrate()
    return book


def approved(rows):
    return [row for row in rows if row["decision"] == "approve"]


def test_no_outcome_is_awaited_for_a_decline(deciding):
    loans = approved(deciding.days(0, 2))
    deciding.report(loans, "loans", [90])
    [check] = deciding.check(130).horizons
    assert check.due == check.arrived == len(loans) < 400
    assert (check.verdict, check.population) == ("held", "booked loans")
    assert not said("outcomes")


def test_the_outcomes_of_declines_count_once_they_come(deciding):
    rows = deciding.days(0, 2)
    deciding.report(approved(rows), "loans", [90])
    deciding.check(130)
    deciding.report(rows, "bureau", [90])
    [check] = deciding.check(131).horizons
    assert (check.due, check.arrived, check.population) == (400, 400, "all decisions")
    assert check.default_rate == sum(row["bad"] for row in rows) / 400


def test_approvals_with_no_outcome_are_still_overdue(deciding):
    loans = approved(deciding.days(0, 2))
    deciding.report(loans[50:], "loans", [90])
    [check] = deciding.check(130).horizons
    assert (check.due - check.arrived, check.verdict) == (50, "overdue")


def test_a_later_flag_books_a_loan(tmp_path):
    book = Book(tmp_path, decisions={"booked": "booked"}, outcomes={"horizons": [90]})
    book.calibrate(300)
    book.send(rows := [row | {"booked": 0} for row in book.applicants(50, day(0))])
    book.score(day(0))
    book.report(rows, "all", [90])
    assert book.check(90).horizons[0].due == 0
    book.send([row | {"booked": 1} for row in rows[:20]], "booked")
    book.score(day(3))
    assert book.check(90).horizons[0].arrived == 20


def test_an_overdue_horizon_that_is_never_reported_names_its_setting(tmp_path):
    book = Book(tmp_path)
    book.calibrate()
    book.report(book.days(0, 1), "last", [90])
    assert book.verdicts(100) == ["overdue", "overdue", "held"]
    [alert] = query("SELECT body FROM alerts WHERE title = 'Outcomes are overdue'")
    assert "outcomes.horizons" in str(alert.body)


@pytest.mark.parametrize(("odds", "verdict"), [(1, "held"), (3, "breach")])
def test_declines_with_no_outcome_do_not_dilute_a_breach(tmp_path, odds, verdict):
    def mostly_declined(rows):
        """On grounds other than the score, so the declines lie within the labelled range."""
        return [
            row | {"decision": "decline", "bad": ""} if at % 4 else row | {"decision": "approve"}
            for at, row in enumerate(rows)
        ]

    book = Book(tmp_path, decisions={"decision": "decision"}, outcomes={"horizons": [90]})
    book.calibrate(mostly_declined(book.applicants(6_000, CALIBRATION_DAY)))
    rows = mostly_declined(book.applicants(6_000, day(0), odds=odds))
    book.send(rows)
    book.score(day(0))
    book.report(approved(rows), "loans", [90])
    assert book.verdicts(100) == [verdict]
