"""A seeded lender whose data is awkward in the ways that real data is, for the wide benchmark.

Its ids are UUIDs and its rows are in no order. It has categories, blanks, segments, an audited column,
reason codes and a time zone, runs in gate mode, and reports three horizons for the loans that it booked.
"""

import os
from datetime import date, datetime, time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import sqlalchemy as sa
import yaml

from benchmarks.book import CALIBRATION_DAY, amounts

NUMERIC = [f"amount_{place}" for place in range(9)] + [f"count_{place}" for place in range(5)]
CATEGORIES = {"product": 4, "channel": 3, "housing": 5, "purpose": 12, "employer": 30, "state": 50}
HORIZONS = (30, 60, 90)
CAPACITY = 2_000


def applicants(rows: int, on: date) -> pd.DataFrame:
    random = np.random.default_rng([on.toordinal(), rows])
    values = amounts(random, rows, len(NUMERIC))
    scores = (1 / (1 + np.exp(3 - 0.8 * values[:, 0] + 0.7 * values[:, 1]))).round(5)
    fields = {
        name: (1_000 * column).round(2) if name.startswith("amount") else np.abs(2 * column).astype(int)
        for name, column in zip(NUMERIC, values.T, strict=True)
    }
    for name in NUMERIC[5:8]:
        fields[name][random.random(rows) < 0.1] = np.nan

    def drawn(name: str, kinds: int) -> np.ndarray:
        shares = 1 / np.arange(1, kinds + 1)
        return random.choice([f"{name} {kind}" for kind in range(kinds)], rows, p=shares / shares.sum())

    digits = pd.Series(np.frombuffer(random.bytes(16 * rows).hex().encode(), "S32").astype(str)).str
    booked = (scores < 0.25) & (random.random(rows) < 0.8)
    return pd.DataFrame(
        {
            "id": digits[:8].str.cat([digits[8:12], digits[12:16], digits[16:20], digits[20:]], "-"),
            "at": np.datetime64(datetime.combine(on, time()))
            + random.integers(0, 86_400, rows).astype("m8[s]"),
            "pd": scores,
            **fields,
            **{name: drawn(name, kinds) for name, kinds in CATEGORIES.items()},
            "region": drawn("region", 8),
            "age_band": drawn("band", 5),
            "reasons": drawn("R", 40),
            "decision": np.where(scores < 0.25, "Approved", "Declined"),
            "booked": booked,
            "bad_on": np.where(random.random(rows) < scores, random.integers(1, 91, rows), 999),
        }
    )


def labels(decided: pd.DataFrame, written: date) -> pd.DataFrame:
    loans = decided[decided.booked]
    return pd.concat(
        pd.DataFrame(
            {"id": loans.id, "days": days, "bad": (loans.bad_on <= days).astype(int), "written": written}
        )
        for days in HORIZONS
    )


class Lender:
    """Its feeds are `csv`, `csv.gz`, `parquet` or `jsonl` files, or tables at a database's URL."""

    def __init__(self, folder: Path, feeds: str, reference: int = 20_000) -> None:
        self.folder, self.feeds = folder, feeds
        self.monitor, self.calibration = folder / "monitor.yaml", folder / "calibration.parquet"
        named = {"decision": "decision", "booked": "booked", "segment": "region", "reason_codes": "reasons"}
        outcomes = {
            "id": "id",
            "horizon": "days",
            "label": "bad",
            "updated_at": "written",
            "score_horizon": 90,
        }
        settings = {
            "name": "lender",
            "timezone": "America/New_York",
            "decisions": self._source("decisions") | {"id": "id", "time": "at", "score": "pd"} | named,
            "features": {"numeric": NUMERIC, "categorical": list(CATEGORIES)},
            "audit": ["age_band"],
            "outcomes": self._source("outcomes") | outcomes,
            "policy": {"mode": "gate"},
        }
        self.monitor.write_text(yaml.safe_dump(settings))
        past = applicants(reference, CALIBRATION_DAY)
        past.assign(bad=(past.bad_on <= 90).where(past.booked).astype("Int8")).to_parquet(self.calibration)

    def send(self, feed: str, rows: pd.DataFrame, on: date) -> Path:
        rows, file = rows.drop(columns="bad_on", errors="ignore"), self.folder / feed / f"{on}.{self.feeds}"
        (self.folder / feed).mkdir(exist_ok=True)
        if "://" in self.feeds:
            engine = sa.create_engine(self.feeds, poolclass=sa.NullPool)
            rows.to_sql(feed, engine, if_exists="append", index=False, chunksize=50_000)
        elif self.feeds == "jsonl":
            rows.to_json(file, orient="records", lines=True, date_format="iso")
        elif self.feeds == "parquet":
            pq.write_table(pa.Table.from_pandas(rows, preserve_index=False), file)
        else:
            with pa.output_stream(file) as stream:
                pyarrow.csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), stream)
        return file

    def _source(self, feed: str) -> dict[str, str]:
        if "://" in self.feeds:
            os.environ["LENDER_URL"] = self.feeds
            return {"table": feed, "url_env": "LENDER_URL"}
        return {"path": feed}


class Collections(Lender):
    """The same accounts, scored by a ranker for a daily work queue."""

    def __init__(self, folder: Path, feeds: str) -> None:
        super().__init__(folder, feeds)
        features = {name: {"reason": name} for name in NUMERIC}
        features |= {name: {"reason": name, "type": "categorical"} for name in CATEGORIES}
        self.ranker = folder / "ranker.yaml"
        self.ranker.write_text(
            yaml.safe_dump({"name": "collections", "id": "id", "label": "bad", "features": features})
        )
        decisions = {
            "path": "decisions",
            "id": "id",
            "time": "at",
            "ranker": "collections",
            "capacity": CAPACITY,
        }
        self.monitor.write_text(yaml.safe_dump({"name": "lender", "decisions": decisions}))
