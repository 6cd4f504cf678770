"""What the outcome checks found, and when they ran."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import sqlalchemy as sa

from reliax.outcomes import tables
from reliax.outcomes.tables import outcome_runs


@dataclass
class CheckRows:
    """One check's rows, by the name of their table, less the monitor and the date."""

    outcome_checks: list[Mapping[str, Any]] = field(default_factory=list)
    outcome_claims: list[Mapping[str, Any]] = field(default_factory=list)
    outcome_groups: list[Mapping[str, Any]] = field(default_factory=list)
    validation_figures: list[Mapping[str, Any]] = field(default_factory=list)
    validation_bands: list[Mapping[str, Any]] = field(default_factory=list)
    vintages: list[Mapping[str, Any]] = field(default_factory=list)


def replace_check(connection: sa.Connection, monitor: str, day: date, check: CheckRows) -> None:
    place = {"monitor": monitor, "check_date": day}
    for name, rows in vars(check).items():
        table = getattr(tables, name)
        connection.execute(table.delete().filter_by(**place))
        if rows:
            connection.execute(table.insert().values(place), rows)


def note_run(
    connection: sa.Connection, monitor: str, sequence: int, day: date, decision_days: Sequence[date]
) -> None:
    run = {"monitor": monitor, "sequence": sequence, "check_date": day}
    if connection.execute(outcome_runs.select().filter_by(**run)).first() is None:
        connection.execute(
            outcome_runs.insert(), run | {"last_decision_date": max(decision_days, default=None)}
        )


def last_seen(connection: sa.Connection, monitor: str) -> int:
    """The last entry of the audit log that a check has taken into account."""
    return connection.scalar(sa.select(sa.func.max(outcome_runs.c.sequence)).filter_by(monitor=monitor)) or 0


def checked_before(connection: sa.Connection, monitor: str, sequence: int) -> Any:
    """The latest `check_date` and `last_decision_date` of the checks before that entry of the audit log."""
    latest = (sa.func.max(outcome_runs.c[name]).label(name) for name in ("check_date", "last_decision_date"))
    query = sa.select(*latest).where(outcome_runs.c.monitor == monitor, outcome_runs.c.sequence < sequence)
    return connection.execute(query).one()


def has_check_after(connection: sa.Connection, monitor: str, day: date, up_to: date) -> bool:
    checks = tables.outcome_checks.c
    later = checks.monitor == monitor, checks.check_date > day, checks.check_date <= up_to
    return bool(connection.scalar(sa.select(sa.exists().where(*later))))
