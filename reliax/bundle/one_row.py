"""One decision as the arrays that the methods take. A table of one row costs more than its assessment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from reliax.bundle.fields import Fields
from reliax.columns import feature
from reliax.methods.input_check import Inputs


def encode_one(fields: Fields, row: Mapping[str, Any]) -> Inputs:
    """Gives what `Fields.encode` would."""
    amounts, codes = [], []
    for field in fields.numeric:
        value = row[feature(field.name)]
        state = 1 if value is None else 2 + field.special.index(value) if value in field.special else 0
        amounts.append(np.nan if state else value)
        codes.append(state)
    for category in fields.categorical:
        value, known = row[feature(category.name)], category.categories
        codes.append(0 if value is None else 1 + (known.index(value) if value in known else len(known)))
    return Inputs(np.array([amounts], np.float64), np.array([codes], np.int32))
