"""The warehouse's bytes for each decision, by table.

    python -m benchmarks.storage                            # a small lender's year, run day by day
    python -m benchmarks.storage --no-outcomes
    python -m benchmarks.storage --rows 100000 --days 2     # large batches

The warehouse is a new SQLite file, unless RELIAX_WAREHOUSE_URL names an empty one.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import book
from reliax.config import load_monitor
from reliax.health.check import check_outcomes_and_health
from reliax.recalibration.calibrate import calibrate
from reliax.scoring.daily import score_days
from reliax.warehouse.database import reading

HORIZONS = (30, 60, 90)
_SIZES = {
    "sqlite": """SELECT tbl_name, type = 'index', sum(pgsize) FROM dbstat JOIN sqlite_master USING (name)
        GROUP BY 1, 2""",
    "postgresql": """SELECT relname, false, pg_table_size(relid) FROM pg_stat_user_tables
        UNION ALL SELECT relname, true, pg_indexes_size(relid) FROM pg_stat_user_tables""",
}


def sizes() -> dict[str, int]:
    with reading() as connection:
        rows = connection.exec_driver_sql(_SIZES[connection.dialect.name])
        return {f"{table}, indexes" if index else table: size for table, index, size in rows}


def send_outcomes(folder: Path, rows: int, decided: list[int], today: int) -> bool:
    """The labels that come due on that day, in one file."""
    due = [
        book.decisions(rows, book.day(today - days))
        .select(["id", "bad"])
        .append_column("days", pa.repeat(days, rows))
        for days in HORIZONS
        if today - days in decided
    ]
    if due:
        pq.write_table(pa.concat_tables(due), folder / "outcomes" / f"{book.day(today)}.parquet")
    return bool(due)


def growth(folder: Path, rows: int, days: int, outcomes: bool) -> dict[str, int]:
    """Each decision gets all three labels. The daily checks begin and end 90 days after the decisions."""
    monitor, decided = load_monitor(book.write_monitor(folder)), list(range(days))
    pq.write_table(book.decisions(book.REFERENCE, book.CALIBRATION_DAY), folder / "calibration.parquet")
    calibrate(monitor, folder / "calibration.parquet")
    before = sizes()
    for today in range(days + HORIZONS[-1]):
        day = book.day(today)
        if today in decided:
            pq.write_table(book.decisions(rows, day), folder / "decisions" / f"{day}.parquet")
            list(score_days(monitor, day, day))
        if outcomes and send_outcomes(folder, rows, decided, today) and today >= HORIZONS[-1]:
            check_outcomes_and_health(monitor, day)
    return {name: size - before[name] for name, size in sizes().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=90, help="decisions a day")
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--outcomes", action=argparse.BooleanOptionalAction, default=True)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.environ.setdefault("RELIAX_WAREHOUSE_URL", f"sqlite:///{folder}/reliax.db")
        grown = growth(Path(folder), given.rows, given.days, given.outcomes)
    for name, size in [*sorted(grown.items()), ("all", sum(grown.values()))]:
        if (each := size / (given.days * given.rows)) >= 0.5:
            print(f"{name:<32}{each:6.0f}")


if __name__ == "__main__":
    main()
