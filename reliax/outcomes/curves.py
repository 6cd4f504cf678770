"""Early indicators from the loan tape: each vintage's arrears and closings, by months on book."""

from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np
import sqlalchemy as sa

from reliax.config import Outcomes
from reliax.outcomes.loans import DayLoans, curve_months
from reliax.outcomes.tables import cohort_days, vintage_curves
from reliax.outcomes.tapes import months_between

CURVES = ("loans", "late_30", "late_60", "late_90", "bad", "closed", "left_in_arrears")


def day_curve(feed: Outcomes, loans: DayLoans, last_snapshot: date) -> list[list[int]] | None:
    """For each month on book that a tape has reached, how many of the loans had met each of `CURVES`."""
    if not len(loans.rows) or loans.day > last_snapshot:
        return None
    months = min(months_between(loans.day, last_snapshot), curve_months(feed))
    ends = [(_month_after(loans.day, age + 1) - loans.day).days for age in range(months + 1)]
    ages, left = {name: loans[name] for name in CURVES[1:-1]}, loans["left_in_arrears"]
    ages["left_in_arrears"] = np.where(left, ages["closed"], np.nan)
    ages["closed"] = np.where(left, np.nan, ages["closed"])
    on_tape = np.count_nonzero(~np.isnan(loans["last_seen"]))
    reached = [np.searchsorted(np.sort(age), ends) for age in ages.values()]
    return np.column_stack([np.full(len(ends), on_tape), *reached]).tolist()


def update_vintage_curves(
    connection: sa.Connection, monitor: str, counted: Sequence[date], day: date
) -> None:
    """Adds up again the months that these days are in. A changed curve is stored under `day`."""
    for month in sorted({decided.replace(day=1) for decided in counted}):
        within = cohort_days.c.decision_date.between(month, min(_month_after(month, 1) - timedelta(1), day))
        parts = connection.scalars(sa.select(cohort_days.c.by_month).filter_by(monitor=monitor).where(within))
        curve = [np.sum(of_age, axis=0).tolist() for of_age in zip(*filter(None, parts), strict=False)]
        place = {"monitor": monitor, "vintage": month}
        connection.execute(vintage_curves.delete().filter_by(**place, check_date=day))
        dates = sa.select(sa.func.max(vintage_curves.c.check_date)).filter_by(**place)
        earlier = connection.scalar(dates.where(vintage_curves.c.check_date < day))
        query = sa.select(*vintage_curves.c[*CURVES]).filter_by(**place, check_date=earlier)
        stored = [list(row) for row in connection.execute(query.order_by(vintage_curves.c.months_on_book))]
        if not np.any(curve):
            # A vintage that was voided needs a row to say so.
            curve = [[0] * len(CURVES)] if stored else []
        if curve != stored:
            rows = [
                {"months_on_book": age, "as_of": _month_after(month, age + 1) - timedelta(1)}
                | dict(zip(CURVES, counts, strict=True))
                for age, counts in enumerate(curve)
            ]
            connection.execute(vintage_curves.insert().values(**place, check_date=day), rows)


def _month_after(month: date, months: int) -> date:
    return (np.datetime64(month, "M") + months).item()
