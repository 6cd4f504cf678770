import pytest

from reliax.recalibration import promotion
from tests.lender import day, scalar
from tests.recalibration.book import failed, leave_unanswered, stored_rows


@pytest.fixture
def candidate(book):
    book.calibrate()
    book.lend(0, 1, 2)
    return book.recalibrate().candidate


@pytest.mark.parametrize("answer", [promotion.approve, promotion.reject, leave_unanswered])
def test_the_next_candidate_needs_both_time_and_new_outcomes(book, candidate, answer):
    answer(book.monitor, candidate, "risk-lead")
    assert failed(book.recalibrate(day(190))) == ["outcomes"]
    book.lend(103, 104, 105)
    before = stored_rows()
    assert f"not due before {day(190)}" in book.recalibrate(day(189)).message
    assert stored_rows() == before
    assert book.recalibrate(day(195)).candidate not in (None, candidate)


def test_a_suspended_bundle_waits_only_a_week(book, candidate):
    promotion.reject(book.monitor, candidate, "risk-lead")
    book.lend(3, 4, 5)
    book.breach(began=day(0))
    assert not book.recalibrate(day(106)).proposed
    assert book.recalibrate(day(107)).proposed


def test_a_breach_of_the_replaced_bundle_hurries_a_successor_that_predates_it(book, candidate):
    replaced = book.status().bundle
    book.lend(3, 4, 5, odds=2)
    promotion.approve(book.monitor, candidate, "risk-lead")
    book.breach(began=day(3), name=replaced)
    assert book.recalibrate(day(107)).proposed


def test_a_candidate_lapses_by_the_runs_date(book, candidate):
    assert book.recalibrate(day(114)).candidate == candidate
    result = book.recalibrate(day(115))
    assert result.candidate is None and "lapsed" in result.message
    assert book.status().pending_bundle is None


def test_a_change_of_policy_sends_the_candidate_through_the_gate_again(book, candidate):
    book.configure(policy={"coverage": 0.9})
    result = book.recalibrate(day(101))
    assert result.proposed and "the policy has changed" in result.message
    assert next(gate for gate in result.gates if gate.name == "coverage").figures["target"] == 0.9


def test_a_failed_gate_is_not_retried_until_most_of_the_rows_are_new(book):
    book.configure(policy={"min_outcomes": 1_000})
    book.calibrate(100)
    # So small a reference proves no drift in either day, but the first day proves it in the second.
    book.lend(0, count=7_000, shift=-0.5)
    book.lend(1, count=3_000, shift=0.5)
    refused = book.recalibrate()
    assert failed(refused) == ["inputs"]
    before = stored_rows()
    assert before["bundles"] == 1
    assert scalar("SELECT reason FROM audit_log WHERE action = 'refuse'") in refused.message
    assert "drift test gives ALARM" in book.recalibrate(day(101)).message
    assert stored_rows() == before

    book.lend(2, count=1_000, shift=0.5)
    assert failed(book.recalibrate(day(130))) == ["new data"]
    book.lend(3, 4, count=1_000, shift=0.5)
    assert book.recalibrate(day(131)).proposed
