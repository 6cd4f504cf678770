"""Writing outcomes, and remembering which files they came from."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.warehouse.bulk import insert_table, one_of
from reliax.warehouse.schema.outcomes import outcome_loads, outcomes, rejected_outcomes


@dataclass(frozen=True)
class RowCounts:
    """What became of the rows that were read."""

    stored: int = 0
    already_stored: int = 0
    blank: int = 0
    rejected: int = 0

    @property
    def rows_read(self) -> int:
        return self.stored + self.already_stored + self.blank + self.rejected

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(*(rows + getattr(other, name) for name, rows in asdict(self).items()))


def known_versions(connection: sa.Connection, monitor: str, versions: Collection[str]) -> set[str]:
    query = sa.select(outcome_loads.c.version).filter_by(monitor=monitor)
    return set(connection.scalars(query.where(one_of(connection, outcome_loads.c.version, list(versions)))))


def loads_of(connection: sa.Connection, monitor: str, source_file: str) -> dict[int, str]:
    """The content of each load of this file, oldest first."""
    query = sa.select(outcome_loads.c.load_id, outcome_loads.c.content)
    query = query.filter_by(monitor=monitor, source_file=source_file).order_by(outcome_loads.c.load_id)
    return {row.load_id: row.content for row in connection.execute(query)}


def has_content(connection: sa.Connection, monitor: str, content: str) -> bool:
    query = sa.select(outcome_loads.c.load_id).filter_by(monitor=monitor, content=content)
    return connection.scalar(query.limit(1)) is not None


def begin_load(
    connection: sa.Connection, monitor: str, source_file: str, version: str | None, content: str, day: date
) -> int:
    source = {"monitor": monitor, "source_file": source_file, "version": version, "content": content}
    load = source | asdict(RowCounts()) | {"rows_read": 0, "run_date": day, "loaded_at": datetime.now(UTC)}
    return connection.execute(outcome_loads.insert().returning(outcome_loads.c.load_id), load).scalar_one()


def finish_load(connection: sa.Connection, load_id: int, counts: RowCounts) -> None:
    values = asdict(counts) | {"rows_read": counts.rows_read}
    connection.execute(outcome_loads.update().filter_by(load_id=load_id).values(values))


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
