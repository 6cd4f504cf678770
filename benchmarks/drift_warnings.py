"""How often PSI speaks about a healthy book that moves a little all the time, through the real jobs.

    python -m benchmarks.drift_warnings [--weeks 78] [--seed 0]

Each quarter the simulated lender reprices. Money inflates by 6% a year, loans are larger in season, one
purpose slowly grows, and the applicants' risk wanders. Nobody acknowledges anything.
"""

import argparse
import os
import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import sqlalchemy as sa
import yaml

from benchmarks.drift_incidents import REFERENCE_ROWS, simulated
from reliax.alerts.tables import alerts
from reliax.config import load_monitor
from reliax.drift.weekly import check_week
from reliax.governance.state import load_state
from reliax.recalibration.calibrate import calibrate
from reliax.scoring.daily import score_days
from reliax.warehouse.database import reading

FIRST_DAY, WEEKLY = date(2024, 1, 1), 1_000


def weeks_of(book, weeks, random):
    ranks, risk, price = book.rows[["amount", "pd"]].rank(pct=True), 0, 1
    for week in range(weeks):
        risk = 0.9 * risk + random.normal(0, 0.1)
        price *= np.exp(random.normal(0, 0.06)) if week % 13 == 12 else 1
        tilt = (
            np.sin(2 * np.pi * week / 52) * ranks.amount
            + risk * ranks.pd
            + week / 60 * (book.rows.purpose == "debts")
        )
        rows = book.draw(WEEKLY, random, np.exp(tilt).to_numpy())
        rows[book.money] *= 1.06 ** (week / 52)
        rows["rate"] = (rows.rate * price).round(2)
        yield rows.assign(pd=book.model(rows))


def run(folder, weeks, seed):
    book, random = simulated(), np.random.default_rng(seed)
    numeric = [name for name in book.fields if name not in book.categorical]
    settings = {
        "name": "healthy",
        "decisions": {"path": "decisions/*.parquet", "id": "id", "time": "at", "score": "pd"},
        "features": {"numeric": numeric, "categorical": book.categorical},
        "outcomes": {
            "path": "outcomes/*.csv",
            "id": "id",
            "horizon": "days",
            "label": "bad",
            "score_horizon": 365,
        },
    }
    (folder / "monitor.yaml").write_text(yaml.safe_dump(settings))
    (folder / "decisions").mkdir()
    monitor = load_monitor(folder / "monitor.yaml")

    def write(rows, day, name):
        rows.assign(id=[f"{day}-{row}" for row in range(len(rows))], at=str(day)).to_parquet(folder / name)
        return folder / name

    calibrate(monitor, write(book.draw(REFERENCE_ROWS, random), FIRST_DAY - timedelta(400), "past.parquet"))
    moved, covered, lost = 0, [], []
    for week, rows in enumerate(weeks_of(book, weeks, random)):
        day = FIRST_DAY + timedelta(weeks=week)
        write(rows, day, f"decisions/{day}.parquet")
        list(score_days(monitor, day, day))
        with reading() as connection:
            lost.append(any(load_state(connection, monitor.name).suspensions.values()))
        moved += bool(check_week(monitor, day + timedelta(6)).moved)
        covered.append(book.covered(rows).mean())
    with reading() as connection:
        said = connection.execute(
            sa.select(alerts.c.topic, alerts.c.title).where(alerts.c.kind != "recovered")
        ).all()
    print(f"Coverage {np.mean(covered):.3f}. A field had moved in {moved} of {weeks} weeks.")
    if any(lost):
        print(
            f"No guarantee in {sum(lost)} weeks, whose coverage was {np.average(covered, weights=lost):.3f}."
        )
    for topic in ("psi", "drift"):
        print(topic, [row.title for row in said if row.topic.startswith(topic)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--weeks", type=int, default=78)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RELIAX_WAREHOUSE_URL"] = f"sqlite:///{folder}/warehouse.db"
        run(Path(folder), arguments.weeks, arguments.seed)


if __name__ == "__main__":
    main()
