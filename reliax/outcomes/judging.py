"""Tests what a bundle claimed against the outcomes of the decisions that it scored."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.methods import breach
from reliax.methods.conformal import allowed_misses
from reliax.methods.tallies import COUNTS
from reliax.outcomes.baseline import EVERYONE, Baseline, Baselines, GroupCounts, LoanGroup, by_group
from reliax.outcomes.cohorts import unpacked
from reliax.outcomes.loans import outcomes_feed
from reliax.outcomes.messages import ClaimTest
from reliax.outcomes.tables import cohort_tallies, outcome_loads
from reliax.outcomes.tapes import grace_days

_EVENTS = {"miss_rate": "missed", "default_rate": "defaulted", "repay_rate": "repaid"}
# A warning ends once no run of cohorts that ends within this many days supports it.
_WARNING_DAYS = 30
# How far back a feed's habit of restating is measured.
_HABIT_DAYS = 90


@dataclass(frozen=True)
class CohortWindow:
    """The last year's due cohorts of one bundle and promise, at one horizon."""

    baseline: Baseline  # under the latest of the policies that make that promise
    policies: set[str]
    horizon: int
    days: list[date]  # oldest first
    groups: dict[LoanGroup, int]  # each one's place in `counts`
    counts: np.ndarray  # (days, groups, COUNTS)
    booked_only: bool

    def of(self, group: LoanGroup, count: str) -> np.ndarray:
        """Day by day."""
        if group not in self.groups:
            return np.zeros(len(self.days), np.int64)
        return self.counts[:, self.groups[group], COUNTS.index(count)]

    @cached_property
    def total(self) -> GroupCounts:
        return by_group(self.groups, self.counts.sum(axis=0))

    @property
    def key(self) -> dict[str, object]:
        """The columns that each of its stored figures carries."""
        return {
            "horizon_days": self.horizon,
            "bundle_id": self.baseline.bundle_id,
            "policy_id": self.baseline.policy_id,
            "population": population(self.booked_only),
        }


def population(booked_only: bool) -> str:
    return "booked loans" if booked_only else "all decisions"


def first_day(horizon: int, as_of: date) -> date:
    return as_of - timedelta(horizon + breach.WINDOW_DAYS - 1)


def load_windows(
    connection: sa.Connection, monitor: str, baselines: Baselines, horizon: int, as_of: date
) -> list[CohortWindow]:
    day = cohort_tallies.c.decision_date
    query = (
        cohort_tallies.select().filter_by(monitor=monitor, horizon_days=horizon).order_by(day, "policy_id")
    )
    parts, latest = defaultdict(list), {}
    for row in connection.execute(
        query.where(day.between(first_day(horizon, as_of), as_of - timedelta(horizon)))
    ):
        if baseline := baselines[row.bundle_id, row.policy_id]:
            claim = row.bundle_id, baseline.policy.promise
            parts[claim].append(row)
            latest[claim] = baseline
    return [_stacked(latest[claim], horizon, rows) for claim, rows in parts.items()]


def _stacked(baseline: Baseline, horizon: int, rows: Sequence[sa.Row[Any]]) -> CohortWindow:
    """A day that two policies share is one cohort."""
    parts = [unpacked(row.groups, row.group_counts) for row in rows]
    days = {day: place for place, day in enumerate(dict.fromkeys(row.decision_date for row in rows))}
    groups: dict[LoanGroup, int] = {}
    places = {
        listed: np.array([groups.setdefault(group, len(groups)) for group in listed])
        for listed in dict.fromkeys(listed for listed, _ in parts)
    }
    counts = np.zeros((len(days), len(groups), len(COUNTS)), np.int64)
    for row, (listed, part) in zip(rows, parts, strict=True):
        counts[days[row.decision_date], places[listed]] += part
    policies, booked_only = {row.policy_id for row in rows}, any(row.booked_only for row in rows)
    return CohortWindow(baseline, policies, horizon, list(days), groups, counts, booked_only)


def restating(connection: sa.Connection, monitor: str, day: date) -> breach.Restating:
    """The bad labels that recent loads took back, as a share of the labels that are old enough."""
    loads, original = outcome_loads.c, outcome_loads.alias()
    query = sa.select(loads.run_date, loads.stored, loads.withdrawn, original.c.run_date.label("first_sent"))
    query = query.outerjoin_from(outcome_loads, original, original.c.load_id == loads.oldest_withdrawn)
    lately = loads.monitor == monitor, loads.run_date.between(day - timedelta(_HABIT_DAYS), day)
    rows = connection.execute(query.where(*lately)).all()
    # A label that was restated within the run that loaded it misled no check.
    late = [row for row in rows if row.first_sent and row.first_sent < row.run_date]
    if not late:
        return breach.Restating()
    days = min(max((row.run_date - row.first_sent).days for row in late), breach.SETTLED_DAYS)
    withdrawn = sum(row.withdrawn for row in late)
    aged = sum(row.stored - row.withdrawn for row in rows if (day - row.run_date).days >= days)
    return breach.Restating(withdrawn / max(aged, withdrawn), days)


@dataclass(frozen=True)
class TestedRate:
    measure: str
    group: LoanGroup
    promised: float | None = None
    binding: bool = False  # proof against it is a breach, and not a warning


def promises(baseline: Baseline) -> list[TestedRate]:
    """What the policy guarantees. A group that the policy does not name is promised nothing."""
    policy, misses = baseline.policy, 1 - baseline.claims.coverage
    ceiling = policy.max_default_rate if policy.rule == "cutoff" else policy.break_even
    found = []
    for group in baseline.reference:
        kind, name = group
        if kind in ("all", baseline.claims.group_column) or (kind == "class" and policy.per_class):
            found.append(TestedRate("miss_rate", group, misses, binding=True))
        elif kind == "zone" and ceiling:
            if name.startswith("approve"):
                found.append(TestedRate("default_rate", group, ceiling, binding=True))
            else:
                found.append(TestedRate("repay_rate", group, 1 - ceiling, binding=True))
    return found


def expectations(baseline: Baseline, final: bool) -> list[TestedRate]:
    """What the calibration rows lead one to expect, beyond the promises."""
    found = [TestedRate("default_rate", EVERYONE)]
    if not final:
        return [*found, TestedRate("miss_rate", EVERYONE)]
    promised = {claim.group for claim in promises(baseline)}
    others = (group for group in baseline.reference if group not in promised and group.kind != "zone")
    return found + [TestedRate("miss_rate", group, 1 - baseline.claims.coverage) for group in others]


class Judge:
    def __init__(self, connection: sa.Connection, monitor: Monitor, as_of: date) -> None:
        self._monitor, self._as_of = monitor, as_of
        self._feed = outcomes_feed(monitor)
        self._restating = restating(connection, monitor.name, as_of)

    def test_claims(
        self, window: CohortWindow, reference: GroupCounts | None, cleared_to: date | None
    ) -> list[ClaimTest]:
        """Cohorts up to `cleared_to` are left out: a person has seen them, and cleared the breach."""
        baseline, final = window.baseline, window.horizon == window.baseline.labelled.horizon
        skipped = bisect_right(window.days, cleared_to) if cleared_to else 0
        found = []
        if final or (reference is None and self._implies_final(window)):
            found += self._test(window, baseline.reference, promises(baseline), skipped, skipped)
        if reference is not None:
            # Counted back from the newest outcome, since silence is no recovery.
            newest = window.days[np.flatnonzero(window.of(EVERYONE, "arrived")).max(initial=0)]
            lately = newest - timedelta(grace_days(self._monitor) + _WARNING_DAYS)
            recent = max(bisect_left(window.days, lately), skipped)
            found += self._test(window, reference, expectations(baseline, final), skipped, recent)
        return found

    def _implies_final(self, window: CohortWindow) -> bool:
        """Whether a loan that is bad at this horizon is bad at the guarantee's too."""
        final, arrears = window.baseline.labelled.horizon, self._feed.bad_from
        as_severe = not self._feed.is_tape or arrears[window.horizon] >= arrears.get(final, np.inf)
        return window.horizon < final and as_severe

    def _test(
        self,
        window: CohortWindow,
        reference: GroupCounts,
        claims: Sequence[TestedRate],
        skipped: int,
        ending_from: int,
    ) -> list[ClaimTest]:
        """The claims share one risk. Proof is a run of cohorts after `skipped` that reaches `ending_from`."""
        if ending_from >= len(window.days):
            return []
        baseline, days = window.baseline, window.days[skipped:]
        rows = np.array([reference[claim.group]["tested"] for claim in claims])
        seen = np.array([reference[claim.group][_EVENTS[claim.measure]] for claim in claims])
        risks = breach.share_risk(len(claims))
        limits = _limits(claims, baseline.claims.coverage, seen, rows, risks)

        events = np.array([window.of(claim.group, _EVENTS[claim.measure])[skipped:] for claim in claims]).T
        trials = np.array([window.of(claim.group, "tested")[skipped:] for claim in claims]).T
        days_due = np.array([(self._as_of - day).days - window.horizon for day in days])
        # A wrong label can bring a loan into a class from outside it.
        of_class = np.array([claim.group.kind == "class" for claim in claims])
        leverage = np.where(of_class, reference[EVERYONE]["tested"] / np.maximum(rows, 1), 1.0)
        widened = self._restating.widen(limits, days_due, leverage)
        evidence = breach.weigh(
            events, trials, widened, risks, baseline.labelled.horizon, ending_from - skipped
        )
        findings = []
        for place, claim in enumerate(claims):
            proven = bool(evidence.proven[place])
            run = slice(evidence.first[place], evidence.last[place] + 1) if proven else slice(None)
            decisions = int(trials[run, place].sum())
            findings.append(
                ClaimTest(
                    bundle_id=baseline.bundle_id,
                    policy_id=baseline.policy_id,
                    horizon_days=window.horizon,
                    population=str(window.key["population"]),
                    measure=claim.measure,
                    kind=claim.group.kind,
                    group_name=claim.group.name,
                    binding=claim.binding,
                    decisions=decisions,
                    rate=int(events[run, place].sum()) / decisions if decisions else None,
                    promised=claim.promised,
                    reference=float(seen[place] / rows[place]) if rows[place] else None,
                    rate_limit=float(limits[place]),
                    evidence=float(evidence.strength[place]),
                    began=days[run][0] if proven else None,
                    verdict=("breach" if claim.binding else "warning") if proven else "not_disproved",
                )
            )
        return findings


def _limits(
    claims: Sequence[TestedRate], coverage: float, seen: np.ndarray, rows: np.ndarray, risks: np.ndarray
) -> np.ndarray:
    # Tied scores leave a threshold fewer misses than its rank allows, but its noise is that of the rank.
    ranked = np.array([claim.binding and claim.measure == "miss_rate" for claim in claims])
    allowed = np.array([allowed_misses(count, coverage) for count in rows.tolist()])
    promised = np.array([claim.promised or 0.0 for claim in claims])
    return breach.rate_limits(np.maximum(seen, ranked * allowed), rows, promised, risks)
