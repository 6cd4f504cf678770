"""The work-queue ranker on the Taiwan file: its accuracy over five seeds, and the speed of a large queue.

    python benchmarks/ranker.py "$RELIAX_DATA_DIR/taiwan.csv"

The queue's accounts are Taiwan's, drawn again with their amounts jittered, so that no two are alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from reliax.config.ranker import RECIPES
from reliax.ranker.accounts import read_book, recipe_for_file
from reliax.ranker.queue import build_queue
from reliax.ranker.training import train

MEASURES = (
    "auc",
    "pr_auc",
    "ks",
    "top_decile_lift",
    "brier",
    "ece",
    "ece_10_bins",
    "ece_10_bins_uncalibrated",
)


def report_accuracy(runs):
    for model in ("champion", "challenger"):
        performances = [getattr(run.evaluation, model) for run in runs]
        figures = {measure: [getattr(each, measure) for each in performances] for measure in MEASURES}
        figures["value of the top 20%"] = [each.capacities[20].value for each in performances]
        print(f"\n{model}, mean and standard deviation over {len(runs)} seeds")
        for measure, values in figures.items():
            print(f"  {measure:26} {statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}")


def large_book(config, data, count):
    random = np.random.default_rng(0)
    accounts, _ = read_book(config, data)
    drawn = accounts.take(random.integers(len(accounts), size=count))
    columns = {name: drawn[name].to_numpy() for name in config.inputs}
    for name in config.card_statements.bills + config.card_statements.payments:
        columns[name] = np.round(columns[name] * random.lognormal(0, 0.1, count))
    return pa.table({"ID": pa.array(np.arange(count)).cast(pa.string())} | columns)


def timed(work):
    wall, before = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - wall, sum(os.times()[:4]) - before


def report_speed(stored, book, capacity, repeats, folder):
    ranker, booster = stored.ranker, stored.ranker.champion.booster
    matrix = np.ascontiguousarray(ranker.design.matrix(book))
    pyarrow.parquet.write_table(book, folder / "book.parquet")
    command = [Path(sys.executable).with_name("reliax"), "ranker", "queue", "--capacity", str(capacity)]
    command += ["--data", folder / "book.parquet", "--out", folder / "queue.csv"]
    queued = build_queue(ranker, book, book["ID"], ranker.score(book), capacity).rows
    contenders = {
        "LightGBM's bare prediction": lambda: booster.predict(matrix, raw_score=True),
        "Ranking with reasons": lambda: build_queue(ranker, book, book["ID"], ranker.score(book), capacity),
        "The whole command, from Parquet": lambda: subprocess.run(command, check=True, capture_output=True),
        "SHAP of the queue, ours": lambda: ranker.champion.shap(matrix[queued]),
        "SHAP of the queue, pred_contrib": lambda: booster.predict(matrix[queued], pred_contrib=True),
    }
    rounds = [[timed(work) for work in contenders.values()] for _ in range(repeats)]
    medians = np.median(rounds, axis=0)
    print(f"\n{len(book):,} accounts, a queue of {capacity:,}, medians of {repeats}")
    for name, (wall, cpu), (wall_ratio, cpu_ratio) in zip(
        contenders, medians, medians / medians[0], strict=True
    ):
        print(f"  {name:33} wall {wall:5.1f} s ({wall_ratio:.2f}×)   CPU {cpu:5.1f} s ({cpu_ratio:.2f}×)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--accounts", type=int, default=1_000_000)
    parser.add_argument("--capacity", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RELIAX_WAREHOUSE_URL"] = f"sqlite:///{folder}/warehouse.db"
        config = recipe_for_file(RECIPES["card-statements"], arguments.data)
        runs = [train(config, arguments.data, seed) for seed in range(5)]
        report_accuracy(runs)
        book = large_book(config, arguments.data, arguments.accounts)
        report_speed(runs[-1], book, arguments.capacity, arguments.repeats, Path(folder))


if __name__ == "__main__":
    main()
