"""The champion, the challenger and their calibration. Each is plain text and numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from reliax.config.ranker import Challenger, Champion
from reliax.progress import progress

if TYPE_CHECKING:
    import lightgbm

# Below this, LightGBM's threads wait for each other longer than they work.
_CELLS_WORTH_THREADS = 2_000_000
# LightGBM reads a value this small as 0, and splits negative values from 0 at minus this.
_ALMOST_ZERO = float(np.float32(1e-35))
_SOLVER = {"maxiter": 2_000, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}

Node = dict[str, Any]  # a split or a leaf, as LightGBM dumps it


@dataclass(frozen=True)
class Trees:
    """Gradient-boosted trees, in LightGBM's text format."""

    text: str

    @classmethod
    def fit(
        cls,
        columns: Sequence[np.ndarray],
        labels: np.ndarray,
        constraints: Sequence[int],
        settings: Champion,
        seed: int,
    ) -> Self:
        import lightgbm

        parameters = {
            "objective": "binary",
            "learning_rate": settings.learning_rate,
            "num_leaves": settings.leaves,
            "min_data_in_leaf": settings.leaf_rows,
            "bagging_fraction": settings.row_share,
            "bagging_freq": 1,
            "feature_fraction": settings.column_share,
            "lambda_l2": settings.l2,
            "monotone_constraints": list(constraints),
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,
            "num_threads": 1 if len(columns) * len(labels) < _CELLS_WORTH_THREADS else 0,
            "verbose": -1,
        }
        with progress("Training", settings.trees) as advance:
            rows = lightgbm.Dataset(pa.table({f"Column_{n}": each for n, each in enumerate(columns)}), labels)
            booster = lightgbm.train(parameters, rows, settings.trees, callbacks=[lambda _: advance(1)])
        return cls(booster.model_to_string())

    @cached_property
    def booster(self) -> "lightgbm.Booster":
        import lightgbm

        return lightgbm.Booster(model_str=self.text)

    @property
    def intercept(self) -> float:
        """The mean raw score in training, from which SHAP values are measured."""
        anyone = np.zeros((1, self.booster.num_feature()))
        return float(np.asarray(self.booster.predict(anyone, pred_contrib=True, num_threads=1))[0, -1])

    def raw_scores(self, matrix: np.ndarray) -> np.ndarray:
        """LightGBM's own prediction, to the last bit. Splitting whole columns is several times faster."""
        columns, total = np.ascontiguousarray(matrix.T), np.zeros(len(matrix))
        for root, values in zip(self._roots, self._leaf_values, strict=True):
            total += values.take(_leaf_reached(root, columns))
        return total

    def shap(self, matrix: np.ndarray) -> np.ndarray:
        """LightGBM's own TreeSHAP, at a fraction of its cost.

        A tree's SHAP values depend only on which way an account goes at each of its splits. Thousands of
        accounts show a few hundred such patterns, so each tree explains one account of each pattern.
        """
        columns = np.ascontiguousarray(matrix.T)
        total = np.zeros(columns.shape)
        for number, root in enumerate(self._roots):
            # A tree has at most 64 leaves, so one bit for each split fits.
            patterns = np.zeros(len(matrix), np.uint64)
            for split in _splits(root):
                patterns <<= 1
                patterns |= _goes_left(split, columns[split["split_feature"]])
            distinct, places = np.unique(patterns, return_inverse=True)
            examples = np.empty(len(distinct), int)
            examples[places] = np.arange(len(matrix))
            explained = self.booster.predict(
                matrix[examples], start_iteration=number, num_iteration=1, pred_contrib=True, num_threads=1
            )
            for column in {split["split_feature"] for split in _splits(root)}:
                total[column] += np.asarray(explained)[:, column].take(places)
        return total.T

    @cached_property
    def _roots(self) -> list[Node]:
        return [tree["tree_structure"] for tree in self.booster.dump_model()["tree_info"]]

    @cached_property
    def _leaf_values(self) -> list[np.ndarray]:
        leaves = (range(len(list(_splits(root))) + 1) for root in self._roots)
        value = self.booster.get_leaf_output
        return [np.array([value(tree, leaf) for leaf in each]) for tree, each in enumerate(leaves)]


def _leaf_reached(node: Node, columns: np.ndarray) -> np.ndarray | np.int8:
    if "split_feature" not in node:
        # The leaf of a tree with no split has no number.
        return np.int8(node.get("leaf_index", 0))
    left, right = _leaf_reached(node["left_child"], columns), _leaf_reached(node["right_child"], columns)
    # Arithmetic on bytes is much faster than `np.where`.
    return right + _goes_left(node, columns[node["split_feature"]]).view(np.int8) * (left - right)


def _splits(node: Node) -> Iterator[Node]:
    if "split_feature" in node:
        yield node
        yield from _splits(node["left_child"])
        yield from _splits(node["right_child"])


def _goes_left(split: Node, values: np.ndarray) -> np.ndarray:
    threshold = split["threshold"]
    if threshold == -_ALMOST_ZERO:
        threshold = np.nextafter(threshold, -1)
    missing_goes_left = split["default_left"] if split["missing_type"] == "NaN" else threshold >= 0
    # Any comparison with NaN is false.
    return ~(values > threshold) if missing_goes_left else values <= threshold


@dataclass(frozen=True)
class Logistic:
    """Logistic regression on standardised columns. A missing number counts as the mean."""

    means: tuple[float, ...]
    scales: tuple[float, ...]
    coefficients: tuple[float, ...]
    intercept: float

    @classmethod
    def fit(cls, columns: Sequence[np.ndarray], labels: np.ndarray, settings: Challenger) -> Self:
        """scikit-learn's fit, step for step. That needs the whole standardised matrix, and two copies."""
        from scipy.optimize import minimize
        from scipy.special import expit
        from sklearn.preprocessing import StandardScaler

        scalers = [StandardScaler().fit(column[:, None]) for column in columns]
        means, scales = np.array([(each.mean_[0], each.scale_[0]) for each in scalers]).T
        # A category's column stays as booleans, and its mean is taken off with the intercept.
        offsets = means * [column.dtype == bool for column in columns]
        columns = [
            column if column.dtype == bool else np.nan_to_num(column - mean)
            for column, mean in zip(columns, means, strict=True)
        ]
        penalty = 1 / (settings.c * len(labels))

        def loss(guess: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients, weights = guess[:-1], guess[:-1] / scales
            raw = guess[-1] - weights @ offsets + sum(map(np.multiply, weights, columns))
            errors = (expit(raw) - labels) / len(labels)
            slopes = ([column @ errors for column in columns] - offsets * errors.sum()) / scales
            value = np.mean(np.logaddexp(0, raw) - labels * raw) + penalty * (coefficients @ coefficients) / 2
            return value, np.r_[slopes + penalty * coefficients, errors.sum()]

        *coefficients, intercept = minimize(
            loss, np.zeros(len(columns) + 1), method="L-BFGS-B", jac=True, options=_SOLVER
        ).x.tolist()
        return cls(tuple(means.tolist()), tuple(scales.tolist()), tuple(coefficients), intercept)

    def raw_scores(self, matrix: np.ndarray) -> np.ndarray:
        return self.intercept + self._standardised(matrix) @ self.coefficients

    def shap(self, matrix: np.ndarray) -> np.ndarray:
        return self._standardised(matrix) * self.coefficients

    def _standardised(self, matrix: np.ndarray) -> np.ndarray:
        return np.nan_to_num((matrix - self.means) / self.scales)


@dataclass(frozen=True)
class Isotonic:
    """The knots of a rising map from raw score to probability."""

    scores: tuple[float, ...]
    probabilities: tuple[float, ...]

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        from sklearn.isotonic import IsotonicRegression

        # A plain fit calls the extreme accounts certain, often on the evidence of one row. A default
        # added at the lowest score and a repayment at the highest keep it strictly between 0 and 1.
        fitted = IsotonicRegression().fit(np.r_[scores, scores.min(), scores.max()], np.r_[labels, 1, 0])
        return cls(tuple(fitted.X_thresholds_.tolist()), tuple(fitted.y_thresholds_.tolist()))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.scores, self.probabilities)
