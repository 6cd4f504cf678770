"""These faults are sealed into a sound chain, or lie beside it, so only replay can find them."""

from dataclasses import replace
from datetime import timedelta

import pytest

from reliax.audit.verify import verify
from reliax.evidence.routing import Router
from reliax.methods import drift
from reliax.methods.input_check import InputCheck
from reliax.methods.venn_abers import Brackets
from reliax.scoring import interventions
from tests.audit.history import found
from tests.lender import CALIBRATION_DAY, day, query, run_cli


def test_an_eventful_history_replays_exactly(history):
    reasons = {row.reason for row in query("SELECT DISTINCT reason FROM evidence_history")}
    assert {"drift_alarm", "no_bundle", "retrospective", "input_far", "unsettled", "settled"} <= reasons
    assert {row.kind for row in query("SELECT kind FROM drift_steps")} == {"batch", "replay", "restart"}
    report = verify(history.monitor, replay=True)
    assert found(report) == ""
    checked = report.checked
    assert (
        checked["records replayed"]
        == checked["records"] - checked["inputs erased"] - checked["inputs past retention"]
    )
    assert checked["drift steps replayed"] == len(query("SELECT 1 FROM drift_steps WHERE monitor = 'cards'"))


@pytest.mark.parametrize("act", ["void", "clear"])
def test_a_batch_that_the_drift_test_did_not_count_may_come_before_a_void_or_a_clearing(lender, act):
    lender.calibrate(300)
    lender.live(day(0), shift=3)
    lender.live(CALIBRATION_DAY - timedelta(1))
    if act == "void":
        interventions.void(lender.monitor, 1, "risk-lead", "a wrong feed")
    else:
        assert run_cli("clear-alarm", lender.file, "--by", "risk-lead", "--reason", "over").returncode == 0
    assert len(query("SELECT 1 FROM drift_steps WHERE kind <> 'batch'")) == 1
    assert found(verify(lender.monitor, replay=True)) == ""


def routed_with(**changes):
    return Router, "route", lambda verdict: replace(verdict, **changes)


def scaled_distances(factor):
    return InputCheck, "measure", lambda found: replace(found, distance=found.distance * factor)


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (
            routed_with(route="ALLOW"),
            "replay gives route 'REVIEW', not 'ALLOW'",
        ),
        (
            routed_with(prediction_set="neither"),
            "replay gives prediction_set",
        ),
        (
            routed_with(drift="WATCH"),
            "replay gives drift 'OK', not 'WATCH'",
        ),
        ((Brackets, "at", lambda ends: (ends[0], ends[1] + 1e-9)), "replay gives bracket_high"),
        ((InputCheck, "p_values", lambda values: values * 0.999), "replay gives another input_p_value"),
        (
            scaled_distances(1.0001),
            "batch 1, position 0, decision '20250601-00000': replay gives another distance",
        ),
        (scaled_distances(1 + 1e-7), None),
    ],
)
def test_a_result_that_was_wrong_when_it_was_sealed_is_found(lender, fault, finding):
    lender.calibrate(300)
    owner, name, change = fault
    method = getattr(owner, name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, lambda *arguments: change(method(*arguments)))
        lender.live(day(0), 40)
    assert verify(lender.monitor).intact
    report = verify(lender.monitor, replay=True)
    assert finding in found(report) if finding else report.intact


def test_an_alarm_that_was_hushed_is_found(lender):
    lender.calibrate(300)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drift.DriftEvidence, "level", "OK")
        lender.live(day(0), 100, shift=4)
    assert "batch 1: the drift test alarms, and bundle" in found(verify(lender.monitor, replay=True))


@pytest.mark.parametrize(
    ("statement", "finding"),
    [
        ("UPDATE drift_steps SET level = 'OK' WHERE batch = 6", "of batch 6: does not follow"),
        (
            "UPDATE drift_steps SET state = (SELECT substr(content, 9) FROM bundles LIMIT 1) WHERE batch = 6",
            "of batch 6: is damaged",
        ),
        (
            "UPDATE drift_steps SET counts = (SELECT counts FROM drift_steps WHERE batch = 3)"
            " WHERE batch = 6",
            "batch 6: its drift step for bundle",
        ),
        ("DELETE FROM drift_steps WHERE batch = 9", "batch 9: its drift step for bundle"),
        ("DELETE FROM drift_steps WHERE kind = 'replay'", "has no step for the void of batch 4"),
        ("UPDATE drift_steps SET kind = 'restart' WHERE batch = 3", "has no cause on the audit log"),
        ("UPDATE drift_steps SET batch = 20 WHERE batch = 9", "has no cause on the audit log"),
        ("DELETE FROM bin_counts WHERE batch = 6", "batch 6: its PSI bin counts for 2025-06-04"),
        ("UPDATE bundles SET content = substr(content, 2)", "differs from the audit log in content"),
    ],
)
def test_changed_drift_steps_are_found(history, unguarded, statement, finding):
    unguarded.exec_driver_sql(statement)
    assert finding in found(verify(history.monitor, replay=True))


def test_replay_needs_nothing_from_todays_monitor_file(lender):
    lender.configure(outcomes=None, policy={"bundle_max_age_days": 151}, timezone="Pacific/Auckland")
    lender.calibrate(100)
    lender.live(day(0), 20)
    lender.live(day(1), 20)
    assert query("SELECT DISTINCT batch FROM evidence WHERE reason = 'bundle_expired'") == [(2,)]
    lender.configure(policy=None, timezone="America/Anchorage", features={"numeric": ["age"]})
    assert found(verify(lender.monitor, replay=True)) == ""
