import json

import pytest

from reliax.bundle.fitting import fit_bundle
from reliax.config import Policy
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import file_source
from reliax.governance import audit_log
from reliax.governance.bundles import store_bundle
from reliax.governance.events import Promote
from reliax.scoring import interventions
from reliax.warehouse.database import writing
from tests.lender import CALIBRATION_DAY, day, query, run_cli, scalar, write_csv
from tests.outcomes.book import SNAPSHOTS, Book, decided, said


def suspensions():
    entries = query("SELECT details FROM audit_log WHERE action = 'suspend' ORDER BY sequence")
    return [found for (details,) in entries if (found := json.loads(details))["cause"] == "outcome_breach"]


def proven(result, verdict="breach"):
    return {(f.measure, f.kind, f.group_name) for f in result.findings if f.verdict == verdict}


def calibrated(folder, rows=4_000, early_labels=True, **settings):
    book = Book(folder, **settings)
    book.calibrate(rows)
    if early_labels:
        book.report(book.calibration, "calibration", [30, 60])
    return book


def turn_bad(rows):
    for row in rows:
        row["bad_on"] = 90


def test_doubled_odds_warn_at_30_days_and_suspend_within_two_weeks_of_the_first_90_day_cohort(tmp_path):
    book = calibrated(tmp_path)
    book.report(book.days(0, 6, 500) + book.days(6, 14, 500, odds=2), "live")
    assert book.verdicts(35)[0] == "held"
    assert book.verdicts(36 + 13)[0] == "warning"
    book.check(95)
    assert not suspensions()

    ran = run_cli("outcomes", book.file, "--date", day(96 + 13))
    assert ran.returncode == 0
    assert "Outcome breach: the guarantee is suspended" in ran.stdout
    assert "reliax recalibrate" in ran.stdout
    [suspension] = suspensions()
    assert str(day(4)) <= suspension["began"] <= str(day(8))
    book.check(110)
    assert (len(suspensions()), said("breach")) == (1, ["raised"])
    book.live(day(20), 50)
    assert query("SELECT DISTINCT route, reason FROM evidence WHERE batch = 21") == [
        ("BLOCK", "outcome_breach")
    ]


@pytest.mark.parametrize("proven_on", [30, 90])
def test_a_cleared_breach_needs_new_cohorts_to_suspend_again(tmp_path, each_database, proven_on):
    book = calibrated(tmp_path, 1_000, early_labels=False)
    book.report(book.days(0, 1, 1_000, odds=30), "first")
    assert book.check(proven_on).suspended
    interventions.clear_alarm(book.monitor, None, "risk-lead", "a campaign that has ended")
    assert [book.check(offset).suspended for offset in (proven_on, 61, 91)] == [()] * 3
    assert book.verdicts(92)[-1] == "cleared"
    book.report(book.days(70, 1, 1_000, odds=30), "second")
    assert book.check(160).suspended
    assert suspensions()[-1]["began"] == str(day(70))
    assert said("breach") == ["raised", "recovered", "raised"]


def test_without_reference_rates_an_early_horizon_proves_only_what_its_labels_imply(tmp_path):
    book = calibrated(tmp_path, 1_000, early_labels=False)
    book.report(book.days(0, 1, 2_000, odds=2), "doubled")
    assert book.verdicts(30)[0] == "no_reference"
    book.report(book.days(1, 1, 1_000, odds=30), "ruinous")
    assert book.verdicts(31)[0] == "breach"


@pytest.mark.parametrize(("final_arrears", "verdict"), [(30, "breach"), (60, "no_reference")])
def test_mild_arrears_imply_nothing_about_a_stricter_last_horizon(tmp_path, final_arrears, verdict):
    snapshots = SNAPSHOTS | {"bad_from": {30: 30, 60: 30, 90: final_arrears}}
    book = calibrated(tmp_path, 1_000, early_labels=False, outcomes=snapshots)
    book.send_snapshots("late", [(row["id"], day(30), 30, 0) for row in book.days(0, 1)])
    assert book.verdicts(30)[0] == verdict


def test_snapshots_of_the_calibration_loans_give_reference_rates(tmp_path):
    book = calibrated(tmp_path, 1_000, early_labels=False, outcomes=SNAPSHOTS)
    rows = book.calibration + book.days(0, 1, 1_000, odds=8)
    month = day(30) - day(0)
    book.send_snapshots("all", [(r["id"], decided(r) + month, 30 * (r["bad_on"] <= 30), 0) for r in rows])
    [rate] = [finding for finding in book.check(30).findings if finding.measure == "default_rate"]
    assert rate.reference == sum(row["bad_on"] <= 30 for row in book.calibration) / 1_000


def test_a_breach_is_proven_through_missing_labels_and_reported_when_restated_away(tmp_path):
    book = calibrated(tmp_path, 1_000)
    rows = book.days(0, 3, 500)
    book.send_labels("wrong", [(row["id"], 90, 1) for row in rows[:250]])
    assert book.verdicts(92)[-1] == "breach"
    book.report(rows, "right")
    assert book.verdicts(93)[-1] == "held"
    assert [
        row.state for row in query("SELECT state FROM alerts WHERE topic LIKE 'breach%' ORDER BY alert_id")
    ] == [*("breach", "unproven")]
    assert book.status().guarantee == "suspended"


def test_a_feed_that_takes_bad_labels_back_is_given_time_to(tmp_path):
    book = calibrated(tmp_path, 1_000, early_labels=False)
    rows = book.days(0, 1, 2_000)
    mistaken = [row | {"bad_on": 1} if place % 7 == 0 else row for place, row in enumerate(rows)]
    book.report(mistaken, "30", [30])
    book.check(20)
    book.report(rows, "30", [30])
    book.check(30)
    book.report(mistaken, "90", [90])
    assert [bool(book.check(offset).suspended) for offset in (90, 100, 101)] == [False, False, True]


@pytest.mark.parametrize("calibration_says_booked", [True, False])
def test_booked_loans_are_compared_with_their_like(tmp_path, calibration_says_booked):
    book = Book(tmp_path, decisions={"booked": "booked"})

    def applicants(count, on):
        # This lender's loans default often and have sets of `repay` alone, so their coverage is far too low.
        rows = book.applicants(count, on)
        return [row | {"booked": int(0.12 < row["pd"] < 0.22)} for row in rows]

    rows = applicants(2_000, CALIBRATION_DAY)
    book.calibrate(rows if calibration_says_booked else [row | {"booked": ""} for row in rows])
    book.send(rows := applicants(6_000, day(0)))
    book.score(day(0))
    book.report([row for row in rows if row["booked"]], "booked")
    final = book.check(90).horizons[-1]
    assert final.coverage_high < 0.9
    assert final.verdict == "held"
    assert (
        "under the target, but proves no breach" in run_cli("outcomes", book.file, "--date", day(90)).stdout
    )


@pytest.mark.parametrize(("per_group", "verdict"), [(None, "warning"), ("region", "breach")])
def test_a_group_suspends_only_where_the_policy_names_it(tmp_path, per_group, verdict):
    book = Book(tmp_path, audit=["region"], policy={"per_group": per_group})

    def applicants(count, on):
        return [
            row | {"region": "isles"} if n % 10 == 0 else row
            for n, row in enumerate(book.applicants(count, on))
        ]

    book.calibrate(applicants(3_000, CALIBRATION_DAY))
    book.send(rows := applicants(2_000, day(0)))
    book.score(day(0))
    for row in rows:
        row["bad_on"] = 90 if row["region"] == "isles" and row["pd"] < 0.1 else 999
    book.report(rows, "live")
    result = book.check(90)
    assert ("miss_rate", "audit:region", "isles") in proven(result, verdict)
    assert result.horizons[-1].verdict == verdict
    assert bool(suspensions()) == bool(per_group)


def test_a_threshold_per_class_is_rechecked_for_defaulters(tmp_path):
    book = calibrated(tmp_path, policy={"per_class": True})
    rows = book.days(0, 1, 3_000)
    turn_bad(sorted(rows, key=lambda row: row["pd"])[:120])
    book.report(rows, "live")
    assert ("miss_rate", "class", "default") in proven(book.check(90))


@pytest.mark.parametrize(
    ("policy", "broken"),
    [
        ({"rule": "cutoff", "max_default_rate": 0.05}, "approve"),
        ({"rule": "zones", "margin": 600, "loss": 5_000}, "approve, slice 1"),
    ],
)
def test_the_default_rate_that_a_rule_promised_is_rechecked(tmp_path, policy, broken):
    book = calibrated(tmp_path, policy=policy | {"coverage": 0.8})
    rows = book.days(0, 1, 3_000)
    book.report(rows, "sound")
    assert book.verdicts(90)[-1] == "held"
    approved = scalar("SELECT count(*) FROM evidence WHERE answer = 'approve'")
    tested = scalar("SELECT decisions FROM outcome_claims WHERE group_name = 'approve'")
    assert approved <= tested <= 1.03 * approved
    turn_bad(sorted(rows, key=lambda row: row["pd"])[:120])
    book.report(rows, "worse")
    assert ("default_rate", "zone", broken) in proven(book.check(91))
    assert ("miss_rate", "all", "") not in proven(book.check(91))


def test_decisions_under_a_waiver_are_reported_and_not_tested(tmp_path):
    book = calibrated(tmp_path, 1_000)
    interventions.waive(book.monitor, None, day(0), "risk-lead", "a known campaign")
    book.report(book.days(0, 1, 1_000, odds=10), "campaign")
    final = book.check(90).horizons[-1]
    assert final.coverage < 0.85
    assert final.verdict == "no_claim"
    assert not suspensions()


def test_a_replaced_bundles_breach_is_recorded_and_leaves_its_successor_alone(tmp_path):
    book = calibrated(tmp_path, 1_000, early_labels=False)
    old = book.status().bundle
    book.report(book.days(0, 1, 1_000, odds=10), "old", [90])
    file = write_csv(tmp_path / "new.csv", book.applicants(6_000, day(1), odds=10))
    new = fit_bundle(book.monitor, read_calibration(book.monitor, file_source(file)))
    with writing("cards") as connection:
        store_bundle(connection, "cards", new)
        audit_log.append(connection, "cards", Promote(model_version=None, replaces=old), new.id)
    book.report(book.days(2, 1, 1_000, odds=10), "new", [90])
    result = book.check(92)
    final = result.horizons[-1]
    assert (result.suspended, final.verdict, book.status().guarantee) == ((old,), "held", "active")
    assert final.coverage < 0.9 < final.current_coverage
    assert (said("breach"), said("past_breach")) == ([], ["notice"])
    assert f"held ({final.current_coverage:.1%})" in run_cli("outcomes", book.file, "--date", day(92)).stdout


def test_a_warning_ends_with_sound_cohorts_and_not_with_silence(tmp_path):
    book = calibrated(tmp_path, 2_000, outcomes={"horizons": [30, 365], "score_horizon": 365})
    book.report(book.days(0, 1, 600, odds=12), "bad", [30])
    assert [book.verdicts(offset)[0] for offset in (30, 120)] == ["warning"] * 2
    book.report(book.days(91, 1, 4_000), "sound", [30])
    assert book.verdicts(121)[0] == "held"
    assert said("outcomes_warning") == ["raised", "reminder", "recovered"]


def test_only_settings_that_define_the_promise_restart_its_test(tmp_path):
    book = calibrated(tmp_path, 1_000, early_labels=False, outcomes={"horizons": [90]})
    rows = book.days(0, 1, 100)
    book.configure(policy={"grace_days": 20, "review_below": 0.02})
    book.send(late := book.applicants(30, day(0), prefix="late"), "late")
    rows += late + book.days(1, 1, 100)
    book.configure(policy={"coverage": 0.9})
    book.report(rows + book.days(2, 1, 70), "all", [90])
    book.check(92)
    tested = query("SELECT decisions FROM outcome_claims WHERE binding ORDER BY decisions")
    assert tested == [(70,), (230,)]


def test_a_new_setting_at_its_default_leaves_a_policys_stored_form_alone():
    class Later(Policy):
        new_setting: int = 3

    assert Later(coverage=0.9).stored_form() == Policy(coverage=0.9).stored_form()
    assert json.loads(Later(new_setting=4).stored_form())["new_setting"] == 4
