"""Measured parts that wait in the warehouse for their batch to be sealed."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from reliax.scoring.tables import staged_parts

_ABANDONED_AFTER = timedelta(days=1)


def put(connection: sa.Connection, monitor: str, plan: str, part: int, **columns: object) -> None:
    key = {"monitor": monitor, "plan": plan, "part": part}
    connection.execute(staged_parts.delete().filter_by(**key))
    connection.execute(staged_parts.insert(), key | columns | {"staged_at": datetime.now(UTC)})


def outline(connection: sa.Connection, monitor: str, plan: str) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """The plan's parts in order, without their content."""
    query = sa.select(*staged_parts.c["part", "sequence", "first_id", "last_id", "tally"])
    return connection.execute(query.filter_by(monitor=monitor, plan=plan).order_by(staged_parts.c.part)).all()


def content(connection: sa.Connection, monitor: str, plan: str, part: int) -> bytes | None:
    return connection.scalar(
        sa.select(staged_parts.c.content).filter_by(monitor=monitor, plan=plan, part=part)
    )


def clear(connection: sa.Connection, monitor: str, day: date | None = None) -> None:
    """That day's parts and any that were abandoned, or else all. They hold applicants' inputs."""
    ours = staged_parts.delete().filter_by(monitor=monitor)
    abandoned = staged_parts.c.staged_at < datetime.now(UTC) - _ABANDONED_AFTER
    connection.execute(ours.where((staged_parts.c.run_date == day) | abandoned) if day else ours)
