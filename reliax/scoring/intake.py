"""What has been read from the decisions feed, and which days have been asked for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date

import sqlalchemy as sa

from reliax.scoring.tables import deliveries, scored_days
from reliax.warehouse.bulk import one_of


@dataclass(frozen=True)
class Delivery:
    """One day's rows in one version of a source. Those of a table with no checksums are never stored."""

    source_file: str
    day: date | None
    row_count: int
    state: str = "waiting"
    fault: str | None = None
    delivery_id: int | None = None


def known_deliveries(connection: sa.Connection, monitor: str, versions: Collection[str]) -> list[Delivery]:
    query = sa.select(*(deliveries.c[name] for name in Delivery.__dataclass_fields__)).filter_by(
        monitor=monitor
    )
    query = query.where(one_of(connection, deliveries.c.version, list(versions)))
    return [Delivery(*row) for row in connection.execute(query.order_by(deliveries.c.delivery_id))]


def register(
    connection: sa.Connection, monitor: str, source_file: str, version: str, days: Mapping[date | None, int]
) -> None:
    if days and not known_deliveries(connection, monitor, [version]):
        shared = {"monitor": monitor, "source_file": source_file, "version": version, "state": "waiting"}
        connection.execute(
            deliveries.insert(), [shared | {"day": day, "row_count": rows} for day, rows in days.items()]
        )


def mark(
    connection: sa.Connection,
    marked: Collection[Delivery],
    state: str,
    batch: int | None = None,
    fault: str | None = None,
) -> None:
    ids = [delivery.delivery_id for delivery in marked if delivery.delivery_id is not None]
    untaken = deliveries.update().where(deliveries.c.delivery_id.in_(ids), deliveries.c.state != "taken")
    connection.execute(untaken.values(state=state, batch=batch, fault=fault))


def reopen_after(connection: sa.Connection, monitor: str, voided_batch: int, days: Collection[date]) -> None:
    """A resend that came before the void was quarantined as a conflict, so it is to be read again."""
    later = (
        deliveries.update()
        .filter_by(monitor=monitor)
        .where(deliveries.c.batch > voided_batch, deliveries.c.day.in_(days))
    )
    connection.execute(later.values(state="waiting", batch=None))


def day_states(connection: sa.Connection, monitor: str) -> dict[date, str]:
    """Each day that has been asked for, in order, with its state."""
    query = (
        sa.select(scored_days.c.day, scored_days.c.state)
        .filter_by(monitor=monitor)
        .order_by(scored_days.c.day)
    )
    return {day: state for day, state in connection.execute(query)}  # noqa: C416


def set_day_state(connection: sa.Connection, monitor: str, day: date, state: str) -> None:
    """A day that has been scored stays so."""
    before = connection.scalar(sa.select(scored_days.c.state).filter_by(monitor=monitor, day=day))
    if before is None:
        connection.execute(scored_days.insert().values(monitor=monitor, day=day, state=state))
    elif before not in ("scored", state):
        connection.execute(scored_days.update().filter_by(monitor=monitor, day=day).values(state=state))
