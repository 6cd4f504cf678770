"""A quarter's committee pack, the dashboard and `status`, with a small and a large warehouse.

    python -m benchmarks.pack_cost [SMALL LARGE] [--keep FOLDER]

A size is the records that are stored. A champion and its challenger each hold half, for the same
applicants, who come evenly over a year. The real jobs store them, and check each week and each
month's outcomes. The horizon is 90 days, and the pack is of the third quarter, as of the year's end.
"""

import argparse
import os
import tempfile
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from benchmarks.book import decisions, field_names
from benchmarks.timing import Timing, medians, reliax, row
from reliax.config import load_monitor
from reliax.drift.weekly import check_week
from reliax.health.check import check_outcomes_and_health
from reliax.recalibration.calibrate import calibrate
from reliax.scoring.daily import score_days
from reliax.warehouse.database import kept_connections

FIELDS, HORIZON, WEEKS, FIRST_SUNDAY = 3, 90, 52, date(2025, 1, 5)
QUARTER = "--date", "2025-07-01", "--until", "2025-09-30"


def applicants(rows: int, on: date) -> pa.Table:
    table, random = decisions(rows, on, FIELDS), np.random.default_rng(on.toordinal())
    blurred = np.minimum(table["pd"].to_numpy() * random.lognormal(0, 0.3, rows), 0.99)
    added = {
        "rival": blurred,
        "channel": pa.array(["online", "branch", "broker"]).take(random.integers(0, 3, rows)),
        "decision": pc.if_else(pc.less(table["pd"], 0.3), "approve", "decline"),
    }
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | added)


def write_monitors(folder: Path) -> list[Path]:
    feed = {"path": "decisions/*.parquet", "id": "id", "time": "at", "segment": "channel"}
    outcomes = {"path": "outcomes/*.parquet", "id": "id", "horizon": "days", "label": "bad"}
    shared = {"features": {"numeric": field_names(FIELDS)}}
    settings = {
        "challenger": {"decisions": feed | {"score": "rival"}},
        "champion": {
            "decisions": feed | {"score": "pd", "decision": "decision"},
            "outcomes": outcomes | {"horizons": [HORIZON], "score_horizon": HORIZON},
        },
    }
    for name, own in settings.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump({"name": name} | shared | own))
    (folder / "both.yaml").write_text(
        (folder / "champion.yaml").read_text() + "challenger: challenger.yaml\n"
    )
    return [folder / f"{name}.yaml" for name in settings]


def build(folder: Path, stored: int) -> None:
    """Each week's applicants come on its Sunday. A file is removed once it is stored."""
    os.environ["RELIAX_WAREHOUSE_URL"] = f"sqlite:///{folder}/reliax.db"
    for feed in ("decisions", "outcomes"):
        (folder / feed).mkdir(parents=True)
    _, champion = monitors = list(map(load_monitor, write_monitors(folder)))
    pq.write_table(applicants(7_500, date(2024, 6, 1)), folder / "past.parquet")
    sundays, each = [FIRST_SUNDAY + timedelta(weeks=week) for week in range(WEEKS)], stored // 2 // WEEKS
    for monitor in monitors:
        calibrate(monitor, folder / "past.parquet")
    with kept_connections():
        for sunday in sundays:
            pq.write_table(applicants(each, sunday), sent := folder / "decisions" / f"{sunday}.parquet")
            for monitor in monitors:
                list(score_days(monitor, sunday, sunday))
            sent.unlink()
            check_week(champion, sunday)
            if (due := sunday - timedelta(weeks=13)) in sundays:
                labels = applicants(each, due).select(["id", "bad"])
                labels = labels.append_column("days", pa.repeat(HORIZON, each))
                pq.write_table(labels, folder / "outcomes" / f"{due}.parquet")
            if (sunday + timedelta(7)).month != sunday.month:
                check_outcomes_and_health(champion, sunday)


def run(folder: Path, verb: str, monitor: str, *options: str) -> Timing:
    out = [folder / options[-1]] if options else []
    return reliax(f"sqlite:///{folder}/reliax.db", verb, folder / monitor, *options[:-1], *out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", type=int, nargs="*", default=[100_000, 10_000_000])
    parser.add_argument("--keep", type=Path, help="Build the warehouses here, or use those that are here.")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    work = {
        f"The pack, as .{kind}": ("report", "champion.yaml", *QUARTER, "--out", f"pack.{kind}")
        for kind in ("html", "xlsx", "pdf")
    }
    work |= {
        "The pack, with a challenger": ("report", "both.yaml", *QUARTER, "--out", "pack.html"),
        "The dashboard": ("report", "champion.yaml", "--out", "dashboard.html"),
        "`status`": ("status", "champion.yaml"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(given.keep or Path(scratch)).resolve() / str(size) for size in given.sizes]
        for folder, size in zip(folders, given.sizes, strict=True):
            if not folder.exists():
                build(folder, size)
        row("Work", *(f"{size:,} stored" for size in given.sizes), "Ratio")
        for name, command in work.items():
            found = medians(given.runs, *(partial(run, folder, *command) for folder in folders))
            row(name, *found, f"{found[-1].seconds / found[0].seconds:.1f}×")


if __name__ == "__main__":
    main()
