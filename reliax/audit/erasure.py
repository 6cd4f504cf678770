"""Removes applicants' inputs, by request or by age. The chain stays whole, and records each removal."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.audit.chain import Removals
from reliax.config import Monitor
from reliax.errors import ReliaxError, WarehouseError
from reliax.evidence import calibration_rows
from reliax.evidence.inputs import blanked, pack_inputs, unpack_inputs
from reliax.evidence.records import with_ids
from reliax.evidence.tables import batches, drift_steps, inputs, quarantine, records, verdicts
from reliax.feeds.record_ids import accounts_of
from reliax.governance import audit_log
from reliax.governance.audit_log import Entry
from reliax.governance.bundles import load_bundle
from reliax.governance.events import Erase, Fit, Retention, Score
from reliax.governance.state import load_state
from reliax.outcomes.rejected import blank_rejected
from reliax.outcomes.tables import outcome_loads, outcomes, rejected_outcomes
from reliax.scores import blank_extras, source_of
from reliax.scoring import shards
from reliax.warehouse.bulk import hash_joins, one_of
from reliax.warehouse.database import reading, writing
from reliax.warehouse.dialects import dialect_of

_BETWEEN_CELLS = re.compile(r"[,;|\t:{}]")


@dataclass(frozen=True)
class Removed:
    """How many rows lost their values."""

    records: int = 0
    quarantined: int = 0
    calibration_rows: int = 0
    # Those of format 1 that were fitted on these people. They hold their rows themselves, and cannot change.
    older_bundles: tuple[str, ...] = ()


def erase(monitor: Monitor, ids: Sequence[str], by: str, reason: str) -> Removed:
    """Every revision and quarantined row of these decisions. One unknown id stops them all.

    An account's id stands for all of its days.
    """
    # A new, empty warehouse would answer that it holds nothing on this person.
    with writing(monitor.name, create=False) as connection:
        source = source_of(monitor)
        decisions = {name: source.record_ids(connection, name) for name in ids}
        removed = _erase(connection, monitor.name, decisions, by, reason, monitor.decisions.by_account)
        # A batch that is not sealed yet may hold them too. Its run measures it again.
        shards.clear(connection, monitor.name)
    with reading() as connection:
        if not dialect_of(connection).purge(connection):
            raise WarehouseError(
                "the inputs are erased, but another connection is reading the warehouse, so their old "
                "bytes are still in its files; run the same command again when that has ended"
            )
    return removed


def apply_retention(monitor: Monitor, day: date) -> Removed:
    """Removes what is `retention_days` old on `day`, or today if `day` is still to come."""
    if monitor.retention_days is None:
        return Removed()
    day = min(day, monitor.today())
    through = date.fromordinal(max(1, day.toordinal() - monitor.retention_days))
    records = quarantined = 0
    with writing(monitor.name) as connection:
        removals = Removals()
        for entry in audit_log.entries(connection, monitor.name, Retention):
            removals.apply(entry)
        for score in audit_log.entries(connection, monitor.name, Score):
            done = removals.expired_through(score.sequence)
            if done < through:
                removed = _expire(connection, score, done, through)
                records, quarantined = records + removed.records, quarantined + removed.quarantined
        bundles = tuple(
            sorted(_retired_bundles(connection, monitor, day, through) - removals.expired_bundles)
        )
        fitted = sum(calibration_rows.expire(connection, monitor.name, name) for name in bundles)
        if records or quarantined or bundles:
            event = Retention(through=through, records=records, quarantined=quarantined, bundles=bundles)
            reason = f"retention_days is {monitor.retention_days}"
            audit_log.append(connection, monitor.name, event, str(through), reason=reason)
        old_loads = sa.select(outcome_loads.c.load_id).filter_by(monitor=monitor.name)
        old_loads = old_loads.where(outcome_loads.c.run_date <= through)
        blank_rejected(connection, monitor.name, rejected_outcomes.c.load_id.in_(old_loads))
    return Removed(records, quarantined, fitted)


def _retired_bundles(connection: sa.Connection, monitor: Monitor, day: date, through: date) -> set[str]:
    """Those whose calibration period ended by `through`, and whose rows no job needs any longer."""
    state = load_state(connection, monitor.name)
    needed = {*state.active.values(), *([state.pending.subject] if state.pending else [])}
    # A model's health is measured against its first bundle, and a loan's outcome against its own.
    needed.update(state.first_bundle_of_model[name] for name in state.active.values())
    if monitor.outcomes:
        awaited = drift_steps.c.run_date >= day - timedelta(monitor.outcomes.label_horizon)
        scoring = sa.select(drift_steps.c.bundle_id).filter_by(monitor=monitor.name).where(awaited)
        needed.update(connection.scalars(scoring.distinct()))
    fits = audit_log.entries(connection, monitor.name, Fit)
    return {
        fit.subject
        for fit in fits
        if fit.event.rows_sha256 and monitor.day_of(fit.event.period_end) <= through
    } - needed


def _expire(connection: sa.Connection, score: Entry[Score], done: date, through: date) -> Removed:
    """Removes a batch's days after `done` and up to `through`."""
    batch, run_date = int(score.subject), score.event.run_date
    days = score.event.decision_dates
    records = quarantined = 0
    if any(done < day <= through for day in days):
        positions = (
            np.arange(score.event.stored)
            if max(days) <= through
            else _positions_through(connection, score.monitor, batch, through)
        )
        records = _blank_inputs(connection, score.monitor, batch, positions)
    if score.event.quarantined and done < run_date:
        # A row is as old as its own date says, and at least as old as its batch.
        old = sa.true() if run_date <= through else quarantine.c.decision_date <= through
        quarantined = _blank_quarantined(connection, score.monitor, (quarantine.c.batch == batch) & old)
    return Removed(records, quarantined)


def _erase(
    connection: sa.Connection,
    monitor: str,
    decisions: Mapping[str, list[str]],
    by: str,
    reason: str,
    accounts: bool,
) -> Removed:
    """`decisions` has the ids of the records that each requested id stands for."""
    ids = [name for names in decisions.values() for name in names]
    # An account is logged beside its days: its snapshots, and later calibration files, know it by that id.
    every_name = list(dict.fromkeys([*ids, *decisions]))
    found = {name: Erase(records=[], quarantined=[], calibration=[]) for name in every_name}
    positions: dict[int, list[int]] = defaultdict(list)
    query = with_ids(connection, monitor, ids, ("decision_id", "batch", "position"))
    for row in connection.execute(query.order_by(batches.c.batch)):
        found[row.decision_id].records.append((row.batch, row.position))
        positions[row.batch].append(row.position)
    for name, batch, position in _quarantined_rows(connection, monitor, decisions):
        found[name].quarantined.append((batch, position))

    logged = {entry.subject: entry.event for entry in audit_log.entries(connection, monitor, Erase)}
    fitted = calibration_rows.erase(connection, monitor, every_name, accounts)
    for name, places in found.items():
        places.calibration.extend(
            [*(logged[name].calibration if name in logged else ()), *fitted.get(name, ())]
        )
    older = _older_bundles(connection, monitor, every_name, accounts)

    known = {name for name, places in found.items() if places.records or places.quarantined}
    known.update(logged, fitted, *older.values())
    for table in (outcomes, rejected_outcomes):
        named = sa.select(table.c.decision_id).where(one_of(connection, table.c.decision_id, every_name))
        known.update(connection.scalars(named.where(table.c.monitor + "" == monitor)))
    if unknown := [name for name, names in decisions.items() if known.isdisjoint([name, *names])]:
        others = f" or of {len(unknown) - 1} more of those ids" if len(unknown) > 1 else ""
        raise ReliaxError(f"{monitor} has no record of a decision {unknown[0]!r}{others}; nothing was erased")

    quarantined = 0
    for name, places in found.items():
        if name not in logged or dict(logged[name]) != dict(places):
            audit_log.append(connection, monitor, places, name, actor=by, reason=reason)
        for batch, position in places.quarantined:
            which = (quarantine.c.batch == batch) & (quarantine.c.position == position)
            quarantined += _blank_quarantined(connection, monitor, which)
    blank_rejected(connection, monitor, one_of(connection, rejected_outcomes.c.decision_id, every_name))
    counts = (_blank_inputs(connection, monitor, batch, np.array(at)) for batch, at in positions.items())
    return Removed(sum(counts), quarantined, sum(map(len, fitted.values())), tuple(older))


def _older_bundles(
    connection: sa.Connection, monitor: str, ids: Sequence[str], accounts: bool
) -> dict[str, set[str]]:
    """Each bundle of format 1 that names some of these ids, and which."""
    found = {}
    for entry in audit_log.entries(connection, monitor, Fit):
        if (
            not entry.event.rows_sha256
            and (bundle := load_bundle(connection, monitor, entry.subject)).labelled
        ):
            held = pa.array(bundle.labelled.decision_ids, pa.string())
            names = {*held.to_pylist(), *(accounts_of(held).to_pylist() if accounts else ())}
            if named := names.intersection(ids):
                found[bundle.id] = named
    return found


def _quarantined_rows(
    connection: sa.Connection, monitor: str, decisions: Mapping[str, list[str]]
) -> list[tuple[str, int, int]]:
    """The id, batch and position of each row that is filed under one of these ids, or that holds one."""
    held, ids = quarantine.c, [name for names in decisions.values() for name in names]
    query = sa.select(held.decision_id, held.batch, held.position)
    # The empty text keeps a planner on the index of ids.
    query = query.where(held.monitor + "" == monitor, one_of(connection, held.decision_id, ids))
    rows = {(name, batch, position) for name, batch, position in connection.execute(query)}

    # Release 0.2.0 kept the whole of a line that it could not split, under no id or under the wrong one.
    lines = sa.select(held.raw_values, held.batch, held.position).filter_by(monitor=monitor)
    for raw, batch, position in connection.execute(lines.where(held.raw_values.startswith('{"line":'))):
        line = json.loads(raw)["line"]
        cells = {cell.strip("\"' ") for cell in _BETWEEN_CELLS.split(line)}
        for name, names in decisions.items():
            if name in cells or (_BETWEEN_CELLS.search(name) and name in line):
                rows.add((names[0], batch, position))
    return sorted(rows)


def _positions_through(connection: sa.Connection, monitor: str, batch: int, last_day: date) -> np.ndarray:
    """The batch's records that were decided on or before that day."""
    batch_id = _batch_id(connection, monitor, batch)
    old = (
        sa.select(verdicts.c.verdict).filter_by(batch_id=batch_id).where(verdicts.c.decision_date <= last_day)
    )
    query = sa.select(records.c.position).filter_by(batch_id=batch_id).where(records.c.verdict.in_(old))
    with hash_joins(connection):
        return np.fromiter(connection.scalars(query, execution_options={"yield_per": 50_000}), np.int64)


def _blank_inputs(connection: sa.Connection, monitor: str, batch: int, positions: np.ndarray) -> int:
    """Returns how many of these records still had inputs."""
    blank_extras(connection, monitor, batch, positions)
    batch_id, total = _batch_id(connection, monitor, batch), 0
    starts = sorted(connection.scalars(sa.select(inputs.c.first_position).filter_by(batch_id=batch_id)))
    runs = np.searchsorted(starts, positions, "right") - 1
    for index in np.unique(runs):
        key = {"batch_id": batch_id, "first_position": starts[index]}
        try:
            run = unpack_inputs(connection.execute(sa.select(inputs.c.content).filter_by(**key)).scalar_one())
        except (pa.ArrowException, OSError):
            raise WarehouseError(
                f"the stored inputs of batch {batch} of {monitor} are damaged; run `reliax verify`"
            ) from None
        wanted = np.zeros(len(run), bool)
        wanted[positions[runs == index] - starts[index]] = True
        if count := int((wanted & run["salt"].is_valid().to_numpy()).sum()):
            content = pack_inputs(blanked(run, wanted))
            connection.execute(inputs.update().filter_by(**key).values(content=content))
            total += count
    return total


def _blank_quarantined(connection: sa.Connection, monitor: str, which: sa.ColumnElement[bool]) -> int:
    held = quarantine.update().filter_by(monitor=monitor).where(which, quarantine.c.raw_values.is_not(None))
    return connection.execute(held.values(raw_values=None, salt=None)).rowcount


def _batch_id(connection: sa.Connection, monitor: str, batch: int) -> int:
    return connection.execute(
        sa.select(batches.c.batch_id).filter_by(monitor=monitor, batch=batch)
    ).scalar_one()
