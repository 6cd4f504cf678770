"""Stored results of the lender's suite. Reading them needs no Great Expectations."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime
from typing import Any

import sqlalchemy as sa

from reliax.digests import canonical, content_id
from reliax.feeds.tables import expectation_results


@dataclass(frozen=True)
class ExpectationResult:
    """See `expectation_results` for each field."""

    position: int
    expectation: str
    column_name: str | None
    settings: dict[str, Any]
    description: str
    on_failure: str
    success: bool
    row_count: int
    unexpected_count: int | None
    observed: float | None


def insert(
    connection: sa.Connection,
    monitor: str,
    day: date,
    batch: int | None,
    results: Sequence[ExpectationResult],
) -> None:
    """A refusal that only repeats an earlier one is not stored again."""
    rows = [asdict(result) for result in results]
    key = {"monitor": monitor, "run_date": day, "check_id": content_id(canonical([batch, rows]))}
    if rows and not connection.execute(sa.select(expectation_results).filter_by(**key).limit(1)).first():
        shared = key | {"batch": batch, "checked_at": datetime.now(UTC)}
        connection.execute(expectation_results.insert(), [row | shared for row in rows])


def latest(connection: sa.Connection, monitor: str, days: int = 30) -> Sequence[sa.Row[Any]]:
    """The rows of the last `days` days that were checked, newest first."""
    stored = expectation_results.c
    checked = sa.select(stored.run_date).filter_by(monitor=monitor).distinct()
    recent = connection.scalars(checked.order_by(stored.run_date.desc()).limit(days)).all()
    query = sa.select(expectation_results).filter_by(monitor=monitor)
    query = query.where(stored.run_date >= min(recent, default=date.max))
    order = stored.run_date.desc(), stored.checked_at.desc(), stored.position
    return connection.execute(query.order_by(*order)).all()
