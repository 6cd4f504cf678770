"""A small made-up lender with known true rates, for tests that run the jobs."""

import csv
import subprocess
import sys
from datetime import date, timedelta

import numpy as np
import sqlalchemy as sa
import yaml

from reliax.config import load_monitor
from reliax.recalibration.calibrate import calibrate
from reliax.reports.status import read_status
from reliax.scoring.daily import score_days
from reliax.warehouse.database import reading

CALIBRATION_DAY = date(2025, 1, 1)
FIRST_DAY = date(2025, 6, 1)


def day(offset):
    return FIRST_DAY + timedelta(offset)


def query(sql, **parameters):
    with reading() as connection:
        return connection.execute(sa.text(sql), parameters).all()


def scalar(sql, **parameters):
    return query(sql, **parameters)[0][0]


def run_cli(*arguments, **options):
    """The real command, in a process of its own."""
    command = [sys.executable, "-m", "reliax", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)
    return path


class Lender:
    """Keyword arguments are blocks of the monitor file, laid over the defaults; None removes one."""

    def __init__(self, folder, seed=0, **settings):
        self.folder, self.random = folder, np.random.default_rng(seed)
        self.file = folder / "monitor.yaml"
        self.settings = {
            "name": "cards",
            "decisions": {"path": "decisions/*.csv", "id": "id", "time": "at", "score": "pd"},
            "features": {"numeric": ["income", "debt", "age"], "categorical": ["product"]},
            "outcomes": {
                "path": "outcomes/*.csv",
                "id": "id",
                "horizon": "days",
                "label": "bad",
                "score_horizon": 90,
            },
        }
        for feed in ("decisions", "outcomes"):
            (folder / feed).mkdir(parents=True, exist_ok=True)
        self.configure(**settings)

    def configure(self, **settings):
        for name, value in settings.items():
            self.settings[name] = self.settings.get(name, {}) | value if isinstance(value, dict) else value
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file.write_text(yaml.safe_dump({k: v for k, v in self.settings.items() if v is not None}))
        self.monitor = load_monitor(self.file)

    def applicants(self, count, on, shift=0.0, odds=1.0, prefix="", version="v1"):
        """`shift` raises debt, in standard deviations; `odds` multiplies the true odds of default."""
        income, debt, age = self.random.normal(size=(3, count))
        debt += shift
        scores = 1 / (1 + np.exp(2 + 0.6 * income - 1.1 * debt))
        bad = self.random.random(count) < odds * scores / (1 + (odds - 1) * scores)
        products = self.random.choice(["card", "loan", "auto"], count)
        regions = self.random.choice(["north", "south"], count)
        return [
            {
                "id": f"{prefix}{on:%Y%m%d}-{row:05d}",
                "at": f"{on} {8 + row % 12:02d}:{row % 60:02d}:00",
                "pd": round(float(scores[row]), 6),
                "income": round(50_000 + 12_000 * float(income[row]), 2),
                "debt": round(9_000 + 2_000 * float(debt[row]), 2),
                "age": round(42 + 8 * float(age[row])),
                "product": str(products[row]),
                "region": str(regions[row]),
                "version": version,
                "decision": "approve" if scores[row] < 0.3 else "decline",
                "booked": int(scores[row] < 0.3),
                "bad": int(bad[row]),
            }
            for row in range(count)
        ]

    def calibrate(self, rows=1_000):
        rows = self.applicants(rows, CALIBRATION_DAY) if isinstance(rows, int) else rows
        self.calibration = rows
        return calibrate(self.monitor, write_csv(self.folder / "calibration.csv", rows))[0]

    def send(self, rows, name=None):
        return write_csv(self.folder / "decisions" / f"{name or rows[0]['at'][:10]}.csv", rows)

    def score(self, first, last=None):
        """The last day's result."""
        return list(score_days(self.monitor, first, last or first))[-1]

    def live(self, on, count=200, **population):
        """Send and score a day, and return its rows."""
        rows = self.applicants(count, on, **population)
        self.send(rows)
        self.score(on)
        return rows

    def status(self):
        with reading() as connection:
            return read_status(connection, self.monitor)
