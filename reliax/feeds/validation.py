"""Checks each chunk of decisions with Great Expectations, and notes departures from the reference."""

import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.columns import feature
from reliax.config import Monitor
from reliax.feeds.rules import FINITE, Rule, decision_rules, field_rules, first_problems
from reliax.formatting import rough_percent

# Each expectation has a fixed cost, so one column stands for all of the numeric fields.
_LARGEST_FIELD = "largest_field"
_RESULT_FORMAT = {
    "result_format": "COMPLETE",
    "return_unexpected_index_query": False,
    "partial_unexpected_count": 0,
}

# A context holds one batch at a time.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Expected:
    """What the bundle's reference was like, by the lender's field names."""

    complete: frozenset[str]
    """The fields that were never blank."""
    categories: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Validation:
    rows: pa.Table
    notices: tuple[str, ...]
    """Departures from the reference, as shares of the sound rows. They quarantine nothing."""


def validate(monitor: Monitor, rows: pa.Table, expected: Expected | None) -> Validation:
    if not len(rows):
        return Validation(rows, ())
    rules, of_fields = decision_rules(monitor), field_rules(monitor)
    largest = np.zeros(len(rows))
    for rule in of_fields:
        np.fmax(largest, np.abs(rows[rule.column].to_numpy()), out=largest)
    checked = rows.select(list({rule.column for rule in rules})).append_column(
        _LARGEST_FIELD, pa.array(largest)
    )
    # Great Expectations hashes its input, which is slow for text. A length is null just where the id is.
    at = checked.schema.get_field_index("decision_id")
    checked = checked.set_column(at, "decision_id", pc.binary_length(rows["decision_id"]))
    *broken, infinite = _unexpected_rows(checked, [*rules, Rule(_LARGEST_FIELD, "", FINITE)])
    if len(infinite):
        suspects = rows.take(infinite)
        broken += [infinite[rule.broken_by(suspects)] for rule in of_fields]
        rules += of_fields
    if any(map(len, broken)):
        found = first_problems([rule.problem for rule in rules], broken, len(rows))
        at = rows.schema.get_field_index("problem")
        rows = rows.set_column(at, "problem", pc.coalesce(rows["problem"], found))
    return Validation(rows, tuple(_notices(monitor, rows, expected)) if expected else ())


def _unexpected_rows(checked: pa.Table, rules: list[Rule]) -> list[np.ndarray]:
    """The positions of the rows that break each rule."""
    with _one_at_a_time:
        definition = _batch_definition()
        import great_expectations as gx

        expectations = [
            gx.expectations.ExpectColumnValuesToBeBetween(
                column=rule.column, min_value=rule.bounds[0], max_value=rule.bounds[1], meta={"rule": index}
            )
            if rule.bounds
            else gx.expectations.ExpectColumnValuesToNotBeNull(column=rule.column, meta={"rule": index})
            for index, rule in enumerate(rules)
        ]
        batch = definition.get_batch({"dataframe": checked.to_pandas()})
        outcome = batch.validate(gx.ExpectationSuite("decisions", expectations), result_format=_RESULT_FORMAT)
    # An expectation that could not run has no list, and so raises here: it must not pass for a clean one.
    found = {
        result.expectation_config.meta["rule"]: result.result["unexpected_index_list"]
        for result in outcome.results
    }
    return [np.array(found[index], np.int64) for index in range(len(rules))]


@cache
def _batch_definition() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types import base

    settings = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(project_config=settings, mode="ephemeral")
    asset = context.data_sources.add_pandas("feed").add_dataframe_asset("decisions")
    return asset.add_batch_definition_whole_dataframe("chunk")


def _notices(monitor: Monitor, rows: pa.Table, expected: Expected) -> Iterator[str]:
    if rows["problem"].null_count < len(rows):
        rows = rows.filter(rows["problem"].is_null())
    for name in monitor.features.names:
        column = rows[feature(name)]
        if name in expected.complete and column.null_count:
            share = rough_percent(column.null_count / len(rows))
            yield f"{name} is blank in {share} of rows, and never was in the reference"
        if name in expected.categories:
            known = pc.is_in(column, pa.array([*expected.categories[name], None], pa.string()))
            if unseen := len(rows) - pc.sum(known, min_count=0).as_py():
                share = rough_percent(unseen / len(rows))
                yield f"{name} has a category that the reference never held in {share} of rows"
