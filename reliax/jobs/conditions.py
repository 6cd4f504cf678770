"""How a bundle stands now. `status` uses this, so it loads no numerical library."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from reliax.config import Monitor, Policy
from reliax.errors import ReliaxError
from reliax.evidence.routing import Conditions
from reliax.warehouse.database import warehouse_name
from reliax.warehouse.drift_steps import latest_step
from reliax.warehouse.registry import describe_bundle
from reliax.warehouse.standing import DRIFT_ALARM, Standing


def bundle_conditions(
    connection: sa.Connection, monitor: Monitor, standing: Standing, bundle_id: str
) -> Conditions:
    step = latest_step(connection, monitor.name, bundle_id)
    period_end = describe_bundle(connection, monitor.name, bundle_id).period_end
    return conditions_at(
        monitor.policy, monitor.timezone, standing, bundle_id, step.level if step else "OK", period_end
    )


def conditions_at(
    policy: Policy, timezone: ZoneInfo, standing: Standing, bundle_id: str, level: str, period_end: datetime
) -> Conditions:
    """`level` is that of the drift test's last step."""
    suspensions, age = standing.suspensions[bundle_id], policy.bundle_max_age_days
    return Conditions(
        # ALARM latches in the log, whatever the evidence does next.
        drift="ALARM" if DRIFT_ALARM in suspensions else "OK" if level == "OK" else "WATCH",
        suspension=next(iter(suspensions), None),
        last_valid_day=period_end.astimezone(timezone).date() + timedelta(age) if age else None,
        waived_until=standing.waived_until(bundle_id),
    )


def require_bundle(monitor: Monitor, standing: Standing) -> None:
    if not standing.active:
        first = monitor.command("calibrate", "--data FILE")
        raise ReliaxError(
            f"{monitor.name} has no bundle in the warehouse {warehouse_name()}; fit one with: {first}"
        )
