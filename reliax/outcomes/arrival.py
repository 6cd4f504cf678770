"""Due against arrived at one horizon, over every bundle."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.methods.labels import is_complete
from reliax.outcomes import cohorts
from reliax.outcomes.messages import Overdue
from reliax.outcomes.window import first_day, population

_VINTAGE_MONTHS = 36


@dataclass(frozen=True)
class Arrival:
    monitor: Monitor
    horizon: int
    as_of: date
    cohorts: pa.Table

    def of(self, count: str) -> np.ndarray:
        """Day by day."""
        return self.cohorts[count].to_numpy()

    def total(self, count: str) -> int:
        return int(self.of(count).sum())

    @property
    def population(self) -> str:
        return population(self.total("booked_only") > 0)

    @property
    def complete(self) -> bool:
        """Whether enough of the last year's outcomes are in, taken together."""
        arrived, due = (self.of(count)[self._last_year].sum() for count in ("arrived", "due"))
        return bool(is_complete(arrived, due, self.monitor.policy.completeness))

    @property
    def _last_year(self) -> np.ndarray:
        return self.of("day") >= np.datetime64(first_day(self.horizon, self.as_of))

    def overdue(self) -> Overdue | None:
        days, due, arrived = self.of("day"), self.of("due"), self.of("arrived")
        expected_to = self.as_of - timedelta(self.horizon + self.monitor.policy.grace_days)
        expected = self._last_year & (days < np.datetime64(expected_to))
        late = expected & ~is_complete(arrived, due, self.monitor.policy.completeness)
        if not late.any():
            return None
        first, last = days[late][0].item(), days[late][-1].item()
        return Overdue(
            self.horizon, int(late.sum()), first, last, int(due[late].sum()), int(arrived[late].sum())
        )

    def vintage_rows(self, decision_days: Sequence[date]) -> Iterator[dict[str, Any]]:
        so_far = decision_days[: bisect_right(decision_days, self.as_of)]
        last_days = {day.replace(day=1): day for day in so_far}
        months = self.of("day").astype("datetime64[M]")
        for month, last in list(last_days.items())[-_VINTAGE_MONTHS:]:
            within = months == np.datetime64(month, "M")
            due, arrived, bad = (self.of(count)[within].sum() for count in ("due", "arrived", "bad"))
            complete = is_complete(arrived, due, self.monitor.policy.completeness)
            reached = complete and (self.as_of - last).days >= self.horizon
            yield {
                "horizon_days": self.horizon,
                "vintage": month,
                "due": int(due),
                "arrived": int(arrived),
                "default_rate": float(bad / arrived) if reached and arrived else None,
                "population": self.population,
            }


def load_arrival(connection: sa.Connection, monitor: Monitor, horizon: int, as_of: date) -> Arrival:
    return Arrival(monitor, horizon, as_of, cohorts.due_cohorts(connection, monitor.name, horizon, as_of))
