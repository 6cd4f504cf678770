"""The published protocols: which rows train, calibrate and test, and over how many seeds."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from reliax.progress import progress
from reliax.reproduce import datasets, experiments, published
from reliax.reproduce.datasets import Dataset
from reliax.reproduce.experiments import Figures, Stream
from reliax.reproduce.runs import Run, fit_run, split

TAIWAN_SEEDS, GERMAN_SEEDS = 5, 10
# The shares of repayers and of defaulters whose training label is flipped.
_DAMAGE = {"20% flipped": (0.2, 0.2), "30% hidden": (0.0, 0.3), "50% hidden": (0.0, 0.5)}


@dataclass
class Results:
    """Each figure's value for each seed, by section and name; and what the charts draw."""

    figures: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    probabilities: dict[str, list[pd.DataFrame]] = field(default_factory=lambda: defaultdict(list))
    streams: dict[str, list[Stream]] = field(default_factory=lambda: defaultdict(list))

    def add(self, section: str, figures: Figures, prefix: str = "") -> None:
        for name, value in figures.items():
            self.figures[section, f"{prefix}: {name}" if prefix else name].append(float(value))


def reproduce(folder: Path, main_only: bool = False) -> Results:
    taiwan, german, results = datasets.taiwan(folder), datasets.german(folder), Results()
    # On data this small, scikit-learn's threads spend more time waiting than working.
    with threadpool_limits(1), progress("Reproducing", TAIWAN_SEEDS + GERMAN_SEEDS) as advance:
        for seed in range(GERMAN_SEEDS):
            _main(results, published.GERMAN, german, seed)
            advance(1)
        for seed in range(TAIWAN_SEEDS):
            run, parts = _main(results, published.TAIWAN, taiwan, seed)
            results.add(published.REFERRAL, experiments.referral_figures(run))
            _drift(results, run, parts[-1], seed)
            if not main_only:
                _damage(results, taiwan, run, parts, seed)
                _shift(results, taiwan, seed)
                _cut_off(results, taiwan, seed)
            advance(1)
    return results


def _main(results: Results, section: str, data: Dataset, seed: int) -> tuple[Run, list[pd.DataFrame]]:
    quarter = len(data.rows) // 4
    train, calibration, test = parts = split(data.rows, (2 * quarter, quarter, quarter), seed)
    run = fit_run(data, train, calibration, test, seed)
    results.add(section, experiments.main_figures(run))
    results.probabilities[data.name].append(
        pd.DataFrame(experiments.probabilities(run) | {"bad": run.labels})
    )
    return run, parts


def _drift(results: Results, run: Run, test: pd.DataFrame, seed: int) -> None:
    for name, rows in (("Stable", test), ("Late payers", test[test["PAY_0"] >= 1])):
        stream = experiments.stream(run.on(rows.sample(experiments.STREAM, replace=True, random_state=seed)))
        results.streams[name].append(stream)
        results.add(published.DRIFT, {"share of streams that alarm": stream.alarm_after is not None}, name)
    moved = {"PAY_0": "PAY_0", "the score": str(run.monitor.decisions.score), "PAY_2": "PAY_2"}
    figures = {f"PSI of {name}": stream.psi[column] for name, column in moved.items()}
    results.add(
        published.DRIFT, figures | {"decisions to ALARM": stream.alarm_after or np.nan}, "Late payers"
    )


def _damage(results: Results, data: Dataset, clean: Run, parts: list[pd.DataFrame], seed: int) -> None:
    train, calibration, test = parts
    results.add(published.DAMAGE, experiments.damage_figures(clean), "None")
    chance = np.random.default_rng(seed).random(len(train))
    for name, (of_repayers, of_defaulters) in _DAMAGE.items():
        labels = train["bad"] ^ (chance < np.where(train["bad"] == 1, of_defaulters, of_repayers))
        run = fit_run(data, train.assign(bad=labels.astype(np.int8)), calibration, test, seed)
        results.add(published.DAMAGE, experiments.damage_figures(run), name)


def _shift(results: Results, data: Dataset, seed: int) -> None:
    late = data.rows["PAY_0"] >= 1
    train, calibration, test = split(data.rows, (8_000, 4_000, 4_000), seed)
    stable = fit_run(data, train, calibration, test, seed)
    train, calibration = split(data.rows[~late], (8_000, 4_000), seed)
    shifted = fit_run(data, train, calibration, split(data.rows[late], (4_000,), seed)[0], seed)
    for name, run in (("Stable", stable), ("Late payers", shifted)):
        for coverage in (0.95, 0.9):
            results.add(
                published.SHIFT, experiments.set_rule_figures(run, coverage), f"{name}, {coverage:.0%}"
            )
    corrupted = np.arange(len(test)) < len(test) // 20
    in_cents = test.assign(**{name: test[name] * np.where(corrupted, 100, 1) for name in datasets.MONEY})
    results.add(published.SHIFT, experiments.corruption_figures(stable.on(in_cents), corrupted))


def _cut_off(results: Results, data: Dataset, seed: int) -> None:
    train, calibration, test = split(data.rows, (20_000, 5_000, 5_000), seed)
    run = fit_run(data, train, calibration, test, seed)
    results.add(
        published.CUT_OFF, experiments.economics_figures(run) | experiments.resplit_figures(run, seed)
    )
