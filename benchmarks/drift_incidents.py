"""Incidents that do harm, and changes that do none, on six books: who alarms, how soon, and why.

    python -m benchmarks.drift_incidents "$RELIAX_DATA_DIR" [--streams 10] [--books NAME...]
        [--nannyml PYTHON] [--evidently PYTHON] [--rival-streams 1]

PYTHON is the interpreter of an environment that holds that tool. A stream is a fresh reference of 7,500
rows, two quiet batches, and three changed ones that each hold 1,000 affected decisions. The lender's model
scores the changed inputs, and each applicant keeps their own outcome.
"""

import argparse
import json
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.drift_books import NOT_FIELDS
from reliax.bundle.claims import fit_bundle_claims
from reliax.bundle.fields import places_in
from reliax.bundle.fitting import fit_bundle
from reliax.columns import feature
from reliax.config import Monitor
from reliax.methods.conformal import SET_NAMES, fit_thresholds, holds
from reliax.methods.diagnosis import DecisionSample, diagnose
from reliax.methods.misses import miss_chances
from reliax.methods.venn_abers import fit_brackets

REFERENCE_ROWS, BATCH, BATCHES, SEGMENT_SHARE, COST = 7_500, 1_000, 3, 0.15, 0.02


@dataclass
class Portfolio:
    name: str
    rows: pd.DataFrame  # the population: its fields, and `bad`
    model: Callable[[pd.DataFrame], np.ndarray]
    block: list[str]  # fields that come from one source
    money: list[str]
    price: str
    seasonal: str

    def __post_init__(self):
        self.fields = [name for name in self.rows if name != "bad"]
        self.categorical = [
            name for name in self.fields if not pd.api.types.is_numeric_dtype(self.rows[name])
        ]
        self.rows = self.rows.assign(pd=self.model(self.rows))
        # By the model itself: how far the log odds move when a field is shuffled.
        some = self.rows[:5_000]
        moved = {
            n: logit(self.model(some.assign(**{n: some[n].to_numpy()[::-1]}))) - logit(some.pd)
            for n in self.fields
        }
        self.by_use = sorted(self.fields, key=lambda name: -moved[name].std())
        self.thresholds = fit_thresholds(self.rows.pd.to_numpy(), self.rows.bad.to_numpy(), 0.95)

    def covered(self, rows):
        return holds(self.thresholds.sets(rows.pd.to_numpy()), rows.bad.to_numpy())

    def draw(self, count, random, weights=None):
        chances = None if weights is None else weights / weights.sum()
        return self.rows.iloc[random.choice(len(self.rows), count, p=chances)].reset_index(drop=True)

    def usual(self, name):
        return self.rows[name].mode()[0] if name in self.categorical else self.rows[name].median()

    def shift(self, cost, smooth=False):
        """Weights that cost this much coverage, if any do.

        The riskiest 40% of the scores whose set is not `both` come more often. Or, if `smooth`, each score
        does so by a power of its odds, which puts more of the loss in a few decisions.
        """
        covered, scores = self.covered(self.rows), self.rows.pd.to_numpy()
        settled = self.thresholds.sets(scores) != SET_NAMES.index("both")
        along = settled & (scores >= np.quantile(scores[settled], 0.6))
        if smooth:
            # Scores whose set is `both` cannot miss, so they grow no commoner than the typical one.
            along = np.where(settled, logit(scores), np.median(logit(scores[settled])))
        for power in np.arange(0, 6, 0.005):
            if covered.mean() - np.average(covered, weights=(weights := np.exp(power * along))) >= cost:
                return weights
        return None

    def best_power(self, weights, margin, reference_rows):
        """The most streams that any test can catch, if it has a risk of 1% at every loss of `margin`.

        The difference of two means is the efficient estimate of the loss, and this is its one-sided test,
        in the normal approximation. It looks once, after 3,000 decisions, and knows where the change began.
        """
        scores = self.rows.pd.to_numpy()
        default = fit_brackets(scores, self.rows.bad.to_numpy()).probability(scores)
        chances = miss_chances(self.thresholds.sets(scores), default)
        error = np.sqrt(
            chances.var() / reference_rows + np.cov(chances, aweights=weights) / (BATCH * BATCHES)
        )
        return norm.cdf((COST - margin) / error - norm.isf(0.01))


def taiwan(path, default_rate=None):
    rows = pd.read_csv(path).rename(columns={NOT_FIELDS[-1]: "bad"}).drop(columns=list(NOT_FIELDS[:-1]))
    if default_rate:
        good = rows[rows.bad == 0]
        rows = pd.concat(
            [
                good,
                rows[rows.bad == 1].sample(
                    round(len(good) * default_rate / (1 - default_rate)), random_state=0
                ),
            ]
        )
    rows = rows.sample(frac=1, random_state=0).reset_index(drop=True)
    fields = [name for name in rows if name != "bad"]
    rows[fields] = rows[fields].astype(float)
    train, rest = rows[: len(rows) // 2], rows[len(rows) // 2 :].reset_index(drop=True)
    model = HistGradientBoostingClassifier(max_depth=4, random_state=0).fit(train[fields], train.bad)
    return Portfolio(
        f"Taiwan at {default_rate:.0%}" if default_rate else "Taiwan",
        rest,
        lambda rows: model.predict_proba(rows[fields])[:, 1],
        block=[name for name in fields if name.startswith("PAY_") and "AMT" not in name],
        money=[name for name in fields if "AMT" in name or name == "LIMIT_BAL"],
        price="LIMIT_BAL",
        seasonal="BILL_AMT1",
    )


def simulated(count=200_000):
    """Unsecured loans with sparse counts, blanks and categories. A scorecard knows the true odds."""
    random = np.random.default_rng(0)
    risk, wealth, *noise = random.normal(size=(9, count))
    bureau = 700 - 45 * (0.75 * risk - 0.25 * wealth + 0.6 * noise[0])
    income = np.exp(10.8 + 0.45 * (0.8 * wealth - 0.25 * risk + 0.55 * noise[1]))
    dealers = 1 / np.arange(1, 301)
    rows = pd.DataFrame(
        {
            "bureau_score": np.where(random.random(count) < 0.04, np.nan, bureau.round()),
            "arrears": random.poisson(np.exp(-2.3 + 0.9 * risk)).astype(float),
            "enquiries": random.poisson(np.exp(-0.6 + 0.5 * risk)).astype(float),
            "utilisation": expit(0.8 * risk + noise[2]).round(2),
            "income": income.round(-2),
            "debt_ratio": (0.3 + 0.1 * (0.45 * risk - 0.3 * wealth + 0.8 * noise[3])).round(3),
            "amount": (income * np.exp(-1.5 + 0.5 * noise[4])).round(-2),
            "rate": (np.exp(2.4 + 0.15 * risk + 0.2 * noise[5]) * 2).round() / 2 - 0.01,
            "age": (42 + 9 * (0.4 * wealth - 0.2 * risk + 0.9 * noise[6])).clip(18, 80).round(),
            "dependants": random.poisson(0.7, count).astype(float),
            "home": np.array(["rent", "mortgage", "own"])[
                np.digitize(wealth + random.normal(size=count), [-0.2, 1.5])
            ],
            "purpose": random.choice(["car", "debts", "home", "other"], count, p=[0.2, 0.5, 0.2, 0.1]),
            "dealer": np.char.add("K", random.choice(300, count, p=dealers / dealers.sum()).astype(str)),
        }
    )

    def model(rows):
        odds = -3.9 - 0.014 * (rows.bureau_score.fillna(680) - 700) + 0.55 * rows.arrears.fillna(0).clip(0, 3)
        odds += (
            0.15 * rows.enquiries + 0.8 * (rows.utilisation - 0.5) + 3.5 * (rows.debt_ratio.fillna(0.3) - 0.3)
        )
        odds += -0.5 * np.log(rows.income.clip(5_000, 500_000) / 50_000) + 0.35 * (rows.home == "rent")
        return expit(odds - 0.004 * (rows.age - 42) + 0.01 * rows.dependants.fillna(0)).to_numpy()

    rows["bad"] = (random.random(count) < model(rows)).astype(int)
    block = ["bureau_score", "arrears", "enquiries", "utilisation"]
    return Portfolio("Simulated", rows, model, block, ["income", "amount"], "rate", "amount")


def german(path):
    """Mostly categories, 30% defaults, and a score in seven grades."""
    used = [
        "account",
        "months",
        "history",
        "purpose",
        "amount",
        "savings",
        "employed",
        "instalment",
        "status",
        "guarantor",
        "residence",
        "property",
        "age",
    ]
    names = [*used, "plans", "housing", "credits", "job", "dependants", "telephone", "foreign", "bad"]
    rows = pd.read_csv(path, sep=" ", names=names).assign(bad=lambda rows: rows.bad - 1)
    columns = pd.get_dummies(rows[used]).columns
    usual, spread = rows[used].median(numeric_only=True), rows[used].std(numeric_only=True)

    def matrix(some):
        scaled = some[used].assign(**((some[usual.index] - usual) / spread).fillna(0))
        return pd.get_dummies(scaled).reindex(columns=columns, fill_value=0).to_numpy(float)

    model = LogisticRegression(C=0.3).fit(matrix(rows), rows.bad)
    edges, grades = [0.07, 0.12, 0.2, 0.3, 0.45, 0.6], np.array([0.045, 0.095, 0.16, 0.25, 0.37, 0.52, 0.7])

    def graded(some):
        return grades[np.digitize(model.predict_proba(matrix(some))[:, 1], edges)]

    # Its thousand applicants are too few for a book, so each is copied with a new amount, age and outcome.
    random = np.random.default_rng(0)
    rows = rows.sample(40_000, replace=True, random_state=0, ignore_index=True)
    rows[["amount", "age"]] = (rows[["amount", "age"]] * random.lognormal(0, 0.1, (len(rows), 2))).round()
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("number"), float))
    rows["bad"] = (random.random(len(rows)) < graded(rows)).astype(int)
    return Portfolio("German", rows, graded, ["months", "purpose"], ["amount"], "amount", "months")


def four_fields(count=100_000):
    """A scorecard of whole points on three fields, with 2% defaults."""
    random = np.random.default_rng(0)
    risk, *noise = random.normal(size=(5, count))
    rows = pd.DataFrame(
        {
            "bureau": (650 - 60 * (0.8 * risk + 0.6 * noise[0])).round(),
            "loan_to_value": (70 + 12 * (0.5 * risk + 0.85 * noise[1])).clip(20, 100).round(),
            "income": np.exp(10.9 - 0.15 * risk + 0.4 * noise[2]).round(-3),
            "fee": np.exp(6 + 0.3 * noise[3]).round(),
        }
    )

    def model(rows):
        points = 14 * np.digitize(rows.bureau.fillna(630), [560, 600, 640, 680, 720])
        points -= 10 * np.digitize(rows.loan_to_value.fillna(80), [60, 75, 85])
        return 1 / (1 + 35 * 2 ** ((points + 6 * np.digitize(rows.income, [35_000, 70_000]) - 19) / 20))

    rows["bad"] = (random.random(count) < model(rows)).astype(int)
    return Portfolio("Four fields", rows, model, ["bureau"], ["income", "fee"], "fee", "income")


def wide(count=40_000, width=120):
    """Skewed fields from six sources, a tenth of each blank, under a linear model that uses 40 of them."""
    random = np.random.default_rng(0)
    risk, sources = random.normal(size=(count, 1)), random.normal(size=(count, 6))
    values = 0.45 * risk + 0.5 * sources[:, np.arange(width) % 6] + 0.75 * random.normal(size=(count, width))
    values = np.where(random.random(values.shape) < 0.1, np.nan, (100 * np.exp(values / 2)).round())
    rows = pd.DataFrame(values).add_prefix("x")
    weights = 0.45 * 0.85 ** np.arange(width) * (np.arange(width) < 40)

    def model(rows):
        logs = 2 * np.log(rows.filter(like="x").to_numpy() / 100)
        return expit(-3.9 + np.nan_to_num(logs).clip(-3, 3) @ weights / 1.5)

    rows["bad"] = (random.random(count) < model(rows)).astype(int)
    fields = list(rows)[:width]
    return Portfolio("120 fields", rows, model, fields[::6], fields[11::12], "x17", "x41")


BOOKS = {
    "taiwan": lambda folder: taiwan(folder / "taiwan.csv"),
    "thinned": lambda folder: taiwan(folder / "taiwan.csv", 0.03),
    "simulated": lambda folder: simulated(),
    "german": lambda folder: german(folder / "german.data"),
    "few": lambda folder: four_fields(),
    "wide": lambda folder: wide(),
}


@dataclass
class Incident:
    name: str
    harmful: bool
    causes: list[str]
    change: Callable[[pd.DataFrame], dict] = lambda rows: {}
    weights: np.ndarray | None = None
    in_segment: bool = False
    within: int = BATCHES  # the batches by which Reliax should alarm
    mild: bool = False  # it is enough that the guarantee ends

    def affected(self, book, count, random):
        rows = book.draw(count, random, self.weights)
        if changes := self.change(rows):
            rows = rows.assign(**changes)
            rows["pd"] = book.model(rows)
        return rows

    def batch(self, book, random):
        rows = self.affected(book, BATCH, random)
        if not self.in_segment:
            return with_channels(rows, random)
        others = with_channels(book.draw(round(BATCH / SEGMENT_SHARE), random), random).query(
            "channel != 'broker'"
        )
        return pd.concat([rows.assign(channel="broker"), others], ignore_index=True)


def with_channels(rows, random):
    return rows.assign(
        channel=random.choice(["broker", "branch", "web"], len(rows), p=[SEGMENT_SHARE, 0.35, 0.5])
    )


def incidents(book):
    first, second, *_ = book.by_use
    least = next(name for name in reversed(book.by_use) if name not in book.categorical)
    usual = {name: book.usual(name) for name in (first, second)}
    seasonal = book.rows[book.seasonal].rank(pct=True).fillna(0.5).to_numpy()
    repriced = 1.2 if book.price in book.money else 1.13
    harmful = [
        ("strongest field stuck", [first], {"change": lambda rows: {first: usual[first]}, "within": 1}),
        (
            "strongest field blank",
            [first],
            {"change": lambda rows: {first: None if first in book.categorical else np.nan}, "within": 1},
        ),
        ("second field stuck", [second], {"change": lambda rows: {second: usual[second]}, "within": 1}),
        ("wrong join", book.block, {"change": lambda rows: {n: np.roll(rows[n], 1) for n in book.block}}),
    ]
    for name, smooth in (("scores shift by 2 points", False), ("scores shift smoothly by 2 points", True)):
        if (weights := book.shift(COST, smooth)) is not None:
            harmful.append((name, book.by_use[:3], {"weights": weights, "mild": True}))
    return [
        *(Incident(name, True, causes, **how) for name, causes, how in harmful),
        *(
            Incident(f"{name}, in a segment", True, causes, in_segment=True, **how)
            for name, causes, how in harmful
        ),
        Incident("nothing", False, []),
        Incident("least field blank", False, [least], lambda rows: {least: np.nan}),
        Incident("least field × 100", False, [least], lambda rows: {least: 100 * rows[least]}),
        Incident("repricing", False, [book.price], lambda rows: {book.price: rows[book.price] * repriced}),
        Incident("inflation of 10%", False, book.money, lambda rows: {n: rows[n] * 1.1 for n in book.money}),
        Incident("a season", False, [book.seasonal, *book.money], weights=np.exp(1.2 * seasonal)),
    ]


class Reliax:
    def __init__(self, book, reference):
        numeric = [name for name in book.fields if name not in book.categorical]
        monitor = Monitor.model_validate(
            {
                "name": "incidents",
                "decisions": {"path": "-", "id": "id", "time": "at", "score": "pd", "segment": "channel"},
                "features": {"numeric": numeric, "categorical": book.categorical},
                "outcomes": {
                    "path": "-",
                    "id": "id",
                    "horizon": "days",
                    "label": "bad",
                    "score_horizon": 365,
                },
            }
        )
        self.book, self.tolerance = book, monitor.policy.drift_tolerance
        self.bundle = fit_bundle(monitor, self.table(reference))
        self.claims = fit_bundle_claims(self.bundle, monitor.policy)

    def table(self, rows):
        columns = {
            feature(name): pa.array(
                rows[name].to_numpy(),
                pa.string() if name in self.book.categorical else None,
                from_pandas=True,
            )
            for name in self.book.fields
        }
        columns |= {
            "score": rows.pd.to_numpy(),
            "segment": rows.channel.to_numpy(),
            "label": rows.bad.to_numpy(np.int8),
        }
        when = pa.repeat(datetime(2025, 1, 1, tzinfo=UTC), len(rows))
        return pa.table(columns | {"decision_id": np.arange(len(rows)).astype(str), "decided_at": when})

    def count(self, rows):
        table = self.table(rows)
        return self.bundle.drift_counts(table, self.bundle.fields.encode(table), self.claims)

    def watch(self, quiet, batches):
        """The batch that ends the guarantee and the one that alarms, from 1, and the segments stopped."""
        test, state, ended = self.bundle.drift, self.bundle.drift.start(), None
        for counts in quiet:
            state = test.advance(state, counts, self.tolerance)
        for number, rows in enumerate(batches, start=1):
            state = test.advance(state, self.count(rows), self.tolerance)
            if test.weigh(state).level == "ALARM":
                return ended or number, number, self.bundle.suspended_segments(state)
            lost = self.bundle.coverage_lost_in(state)
            # Only the affected records count, and brokers are among them in every incident.
            ended = ended or (number if lost is not None and "broker" in (lost or ["broker"]) else None)
        return ended, None, ()

    def explain(self, batches):
        """The field that comes first, and the segments named."""
        bundle, table = self.bundle, self.table(pd.concat(batches))
        streams = 1 + places_in(bundle.drift_segments, table, "segment")
        reference = DecisionSample(bundle.reference.inputs, bundle.reference.scores, bundle.reference.streams)
        found = diagnose(
            reference, DecisionSample(bundle.fields.encode(table), table["score"].to_numpy(), streams)
        )
        first = bundle.fields.names[found.fields[0].place] if found.fields else None
        return first, tuple(bundle.drift_segments[stream - 1] for stream in found.streams)


def streams_of(book, streams, seed):
    """For each stream: its reference, its quiet batches, and each incident with its batches."""
    cases = incidents(book)
    for stream in range(streams):
        random = np.random.default_rng([seed, stream])
        reference, *quiet = (
            with_channels(book.draw(n, random), random) for n in (REFERENCE_ROWS, BATCH, BATCH)
        )
        yield reference, quiet, [(case, [case.batch(book, random) for _ in range(BATCHES)]) for case in cases]


def run_reliax(book, streams, seed):
    for stream, (reference, quiet, cases) in enumerate(streams_of(book, streams, seed)):
        reliax = Reliax(book, reference)
        counted = [reliax.count(rows) for rows in quiet]
        for case, batches in cases:
            ended, alarm, stopped = reliax.watch(counted, batches)
            cause, named = reliax.explain(batches)
            where = ("broker",) if case.in_segment else ()
            yield {
                "book": book.name,
                "incident": case.name,
                "stream": stream,
                "tool": "Reliax",
                "harmful": case.harmful,
                "alarm": ended,
                "ALARM": alarm is not None,
                "on target": ((ended if case.mild else alarm) or np.inf) <= case.within
                if case.harmful
                else ended is None,
                "stops the right part": stopped == where if alarm else None,
                "cause first": cause in case.causes if case.causes else cause is None,
                "names the right part": named == where,
            }


def run_rival(python, tool, book, streams, seed):
    """The same streams, through files. A rival sees the score and the segment as two more columns."""
    for stream, (reference, _, cases) in enumerate(streams_of(book, streams, seed)):
        batches = [
            rows.assign(incident=number, batch=batch)
            for number, (_, changed) in enumerate(cases)
            for batch, rows in enumerate(changed, start=1)
        ]
        with tempfile.TemporaryDirectory() as folder:
            reference.to_csv(f"{folder}/reference.csv", index=False)
            pd.concat(batches).to_csv(f"{folder}/live.csv", index=False)
            script = Path(__file__).with_name("drift_rivals.py")
            subprocess.run([python, "-P", script, tool, folder], check=True, stdout=subprocess.DEVNULL)
            for rule, alarms in json.loads(Path(folder, "alarms.json").read_text()).items():
                for (case, _), alarm in zip(cases, alarms, strict=True):
                    about = {"book": book.name, "incident": case.name, "stream": stream}
                    yield about | {"tool": rule, "harmful": case.harmful, "alarm": alarm}


def costs(book):
    """What each incident really does to the decisions that it affects."""
    for case in incidents(book):
        rows = case.affected(book, 40_000, np.random.default_rng(0))
        yield {
            "book": book.name,
            "incident": case.name,
            "coverage": book.covered(rows).mean(),
            "AUC": roc_auc_score(rows.bad, rows.pd),
        } | {
            f"best at {margin:.1%}": book.best_power(
                case.weights, margin, REFERENCE_ROWS * (SEGMENT_SHARE if case.in_segment else 1)
            )
            for margin in (0.005, 0.01) * case.mild
        }


def scoreboard(results):
    lines = defaultdict(dict)
    for tool, runs in results.groupby("tool", sort=False):
        harmful, harmless = runs[runs.harmful].alarm, runs[~runs.harmful].alarm
        lines[tool] = {
            "harmful missed": f"{harmful.isna().sum()} of {len(harmful)}",
            "harmless alarmed": f"{harmless.notna().sum()} of {len(harmless)}",
            "mistakes": harmful.isna().sum() + harmless.notna().sum(),
            "mean delay": round(BATCH * harmful.mean()) if harmful.notna().any() else None,
        }
    return pd.DataFrame(lines).T


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="The folder with taiwan.csv and german.data.")
    parser.add_argument("--books", nargs="+", choices=BOOKS, default=list(BOOKS))
    parser.add_argument("--streams", type=int, default=10)
    parser.add_argument("--rival-streams", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    for tool in ("nannyml", "evidently"):
        parser.add_argument(f"--{tool}", metavar="PYTHON")
    arguments = parser.parse_args()
    books = [BOOKS[name](arguments.data) for name in arguments.books]
    ours = pd.DataFrame(row for book in books for row in run_reliax(book, arguments.streams, arguments.seed))
    checks = ["on target", "ALARM", "stops the right part", "cause first", "names the right part"]
    table = ours.astype(dict.fromkeys(checks, float)).groupby(["book", "incident"], sort=False)[checks].mean()
    true = pd.DataFrame(row for book in books for row in costs(book)).set_index(["book", "incident"])
    print(
        true.join(table).round(3).to_string(),
        ours[checks].mean().to_string(),
        scoreboard(ours),
        sep="\n\n",
        flush=True,
    )
    rivals = [
        row
        for tool in ("nannyml", "evidently")
        for book in books * bool(getattr(arguments, tool))
        for row in run_rival(getattr(arguments, tool), tool, book, arguments.rival_streams, arguments.seed)
    ]
    if rivals:
        print(
            scoreboard(
                pd.concat([ours[ours.stream < arguments.rival_streams], pd.DataFrame(rivals)])
            ).to_string()
        )


if __name__ == "__main__":
    main()
