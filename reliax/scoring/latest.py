"""A monitor's latest day and batch, for `status`. It starts faster for loading no numpy or pyarrow."""

from typing import Any

import sqlalchemy as sa

from reliax.evidence.tables import batches, route_totals
from reliax.scoring.tables import scored_days


def last_day_asked(connection: sa.Connection, monitor: str) -> sa.Row[Any] | None:
    """Its `day` and `state`."""
    query = scored_days.select().filter_by(monitor=monitor).order_by(scored_days.c.day.desc())
    return connection.execute(query.limit(1)).first()


def last_batch_without_bundle(connection: sa.Connection, monitor: str) -> int:
    """How many of the last batch's decisions came from a model version that had no bundle."""
    last = sa.select(batches.c.batch_id).filter_by(monitor=monitor).order_by(batches.c.batch.desc()).limit(1)
    query = sa.select(route_totals.c.decisions).filter_by(batch_id=last.scalar_subquery(), reason="no_bundle")
    return sum(connection.scalars(query))
