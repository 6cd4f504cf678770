"""What a parsed decision must be, beyond readable, and notices of departures from the reference."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.columns import feature
from reliax.config import Monitor
from reliax.feeds.values import flags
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
    problems = pc.coalesce(rows["problem"], first_broken_rule(monitor, rows))
    rows = rows.set_column(rows.schema.get_field_index("problem"), "problem", problems)
    return Validation(rows, tuple(_notices(monitor, rows, expected)) if expected else ())


def first_broken_rule(monitor: Monitor, rows: pa.Table) -> pa.Array:
    """Null for a row that breaks none. An unusual but valid value breaks no rule."""
    which = np.full(len(rows), -1)
    problems: list[str] = []
    for broken, problem in _rules(monitor, rows):
        if broken.any():
            which[broken & (which < 0)] = len(problems)
            problems.append(problem)
    return pa.array(problems, pa.string()).take(pa.array(which, mask=which < 0))


def _rules(monitor: Monitor, rows: pa.Table) -> Iterator[tuple[np.ndarray, str]]:
    def outside(column: str, low: float, high: float) -> np.ndarray:
        values = rows[column].to_numpy()
        return (values < low) | (values > high)

    feed = monitor.decisions
    yield flags(rows["decision_id"].is_null()), f"{feed.id!r} is blank"
    yield flags(rows["decided_at"].is_null()), f"{feed.time!r} is blank"
    if feed.score:
        yield flags(rows[feed.score_column].is_null()), f"{feed.score!r} is blank"
        if not feed.scale:
            problem = "is outside 0 to 1; `decisions.score` must name a probability"
            yield outside("score", 0, 1), f"{feed.score!r} {problem}"
        elif not feed.scale.grades:
            problem = "is not a plausible score on `decisions.scale`"
            yield outside("points", *feed.scale.plausible_points), f"{feed.score!r} {problem}"
    numbers = {feature(name): name for name in monitor.features.numeric}
    for column, name in (numbers | ({"exposure": feed.exposure} if feed.exposure else {})).items():
        yield outside(column, -sys.float_info.max, sys.float_info.max), f"{name!r} is infinite"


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
