import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import rankdata

from reliax.errors import ConfigError, FeedError
from reliax.methods.scales import fit_scale, stated_scale
from reliax.recalibration import promotion
from tests.lender import CALIBRATION_DAY, day, query, run_cli
from tests.recalibration.book import Book

STATED = {"points": 600, "odds": 10, "double_every": 40}
GRADES = {"A": 0.03, "B": 0.1, "C": 0.25, "D": 0.55}


class Scorecard(Book):
    """Sends points, their mirror image, a rank and a grade, and no probability."""

    def applicants(self, count, on, **population):
        rows = super().applicants(count, on, **population)
        for row in rows:
            row["points"] = round(600 + 40 * math.log2((1 - row["pd"]) / row["pd"] / 10))
            row["risk"], row["rank"] = 1_200 - row["points"], math.ceil(100 * row["pd"] ** 0.5)
            row["grade"] = "abcd"[np.searchsorted([0.06, 0.16, 0.38], row["pd"])]
        return rows


def lender_with(folder, column, scale):
    return Scorecard(folder, decisions={"score": column, "scale": scale})


def stored_scores():
    return np.array([score for [score] in query("SELECT score FROM evidence ORDER BY decision_id")])


@pytest.mark.parametrize(("column", "higher_is"), [("points", "safer"), ("risk", "riskier")])
def test_stated_points_are_stored_as_their_odds_say(tmp_path, column, higher_is):
    lender = lender_with(tmp_path, column, STATED | {"higher_is": higher_is})
    lender.calibrate(600)
    rows = lender.live(day(0), 50)
    assert stored_scores() == pytest.approx([1 / (1 + 10 * 2 ** ((r["points"] - 600) / 40)) for r in rows])
    assert f"{rows[0][column]} points" in run_cli("explain", lender.file, rows[0]["id"]).stdout


def test_points_declared_the_wrong_way_round_are_refused(tmp_path):
    with pytest.raises(FeedError, match=r"reversed.*decisions\.scale"):
        lender_with(tmp_path, "risk", STATED).calibrate(600)


def test_codes_and_probabilities_among_points_are_quarantined(tmp_path):
    lender = lender_with(tmp_path, "points", STATED)
    lender.calibrate(600)
    rows = lender.applicants(100, day(0))
    for row, points in zip(rows, (0, 9_999, 0.07), strict=False):
        row["points"] = points
    lender.send(rows)
    lender.score(day(0))
    assert len(stored_scores()) == 97
    assert len(query("SELECT 1 FROM quarantine")) == 3


def test_grades_take_the_master_scales_probabilities_in_any_letter_case(tmp_path):
    lender = lender_with(tmp_path, "grade", {"grades": GRADES})
    lender.calibrate(600)
    rows = lender.applicants(50, day(0))
    lender.send([*rows[:-1], rows[-1] | {"grade": "Z"}])
    lender.score(day(0))
    assert stored_scores().tolist() == [GRADES[row["grade"].upper()] for row in rows[:-1]]
    assert "grade" in query("SELECT reason FROM quarantine")[0][0]


def test_editing_the_scale_changes_no_score_until_a_bundle_is_approved(tmp_path):
    lender = lender_with(tmp_path, "grade", {"grades": GRADES})
    lender.calibrate(600)
    lender.configure(decisions={"scale": {"grades": {name: value / 2 for name, value in GRADES.items()}}})
    lender.send(lender.applicants(50, day(0)))
    assert "`decisions.scale` has changed" in " ".join(lender.score(day(0)).notes)
    assert set(stored_scores()) == set(GRADES.values())


@pytest.mark.parametrize("column", ["points", "risk", "rank"])
def test_a_fitted_scale_recovers_the_probabilities_from_rows_that_set_no_threshold(tmp_path, column):
    lender = lender_with(tmp_path, column, {"fitted": True})
    past = lender.applicants(4_000, CALIBRATION_DAY)
    bundle = lender.calibrate(past).bundle
    rows = lender.live(day(0), 300)
    # Within two standard errors of the default rate of the 1,200 rows that it was fitted on.
    assert np.abs(stored_scores() - [row["pd"] for row in rows]).mean() < 2 * math.sqrt(0.18 * 0.82 / 1_200)

    # The other rows' outcomes can be anything, and the scale stays as it is.
    kept = set(bundle.labelled.decision_ids)
    assert 0.67 < len(kept) / len(past) < 0.73
    lender.configure(name="again")
    edited = [row | {"bad": int(row["pd"] > 0.2)} if row["id"] in kept else row for row in past]
    assert lender.calibrate(edited).bundle.scale == bundle.scale


def test_a_model_keeps_its_fitted_scale_through_a_recalibration(tmp_path):
    lender = lender_with(tmp_path, "points", {"fitted": True})
    first = lender.calibrate(2_000).bundle
    lender.lend(0, 1, 2, 3, odds=2)
    candidate = lender.recalibrate().candidate
    promotion.approve(lender.monitor, candidate, "risk-lead")
    assert lender.bundle(candidate).scale == first.scale


def test_a_scale_cannot_be_fitted_on_a_handful_of_defaults(tmp_path):
    with pytest.raises(FeedError, match="state the scale"):
        lender_with(tmp_path, "points", {"fitted": True}).calibrate(100)


@pytest.mark.parametrize(
    "scale", [{"points": 600}, STATED | {"fitted": True}, {}, {"grades": {"a": 0.1, "A": 0.2}}]
)
def test_a_scale_that_is_not_one_whole_scale_is_refused(tmp_path, scale):
    with pytest.raises(ConfigError, match=r"decisions\.scale"):
        lender_with(tmp_path, "points", scale)


@given(st.integers(300, 900), st.floats(2, 100), st.sampled_from([-40, -20, 20, 50]))
def test_points_come_back_from_their_probability(points, odds, double_every):
    scale = stated_scale(600, odds, double_every)
    assert scale.label(scale.probability(np.array([points]))[0]) == str(points)


@given(st.integers(0, 1_000))
def test_a_fitted_scale_keeps_the_models_order_even_beyond_its_data(seed):
    random = np.random.default_rng(seed)
    risk = random.normal(size=400)
    scale = fit_scale(rankdata(-risk), (random.random(400) < expit(1.5 * risk - 1)).astype(int))
    assert (np.diff(scale.probability(np.arange(-50.0, 450))) < 0).all()
