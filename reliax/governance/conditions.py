"""How a bundle stands now. `status` uses this, so it reads no bundle's content."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from reliax.config import Monitor, Policy
from reliax.errors import ReliaxError
from reliax.evidence.drift_steps import latest_steps
from reliax.evidence.routing import Conditions, Router
from reliax.governance.audit_log import Entry
from reliax.governance.events import Propose
from reliax.governance.registry import describe_bundle, policy_id
from reliax.governance.state import COVERAGE_LOSS, DRIFT_ALARM, MonitorState, load_state
from reliax.warehouse.database import NoWarehouse, reading, warehouse_name


def bundle_conditions(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle_id: str
) -> Conditions:
    steps = latest_steps(connection, monitor.name, bundle_id, 1)
    period_end = describe_bundle(connection, monitor.name, bundle_id).period_end
    return conditions_at(
        monitor.policy, monitor.timezone, state, bundle_id, steps[0].level if steps else "OK", period_end
    )


def load_router(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle_ids: Iterable[str]
) -> Router:
    conditions = {name: bundle_conditions(connection, monitor, state, name) for name in bundle_ids}
    return Router(monitor.policy, conditions, lender_decides=monitor.decisions.decision is not None)


def conditions_at(
    policy: Policy, timezone: ZoneInfo, state: MonitorState, bundle_id: str, level: str, period_end: datetime
) -> Conditions:
    """`level` is that of the drift test's last step."""
    age = policy.bundle_max_age_days
    last_valid_day = period_end.astimezone(timezone).date() + timedelta(age) if age else None
    unsuspended = Conditions(
        level, None, last_valid_day, state.waived_until(bundle_id), (), bundle_id in state.provisional
    )
    return with_suspensions(unsuspended, level, state.scopes(bundle_id))


def with_suspensions(conditions: Conditions, level: str, scopes: Mapping[str, tuple[str, ...]]) -> Conditions:
    """`scopes` is as `MonitorState.scopes` gives."""
    blocking = [cause for cause in scopes if cause != COVERAGE_LOSS]
    watch = level != "OK" or COVERAGE_LOSS in scopes
    return replace(
        conditions,
        # ALARM latches in the log, whatever the evidence does next.
        drift="ALARM" if DRIFT_ALARM in scopes else "WATCH" if watch else "OK",
        suspension=next(iter(blocking), None),
        segments=scopes[DRIFT_ALARM] if blocking == [DRIFT_ALARM] else (),
        lost_in=scopes.get(COVERAGE_LOSS),
    )


def is_calibrated(monitor: Monitor) -> bool:
    try:
        with reading() as connection:
            return bool(load_state(connection, monitor.name).active)
    except NoWarehouse:
        return False


def require_bundle(monitor: Monitor, state: MonitorState) -> None:
    if not state.active:
        first = monitor.command("calibrate", "--data FILE")
        raise ReliaxError(
            f"{monitor.name} has no bundle in the warehouse {warehouse_name()}; fit one with: {first}"
        )


def staleness(monitor: Monitor, state: MonitorState, proposal: Entry[Propose]) -> str | None:
    """Why the figures that a candidate passed on no longer hold, if they do not."""
    candidate = proposal.event
    if state.active.get(candidate.model_version) != candidate.replaces:
        return "the bundle that it was compared with is no longer active"
    if candidate.policy_id != policy_id(monitor.policy):
        return "the policy has changed since it passed the gates"
    if not candidate.file and any(void.sequence > proposal.sequence for void in state.voided.values()):
        return "a batch was voided after it was fitted"
    if candidate.ends_suspension and not state.suspensions[candidate.replaces or ""]:
        return "the suspension that it would end is over"
    replaced = candidate.same_model and candidate.replaces
    for suspension in state.suspensions[replaced].values() if replaced else ():
        if suspension.sequence < proposal.sequence:
            continue
        # More proof of the same change of applicants is no news to a bundle that was fitted on them.
        same_kind = suspension.event.cause in (DRIFT_ALARM, COVERAGE_LOSS) and not suspension.event.feed_fault
        if candidate.provisional and not same_kind:
            return "the bundle that it would replace was suspended again, for another cause"
        # Promoting it would end the suspension with a bundle that knows nothing of the change.
        if suspension.event.began > candidate.fitted_from:
            return f"it was fitted on decisions from before the change of {suspension.event.began}"
    if datetime.now(UTC) > lapses_at(monitor, proposal):
        return f"it has waited more than {monitor.schedule.approval_days} days"
    return None


def lapses_at(monitor: Monitor, proposal: Entry[Propose]) -> datetime:
    return proposal.recorded_at + timedelta(monitor.schedule.approval_days)
