"""What a model version's past says about its next candidate: when one is due, and from which days."""

from dataclasses import dataclass
from datetime import date, timedelta

import sqlalchemy as sa

from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.dates import last_plausible_day
from reliax.governance import audit_log
from reliax.governance.audit_log import Entry
from reliax.governance.bundles import load_bundle
from reliax.governance.events import Clear, Promote, Propose, Refuse, Reject, Suspend, Tested
from reliax.governance.registry import policy_id
from reliax.governance.state import DRIFT_ALARM, MonitorState
from reliax.outcomes.tables import outcome_checks, outcome_claims

# The least days between tries: for a suspended, outdated or expiring bundle, and after a failed gate.
URGENT_DAYS, RETRY_DAYS = 7, 30


@dataclass(frozen=True)
class History:
    version: str | None
    incumbent: Bundle | None
    suspensions: dict[str, Suspend]  # the incumbent's, by cause
    unmended: tuple[Suspend, ...]  # those, and the ones that only a provisional bundle has answered
    warned: date | None  # where the outcome check warns of a change that it has not proven, its start
    change_began: date | None  # the latest change that a suspension, or else an early warning, has proven
    same_model: tuple[str, ...]  # the bundles whose records have the incumbent's model's scores
    voided: tuple[int, ...]  # batches
    episodes: tuple[tuple[date, date], ...]  # the first and last day of each alarm that was cleared
    last_try: Entry[Tested] | None  # the `propose` or `refuse` whose data must not simply be used again
    turned_down: date | None  # the day of the last provisional candidate that was rejected
    barred: dict[str, str]  # bundles that cannot be candidates, and why

    def first_day(self, monitor: Monitor) -> date:
        """No stored decision is fitted on twice, and none from before the change."""
        assert self.incumbent
        # A provisional bundle has used none of its own period's outcomes.
        ends = [date.min if self.incumbent.provisional else monitor.day_of(self.incumbent.period_end)]
        if self.last_try:
            ends.append(self.last_try.event.fitted_until)
        return max(max(ends) + timedelta(1), self.change_began or date.min)

    def not_due(self, monitor: Monitor, day: date) -> str | None:
        """Why it is too soon for another candidate from the warehouse, if it is."""
        if self.last_try is None or self.incumbent is None:
            return None
        wait = monitor.schedule.recalibration_days
        if isinstance(self.last_try.event, Refuse):
            wait = min(wait, RETRY_DAYS)
        age = monitor.policy.bundle_max_age_days
        notice = URGENT_DAYS + monitor.schedule.approval_days
        end = monitor.day_of(self.incumbent.period_end)
        if (
            self.suspensions
            or self.incumbent.provisional
            or (self.change_began or end) > end
            or (age and (day - end).days > age - notice)
        ):
            wait = min(wait, URGENT_DAYS)
        tried = self.last_try.event.date
        if (day - tried).days >= wait:
            return None
        last = f"The last candidate{f' for {self.version}' if self.version else ''}"
        due = f"The next is not due before {tried + timedelta(wait)}."
        if isinstance(self.last_try.event, Refuse):
            return f"{last} was refused on {tried}. {self.last_try.reason} {due}"
        return f"{last} was proposed on {tried}. {due}"


def load_history(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, version: str | None
) -> History:
    log: list[Entry] = audit_log.entries(
        connection, monitor.name, Propose, Refuse, Promote, Reject, Suspend, Clear
    )
    tries = [e for e in log if isinstance(e.event, Tested) and e.event.model_version == version]
    promotions = [e for e in log if isinstance(e.event, Promote) and e.event.model_version == version]
    active = state.active.get(version)
    # Without a version column, a bundle from a file may be another model's.
    first = state.first_bundle_of_model
    same_model = tuple(
        e.subject
        for e in promotions
        if monitor.decisions.model_version or first[e.subject] == first.get(active or "")
    )
    began = [suspension.event.began for name in same_model for suspension in state.suspensions[name].values()]
    began += [e.event.change_began for e in tries if e.subject in same_model and e.event.change_began]
    suspensions = {cause: entry.event for cause, entry in state.suspensions[active or ""].items()}
    warned = _warning_began(connection, monitor.name, active) if active else None
    if warned and not suspensions:
        # A bundle fitted on the mature cohorts before it would silence the warning, and be no better.
        began.append(warned)
    lineage = state.lineage.get(version, [])
    unmended = lineage[
        max((at for at, name in enumerate(lineage) if name not in state.provisional), default=0) :
    ]
    rejected = {e.subject for e in log if isinstance(e.event, Reject)}
    return History(
        version=version,
        incumbent=load_bundle(connection, monitor.name, active) if active else None,
        suspensions=suspensions,
        unmended=tuple(entry.event for name in unmended for entry in state.suspensions[name].values()),
        warned=warned,
        # A second suspension may date a second change, and only the days after both stand for today.
        change_began=max(began, default=None),
        same_model=same_model,
        voided=tuple(state.voided),
        episodes=_cleared_alarms([entry for entry in log if entry.subject in same_model]),
        last_try=next((e for e in reversed(tries) if _counts(monitor, state, log, e)), None),
        turned_down=max(
            (e.event.date for e in tries if e.event.provisional and e.subject in rejected), default=None
        ),
        barred=dict.fromkeys(rejected, "was rejected")
        | {e.subject: "has been active before" for e in promotions}
        | ({active: "is the active one"} if active else {}),
    )


def _warning_began(connection: sa.Connection, monitor: str, bundle_id: str) -> date | None:
    """Each check dates a change afresh. While they all warn, the first one's date stands, as in its alert."""
    claims, checks = outcome_claims.c, outcome_checks.c
    warnings = sa.select(claims.check_date).filter_by(monitor=monitor, bundle_id=bundle_id, verdict="warning")
    warnings = warnings.where(claims.check_date <= last_plausible_day())
    calm = sa.select(sa.func.max(checks.check_date)).filter_by(monitor=monitor)
    calm = calm.where(checks.check_date <= last_plausible_day(), checks.check_date.not_in(warnings))
    since = warnings.where(claims.check_date > (connection.scalar(calm) or date.min))
    first = since.with_only_columns(claims.began).order_by(claims.check_date, claims.evidence.desc())
    return connection.scalar(first.limit(1))


def _counts(monitor: Monitor, state: MonitorState, log: list[Entry], tried: Entry[Tested]) -> bool:
    """A person's answer stands. Otherwise a try is forgotten once its policy or its data has changed."""
    if tried.event.file or tried.event.provisional:
        return False
    later = [entry for entry in log if entry.sequence > tried.sequence]
    if any(isinstance(entry.event, Promote | Reject) and entry.subject == tried.subject for entry in later):
        return True
    voided = any(void.sequence > tried.sequence for void in state.voided.values())
    return not voided and tried.event.policy_id == policy_id(monitor.policy)


def _cleared_alarms(log: list[Entry]) -> tuple[tuple[date, date], ...]:
    """Clearing an alarm says that the change has passed, so its days do not stand for those to come."""
    began, episodes = {}, []
    for entry in log:
        match entry.event:
            case Suspend(cause=cause, began=day) if cause == DRIFT_ALARM:
                began[entry.subject] = day
            case Clear(causes=causes, scored_until=date() as day) if DRIFT_ALARM in causes:
                episodes.append((began[entry.subject], day))
    return tuple(episodes)
