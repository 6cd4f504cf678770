"""A seeded book of applicants for the speed benchmarks."""

import json
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from benchmarks.timing import Timing, reliax

CALIBRATION_DAY = date(2025, 1, 1)
FIRST_DAY = date(2025, 6, 1)
FACTORS = 6
MILLION, REFERENCE = 1_000_000, 7_500


def day(offset: int) -> date:
    return FIRST_DAY + timedelta(offset)


def field_names(fields: int) -> list[str]:
    return [f"x{place:03d}" for place in range(fields)]


def amounts(random: np.random.Generator, rows: int, fields: int, correlated: bool = True) -> np.ndarray:
    """Six shared factors explain 80% of each field's variance. Every second is skewed, as money is."""
    values = random.standard_normal((rows, fields))
    if correlated:
        loadings = np.random.default_rng(0).standard_normal((FACTORS, fields))
        loadings /= np.linalg.norm(loadings, axis=0)
        values = 0.8**0.5 * random.standard_normal((rows, FACTORS)) @ loadings + 0.2**0.5 * values
        values[:, ::2] = np.exp(0.6 * values[:, ::2])
    return values


def decisions(rows: int, on: date, fields: int = 20, first_row: int = 0) -> pa.Table:
    """One day's decisions, in order of time, with the label that each will get."""
    random = np.random.default_rng([on.toordinal(), first_row])
    values = amounts(random, rows, fields)
    scores = 1 / (1 + np.exp(2.8 - 0.8 * values[:, 0] + 0.7 * values[:, 1]))
    numbers = pc.utf8_lpad(pa.array(np.arange(first_row, first_row + rows)).cast(pa.string()), 8, "0")
    seconds = np.sort(random.integers(0, 86_400, rows)).astype("timedelta64[s]")
    return pa.table(
        {
            "id": pc.binary_join_element_wise(f"{on:%Y%m%d}", numbers, "-"),
            "at": (np.datetime64(datetime.combine(on, time())) + seconds),
            "pd": scores,
            **{name: (1_000 * values[:, place]).round(2) for place, name in enumerate(field_names(fields))},
            "bad": (random.random(rows) < scores).astype(np.int8),
        }
    )


def write_suite(file: Path, fields: int) -> None:
    """The expectations that `peer_pipeline.py` checks."""
    ranges = {"pd": (0, 1)} | dict.fromkeys(field_names(fields), (-1e300, 1e300))
    checks = [("expect_column_values_to_not_be_null", {"column": name}) for name in ("id", "at", "pd")]
    checks += [
        ("expect_column_values_to_be_between", {"column": name, "min_value": low, "max_value": high})
        for name, (low, high) in ranges.items()
    ]
    listed = [{"type": kind, "kwargs": given, "meta": {"on_failure": "quarantine"}} for kind, given in checks]
    file.write_text(json.dumps({"name": "decisions", "expectations": listed}))


def write_monitor(folder: Path, fields: int = 20, suite: bool = False) -> Path:
    settings: dict[str, Any] = {
        "name": "book",
        "decisions": {"path": "decisions/*.parquet", "id": "id", "time": "at", "score": "pd"},
        "features": {"numeric": field_names(fields)},
        "outcomes": {
            "path": "outcomes/*.parquet",
            "id": "id",
            "horizon": "days",
            "label": "bad",
            "score_horizon": 90,
        },
    }
    for feed in ("decisions", "outcomes"):
        (folder / feed).mkdir(parents=True, exist_ok=True)
    if suite:
        write_suite(folder / "suite.json", fields)
        settings["decisions"]["expectations"] = "suite.json"
    (folder / "monitor.yaml").write_text(yaml.safe_dump(settings))
    return folder / "monitor.yaml"


class Book:
    """A monitor and its files, in a folder of their own."""

    def __init__(self, folder: Path, reference: int = REFERENCE, suite: bool = False) -> None:
        self.folder, self.monitor = folder, write_monitor(folder, suite=suite)
        self.calibration, self.file = folder / "calibration.parquet", folder / "warehouse.db"
        self.warehouse = f"sqlite:///{self.file}"
        pq.write_table(decisions(reference, CALIBRATION_DAY), self.calibration)

    def send(self, rows: int, on: date, outcomes: bool = False) -> Path:
        for first in range(0, rows, MILLION):
            table, name = (
                decisions(min(MILLION, rows - first), on, first_row=first),
                f"{on}-{first}.parquet",
            )
            pq.write_table(table, self.folder / "decisions" / name)
            if outcomes:
                labels = table.select(["id", "bad"]).append_column("days", pa.repeat(90, len(table)))
                pq.write_table(labels, self.folder / "outcomes" / name)
        return self.folder / "decisions" / name

    def run(self, verb: str, *arguments: object) -> Timing:
        return reliax(self.warehouse, verb, self.monitor, *arguments)

    def start_afresh(self) -> Timing:
        self.file.unlink(missing_ok=True)
        return self.run("calibrate", "--data", self.calibration)

    def score_afresh(self) -> Timing:
        self.start_afresh()
        return self.run("score", "--date", day(0))
