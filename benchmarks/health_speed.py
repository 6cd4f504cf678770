"""Every metric by month and segment for a year of outcomes, against NannyML's realised AUC.

    python -m benchmarks.health_speed PYTHON [--rows 1000000]

PYTHON is that of an environment with NannyML. Each side is a whole process that starts from stored scores and
labels: Reliax from its warehouse, and NannyML from Parquet.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.health_books import NEVER, draw_loans, monitor_settings

CHECK = """
from datetime import date
from reliax.config import load_monitor
from reliax.health.check import check_health
check_health(load_monitor("loans.yaml"), date(2023, 4, 30))
"""


def timed(name, *command):
    def processor():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = time.perf_counter(), processor()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(
        f"{name}: {time.perf_counter() - start[0]:.1f} s, {processor() - start[1]:.1f} s of CPU", flush=True
    )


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--rows", type=int, default=1_000_000)
    given, random = parser.parse_args(), np.random.default_rng(0)
    peer, reliax = Path(__file__).with_name("health_peer.py").resolve(), (sys.executable, "-m", "reliax")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["RELIAX_WAREHOUSE_URL"] = f"sqlite:///{folder}/reliax.db"
        rows_of(random, "P", "2021-01", 5, 2_000).to_parquet("past.parquet")
        rows_of(random, "L", "2022-01", 12, given.rows // 12).to_parquet("live.parquet")
        settings = monitor_settings()
        settings["decisions"]["path"] = "live.parquet"
        settings["outcomes"] = {"path": "live.parquet", "id": "loan", "horizon": "days", "label": "bad"}
        settings["outcomes"] |= {"horizons": [90], "score_horizon": 90}
        Path("loans.yaml").write_text(yaml.safe_dump(settings))
        subprocess.run([*reliax, "calibrate", "loans.yaml", "--data", "past.parquet"], check=True)
        timed("Scoring", *reliax, "score", "loans.yaml", "--date", "2022-01-01", "--until", "2022-12-28")
        timed("Loading outcomes, and both checks", *reliax, "outcomes", "loans.yaml", "--date", "2023-04-29")
        timed("A health check with nothing new", sys.executable, "-c", CHECK)
        # New thresholds make the check compute every figure again.
        settings["thresholds"] = {"gini": {"amber": 0.35, "red": 0.25}}
        Path("loans.yaml").write_text(yaml.safe_dump(settings))
        timed("Every metric, from the warehouse", sys.executable, "-c", CHECK)
        timed("NannyML's AUC, from Parquet", given.python, peer, "realised", folder)


if __name__ == "__main__":
    main()
