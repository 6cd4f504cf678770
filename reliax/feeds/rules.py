"""What a parsed decision must be, beyond readable. An unusual but valid value breaks no rule."""

import sys
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from reliax.columns import feature
from reliax.config import Monitor
from reliax.feeds.values import flags


@dataclass(frozen=True)
class Rule:
    column: str
    problem: str
    bounds: tuple[float, float] | None = None
    """The range that values must lie in. With none, the rule is that the value is present."""

    def broken_by(self, rows: pa.Table) -> np.ndarray:
        if self.bounds is None:
            return flags(rows[self.column].is_null())
        values = rows[self.column].to_numpy()
        return (values < self.bounds[0]) | (values > self.bounds[1])


FINITE = (-sys.float_info.max, sys.float_info.max)


def decision_rules(monitor: Monitor) -> list[Rule]:
    feed = monitor.decisions
    keys = [Rule("decision_id", f"{feed.id!r} is blank"), Rule("decided_at", f"{feed.time!r} is blank")]
    if feed.ranker:
        return keys
    return [
        *keys,
        Rule("score", f"{feed.score!r} is blank"),
        Rule("score", f"{feed.score!r} is outside 0 to 1; `decisions.score` must name a probability", (0, 1)),
    ]


def field_rules(monitor: Monitor) -> list[Rule]:
    numbers = {feature(name): name for name in monitor.features.numeric}
    if monitor.decisions.exposure:
        numbers["exposure"] = monitor.decisions.exposure
    return [Rule(column, f"{name!r} is infinite", FINITE) for column, name in numbers.items()]


def first_problems(problems: list[str], broken: list[np.ndarray], count: int) -> pa.Array:
    """For each of `count` rows, the first problem among whose positions it is."""
    which = np.full(count, -1)
    for index in reversed(range(len(problems))):
        which[broken[index]] = index
    return pa.array(problems, pa.string()).take(pa.array(which, mask=which < 0))


def first_broken_rule(monitor: Monitor, rows: pa.Table) -> pa.Array:
    rules = decision_rules(monitor) + field_rules(monitor)
    return first_problems(
        [rule.problem for rule in rules], [rule.broken_by(rows) for rule in rules], len(rows)
    )
