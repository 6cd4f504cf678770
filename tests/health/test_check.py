"""The health check, from a lender's files to the `metrics` view, the alerts and a suspension."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from reliax.errors import ConfigError
from reliax.governance.topics import model_topic
from reliax.health import results
from reliax.health.check import check_outcomes_and_health
from reliax.health.forecast import repayment_change
from reliax.health.messages import summary_lines
from reliax.methods import metrics
from reliax.recalibration.promotion import approve
from reliax.recalibration.propose import recalibrate
from reliax.scoring import interventions
from reliax.warehouse.database import reading, writing
from tests.health.model import Model, figure, gini_of
from tests.lender import CALIBRATION_DAY, day, query, scalar, write_csv
from tests.outcomes.book import said


def test_each_figure_is_that_of_the_lenders_own_rows(tmp_path, each_database):
    columns = {"segment": "region", "decision": "decision", "exposure": "amount"}
    model = Model(tmp_path, decisions=columns, cutoff=0.25).start()

    def blank_some(rows):
        return [row | {"region": ""} if row["age"] > 50 else row for row in rows]

    rows = pd.concat([model.lend(0, change=blank_some), model.lend(35, change=blank_some)])
    assert model.health(130).colour == "green"

    periods = {
        "trailing": rows,
        "2025-07": rows[rows["at"] >= "2025-07"],
        "2025-Q2": rows[rows["at"] < "2025-07"],
    }
    for period, of_period in periods.items():
        for name, region in (("all", ""), ("region=north", "north"), ("region=(blank)", "")):
            part = of_period if name == "all" else of_period[of_period["region"] == region]
            approved = part["decision"] == "approve"
            loans, amounts = part[approved], part["amount"]
            expected = {
                ("gini", 90): gini_of(loans),
                ("gini", 30): gini_of(loans.assign(early=loans["bad_on"] <= 30), "early"),
                ("ks", 90): stats.ks_2samp(*(side["pd"] for _, side in loans.groupby("bad"))).statistic,
                ("default_rate", 90): loans["bad"].mean(),
                ("default_rate_by_amount", 90): np.average(loans["bad"], weights=loans["amount"]),
                ("actual_to_expected", 90): loans["bad"].sum() / loans["pd"].sum(),
                ("volume", 0): len(part),
                ("mean_score", 0): part["pd"].mean(),
                ("approval_rate", 0): approved.mean(),
                ("approval_rate_by_amount", 0): np.average(approved, weights=amounts),
                ("override_rate", 0): (approved != (part["pd"] <= 0.25)).mean(),
            }
            for (metric, horizon), value in expected.items():
                found = figure(metric, name, period, horizon)
                assert found.value == pytest.approx(value), (metric, name, period)
                assert found.low <= found.value <= found.high

    # Declines have no outcomes, so the calibration's would make any model look worse.
    past = pd.DataFrame(model.calibration)
    assert figure("gini").reference == pytest.approx(gini_of(past[past["pd"] < 0.3]), abs=0.01)
    assert gini_of(past) > figure("gini").reference + 0.1
    edges = np.quantile(past["pd"], np.arange(1, 10) / 10, method="inverted_cdf")
    then, now = (np.bincount(np.searchsorted(edges, side["pd"])) / len(side) for side in (past, rows))
    assert figure("score_psi", horizon=0).value == pytest.approx(((now - then) * np.log(now / then)).sum())
    assert figure("concentration", horizon=0).value == pytest.approx(now @ now)
    assert sum(figure("volume", f"score_band={band}", horizon=0).n for band in range(1, 11)) == len(rows)
    assert not said("model")


def test_too_few_outcomes_are_unknown_and_bad_labels_that_come_first_prove_nothing(tmp_path):
    model = Model(tmp_path).start(history=False)
    model.lend(0, each=60)
    health = model.health(95)
    assert (health.colour, figure("gini").status) == ("unknown", "unknown")
    assert health.waiting_for == "defaults" and "unknown: too little data" in summary_lines(health)[1]

    rows = model.days(10, 1, each=3_000)
    model.report([row for row in rows if row["bad"]] + rows[:5], "bad-first")
    health = model.health(101)
    assert (health.colour, figure("default_rate").n) == ("unknown", 60)
    assert "30-day labels" in health.forecast_needs
    model.report(rows, "the-rest")
    assert (model.health(102).colour, figure("default_rate").n) == ("green", 3_060)


def test_no_grade_is_merged_so_the_one_above_its_pd_shows(tmp_path):
    grades, shares = (
        np.array([0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.4]),
        [0.4, 0.25, 0.2, 0.06, 0.04, 0.03, 0.02],
    )
    model = Model(tmp_path)

    def graded(rows, wrong=None):
        scores = model.random.choice(grades, len(rows), p=shares)
        bad = model.random.random(len(rows)) < np.where(scores == wrong, 0.35, scores)
        return [
            row | {"pd": pd, "bad": int(b), "bad_on": 5 if b else 999}
            for row, pd, b in zip(rows, scores, bad, strict=True)
        ]

    model.start(graded(model.applicants(3_000, CALIBRATION_DAY)), history=False)
    model.lend(0, each=4_000, change=lambda rows: graded(rows, wrong=0.15))
    health = model.health(90)
    assert [grade for grade in grades if figure("actual_to_expected", f"grade={grade}").status == "red"] == [
        0.15
    ]
    assert health.colour == "amber"
    assert "grade=0.15" in [driver.slice for driver in health.drivers]


def test_shuffled_labels_suspend_the_bundle_within_200_defaults_until_a_person_clears_it(tmp_path):
    model = Model(tmp_path, policy={"coverage": 0.995}).start(history=False)
    model.lend(0, 2)
    assert model.health(91).colour == "green"
    shuffled = model.lend(2, each=1_000, change=model.shuffle)
    assert shuffled["bad"].sum() < 200
    checked = check_outcomes_and_health(model.monitor, day(92))
    assert (checked.health.colour, checked.suspended) == ("red", (model.bundle.id,))
    assert '"began":"2025-06-03"' in scalar(
        "SELECT details FROM audit_log WHERE details LIKE '%model_failure%'"
    )
    assert model.status().guarantee == "suspended"

    interventions.clear_alarm(model.monitor, None, "ana", "the join was wrong for one day")
    assert check_outcomes_and_health(model.monitor, day(93)).suspended == ()
    model.lend(5, each=1_000, change=model.shuffle)
    model.health(95)
    assert said(model_topic(model.bundle.id)) == ["raised", "recovered", "raised"]
    assert said("model_colour") == ["raised"]


def test_scores_far_below_the_calibrations_still_rank(tmp_path):
    model = Model(tmp_path).start(history=False)
    rows = model.lend(0, change=lambda rows: [row | {"pd": row["pd"] * 0.02} for row in rows])
    health = model.health(90)
    assert (health.gini.value, health.gini.status) == (pytest.approx(gini_of(rows)), "green")
    assert health.actual_to_expected.status == "red"


def test_a_new_bundle_leaves_the_colour_and_the_odds_factor_mends_the_scores(tmp_path):
    model = Model(tmp_path).start()
    model.lend(0, 4, each=1_500, odds=3)
    early = model.health(34)
    assert early.colour in ("amber", "red")
    assert (early.forecast_basis, early.gini.horizon_days) == ("early_outcomes", 30)
    with writing(model.monitor.name) as connection:
        change = repayment_change(connection, model.monitor, model.bundle.id, day(0), day(34))
    assert change.low < 3 < change.high < 5

    health = model.health(95)
    since = health.since
    assert health.odds_factor == pytest.approx(3, rel=0.15)
    approve(model.monitor, recalibrate(model.monitor, day(96)).candidate, "ana", "repayment changed")
    model.lend(97, odds=3)
    health = model.health(190)
    assert (health.colour, health.since, health.actual_to_expected.status) == ("red", since, "red")
    assert "recovered" not in said("model_colour")


def test_figures_as_of_a_date_survive_reruns_backfills_voids_and_new_thresholds(tmp_path, each_database):
    model = Model(tmp_path).start(history=False)
    model.lend(0)
    model.lend(40, odds=4)

    def as_of(offset):
        with reading() as connection:
            name = model.monitor.name
            return results.read_figures(connection, name, day(offset)), results.read_health(
                connection, name, day(offset)
            )

    assert model.health(95).colour == "green"
    first = as_of(95)
    assert model.health(135).colour == "red"
    second, stored = as_of(135), scalar("SELECT COUNT(*) FROM metric_history")
    assert [model.health(offset).colour for offset in (135, 100, 135)] == ["red", "green", "red"]
    assert (as_of(135), scalar("SELECT COUNT(*) FROM metric_history")) == (second, stored)

    interventions.void(model.monitor, day(40), "ana", "a test feed")
    assert model.health(136).colour == "green"
    assert not query("SELECT * FROM metrics WHERE period IN ('2025-07', '2025-Q3')")
    model.configure(thresholds={"gini": {"amber": 0.8, "red": 0.2}})
    assert (model.health(137).colour, figure("gini").status) == ("amber", "amber")
    assert (as_of(95), as_of(135)) == (first, second)
    assert said("model_colour") == ["raised", "recovered", "raised"]
    with reading() as connection:
        colours = results.read_colours(connection, model.monitor.name)
    assert colours == [(day(95), "green"), (day(135), "red"), (day(136), "green"), (day(137), "amber")]


def test_each_model_version_is_held_to_its_own_calibration(tmp_path):
    model = Model(tmp_path, decisions={"model_version": "version"})

    def weaken(rows):
        noise = model.random.lognormal(0, 1.5, len(rows))
        return [row | {"pd": min(row["pd"] * by, 0.99)} for row, by in zip(rows, noise, strict=True)]

    strong = model.applicants(3_000, CALIBRATION_DAY)
    weak = weaken(model.applicants(3_000, CALIBRATION_DAY, version="v2", prefix="b"))
    model.start(strong + weak, history=False)
    model.lend(0)
    model.lend(1, change=weaken, version="v2")
    model.health(91)
    found = [figure("gini", where) for where in ("version=v1", "version=v2", "all")]
    assert [row.reference for row in found] == pytest.approx(
        [gini_of(pd.DataFrame(rows)) for rows in (strong, weak, strong + weak)]
    )
    assert {row.status for row in found} <= {"green", "unknown"}


def test_a_new_metric_in_the_list_gets_its_rows_thresholds_and_alert(tmp_path, monkeypatch):
    def risky_share(now, then):
        counted = [(float((side.scores > 0.3).sum()), side.n) for side in (now, then)]
        return metrics.share(*counted, enough=now.n >= 100)

    metric = metrics.Metric(
        *("risky_share", "Risky share", "Scores above 30%.", risky_share, metrics.Limits(0.25, 0.5)),
        worse="higher",
        unit="percent",
        section="business",
        basis="decisions",
        by_band=False,
    )
    monkeypatch.setitem(metrics.METRIC, metric.name, metric)
    metrics.METRICS.append(metric)
    try:
        model = Model(tmp_path, thresholds={"risky_share": {"amber": 0.22, "red": 0.9}}).start(history=False)
        rows = model.lend(0, shift=0.5)
        assert model.health(1).colour == "amber"
    finally:
        metrics.METRICS.remove(metric)
    assert figure("risky_share", horizon=0).value == pytest.approx((rows["pd"] > 0.3).mean())
    assert "Risky share" in str(scalar("SELECT body FROM alerts WHERE topic = 'model_colour'"))


@pytest.mark.parametrize(
    ("thresholds", "words"),
    [
        ({"ginni": {"amber": 0.3, "red": 0.2}}, "not a metric; choose from gini"),
        ({"gini": {"amber": 0.25, "red": 0.35}}, "must lie below"),
        ({"gini": {"amber": 35, "red": 25}}, "write 0.35 for 35%"),
        ({"gini": {"amber": 0.2, "red": 0.1, "relative": True}}, "rise from 0"),
    ],
)
def test_a_mistaken_threshold_is_refused_with_its_cause(tmp_path, thresholds, words):
    with pytest.raises(ConfigError, match=words):
        Model(tmp_path, thresholds=thresholds)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_monitor_with_no_decisions_or_no_labelled_calibration_is_unknown(tmp_path, labelled):
    model = Model(tmp_path, decisions={"segment": "region"})
    rows = model.applicants(1_000, CALIBRATION_DAY)
    model.start(rows if labelled else [row | {"bad": ""} for row in rows], history=False)
    assert (model.health(0).colour, query("SELECT * FROM metrics")) == ("unknown", [])
    model.lend(1, each=1_000)
    assert model.health(2).colour == "unknown"
    assert model.health(91).colour == "green"
    assert (figure("gini", "region=north").reference is not None) == labelled


def test_a_replaced_model_no_longer_sets_the_colour(tmp_path):
    model = Model(tmp_path).start(history=False)
    model.lend(0, change=model.shuffle)
    assert model.health(90).colour == "red"
    other = write_csv(tmp_path / "other.csv", model.applicants(6_000, day(1), prefix="new"))
    approve(model.monitor, recalibrate(model.monitor, day(92), other).candidate, "ana", "a new scorecard")
    assert model.health(93).colour == "unknown"
    model.lend(95)
    assert model.health(185).colour == "green"
    assert (said("model_colour"), model.status().guarantee) == (["raised", "recovered"], "active")


def test_a_model_whose_outcomes_have_stopped_is_not_green(tmp_path):
    model = Model(tmp_path).start(history=False)
    model.lend(0)
    assert model.health(90).colour == "green"
    model.days(150, 1)
    health = model.health(245)
    assert (health.colour, health.waiting_for) == ("unknown", "outcomes")


def test_a_restated_calibration_label_moves_the_model_and_the_guarantee_alike(tmp_path):
    model = Model(tmp_path).start()
    model.lend(0)
    model.health(90)
    sound = [row for row in model.calibration if row["bad_on"] > 30][:150]
    model.send_labels("restated", [(row["id"], 30, 1) for row in sound])
    model.health(91)
    rate = (sum(row["bad_on"] <= 30 for row in model.calibration) + len(sound)) / len(model.calibration)
    [claim] = query(
        "SELECT reference FROM outcome_claims WHERE (horizon_days, measure, check_date) = (30, "
        "'default_rate', :on)",
        on=str(day(91)),
    )
    assert figure("default_rate", horizon=30).reference == pytest.approx(rate) == claim.reference
