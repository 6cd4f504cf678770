import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from reliax.audit.erasure import erase
from reliax.audit.verify import verify
from reliax.outcomes.check import check_outcomes
from reliax.outcomes.tables import outcome_claims
from reliax.recalibration import cohorts, promotion
from reliax.scoring import interventions
from reliax.warehouse.database import writing
from tests.lender import Lender, day, query, run_cli, scalar
from tests.recalibration.book import MATURE, Book, failed, shown, stored_rows


class ChancyBook(Book):
    applicants = Lender.applicants


def coverage(rows):
    sets = dict(query("SELECT decision_id, prediction_set FROM evidence"))
    return np.mean([sets[row["id"]] in ("both", "default" if row["bad"] else "repay") for row in rows])


def fitted_days(book, result):
    return {name[:8] for name in book.bundle(result.candidate).labelled.decision_ids}


def stamps(*offsets):
    return {f"{day(offset):%Y%m%d}" for offset in offsets}


def test_after_the_odds_double_the_promoted_bundle_brings_coverage_back(tmp_path):
    book = ChancyBook(tmp_path)
    old = book.calibrate(4_000).bundle.id
    book.lend(0, 1, count=2_000)
    assert coverage(book.lend(2, 3, 4, count=2_000, odds=2)) < 0.93
    check_outcomes(book.monitor, MATURE)
    assert book.status().guarantee == "suspended"

    result = book.recalibrate()
    assert fitted_days(book, result) == stamps(2, 3, 4)
    assert book.status().bundle == old
    promotion.approve(book.monitor, result.candidate, "risk-lead")

    assert coverage(book.live(day(101), 6_000, odds=2)) == pytest.approx(0.95, abs=0.015)
    assert (book.status().guarantee, book.status().drift) == ("active", "OK")
    by_bundle = dict(query("SELECT bundle_id, count(*) FROM evidence WHERE guarantee = 'active' GROUP BY 1"))
    assert by_bundle == {old: 10_000, result.candidate: 6_000}
    assert verify(book.monitor, replay=True).findings == []


def test_a_change_in_the_odds_that_nothing_has_dated_is_found(book):
    book.calibrate()
    book.lend(0, 1, 2, count=1_000)
    book.lend(3, 4, 5, odds=2)
    assert fitted_days(book, book.recalibrate()) == stamps(3, 4, 5)


def test_no_candidate_is_fitted_on_the_cohorts_before_an_early_warning(book):
    book.calibrate(2_000)
    book.deliver(book.calibration, horizon=30)
    book.deliver(book.lend(0, 1, 2), horizon=30)
    book.deliver(book.live(day(60), 3_000, odds=1.6), horizon=30)
    check_outcomes(book.monitor, MATURE)
    assert book.status().guarantee == "active"
    assert f"0 mature outcomes since the change began on {day(60)}" in book.recalibrate().message

    # A later check dates the same change otherwise.
    check_outcomes(book.monitor, day(101))
    with writing(book.monitor.name) as connection:
        latest = outcome_claims.update().filter_by(check_date=day(101), verdict="warning")
        assert connection.execute(latest.values(began=day(70))).rowcount
    assert f"since the change began on {day(60)}" in book.recalibrate(day(101)).message


def test_a_candidate_is_proposed_once_with_its_figures(book, each_database):
    book.configure(decisions={"segment": "product"}, audit=["region"])
    old = book.calibrate().bundle.id
    book.lend(0, 1, 2)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(book.recalibrate, [MATURE, MATURE]))
    assert sorted(result.proposed for result in results) == [False, True]
    assert results[0].candidate == results[1].candidate == book.status().pending_bundle

    details = json.loads(scalar("SELECT details FROM audit_log WHERE action = 'propose'"))
    assert (details["replaces"], details["date"]) == (old, str(MATURE))
    gates = {gate["name"]: gate["figures"] for gate in details["gates"]}
    assert (gates["outcomes"]["count"], gates["coverage"]["rows"]) == (2_100, 630)
    assert len(gates["group coverage"]) == 5
    assert shown(results[0])["Applicants"] == ("1,000", "1,470")

    before = stored_rows()
    again = book.recalibrate(day(101))
    assert (again.candidate, again.proposed, again.gates) == (results[0].candidate, False, results[0].gates)
    assert stored_rows() == before
    assert scalar("SELECT count(*) FROM alerts WHERE topic LIKE 'candidate:%'") == 1


def test_the_approver_sees_the_review_share_that_scoring_gave(book):
    book.calibrate()
    book.lend(0, count=1_400)
    book.lend(1, count=600)
    share = scalar("SELECT avg(route <> 'ALLOW') FROM evidence WHERE decision_date = :day", day=str(day(1)))
    assert shown(book.recalibrate())["Review share, later rows"][0] == f"{share:.1%}"


def test_young_and_incomplete_cohorts_are_refused_without_piling_up(book, each_database):
    book.calibrate()
    rows = [row for offset in (0, 1, 2) for row in book.live(day(offset), 700)]
    book.deliver([row for row in rows if row["bad"]])
    assert failed(book.recalibrate(day(60))) == ["outcomes", "maturity"]
    before = stored_rows()
    for offset in (92, 93, 93):
        result = book.recalibrate(day(offset))
    assert failed(result) == ["outcomes", "completeness"]
    assert f"{sum(row['bad'] for row in rows)} of their 2,100 due outcomes" in result.message
    assert stored_rows() == before
    assert scalar("SELECT message FROM recalibration_refusals") == result.message

    book.deliver([row for row in rows if not row["bad"]])
    assert "Too few outcomes: 1,400" in book.recalibrate(day(91)).message
    assert book.recalibrate(day(92)).proposed


def test_outcomes_of_one_class_are_refused(book):
    book.calibrate()
    book.deliver([row | {"bad": 0} for row in book.live(day(0), 2_100)])
    result = book.recalibrate()
    assert failed(result) == ["both classes"] and "one class" in result.message


def test_voided_and_erased_decisions_are_not_fitted_on(book):
    book.calibrate()
    rows = book.lend(0, 1, 2, 3, count=720)
    interventions.void(book.monitor, day(1), "data-lead", "a bad export")
    erased = [row["id"] for row in rows[:50]]
    erase(book.monitor, erased, "privacy-lead", "on request")
    result = book.recalibrate()
    assert result.gates[0].figures == {"count": 2_110, "needed": 2_000, "earlier": 0, "erased": 50}
    assert fitted_days(book, result) == stamps(0, 2, 3)
    assert not set(erased) & set(book.bundle(result.candidate).labelled.decision_ids)


def test_after_an_alarm_only_decisions_since_the_change_count(book):
    book.calibrate()
    book.lend(0, count=2_100)
    book.lend(1, 2, shift=1.5)
    for offset in (100, 101):
        result = book.recalibrate(day(offset))
    assert f"1,400 mature outcomes since the change began on {day(1)}" in result.message
    assert scalar("SELECT count(*) FROM alerts WHERE topic LIKE 'gate:%'") == 1

    book.lend(3, shift=1.5)
    result = book.recalibrate(day(102))
    assert fitted_days(book, result) == stamps(1, 2, 3)
    assert next(label for label in shown(result) if label.startswith("Moved")).startswith("Moved: debt")
    promotion.approve(book.monitor, result.candidate, "risk-lead")
    book.live(day(103), 1_000, shift=1.5)
    assert (book.status().guarantee, book.status().drift) == ("active", "OK")


@pytest.mark.parametrize(("breach_began", "first_fitted"), [(0, 1), (2, 2)])
def test_after_an_alarm_and_a_breach_only_decisions_since_both_changes_count(
    book, breach_began, first_fitted
):
    book.calibrate()
    book.lend(0)
    book.lend(1, 2, 3, 4, shift=1.5)
    book.breach(began=day(breach_began))
    result = book.recalibrate()
    assert min(fitted_days(book, result)) == f"{day(first_fitted):%Y%m%d}"
    assert f"Other evidence dates it to {day(min(breach_began, 1))}" in result.gates[0].words


def test_the_days_of_an_alarm_that_was_cleared_are_left_out(book):
    book.calibrate()
    book.lend(0, 1)
    book.lend(2, shift=1.5)
    interventions.clear_alarm(book.monitor, None, "risk-lead", "the campaign is over")
    book.lend(3)
    assert fitted_days(book, book.recalibrate()) == stamps(0, 1, 3)


def test_a_field_that_collapsed_is_not_made_the_new_normal(book):
    book.calibrate()
    rows = [row | {"income": 0} for row in book.applicants(2_100, day(0))]
    book.send(rows)
    book.score(day(0))
    book.deliver(rows)
    result = book.recalibrate()
    assert failed(result) == ["data"] and "income is blank or constant" in result.message


def test_a_refit_on_booked_loans_claims_nothing_for_declines_and_sees_no_drift_in_them(book):
    book.configure(decisions={"booked": "booked"})
    book.calibrate()
    for offset in (0, 1, 2):
        rows = book.applicants(1_000, day(offset))
        for override in sorted(rows, key=lambda row: row["pd"])[-3:]:
            override["booked"] = 1
        book.send(rows)
        book.score(day(offset))
        book.deliver([row for row in rows if row["booked"]])
    promotion.approve(book.monitor, book.recalibrate().candidate, "risk-lead")

    book.live(day(101), 5_000)
    assert book.status().drift == "OK"
    claims = (
        "SELECT DISTINCT guarantee FROM evidence WHERE decision_date = :day AND score BETWEEN :low AND :high"
    )
    assert query(claims, day=str(day(101)), low=0.3, high=1) == [("none",)]
    assert query(claims, day=str(day(101)), low=0, high=0.29) == [("active",)]


def test_a_large_book_is_sampled_from_its_recent_days(book, each_database, monkeypatch):
    book.configure(policy={"min_outcomes": 500})
    book.calibrate()
    monkeypatch.setattr(cohorts, "WANTED_OUTCOMES", 1_000)
    book.lend(-40, count=300)
    book.lend(0, 1, count=2_000)
    result = book.recalibrate()
    assert result.gates[0].figures["count"] == pytest.approx(1_000, abs=20)
    assert str(day(-40)) not in shown(result)["Period"][1]


def test_a_monitor_without_outcomes_refreshes_its_reference(book):
    book.configure(outcomes=None)
    book.calibrate()
    book.live(day(0), 2_100, shift=1.5)
    result = book.recalibrate(day(0))
    assert result.proposed and book.status().drift == "ALARM"
    promotion.approve(book.monitor, result.candidate, "risk-lead")
    book.live(day(1), 1_000, shift=1.5)
    assert (book.status().drift, book.status().guarantee) == ("OK", "none")
    assert scalar("SELECT count(*) FROM evidence WHERE retrospective") == 0


def test_the_command_exits_zero_with_or_without_a_candidate(book):
    book.calibrate()
    book.lend(0, 1, 2)
    early, due = (run_cli("recalibrate", book.file, "--date", on) for on in (day(10), MATURE))
    assert (early.returncode, due.returncode) == (0, 0)
    assert "immature" in early.stdout
    assert f"reliax approve {book.file} {book.status().pending_bundle} --by NAME" in due.stdout


@pytest.mark.parametrize("options", [(), ("--data", "offered.csv")])
def test_before_the_first_bundle_the_command_says_to_calibrate_and_exits_zero(book, options):
    ran = run_cli("recalibrate", book.file, "--date", MATURE, *options)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert f"reliax calibrate {book.file} --data FILE" in ran.stdout


def test_the_approver_is_told_that_a_suspended_bundle_sends_everyone_to_a_person(book):
    book.calibrate(1_000)
    book.lend(0, 1, 2, 3)
    book.breach(day(0))
    result = book.recalibrate()
    assert shown(result)["Review share, later rows"][0] == "100% (suspended)"
    assert "It ends the suspension" in result.message
