"""Proof that a rate exceeds a limit, from daily cohorts, however often it is looked for.

Each day starts a bet that the odds are higher than the limit's. While they are not, the bets' average
is a supermartingale, so Ville's inequality (1939) bounds the chance that it ever reaches 1 / risk.
"""

from dataclasses import dataclass

import numpy as np

from reliax.methods.intervals import upper_bound

RISK = 0.05
WINDOW_DAYS = 365
# A label this long past due counts as final, so no record of restatements delays a breach by more.
SETTLED_DAYS = 30
_ODDS_RATIOS = np.array([1.1, 1.3, 1.7, 3.0])


@dataclass(frozen=True)
class Evidence:
    """Each is (k,), for k rates."""

    strength: np.ndarray  # log10 of the evidence over what proof needs
    first: np.ndarray  # the run of cohorts that gives it, both ends included
    last: np.ndarray

    @property
    def proven(self) -> np.ndarray:
        return self.strength >= 0


@dataclass(frozen=True)
class Restating:
    """How a feed has behaved: the share of its labels that were bad and taken back, and how late."""

    share: float = 0.0
    days: int = 0

    def widen(
        self, limits: np.ndarray, days_due: np.ndarray, leverage: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """(cohorts, k): in a cohort that may yet be restated, each such label may be a false event.

        `leverage` is the labels that could pass for a rate's event, for each of its trials.
        """
        unsettled = days_due[:, None] <= min(self.days, SETTLED_DAYS)
        return np.minimum(limits + unsettled * self.share * leverage, 1.0)


def share_risk(tests: int) -> np.ndarray:
    """The first test, which matters most, gets as much of `RISK` as all the others together."""
    if tests <= 1:
        return np.full(tests, RISK)
    return np.append(RISK / 2, np.full(tests - 1, RISK / 2 / (tests - 1)))


def rate_limits(events: np.ndarray, rows: np.ndarray, promised: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """The highest rates that the promise, or the calibration sample's noise, can explain.

    This spends half of each risk, and `weigh` the other half.
    """
    return np.maximum(promised, upper_bound(events, rows, risks / 2))


def weigh(
    events: np.ndarray,
    trials: np.ndarray,
    limits: np.ndarray,
    risks: np.ndarray,
    horizon: int,
    ending_from: np.ndarray | int = 0,
) -> Evidence:
    """The strongest evidence from any run of cohorts that ends at or after the one numbered `ending_from`.

    `events`, `trials` and `limits` are (cohorts, k), oldest first, from at most `WINDOW_DAYS` days. `horizon`
    is the guarantee's. The evidence rises with `events`, so one that is not reported yet can only lower it.

    Against a limit of 5%, two days at 5% and then two at 12% are proof, from the third day on:

    >>> misses, decisions = np.array([[25], [25], [60], [60]]), np.full((4, 1), 500)
    >>> evidence = weigh(misses, decisions, limits=np.array([0.05]), risks=share_risk(1), horizon=90)
    >>> evidence.proven, evidence.first
    (array([ True]), array([2]))
    """
    # Every day that a year of checks can see, at this horizon or an earlier one, has an equal stake.
    stake = 1 / (2 * WINDOW_DAYS + horizon) / len(_ODDS_RATIOS)
    ratios = _ODDS_RATIOS[:, None, None]
    gains = events * np.log(ratios) - trials * np.log1p(limits * (ratios - 1))
    after = np.cumsum(gains, axis=1)
    before = after - gains
    wealth = after + np.logaddexp.accumulate(-before, axis=1)
    cohort = np.arange(len(events))[:, None]
    total = np.where(cohort >= ending_from, np.logaddexp.reduce(wealth), -np.inf)

    last, rate = total.argmax(axis=0), np.arange(events.shape[1])
    best = wealth[:, last, rate].argmax(axis=0)
    starts = np.where((cohort <= last) & (trials > 0), before[best, :, rate].T, np.inf)
    strength = (total[last, rate] + np.log(stake * risks / 2)) / np.log(10)
    return Evidence(strength, starts.argmin(axis=0), last)
