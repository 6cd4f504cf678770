"""Monitors and histories unlike the usual one."""

import json

from reliax.drift.weekly import check_week
from reliax.health.check import check_outcomes_and_health
from reliax.reports.digest import send_week
from reliax.review.decisions import Review, record_reviews
from reliax.scoring import interventions
from tests.lender import CALIBRATION_DAY, Lender, day, query, run_cli, write_csv
from tests.reports.pages import Page


def send_outcomes(lender, rows, horizon):
    outcomes = [{"id": row["id"], "days": horizon, "bad": row["bad"]} for row in rows]
    write_csv(lender.folder / "outcomes" / f"{horizon}.csv", outcomes)


def test_outcomes_that_never_came_are_overdue_and_give_no_coverage(lender):
    lender.calibrate()
    send_outcomes(lender, lender.live(day(0))[:50], 30)
    check_outcomes_and_health(lender.monitor, day(100))
    page = Page.of(lender)
    assert "8.3% Some are overdue at 30, 60, 90 days" in page["tile#arrival"]
    assert "Not yet" in page["tile#coverage"]
    assert "30 days 200 50 150 70 0 0 Overdue" in page["arrival"]
    assert f"Open alerts: {', '.join(lender.status().open_alerts.values())}" in page["guarantee"]
    assert lender.status().next_step == f"reliax report {lender.file} --out report.html"


def test_a_breach_in_one_model_version_is_not_hidden_by_another(tmp_path):
    lender = Lender(tmp_path, decisions={"model_version": "version"}, outcomes={"horizons": [90]})
    lender.calibrate(
        [row for v in ("v1", "v2") for row in lender.applicants(1_000, CALIBRATION_DAY, prefix=v, version=v)]
    )
    rows = lender.live(day(0), 1_500, odds=8) + lender.live(day(1), 300, version="v2")
    send_outcomes(lender, rows, 90)
    check_outcomes_and_health(lender.monitor, day(91))
    page = Page.of(lender)
    assert page["guarantee"].startswith("The guarantee is suspended for some model versions")
    assert "Model version v1: On 31 Aug 2025, outcomes proved" in page["guarantee"]
    assert "Breach at 90 days, on 1,500 decisions" in page["tile#coverage"]
    assert page.row("All")[-1] == "Breach"


def test_a_score_of_another_horizon_gets_no_reliability_diagram(tmp_path):
    lender = Lender(tmp_path, outcomes={"score_horizon": 365})
    lender.calibrate()
    send_outcomes(lender, lender.live(day(0)), 90)
    check_outcomes_and_health(lender.monitor, day(91))
    assert "The score speaks of 365 days, and no outcomes come" in Page.of(lender)["calibration"]


def test_an_empty_field_and_an_empty_week_are_not_called_stable(lender):
    lender.calibrate([row | {"age": ""} for row in lender.applicants(1_000, CALIBRATION_DAY)])
    lender.live(day(0), 600)
    for last in (day(0), day(7)):
        check_week(lender.monitor, last)
    said = Page.of(lender)["fields"]
    assert "age – – No reference" in said
    assert "There was no data for the week to 8 Jun 2025" in said


def test_an_expired_bundle_asks_for_a_recalibration_alone(tmp_path, morning_after):
    lender = Lender(tmp_path, policy={"bundle_max_age_days": 30})
    lender.calibrate()
    lender.live(day(0))
    morning_after(day(0))
    said = Page.of(lender)["guarantee"]
    assert said.startswith("The guarantee is suspended The bundle expired")
    assert "reliax recalibrate" in said
    assert "reliax void" not in said


def test_a_backfill_from_before_the_calibration_is_said_to_have_no_guarantee(lender, morning_after):
    lender.calibrate()
    lender.live(day(-200))
    morning_after(day(-200))
    page = Page.of(lender)
    assert "200 of 200 decisions had no guarantee" in page["guarantee"]
    assert "No data" in page["tile#drift"]


def test_gate_mode_shows_its_zones_and_how_often_reviewers_override(tmp_path):
    policy = {"mode": "gate", "rule": "zones", "margin": 600, "loss": 3_000, "per_group": "region"}
    lender = Lender(tmp_path, decisions={"decision": "decision", "segment": "region"}, policy=policy)
    lender.calibrate(3_000)
    send_outcomes(lender, lender.live(day(0), 600), 90)
    check_outcomes_and_health(lender.monitor, day(91))
    waiting = query("SELECT decision_id FROM evidence WHERE route = 'REVIEW' AND lender_decision = 'approve'")
    answers = ("approve", "approve", "approve", "decline")
    reviews = [
        Review(row.decision_id, answer, "underwriter") for row, answer in zip(waiting, answers, strict=False)
    ]
    record_reviews(lender.monitor, reviews, "underwriter")
    page = Page.of(lender)
    assert ["REVIEW", "4", "3", "25.0%"] in [row[:3] + row[-1:] for row in page.rows]
    assert page.row("Zone")[1].startswith("approve")
    assert "each group by region" in page["groups"]
    assert page.row("Override rate") and "counted from the one that fits best" in page["business"]


def test_too_few_defaults_for_each_class_claim_nothing_just_as_the_records_do(tmp_path, morning_after):
    lender = Lender(tmp_path, policy={"per_class": True})
    rows = lender.applicants(1_000, CALIBRATION_DAY)
    lender.calibrate([row for row in rows if not row["bad"]] + [row for row in rows if row["bad"]][:12])
    lender.live(day(0))
    morning_after(day(0))
    assert query("SELECT DISTINCT guarantee FROM evidence") == [(lender.status().guarantee,)] == [("none",)]
    said = Page.of(lender)["guarantee"]
    assert said.startswith("No guarantee is claimed")
    assert "12 went bad" in said


def test_an_outcome_check_that_stopped_weeks_ago_is_a_warning_with_a_step(lender, morning_after):
    lender.calibrate()
    lender.live(day(0))
    check_outcomes_and_health(lender.monitor, day(0))
    lender.live(day(77))
    morning_after(day(77))
    page = Page.of(lender)
    assert page["guarantee"].startswith("The guarantee stands, but outcomes are not being checked")
    assert lender.status().next_step in page["guarantee"]
    assert f"reliax outcomes {lender.file} --date {day(77)}" in page["guarantee"]
    assert "not due yet" not in page.html.lower()


def test_a_cleared_breach_is_one_story(tmp_path, morning_after):
    lender = Lender(tmp_path, outcomes={"horizons": [90]})
    lender.calibrate()
    send_outcomes(lender, lender.live(day(0), 1_500, odds=8), 90)
    lender.live(day(91))
    check_outcomes_and_health(lender.monitor, day(91))
    morning_after(day(91))
    assert "Breach at 90 days" in Page.of(lender)["tile#coverage"]
    interventions.clear_alarm(lender.monitor, None, "risk-lead", "the labels were wrong")
    page = Page.of(lender)
    assert page["guarantee"].startswith("The guarantee is in force")
    assert "Breach cleared at 90 days" in page["tile#coverage"]
    assert [row[0] for row in page.rows if "Breach" in row] == ["Breach"]  # in the list of past events


def test_a_suspended_segment_is_named_and_the_rest_is_said_to_go_on(tmp_path, morning_after):
    lender = Lender(tmp_path, decisions={"segment": "region"})
    lender.calibrate(4_000)
    rows = lender.applicants(4_000, day(0))
    lender.send([row | {"debt": ""} if row["region"] == "south" else row for row in rows])
    lender.score(day(0))
    morning_after(day(0))
    assert query("SELECT DISTINCT segment FROM evidence WHERE guarantee = 'suspended'") == [("south",)]
    assert lender.status().bundles[0].suspended_segments == ("south",)
    page = Page.of(lender)
    assert page["guarantee"].startswith("The guarantee is suspended for south")
    assert "The others are routed as usual, with no guarantee" in page["guarantee"]
    assert "Likeliest cause: debt" in page["fields"]


def test_the_lenders_own_data_checks_are_counted(tmp_path):
    check = {"type": "expect_column_values_to_be_between", "kwargs": {"column": "age", "max_value": 50}}
    (tmp_path / "suite.json").write_text(json.dumps({"name": "cards", "expectations": [check]}))
    lender = Lender(tmp_path, decisions={"expectations": "suite.json"})
    lender.calibrate()
    older = sum(row["age"] > 50 for row in lender.live(day(0)))
    row = Page.of(lender).row("age: expected values to be at most 50")
    assert row[1:] == ["warn", "1", "1", str(older), "Failed"]


def test_status_the_digest_and_the_page_all_lead_with_the_model(tmp_path):
    lender = Lender(tmp_path, outcomes={"horizons": [90]})
    lender.calibrate(2_000)
    send_outcomes(lender, lender.live(day(0), 1_500, odds=4), 90)
    check_outcomes_and_health(lender.monitor, day(91))
    assert lender.status().model == "red"
    assert "The model is red" in lender.status().open_alerts.values() and lender.status().next_step
    assert run_cli("status", lender.file).stdout.splitlines()[1].split()[:5] == [
        "Model",
        "The",
        "model",
        "is",
        "red,",
    ]
    assert send_week(lender.monitor, day(91))[1].summary.startswith("The model is red")
    page = Page.of(lender)
    assert page["model"].startswith("The model is red, since 31 Aug 2025 Actual to expected")
    assert page.html.index('id="model"') < page.html.index('id="guarantee"')
