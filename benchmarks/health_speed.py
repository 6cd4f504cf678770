"""Every metric by month and segment for a year of outcomes, against NannyML's realised AUC.

    python -m benchmarks.health_speed PYTHON [--rows 1000000]

PYTHON is that of an environment with NannyML. Each side is a whole process that starts from joined scores and
labels: Reliax from its warehouse, and NannyML from Parquet. Reliax computes and stores all of its metrics,
by quarter and score band too, and NannyML the AUC alone. The time that Reliax took to store and join the
outcomes is shown too, as is the part of each side that is imports.
"""

import argparse
import os
import sys
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks import timing
from benchmarks.health_books import NEVER, draw_loans, monitor_settings

CHECK = """
from datetime import date
from reliax.config import load_monitor
from reliax.health.check import check_health
check_health(load_monitor("loans.yaml"), date(2023, 4, 30))
"""


def rows_of(random, name, first_month, months, each):
    loans = draw_loans(random, np.ones((months, 13)), each)
    days = (np.datetime64(first_month) + loans.vintage).astype("datetime64[D]")
    return pd.DataFrame(
        {
            "loan": [f"{name}{number:07d}" for number in range(len(days))],
            "decided": days + np.arange(len(days)) % each * 28 // each,
            "pd": loans.scores,
            "channel": np.array(["online", "branch", "broker"])[loans.segment],
            **{column: random.lognormal(8, 0.5, len(days)) for column in ("amount", "risk", "income")},
            "days": 90,
            "bad": (loans.bad != NEVER).astype(int),
        }
    )


def write_lender(folder, rows):
    random, settings = np.random.default_rng(0), monitor_settings()
    rows_of(random, "P", "2021-01", 5, 2_000).to_parquet(folder / "past.parquet")
    rows_of(random, "L", "2022-01", 12, rows // 12).to_parquet(folder / "live.parquet")
    settings["decisions"]["path"] = "live.parquet"
    settings["outcomes"] = {"path": "live.parquet", "id": "loan", "horizon": "days", "label": "bad"}
    settings["outcomes"] |= {"horizons": [90], "score_horizon": 90}
    (folder / "loans.yaml").write_text(yaml.safe_dump(settings))
    return settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    given, peer, turns = parser.parse_args(), (timing.HERE / "health_peer.py").resolve(), count(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        settings, warehouse = write_lender(Path(folder), given.rows), f"sqlite:///{folder}/reliax.db"
        timing.reliax(warehouse, "calibrate", "loans.yaml", "--data", "past.parquet")
        timing.reliax(warehouse, "score", "loans.yaml", "--date", "2022-01-01", "--until", "2022-12-28")
        loading = timing.reliax(warehouse, "outcomes", "loans.yaml", "--date", "2023-04-29")

        def ours(script=CHECK):
            return timing.process(sys.executable, "-c", script, RELIAX_WAREHOUSE_URL=warehouse)

        def every_metric():
            # New thresholds make the check compute every figure again.
            settings["thresholds"] = {"gini": {"amber": 0.35, "red": 0.25 - next(turns) / 1_000}}
            Path("loans.yaml").write_text(yaml.safe_dump(settings))
            return ours()

        both = timing.medians(
            given.runs, every_metric, lambda: timing.process(given.python, peer, "realised", folder)
        )
        timing.compare("By month and segment", *both)
        imports = ours("import reliax.health.check"), timing.process(given.python, "-c", "import nannyml")
        timing.compare("Imports alone", *imports)
        timing.row("A health check with nothing new", ours())
        timing.row("`reliax outcomes`: loading, joining and both checks", loading)


if __name__ == "__main__":
    main()
