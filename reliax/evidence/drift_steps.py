"""The drift test's stored steps, and the bin counts behind PSI."""

from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

import sqlalchemy as sa

from reliax.evidence.tables import bin_counts, drift_steps

Step = sa.Row[*tuple[Any, ...]]


def add_step(connection: sa.Connection, monitor: str, bundle_id: str, **step: object) -> None:
    connection.execute(drift_steps.insert(), {"monitor": monitor, "bundle_id": bundle_id, **step})


def latest_steps(connection: sa.Connection, monitor: str, bundle_id: str, most: int) -> Sequence[Step]:
    """Newest first."""
    query = drift_steps.select().filter_by(monitor=monitor, bundle_id=bundle_id)
    return connection.execute(query.order_by(drift_steps.c.step_id.desc()).limit(most)).all()


def counted_steps(
    connection: sa.Connection, monitor: str, bundle_id: str, voided: Collection[int]
) -> list[Step]:
    """The batches in the test as it stands: those since its last restart that were not voided."""
    steps = drift_steps.c
    ours = steps.monitor == monitor, steps.bundle_id == bundle_id
    restart = connection.scalar(sa.select(sa.func.max(steps.step_id)).where(*ours, steps.kind == "restart"))
    query = sa.select(steps.batch, steps.run_date, steps.counts, steps.tolerance)
    query = query.where(*ours, steps.kind == "batch", steps.step_id > (restart or 0)).order_by(steps.step_id)
    return [step for step in connection.execute(query) if step.batch not in voided]


def add_bin_counts(
    connection: sa.Connection, monitor: str, bundle_id: str, day: date, batch: int, counts: list[list[int]]
) -> None:
    key = {"monitor": monitor, "bundle_id": bundle_id, "decision_date": day, "batch": batch}
    connection.execute(bin_counts.insert(), key | {"counts": counts})


def bin_counts_of_batches(
    connection: sa.Connection, monitor: str, bundle_id: str, batches: Collection[int]
) -> list[list[list[int]]]:
    query = sa.select(bin_counts.c.counts).filter_by(monitor=monitor, bundle_id=bundle_id)
    return list(connection.scalars(query.where(bin_counts.c.batch.in_(batches))))
