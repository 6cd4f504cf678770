"""The thresholds and zones that a bundle gives under a policy."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from reliax.bundle.content import Bundle, Labelled, Provisional
from reliax.bundle.fields import places_in
from reliax.config import Policy
from reliax.errors import ConfigError
from reliax.methods.advisory import Auditor, fit_auditor
from reliax.methods.conformal import Thresholds, fit_thresholds
from reliax.methods.cutoffs import Zones, proven_cutoff, proven_zones


@dataclass(frozen=True)
class Sets:
    """For each decision: its index into `SET_NAMES`, the rows behind its threshold, and whether too few."""

    codes: np.ndarray
    rows: np.ndarray
    thin: np.ndarray


@dataclass(frozen=True)
class Claims:
    coverage: float
    thresholds: Thresholds
    group_column: str | None  # set only where the policy asks for a threshold per group
    by_group: dict[str, Thresholds]
    zones: Zones
    auditor: Auditor | None = None  # only where the policy's queue order needs it

    def groups(self, rows: pa.Table) -> np.ndarray:
        """Each row's index into `by_group`; -1 where it is in none of them, or there are none."""
        return places_in(list(self.by_group), rows, self.group_column or "")

    def sets(self, rows: pa.Table, scores: np.ndarray) -> Sets:
        return self.sets_in(self.groups(rows), scores)

    def sets_in(self, groups: np.ndarray, scores: np.ndarray) -> Sets:
        repay, default, sizes, thin = (choices[groups] for choices in self._choices)
        return Sets(Thresholds(repay, default).sets(scores), sizes, thin)

    @cached_property
    def _choices(self) -> list[np.ndarray]:
        # The last serves -1. Under a threshold per group, it promises a stranger nothing.
        choices = [*self.by_group.values(), Thresholds() if self.group_column else self.thresholds]
        return [
            np.array([getattr(choice, name) for choice in choices])
            for name in ("repay", "default", "rows", "thin")
        ]


def fit_bundle_claims(bundle: Bundle, policy: Policy) -> Claims | None:
    """All that is stored for the pair. A bundle with no labelled rows claims nothing."""
    if (labelled := bundle.labelled) is None:
        return None
    claims = fit_claims(labelled, policy)
    if bundle.provisional:
        claims = _no_narrower(claims, bundle.provisional, policy)
    if policy.queue_order not in ("auditor", "criticality"):
        return claims
    kept, inputs = bundle.inputs_of(labelled.rows)
    if not kept.any():
        raise ConfigError(
            f"`policy.queue_order: {policy.queue_order}` needs the calibration rows of bundle {bundle.id}, "
            "which are erased; choose another order, or recalibrate"
        )
    return replace(claims, auditor=fit_auditor(inputs, labelled.scores[kept], labelled.labels[kept]))


def _no_narrower(claims: Claims, base: Provisional, policy: Policy) -> Claims:
    """Weights can show that a set must widen. Where they narrowed one, coverage fell."""
    floor = fit_thresholds(base.scores, base.labels, policy.coverage, policy.per_class)

    def widened(own: Thresholds) -> Thresholds:
        return replace(own, repay=max(own.repay, floor.repay), default=max(own.default, floor.default))

    ours, theirs = claims.zones, _fit_zones(base.scores, base.labels, policy)
    zones = Zones()
    if ours.approve_up_to is not None and theirs.approve_up_to is not None:
        zones = replace(zones, approve_up_to=min(ours.approve_up_to, theirs.approve_up_to))
    if ours.decline_above is not None and theirs.decline_above is not None:
        zones = replace(zones, decline_above=max(ours.decline_above, theirs.decline_above))
    by_group = {group: widened(own) for group, own in claims.by_group.items()}
    return replace(claims, thresholds=widened(claims.thresholds), by_group=by_group, zones=zones)


def _fit_zones(scores: np.ndarray, labels: np.ndarray, policy: Policy) -> Zones:
    if policy.rule == "cutoff" and policy.max_default_rate:
        return proven_cutoff(scores, labels, policy.max_default_rate)
    if policy.rule == "zones" and policy.break_even:
        return proven_zones(scores, labels, policy.break_even, policy.zone_slices)
    return Zones()


def fit_claims(labelled: Labelled, policy: Policy) -> Claims:
    scores, labels = labelled.scores, labelled.labels
    grouping = labelled.grouping(policy.per_group)
    if policy.per_group and not (grouping and grouping.groups):
        raise ConfigError(
            f"`policy.per_group` is {policy.per_group!r}, but the bundle was fitted without that column; "
            "recalibrate with data that has it before you set this"
        )
    by_group = {}
    if grouping:
        for code, group in enumerate(grouping.groups):
            rows = grouping.codes == code
            by_group[group] = fit_thresholds(scores[rows], labels[rows], policy.coverage, policy.per_class)
    return Claims(
        coverage=policy.coverage,
        thresholds=fit_thresholds(scores, labels, policy.coverage, policy.per_class),
        group_column=grouping.column if grouping else None,
        by_group=by_group,
        zones=_fit_zones(scores, labels, policy),
    )
