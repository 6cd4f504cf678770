"""The daily outcome check."""

from collections import Counter
from dataclasses import asdict, dataclass
from datetime import date

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.governance import audit_log
from reliax.governance.conditions import require_bundle
from reliax.governance.state import MonitorState, load_state
from reliax.methods.intervals import share_with_interval
from reliax.outcomes import acting, cohorts, stored_checks
from reliax.outcomes import groups as figures
from reliax.outcomes.arrival import Arrival, load_arrival
from reliax.outcomes.baseline import EVERYONE, Baselines, Tally
from reliax.outcomes.counting import count_cohorts, counted_horizons
from reliax.outcomes.judging import Judge
from reliax.outcomes.loading import Loaded, load_outcomes
from reliax.outcomes.messages import Finding
from reliax.outcomes.queries import outcomes_feed
from reliax.outcomes.stored_checks import CheckRows
from reliax.outcomes.window import load_windows
from reliax.warehouse.database import writing


@dataclass(frozen=True)
class HorizonCheck:
    """A row of `outcome_checks`."""

    horizon_days: int
    due: int
    arrived: int
    coverage: float | None
    coverage_low: float | None
    coverage_high: float | None
    current_coverage: float | None
    default_rate: float | None
    overdue_cohorts: int
    population: str
    verdict: str


@dataclass(frozen=True)
class OutcomeResult:
    day: date
    loaded: Loaded
    horizons: tuple[HorizonCheck, ...]
    findings: tuple[Finding, ...]  # the breaches and warnings behind the verdicts
    groups: tuple[figures.Row, ...]  # the current bundles' rows of `outcome_groups`
    suspended: tuple[str, ...]  # the bundles that this run suspended

    @property
    def new_outcomes(self) -> int:
        return self.loaded.counts.stored

    @property
    def refused(self) -> tuple[str, ...]:
        return self.loaded.refused


def check_outcomes(monitor: Monitor, day: date) -> OutcomeResult:
    """A refused file is a result too, so that it does not hold back the check."""
    loaded = load_outcomes(monitor, day)
    with writing(monitor.name) as connection:
        state = load_state(connection, monitor.name)
        require_bundle(monitor, state)
        check = _Check(connection, monitor, state, day)
        check.count()
        for horizon in counted_horizons(outcomes_feed(monitor)):
            check.judge(horizon)
        suspended = check.conclude()
    return OutcomeResult(
        day, loaded, tuple(check.horizons), tuple(check.current), tuple(check.groups), tuple(suspended)
    )


class _Check:
    def __init__(self, connection: sa.Connection, monitor: Monitor, state: MonitorState, day: date) -> None:
        self._connection, self._monitor, self._state, self._day = connection, monitor, state, day
        self._baselines, self._judge = Baselines(connection, monitor.name), Judge(connection, monitor, day)
        self._rows = CheckRows()
        self._findings: list[Finding] = []
        self._arrivals: list[Arrival] = []
        self.horizons: list[HorizonCheck] = []
        self.current: list[Finding] = []
        self.groups: list[figures.Row] = []

    def count(self) -> None:
        count_cohorts(self._connection, self._monitor, self._state, self._baselines, self._day)

    def judge(self, horizon: int) -> None:
        connection, monitor, rows = self._connection, self._monitor, self._rows
        checked = horizon in outcomes_feed(monitor).horizons
        windows = list(load_windows(connection, monitor.name, self._baselines, horizon, self._day))
        cleared = acting.cleared_cohorts(connection, monitor.name, horizon)
        newest = max((window.days[-1] for window in windows), default=None)
        verdicts, judged = set[str](), Counter[str]()
        for window in windows:
            bundle_id = window.baseline.bundle_id
            # A replaced bundle speaks for the horizon until its successor's decisions come due.
            current = bundle_id in self._state.active.values() or window.days[-1] == newest
            if not current and horizon < window.baseline.labelled.horizon:
                continue
            reference = self._judge.reference(window)
            if validated := figures.validation_row(monitor, window, reference):
                rows.validation_figures.append(validated)
            rows.validation_bands += figures.band_rows(monitor, window)
            if not checked:
                continue
            groups = list(figures.group_rows(window))
            findings = self._judge.findings(window, reference, cleared.get(bundle_id))
            rows.outcome_groups += groups
            self._findings += findings
            if current:
                self.groups += groups
                self.current += [finding for finding in findings if finding.began]
                verdicts |= _verdicts(findings, reference)
                judged.update(window.total.by_group[EVERYONE])
        if checked:
            self._arrivals.append(load_arrival(connection, monitor, horizon, self._day))
            self.horizons.append(_summary(self._arrivals[-1], verdicts, judged))

    def conclude(self) -> list[str]:
        connection, monitor, day, rows = self._connection, self._monitor, self._day, self._rows
        decision_days = cohorts.decision_days(connection, monitor.name)
        rows.outcome_checks += map(asdict, self.horizons)
        rows.outcome_claims += map(asdict, self._findings)
        rows.vintages += (row for arrival in self._arrivals for row in arrival.vintage_rows(decision_days))
        stored_checks.replace_check(connection, monitor.name, day, rows)
        head = audit_log.head(connection, monitor.name)
        stored_checks.note_run(connection, monitor.name, head.sequence if head else 0, day, decision_days)

        suspended = acting.suspend_breached(connection, monitor, self._state, day, self._findings)
        # A backfill must neither reopen what a later check closed, nor close what it opened.
        if not stored_checks.has_check_after(connection, monitor.name, day, monitor.today()):
            late = [overdue for arrival in self._arrivals if (overdue := arrival.overdue())]
            acting.alert_on_arrival(connection, monitor, day, late)
            acting.alert_on_claims(connection, monitor, self._state, day, self._findings)
        return suspended


def _verdicts(findings: list[Finding], reference: Tally | None) -> set[str]:
    found = {finding.verdict for finding in findings}
    if reference is None:
        return found | {"no_reference"}
    if not findings:
        return {"cleared"}
    return found | {"held" if any(finding.decisions for finding in findings) else "no_claim"}


def _summary(arrival: Arrival, verdicts: set[str], judged: Counter[str]) -> HorizonCheck:
    """`verdicts` and the counts in `judged` are those of the current bundles."""
    due, arrived, overdue = arrival.total("due"), arrival.total("arrived"), arrival.overdue()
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
        current_coverage=judged["covered"] / judged["arrived"] if judged["arrived"] else None,
        default_rate=arrival.total("bad") / arrived if arrived else None,
        overdue_cohorts=overdue.cohorts if overdue else 0,
        population=arrival.population,
        verdict=next(verdict for verdict, applies in in_order.items() if applies),
    )
