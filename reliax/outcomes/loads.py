"""Writing outcomes, and remembering which files they came from."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.methods.breach import SETTLED_DAYS, Restating
from reliax.outcomes.tables import outcome_loads, outcomes, rejected_outcomes
from reliax.warehouse.bulk import insert_table, one_of

# How far back a feed's habit of restating is measured.
_HABIT_DAYS = 90


@dataclass(frozen=True)
class Load:
    """What was read. The columns of `outcome_loads` say what each means."""

    source_file: str
    version: str | None
    content: str
    updated_until: date | None


@dataclass(frozen=True)
class RowCounts:
    """What became of the rows that were read."""

    stored: int = 0
    already_stored: int = 0
    blank: int = 0
    rejected: int = 0
    withdrawn: int = 0  # those of the stored that took back a bad label

    @property
    def rows_read(self) -> int:
        return self.stored + self.already_stored + self.blank + self.rejected

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(*(rows + getattr(other, name) for name, rows in asdict(self).items()))


def known_versions(connection: sa.Connection, monitor: str, versions: Collection[str]) -> set[str]:
    query = sa.select(outcome_loads.c.version).filter_by(monitor=monitor)
    return set(connection.scalars(query.where(one_of(connection, outcome_loads.c.version, list(versions)))))


def loads_of(connection: sa.Connection, monitor: str, source_file: str) -> dict[int, Load]:
    """Each load of this file or table by its id, oldest first."""
    query = sa.select(*outcome_loads.c["load_id", *Load.__dataclass_fields__])
    query = query.filter_by(monitor=monitor, source_file=source_file).order_by(outcome_loads.c.load_id)
    return {load_id: Load(*load) for load_id, *load in connection.execute(query)}


def has_content(connection: sa.Connection, monitor: str, content: str) -> bool:
    query = sa.select(outcome_loads.c.load_id).filter_by(monitor=monitor, content=content)
    return connection.scalar(query.limit(1)) is not None


def has_repaid_label(connection: sa.Connection, monitor: str) -> bool:
    query = sa.select(outcomes.c.load_id).filter_by(monitor=monitor, label=0)
    return connection.scalar(query.limit(1)) is not None


def begin_load(connection: sa.Connection, monitor: str, load: Load, day: date) -> int:
    run = {"monitor": monitor, "rows_read": 0, "run_date": day, "loaded_at": datetime.now(UTC)}
    row = asdict(load) | asdict(RowCounts()) | run
    return connection.execute(outcome_loads.insert().returning(outcome_loads.c.load_id), row).scalar_one()


def finish_load(connection: sa.Connection, load_id: int, counts: RowCounts) -> None:
    values = asdict(counts) | {"rows_read": counts.rows_read}
    connection.execute(outcome_loads.update().filter_by(load_id=load_id).values(values))


def note_withdrawn(connection: sa.Connection, load_id: int, earlier_load: int) -> None:
    oldest = outcome_loads.c.oldest_withdrawn
    update = (
        outcome_loads.update().filter_by(load_id=load_id).where(oldest.is_(None) | (oldest > earlier_load))
    )
    connection.execute(update.values(oldest_withdrawn=earlier_load))


def restating(connection: sa.Connection, monitor: str, day: date) -> Restating:
    """The bad labels that recent loads took back, as a share of the labels that are old enough."""
    loads, original = outcome_loads.c, outcome_loads.alias()
    query = sa.select(loads.run_date, loads.stored, loads.withdrawn, original.c.run_date.label("first_sent"))
    query = query.outerjoin_from(outcome_loads, original, original.c.load_id == loads.oldest_withdrawn)
    lately = loads.monitor == monitor, loads.run_date.between(day - timedelta(_HABIT_DAYS), day)
    rows = connection.execute(query.where(*lately)).all()
    # A label that was restated within the run that loaded it misled no check.
    late = [row for row in rows if row.first_sent and row.first_sent < row.run_date]
    if not late:
        return Restating()
    days = min(max((row.run_date - row.first_sent).days for row in late), SETTLED_DAYS)
    withdrawn = sum(row.withdrawn for row in late)
    aged = sum(row.stored - row.withdrawn for row in rows if (day - row.run_date).days >= days)
    return Restating(withdrawn / max(aged, withdrawn), days)


def add_outcomes(connection: sa.Connection, monitor: str, load_id: int, first: int, rows: pa.Table) -> None:
    rows = rows.append_column("position", pa.array(np.arange(first, first + len(rows))))
    insert_table(connection, outcomes, _of_monitor(rows, monitor), load_id=load_id)


def add_rejected(connection: sa.Connection, monitor: str, load_id: int, rows: pa.Table) -> int:
    """Keeps the rows that were not rejected before, and says how many they are."""
    if not len(rows):
        return 0
    prints = rows["fingerprint"].unique()
    query = sa.select(rejected_outcomes.c.fingerprint).filter_by(monitor=monitor)
    query = query.where(one_of(connection, rejected_outcomes.c.fingerprint, prints.to_pylist()))
    known = pc.is_in(prints, pa.array(connection.scalars(query).all(), pa.string()))
    fresh = rows.take(pc.index_in(prints.filter(pc.invert(known)), rows["fingerprint"]))
    insert_table(connection, rejected_outcomes, _of_monitor(fresh, monitor), load_id=load_id)
    return len(fresh)


def _of_monitor(rows: pa.Table, monitor: str) -> pa.Table:
    return rows.append_column("monitor", pa.repeat(monitor, len(rows)))
