"""Removes applicants' inputs, by request or by age. The chain stays whole, and records each removal."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import sqlalchemy as sa

from reliax.audit import blanking
from reliax.config import Monitor
from reliax.errors import ReliaxError, WarehouseError
from reliax.evidence.removals import Removals
from reliax.governance import audit_log
from reliax.governance.audit_log import Entry
from reliax.ranker import work_queue
from reliax.scoring import staging
from reliax.warehouse.database import reading, writing
from reliax.warehouse.dialects import dialect_of


@dataclass(frozen=True)
class Removed:
    """How many records lost their inputs, and how many quarantined rows their raw values."""

    records: int = 0
    quarantined: int = 0


def erase(monitor: Monitor, decision_ids: Sequence[str], by: str, reason: str) -> Removed:
    """Every revision and quarantined row of these decisions. One unknown id stops them all.

    With a ranker, an account's id stands for all of its days.
    """
    with writing(monitor.name) as connection:
        if monitor.decisions.ranker:
            # Snapshots are known by the account alone.
            blanking.blank_rejected_outcomes(connection, monitor.name, decision_ids)
            decision_ids = [
                each
                for name in decision_ids
                for each in work_queue.ids_of_account(connection, monitor.name, name) or [name]
            ]
        removed = _erase(connection, monitor.name, decision_ids, by, reason)
        # A batch that is not sealed yet may hold them too. Its run measures it again.
        staging.clear(connection, monitor.name)
    with reading() as connection:
        if not dialect_of(connection).purge(connection):
            raise WarehouseError(
                "the inputs are erased, but another connection is reading the warehouse, so their old "
                "bytes are still in its files; run the same command again when that has ended"
            )
    return removed


def keep_erased(connection: sa.Connection, monitor: str, batch: int) -> None:
    """Within a new batch's transaction: a resend or a conflict must not bring erased values back."""
    if ids := blanking.erased_ids_in(connection, monitor, batch):
        _erase(connection, monitor, ids, audit_log.SYSTEM, "it was sent again after its erasure")


def apply_retention(monitor: Monitor, day: date) -> Removed:
    """Removes what is `retention_days` old on `day`, or today if `day` is still to come."""
    if monitor.retention_days is None:
        return Removed()
    through = date.fromordinal(max(1, min(day, monitor.today()).toordinal() - monitor.retention_days))
    records = quarantined = 0
    with writing(monitor.name) as connection:
        removals = Removals()
        for entry in audit_log.entries(connection, monitor.name, "retention"):
            removals.apply(entry.sequence, entry.action, entry.figures)
        for entry in audit_log.entries(connection, monitor.name, "score"):
            done = removals.expired_through(entry.sequence)
            if done < through:
                removed = _expire(connection, entry, done, through)
                records, quarantined = records + removed.records, quarantined + removed.quarantined
        if records or quarantined:
            details = {"through": through, "records": records, "quarantined": quarantined}
            reason = f"retention_days is {monitor.retention_days}"
            audit_log.append(
                connection, monitor.name, "retention", str(through), reason=reason, details=details
            )
    return Removed(records, quarantined)


def _expire(connection: sa.Connection, score: Entry, done: date, through: date) -> Removed:
    """Removes a batch's days after `done` and up to `through`."""
    batch, run_date = int(score.subject), date.fromisoformat(score.figures["run_date"])
    days = [date.fromisoformat(day) for day in score.figures["decision_dates"]]
    records = quarantined = 0
    if any(done < day <= through for day in days):
        positions = (
            np.arange(score.figures["stored"])
            if max(days) <= through
            else blanking.positions_through(connection, score.monitor, batch, through)
        )
        records = blanking.blank_inputs(connection, score.monitor, batch, positions)
    if score.figures["quarantined"] and done < run_date:
        quarantined = blanking.blank_quarantined_through(connection, score.monitor, batch, run_date, through)
    return Removed(records, quarantined)


def _erase(connection: sa.Connection, monitor: str, ids: Sequence[str], by: str, reason: str) -> Removed:
    places: dict[str, dict[str, list[list[int]]]] = {name: {"records": [], "quarantined": []} for name in ids}
    positions: dict[int, list[int]] = defaultdict(list)
    for name, batch, position in blanking.records_of(connection, monitor, ids):
        places[name]["records"].append([batch, position])
        positions[batch].append(position)
    for name, batch, position in blanking.quarantined_of(connection, monitor, ids):
        places[name]["quarantined"].append([batch, position])
    if unknown := [name for name, found in places.items() if not any(found.values())]:
        others = f" or of {len(unknown) - 1} more of those ids" if len(unknown) > 1 else ""
        raise ReliaxError(f"{monitor} has no record of a decision {unknown[0]!r}{others}; nothing was erased")

    logged = {entry.subject: entry.figures for entry in audit_log.entries(connection, monitor, "erase")}
    for name, found in places.items():
        if logged.get(name) != found:
            audit_log.append(connection, monitor, "erase", name, actor=by, reason=reason, details=found)
    records = sum(
        blanking.blank_inputs(connection, monitor, batch, np.array(found))
        for batch, found in positions.items()
    )
    blanking.blank_rejected_outcomes(connection, monitor, ids)
    return Removed(records, blanking.blank_quarantined(connection, monitor, ids))
