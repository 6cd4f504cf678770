"""Tests what a bundle claimed against the outcomes of the decisions that it scored."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.methods import breach
from reliax.methods.conformal import allowed_misses
from reliax.methods.labels import UNKNOWN
from reliax.outcomes.baseline import EVERYONE, Baseline, Group, Tally
from reliax.outcomes.loads import restating
from reliax.outcomes.messages import Finding
from reliax.outcomes.queries import Histories, load_histories, outcomes_feed
from reliax.outcomes.window import Window

_EVENTS = {"miss_rate": "missed", "default_rate": "defaulted", "repay_rate": "repaid"}
# A warning ends once no run of cohorts that ends within this many days supports it.
_WARNING_DAYS = 30


@dataclass(frozen=True)
class Claim:
    measure: str
    group: Group
    promised: float | None = None
    binding: bool = False  # proof against it is a breach, and not a warning


def promises(baseline: Baseline) -> list[Claim]:
    """What the policy guarantees. A group that the policy does not name is promised nothing."""
    policy, misses = baseline.policy, 1 - baseline.claims.coverage
    ceiling = policy.max_default_rate if policy.rule == "cutoff" else policy.break_even
    found = []
    for group in baseline.reference.groups:
        kind, name = group
        if kind in ("all", baseline.claims.group_column) or (kind == "class" and policy.per_class):
            found.append(Claim("miss_rate", group, misses, binding=True))
        elif kind == "zone" and ceiling:
            if name.startswith("approve"):
                found.append(Claim("default_rate", group, ceiling, binding=True))
            else:
                found.append(Claim("repay_rate", group, 1 - ceiling, binding=True))
    return found


def expectations(baseline: Baseline, final: bool) -> list[Claim]:
    """What the calibration rows lead one to expect, beyond the promises."""
    found = [Claim("default_rate", EVERYONE)]
    if not final:
        return [*found, Claim("miss_rate", EVERYONE)]
    promised = {claim.group for claim in promises(baseline)}
    others = (group for group in baseline.reference.groups if group not in promised and group.kind != "zone")
    return found + [Claim("miss_rate", group, 1 - baseline.claims.coverage) for group in others]


class Judge:
    def __init__(self, connection: sa.Connection, monitor: Monitor, as_of: date) -> None:
        self._connection, self._monitor, self._as_of = connection, monitor, as_of
        self._feed = outcomes_feed(monitor)
        self._restating = restating(connection, monitor.name, as_of)
        self._calibration: dict[str, Histories] = {}

    def reference(self, window: Window) -> Tally | None:
        """The calibration rows at the window's horizon, if the feed has labels there for half of them."""
        baseline, labelled = window.baseline, window.baseline.labelled
        if window.horizon == labelled.horizon:
            return baseline.reference
        if baseline.bundle_id not in self._calibration:
            self._calibration[baseline.bundle_id] = load_histories(
                self._connection, self._monitor, pa.array(labelled.decision_ids), labelled.days, self._as_of
            )
        labels = self._calibration[baseline.bundle_id].labels(window.horizon)
        if not (labels != UNKNOWN).any():
            return None
        found = baseline.reference_at(window.horizon, labels)
        enough = 2 * found.by_group[EVERYONE]["tested"] >= baseline.reference.by_group[EVERYONE]["tested"]
        return found if enough else None

    def findings(self, window: Window, reference: Tally | None, cleared_to: date | None) -> list[Finding]:
        """Cohorts up to `cleared_to` are left out: a person has seen them, and cleared the breach."""
        baseline, final = window.baseline, window.horizon == window.baseline.labelled.horizon
        skipped = bisect_right(window.days, cleared_to) if cleared_to else 0
        found = []
        if final or (reference is None and self._implies_final(window)):
            found += self._test(window, baseline.reference, promises(baseline), skipped, skipped)
        if reference is not None:
            # Counted back from the newest outcome, since silence is no recovery.
            newest = window.days[np.flatnonzero(window.of(EVERYONE, "arrived")).max(initial=0)]
            lately = newest - timedelta(self._monitor.policy.grace_days + _WARNING_DAYS)
            recent = max(bisect_left(window.days, lately), skipped)
            found += self._test(window, reference, expectations(baseline, final), skipped, recent)
        return found

    def _implies_final(self, window: Window) -> bool:
        """Whether a loan that is bad at this horizon is bad at the guarantee's too."""
        final, arrears = window.baseline.labelled.horizon, self._feed.bad_from
        as_severe = not self._feed.days_past_due or arrears[window.horizon] >= arrears.get(final, np.inf)
        return window.horizon < final and as_severe

    def _test(
        self, window: Window, reference: Tally, claims: Sequence[Claim], skipped: int, ending_from: int
    ) -> list[Finding]:
        """The claims share one risk. Proof is a run of cohorts after `skipped` that reaches `ending_from`."""
        if ending_from >= len(window.days):
            return []
        baseline, days = window.baseline, window.days[skipped:]
        rows = np.array([reference.by_group[claim.group]["tested"] for claim in claims])
        seen = np.array([reference.by_group[claim.group][_EVENTS[claim.measure]] for claim in claims])
        risks = breach.share_risk(len(claims))
        limits = _limits(claims, baseline.claims.coverage, seen, rows, risks)

        events = np.array([window.of(claim.group, _EVENTS[claim.measure])[skipped:] for claim in claims]).T
        trials = np.array([window.of(claim.group, "tested")[skipped:] for claim in claims]).T
        days_due = np.array([(self._as_of - day).days - window.horizon for day in days])
        # A wrong label can bring a loan into a class from outside it.
        of_class = np.array([claim.group.kind == "class" for claim in claims])
        leverage = np.where(of_class, reference.by_group[EVERYONE]["tested"] / np.maximum(rows, 1), 1.0)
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
                Finding(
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
    claims: Sequence[Claim], coverage: float, seen: np.ndarray, rows: np.ndarray, risks: np.ndarray
) -> np.ndarray:
    # Tied scores leave a threshold fewer misses than its rank allows, but its noise is that of the rank.
    ranked = np.array([claim.binding and claim.measure == "miss_rate" for claim in claims])
    allowed = np.array([allowed_misses(count, coverage) for count in rows.tolist()])
    promised = np.array([claim.promised or 0.0 for claim in claims])
    return breach.rate_limits(np.maximum(seen, ranked * allowed), rows, promised, risks)
