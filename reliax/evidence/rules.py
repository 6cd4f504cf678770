"""The policy's rule: which decisions it settles without a person, and how."""

import numpy as np

from reliax.config import Policy
from reliax.methods.conformal import SET_NAMES
from reliax.methods.cutoffs import Zones

# Indexed by what `settle` returns.
ANSWERS = (None, "approve", "decline")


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
    return approve + 2 * decline
