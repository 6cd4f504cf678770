"""Checks each chunk of decisions by our own rules, and notes departures from the reference."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from reliax.columns import feature
from reliax.config import Monitor
from reliax.feeds.rules import first_broken_rule
from reliax.formatting import rough_percent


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
    problems = pc.coalesce(rows["problem"], first_broken_rule(monitor, rows))
    rows = rows.set_column(rows.schema.get_field_index("problem"), "problem", problems)
    return Validation(rows, tuple(_notices(monitor, rows, expected)) if expected else ())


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
