"""A loan's label at a horizon, and its milestones, from all that was reported of it.

Reports are sorted by loan and then by age, one for each pair. A blank value is NaN.
"""

from dataclasses import dataclass

import numpy as np

UNKNOWN = -1
# A snapshot later than this after the horizon cannot show that the loan was sound then: it may have cured.
LATEST_SNAPSHOT_DAYS = 92


@dataclass(frozen=True)
class Reports:
    loans: int
    loan: np.ndarray  # each report's loan, from 0
    age: np.ndarray  # in days since the decision
    value: np.ndarray  # the label, or the days past due
    closed: np.ndarray
    bad_status: np.ndarray  # such as a write-off, which is bad whatever the arrears

    def any_of(self, chosen: np.ndarray) -> np.ndarray:
        """For each loan, whether it has one of the chosen reports."""
        return np.bincount(self.loan[chosen], minlength=self.loans) > 0

    def last_of(self, values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """For each loan, `values` at the last of its chosen reports; NaN where it has none."""
        places = np.full(self.loans, -1)
        np.maximum.at(places, self.loan[chosen], np.flatnonzero(chosen))
        return np.append(values, np.nan)[places]

    def first_age(self, chosen: np.ndarray) -> np.ndarray:
        """For each loan, its age at the first of its chosen reports; NaN where it has none."""
        ages = np.full(self.loans, np.inf)
        np.minimum.at(ages, self.loan[chosen], self.age[chosen].astype(float))
        return np.where(ages < np.inf, ages, np.nan)

    def reaching(self, arrears: int, horizon: float = np.inf) -> np.ndarray:
        """The snapshots which show that a loan was that late, or had a bad status, by the horizon."""
        # Arrears grow by a day a day at most, so a later snapshot shows the least that they were then.
        beyond = np.maximum(self.age - horizon, 0)
        return (self.value - beyond >= arrears) | (self.bad_status & (beyond == 0))


def is_complete(arrived: np.ndarray, due: np.ndarray, completeness: float) -> np.ndarray:
    """Whether each cohort has that share of its due outcomes. One with none due is complete."""
    # The share is compared, since in floating point 0.55 × 100 lies above 55.
    return (due == 0) | (arrived / np.maximum(due, 1) >= completeness)


def from_labels(reports: Reports, horizon: int) -> np.ndarray:
    """The label that was sent for the horizon, or the last one of a loan that closed by then."""
    known, reached = ~np.isnan(reports.value), reports.age <= horizon
    closed = reports.any_of(reports.closed & reached)
    usable = known & ((reports.age == horizon) | (reached & closed[reports.loan]))
    return np.nan_to_num(reports.last_of(reports.value, usable), nan=UNKNOWN).astype(np.int8)


def from_snapshots(reports: Reports, horizon: int, bad_from: int) -> np.ndarray:
    """Bad if it was ever `bad_from` days past due by the horizon; good once that is past, or it has ended.

    Three loans, seen once each: 40 days late on day 35, sound on day 35, and sound on day 20.

    >>> never = np.zeros(3, bool)
    >>> reports = Reports(3, np.arange(3), np.array([35, 35, 20]), np.array([40.0, 0, 0]), never, never)
    >>> from_snapshots(reports, horizon=30, bad_from=30).tolist()
    [1, 0, -1]
    """
    known, beyond = ~np.isnan(reports.value), reports.age - horizon
    in_time = beyond <= LATEST_SNAPSHOT_DAYS
    seen = reports.any_of(known & (beyond >= 0) & in_time)
    ended = reports.any_of((reports.closed | reports.bad_status) & in_time)
    good = seen | (ended & reports.any_of(known & in_time))
    bad = reports.any_of(reports.reaching(bad_from, horizon) & in_time)
    return np.where(bad, 1, np.where(good, 0, UNKNOWN)).astype(np.int8)
