"""A monitor's state, and what to do about it. It loads no numerical library, so `status` starts fast."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import Option
from reliax.alerts.tables import alerts
from reliax.config import Monitor
from reliax.dates import FIRST_PLAUSIBLE_DAY, last_plausible_day
from reliax.evidence.routing import DRIFT_LEVELS
from reliax.evidence.tables import batches, drift_steps, route_totals
from reliax.formatting import exact_percent, named
from reliax.governance.conditions import conditions_at, staleness
from reliax.governance.registry import describe_bundle, policy_id
from reliax.governance.state import (
    COVERAGE_LOSS,
    DRIFT_ALARM,
    MODEL_FAILURE,
    OUTCOME_BREACH,
    MonitorState,
    load_state,
)
from reliax.health.results import Colour, read_health
from reliax.scoring import latest
from reliax.scoring.tables import scored_days

_BEST_FIRST = ("active", "provisional", "none", "suspended")
_URGENCY = (("red", "suspended"), ("amber", "provisional", "none"), ("unknown",), ("green", "active"))
_CAUSES = {
    DRIFT_ALARM: "the drift test alarmed",
    OUTCOME_BREACH: "outcomes proved a breach",
    MODEL_FAILURE: "the model was proved to have lost half of its Gini",
}
# The check is daily. One that has fallen further behind the scoring vouches for nothing.
_STALE_DAYS = 7
# Not the declared table: its module loads SQLAlchemy's PostgreSQL dialect, which slows `status` by a tenth.
_OUTCOME_CHECKS = sa.table("outcome_checks", sa.column("monitor"), sa.column("check_date", sa.Date))
_SIGNED = "--by NAME --reason TEXT"


@dataclass(frozen=True)
class Cutoff:
    """Where the warehouse stood when a day's runs were over. Nothing that came later changes it."""

    day: date
    sequence: int  # the audit log's last entry
    batch: int  # the last batch
    step: int  # the drift test's last step
    time: datetime | None  # when the next entry was written, if there is one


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
    suspended_segments: tuple[str, ...]  # if any, the rest of the book is routed as usual


@dataclass(frozen=True)
class Status:
    """With several model versions, `bundle` is the newest, and `drift` and `guarantee` the worst."""

    monitor: str
    model: Colour
    mode: str
    policy: str
    bundle: str | None
    pending_bundle: str | None
    drift: str
    guarantee: str
    data: str  # the last day's state: `scored`, `no_data`, `refused` or `void`
    last_day: date | None
    voided_days: list[date]  # the latest days, if they were voided and have not been scored again
    last_outcome_check: date | None
    outcome_check_late: bool
    without_bundle: int  # the last batch's decisions whose model version had none
    pending_alerts: int
    open_alerts: dict[str, str]  # each one's title by its topic, newest first
    next_step: str | None
    steps: list[Option]  # each way to mend or keep the guarantee
    bundles: list[BundleStatus]


def urgency(status: Status) -> tuple[list[int], str]:
    """Sorts the worst first."""
    states = status.model, status.guarantee
    return [rank for rank, alike in enumerate(_URGENCY) for state in states if state in alike], status.monitor


def state_at(connection: sa.Connection, monitor: str, cutoff: Cutoff | None) -> MonitorState:
    return load_state(connection, monitor, cutoff.sequence + 1 if cutoff else None)


def alert_conditions(
    monitor: str, cutoff: Cutoff | None
) -> tuple[sa.ColumnElement[bool], sa.ColumnElement[bool]]:
    """Which alerts had been written by then, and which of those were the last word on an open topic."""
    said = alerts.c
    written = said.monitor == monitor
    if cutoff:
        # What a person ends is dated by the clock, which in a backfill is years ahead.
        by_clock = (said.kind == "recovered") & (said.alert_date >= sa.func.date(said.created_at))
        written &= (said.alert_date <= cutoff.day) | by_clock
        written &= said.created_at < cutoff.time if cutoff.time else sa.true()
    last_words = sa.select(sa.func.max(said.alert_id)).where(written).group_by(said.topic).correlate(None)
    return written, said.alert_id.in_(last_words) & said.kind.in_(("raised", "reminder"))


def read_status(connection: sa.Connection, monitor: Monitor, cutoff: Cutoff | None = None) -> Status:
    """As of the last day that was asked for, since that is the day that the evidence speaks of."""
    state = state_at(connection, monitor.name, cutoff)
    span = FIRST_PLAUSIBLE_DAY, cutoff.day if cutoff else last_plausible_day()
    days = scored_days.select().filter_by(monitor=monitor.name).where(scored_days.c.day.between(*span))
    asked = connection.execute(days.order_by(scored_days.c.day.desc()).limit(1)).first()
    last_day = asked.day if asked else None
    checks = sa.select(sa.func.max(_OUTCOME_CHECKS.c.check_date)).filter_by(monitor=monitor.name)
    checked = connection.scalar(checks.where(_OUTCOME_CHECKS.c.check_date.between(*span)))
    late = False
    if monitor.outcomes and last_day:
        since = checked or connection.execute(days.order_by(scored_days.c.day).limit(1)).one().day
        late = (last_day - since).days > _STALE_DAYS + (0 if checked else min(monitor.outcomes.horizons))

    bundles = [
        _of_bundle(connection, monitor, state, name, last_day, cutoff) for name in state.active.values()
    ]
    guarantee = max((bundle.guarantee for bundle in bundles), key=_BEST_FIRST.index, default="none")
    voided = _voided_days(connection, monitor.name, state, cutoff)
    raised = sa.select(alerts.c.topic, alerts.c.title).where(*alert_conditions(monitor.name, cutoff))
    raised = raised.where(alerts.c.severity != "info").order_by(alerts.c.alert_id.desc())
    status = Status(
        monitor=monitor.name,
        model=read_health(connection, monitor.name, span[1]).colour,
        mode=monitor.policy.mode,
        policy=policy_id(monitor.policy),
        bundle=bundles[-1].bundle if bundles else None,
        pending_bundle=state.pending.subject if state.pending else None,
        drift=max((bundle.drift for bundle in bundles), key=DRIFT_LEVELS.index, default="OK"),
        guarantee=guarantee,
        data="void" if last_day in voided else asked.state if asked else "no_data",
        last_day=last_day,
        voided_days=voided,
        last_outcome_check=checked,
        outcome_check_late=late,
        without_bundle=latest.last_batch_without_bundle(connection, monitor.name),
        pending_alerts=outbox.pending_count(connection, monitor.name),
        open_alerts={alert.topic: alert.title for alert in connection.execute(raised)},
        next_step=None,
        steps=[],
        bundles=bundles,
    )
    steps = list(_steps(monitor, state, status, current=cutoff is None))
    worrying = status.model in ("amber", "red") or status.open_alerts
    look = monitor.command("report", "--out report.html") if worrying else None
    return replace(status, steps=steps, next_step=steps[0].command if steps else look)


def _of_bundle(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    bundle_id: str,
    last_day: date | None,
    cutoff: Cutoff | None,
) -> BundleStatus:
    described, steps = describe_bundle(connection, monitor.name, bundle_id), drift_steps.c
    query = sa.select(steps.level, steps.decisions).filter_by(monitor=monitor.name, bundle_id=bundle_id)
    query = query.where(steps.step_id <= cutoff.step) if cutoff else query
    level, tested = connection.execute(query.order_by(steps.step_id.desc()).limit(1)).first() or ("OK", 0)
    conditions = conditions_at(
        monitor.policy, monitor.timezone, state, bundle_id, level, described.period_end
    )
    day = last_day or monitor.day_of(described.period_end)
    lacking = latest.why_no_guarantee(connection, monitor, bundle_id)
    if conditions.waived_on(day):
        why = f"{state.waivers[bundle_id].actor} waived it until {conditions.waived_until}"
    elif suspension := state.suspensions[bundle_id].get(conditions.suspension_on(day) or ""):
        why = f"{_CAUSES[suspension.event.cause]} on {suspension.event.date}"
        why += f", for {named(conditions.segments)} alone" if conditions.segments else ""
    elif conditions.suspension_on(day):
        why = f"the bundle expired after {conditions.last_valid_day}"
    elif loss := state.suspensions[bundle_id].get(COVERAGE_LOSS):
        why = f"the scores have cost coverage since {loss.event.began}"
        why += f", for {named(loss.event.segments)} alone" if loss.event.segments else ""
    else:
        promise = f"over many decisions, {exact_percent(monitor.policy.coverage)} of sets hold the outcome"
        why = (
            lacking
            or promise + ", if the bundle's assumption about the change is right" * conditions.provisional
        )
    return BundleStatus(
        bundle=bundle_id,
        model_version=described.model_version,
        labelled_rows=described.labelled_rows,
        drift=conditions.drift,
        decisions_tested=tested,
        guarantee=conditions.guarantee_on(day, unguaranteed=lacking is not None),
        why=why,
        waived_until=conditions.waived_until if conditions.waived_on(day) else None,
        suspended_segments=conditions.segments,
    )


def _voided_days(
    connection: sa.Connection, monitor: str, state: MonitorState, cutoff: Cutoff | None
) -> list[date]:
    if not state.voided:
        return []
    day, void = route_totals.c.decision_date, batches.c.batch.in_(state.voided)
    days = (
        sa.select(day)
        .distinct()
        .join_from(batches, route_totals, batches.c.batch_id == route_totals.c.batch_id)
    )
    days = days.where(batches.c.monitor == monitor, day <= last_plausible_day())
    days = days.where(batches.c.batch <= cutoff.batch) if cutoff else days
    current = connection.scalar(days.where(~void).order_by(day.desc()).limit(1))
    return list(connection.scalars(days.where(void, day > (current or date.min)).order_by(day)))


def _steps(monitor: Monitor, state: MonitorState, status: Status, current: bool) -> Iterator[Option]:
    """The most pressing first. Only a `current` status may speak of today's policy and the latest batch."""
    command, pending, day = monitor.command, state.pending, status.last_day or "YYYY-MM-DD"
    if not status.bundles:
        first = command("calibrate", "--data FILE")
        yield Option("Fit a bundle on past decisions that the model did not train on.", first)
        return
    from_file = command("recalibrate", f"--date {day} --data FILE")
    recalibrate = command("recalibrate", f"--date {day}") if monitor.outcomes else from_file
    if pending and current and (stale := staleness(monitor, state, pending)):
        yield Option(f"The waiting candidate is stale: {stale}. Fit another.", recalibrate)
    elif pending:
        approve = command("approve", f"{pending.subject} --by NAME")
        yield Option("A candidate has passed the gates. Compare it in the report, then approve it.", approve)
    if status.last_day is None:
        yield Option("Score the first day.", command("score", f"--date {day}"))

    causes = {cause for bundle in status.bundles for cause in state.suspensions[bundle.bundle]}
    suspended = status.guarantee == "suspended"
    if not pending and (causes or suspended):
        when = "If the change is real, recalibrate" if causes else "Recalibrate"
        when += " as soon as the data supports a bundle." if monitor.outcomes else " on recent decisions."
        yield Option(when, recalibrate)
        if DRIFT_ALARM in causes:
            void = command("void", f"--date YYYY-MM-DD {_SIGNED}")
            yield Option("If a feed was faulty, void that day's batch and score the resend.", void)
        if causes and suspended:
            waive = command("waive", f"--until YYYY-MM-DD {_SIGNED}")
            yield Option("If you expected it, as with a campaign, waive the guarantee for a time.", waive)
    if voided := status.voided_days:
        yield Option("Score the resend.", command("score", f"--date {voided[0]} --until {voided[-1]}"))
    if status.outcome_check_late:
        yield Option(
            "Run the outcome check, and find out why it stopped.", command("outcomes", f"--date {day}")
        )

    unclaimed = (
        bundle for bundle in status.bundles if bundle.guarantee == "none" and not bundle.waived_until
    )
    if not pending and any(not state.suspensions[bundle.bundle] for bundle in unclaimed):
        fit = "Fit" if monitor.outcomes else "Add `outcomes` to the monitor file, then fit"
        yield Option(f"{fit} a bundle on enough decisions whose outcomes are known.", from_file)
    if not pending and current and status.without_bundle:
        yield Option("Fit a bundle for the new model version.", from_file)
