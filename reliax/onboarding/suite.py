"""A first Great Expectations suite, drafted from a sample's fields."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from reliax.onboarding.profile import SampleColumn

_MOST_FIELDS = 20


def draft_suite(name: str, fields: Sequence[SampleColumn]) -> str:
    expectations = list(_expectations(fields[:_MOST_FIELDS]))
    return json.dumps({"name": name, "expectations": expectations}, indent=2) + "\n"


def _expectations(fields: Sequence[SampleColumn]) -> Iterator[dict[str, Any]]:
    """Loose enough that only a broken feed fails them: drift has its own test."""

    def expect(kind: str, column: SampleColumn, **kwargs: Any) -> dict[str, Any]:
        settings = {"column": column.name, **kwargs, "mostly": 0.9}
        return {"type": f"expect_column_values_to_{kind}", "kwargs": settings, "meta": {"on_failure": "warn"}}

    def round_beyond(value: float) -> float:
        """A round bound is no applicant's own value."""
        return math.copysign(10 ** math.ceil(math.log10(2 * abs(value))), value) if value else 0

    for column in fields:
        if column.cells.null_count <= 0.01 * len(column.cells):
            yield expect("not_be_null", column)
        if column.kind == "number" and math.isfinite(column.high - column.low):
            low, high = round_beyond(min(column.low, 0)), round_beyond(max(column.high, 0))
            yield expect("be_between", column, min_value=low, max_value=high)
        elif column.words:
            yield expect("be_in_set", column, value_set=column.texts)
