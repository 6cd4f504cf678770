"""The daily outcome check: load, count, judge, store, and then suspend and alert."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date, timedelta
from functools import cache

import numpy as np
import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.dates import check_days, last_plausible_day
from reliax.digests import canonical, content_id
from reliax.governance import audit_log
from reliax.governance.bundles import load_bundle
from reliax.governance.conditions import require_bundle
from reliax.governance.events import Clear, Suspend
from reliax.governance.state import OUTCOME_BREACH, MonitorState, load_state
from reliax.governance.topics import breach_topic
from reliax.methods.intervals import share_with_interval
from reliax.methods.labels import UNKNOWN
from reliax.outcomes import cohorts, messages, metrics, tables
from reliax.outcomes.arrival import Arrival, unmatched_ids
from reliax.outcomes.baseline import EVERYONE, Baselines, GroupCounts
from reliax.outcomes.book import load_book, stored_calibration_loans
from reliax.outcomes.cohorts import Row
from reliax.outcomes.curves import update_vintage_curves
from reliax.outcomes.events import record_check
from reliax.outcomes.judging import CohortWindow, Judge, first_day, load_windows
from reliax.outcomes.loading import Loaded, load_outcomes
from reliax.outcomes.loans import counted_horizons, last_snapshot, outcomes_feed
from reliax.outcomes.messages import ClaimTest, UnmatchedIds
from reliax.outcomes.tables import outcome_checks, outcome_runs
from reliax.outcomes.tapes import MonthlyTape, grace_days, stored_tapes
from reliax.warehouse.database import reading, upgrade, writing


@dataclass(frozen=True)
class HorizonCheck:
    """A row of `outcome_checks`."""

    horizon_days: int
    due: int
    arrived: int
    coverage: float | None
    coverage_low: float | None
    coverage_high: float | None
    defaulter_coverage: float | None
    current_coverage: float | None
    current_defaulter_coverage: float | None
    default_rate: float | None
    overdue_cohorts: int
    overdue_outcomes: int
    days_late: int
    left_in_arrears: int
    not_taken_up: int
    population: str
    verdict: str


@dataclass(frozen=True)
class OutcomeResult:
    day: date
    loaded: Loaded
    horizons: tuple[HorizonCheck, ...]
    findings: tuple[ClaimTest, ...]  # the breaches and warnings behind the verdicts
    groups: tuple[Row, ...]  # the current bundles' rows of `outcome_groups`
    suspended: tuple[str, ...]  # the bundles that this run suspended
    unmatched: UnmatchedIds | None
    short_tape: MonthlyTape | None  # the latest tape, if it seems to be cut short

    @property
    def new_outcomes(self) -> int:
        return self.loaded.counts.stored

    @property
    def refused(self) -> tuple[str, ...]:
        return self.loaded.refused


@dataclass
class Judgement:
    """What the counts show on a date. The `current` lists are of the bundles that the verdicts speak of."""

    horizons: list[HorizonCheck] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    tests: list[ClaimTest] = field(default_factory=list)
    groups: list[Row] = field(default_factory=list)
    validation: list[Row] = field(default_factory=list)
    bands: list[Row] = field(default_factory=list)
    current_findings: list[ClaimTest] = field(default_factory=list)
    current_groups: list[Row] = field(default_factory=list)


def check_outcomes(monitor: Monitor, day: date) -> OutcomeResult:
    """A refused file is a result too, so that it does not hold back the check."""
    check_days(day)
    upgrade()
    # Before anything is written, so that a run in the wrong folder starts no warehouse.
    with reading() as connection:
        require_bundle(monitor, load_state(connection, monitor.name))
    loaded, name = load_outcomes(monitor, day), monitor.name
    with writing(name) as connection:
        state, baselines = load_state(connection, name), Baselines(connection, name)
        counted = cohorts.update_counts(connection, monitor, state.voided, baselines, day)
        if outcomes_feed(monitor).is_tape:
            update_vintage_curves(connection, name, counted, day)
        found = judge(connection, monitor, state, baselines, day)
        _store(connection, monitor, day, found)
        suspended = _suspend_breached(connection, monitor, state, day, found.tests)

        late = [arrival.overdue for arrival in found.arrivals if arrival.overdue]
        none_arrived = any(len(a.cohorts) for a in found.arrivals) and not any(
            h.arrived for h in found.horizons
        )
        looked = bool(loaded.counts.stored or late or none_arrived)
        unmatched = unmatched_ids(connection, monitor, none_arrived) if looked else None
        short = next((tape for tape in stored_tapes(connection, name, day)[-1:] if tape.cut_short), None)
        # A backfill must neither reopen what a later check closed, nor close what it opened.
        later = (
            outcome_checks.c.monitor == name,
            outcome_checks.c.check_date.between(day + timedelta(1), monitor.today()),
        )
        if not connection.scalar(sa.select(sa.exists().where(*later))):
            _alert_on_arrival(connection, monitor, day, late, short)
            _alert_on_claims(connection, monitor, state, day, found.tests)
            if unmatched:
                alert = messages.unmatched(monitor, day, unmatched)
                outbox.raise_alert(connection, monitor, messages.UNMATCHED_TOPIC, "unmatched", day, alert)
            elif looked:
                outbox.resolve(connection, monitor, messages.UNMATCHED_TOPIC, day, messages.matched(day))
    current = tuple(found.current_findings), tuple(found.current_groups)
    return OutcomeResult(day, loaded, tuple(found.horizons), *current, tuple(suspended), unmatched, short)


def has_news(monitor: Monitor, day: date, last_checked: date) -> bool:
    """Whether a replay of the past needs a check on this day. Between two tapes there is nothing to learn."""
    if not outcomes_feed(monitor).is_tape:
        return True
    with reading() as connection:
        latest = last_snapshot(connection, monitor.name, day)
    # Once the next tape is late, each week is checked, so that overdue outcomes are told of.
    late = latest is None or (day - latest).days > grace_days(monitor)
    return (latest or date.min) > last_checked or (late and (day - last_checked).days >= 7)


def check_settings(monitor: Monitor) -> str:
    """A digest of the settings that a verdict depends on."""
    judging = [grace_days(monitor), monitor.policy.completeness, outcomes_feed(monitor).max_leaving]
    return content_id(canonical([cohorts.counting_settings(monitor), *judging]))


def judge(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    baselines: Baselines,
    day: date,
    calibration_loans: Callable[[sa.Connection, Monitor, Bundle], np.ndarray] = stored_calibration_loans,
) -> Judgement:
    """From the stored counts, which must hold on that day."""
    feed, tester, found = outcomes_feed(monitor), Judge(connection, monitor, day), Judgement()
    book = load_book(connection, monitor, first_day(counted_horizons(feed)[-1], day), day, ages=False)

    @cache
    def histories(bundle_id: str) -> np.ndarray:
        return calibration_loans(connection, monitor, load_bundle(connection, monitor.name, bundle_id))

    for horizon in counted_horizons(feed):
        windows = load_windows(connection, monitor.name, baselines, horizon, day)
        cleared = _cleared_cohorts(connection, monitor.name, horizon)
        newest = max((window.days[-1] for window in windows), default=None)
        verdicts, judged = set[str](), Counter[str]()
        for window in windows:
            bundle_id = window.baseline.bundle_id
            # The previous bundle is judged until the new one has mature outcomes.
            current = bundle_id in state.active.values() or window.days[-1] == newest
            if not current and horizon < window.baseline.labelled.horizon:
                continue
            labels = _calibration_labels(window, histories)
            if (loans := metrics.complete_loans(book, window)).n:
                found.validation.append(metrics.validation_row(window, loans, labels, feed.score_horizon))
                # A probability is only ever set against labels of its own horizon.
                found.bands += metrics.band_rows(window, loans) if horizon == feed.score_horizon else ()
            if horizon not in feed.horizons:
                continue
            reference = None if labels is None else window.baseline.reference_at(horizon, labels)
            groups = list(metrics.group_rows(window))
            tests = tester.test_claims(window, reference, cleared.get(bundle_id))
            found.groups += groups
            found.tests += tests
            if current:
                found.current_groups += groups
                found.current_findings += [test for test in tests if test.began]
                verdicts |= _verdicts(tests, reference)
                judged.update(window.total[EVERYONE])
        if horizon in feed.horizons:
            due = cohorts.due_cohorts(connection, monitor.name, horizon, day)
            found.arrivals.append(
                Arrival(monitor, horizon, day, due, last_snapshot(connection, monitor.name, day))
            )
            found.horizons.append(_summary(found.arrivals[-1], verdicts, judged))
    return found


def _calibration_labels(window: CohortWindow, histories: Callable[[str], np.ndarray]) -> np.ndarray | None:
    """At the window's horizon, if the feed has labels there for half of the calibration loans."""
    baseline = window.baseline
    final = baseline.booked_only(baseline.labelled.labels)
    if window.horizon == baseline.labelled.horizon:
        return final
    labels = baseline.booked_only(histories(baseline.bundle_id)[f"label_{window.horizon}"])
    return labels if 2 * (labels != UNKNOWN).sum() >= max((final != UNKNOWN).sum(), 1) else None


def _cleared_cohorts(connection: sa.Connection, monitor: str, horizon: int) -> dict[str, date]:
    """For each bundle, the last cohort that had been checked when a person last cleared its breach."""
    proven_at, cleared, runs = {}, {}, outcome_runs.c
    for entry in audit_log.entries(connection, monitor, Suspend, Clear):
        match entry.event:
            case Suspend(cause=cause, horizon_days=days) if cause == OUTCOME_BREACH:
                proven_at[entry.subject] = days or horizon
            case Clear(causes=causes) if OUTCOME_BREACH in causes:
                query = sa.select(sa.func.max(runs.check_date), sa.func.max(runs.last_decision_date))
                before = (
                    runs.monitor == monitor,
                    runs.sequence < entry.sequence,
                    runs.check_date <= last_plausible_day(),
                )
                checked, decided = connection.execute(query.where(*before)).one()
                if decided:
                    # Cohorts that proved it at an early horizon must not prove it again at the later ones.
                    last_due = checked - timedelta(min(horizon, proven_at[entry.subject]))
                    cleared[entry.subject] = min(last_due, decided)
    return cleared


def _verdicts(tests: list[ClaimTest], reference: GroupCounts | None) -> set[str]:
    found = {test.verdict for test in tests}
    if reference is None:
        return found | {"no_reference"}
    if not tests:
        return {"cleared"}
    return found | {"held" if any(test.decisions for test in tests) else "no_claim"}


def _summary(arrival: Arrival, verdicts: set[str], judged: Counter[str]) -> HorizonCheck:
    """`verdicts` and the counts in `judged` are those of the current bundles."""
    due, arrived, overdue = arrival.total("due"), arrival.total("arrived"), arrival.overdue
    in_order = {
        "not_due": not due,
        "breach": "breach" in verdicts,
        "warning": "warning" in verdicts,
        "overdue": overdue is not None,
        "incomplete": not arrival.complete,
        "no_reference": "no_reference" in verdicts,
        "held": "held" in verdicts,
        "cleared": "cleared" in verdicts,
        "no_claim": True,
    }
    coverage = share_with_interval(arrival.total("covered"), arrival.total("with_set"))
    return HorizonCheck(
        arrival.horizon,
        due,
        arrived,
        coverage.value,
        coverage.low,
        coverage.high,
        defaulter_coverage=metrics.share(arrival.total("bad_covered"), arrival.total("bad_with_set")),
        current_coverage=metrics.share(judged["covered"], judged["arrived"]),
        current_defaulter_coverage=metrics.share(judged["bad_covered"], judged["bad"]),
        default_rate=metrics.share(arrival.total("bad"), arrived),
        overdue_cohorts=overdue.cohorts if overdue else 0,
        overdue_outcomes=overdue.due - overdue.arrived if overdue else 0,
        days_late=overdue.days_late if overdue else 0,
        left_in_arrears=arrival.total("left_in_arrears"),
        not_taken_up=arrival.total("not_taken_up"),
        population=arrival.population,
        verdict=next(verdict for verdict, applies in in_order.items() if applies),
    )


def _store(connection: sa.Connection, monitor: Monitor, day: date, found: Judgement) -> None:
    place = {"monitor": monitor.name, "check_date": day}
    decision_days = cohorts.decision_days(connection, monitor.name)
    for table, rows in {
        tables.outcome_checks: [asdict(check) for check in found.horizons],
        tables.outcome_claims: [asdict(test) for test in found.tests],
        tables.outcome_groups: found.groups,
        tables.validation_figures: found.validation,
        tables.validation_bands: found.bands,
        tables.vintages: [row for arrival in found.arrivals for row in arrival.vintage_rows(decision_days)],
    }.items():
        connection.execute(table.delete().filter_by(**place))
        if rows:
            connection.execute(table.insert(), [place | row for row in rows])
    record_check(connection, monitor.name, day, check_settings(monitor))
    head = audit_log.head(connection, monitor.name)
    run = place | {"sequence": head.sequence if head else 0}
    if connection.execute(outcome_runs.select().filter_by(**run)).first() is None:
        connection.execute(
            outcome_runs.insert(), run | {"last_decision_date": max(decision_days, default=None)}
        )


def _suspend_breached(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, day: date, tests: Sequence[ClaimTest]
) -> list[str]:
    """Suspends each bundle whose breach is newly proven, and names them."""
    breached = dict.fromkeys(test.bundle_id for test in tests if test.verdict == "breach")
    suspended = [bundle_id for bundle_id in breached if OUTCOME_BREACH not in state.suspensions[bundle_id]]
    for bundle_id in suspended:
        proofs = _proofs(tests, bundle_id)
        event = Suspend(
            cause=OUTCOME_BREACH,
            date=day,
            began=proofs[0].began or day,
            horizon_days=min(proof.horizon_days for proof in proofs),
            proof=asdict(proofs[0]),
        )
        state.apply(audit_log.append(connection, monitor.name, event, bundle_id))
        if bundle_id in state.active.values():
            _alert_on_breach(connection, monitor, state, day, bundle_id, proofs)
        else:
            alert = messages.past_breach(day, bundle_id, proofs)
            outbox.notify(connection, monitor, f"past_{breach_topic(bundle_id)}", day, alert)
    return suspended


def _alert_on_claims(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, day: date, tests: Sequence[ClaimTest]
) -> None:
    breached = [name for name in state.active.values() if OUTCOME_BREACH in state.suspensions[name]]
    for bundle_id in breached:
        _alert_on_breach(connection, monitor, state, day, bundle_id, _proofs(tests, bundle_id))
    warnings = [
        test for test in tests if test.verdict == "warning" and test.bundle_id in state.active.values()
    ]
    # A breach says all that a warning about the same bundle would.
    if unsaid := [test for test in warnings if test.bundle_id not in breached]:
        longest = max(test.horizon_days for test in unsaid)
        alert = messages.early_warning(monitor, day, unsaid)
        outbox.raise_alert(connection, monitor, messages.WARNING_TOPIC, f"{longest} days", day, alert)
    elif not warnings and not breached:
        outbox.resolve(connection, monitor, messages.WARNING_TOPIC, day, messages.no_warning(day))


def _alert_on_arrival(
    connection: sa.Connection,
    monitor: Monitor,
    day: date,
    late: Sequence[messages.Overdue],
    short: MonthlyTape | None,
) -> None:
    if late:
        horizons = ", ".join(str(overdue.horizon_days) for overdue in late)
        alert = messages.overdue(monitor, day, late, short)
        outbox.raise_alert(connection, monitor, messages.OVERDUE_TOPIC, f"{horizons} days", day, alert)
    else:
        outbox.resolve(connection, monitor, messages.OVERDUE_TOPIC, day, messages.arrived(day))


def _alert_on_breach(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    day: date,
    bundle_id: str,
    proofs: Sequence[ClaimTest],
) -> None:
    proven_on = state.suspensions[bundle_id][OUTCOME_BREACH].event.date
    alert = messages.breach(monitor, day, bundle_id, proven_on, proofs, state.waived_until(bundle_id))
    outbox.raise_alert(
        connection, monitor, breach_topic(bundle_id), "breach" if proofs else "unproven", day, alert
    )


def _proofs(tests: Sequence[ClaimTest], bundle_id: str) -> list[ClaimTest]:
    """The strongest first."""
    proofs = (test for test in tests if test.verdict == "breach" and test.bundle_id == bundle_id)
    return sorted(proofs, key=lambda proof: -proof.evidence)
