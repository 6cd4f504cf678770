"""The last year's due cohorts of one bundle and policy, at one horizon."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sa

from reliax.methods.breach import WINDOW_DAYS
from reliax.methods.tallies import COUNTS
from reliax.outcomes import cohorts
from reliax.outcomes.baseline import Baseline, Baselines, Group, Tally


@dataclass(frozen=True)
class Window:
    baseline: Baseline
    horizon: int
    days: list[date]  # oldest first
    groups: dict[Group, int]  # each one's place in `counts`
    counts: np.ndarray  # (days, groups, COUNTS)
    score_sums: np.ndarray  # (days, 4, bins)
    booked_only: bool

    def of(self, group: Group, count: str) -> np.ndarray:
        """Day by day."""
        if group not in self.groups:
            return np.zeros(len(self.days), np.int64)
        return self.counts[:, self.groups[group], COUNTS.index(count)].astype(np.int64)

    @cached_property
    def total(self) -> Tally:
        return Tally(list(self.groups), self.counts.sum(axis=0, dtype=np.int64), self.score_sums.sum(axis=0))

    @property
    def key(self) -> dict[str, object]:
        """The columns that each of its stored figures carries."""
        return {
            "horizon_days": self.horizon,
            "bundle_id": self.baseline.bundle_id,
            "policy_id": self.baseline.policy_id,
            "population": population(self.booked_only),
        }


def population(booked_only: bool) -> str:
    return "booked loans" if booked_only else "all decisions"


def first_day(horizon: int, as_of: date) -> date:
    return as_of - timedelta(horizon + WINDOW_DAYS - 1)


def load_windows(
    connection: sa.Connection, monitor: str, baselines: Baselines, horizon: int, as_of: date
) -> Iterator[Window]:
    span = first_day(horizon, as_of), as_of - timedelta(horizon)
    scored_by = defaultdict(list)
    for row in cohorts.tallies_between(connection, monitor, horizon, *span):
        scored_by[row.bundle_id, row.policy_id].append(row)
    for key, rows in scored_by.items():
        if baseline := baselines[key]:
            yield _stacked(baseline, horizon, rows)


def _stacked(baseline: Baseline, horizon: int, rows: Sequence[sa.Row[Any]]) -> Window:
    groups: dict[Group, int] = {}
    places = {
        listed: [groups.setdefault(Group(*group), len(groups)) for group in json.loads(listed)]
        for listed in dict.fromkeys(row.groups for row in rows)
    }
    counts = np.zeros((len(rows), len(groups), len(COUNTS)), np.int32)
    for day, row in enumerate(rows):
        counts[day, places[row.groups]] = np.frombuffer(row.group_counts, "<i4").reshape(-1, len(COUNTS))
    sums = np.frombuffer(b"".join(row.score_sums for row in rows), "<f8").reshape(len(rows), 4, -1)
    days = [row.decision_date for row in rows]
    return Window(baseline, horizon, days, groups, counts, sums, any(row.booked_only for row in rows))
