"""Each file of include/sql/, unchanged, on both databases. Expected values come from `History`'s story."""

import json
from pathlib import Path

import pytest

from reliax.outcomes.check import check_outcomes
from tests.audit.history import LATE_ROWS
from tests.lender import day, query, write_csv

FOLDER = Path(__file__).parents[2] / "include" / "sql"


def ask(number, **parameters):
    [file] = FOLDER.glob(f"{number:02d}_*.sql")
    return query(file.read_text("utf-8"), monitor="cards", **parameters)


def test_why_this_route(history):
    voided, current = ask(1, decision_id=history.sent[2][0]["id"])
    assert (voided.voided, voided.route, voided.reason) == (True, "BLOCK", "drift_alarm")
    assert (current.voided, current.revision, current.score) == (False, 2, history.sent[2][0]["pd"])
    assert (current.policy_rule, float(current.coverage_target)) == ("set", 0.95)


def test_decisions_under_a_suspended_guarantee(history):
    no_bundle, alarmed, waived = [history.sent[0][6]], history.sent[3], history.sent[4]
    rows = ask(2)
    assert [row.decision_id for row in rows] == [row["id"] for row in no_bundle + alarmed + waived]
    assert [bool(row.waived) for row in rows] == [False] * 81 + [True] * 40


def test_who_approved_each_bundle_and_on_what_figures(history):
    first, second = ask(3)
    assert (first.bundle_id, first.approved_by, first.gates) == (history.first_bundle, "reliax", None)
    assert (second.bundle_id, second.approved_by) == (history.second_bundle, "risk-lead")
    assert {gate["passed"] for gate in json.loads(second.gates)} == {True}
    assert json.loads(second.comparison)


def test_every_row_is_accounted_for(history):
    rows = ask(4)
    assert [row.received for row in rows] == [20, 80, 80 + LATE_ROWS, 80, 79, 80, 40, 60, 60]
    assert [row.quarantined for row in rows[:4]] == [0, 3, 2, 0]
    assert {row.unaccounted for row in rows} == {0}


def test_rows_that_no_batch_has_taken_are_listed(lender, each_database):
    lender.calibrate(100)
    lender.send(lender.applicants(10, day(0)) + lender.applicants(7, day(1)))
    lender.score(day(0))
    assert [(row.state, row.unaccounted) for row in ask(4)] == [("taken", 0), ("waiting", 7)]


def test_policies_in_force(history):
    stretches = [(row.first_batch, row.last_batch, json.loads(row.settings)["coverage"]) for row in ask(5)]
    assert stretches == [(1, 7, 0.95), (8, 8, 0.9), (9, 9, 0.95)]


def test_alarms_and_overrides(history):
    assert [(row.action, row.actor) for row in ask(6)] == [
        ("suspend", "reliax"),
        ("void", "data-lead"),
        ("clear", "data-lead"),
        ("suspend", "reliax"),
        ("waive", "risk-lead"),
        ("clear", "risk-lead"),
    ]


def test_corrected_decisions(history):
    rows = ask(7)
    assert [row.new_score for row in rows] == [row["pd"] for row in history.sent[2]] + [None]
    assert {(row.batch, row.voided_by) for row in rows} == {(4, "data-lead")}


def test_what_people_decided(history):
    rows = ask(8)
    assert {row.reviewer for row in rows} == {"underwriter"}
    assert (sum(row.decided for row in rows), sum(row.approved for row in rows)) == (3, 2)


def test_did_the_guarantee_hold(lender, each_database):
    lender.calibrate(500)
    rows = lender.live(day(0), 50)
    labels = [{"id": row["id"], "days": days, "bad": row["bad"]} for row in rows for days in (30, 60, 90)]
    write_csv(lender.folder / "outcomes" / "all.csv", labels)
    for offset in (40, 100):
        check_outcomes(lender.monitor, day(offset))
    sets = [row.prediction_set for row in query("SELECT prediction_set FROM evidence ORDER BY decision_id")]
    held = [kept in ("both", ("repay", "default")[row["bad"]]) for kept, row in zip(sets, rows, strict=True)]
    checks = ask(9)
    assert [(str(row.check_date), row.horizon_days) for row in checks] == [
        (str(day(100)), days) for days in (30, 60, 90)
    ]
    assert (checks[-1].arrived, checks[-1].coverage) == (50, pytest.approx(sum(held) / 50))


def test_a_periods_decisions_include_its_late_rows_and_no_voided_ones(history):
    first_day = ask(11, first_day=str(day(0)), last_day=str(day(0)))
    assert [str(row.run_date) for row in first_day] == [str(day(0))] * 77 + [str(day(1))] * LATE_ROWS
    later = ask(11, first_day=str(day(2)), last_day=str(day(3)))
    assert [row.decision_id for row in later] == [row["id"] for row in history.sent[2] + history.sent[3]]


def test_daily_routes_are_the_counts_of_the_evidence(history):
    keys = "monitor, decision_date, batch, route, reason, guarantee"
    counted = query(f"SELECT {keys}, COUNT(*) FROM evidence GROUP BY {keys}")
    assert sorted(query("SELECT * FROM daily_routes")) == sorted(counted) != []


def test_erased_inputs(history):
    assert [(row.action, row.subject, row.records, row.quarantined_rows) for row in ask(10)] == [
        ("erase", history.erased[0], 2, 0),
        ("erase", history.erased[1], 0, 1),
        ("retention", "2025-05-02", 20, 0),
    ]
