"""Which rows a ranker was trained or calibrated on, kept as digests and not as data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from reliax.config.ranker import RankerConfig
from reliax.ranker.features import numbers


@dataclass(frozen=True)
class FittedRows:
    """Sorted 64-bit digests of the training and calibration rows. Holdout rows are not among them."""

    config: RankerConfig
    inputs: np.ndarray
    ids: np.ndarray
    """Empty where the configuration names no `id`."""

    @classmethod
    def of(cls, config: RankerConfig, accounts: pa.Table, ids: pa.ChunkedArray) -> Self:
        digests = id_digests(ids if config.id else ids[:0])
        return cls(config, np.unique(_input_digests(config, accounts)), np.unique(digests))

    def has_inputs(self, accounts: pa.Table) -> np.ndarray:
        """Marks the rows whose input values all equal those of a fitted row, under whatever id."""
        return np.isin(_input_digests(self.config, accounts), self.inputs)

    def has_ids(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Marks the accounts that had a fitted row, on whatever date."""
        return np.isin(id_digests(ids), self.ids)


def _input_digests(config: RankerConfig, accounts: pa.Table) -> np.ndarray:
    # Values are hashed by their bits, so -0.0 and every kind of NaN first get one spelling.
    columns = {
        name: np.nan_to_num(numbers(accounts, name) + 0.0, nan=np.inf) for name in config.numeric_inputs
    }
    return _digests(columns | {name: _texts(accounts[name]) for name in config.categorical_inputs})


def id_digests(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return _digests({"id": _texts(ids)})


def _texts(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.string()).fill_null("").to_numpy(zero_copy_only=False)


def _digests(columns: dict[str, np.ndarray]) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(columns, copy=False), index=False).to_numpy()
