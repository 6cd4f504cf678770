"""A bundle's fields, and how a table of decisions becomes the arrays that the methods take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.columns import feature
from reliax.config import Features
from reliax.methods.input_check import Inputs
from reliax.methods.rounding import NO_LEVELS, Levels, fit_levels


@dataclass(frozen=True)
class NumericField:
    name: str
    special: tuple[float, ...]
    levels: Levels = NO_LEVELS


@dataclass(frozen=True)
class CategoricalField:
    """Code 0 is missing, then come `categories`, commonest first, then one code for all unseen."""

    name: str
    categories: tuple[str, ...]

    def encode(self, column: pa.ChunkedArray) -> np.ndarray:
        places = pc.index_in(column, self._values).fill_null(len(self._values))
        return places.to_numpy()

    @cached_property
    def _values(self) -> pa.Array:
        return pa.array([None, *self.categories], pa.string())


@dataclass(frozen=True)
class Fields:
    numeric: tuple[NumericField, ...]
    categorical: tuple[CategoricalField, ...]

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.numeric] + [field.name for field in self.categorical]

    def encode(self, rows: pa.Table) -> Inputs:
        # Filled field by field, and handed on transposed.
        amounts = np.empty((len(self.numeric), len(rows)))
        codes = np.empty((len(self.numeric) + len(self.categorical), len(rows)), np.int32)
        for place, field in enumerate(self.numeric):
            amounts[place] = field.levels.snap(rows[feature(field.name)].to_numpy())
        codes[: len(amounts)] = np.isnan(amounts)
        for place, field in enumerate(self.numeric):
            for state, code in enumerate(field.special, start=2):
                special = amounts[place] == code
                amounts[place, special], codes[place, special] = np.nan, state
        for place, category in enumerate(self.categorical, start=len(amounts)):
            codes[place] = category.encode(rows[feature(category.name)])
        return Inputs(amounts.T, codes.T)

    def decode(self, inputs: Inputs) -> pa.Table:
        """The inverse of `encode`, for rows with no unseen category."""
        columns = {}
        for field, amounts, codes in zip(self.numeric, inputs.amounts.T, inputs.codes.T, strict=False):
            values = np.where(codes, np.array([0, np.nan, *field.special])[codes], amounts)
            columns[feature(field.name)] = pa.array(values, from_pandas=True)
        for category, codes in zip(self.categorical, inputs.codes.T[len(self.numeric) :], strict=True):
            columns[feature(category.name)] = pa.array([None, *category.categories], pa.string()).take(codes)
        return pa.table(columns)

    def encode_one(self, row: Mapping[str, Any]) -> Inputs:
        """The same for one decision. A table of one row would cost more than its assessment."""
        amounts, codes = [], []
        for field in self.numeric:
            value = row[feature(field.name)]
            value = value if value is None else field.levels.snap_one(value)
            state = 1 if value is None else 2 + field.special.index(value) if value in field.special else 0
            amounts.append(np.nan if state else value)
            codes.append(state)
        for category in self.categorical:
            value, known = row[feature(category.name)], category.categories
            codes.append(0 if value is None else 1 + (known.index(value) if value in known else len(known)))
        return Inputs(np.array([amounts], np.float64), np.array([codes], np.int32))


def fit_fields(features: Features, rows: pa.Table) -> Fields:
    """In order of name, so that reordering the monitor file changes nothing."""
    special = {name: tuple(sorted(set(features.special.get(name, ())))) for name in sorted(features.numeric)}
    return Fields(
        tuple(
            NumericField(name, codes, fit_levels(rows[feature(name)].to_numpy(), codes))
            for name, codes in special.items()
        ),
        tuple(
            CategoricalField(name, commonest_first(rows[feature(name)]))
            for name in sorted(features.categorical)
        ),
    )


def commonest_first(column: pa.ChunkedArray, at_least: int = 1) -> tuple[str, ...]:
    counts = pa.table(pc.value_counts(column.drop_null()).flatten(), ["value", "rows"])
    counts = counts.filter(pc.greater_equal(counts["rows"], at_least))
    return tuple(counts.sort_by([("rows", "descending"), ("value", "ascending")])["value"].to_pylist())


def places_in(names: Sequence[str], rows: pa.Table, column: str) -> np.ndarray:
    """Each row's index into `names`; -1 where its value is another, or blank, or the column is absent."""
    if not names or column not in rows.column_names:
        return np.full(len(rows), -1, np.int32)
    return pc.index_in(rows[column], pa.array(names, pa.string())).fill_null(-1).to_numpy()
