"""One decision through the Python API, against a scikit-learn neighbour query and two isotonic refits.

python benchmarks/one_decision.py
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.isotonic import IsotonicRegression
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

import reliax
from reliax.config import Monitor
from reliax.jobs.calibrate import calibrate

FIELDS = [f"x{number}" for number in range(20)]
REFERENCE_ROWS, DECISIONS, ROUNDS = 7_500, 200, 7


def applicants(count: int, day: str, random: np.random.Generator) -> pd.DataFrame:
    """Five factors drive the fields, since a lender's fields are correlated."""
    factors = random.normal(size=(count, 5))
    fields = factors @ np.random.default_rng(0).normal(size=(5, 20)) + 0.5 * random.normal(size=(count, 20))
    scores = 1 / (1 + np.exp(1.5 - factors[:, 0]))
    return pd.DataFrame(fields, columns=FIELDS).assign(
        id=[f"{day}-{row}" for row in range(count)],
        at=f"{day} 12:00:00",
        pd=scores,
        bad=(random.random(count) < scores).astype(int),
    )


def baseline(reference: pd.DataFrame) -> Callable[[dict], object]:
    fields, scores, labels = (reference[columns].to_numpy() for columns in (FIELDS, "pd", "bad"))
    mean, spread = fields.mean(axis=0), fields.std(axis=0)
    index = NearestNeighbors(n_neighbors=10).fit((fields - mean) / spread)

    def assess(row: dict) -> object:
        distances, _ = index.kneighbors([(np.array([row[name] for name in FIELDS]) - mean) / spread])
        with_it = np.append(scores, row["pd"])
        fits = (IsotonicRegression().fit(with_it, np.append(labels, label)) for label in (0, 1))
        return distances.mean(), [fit.predict([row["pd"]]) for fit in fits]

    return assess


def engine(reference: pd.DataFrame, folder: Path) -> reliax.Engine:
    os.environ["RELIAX_WAREHOUSE_URL"] = f"sqlite:///{folder / 'warehouse.db'}"
    monitor = Monitor.model_validate(
        {
            "name": "benchmark",
            "decisions": {"path": "-", "id": "id", "time": "at", "score": "pd"},
            "features": {"numeric": FIELDS},
            "outcomes": {"path": "-", "id": "id", "horizon": "days", "label": "bad", "score_horizon": 90},
        }
    )
    reference.to_parquet(folder / "calibration.parquet")
    calibrate(monitor, folder / "calibration.parquet")
    return reliax.Engine(monitor)


def main() -> None:
    random = np.random.default_rng(1)
    reference = applicants(REFERENCE_ROWS, "2025-01-01", random)
    rows = applicants(DECISIONS, "2025-06-01", random).to_dict("records")
    # Idle threads that spin would count against the baseline's CPU time.
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        ways = {"scikit-learn": baseline(reference), "Reliax": engine(reference, Path(folder)).assess_one}
        taken: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(ROUNDS):
            for name, assess in ways.items():
                started = time.process_time()
                for row in rows:
                    assess(row)
                taken[name].append((time.process_time() - started) / len(rows))
    theirs, ours = (statistics.median(seconds) for seconds in taken.values())
    print(f"CPU time a decision: scikit-learn {theirs * 1e3:.2f} ms, Reliax {ours * 1e3:.3f} ms")
    print(f"Ratio of medians: {theirs / ours:.1f}")


if __name__ == "__main__":
    main()
