"""The time of loading and checking a month's tape, in year one and in year three of a book of constant size.

    python -m benchmarks.tape_cost [--accounts 1000000] [--months 6 12 36]

Loans run for 24 months. The book starts with loans from before monitoring began, which have no decisions.
So the cost rises through year one, as the loans that are followed build up.
The month before a timed one catches up on all the tapes so far.
"""

import argparse
import os
import tempfile
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import timing
from reliax.config import load_monitor
from reliax.health.check import check_outcomes_and_health
from reliax.recalibration.calibrate import calibrate
from reliax.scoring.daily import score_days

TERM, DAYS, MONTHS = 24, 4, (6, 12, 36)
MONITOR = """
name: loans
decisions: {path: decisions/*.parquet, id: id, time: at, score: pd}
features: {numeric: [debt]}
outcomes:
  {path: tapes/*.parquet, id: id, label: bad, as_of: as_of, days_past_due: dpd,
   horizons: [90, 180, 365], bad_from: {90: 30, 180: 60, 365: 90}, score_horizon: 365}
"""


def month_start(month: int) -> date:
    return date(2022 + month // 12, month % 12 + 1, 1)


def vintage(random: np.random.Generator, month: int, size: int) -> pd.DataFrame:
    debt = random.normal(size=size)
    scores = 1 / (1 + np.exp(3.7 - debt))
    bad = random.random(size) < scores
    return pd.DataFrame(
        {
            "id": [f"L{month + 100}-{row:07d}" for row in range(size)],
            "at": pd.Timestamp(month_start(month)) + pd.to_timedelta(np.arange(size) % DAYS, "D"),
            "pd": scores,
            "debt": debt,
            "bad": bad.astype(int),
            "month": month,
            "late_from": np.where(bad, month + random.integers(1, 9, size), np.inf),
        }
    )


def tape_seconds(folder: Path, accounts: int, timed: Sequence[int] = MONTHS) -> dict[int, float]:
    """Of a whole `reliax outcomes`, for each of these months, which count from 1."""
    warehouse = os.environ["RELIAX_WAREHOUSE_URL"] = f"sqlite:///{folder}/reliax.db"
    for name in ("decisions", "tapes"):
        (folder / name).mkdir()
    (folder / "loans.yaml").write_text(MONITOR)
    monitor, random, seconds = load_monitor(folder / "loans.yaml"), np.random.default_rng(0), {}
    vintage(random, -40, 2_000).to_parquet(folder / "past.parquet")
    calibrate(monitor, folder / "past.parquet")
    book = [vintage(random, month, accounts // TERM) for month in range(-TERM, 0)]
    for month in range(max(timed)):
        book = [*book[1:], vintage(random, month, accounts // TERM)]
        book[-1].to_parquet(folder / "decisions" / f"{month}.parquet")
        list(score_days(monitor, month_start(month), month_start(month) + timedelta(DAYS - 1)))
        loans, end = pd.concat(book), month_start(month + 1) - timedelta(1)
        tape = loans[["id"]].assign(as_of=end, dpd=30 * np.maximum(month - loans["late_from"] + 1, 0))
        tape.to_parquet(folder / "tapes" / f"{end}.parquet")
        if month + 1 in timed:
            seconds[month + 1] = timing.reliax(warehouse, "outcomes", monitor.file, "--date", end).seconds
        elif month + 2 in timed:
            check_outcomes_and_health(monitor, end)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--accounts", type=int, default=1_000_000)
    parser.add_argument("--months", type=int, nargs="+", default=MONTHS)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for month, seconds in tape_seconds(Path(scratch), given.accounts, given.months).items():
            timing.row(f"Month {month}", timing.Timing(seconds))
