"""The CPU time of loading and checking each month's tape, for three years of a book of constant size.

Loans run for 24 months. The book starts with loans from before monitoring began, which have no decisions.
So the cost rises through year one, as the loans that are followed build up.
"""

import argparse
import os
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from reliax.config import load_monitor
from reliax.outcomes.check import check_outcomes
from reliax.recalibration.calibrate import calibrate
from reliax.scoring.daily import score_days

TERM, MONTHS, DAYS = 24, 36, 4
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


def tape_seconds(folder: Path, accounts: int) -> list[float]:
    os.environ["RELIAX_WAREHOUSE_URL"] = f"sqlite:///{folder}/reliax.db"
    for name in ("decisions", "tapes"):
        (folder / name).mkdir()
    (folder / "loans.yaml").write_text(MONITOR)
    monitor, random, seconds = load_monitor(folder / "loans.yaml"), np.random.default_rng(0), []
    vintage(random, -40, 2_000).to_parquet(folder / "past.parquet")
    calibrate(monitor, folder / "past.parquet")
    book = [vintage(random, month, accounts // TERM) for month in range(-TERM, 0)]
    for month in range(MONTHS):
        book = [*book[1:], vintage(random, month, accounts // TERM)]
        book[-1].to_parquet(folder / "decisions" / f"{month}.parquet")
        list(score_days(monitor, month_start(month), month_start(month) + timedelta(DAYS - 1)))
        loans, end = pd.concat(book), month_start(month + 1) - timedelta(1)
        tape = loans[["id"]].assign(as_of=end, dpd=30 * np.maximum(month - loans["late_from"] + 1, 0))
        tape.to_parquet(folder / "tapes" / f"{end}.parquet")
        started = time.process_time()
        check_outcomes(monitor, end)
        seconds.append(time.process_time() - started)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accounts", type=int, default=24_000)
    with tempfile.TemporaryDirectory() as scratch:
        found = tape_seconds(Path(scratch), parser.parse_args().accounts)
    print("CPU seconds by month:", " ".join(f"{seconds:.2f}" for seconds in found))
    print("Median by year:", np.median(np.reshape(found, (3, 12)), axis=1).round(2))
