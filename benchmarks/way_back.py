"""The way back from a suspension, on a simulated book with 3% defaults, a year's horizon and monthly tapes.

python -m benchmarks.way_back [INCIDENT ...] [--seed N]

Reliax runs each day, and every candidate is approved at
once. Coverage is expected under the simulation's true probabilities, over the booked loans with a claim.
"""

import argparse
import os
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import sqlalchemy as sa
import yaml

from reliax.config import load_monitor
from reliax.governance.state import load_state
from reliax.recalibration.calibrate import calibrate
from reliax.recalibration.promotion import approve
from reliax.run import run_days
from reliax.warehouse.database import reading

INCIDENTS = ("campaign", "repayment", "strangers", "campaign_then_repayment", "feed_fault")
A_DAY, CUTOFF = 150, 0.15
CALIBRATION = pd.date_range("2022-06-01", "2022-09-30")
LIVE, CHANGE, SECOND_CHANGE = date(2023, 12, 20), date(2024, 1, 1), date(2024, 3, 1)
MONITOR = {
    "name": "loans",
    "decisions": {
        "path": "decisions/*.parquet",
        "id": "id",
        "time": "on",
        "score": "pd",
        "decision": "decision",
    },
    "features": {"numeric": ["bureau", "burden", "tenure"]},
    "outcomes": {
        "path": "tapes/*.parquet",
        "id": "id",
        "as_of": "month_end",
        "days_past_due": "late",
        "horizons": [90, 180, 365],
        "bad_from": {90: 30, 180: 60, 365: 90},
        "score_horizon": 365,
    },
}


def applications(incident: str, days: pd.DatetimeIndex, random: np.random.Generator) -> pd.DataFrame:
    count = A_DAY * len(days)
    on = days.repeat(A_DAY)
    changed, fields = on.date >= CHANGE, random.normal(size=(3, count))
    if incident.startswith("campaign"):
        fields[0] = np.where(changed, -np.abs(fields[0]), fields[0])
    if incident == "strangers":
        fields[1:] += np.where(changed, 2.5, 0)
    odds = np.exp(-3.75 - 0.9 * fields[0] + 0.45 * fields[1] - 0.3 * fields[2])
    scores = odds / (1 + odds)
    if incident in ("repayment", "strangers"):
        odds *= np.where(changed, 3, 1)
    if incident == "campaign_then_repayment":
        odds *= np.where(on.date >= SECOND_CHANGE, 3, 1)
    if incident == "feed_fault":
        fields[0, changed] = np.nan
    rows = pd.DataFrame(dict(zip(MONITOR["features"]["numeric"], fields.round(3), strict=True)))
    rows = rows.assign(id=np.arange(count).astype(str), on=on, pd=scores, truth=odds / (1 + odds))
    # About as many loans miss one payment as default.
    luck = random.random(count) / rows.truth
    return rows.assign(
        decision=np.where(scores < CUTOFF, "approve", "decline"),
        defaults=luck < 1,
        late_in=np.where(luck < 2, random.integers(1, 10, count), 99),
    )


def write_files(folder: Path, rows: pd.DataFrame) -> None:
    for feed in ("decisions", "tapes"):
        (folder / feed).mkdir()
    (folder / "monitor.yaml").write_text(yaml.safe_dump(MONITOR))
    sent, months = rows.drop(columns=["truth", "defaults", "late_in"]), rows.on.dt.to_period("M")
    sent[rows.on <= CALIBRATION[-1]].to_parquet(folder / "calibration.parquet")
    for month in pd.period_range(months.min(), months.max()):
        if month.end_time.date() >= LIVE:
            sent[months == month].to_parquet(folder / "decisions" / f"{month}.parquet")
        age = month.ordinal - months.astype(int)
        behind = age - rows.late_in + 1
        late = 30 * np.where(rows.defaults, behind.clip(0, 3), behind == 1)
        tape = rows[["id"]].assign(month_end=month.end_time.date(), late=late)
        if len(tape := tape[(rows.decision == "approve") & age.between(0, 14)]):
            tape.to_parquet(folder / "tapes" / f"{month}.parquet")


def live(folder: Path, incident: str, months: int, seed: int) -> None:
    days = pd.date_range(LIVE, pd.Timestamp(CHANGE) + pd.DateOffset(months=months))
    rows = applications(incident, CALIBRATION.append(days), np.random.default_rng(seed))
    write_files(folder, rows)
    os.environ["RELIAX_WAREHOUSE_URL"] = f"sqlite:///{folder}/reliax.db"
    monitor, before = load_monitor(folder / "monitor.yaml"), None
    calibrate(monitor, folder / "calibration.parquet")
    print(f"\n{incident}")
    for run in run_days(monitor, LIVE, days[-1].date()):
        if run.candidate:
            approve(monitor, run.candidate, "the study")
        with reading() as connection:
            state = load_state(connection, monitor.name)
        bundle = state.active[None]
        now = " ".join([bundle, *["provisional"] * (bundle in state.provisional), *state.suspensions[bundle]])
        if now != before:
            print(f"  day {(run.scored.day - CHANGE).days:4}: {now}", flush=True)
        before = now
    report(rows)


def report(rows: pd.DataFrame) -> None:
    query = "SELECT decision_id AS id, bundle_id, guarantee, route, prediction_set FROM evidence"
    with reading() as connection:
        rows = rows.merge(pd.read_sql(sa.text(query), connection), on="id")
    holds_bad, holds_good = (rows.prediction_set.isin([kind, "both"]) for kind in ("default", "repay"))
    claimed = (rows.decision == "approve") & (rows.guarantee != "none")
    rows["covered"] = (rows.truth * holds_bad + (1 - rows.truth) * holds_good).where(claimed)
    rows["suspended"] = rows.guarantee == "suspended"
    for (bundle, suspended), part in rows.groupby(["bundle_id", "suspended"], sort=False):
        print(
            f"  {bundle}{', suspended' * suspended}: {len(part):,} decisions, "
            f"{(part.route == 'BLOCK').mean():.1%} blocked, {(part.guarantee == 'none').mean():.1%} with no "
            f"claim, coverage {part.covered.mean():.1%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("incidents", nargs="*", default=INCIDENTS)
    parser.add_argument("--months", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.incidents:
        with TemporaryDirectory() as place:
            live(Path(place), name, options.months, options.seed)
