"""The warehouse's bytes for each decision. Set RELIAX_WAREHOUSE_URL to an empty warehouse.

python -m benchmarks.storage
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import book
from reliax.config import load_monitor
from reliax.outcomes.loading import load_outcomes
from reliax.recalibration.calibrate import calibrate
from reliax.scoring.daily import score_days
from reliax.warehouse.database import reading

DAYS, ROWS_A_DAY = 2, 100_000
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


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        monitor = load_monitor(book.write_monitor(folder))
        pq.write_table(book.decisions(7_500, book.CALIBRATION_DAY), folder / "calibration.parquet")
        calibrate(monitor, folder / "calibration.parquet")
        before = sizes()
        for day in map(book.day, range(DAYS)):
            rows = book.decisions(ROWS_A_DAY, day)
            pq.write_table(rows, folder / "decisions" / f"{day}.parquet")
            list(score_days(monitor, day, day))
            for horizon in (30, 60, 90):
                labels = rows.select(["id", "bad"]).append_column("days", pa.repeat(horizon, ROWS_A_DAY))
                pq.write_table(labels, folder / "outcomes" / f"{day}-{horizon}.parquet")
        load_outcomes(monitor, book.day(100))
    grown = {name: (size - before[name]) / (DAYS * ROWS_A_DAY) for name, size in sizes().items()}
    for name, size in sorted(grown.items()):
        if size >= 0.5:
            print(f"{name:<24}{size:6.0f}")
    print(f"{'all':<24}{sum(grown.values()):6.0f}")


if __name__ == "__main__":
    main()
