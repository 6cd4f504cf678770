import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from reliax import Engine
from reliax.audit.explain import explain
from reliax.bundle.claims import fit_bundle_claims
from reliax.cli import build_app
from reliax.methods import advisory
from tests.lender import CALIBRATION_DAY, Lender, day, query, scalar, write_csv

MONEY = {"margin": 600, "loss": 5_000}
BREAK_EVEN = 600 / 5_600


def assessed(lender, rows):
    return Engine(lender.file).assess(pd.DataFrame(rows))


def covered(records, rows):
    happened = ["default" if row["bad"] else "repay" for row in rows]
    return ((records.prediction_set == "both") | (records.prediction_set == happened)).to_numpy()


@pytest.mark.parametrize("rule", ["bracket", "cutoff", "zones"])
def test_a_rule_releases_only_what_it_settles_and_never_the_opposite_of_the_lender(tmp_path, rule):
    policy = {"mode": "gate", "rule": rule, "max_default_rate": 0.08, **MONEY}
    lender = Lender(tmp_path, decisions={"decision": "decision"}, policy=policy)
    zones = lender.calibrate(4_000).claims.zones
    lender.live(day(0), 500)
    for row in query("SELECT * FROM evidence WHERE input_check = 'usual'"):
        if rule == "bracket":
            approve, decline = row.bracket_high < BREAK_EVEN, row.bracket_low > BREAK_EVEN
        else:
            approve, decline = row.score <= zones.approve_up_to, row.score > (zones.decline_above or 1)
        settled = "approve" if approve else "decline" if decline else None
        reason = "settled" if settled == row.lender_decision else "against_lender" if settled else "unsettled"
        assert (row.reason, row.answer) == (reason, settled if reason == "settled" else None)
    answers = {answer for (answer,) in query("SELECT answer FROM released")}
    assert answers == ({"approve"} if rule == "cutoff" else {"approve", "decline"})
    [account] = explain(lender.monitor, scalar("SELECT decision_id FROM released"))
    assert f"The {rule} rule" in account.lines["Policy"] and "No approval" not in account.lines["Policy"]


@pytest.mark.parametrize(
    "policy",
    [
        {"rule": "cutoff", "max_default_rate": 0.002},
        {"rule": "zones", **MONEY},
        {"rule": "bracket", "margin": 1, "loss": 1_000},
        {"rule": "set", "approval_ceiling": 0.001},
    ],
    ids=lambda policy: policy["rule"],
)
def test_where_nothing_can_be_proven_it_says_so_and_approves_nothing(tmp_path, policy):
    lender = Lender(tmp_path, policy=policy)
    data = write_csv(tmp_path / "calibration.csv", lender.applicants(300, CALIBRATION_DAY))
    said = CliRunner().invoke(build_app(), ["calibrate", str(lender.file), "--data", str(data)]).output
    rows = lender.live(day(0))
    assert scalar("SELECT COUNT(*) FROM evidence WHERE answer = 'approve'") == 0
    assert "No approval could be proven" in said
    assert "No approval could be proven" in explain(lender.monitor, rows[0]["id"])[0].lines["Policy"]


def two_regions(lender, count, on):
    """The model understates the odds of default sixfold in the south, which is a fifth of the book."""
    north = lender.applicants(count * 4 // 5, on)
    south = lender.applicants(count // 5, on, odds=6, prefix="s")
    return [row | {"region": "north"} for row in north] + [row | {"region": "south"} for row in south]


def test_a_threshold_per_group_repairs_a_group_that_one_threshold_under_covers(tmp_path):
    lender = Lender(tmp_path, audit=["region"])
    lender.calibrate(two_regions(lender, 10_000, CALIBRATION_DAY))
    rows = two_regions(lender, 20_000, day(0))
    south = np.array([row["region"] == "south" for row in rows])
    together = covered(assessed(lender, rows), rows)
    lender.configure(policy={"per_group": "region"})
    apart = covered(assessed(lender, rows), rows)
    # Three standard errors of 2,000 calibration rows and 4,000 later ones.
    assert together[south].mean() < 0.88
    assert [together.mean(), apart[south].mean(), apart[~south].mean()] == pytest.approx(
        [0.95] * 3, abs=0.018
    )


def test_a_threshold_per_class_covers_defaulters_too(lender):
    lender.calibrate(10_000)
    rows = lender.applicants(20_000, day(0))
    bad = np.array([row["bad"] == 1 for row in rows])
    assert covered(assessed(lender, rows), rows)[bad].mean() < 0.8
    lender.configure(policy={"per_class": True})
    held = covered(assessed(lender, rows), rows)
    assert [held[bad].mean(), held[~bad].mean()] == pytest.approx([0.95] * 2, abs=0.02)


def test_an_audited_attribute_affects_no_route_unless_the_policy_names_it(tmp_path):
    lender = Lender(tmp_path, audit=["region"], policy={"queue_order": "criticality"})
    few = [row | {"region": "isles"} for row in lender.applicants(18, CALIBRATION_DAY, prefix="i")]
    lender.calibrate(two_regions(lender, 1_000, CALIBRATION_DAY) + few)
    rows = lender.applicants(200, day(0))

    def in_region(name):
        return assessed(lender, [row | {"region": name} for row in rows])

    for name in ("south", "isles", "never seen", None):
        pd.testing.assert_frame_equal(in_region(name), in_region("north"))
    lender.configure(policy={"per_group": "region"})
    assert not in_region("south").route.equals(in_region("north").route)
    for name in ("isles", "never seen", None):
        usual = in_region(name).query("input_check == 'usual'")
        assert set(zip(usual.reason, usual.guarantee, strict=True)) == {("thin_group", "none")}


@pytest.mark.parametrize("order", ["auditor", "criticality", "distance"])
def test_an_advisory_signal_orders_the_queue_and_never_changes_a_route(tmp_path, order):
    lender = Lender(tmp_path, decisions={"decision": "decision"}, policy={"mode": "gate"})
    fitted = lender.calibrate(1_500)
    rows = lender.applicants(400, day(0))
    rows[0]["debt"] = 1e9
    plain = assessed(lender, rows)
    assert fitted.claims.auditor is None and plain.priority.isna().all()

    lender.configure(policy={"queue_order": order})
    ordered = Engine(lender.file).score(pd.DataFrame(rows))
    others = ["priority", "policy_id", "batch", "revision"]
    pd.testing.assert_frame_equal(ordered.drop(columns=others), plain.drop(columns=others))
    assert ordered.priority.notna().equals(ordered.route == "REVIEW")
    queue = [name for (name,) in query("SELECT decision_id FROM review_queue WHERE route = 'REVIEW'")]
    assert ordered.set_index("decision_id").priority[queue].is_monotonic_decreasing

    # The second time, the signal comes from the stored claims; and a new fit gives those claims again.
    assert assessed(lender, rows).priority.equals(ordered.priority)
    policy = lender.monitor.policy
    assert fit_bundle_claims(fitted.bundle, policy) == fit_bundle_claims(fitted.bundle, policy)


def test_the_auditor_finds_where_the_model_is_wrong_though_it_is_confident(tmp_path):
    lender = Lender(tmp_path, policy={"queue_order": "auditor", "review_on_watch": True})
    rows = lender.applicants(2_000, CALIBRATION_DAY)
    lender.calibrate(
        [row | {"bad": int(row["pd"] < 0.5)} if row["product"] == "auto" else row for row in rows]
    )
    later = pd.DataFrame(lender.applicants(300, day(0))).query("pd < 0.1")
    priorities = assessed(lender, later).priority.groupby(later["product"]).mean()
    assert priorities["auto"] > 0.9 and priorities["card"] < 0.15


def test_criticality_is_the_stated_blend():
    cases = np.array([[0.0, 0.5, 0.2], [1.0, 0.0, 0.25], [1.0, 0.0, 0.4], [0.0, 0.3, 0.05], [0.0, 0.6, 0.1]])
    scores, answer_p, input_p, width, wrong = cases
    by_hand = 1 - (0.25 * 0.6 + 0.2 * 0.5 + 0.15 * 0.45 + 0.15 * 0.4 + 0.1 * 0.8 + 0.15 * 0.8)
    found = advisory.criticality(scores, answer_p, np.array([1, 0, 3]), input_p, width, wrong)
    assert found == pytest.approx([0, 1, by_hand])
