import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from reliax import Engine, ReliaxError
from reliax.cli import build_app
from reliax.recalibration.simulate import Choices, simulate
from tests.lender import CALIBRATION_DAY, Lender, day, write_csv

MONEY = {"margin": 600, "loss": 5_000}


def run(lender, *arguments):
    result = CliRunner().invoke(build_app(), ["simulate", str(lender.file), *map(str, arguments)])
    assert result.exit_code == 0, result.exception
    return result.output


@pytest.mark.parametrize("rule", ["set", "bracket", "cutoff", "zones"])
def test_the_figures_on_a_file_are_those_that_scoring_it_gives(tmp_path, rule):
    policy = {"rule": rule, "max_default_rate": 0.08, "review_below": 0, "block_below": 0, **MONEY}
    lender = Lender(
        tmp_path,
        decisions={"decision": "decision"},
        audit=["region"],
        policy=policy | {"per_group": "region"},
    )
    lender.calibrate(3_000)
    rows = pd.DataFrame(lender.applicants(1_000, day(0)))
    file = write_csv(tmp_path / "later.csv", rows.to_dict("records") + lender.calibration[:100])
    [study] = simulate(lender.monitor, file, Choices())
    [effect] = [effect for effect in study.simulation.effects if effect.current]
    assert "without the 100 rows" in study.notes[0]

    def counted(answers):
        approved, declined, bad = answers == "approve", answers == "decline", rows.bad == 1
        return {
            "approved": approved.sum(),
            "reviewed": (~approved & ~declined).sum(),
            "declined": declined.sum(),
            "bad_approvals": (approved & bad).sum(),
            "wrong_rejections": (declined & ~bad).sum(),
            "margin": 600 * (approved & ~bad).sum() - 5_000 * (approved & bad).sum(),
        }

    assert effect.rule == rule and effect.book.approved > 0
    assert vars(effect.book) == pytest.approx(counted(Engine(lender.file).assess(rows).answer))
    assert vars(study.simulation.lender_alone) == pytest.approx(counted(rows.decision))
    assert effect.confidence_cut.reviewed == effect.book.reviewed


def test_the_confidence_cut_reviews_the_scores_nearest_the_cut(lender):
    lender.calibrate(1_000)
    effect = simulate(lender.monitor, None, Choices(coverages=[0.95]))[0].simulation.effects[0]
    kept = sorted(lender.calibration, key=lambda row: abs(2 * row["pd"] - 1))[round(effect.book.reviewed) :]
    assert effect.confidence_cut.bad_approvals == pytest.approx(sum(r["bad"] and r["pd"] < 0.5 for r in kept))


def test_no_row_is_judged_by_a_rule_that_saw_its_outcome(lender):
    """One default among 100 sound loans spoils the bracket of the others, but cannot spoil its own."""
    rows = [row | {"pd": 0.01, "bad": 0} for row in lender.applicants(100, CALIBRATION_DAY)]
    rows[0]["bad"] = 1
    lender.calibrate(rows)
    [study] = simulate(lender.monitor, None, Choices(margin=15, loss=985))
    [bracket] = [effect.book for effect in study.simulation.effects if effect.rule == "bracket"]
    assert (bracket.approved, bracket.bad_approvals) == (100, 10)


def test_it_runs_before_any_bundle_writes_nothing_and_says_when_only_booked_loans_count(lender, tmp_path):
    rows = [row if row["booked"] else row | {"bad": ""} for row in lender.applicants(1_500, CALIBRATION_DAY)]
    options = ["--data", write_csv(tmp_path / "book.csv", rows), "--margin", 600, "--loss", 5_000]
    said = run(lender, *options, "--out", tmp_path / "chart.svg")
    assert "only booked loans" in said and "of 1,500 applications" in said and "set 95% *" in said
    assert "Margin, before reviews" in (tmp_path / "chart.svg").read_text()
    assert not (tmp_path / "warehouse.db").exists()
    [study] = json.loads(run(lender, *options, "--json"))
    assert {effect["rule"] for effect in study["simulation"]["effects"]} == {
        "set",
        "bracket",
        "cutoff",
        "zones",
    }


def test_rules_that_need_the_break_even_are_left_out_where_the_horizons_differ(tmp_path):
    lender = Lender(tmp_path, outcomes={"score_horizon": 365}, policy=MONEY)
    lender.calibrate(300)
    [study] = simulate(lender.monitor, None, Choices())
    assert {effect.rule for effect in study.simulation.effects} == {"set", "cutoff"}
    assert study.simulation.lender_alone.margin is None


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        (Choices(), "no bundle yet"),
        (Choices(coverages=[95]), "--coverage"),
        (Choices(max_default_rates=[np.nan]), "--max-default-rate"),
        (Choices(loss=-1), "--loss"),
    ],
)
def test_a_mistake_is_named(lender, choices, message):
    with pytest.raises(ReliaxError, match=message):
        simulate(lender.monitor, None, choices)
