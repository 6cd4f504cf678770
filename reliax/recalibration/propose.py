"""Fits a candidate bundle and puts it through the gate. Only a named person promotes it."""

from dataclasses import replace
from datetime import date

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.feeds.sources import Location, source_at
from reliax.governance import audit_log
from reliax.governance.state import MonitorState, load_state
from reliax.recalibration import attempt, promotion, recording
from reliax.recalibration.attempt import Attempt
from reliax.recalibration.history import load_history
from reliax.recalibration.result import Recalibration, waiting
from reliax.warehouse.database import reading, warehouse_name, writing

__all__ = ["Recalibration", "recalibrate"]

# An attempt is made again if one of these is recorded while it runs.
_OVERTAKING = ("propose", "refuse", "promote", "reject", "lapse", "rollback", "suspend", "clear", "void")


def recalibrate(monitor: Monitor, day: date, data: Location | None = None) -> Recalibration:
    """As of the end of `day`, from the warehouse or from `data`."""
    lapsed = promotion.lapse_if_stale(monitor, day)
    result = None
    while result is None:
        result = _run(monitor, day, data)
    return replace(result, message=f"{lapsed} {result.message}") if lapsed else result


def _run(monitor: Monitor, day: date, data: Location | None) -> Recalibration | None:
    """The fit holds no lock, so scoring goes on meanwhile. None means that it was overtaken."""
    with reading() as connection:
        state, head = load_state(connection, monitor.name), audit_log.head(connection, monitor.name)
        if not state.active:
            first = monitor.command("calibrate", "--data FILE")
            return Recalibration(
                f"There is no candidate. {monitor.name} has no bundle to replace in the warehouse "
                f"{warehouse_name()}; fit the first with: {first}"
            )
        attempts: list[Attempt] = []
        not_due: list[str] = []
        if state.pending is None and data:
            attempts = [attempt.from_file(connection, monitor, state, source_at(data), day)]
        elif state.pending is None:
            attempts, not_due = _try_each_version(connection, monitor, state, day)
    if not attempts and not_due:
        return Recalibration(" ".join(not_due))

    with writing(monitor.name) as connection:
        if head and audit_log.entries(connection, monitor.name, *_OVERTAKING, after=head.sequence):
            return None
        if proposal := state.pending:
            recording.announce(connection, monitor, proposal, day)
            message = (
                f"Candidate {proposal.subject} has waited for approval since {proposal.figures['date']}."
            )
            return waiting(proposal, f"{message} No other is fitted until it is approved or rejected.")
        results = [
            (recording.refuse if made.failed else recording.propose)(connection, monitor, made, day)
            for made in attempts
        ]
    return results[-1] if results[-1].proposed else results[0]


def _try_each_version(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, day: date
) -> tuple[list[Attempt], list[str]]:
    """Suspended versions first, then the newest, until one has a candidate. Also why others are not due."""
    versions = list(state.active)[::-1] if monitor.decisions.model_version else list(state.active)[-1:]
    attempts, not_due = [], []
    for version in sorted(versions, key=lambda version: not state.suspensions[state.active[version]]):
        history = load_history(connection, monitor, state, version)
        if reason := history.not_due(monitor, day):
            not_due.append(reason)
            continue
        attempts.append(attempt.from_warehouse(connection, monitor, state, history, day))
        if not attempts[-1].failed:
            break
    return attempts, not_due
