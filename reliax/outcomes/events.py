"""What outcomes add to the audit log, and the digests that tie its entries to the stored rows."""

import io
from collections.abc import Iterable, Mapping
from datetime import date
from hashlib import sha256
from typing import Any

import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

from reliax.digests import canonical, digest
from reliax.governance import audit_log
from reliax.governance.events import Event
from reliax.governance.tables import audit_log as log
from reliax.outcomes.tables import outcome_checks, outcome_claims, outcome_loads, outcomes
from reliax.warehouse.bulk import IDS_PER_QUERY, fetch_table

# The columns that the digests cover are a stored format.
SEALED_OUTCOME = pa.schema(
    {"decision_id": pa.string(), "horizon_days": pa.int32(), "label": pa.int8()}
    | {"as_of": pa.date32(), "days_past_due": pa.int32(), "closed": pa.bool_()}
)
_SEALED_CHECK = {
    outcome_checks: ("horizon_days", "due", "arrived", "coverage", "default_rate", "verdict"),
    outcome_claims: (
        *("horizon_days", "bundle_id", "policy_id", "measure", "kind", "group_name"),
        *("decisions", "rate", "verdict"),
    ),
}


class OutcomesLoaded(Event):
    """The subject is the load's id. The fields but `sha256` repeat its row of `outcome_loads`."""

    action = "outcomes"

    run_date: date
    stored: int
    withdrawn: int
    oldest_withdrawn: int | None
    sha256: str

    @classmethod
    def of(cls, load: Mapping[Any, Any], sha256: str) -> "OutcomesLoaded":
        return cls(**{name: load[name] for name in cls.model_fields if name != "sha256"}, sha256=sha256)


class OutcomesChecked(Event):
    """The subject is the check's date."""

    action = "check"

    sha256: str
    settings: str | None  # a digest of those that it ran under; none for a check of release 0.2.0


class LabelValues(Event):
    """What the values of the label column meant in the calibration data. The subject is that column."""

    action = "labels"

    bad: tuple[str, ...]
    good: tuple[str, ...]


def as_csv(rows: pa.Table) -> bytes:
    text = io.BytesIO()
    # Arrow garbles a table whose first chunk is empty.
    pyarrow.csv.write_csv(rows.combine_chunks(), text, pyarrow.csv.WriteOptions(include_header=False))
    return text.getvalue()


def stored_load(connection: sa.Connection, load: Mapping[Any, Any]) -> OutcomesLoaded:
    """The event that a row of `outcome_loads`, and its outcomes as they are now, would have."""
    query = sa.select(*outcomes.c[*SEALED_OUTCOME.names])
    query = query.filter_by(load_id=load["load_id"], monitor=load["monitor"]).order_by(outcomes.c.position)
    content = sha256()
    for first in range(0, load["stored"], IDS_PER_QUERY):
        piece = query.where(outcomes.c.position.between(first, first + IDS_PER_QUERY - 1))
        content.update(as_csv(fetch_table(connection, piece, SEALED_OUTCOME)))
    return OutcomesLoaded.of(load, content.hexdigest())


def check_digest(connection: sa.Connection, monitor: str, day: date) -> str:
    """Over that date's verdicts and tests, as they are stored."""
    lines: list[str] = []
    for table, names in _SEALED_CHECK.items():
        query = sa.select(*table.c[*names]).filter_by(monitor=monitor, check_date=day)
        lines += sorted(canonical(list(row)) for row in connection.execute(query))
    return digest("\n".join(lines))


def check_dates(connection: sa.Connection, monitor: str) -> Iterable[date]:
    query = sa.union(*(sa.select(table.c.check_date).filter_by(monitor=monitor) for table in _SEALED_CHECK))
    return sorted(connection.scalars(query))


def record_check(connection: sa.Connection, monitor: str, day: date, settings: str | None) -> None:
    """Running a date again adds an entry only if it found something else."""
    event = OutcomesChecked(sha256=check_digest(connection, monitor, day), settings=settings)
    query = sa.select(log.c.details).filter_by(monitor=monitor, action=event.action, subject=str(day))
    if connection.scalar(query.order_by(log.c.sequence.desc()).limit(1)) != event.details():
        audit_log.append(connection, monitor, event, str(day))


def is_chained(connection: sa.Connection, monitor: str) -> bool:
    """Release 0.2.0 kept outcomes out of the audit log."""
    ours = log.c.monitor == monitor, log.c.action.in_([OutcomesLoaded.action, OutcomesChecked.action])
    return bool(connection.scalar(sa.select(sa.exists().where(*ours))))


def record_earlier_runs(connection: sa.Connection, monitor: str) -> None:
    """Brings an upgraded warehouse's loads and checks into the chain."""
    loads = outcome_loads.select().filter_by(monitor=monitor).order_by(outcome_loads.c.load_id)
    for load in connection.execute(loads).mappings().all():
        audit_log.append(connection, monitor, stored_load(connection, load), str(load["load_id"]))
    for day in check_dates(connection, monitor):
        record_check(connection, monitor, day, settings=None)
