"""How a bundle stands now. `status` uses this, so it loads no numerical library."""

from datetime import timedelta

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.evidence.routing import Conditions
from reliax.warehouse.database import warehouse_name
from reliax.warehouse.drift_steps import latest_step
from reliax.warehouse.registry import describe_bundle
from reliax.warehouse.standing import DRIFT_ALARM, Standing


def bundle_conditions(
    connection: sa.Connection, monitor: Monitor, standing: Standing, bundle_id: str
) -> Conditions:
    suspensions = standing.suspensions[bundle_id]
    step = latest_step(connection, monitor.name, bundle_id)
    last_valid_day = None
    if age := monitor.policy.bundle_max_age_days:
        period_end = describe_bundle(connection, monitor.name, bundle_id).period_end
        last_valid_day = period_end.astimezone(monitor.timezone).date() + timedelta(age)
    moved = step is not None and step.level != "OK"
    return Conditions(
        # ALARM latches in the log, whatever the evidence does next.
        drift="ALARM" if DRIFT_ALARM in suspensions else "WATCH" if moved else "OK",
        suspension=next(iter(suspensions), None),
        last_valid_day=last_valid_day,
        waived_until=standing.waived_until(bundle_id),
    )


def require_bundle(monitor: Monitor, standing: Standing) -> None:
    if not standing.active:
        first = monitor.command("calibrate", "--data FILE")
        raise ReliaxError(
            f"{monitor.name} has no bundle in the warehouse {warehouse_name()}; fit one with: {first}"
        )
