import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reliax.audit.erasure import erase
from reliax.audit.verify import verify
from reliax.errors import ReliaxError
from reliax.evidence import calibration_rows
from reliax.methods.reweighting import thinned
from reliax.outcomes.check import check_outcomes
from reliax.recalibration import promotion
from reliax.recalibration.propose import recalibrate
from reliax.scoring import interventions
from reliax.warehouse.database import writing
from tests.drift.test_investigate import Bureau, somewhat_riskier
from tests.lender import day, query, run_cli
from tests.recalibration.book import Book


class Campaign(Book):
    """From day 0 only the riskier third of the usual applicants come."""

    def campaign(self, *offsets, count=1_100, odds=1.0):
        rows = []
        for offset in offsets:
            today = [row for row in self.applicants(4 * count, day(offset), odds) if row["pd"] > 0.19][:count]
            self.send(today)
            self.score(day(offset))
            rows += today
        return rows


@pytest.fixture
def book(tmp_path):
    book = Campaign(tmp_path)
    book.first = book.calibrate(5_000).bundle.id
    return book


def test_known_applicants_get_a_way_back_and_mature_outcomes_then_replace_it(each_database, book):
    rows = book.campaign(0, 1)
    assert book.status().guarantee == "suspended"
    assert "3,000 over 3 are needed" in book.recalibrate(day(1)).message

    rows += book.campaign(2)
    result = book.recalibrate(day(2))
    assert result.proposed and "It is provisional" in result.message
    promotion.approve(book.monitor, result.candidate, "risk-lead")
    assert book.status().guarantee == "provisional"

    later = book.campaign(3, 4)
    records = query(
        "SELECT route, guarantee, prediction_set FROM evidence WHERE batch > 3 ORDER BY decision_id"
    )
    assert {guarantee for _, guarantee, _ in records} - {"none"} == {"provisional"}
    assert np.mean([route == "BLOCK" for route, _, _ in records]) < 0.05
    held = [
        kept in ("both", ("repay", "default")[row["bad"]])
        for row, (*_, kept) in zip(later, records, strict=True)
    ]
    assert np.mean(held) > 0.935
    assert verify(book.monitor, replay=True).findings == []

    book.deliver(rows + later)
    promotion.approve(book.monitor, book.recalibrate(day(100)).candidate, "risk-lead")
    assert book.status().guarantee == "active"


@pytest.mark.parametrize("from_a_file", [False, True])
def test_a_full_candidate_takes_the_place_of_a_waiting_provisional_one(book, from_a_file):
    book.configure(schedule={"approval_days": 200})
    rows = book.campaign(0, 1, 2)
    waiting = book.recalibrate(day(2))
    assert "it lapses after 200 days" in waiting.message
    again = book.recalibrate(day(3))
    assert (again.candidate, again.proposed) == (waiting.candidate, False)

    book.deliver(rows)
    full = book.recalibrate(day(100), rows if from_a_file else None)
    assert full.proposed and "It is provisional" not in full.message
    assert book.status().pending_bundle == full.candidate != waiting.candidate
    assert query("SELECT subject FROM audit_log WHERE action = 'lapse'") == [(waiting.candidate,)]


def test_erased_calibration_rows_give_a_plain_refusal(book):
    book.campaign(0, 1, 2)
    erase(book.monitor, book.bundle(book.first).labelled.decision_ids[:1], "dpo", "asked")
    with writing(book.monitor.name) as connection:
        calibration_rows.expire(connection, book.monitor.name, book.first)
    assert "have been erased, so they cannot be weighted" in book.recalibrate(day(2)).message


def test_a_loss_of_coverage_that_blocks_nobody_has_the_same_way_back(tmp_path):
    book = Bureau(tmp_path, good_odds=4.6)
    book.days(0, 9, somewhat_riskier)
    assert book.status().guarantee == "none"
    result = recalibrate(book.monitor, day(9))
    assert "Records claim no guarantee now" in result.message
    promotion.approve(book.monitor, result.candidate, "risk-lead")
    book.days(10, 19, somewhat_riskier)
    assert book.status().guarantee == "provisional"


def test_early_outcomes_that_contradict_its_assumption_bring_a_wider_one(book):
    book.deliver(book.calibration, horizon=30)
    rows = book.campaign(0, 1, 2)
    promotion.approve(book.monitor, book.recalibrate(day(2)).candidate, "risk-lead")
    rows += book.campaign(3, 4, 5)
    worse = book.campaign(20, 21, 22, odds=2)
    book.deliver(rows + worse, horizon=30)
    check_outcomes(book.monitor, day(55))
    assert book.status().guarantee == "provisional"

    result = book.recalibrate(day(55))
    [factor] = [gate.figures["factor"] for gate in result.gates if gate.name == "early outcomes"]
    assert 2 < factor < 2.6
    promotion.approve(book.monitor, result.candidate, "risk-lead")
    # The first outcomes to mature are from before that change, and must not undo it.
    book.deliver(rows)
    assert f"0 mature outcomes since the change began on {day(20)}" in book.recalibrate(day(100)).message


def test_worse_repayment_alone_brings_one_before_any_outcome_matures(book):
    book.deliver(book.calibration, horizon=30)
    rows = []
    for offset in (0, 1, 2):
        rows += (today := book.applicants(1_100, day(offset), 2))
        book.send(today)
        book.score(day(offset))
    assert book.recalibrate(day(2)).candidate is None
    book.deliver(rows, horizon=30)
    check_outcomes(book.monitor, day(35))
    assert book.status().guarantee == "active"

    result = book.recalibrate(day(35))
    [factor] = [gate.figures["factor"] for gate in result.gates if gate.name == "early outcomes"]
    assert 2 < factor < 2.6
    promotion.approve(book.monitor, result.candidate, "risk-lead")
    assert book.status().guarantee == "provisional"


def test_a_rejection_holds_for_a_week_and_a_rollback_brings_the_suspension_back(book):
    book.campaign(0, 1, 2)
    promotion.reject(book.monitor, book.recalibrate(day(2)).candidate, "risk-lead")
    book.campaign(3, count=200)
    assert "rejected under 7 days ago" in book.recalibrate(day(3)).message
    promotion.approve(book.monitor, book.recalibrate(day(9)).candidate, "risk-lead")
    promotion.rollback(book.monitor, None, "risk-lead")
    assert (book.status().bundle, book.status().guarantee) == (book.first, "suspended")


def test_it_cannot_be_approved_after_a_breach_that_it_knows_nothing_of(book):
    book.campaign(0, 1, 2)
    candidate = book.recalibrate(day(2)).candidate
    book.breach(day(0))
    with pytest.raises(ReliaxError, match="suspended again"):
        promotion.approve(book.monitor, candidate, "risk-lead")
    assert "Repayment has changed. Early outcomes must" in book.recalibrate(day(2)).message


def test_it_is_not_approved_once_the_alarm_is_cleared(book):
    book.campaign(0, 1, 2)
    candidate = book.recalibrate(day(2)).candidate
    interventions.clear_alarm(book.monitor, None, "risk-lead", "the campaign is over")
    with pytest.raises(ReliaxError, match="is over"):
        promotion.approve(book.monitor, candidate, "risk-lead")


def test_applicants_unlike_any_before_wait_for_early_outcomes(book):
    for offset in range(3):
        book.live(day(offset), 1_100, shift=2.5)
    result = book.recalibrate(day(2))
    assert result.candidate is None
    assert "unlike the calibration's" in result.message or "fault of the feed" in result.message


def test_a_feed_fault_gets_none_unless_an_approver_says_that_it_is_real(book):
    book.configure(schedule={"approvers": ["risk-lead"]})
    for offset in range(3):
        rows = [row for row in book.applicants(4_400, day(offset)) if row["pd"] > 0.19][:1_100]
        book.send([row | {"product": "card"} for row in rows])
        book.score(day(offset))
        refused = book.recalibrate(day(offset))
    assert refused.candidate is None and "--change-is-real --by NAME" in refused.message
    # Too few decisions on the first two days, and then the fault.
    assert len(query("SELECT 1 FROM alerts WHERE topic LIKE 'gate:%'")) == 2
    with pytest.raises(ReliaxError, match="may not answer"):
        recalibrate(book.monitor, day(2), vouched_by="someone")
    said = run_cli("recalibrate", book.file, "--date", day(2), "--change-is-real", "--by", "risk-lead").stdout
    assert "risk-lead states that the change is real" in " ".join(said.split())
    assert book.status().pending_bundle


@given(st.integers(0, 1_000), st.floats(1, 4))
def test_the_sample_has_the_default_rate_that_the_weights_and_the_factor_give(seed, factor):
    random = np.random.default_rng(seed)
    risks = random.beta(1, 20, 20_000)
    labels, weights = (random.random(20_000) < risks).astype(int), np.where(risks > 0.04, 3.0, 1.0)
    wanted = np.average(factor * risks / (1 + (factor - 1) * risks), weights=weights)
    assert labels[thinned(weights, risks, labels, factor)].mean() == pytest.approx(wanted, rel=0.15)
