"""What a set of answers does to a book. All arrays are (n,)."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Book:
    """Per 1,000 applications. Reviewed ones count for nothing, since what a person will do is unknown."""

    approved: float
    reviewed: float
    declined: float
    bad_approvals: float
    wrong_rejections: float
    margin: float | None  # None without the lender's margin and loss

    @property
    def default_rate(self) -> float | None:
        """Among approvals."""
        return self.bad_approvals / self.approved if self.approved else None


def tally_book(
    approve: np.ndarray,
    decline: np.ndarray,
    labels: np.ndarray,
    margin: float | None = None,
    loss: float | None = None,
) -> Book:
    bad = labels == 1
    approved, reviewed, declined, bad_approvals, wrong_rejections = (
        1_000 * float(rows.mean())
        for rows in (approve, ~approve & ~decline, decline, approve & bad, decline & ~bad)
    )
    earned = (approved - bad_approvals) * margin - bad_approvals * loss if margin and loss else None
    return Book(approved, reviewed, declined, bad_approvals, wrong_rejections, earned)


def nearest_the_cut(scores: np.ndarray, cut: float) -> np.ndarray:
    """Each score's rank by its distance from `cut` in log-odds, from 0. At 0.5 this is by |2p − 1|."""
    clipped = np.clip(np.append(scores, cut), 1e-12, 1 - 1e-12)
    log_odds = np.log(clipped / (1 - clipped))
    # Ties fall at random, so that a file sorted by outcome does not flatter or shame the baseline.
    shuffled = np.random.default_rng(0).permutation(len(scores))
    nearest_first = shuffled[np.argsort(np.abs(log_odds[shuffled] - log_odds[-1]), kind="stable")]
    ranks = np.empty(len(scores), np.intp)
    ranks[nearest_first] = np.arange(len(scores))
    return ranks
