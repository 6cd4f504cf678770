"""Verifies all that the warehouse holds for a monitor, within one snapshot."""

from collections import Counter
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from reliax.alerts.tables import alerts
from reliax.audit import inspection
from reliax.audit.batches import IntactRecords, RecordCheck, checked_quarantine
from reliax.audit.chain import (
    ANNOUNCED_TABLES,
    Head,
    LogSummary,
    check_announced,
    differences,
    entry_place,
    read_log,
)
from reliax.audit.findings import Verification, exhaust
from reliax.audit.replay import Replay
from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.evidence import calibration_rows
from reliax.evidence.tables import batches, bookings, quarantine
from reliax.governance.audit_log import Entry
from reliax.governance.events import Clear, Event, Fit, Score, Suspend, Void
from reliax.governance.tables import audit_log
from reliax.governance.topics import suspension_topic
from reliax.outcomes.check import check_settings
from reliax.outcomes.events import OutcomesChecked, OutcomesLoaded
from reliax.outcomes.tables import outcome_loads
from reliax.outcomes.verify import replay_outcomes, verify_outcomes
from reliax.progress import progress
from reliax.review import queue
from reliax.scoring.commit import BookedLater
from reliax.warehouse import guards, views
from reliax.warehouse.database import warehouse_name
from reliax.warehouse.dialects import dialect_of


def verify(monitor: Monitor, head: Head | None = None, replay: bool = False) -> Verification:
    report = Verification(monitor.name)
    with inspection.inspecting() as connection:
        log = check_log(connection, head, report)
        check_announced_tables(connection, log, report)
        _check_calibration_rows(connection, log, report)
        _check_batches(connection, log, report, Replay(connection, monitor, report) if replay else None)
        _check_reviews(connection, report)
        _check_outcomes(connection, monitor, replay, report)
        _check_bookings(connection, report)
        _check_alerts(connection, log, report)
        _check_for_strays(connection, log, report)
        _check_views_and_guards(connection, report)
    require_something_stored(report)
    return report


def require_something_stored(report: Verification) -> None:
    """An emptied warehouse, or the wrong one, must not pass for intact."""
    if report.intact and report.head is None:
        raise ReliaxError(f"the warehouse {warehouse_name()} holds nothing for {report.monitor}")


def check_log(connection: sa.Connection, head: Head | None, report: Verification) -> LogSummary:
    with report.examining("the audit log", connection):
        return read_log(inspection.rows(connection, audit_log, monitor=report.monitor), head, report)
    return LogSummary()


def check_announced_tables(connection: sa.Connection, log: LogSummary, report: Verification) -> None:
    for action, kind in ANNOUNCED_TABLES.items():
        with report.examining(f"the table {kind.table.name}", connection):
            rows = inspection.rows(connection, kind.table, monitor=report.monitor)
            check_announced(kind, log.announced[action], rows, report)


def stored_entries(connection: sa.Connection, monitor: str, *kinds: type[Event]) -> Iterator[Entry]:
    actions = tuple(kind.action for kind in kinds)
    return (Entry(**row) for row in inspection.rows(connection, audit_log, monitor=monitor, action=actions))


def checked_pieces(
    connection: sa.Connection, score: Entry[Score], log: LogSummary, report: Verification
) -> Iterator[IntactRecords]:
    batch = int(score.subject)
    headers = list(inspection.rows(connection, batches, monitor=score.monitor, batch=batch))
    if len(headers) != 1:
        problem = "is stored twice" if headers else "is missing"
        report.add(f"batch {batch}", f"was sealed by audit entry {score.sequence}, and {problem}")
        return
    report.checked["batches"] += 1
    [header] = headers
    batch_id = header.pop("batch_id")
    logged = dict(score.event) | {"monitor": score.monitor, "batch": batch, "scored_at": score.recorded_at}
    if altered := differences(header, logged):
        report.add(f"batch {batch}", f"differs from audit entry {score.sequence} in {', '.join(altered)}")
    yield from RecordCheck(connection, score, batch_id, log.removals, report).pieces()


def checked_held_rows(
    connection: sa.Connection, score: Entry[Score], log: LogSummary, report: Verification
) -> Iterator[inspection.Row]:
    rows = inspection.rows(connection, quarantine, monitor=score.monitor, batch=int(score.subject))
    return checked_quarantine(score, rows, log.removals, report)


def _check_calibration_rows(connection: sa.Connection, log: LogSummary, report: Verification) -> None:
    for fit in log.announced[Fit.action]:
        bundle_id, removals = fit["bundle_id"], log.removals
        with report.examining(place := f"the calibration rows of bundle {bundle_id}", connection):
            sha256, altered, blank = calibration_rows.check(connection, report.monitor, bundle_id)
            removed: Iterable[int] = removals.calibration[bundle_id]
            if bundle_id in removals.expired_bundles:
                removed = range(len(calibration_rows.load(connection, report.monitor, bundle_id) or ()))
            if sha256 != fit["rows_sha256"]:
                report.add(place, "are missing, or do not match the audit log")
            elif altered:
                report.add(place, f"were edited, the first at position {altered[0]}")
            elif not set(blank).issuperset(removed):
                report.add(place, "were erased, and have been put back")


def _check_batches(
    connection: sa.Connection, log: LogSummary, report: Verification, replay: Replay | None
) -> None:
    kinds = (Score, Void, Clear) if replay else (Score,)
    with report.examining("the batches", connection), progress("Verifying", len(log.batches)) as advance:
        for entry in stored_entries(connection, report.monitor, *kinds):
            if replay:
                with report.examining(f"the replay of {entry_place(entry)}", connection):
                    replay.follow(entry)
            if entry.action != Score.action:
                continue
            with report.examining(f"batch {entry.subject}", connection):
                pieces = checked_pieces(connection, entry, log, report)
                if replay:
                    replay.compare(entry, pieces)
                exhaust(pieces)
            with report.examining(f"quarantine, batch {entry.subject}", connection):
                exhaust(checked_held_rows(connection, entry, log, report))
            advance(1)
        if replay:
            replay.finish()


def _check_reviews(connection: sa.Connection, report: Verification) -> None:
    with report.examining("the table reviews", connection):
        for sequence in queue.altered(connection, report.monitor):
            report.add(f"the reviews of audit entry {sequence}", "were edited, removed or inserted")


def _check_outcomes(connection: sa.Connection, monitor: Monitor, replay: bool, report: Verification) -> None:
    with report.examining("the outcomes", connection):
        for place, problem in verify_outcomes(connection, monitor.name):
            report.add(place, problem)
        checks = list(stored_entries(connection, monitor.name, OutcomesChecked))
        loads = stored_entries(connection, monitor.name, OutcomesLoaded)
        report.checked["outcomes"] += sum(load.event.stored for load in loads)
        report.checked["outcome checks"] += len(checks)
        if not checks and connection.scalar(
            sa.select(sa.exists().where(outcome_loads.c.monitor == monitor.name))
        ):
            report.notes.append("No outcome check is in the chain yet. The next `reliax outcomes` adds them.")
        elif (
            replay
            and checks
            and (not monitor.outcomes or checks[-1].event.settings != check_settings(monitor))
        ):
            report.notes.append("The outcome checks were not replayed: the latest ran under other settings.")
        elif replay:
            for place, problem in replay_outcomes(connection, monitor):
                report.add(place, problem)


def _check_bookings(connection: sa.Connection, report: Verification) -> None:
    with report.examining("the table bookings", connection):
        logged = sum(entry.event.rows for entry in stored_entries(connection, report.monitor, BookedLater))
        stored = connection.scalar(sa.select(sa.func.count()).where(bookings.c.monitor == report.monitor))
        if stored != logged:
            report.add("the table bookings", f"has {stored:,} rows, and the audit log counts {logged:,}")


def _check_alerts(connection: sa.Connection, log: LogSummary, report: Verification) -> None:
    """Alerts are never removed, and each suspension is written with one."""
    with report.examining("the table alerts", connection):
        rows = inspection.rows(connection, alerts, "topic", monitor=report.monitor)
        topics = Counter(row["topic"] for row in rows)
        for entry in stored_entries(connection, report.monitor, Suspend):
            topic = suspension_topic(entry.event.cause, entry.subject)
            if not any(topic in said for said in topics):
                report.add(entry_place(entry), "suspended the guarantee, and its alert is gone")
        if topics.total() < log.alerts:
            report.add("the table alerts", f"has {topics.total():,} rows, and once had {log.alerts:,}")


def _check_for_strays(connection: sa.Connection, log: LogSummary, report: Verification) -> None:
    for table, noun in ((batches, "batch"), (quarantine, "quarantine, batch")):
        with report.examining(f"the table {table.name}", connection):
            held = {
                row["batch"] for row in inspection.rows(connection, table, "batch", monitor=report.monitor)
            }
            for batch in sorted(held - log.batches, key=str):
                report.add(f"{noun} {batch}", "is not on the audit log")
    with report.examining("the tables beneath `evidence`", connection):
        for name, batch_id, count in inspection.orphans(connection):
            report.add(f"{name} with batch_id {batch_id!r}", f"no batch has this id (rows: {count:,})")


def _check_views_and_guards(connection: sa.Connection, report: Verification) -> None:
    dialect = dialect_of(connection)
    for name, query in views.definitions(dialect).items():
        with report.examining(f"the view {name}", connection):
            if not dialect.is_view_of(connection, name, query):
                report.add(f"the view {name}", "was dropped or redefined")
    dropped, redefined = guards.inspect_guards(connection)
    for name in redefined:
        report.add(f"the table {name}", "has a guard that was redefined")
    if dropped:
        report.notes.append(f"Guards against change were dropped or disabled on: {', '.join(dropped)}.")
