"""Routes, suspensions, and failing closed."""

import pytest

from reliax.errors import ConfigError, FeedError, ReliaxError
from reliax.scoring.interventions import clear_alarm, void, waive
from tests.lender import CALIBRATION_DAY, day, query, scalar

pytestmark = pytest.mark.usefixtures("each_database")


def verdicts(batch, columns="guarantee, route, reason"):
    return {tuple(row) for row in query(f"SELECT {columns} FROM evidence WHERE batch = :batch", batch=batch)}


def test_the_batch_that_trips_the_alarm_is_already_suspended_and_the_alarm_latches(lender):
    lender.calibrate()
    lender.live(day(0))
    lender.live(day(1), shift=2)
    lender.live(day(2), 3_000)
    assert verdicts(1, "guarantee, drift") == {("active", "OK")}
    assert verdicts(2) == verdicts(3) == {("suspended", "BLOCK", "drift_alarm")}
    assert scalar("SELECT count(*) FROM alerts") == 1

    clear_alarm(lender.monitor, None, "risk-lead", "a one-day campaign")
    clear_alarm(lender.monitor, None, "risk-lead", "a one-day campaign")
    assert lender.status().bundles[0].decisions_tested == 0
    lender.live(day(3))
    assert verdicts(4, "guarantee, drift") == {("active", "OK")}
    assert query("SELECT actor, reason FROM audit_log WHERE action = 'clear'") == [
        ("risk-lead", "a one-day campaign")
    ]


def test_voiding_another_batch_does_not_lift_the_alarm(lender):
    lender.calibrate()
    lender.live(day(0))
    lender.live(day(1), shift=2)
    void(lender.monitor, 1, "risk-lead", "unrelated")
    assert lender.status().guarantee == "suspended"
    void(lender.monitor, 2, "risk-lead", "wrong feed")
    assert (lender.status().guarantee, lender.status().drift) == ("active", "OK")


def test_a_waiver_routes_as_usual_with_no_guarantee_until_it_ends(lender):
    lender.calibrate()
    lender.live(day(0), shift=2)
    waive(lender.monitor, None, day(1), "risk-lead", "spring campaign")
    lender.live(day(1))
    assert lender.status().guarantee == "none"
    lender.live(day(2))
    assert verdicts(2, "guarantee, waived, drift") == {("none", True, "ALARM")}
    assert ("ALLOW",) in verdicts(2, "route")
    assert verdicts(3) == {("suspended", "BLOCK", "drift_alarm")}


def test_retrospective_decisions_get_a_record_and_feed_nothing(lender):
    lender.calibrate()
    rows = lender.applicants(300, day(-200), shift=3)
    lender.send([row | {"pd": ""} for row in rows[:50]] + rows[50:])
    lender.score(day(-200), day(-195))
    assert verdicts(1, "guarantee, retrospective, drift") == {("none", True, None)}
    assert ("ALLOW",) not in verdicts(1, "route")
    assert [scalar(f"SELECT count(*) FROM {name}") for name in ("drift_steps", "bin_counts", "alerts")] == [
        0,
        0,
        0,
    ]


def test_a_model_version_with_no_bundle_is_blocked_while_the_other_goes_on(lender):
    lender.configure(decisions={"model_version": "version"})
    lender.calibrate()
    rows = lender.applicants(90, day(0))
    lender.send([row | {"version": ("v1", "v2", "")[place % 3]} for place, row in enumerate(rows)])
    lender.score(day(0))
    stored = query("SELECT model_version, guarantee, reason, score FROM evidence ORDER BY decision_id")
    assert [row.score for row in stored] == [row["pd"] for row in rows]
    assert {row[:2] for row in stored[::3]} == {("v1", "active")}
    assert {row[1:3] for row in stored[1::3] + stored[2::3]} == {("suspended", "no_bundle")}
    assert query("SELECT topic FROM alerts") == [("no_bundle",)]
    assert lender.status().without_bundle == 60


def test_an_expired_bundle_suspends_the_guarantee(lender):
    lender.configure(policy={"bundle_max_age_days": (day(0) - CALIBRATION_DAY).days})
    lender.calibrate()
    lender.live(day(0))
    lender.live(day(1))
    assert verdicts(1, "guarantee") == {("active",)}
    assert verdicts(2) == {("suspended", "BLOCK", "bundle_expired")}
    assert lender.status().guarantee == "suspended"


def test_a_monitor_with_no_outcomes_still_checks_inputs_and_drift(lender):
    lender.configure(outcomes=None)
    lender.calibrate()
    lender.live(day(0))
    assert verdicts(1, "prediction_set, bracket_low, guarantee") == {(None, None, "none")}
    assert ("REVIEW", "no_labelled_set") in verdicts(1, "route, reason")
    assert ("ALLOW",) not in verdicts(1, "route")
    lender.live(day(1), shift=2)
    assert lender.status().drift == "ALARM"


def test_eighteen_rows_promise_nothing_yet_block_a_wild_input(lender):
    lender.calibrate(
        [row | {"bad": place % 2} for place, row in enumerate(lender.applicants(18, CALIBRATION_DAY))]
    )
    rows = lender.applicants(10, day(0))
    rows[0]["income"] *= 100
    lender.send(rows)
    lender.score(day(0))
    assert verdicts(1, "prediction_set, guarantee") == {("both", "none")}
    assert verdicts(1, "route, reason") == {("BLOCK", "input_far"), ("REVIEW", "thin_group")}
    assert lender.status().guarantee == "none"


def test_the_opposite_of_the_lenders_decision_is_never_released(lender):
    lender.configure(decisions={"decision": "decision"})
    lender.calibrate()
    lender.send([row | {"decision": "decline"} for row in lender.applicants(300, day(0))])
    lender.score(day(0))
    assert ("approve",) not in verdicts(1, "answer")
    assert ("repay", "REVIEW", "against_lender") in verdicts(1, "prediction_set, route, reason")


def test_special_codes_take_no_part_in_the_scale(lender):
    lender.configure(features={"special": {"income": [99999999]}})
    rows = lender.applicants(1_000, CALIBRATION_DAY)
    lender.calibrate([row | {"income": 99999999} for row in rows[:100]] + rows[100:])
    usual = {"income": 50_000, "debt": 9_000, "age": 42}
    new = [row | usual for row in lender.applicants(2, day(0))]
    lender.send([new[0] | {"income": 99999999}, new[1] | {"income": 500_000}])
    lender.score(day(0))
    assert query("SELECT input_check FROM evidence ORDER BY decision_id") == [("usual",), ("far",)]


def test_a_changed_policy_is_a_new_version(lender):
    lender.calibrate()
    lender.live(day(0), 20)
    lender.configure(policy={"coverage": 0.9})
    lender.live(day(1), 20)
    assert (
        scalar("SELECT count(DISTINCT policy_id) FROM evidence") == scalar("SELECT count(*) FROM claims") == 2
    )


def test_calibration_refuses_one_class_and_a_second_bundle(lender):
    with pytest.raises(FeedError, match=r"calibration\.csv.*one class"):
        lender.calibrate([row | {"bad": 0} for row in lender.applicants(100, CALIBRATION_DAY)])
    with pytest.raises(ReliaxError, match="reliax calibrate"):
        lender.score(day(0))
    lender.calibrate(100)
    with pytest.raises(ReliaxError, match="through the gate"):
        lender.calibrate(100)
    lender.configure(features={"numeric": ["income", "debt"]})
    with pytest.raises(ConfigError, match="'age'"):
        lender.score(day(0))
