"""Fourteen features from six months of card statements."""

import numpy as np


def statement_features(
    limit: np.ndarray, status: np.ndarray, bills: np.ndarray, payments: np.ndarray
) -> dict[str, np.ndarray]:
    """Each feature by name. `limit` is (accounts,); the rest are (6, accounts), latest month first.

    NaN is missing. A feature over several months uses those that are known, and is NaN where none is.
    Shares of a limit that is not positive are NaN.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        positive_limit = np.where(limit > 0, limit, np.nan)
        use = bills / positive_limit
        # A month's payment goes towards the bill before it, so the oldest payment has no bill.
        owed, paid = bills[1:], payments[:-1]
        repaid = np.where(owed <= 0, 1.0, np.clip(paid / owed, 0, 1))
        late = status > 0
        return {
            "status, latest month": status[0],
            "status, month before": status[1],
            "late months": _count(late, among=status),
            "late months in a row": _count(np.logical_and.accumulate(late), among=status[:1]),
            "worst status": np.maximum(np.fmax.reduce(status), 0),
            "use of limit, latest month": use[0],
            "use of limit, mean": _mean(use),
            "use of limit, highest": np.fmax.reduce(use),
            "growth in use of limit": use[0] - use[-1],
            "share of bill paid, latest month": repaid[0],
            "share of bill paid, mean": _mean(repaid),
            "mean payment over limit": _mean(payments) / positive_limit,
            "months with a bill unpaid": _count((owed > 0) & (paid <= 0), among=repaid),
            "log of limit": np.log1p(np.maximum(limit, 0)),
        }


def _mean(months: np.ndarray) -> np.ndarray:
    known = ~np.isnan(months)
    return np.where(known, months, 0).sum(axis=0) / known.sum(axis=0)


def _count(happened: np.ndarray, among: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(among).all(axis=0), np.nan, happened.sum(axis=0))
