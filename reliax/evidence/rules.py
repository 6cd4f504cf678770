"""The policy's rule: which decisions it settles without a person, and how."""

from dataclasses import dataclass

import numpy as np

from reliax.bundle.claims import Claims, Sets
from reliax.bundle.content import Labelled
from reliax.config import Policy
from reliax.methods.conformal import SET_NAMES
from reliax.methods.cutoffs import Zones

# Indexed by what `settle` returns.
ANSWERS = (None, "approve", "decline")
UNSETTLED, APPROVE, DECLINE = range(3)
# Why no guarantee reaches a decision.
UNGUARANTEED = (None, "thin_group", "score_unreached")


@dataclass(frozen=True)
class Ruling:
    """What the labelled rows say of each of (n,) decisions."""

    sets: Sets
    low: np.ndarray
    high: np.ndarray
    unguaranteed: np.ndarray  # indexes into `UNGUARANTEED`
    settled: np.ndarray  # indexes into `ANSWERS`

    def automatic(self, lender: np.ndarray | None = None) -> np.ndarray:
        """The answers that routing lets stand, for usual inputs on a stable day."""
        stands = self.unguaranteed == 0
        return self.settled * (stands if lender is None else stands & (lender == self.settled))


def apply_rule(
    policy: Policy, labelled: Labelled, claims: Claims, scores: np.ndarray, groups: np.ndarray
) -> Ruling:
    """`groups` is as `Claims.groups` gives."""
    sets = claims.sets_in(groups, scores)
    low, high = labelled.brackets.at(scores)
    unreached = (scores < labelled.reach[0]) | (scores > labelled.reach[1])
    settled = settle(policy, claims.zones, scores, sets.codes, low, high)
    return Ruling(sets, low, high, np.where(sets.thin, 1, 2 * unreached), settled)


def approves_nothing(policy: Policy, labelled: Labelled, claims: Claims) -> bool:
    """Every rule approves from the lowest scores upwards, so the lowest in reach decides."""
    groups = np.arange(-1, len(claims.by_group))
    lowest = apply_rule(policy, labelled, claims, np.full(len(groups), labelled.reach[0]), groups)
    return not (lowest.automatic() == APPROVE).any()


def settle(
    policy: Policy, zones: Zones, scores: np.ndarray, sets: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """For each decision, an index into `ANSWERS`."""
    if policy.rule == "set":
        approve, decline = sets == SET_NAMES.index("repay"), sets == SET_NAMES.index("default")
        if policy.approval_ceiling:
            approve &= high < policy.approval_ceiling
    elif policy.rule == "bracket":
        assert policy.break_even is not None
        approve, decline = high < policy.break_even, low > policy.break_even
    else:
        approve = scores <= (-np.inf if zones.approve_up_to is None else zones.approve_up_to)
        decline = scores > (np.inf if zones.decline_above is None else zones.decline_above)
    return APPROVE * approve + DECLINE * decline
