"""The thresholds and zones that a bundle gives under a policy."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from reliax.bundle.content import Labelled
from reliax.bundle.fields import places_in
from reliax.config import Policy
from reliax.errors import ConfigError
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

    def sets(self, rows: pa.Table, scores: np.ndarray) -> Sets:
        if self.group_column is None:
            choices, places = [self.thresholds], np.zeros(len(scores), np.intp)
        else:
            # The last choice, which promises nothing, serves groups that calibration never saw.
            choices = [*self.by_group.values(), Thresholds()]
            places = places_in(list(self.by_group), rows, self.group_column)
        repay, default, sizes, thin = (
            np.array([getattr(choice, name) for choice in choices])[places]
            for name in ("repay", "default", "rows", "thin")
        )
        return Sets(Thresholds(repay, default).sets(scores), sizes, thin)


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
    zones = Zones()
    if policy.rule == "cutoff" and policy.max_default_rate:
        zones = proven_cutoff(scores, labels, policy.max_default_rate)
    elif policy.rule == "zones" and policy.break_even:
        zones = proven_zones(scores, labels, policy.break_even)
    return Claims(
        coverage=policy.coverage,
        thresholds=fit_thresholds(scores, labels, policy.coverage, policy.per_class),
        group_column=grouping.column if grouping else None,
        by_group=by_group,
        zones=zones,
    )
