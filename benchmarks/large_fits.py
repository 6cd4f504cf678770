"""Time and peak memory of the two largest fits: a first bundle, and a ranker.

python -m benchmarks.large_fits [calibrate] [train] [--rows N]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq

from benchmarks.book import CALIBRATION_DAY, MILLION, decisions, field_names, write_monitor
from benchmarks.lender import Collections, applicants
from benchmarks.timing import reliax, row

FIELDS = 21


def calibrate(folder: Path, rows: int) -> None:
    """Independent fields are the worst case for the search of neighbours. Two sizes show the growth."""
    monitor, data = write_monitor(folder, FIELDS), folder / "calibration.parquet"
    table, random = decisions(rows, CALIBRATION_DAY, FIELDS), np.random.default_rng(0)
    for name in field_names(FIELDS)[1:]:
        table = table.drop_columns(name).append_column(name, [random.normal(0, 1_000, rows).round(2)])
    for size in (rows // 4, rows):
        pq.write_table(table[:size], data)
        timing = reliax(f"sqlite:///{folder}/{size}.db", "calibrate", monitor, "--data", data)
        row(f"Calibrate on {size:,} rows of {FIELDS} independent fields", timing)


def train(folder: Path, rows: int) -> None:
    lender = Collections(folder, "csv")
    data = lender.send(
        "history", applicants(rows, CALIBRATION_DAY).eval("bad = bad_on <= 90"), CALIBRATION_DAY
    )
    timing = reliax(f"sqlite:///{folder}/w.db", "ranker", "train", "--data", data, "--config", lender.ranker)
    row(f"`ranker train` on {rows:,}, from CSV", timing)


if __name__ == "__main__":
    fits = {"calibrate": calibrate, "train": train}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fits", nargs="*", default=list(fits))
    parser.add_argument("--rows", type=int, default=MILLION)
    options = parser.parse_args()
    for name in options.fits:
        with TemporaryDirectory() as place:
            fits[name](Path(place), options.rows)
