"""How often the recalibration gate passes a sound candidate, and refuses a worse one.

    python benchmarks/gate_study.py [--runs 200]

Each run draws a period of 20 days and puts it through the product's own split, fit and gates.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow as pa

from reliax.bundle.fitting import fit_bundle
from reliax.columns import audited, feature
from reliax.config import Monitor
from reliax.governance.assessors import fit_assessor
from reliax.methods.holdout import LATER_SHARE, last_change, later_rows
from reliax.recalibration import trial
from reliax.recalibration.cohorts import day_numbers

DAYS, FIRST_DAY = 20, np.datetime64(date(2025, 1, 1))
SIZES = (2_000, 5_000, 12_000)


@dataclass(frozen=True)
class Scenario:
    name: str
    policy: dict = field(default_factory=dict)
    intercept: float = -2.0  # about 17% go bad
    grades: int = 0
    booked_below: float = 1.0
    # The true odds of default over the score's, in the earlier rows, the later rows and their first segment.
    earlier_odds: float = 1.0
    later_odds: float = 1.0
    segment_odds: float = 1.0
    later_shift: float = 0.0  # of a field, in standard deviations


SOUND = (
    Scenario("17% go bad"),
    Scenario("3% go bad", intercept=-4.2),
    Scenario("odds doubled throughout", earlier_odds=2, later_odds=2),
    Scenario("scores in 10 grades", grades=10),
    Scenario("booked loans only", booked_below=0.3),
    Scenario("a threshold per segment and class", {"per_group": "product", "per_class": True}),
    Scenario("a 90% target", {"coverage": 0.9}),
)
WORSE = (
    Scenario("later odds × 1.5", later_odds=1.5),
    Scenario("later odds × 2", later_odds=2),
    Scenario("fitted on a spell of doubled odds", earlier_odds=2),
    Scenario("later odds × 4 in a tenth of the book", segment_odds=4),
    Scenario("a field moves by one deviation", later_shift=1),
)


def monitor_for(scenario):
    return Monitor.model_validate(
        {
            "name": "study",
            "decisions": {"path": "-", "id": "id", "time": "at", "score": "pd", "segment": "product"},
            "features": {"numeric": ["income", "debt"]},
            "audit": ["age"],
            "outcomes": {"path": "-", "id": "id", "horizon": "days", "label": "bad", "score_horizon": 90},
            "policy": scenario.policy,
        }
    )


def draw(scenario, outcomes, random, changing=True):
    """Applicants in order of time, up to the one that brings so many outcomes."""
    income, debt = random.normal(size=(2, 2 * outcomes))
    late = changing & (np.arange(len(debt)) >= (1 - LATER_SHARE) * outcomes)
    debt += scenario.later_shift * late
    # Four segments of rising risk, so that one threshold covers them unevenly.
    segment = random.choice(4, len(debt), p=[0.1, 0.4, 0.3, 0.2])
    log_odds = scenario.intercept - 0.6 * income + 1.1 * debt + 0.3 * (segment - 1.6)
    if scenario.grades:
        log_odds = np.clip(np.round(log_odds / 0.6), -scenario.grades + 1, 0) * 0.6
    odds = np.where(late, scenario.later_odds, scenario.earlier_odds if changing else 1)
    odds = odds * np.where(late & (segment == 0), scenario.segment_odds, 1) * np.exp(log_odds)
    scores = 1 / (1 + np.exp(-log_odds))
    booked = scores < scenario.booked_below
    count = int(np.searchsorted(np.cumsum(booked), outcomes)) + 1
    days = FIRST_DAY + np.arange(len(debt)) * DAYS // count
    columns = {
        "decision_id": pa.array(np.arange(len(debt)) + 10**7).cast(pa.string()),
        "decided_at": pa.array(days.astype("datetime64[us]"), pa.timestamp("us", "UTC")),
        "day": days,
        "score": scores,
        "segment": pa.array(segment).cast(pa.string()),
        feature("income"): income,
        feature("debt"): debt,
        audited("age"): pa.array(random.integers(5, size=len(debt))).cast(pa.string()),
        "label": pa.array((random.random(len(debt)) < odds / (1 + odds)).astype(np.int8), mask=~booked),
    }
    return pa.table(columns).slice(0, count)


def refusals(scenario, outcomes, runs, seed=0):
    """For each run, the names of the gates that failed."""
    monitor, random = monitor_for(scenario), np.random.default_rng([seed, outcomes])
    for run in range(runs):
        if run % 20 == 0:
            rival = fit_assessor(monitor, fit_bundle(monitor, draw(scenario, 5_000, random, changing=False)))
        rows = draw(scenario, outcomes, random)
        held_out = later_rows(day_numbers(rows), rows["label"].is_valid().to_numpy())
        fitted, later = rows.filter(~held_out), rows.filter(held_out)
        candidate = fit_assessor(monitor, fit_bundle(monitor, fitted))
        gates = [trial.inputs_gate(monitor, candidate, later)]
        gates += trial.outcome_gates(candidate, rival, fitted, later)
        failed = [gate.name for gate in gates if not gate.passed]
        # A false change costs a sound period its earlier rows. For a worse one, only the gates count.
        known = rows.drop_null()
        if scenario in SOUND and last_change(
            day_numbers(known), *(known[n].to_numpy() for n in ("score", "label"))
        ):
            failed.append("change")
        yield failed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    for title, scenarios, refused in (("Sound: passed", SOUND, False), ("Worse: refused", WORSE, True)):
        print(f"\n| {title} | {' | '.join(f'{size:,}' for size in SIZES)} |\n|{'---|' * (len(SIZES) + 1)}")
        causes = Counter()
        for scenario in scenarios:
            cells = [list(refusals(scenario, size, runs)) for size in SIZES]
            causes.update(name for cell in cells for failed in cell for name in failed)
            shares = (np.mean([bool(failed) == refused for failed in cell]) for cell in cells)
            print(f"| {scenario.name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
        total = len(scenarios) * len(SIZES) * runs
        print("\nFailed: " + ", ".join(f"{name} {count / total:.1%}" for name, count in causes.most_common()))


if __name__ == "__main__":
    main()
