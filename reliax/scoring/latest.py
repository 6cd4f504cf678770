"""What `status` needs to know of scoring. It loads no numerical library, so that `status` starts fast."""

import json
from datetime import date
from typing import Any

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.dates import FIRST_PLAUSIBLE_DAY, is_plausible, last_plausible_day
from reliax.evidence.tables import batches, route_totals
from reliax.formatting import exact_percent
from reliax.governance.registry import describe_bundle, policy_id
from reliax.governance.tables import claims
from reliax.scoring.tables import scored_days


def last_day_asked(connection: sa.Connection, monitor: str) -> sa.Row[Any] | None:
    """Its `day` and `state`."""
    query = scored_days.select().filter_by(monitor=monitor).order_by(scored_days.c.day.desc())
    query = query.where(scored_days.c.day.between(FIRST_PLAUSIBLE_DAY, last_plausible_day()))
    return connection.execute(query.limit(1)).first()


def last_batch_without_bundle(connection: sa.Connection, monitor: str) -> int:
    """How many of the last batch's decisions came from a model version that had no bundle."""
    last = sa.select(batches.c.batch_id).filter_by(monitor=monitor).order_by(batches.c.batch.desc()).limit(1)
    query = sa.select(route_totals.c.decisions).filter_by(batch_id=last.scalar_subquery(), reason="no_bundle")
    return sum(connection.scalars(query))


def why_no_guarantee(connection: sa.Connection, monitor: Monitor, bundle_id: str) -> str | None:
    """Why none of this bundle's records will claim a guarantee, even on a stable day; or None."""
    bundle, policy = describe_bundle(connection, monitor.name, bundle_id), monitor.policy
    if fault := impossible_period(monitor, bundle_id, monitor.day_of(bundle.period_end)):
        return fault
    if bundle.labelled_rows and not _all_thin(connection, monitor, bundle_id):
        return None
    outcomes = f"{bundle.labelled_rows:,} calibration outcomes"
    target = f"{exact_percent(policy.coverage)} coverage"
    if bundle.labelled_rows and policy.per_class:
        outcomes += f", of which {round(bundle.labelled_rows * bundle.summary['default_rate']):,} went bad,"
        target += " of each outcome"
    if policy.per_group:
        target += f" in any group by {policy.per_group}"
    return f"{outcomes} are too few for {target}"


def impossible_period(monitor: Monitor, bundle_id: str, last_day: date) -> str | None:
    """Release 0.2.0 fitted such bundles, under which every decision counts as a past one."""
    if is_plausible(last_day):
        return None
    withdraw = monitor.command("rollback", f"{bundle_id} --by NAME")
    return (
        f"the calibration data of bundle {bundle_id} ends on {last_day}, which cannot be. "
        f"Withdraw it, and calibrate again with that date mended: {withdraw}"
    )


def _all_thin(connection: sa.Connection, monitor: Monitor, bundle_id: str) -> bool:
    key = {"monitor": monitor.name, "bundle_id": bundle_id, "policy_id": policy_id(monitor.policy)}
    if stored := connection.scalar(sa.select(claims.c.content).filter_by(**key)):
        claimed = json.loads(stored)
        return all(each["thin"] for each in claimed["by_group"].values() or [claimed["thresholds"]])
    # The policy was edited, and nothing has been scored under it yet.
    from reliax.governance.assessors import load_assessor

    fitted = load_assessor(connection, monitor, bundle_id).claims
    return fitted is None or all(each.thin for each in fitted.by_group.values() or [fitted.thresholds])
