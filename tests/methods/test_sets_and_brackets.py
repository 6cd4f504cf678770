import math
from fractions import Fraction

import numpy as np
import pytest
from crepes import ConformalClassifier
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from venn_abers import VennAbers

from reliax.methods.calibration import auc, brier, calibration_error
from reliax.methods.cells import fit_cells
from reliax.methods.conformal import SET_NAMES, conformal_rank, fit_thresholds
from reliax.methods.venn_abers import fit_brackets

GRADES = np.linspace(0, 1, 21)
# Few distinct values, so that ties are the rule.
graded_rows = st.lists(
    st.tuples(st.sampled_from(GRADES[::2].tolist()), st.integers(0, 1)), min_size=1, max_size=60
)


def arrays(rows):
    scores, labels = zip(*rows, strict=True)
    return np.array(scores), np.array(labels, np.int8)


def book(rows, seed, digits=None):
    random = np.random.default_rng(seed)
    scores = random.beta(1.5, 5, rows)
    scores = scores if digits is None else scores.round(digits)
    return scores, (random.random(rows) < scores).astype(np.int8)


@given(graded_rows, st.sampled_from([0.5, 0.55, 0.8, 0.9, 0.95]))
def test_an_outcome_is_kept_when_its_conformal_p_value_exceeds_the_miss_rate(rows, coverage):
    observed = [1 - score if label else score for score, label in rows]

    def kept(error):
        p_value = Fraction(1 + sum(other >= error for other in observed), len(rows) + 1)
        return p_value > 1 - Fraction(str(coverage))

    expected = [kept(score) + 2 * kept(1 - score) for score in GRADES.tolist()]
    assert fit_thresholds(*arrays(rows), coverage).sets(GRADES).tolist() == expected


@pytest.mark.parametrize("digits", [None, 1])
def test_sets_equal_those_of_crepes(digits):
    (scores, labels), (new, _) = book(700, 1, digits), book(500, 2, digits)
    oracle = ConformalClassifier().fit(np.where(labels == 1, 1 - scores, scores))
    kept = oracle.predict_p(np.column_stack([new, 1 - new]), smoothing=False) > 0.1
    assert np.array_equal(fit_thresholds(scores, labels, 0.9).sets(new), kept @ [1, 2])


def test_the_rank_is_exact_where_floating_point_is_not():
    assert math.ceil(100 * 0.55) == 56
    assert conformal_rank(99, 0.55) == 55


def test_too_few_rows_keep_both_outcomes_and_are_thin():
    scores, labels = book(19, 3)
    thresholds = fit_thresholds(scores[:18], labels[:18], 0.95)
    assert thresholds.thin
    assert {SET_NAMES[code] for code in thresholds.sets(GRADES)} == {"both"}
    assert not fit_thresholds(scores, labels, 0.95).thin


@given(graded_rows)
def test_brackets_equal_two_isotonic_refits(rows):
    scores, labels = arrays(rows)
    points = GRADES[[0, 1, 2, 7, 10, 13, 19, 20]]
    for label, found in enumerate(fit_brackets(scores, labels).at(points)):
        refits = [IsotonicRegression().fit([*scores, p], [*labels, label]).predict([p])[0] for p in points]
        np.testing.assert_allclose(found, refits, atol=1e-12)


@pytest.mark.parametrize("digits", [None, 2])
def test_brackets_equal_those_of_the_venn_abers_package(digits):
    scores, labels = book(2_000, 4, digits)
    new = np.concatenate([book(500, 5, digits)[0], scores[:50], [0, 1]])
    oracle = VennAbers()
    oracle.fit(np.column_stack([1 - scores, scores]), labels)
    merged, ends = oracle.predict_proba(np.column_stack([1 - new, new]))
    brackets = fit_brackets(scores, labels)
    np.testing.assert_allclose(np.column_stack(brackets.at(new)), ends, atol=1e-12)
    np.testing.assert_allclose(brackets.probability(new), merged[:, 1], atol=1e-12)


def test_a_small_cell_falls_back_to_its_band_over_all_segments():
    scores, labels = book(1_000, 6)
    segments = (np.arange(1_000) < 50).astype(int)
    cells = fit_cells(scores, labels, segments)
    band = np.argsort(np.argsort(scores)) // 100 == 7
    for segment, rows, pooled in ((0, band & (segments == 0), False), (1, band, True), (-1, band, True)):
        cell = segment, cells.band(scores[band][0])
        assert (cells.rows[cell], cells.pooled[cell]) == (rows.sum(), pooled)
        assert cells.error[cell] == pytest.approx(abs(labels[rows].mean() - scores[rows].mean()))


def test_auc_and_brier_equal_scikit_learn_with_tied_scores():
    scores, labels = book(800, 7, digits=1)
    assert auc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
    assert brier(scores, labels) == pytest.approx(brier_score_loss(labels, scores))
    assert auc(scores, np.zeros(800)) is None


def test_calibration_error_weighs_each_bin_by_its_size():
    # Three rows at 0.1 with one default, and one at 1.0 with none.
    expected = 3 / 4 * (1 / 3 - 0.1) + 1 / 4 * 1.0
    assert calibration_error(np.array([0.1, 0.1, 0.1, 1.0]), np.array([1, 0, 0, 0])) == pytest.approx(
        expected
    )
