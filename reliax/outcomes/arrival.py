"""Whether the outcomes that are due have arrived, and why ids may fail to match."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.evidence import records
from reliax.evidence.tables import batches
from reliax.evidence.tables import records as stored_records
from reliax.methods.labels import is_complete
from reliax.outcomes.cohorts import Row
from reliax.outcomes.judging import first_day, population
from reliax.outcomes.loans import outcomes_feed, reported_by_account
from reliax.outcomes.messages import Overdue, UnmatchedIds
from reliax.outcomes.tables import outcome_loads, outcomes
from reliax.outcomes.tapes import grace_days
from reliax.warehouse.bulk import index_lookups

_VINTAGE_MONTHS = 36
_SAMPLED_IDS = 1_000
# Ids such as 7 and 007 may both be in use, so a few near matches show nothing.
_NEAR_SHARE = 0.02
# How an outcome's id may have been spelt in the decisions, given the lengths of their ids.
_RESPELLINGS: dict[str, Callable[[str, set[int]], set[str]]] = {
    "upper and lower case": lambda text, _: {text.upper(), text.lower(), text.title()},
    "leading zeros": lambda text, lengths: {text.lstrip("0"), *(text.lstrip("0").zfill(n) for n in lengths)},
    "punctuation or spaces": lambda text, _: {re.sub(r"\W|_", "", text)},
}


@dataclass(frozen=True)
class Arrival:
    """Due against arrived at one horizon, over every bundle."""

    monitor: Monitor
    horizon: int
    as_of: date
    cohorts: pa.Table
    last_snapshot: date | None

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
        """Whether enough of the last year's outcomes are in. A cohort may wait for the next tape."""
        reported = self._due_by(self.last_snapshot or self.as_of)
        judged = reported if reported.any() else self._due_by(self.as_of)
        arrived, due = (self.of(count)[judged].sum() for count in ("arrived", "due"))
        return bool(is_complete(arrived, due, self.monitor.policy.completeness))

    @cached_property
    def overdue(self) -> Overdue | None:
        days, due, arrived = self.of("day"), self.of("due"), self.of("arrived")
        expected = self._due_by(self.as_of - timedelta(grace_days(self.monitor) + 1))
        late = expected & ~is_complete(arrived, due, self.monitor.policy.completeness)
        if not late.any():
            return None
        first, last = days[late][0].item(), days[late][-1].item()
        counts = int(due[late].sum()), int(arrived[late].sum())
        return Overdue(
            self.horizon, int(late.sum()), first, last, *counts, (self.as_of - first).days - self.horizon
        )

    def _due_by(self, day: date) -> np.ndarray:
        """Of the last year's cohorts."""
        days, last = self.of("day"), day - timedelta(self.horizon)
        return (days >= np.datetime64(first_day(self.horizon, self.as_of))) & (days <= np.datetime64(last))

    def vintage_rows(self, decision_days: Sequence[date]) -> Iterator[Row]:
        so_far = decision_days[: bisect_right(decision_days, self.as_of)]
        last_days = {day.replace(day=1): day for day in so_far}
        months, loans = self.of("day").astype("datetime64[M]"), self.population
        counts = np.array([self.of(count) for count in ("due", "arrived", "bad")])
        for month, last in list(last_days.items())[-_VINTAGE_MONTHS:]:
            due, arrived, bad = counts[:, months == np.datetime64(month, "M")].sum(axis=1)
            complete = is_complete(arrived, due, self.monitor.policy.completeness)
            reached = complete and (self.as_of - last).days >= self.horizon
            yield {
                "horizon_days": self.horizon,
                "vintage": month,
                "due": int(due),
                "arrived": int(arrived),
                "default_rate": float(bad / arrived) if reached and arrived else None,
                "population": loans,
            }


def unmatched_ids(connection: sa.Connection, monitor: Monitor, none_arrived: bool) -> UnmatchedIds | None:
    """From a sample of the latest load. A feed may rightly hold loans that were never scored here.

    So it is a fault only if ids would match in another spelling, or if none matches and nothing has arrived.
    """
    loads = outcome_loads.select().filter_by(monitor=monitor.name).where(outcome_loads.c.stored > 0)
    load = connection.execute(loads.order_by(outcome_loads.c.load_id.desc()).limit(1)).first()
    batch = connection.scalar(
        sa.select(sa.func.max(batches.c.batch_id)).filter_by(monitor=monitor.name).where(batches.c.stored > 0)
    )
    if load is None or batch is None or reported_by_account(monitor):
        return None
    places = np.unique(np.linspace(0, load.stored - 1, _SAMPLED_IDS).astype(int)).tolist()
    query = sa.select(outcomes.c.decision_id).filter_by(load_id=load.load_id)
    sample = set(connection.scalars(query.where(outcomes.c.position.in_(places))))
    query = sa.select(stored_records.c.decision_id).filter_by(batch_id=batch)
    decided = connection.scalars(query.limit(_SAMPLED_IDS)).all()

    def with_record(ids: set[str]) -> set[str]:
        with index_lookups(connection):
            return set(
                connection.scalars(records.with_ids(connection, monitor.name, sorted(ids), ["decision_id"]))
            )

    unmatched, lengths, near = sample - with_record(sample), set(map(len, decided)), {}
    for cause, respell in _RESPELLINGS.items():
        spellings = {text: respell(text, lengths) - sample for text in unmatched}
        found = with_record(set().union(*spellings.values()))
        if (count := sum(bool(others & found) for others in spellings.values())) > _NEAR_SHARE * len(sample):
            near[cause] = count
    # Labels with like ids may be the calibration's, and the rest are then overdue. A tape has no such net.
    foreign = unmatched == sample and (outcomes_feed(monitor).is_tape or _form(unmatched) != _form(decided))
    if not near and not (none_arrived and foreign):
        return None
    return UnmatchedIds(load.source_file, len(sample), len(unmatched), near, _form(unmatched), _form(decided))


def _form(ids: Collection[str]) -> str:
    """The commonest pattern, such as AA-9999, which an alert may show where it may not show an id."""
    forms = (
        "".join("9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in text)
        for text in sorted(ids)
    )
    return Counter(forms).most_common(1)[0][0]
