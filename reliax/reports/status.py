"""How a monitor stands, and what to do about it."""

from dataclasses import dataclass
from datetime import date

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.config import Monitor
from reliax.evidence.drift_steps import latest_step
from reliax.evidence.routing import DRIFT_LEVELS
from reliax.formatting import exact_percent
from reliax.governance.conditions import bundle_conditions, staleness
from reliax.governance.registry import describe_bundle, policy_id
from reliax.governance.state import DRIFT_ALARM, OUTCOME_BREACH, MonitorState, load_state
from reliax.scoring import latest

_GUARANTEE_ORDER = ("active", "none", "suspended")


@dataclass(frozen=True)
class BundleStatus:
    bundle: str
    model_version: str | None
    labelled_rows: int
    drift: str
    decisions_tested: int  # 0 means that `drift` rests on no data
    guarantee: str
    why: str
    waived_until: date | None


@dataclass(frozen=True)
class Status:
    """With several model versions, `bundle` is the newest, and `drift` and `guarantee` the worst."""

    monitor: str
    mode: str
    policy: str
    bundle: str | None
    pending_bundle: str | None
    drift: str
    guarantee: str
    data: str  # the last day's state: `scored`, `no_data` or `refused`
    last_day: date | None
    without_bundle: int  # the last batch's decisions whose model version had none
    pending_alerts: int
    next_step: str | None
    bundles: list[BundleStatus]


def read_status(connection: sa.Connection, monitor: Monitor) -> Status:
    """As of the last day that was asked for, since that is the day that the evidence speaks of."""
    state = load_state(connection, monitor.name)
    asked = latest.last_day_asked(connection, monitor.name)
    last_day = asked.day if asked else None
    bundles = [_of_bundle(connection, monitor, state, name, last_day) for name in state.active.values()]
    guarantee = max((bundle.guarantee for bundle in bundles), key=_GUARANTEE_ORDER.index, default="none")
    return Status(
        monitor=monitor.name,
        mode=monitor.policy.mode,
        policy=policy_id(monitor.policy),
        bundle=bundles[-1].bundle if bundles else None,
        pending_bundle=state.pending.subject if state.pending else None,
        drift=max((bundle.drift for bundle in bundles), key=DRIFT_LEVELS.index, default="OK"),
        guarantee=guarantee,
        data=asked.state if asked else "no_data",
        last_day=last_day,
        without_bundle=latest.last_batch_without_bundle(connection, monitor.name),
        pending_alerts=outbox.pending_count(connection, monitor.name),
        next_step=_next_step(monitor, state, guarantee, last_day),
        bundles=bundles,
    )


def _of_bundle(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle_id: str, last_day: date | None
) -> BundleStatus:
    described = describe_bundle(connection, monitor.name, bundle_id)
    conditions = bundle_conditions(connection, monitor, state, bundle_id)
    day, coverage = last_day or monitor.day_of(described.period_end), monitor.policy.coverage
    # Too few rows for the threshold's rank to exist.
    thin = described.labelled_rows * (1 - coverage) < coverage - 1e-9
    target = exact_percent(coverage)
    since = {cause: entry.figures["date"] for cause, entry in state.suspensions[bundle_id].items()}
    suspensions = {
        DRIFT_ALARM: f"the drift test alarmed on {since.get(DRIFT_ALARM)}",
        OUTCOME_BREACH: f"outcomes proved a breach on {since.get(OUTCOME_BREACH)}",
        "bundle_expired": f"the bundle expired after {conditions.last_valid_day}",
    }
    if conditions.waived_on(day):
        why = f"{state.waivers[bundle_id].actor} waived it until {conditions.waived_until}"
    elif cause := conditions.suspension_on(day):
        why = suspensions[cause]
    elif thin:
        why = f"{described.labelled_rows} calibration outcomes are too few for {target} coverage"
    else:
        why = f"over many decisions, {target} of sets hold the outcome"
    step = latest_step(connection, monitor.name, bundle_id)
    return BundleStatus(
        bundle=bundle_id,
        model_version=described.model_version,
        labelled_rows=described.labelled_rows,
        drift=conditions.drift,
        decisions_tested=step.decisions if step else 0,
        guarantee=conditions.guarantee_on(day, unguaranteed=thin),
        why=why,
        waived_until=conditions.waived_until if conditions.waived_on(day) else None,
    )


def _next_step(monitor: Monitor, state: MonitorState, guarantee: str, last_day: date | None) -> str | None:
    if not state.active:
        return monitor.command("calibrate", "--data FILE")
    stale = state.pending and staleness(monitor, state, state.pending)
    if state.pending and not stale:
        return monitor.command("approve", f"{state.pending.subject} --by NAME")
    if last_day is None:
        return monitor.command("score", "--date YYYY-MM-DD")
    return monitor.command("recalibrate", f"--date {last_day}") if stale or guarantee == "suspended" else None
