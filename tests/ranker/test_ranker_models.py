import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from reliax.config.ranker import Challenger, Champion
from reliax.ranker.models import Isotonic, Logistic, Trees


@pytest.mark.parametrize("leaves", [2, 15, 64])
def test_scores_and_shap_values_equal_lightgbms_own(leaves):
    random = np.random.default_rng(leaves)
    matrix = np.round(random.normal(size=(3000, 5)), 1)
    matrix[random.random(3000) < 0.2, 0] = np.nan
    labels = np.isnan(matrix[:, 0]) ^ (matrix[:, 1] * matrix[:, 2] + random.normal(size=3000) > 0)
    trees = Trees.fit(
        matrix.T, labels, [0, 0, 0, 1, -1], Champion(trees=20, leaves=leaves, leaf_rows=5), seed=0
    )
    # Gaps appear in columns that had none in training, too.
    later = np.where(random.random((800, 5)) < 0.1, np.nan, matrix[:800])
    # A value that equals a threshold, or the next one up, shows any rounding of the threshold.
    splits = trees.booster.trees_to_dataframe().dropna(subset="threshold")[:400]
    for row, (name, threshold) in enumerate(zip(splits.split_feature, splits.threshold, strict=True)):
        later[2 * row : 2 * row + 2, int(name[-1])] = threshold, np.nextafter(threshold, np.inf)
    assert np.array_equal(trees.raw_scores(later), trees.booster.predict(later, raw_score=True))
    expected = trees.booster.predict(later, pred_contrib=True, num_threads=1)
    assert np.abs(trees.shap(later) - expected[:, :-1]).max() < 1e-12
    assert trees.intercept == pytest.approx(expected[0, -1])


def test_the_challengers_shap_adds_up_to_scikit_learns_log_odds():
    random = np.random.default_rng(0)
    matrix = random.normal([0, 50, 7], [1, 1000, 0], size=(500, 3))
    columns = [*matrix.T, *(random.choice(3, 500, p=[0.8, 0.18, 0.02]) == np.arange(4)[:, None])]
    matrix = np.column_stack(columns)
    labels = matrix[:, 0] + matrix[:, 4] + random.normal(size=500) > 0
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=0.5)).fit(matrix, labels)
    fitted = Logistic.fit(columns, labels, Challenger())
    shap = fitted.shap(matrix)
    assert fitted.intercept + shap.sum(axis=1) == pytest.approx(pipeline.decision_function(matrix))
    assert shap.mean(axis=0) == pytest.approx(0, abs=1e-9)


def test_calibration_calls_no_account_certain():
    calibration = Isotonic.fit(np.arange(20.0), np.repeat([0, 1], 10))
    assert calibration(np.array([-99, 5, 15, 99])) == pytest.approx([1 / 11, 1 / 11, 10 / 11, 10 / 11])
