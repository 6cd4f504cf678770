"""Every feature through each of its interfaces, once, on a small and a large day of `lender.py`.

python -m benchmarks.wide [SECTION ...] [--rows N] [--postgres URL]
"""

import argparse
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.book import MILLION, day
from benchmarks.databases import new_database
from benchmarks.lender import CAPACITY, Collections, Lender, applicants, labels
from benchmarks.timing import Timing, call, reliax, row

SMALL = 10_000
_LARGE_DAYS = 5


class Table:
    """Timings by row and column."""

    def __init__(self, corner: str) -> None:
        self.corner, self.rows = corner, defaultdict[str, dict[str, Timing]](dict)

    def print(self) -> None:
        row(self.corner, *next(iter(self.rows.values())))
        for name, timings in self.rows.items():
            row(name, *timings.values())
        print()


@contextmanager
def prepared(rows: int, feeds: str, postgres: str | None = None) -> Iterator[Lender]:
    """A calibrated lender with a day and its outcomes waiting, whose warehouse is in the environment."""
    with TemporaryDirectory() as folder, ExitStack() as databases:
        warehouse = (
            databases.enter_context(new_database(postgres)) if postgres else f"sqlite:///{folder}/w.db"
        )
        if feeds == "tables":
            feeds = databases.enter_context(new_database(postgres))
        os.environ["RELIAX_WAREHOUSE_URL"] = warehouse
        lender = Lender(Path(folder), feeds)
        lender.decided = applicants(rows, day(0))
        lender.send("decisions", lender.decided, day(0))
        lender.send("outcomes", labels(lender.decided, day(95)), day(95))
        run(lender, "calibrate", "--data", lender.calibration)
        yield lender


def run(lender: Lender, verb: str, *arguments: object) -> Timing:
    return reliax(os.environ["RELIAX_WAREHOUSE_URL"], verb, lender.monitor, *arguments)


def commands(options: argparse.Namespace) -> None:
    table = Table("Command")
    cases = [(SMALL, "csv", None), (options.rows, "csv", None), (options.rows, "parquet", None)]
    for rows, feeds, postgres in cases + [(options.rows, "csv", options.postgres)] * bool(options.postgres):
        with prepared(rows, feeds, postgres) as lender:
            folder, one, first = lender.folder, lender.decided.id[7], ("--date", day(0))
            for name, command in {
                "check": ("check",),
                "score": ("score", *first),
                "score, with nothing new": ("score", *first),
                "drift": ("drift", *first),
                "queue": ("queue", "--out", folder / "queue.csv"),
                "outcomes": ("outcomes", "--date", day(100)),
                "outcomes, with nothing new": ("outcomes", "--date", day(101)),
                "recalibrate": ("recalibrate", "--date", day(101)),
                "simulate": ("simulate",),
                "verify": ("verify",),
                "verify --replay": ("verify", "--replay"),
                "export": ("export", *first, "--out", folder / "pack", "--format", feeds),
                "report": ("report", "--out", folder / "report.html"),
                "explain": ("explain", one),
                "erase": ("erase", one, "--by", "benchmark", "--reason", "timing"),
                "status": ("status",),
            }.items():
                column = f"{rows:,}, {feeds}" + (", PostgreSQL" if postgres else "")
                table.rows[name][column] = run(lender, *command)
    table.print()


def history(options: argparse.Namespace) -> None:
    """Five large days and then a small one, whose random ids fall all over the indexes."""
    table = Table("Run")
    for postgres in [None] + [options.postgres] * bool(options.postgres):
        for days in (0, _LARGE_DAYS):
            column = f"{'PostgreSQL' if postgres else 'SQLite'}, after {days * options.rows:,}"
            with prepared(SMALL, "parquet", postgres) as lender:
                _live(lender, 1, SMALL)
                for offset in range(days):
                    large = _live(lender, 2 + offset, options.rows)
                    row(column, f"large day {offset + 1}", *large.values())
                for name, timing in _live(lender, 20, SMALL).items():
                    table.rows[name][column] = timing
                table.rows["drift"][column] = run(lender, "drift", "--date", day(20))
                table.rows["report"][column] = run(lender, "report", "--out", lender.folder / "report.html")
    table.print()


def _live(lender: Lender, offset: int, rows: int) -> dict[str, Timing]:
    decided, due = applicants(rows, day(offset)), day(offset + 95)
    lender.send("decisions", decided, day(offset))
    lender.send("outcomes", labels(decided, due), due)
    return {
        "score": run(lender, "score", "--date", day(offset)),
        "outcomes": run(lender, "outcomes", "--date", due),
    }


def sources(options: argparse.Namespace) -> None:
    table = Table("Feeds")
    for feeds in ["csv.gz", "jsonl"] + ["tables"] * bool(options.postgres):
        with prepared(options.rows, feeds, options.postgres if feeds == "tables" else None) as lender:
            timings = table.rows[feeds]
            timings["score"] = run(lender, "score", "--date", day(0))
            timings["outcomes"] = run(lender, "outcomes", "--date", day(100))
            lender.send("decisions", applicants(SMALL, day(1)), day(1))
            timings[f"score, {SMALL:,} on the next day"] = run(lender, "score", "--date", day(1))
    table.print()


@contextmanager
def started_airflow(lender: Lender) -> Iterator[Callable[..., None]]:
    """Runs DAGs under `dag.test()`. Each job still pays for its own imports."""
    from reliax.orchestration.runner import dag_runner

    with dag_runner(lender.folder / "airflow", [lender.monitor], lender.folder / "log") as airflow:

        def run_dag(kind: str, offset: int, passing_over: str | None = None) -> None:
            finished = airflow.run(f"lender_{kind}", last_day=day(offset), passing_over=passing_over)
            assert finished.state == "success", finished

        # The first task of any kind starts Airflow's API.
        run_dag("score", 0, passing_over="split|measure|score")
        yield run_dag


def dags(options: argparse.Namespace) -> None:
    table = Table("DAG")
    for rows, feeds in ((SMALL, "csv"), (options.rows, "csv"), (options.rows, "parquet")):
        with prepared(rows, feeds) as lender, started_airflow(lender) as run_dag:
            for kind, offset, passed in (
                ("score", 0, None),
                ("drift", 0, "wait_for_scoring"),
                ("outcomes", 100, None),
                ("recalibrate", 101, "approval"),
            ):
                table.rows[kind][f"{rows:,}, {feeds}"] = call(partial(run_dag, kind, offset, passed))
    table.print()


def ranker(options: argparse.Namespace) -> None:
    """Training, a queue from a file, and a monitor's daily queue by command and by DAG."""
    table = Table("Ranker")
    for rows, feeds in ((SMALL, "csv"), (options.rows, "csv"), (options.rows, "parquet")):
        with TemporaryDirectory() as folder:
            lender, column = Collections(Path(folder), feeds), f"{rows:,}, {feeds}"
            warehouse = os.environ["RELIAX_WAREHOUSE_URL"] = f"sqlite:///{folder}/w.db"
            history = lender.send(
                "history", applicants(rows, day(-300)).eval("bad = bad_on <= 90"), day(-300)
            )
            today = lender.send("decisions", applicants(rows, day(0)), day(0))
            lender.send("decisions", applicants(rows, day(1)), day(1))
            for name, command in {
                "ranker train": ("ranker", "train", "--data", history, "--config", lender.ranker),
                "ranker queue": (
                    "ranker",
                    "queue",
                    "--data",
                    today,
                    "--capacity",
                    CAPACITY,
                    "--out",
                    f"{folder}/q.csv",
                ),
                "ranker card": ("ranker", "card", "--out", f"{folder}/card.html"),
                "calibrate": ("calibrate", lender.monitor, "--data", lender.calibration),
                "score": ("score", lender.monitor, "--date", day(0)),
            }.items():
                table.rows[name][column] = reliax(warehouse, *command)
            with started_airflow(lender) as run_dag:
                table.rows["the score DAG"][column] = call(partial(run_dag, "score", 1))
    table.print()


def python(options: argparse.Namespace) -> None:
    """After a first call has paid for the imports."""
    from reliax import Engine

    table = Table("Call")
    with prepared(100, "csv") as lender:
        engine = Engine(lender.monitor)
        engine.score(lender.decided)
        for offset, rows in enumerate((100, SMALL, options.rows), 1):
            frame = applicants(rows, day(offset))
            for work in (engine.assess, engine.score):
                table.rows[work.__name__][f"{rows:,}"] = call(partial(work, frame))
        singly = iter(applicants(2_000, day(9)).to_dict("records"))
        row("assess_one, of 2,000 different decisions", call(lambda: engine.assess_one(next(singly)), 2_000))
    table.print()


if __name__ == "__main__":
    sections = {each.__name__: each for each in (commands, history, sources, dags, ranker, python)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--rows", type=int, default=MILLION, help="the decisions in a large day")
    parser.add_argument("--postgres", help="a server on which databases may be created")
    arguments = parser.parse_args()
    for section in arguments.sections or sections:
        sections[section](arguments)
