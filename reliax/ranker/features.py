"""From a lender's columns to the matrix that both models read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.config.ranker import Feature, RankerConfig, Rewording
from reliax.errors import ConfigError
from reliax.methods.card_statements import statement_features
from reliax.progress import progress
from reliax.ranker.models import Logistic, Trees

MAX_CATEGORIES = 30
MIN_CATEGORY_ROWS = 10
# Far beyond any amount, and small enough that the challenger's variances cannot overflow.
_LARGEST = 1e30
# Accounts are encoded a slice at a time, so that memory stays flat however many there are.
_CELLS_AT_ONCE = 2_000_000

_STATEMENT_REASONS: dict[str, dict[str, Literal["rises", "falls"] | None]] = {
    "Latest payment overdue": {"status, latest month": "rises", "status, month before": "rises"},
    "Repeated lateness": {"late months": "rises", "late months in a row": "rises", "worst status": "rises"},
    "High use of the limit": {
        "use of limit, latest month": "rises",
        "use of limit, mean": None,
        "use of limit, highest": None,
    },
    "Growing balance": {"growth in use of limit": None},
    "Small payments": {
        "share of bill paid, latest month": None,
        "share of bill paid, mean": "falls",
        "mean payment over limit": None,
    },
    "Missed payments": {"months with a bill unpaid": "rises"},
    "Low limit": {"log of limit": None},
}

# A dormant card raises risk too, through the same features. It must not be told of a growing balance.
_STATEMENT_REWORDINGS = {
    "late months": Rewording(at_most=1, say="One late month"),
    "use of limit, highest": Rewording(at_most=0.5, say="Half of the limit or more left unused"),
    "growth in use of limit": Rewording(at_most=0, say="Flat or falling balance"),
    "share of bill paid, mean": Rewording(above=0.5, say="Pattern of payments"),
}


def features_of(config: RankerConfig) -> dict[str, Feature]:
    """The recipe's features, then those that the configuration lists."""
    recipe = {
        name: Feature(reason=reason, risk=risk, unless=_STATEMENT_REWORDINGS.get(name))
        for reason, members in (_STATEMENT_REASONS if config.card_statements else {}).items()
        for name, risk in members.items()
    }
    if clashes := recipe.keys() & config.features.keys():
        raise ConfigError(f"`features` lists {min(clashes)!r}, which `card_statements` already makes")
    return recipe | config.features


def numbers(accounts: pa.Table, column: str) -> np.ndarray:
    return accounts[column].cast(pa.float64()).to_numpy()


def feature_values(config: RankerConfig, accounts: pa.Table) -> dict[str, np.ndarray | pa.ChunkedArray]:
    """Each feature's values: numbers with NaN for missing, or text with null."""
    values: dict[str, np.ndarray | pa.ChunkedArray] = {}
    if statements := config.card_statements:
        status, bills, payments = (
            np.stack([numbers(accounts, column) for column in months])
            for months in (statements.status, statements.bills, statements.payments)
        )
        values |= statement_features(numbers(accounts, statements.limit), status, bills, payments)
    for name, feature in config.features.items():
        column = feature.column or name
        is_number = feature.type == "numeric"
        values[name] = numbers(accounts, column) if is_number else accounts[column].cast(pa.string())
    return values


@dataclass(frozen=True)
class Encoding:
    """How one feature fills columns of the matrix, as learnt from the training rows."""

    name: str
    feature: Feature
    missing_share: float
    median: float | None = None
    """Stands in for a missing number where training met none: LightGBM would read it as 0."""
    categories: tuple[str | None, ...] = ()
    """Each gets a 0/1 column, and all the rest share one more."""

    @classmethod
    def fit(cls, name: str, feature: Feature, values: np.ndarray | pa.ChunkedArray) -> Self:
        missing_share = float(is_missing(values).mean())
        if isinstance(values, np.ndarray):
            return cls(name, feature, missing_share, None if missing_share else float(np.median(values)))
        counts = pa.Table.from_struct_array(pc.value_counts(values))
        common = counts.filter(pc.field("counts") >= MIN_CATEGORY_ROWS).sort_by(
            [("counts", "descending"), ("values", "ascending")]
        )
        return cls(name, feature, missing_share, None, tuple(common["values"][:MAX_CATEGORIES].to_pylist()))

    @property
    def width(self) -> int:
        return len(self.categories) + 1

    def encode(self, values: np.ndarray | pa.ChunkedArray) -> np.ndarray:
        """(width, accounts)"""
        if isinstance(values, np.ndarray):
            filler = np.nan if self.median is None else self.median
            return np.where(is_missing(values), filler, values).clip(-_LARGEST, _LARGEST)[None]
        places = pc.index_in(values, pa.array(self.categories, pa.string())).fill_null(self.width - 1)
        return places.to_numpy() == np.arange(self.width)[:, None]


def is_missing(values: np.ndarray | pa.ChunkedArray) -> np.ndarray:
    return ~np.isfinite(values) if isinstance(values, np.ndarray) else values.is_null().to_numpy()


@dataclass(frozen=True)
class Design:
    """The features in the order of the matrix."""

    config: RankerConfig
    encodings: tuple[Encoding, ...]

    @classmethod
    def fit(cls, config: RankerConfig, training: pa.Table) -> Self:
        features, values = features_of(config), feature_values(config, training)
        return cls(config, tuple(Encoding.fit(name, each, values[name]) for name, each in features.items()))

    @property
    def reasons(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.feature.reason for each in self.encodings))

    @property
    def constraints(self) -> list[int]:
        """For each column of the matrix: 1 where risk may only rise, -1 where it may only fall, or 0."""
        signs = {"rises": 1, "falls": -1, None: 0}
        return [signs[each.feature.risk] for each in self.encodings for _ in range(each.width)]

    def columns(self, accounts: pa.Table) -> list[np.ndarray]:
        """Each column of the matrix. A category's is of booleans, at an eighth of the memory."""
        values = feature_values(self.config, accounts)
        return [column for each in self.encodings for column in each.encode(values[each.name])]

    def matrix(self, accounts: pa.Table) -> np.ndarray:
        """(accounts, columns), stored column by column."""
        return np.array(self.columns(accounts), float).T

    def raw_scores(self, model: Trees | Logistic, accounts: pa.Table) -> np.ndarray:
        raw = np.empty(len(accounts))
        for rows, matrix in self._slices(accounts, "Scoring"):
            raw[rows] = model.raw_scores(matrix)
        return raw

    def shap(self, model: Trees | Logistic, accounts: pa.Table) -> np.ndarray:
        """(accounts, features), in log-odds. A row's sum and the model's `intercept` make its raw score."""
        starts = np.cumsum([0, *(each.width for each in self.encodings[:-1])])
        values = np.empty((len(accounts), len(starts)))
        for rows, matrix in self._slices(accounts, "Explaining"):
            values[rows] = np.add.reduceat(model.shap(matrix), starts, axis=1)
        return values

    def members(self) -> np.ndarray:
        """(features, reasons): which features make up each reason."""
        return np.array([[each.feature.reason == name for name in self.reasons] for each in self.encodings])

    def _slices(self, accounts: pa.Table, doing: str) -> Iterator[tuple[slice, np.ndarray]]:
        step = max(_CELLS_AT_ONCE // len(self.constraints), 2_000)
        with progress(doing, len(accounts)) as advance:
            for start in range(0, len(accounts), step):
                matrix = self.matrix(accounts[start : start + step])
                yield slice(start, start + step), matrix
                advance(len(matrix))
