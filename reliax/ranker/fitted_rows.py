"""Which rows a ranker was trained or calibrated on, kept as digests and not as data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from reliax.config.ranker import RankerConfig
from reliax.ranker.features import numbers

_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class FittedRows:
    """Sorted 64-bit digests of the training and calibration rows. Holdout rows are not among them."""

    config: RankerConfig
    inputs: np.ndarray
    ids: np.ndarray
    """Empty where the configuration names no `id`."""

    @classmethod
    def of(cls, config: RankerConfig, accounts: pa.Table, ids: pa.ChunkedArray, fitted: np.ndarray) -> Self:
        by_id = id_digests(ids)[fitted] if config.id else np.empty(0, np.uint64)
        return cls(config, np.unique(_input_digests(config, accounts)[fitted]), np.unique(by_id))

    def has_inputs(self, accounts: pa.Table) -> np.ndarray:
        """Marks the rows whose input values all equal those of a fitted row, under whatever id."""
        return np.isin(_input_digests(self.config, accounts), self.inputs)

    def has_ids(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Marks the accounts that had a fitted row, on whatever date."""
        return np.isin(id_digests(ids), self.ids)


def id_digests(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return _digests(pa.table({"id": ids}), (), ["id"])


def _input_digests(config: RankerConfig, accounts: pa.Table) -> np.ndarray:
    return _digests(accounts, config.numeric_inputs, config.categorical_inputs)


def _digests(table: pa.Table, numeric: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    import pandas as pd

    digests = np.empty(len(table), np.uint64)
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = table[start : start + _ROWS_AT_ONCE]
        # Values are hashed by their bits, so -0.0 and every kind of NaN first get one spelling.
        columns = {name: np.nan_to_num(numbers(rows, name) + 0.0, nan=np.inf) for name in numeric}
        columns |= {name: rows[name].cast(pa.string()).fill_null("").to_numpy() for name in texts}
        digests[start : start + len(rows)] = pd.util.hash_pandas_object(pd.DataFrame(columns), index=False)
    return digests
