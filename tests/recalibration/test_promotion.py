import json
from datetime import datetime, timedelta

import pytest

from reliax.errors import ReliaxError
from reliax.governance import conditions
from reliax.recalibration import promotion
from reliax.scoring import interventions
from tests.lender import day, query, run_cli, scalar
from tests.recalibration.book import leave_unanswered, stored_rows


@pytest.fixture
def first(book):
    return book.calibrate(500).bundle.id


def routes(on):
    return set(
        query("SELECT DISTINCT bundle_id, guarantee FROM evidence WHERE decision_date = :day", day=str(on))
    )


def test_approval_names_the_approver_and_the_figures_and_twice_changes_nothing(each_database, book, first):
    candidate = book.offer()
    promotion.approve(book.monitor, candidate, "risk-lead", "the gates passed")
    before = stored_rows()
    assert "already active" in promotion.approve(book.monitor, candidate, "risk-lead")
    assert stored_rows() == before
    assert (book.status().bundle, book.status().pending_bundle) == (candidate, None)
    ((actor, details),) = query(
        "SELECT actor, details FROM audit_log WHERE action = 'promote' AND subject = :b", b=candidate
    )
    figures = scalar("SELECT details FROM audit_log WHERE sequence = :n", n=json.loads(details)["proposal"])
    assert actor == "risk-lead" and all(gate["passed"] for gate in json.loads(figures)["gates"])
    kinds = query("SELECT kind FROM alerts WHERE topic LIKE 'candidate:%' ORDER BY alert_id")
    assert kinds == [("raised",), ("recovered",)]


@pytest.mark.parametrize("withdraw", [promotion.reject, leave_unanswered])
def test_a_rejected_or_lapsed_candidate_is_never_promoted(book, first, withdraw):
    candidate = book.offer()
    withdraw(book.monitor, candidate, "risk-lead")
    before = stored_rows()
    assert "no longer waiting" in promotion.reject(book.monitor, candidate, "risk-lead")
    with pytest.raises(ReliaxError, match="none is waiting"):
        promotion.approve(book.monitor, candidate, "risk-lead")
    with pytest.raises(ReliaxError, match="neither active nor an earlier bundle"):
        promotion.rollback(book.monitor, candidate, "risk-lead")
    assert stored_rows() == before and book.status().bundle == first


def test_a_candidate_that_failed_cannot_be_approved(book, first):
    book.recalibrate(rows=book.period(-40) + book.period(count=1_000, odds=4))
    with pytest.raises(ReliaxError, match="not a candidate"):
        promotion.approve(
            book.monitor, scalar("SELECT subject FROM audit_log WHERE action = 'refuse'"), "risk-lead"
        )


def test_an_unanswered_candidate_goes_stale_by_the_clock(book, first, monkeypatch):
    candidate = book.offer()

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(15)

    monkeypatch.setattr(conditions, "datetime", Later)
    with pytest.raises(ReliaxError, match="waited more than 14 days"):
        promotion.approve(book.monitor, candidate, "risk-lead")
    assert "lapsed" in book.recalibrate().message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda book: book.configure(policy={"coverage": 0.99}), "the policy has changed"),
        (lambda book: interventions.void(book.monitor, 1, "data-lead", "a bad export"), "a batch was voided"),
        (lambda book: book.live(day(101), 500, shift=2), f"before the change of {day(101)}"),
    ],
)
def test_a_candidate_goes_stale_when_its_figures_no_longer_hold(book, first, change, words):
    book.lend(0, 1, 2)
    candidate = book.recalibrate().candidate
    change(book)
    with pytest.raises(ReliaxError, match=words):
        promotion.approve(book.monitor, candidate, "risk-lead")
    assert book.status().bundle == first


def test_a_rollback_makes_the_waiting_candidate_stale(book, first):
    promotion.approve(book.monitor, book.offer(), "risk-lead")
    candidate = book.offer(prefix="n")
    promotion.rollback(book.monitor, None, "risk-lead")
    with pytest.raises(ReliaxError, match="no longer active"):
        promotion.approve(book.monitor, candidate, "risk-lead")


def test_a_suspension_latches_through_a_rollback(each_database, book, first):
    book.live(day(0), 500, shift=2)
    second = book.offer(shift=2)
    promotion.approve(book.monitor, second, "risk-lead")
    book.live(day(1), 100, shift=2)
    assert "still suspended" in promotion.rollback(book.monitor, None, "risk-lead")
    book.live(day(2), 100)
    interventions.clear_alarm(book.monitor, None, "risk-lead", "the campaign is over")
    book.live(day(3), 100)
    expected = [(first, "suspended"), (second, "active"), (first, "suspended"), (first, "active")]
    assert [routes(day(offset)) for offset in range(4)] == [{pair} for pair in expected]


def test_a_rollback_twice_goes_back_once_and_a_named_bundle_goes_further(book, first):
    with pytest.raises(ReliaxError, match="none to go back to"):
        promotion.rollback(book.monitor, None, "risk-lead")
    second = book.offer()
    promotion.approve(book.monitor, second, "risk-lead")
    third = book.offer(prefix="n")
    promotion.approve(book.monitor, third, "risk-lead")
    for _ in range(2):
        promotion.rollback(book.monitor, None, "risk-lead")
    assert book.status().bundle == second
    with pytest.raises(ReliaxError, match="not a candidate"):
        promotion.approve(book.monitor, third, "risk-lead")
    promotion.rollback(book.monitor, first, "risk-lead")
    assert book.status().bundle == first


def test_rolling_back_a_new_version_leaves_the_old_one_alone(book):
    book.configure(decisions={"model_version": "version"})
    old = book.calibrate(500).bundle.id
    promotion.approve(book.monitor, book.offer(version="v2"), "risk-lead")
    assert "v2 has no bundle" in promotion.rollback(book.monitor, None, "risk-lead")
    assert [bundle.bundle for bundle in book.status().bundles] == [old]


def test_the_commands_approve_and_roll_back(book, first):
    candidate = book.offer()
    mistyped = run_cli("approve", book.file, "nonsense", "--by", "risk-lead")
    assert mistyped.returncode == 1 and candidate in mistyped.stderr and "Traceback" not in mistyped.stderr
    assert run_cli("approve", book.file, candidate, "--by", "risk-lead").returncode == 0
    assert book.status().bundle == candidate
    assert run_cli("rollback", book.file, "--by", "risk-lead").returncode == 0
    assert book.status().bundle == first


def test_whoever_the_monitor_file_names_now_may_answer_and_nobody_else(book, first):
    book.configure(schedule={"approvers": ["leaver"]})
    candidate = book.offer()
    book.configure(schedule={"approvers": ["joiner"]})
    for answer in (promotion.approve, promotion.reject):
        with pytest.raises(ReliaxError, match=r"'leaver' may not answer.*names joiner"):
            answer(book.monitor, candidate, "leaver")
    promotion.approve(book.monitor, candidate, "A display name", user="joiner")
    assert book.status().bundle == candidate


def test_other_data_is_never_answered_with_the_candidate_that_already_waits(book, first):
    rows = book.period()
    candidate = book.recalibrate(rows=rows).candidate
    again = book.recalibrate(rows=rows)
    assert (again.candidate, again.proposed) == (candidate, False)
    assert "from offered.csv" in again.message
    with pytest.raises(ReliaxError, match=f"no candidate was made.*reject .* {candidate}"):
        book.recalibrate(rows=book.period())


def test_a_scheduled_run_does_not_lapse_a_candidate_before_the_time_that_was_announced(book, first):
    candidate = book.offer()
    assert promotion.lapse_if_stale(book.monitor, book.monitor.today() - timedelta(1)) is None
    assert book.status().pending_bundle == candidate


@pytest.mark.parametrize("act", [promotion.approve, promotion.rollback, interventions.void])
def test_a_decision_made_in_the_wrong_folder_starts_no_warehouse(book, tmp_path, act):
    with pytest.raises(ReliaxError, match="there is no warehouse"):
        act(book.monitor, 1, "risk-lead", "a reason")
    assert not (tmp_path / "warehouse.db").exists()
