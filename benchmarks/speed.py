"""Reliax beside the fastest public libraries, and at scale. It needs Linux and the `benchmarks` group.

python benchmarks/speed.py [SECTION ...] [--runs N] [--postgres URL] [--evidently PYTHON]
"""

import argparse
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import sqlalchemy as sa
from book import CALIBRATION_DAY, amounts, day, decisions, field_names, write_monitor
from timing import HERE, Timing, call, compare, medians, process, reliax, row

MILLION, REFERENCE = 1_000_000, 7_500
peer = partial(process, sys.executable, "-W", "ignore", HERE / "peer_pipeline.py")


class Book:
    """A monitor and its files, in a folder of their own."""

    def __init__(self, folder: Path, suffix: str = "parquet", reference: int = REFERENCE) -> None:
        self.folder, self.suffix, self.monitor = folder, suffix, write_monitor(folder, suffix=suffix)
        self.calibration, self.file = folder / "calibration.parquet", folder / "warehouse.db"
        self.warehouse = f"sqlite:///{self.file}"
        pq.write_table(decisions(reference, CALIBRATION_DAY), self.calibration)

    def send(self, rows: int, on: date, outcomes: bool = False) -> Path:
        write = pq.write_table if self.suffix == "parquet" else pyarrow.csv.write_csv
        for first in range(0, rows, MILLION):
            table, name = (
                decisions(min(MILLION, rows - first), on, first_row=first),
                f"{on}-{first}.{self.suffix}",
            )
            write(table, self.folder / "decisions" / name)
            if outcomes:
                labels = table.select(["id", "bad"]).append_column("days", pa.repeat(90, len(table)))
                write(labels, self.folder / "outcomes" / name)
        return self.folder / "decisions" / name

    def run(self, verb: str, *arguments: object) -> Timing:
        return reliax(self.warehouse, verb, self.monitor, *arguments)

    def start_afresh(self) -> Timing:
        self.file.unlink(missing_ok=True)
        return self.run("calibrate", "--data", self.calibration)

    def score_afresh(self) -> Timing:
        self.start_afresh()
        return self.run("score", "--date", day(0))


def score(folder: Path, options: argparse.Namespace) -> None:
    book = Book(folder)
    file, fitted, peers_file = book.send(MILLION, day(0)), folder / "peer.npz", folder / "peer.db"
    peer("calibrate", book.calibration, fitted)
    book.start_afresh()

    def peer_into_sqlite() -> Timing:
        peers_file.unlink(missing_ok=True)
        return peer("score", fitted, file, peers_file)

    def ours_into_postgres() -> Timing:
        with new_database(options.postgres) as url:
            reliax(url, "calibrate", book.monitor, "--data", book.calibration)
            return reliax(url, "score", book.monitor, "--date", day(0))

    def peer_into_postgres() -> Timing:
        with new_database(options.postgres) as url:
            return peer("score", fitted, file, url)

    compare("Score 1,000,000 into SQLite", *medians(options.runs, book.score_afresh, peer_into_sqlite))
    if options.postgres:
        compare("The same into PostgreSQL", *medians(options.runs, ours_into_postgres, peer_into_postgres))
    if options.evidently:
        evidently = partial(
            process, options.evidently, "-W", "ignore", HERE / "peer_psi.py", book.calibration, file
        )
        days = count()
        weekly = lambda: book.run("drift", "--date", day(next(days) % 7))  # noqa: E731
        compare("Weekly PSI, against Evidently", *medians(options.runs, weekly, evidently))


def calibrate(folder: Path, options: argparse.Namespace) -> None:
    book = Book(folder, reference=250_000)
    theirs = partial(peer, "calibrate", book.calibration, folder / "peer.npz")
    compare("Calibrate on 250,000", *medians(options.runs, book.start_afresh, theirs))


def distances(folder: Path, options: argparse.Namespace) -> None:
    cases = {
        "20 fields": {"inputs": MILLION},
        "5 fields": {"fields": 5},
        "50 fields": {"fields": 50},
        "300 fields": {"fields": 300, "inputs": 30_000},
        "20 uncorrelated fields": {"correlated": False},
        "15 fields and 5 categories": {"fields": 15, "categories": 5},
        "100,000 reference rows": {"reference": 100_000, "inputs": 20_000},
    }
    for name, settings in cases.items():
        ours, peers = _time_distances(options.runs, **settings)
        fastest = min(peers, key=lambda library: peers[library].seconds)
        compare(f"Distances: {name}, against {fastest}", ours, peers[fastest])


def _time_distances(
    runs: int,
    fields: int = 20,
    categories: int = 0,
    correlated: bool = True,
    reference: int = REFERENCE,
    inputs: int = 100_000,
) -> tuple[Timing, dict[str, Timing]]:
    """Each contender builds its index and then searches."""
    import faiss
    from sklearn.neighbors import NearestNeighbors

    from reliax.methods.neighbours import Neighbours

    random = np.random.default_rng(1)
    values = amounts(random, reference + inputs, fields, correlated)
    values, codes = (
        (values - values.mean(0)) / values.std(0),
        random.integers(0, 6, (len(values), categories)),
    )
    points = np.hstack([values, np.eye(6)[codes].reshape(len(codes), -1)]).astype(np.float32)

    def ours(rows: slice = slice(reference, None)) -> np.ndarray:
        return Neighbours(values[:reference], codes[:reference]).distances(values[rows], codes[rows])

    def with_faiss() -> np.ndarray:
        return np.sqrt(faiss.knn(points[reference:], points[:reference], 10)[0]).mean(1)

    def with_scikit_learn(rows: slice = slice(reference, None)) -> np.ndarray:
        return NearestNeighbors(n_neighbors=10).fit(points[:reference]).kneighbors(points[rows])[0].mean(1)

    np.testing.assert_allclose(ours(slice(-500, None)), with_scikit_learn(slice(-500, None)), rtol=1e-4)
    timings = medians(runs, *(partial(call, work) for work in (ours, with_faiss, with_scikit_learn)))
    return timings[0], {"faiss": timings[1], "scikit-learn": timings[2]}


def one_decision(folder: Path, options: argparse.Namespace) -> None:
    from sklearn.isotonic import IsotonicRegression
    from sklearn.neighbors import NearestNeighbors

    from reliax.api import Engine

    book = Book(folder)
    book.start_afresh()
    os.environ["RELIAX_WAREHOUSE_URL"] = book.warehouse
    engine, [decision] = Engine(book.monitor), decisions(1, day(0)).to_pylist()
    past, names = pq.read_table(book.calibration).to_pandas(), field_names(20)
    centre, scale = past[names].mean().to_numpy(), past[names].std().to_numpy()
    index = NearestNeighbors(n_neighbors=10).fit((past[names].to_numpy() - centre) / scale)
    scores, labels = past["pd"].to_numpy(), past["bad"].to_numpy()

    def theirs() -> None:
        index.kneighbors([(np.array([decision[name] for name in names]) - centre) / scale])
        for label in (0, 1):
            IsotonicRegression().fit(np.append(scores, decision["pd"]), np.append(labels, label)).predict(
                [decision["pd"]]
            )

    ours = partial(engine.assess_one, decision)
    ours(), theirs()
    compare(
        "One decision in Python",
        *medians(options.runs, partial(call, ours, 2_000), partial(call, theirs, 200)),
    )


def scale(folder: Path, options: argparse.Namespace) -> None:
    small, large, empty = (Book(folder / name) for name in ("small", "large", "empty"))
    small.send(MILLION, day(0))
    large.send(10 * MILLION, day(0), outcomes=True)
    one, ten = small.score_afresh(), large.score_afresh()
    row("10,000,000 in a day, against 1,000,000", ten, one, f"{ten.seconds / one.seconds:.1f}× the time")
    row("Bytes per decision on SQLite", round(large.file.stat().st_size / (10 * MILLION)))
    row("Load and check 10,000,000 outcomes", large.run("outcomes", "--date", day(100)))
    empty.start_afresh()

    def on_a_new_day(book: Book, verb: str, offsets: Iterator[int]) -> Timing:
        offset = next(offsets)
        if verb == "score":
            book.send(10_000, day(offset))
        if verb == "outcomes":
            book.send(10_000, day(offset - 90), outcomes=True)
        return book.run(verb, "--date", day(offset))

    for verb, first in (("score", 200), ("drift", 200), ("outcomes", 290)):
        full, fresh = medians(
            options.runs, *(partial(on_a_new_day, book, verb, count(first)) for book in (large, empty))
        )
        row(
            f"`{verb}` for 10,000, with 10,000,000 stored against none",
            full,
            fresh,
            f"{full.seconds / fresh.seconds:.2f}× the time",
        )
    row("`report` with 10,000,000 stored", large.run("report", "--out", folder / "report.html"))


def features(folder: Path, options: argparse.Namespace) -> None:
    """Each command once, on a small and a large day, from CSV and from Parquet."""
    timings: dict[str, list[Timing]] = {}
    for rows, suffix in ((10_000, "csv"), (MILLION, "csv"), (MILLION, "parquet")):
        book = Book(folder / "book", suffix)
        book.send(rows, day(0), outcomes=True)
        book.start_afresh()
        pack, first = book.folder / "pack", ("--date", day(0))
        commands = {
            "score": ("score", *first),
            "score, again": ("score", *first),
            "drift": ("drift", *first),
            "outcomes": ("outcomes", "--date", day(100)),
            "recalibrate": ("recalibrate", "--date", day(100)),
            "verify": ("verify",),
            "verify --replay": ("verify", "--replay"),
            "export": ("export", *first, "--out", pack, "--format", suffix),
            "report": ("report", "--out", book.folder / "report.html"),
            "explain": ("explain", f"{day(0):%Y%m%d}-00000007"),
            "erase": ("erase", f"{day(0):%Y%m%d}-00000007", "--by", "benchmark", "--reason", "timing"),
            "simulate": ("simulate",),
            "status": ("status",),
        }
        for name, command in commands.items():
            timings.setdefault(name, []).append(book.run(*command))
        shutil.rmtree(book.folder)
    row("Command", "10,000, CSV", "1,000,000, CSV", "1,000,000, Parquet")
    for name, measured in timings.items():
        row(f"`{name}`", *measured)


def interfaces(folder: Path, options: argparse.Namespace) -> None:
    """Scoring through the DAG and the Python API, once each, after a first call has paid for the imports."""
    from reliax.api import Engine
    from reliax.orchestration.runner import dag_runner

    book, sizes = Book(folder), (100, 10_000, MILLION)
    book.start_afresh()
    os.environ["RELIAX_WAREHOUSE_URL"] = book.warehouse
    engine = Engine(book.monitor)

    def run_dag(on: date) -> None:
        assert airflow.run("book_score", last_day=on).state == "success"

    with dag_runner(folder / "airflow", [book.monitor], folder / "airflow.log") as airflow:
        for offset, rows in enumerate(sizes):
            book.send(rows, day(offset))
            frame = decisions(rows, day(10 + offset)).to_pandas()
            calls = partial(run_dag, day(offset)), partial(engine.assess, frame), partial(engine.score, frame)
            row(f"{rows:,} rows: DAG, `assess`, `score`", *map(call, calls))


@contextmanager
def new_database(server_url: str) -> Iterator[str]:
    server, name = sa.create_engine(server_url, isolation_level="AUTOCOMMIT"), f"bench_{uuid.uuid4().hex}"
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield server.url.set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


if __name__ == "__main__":
    sections = {
        each.__name__: each
        for each in (score, distances, calibrate, one_decision, scale, features, interfaces)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--postgres", help="a server on which databases may be created")
    parser.add_argument("--evidently", help="the Python of an environment that has Evidently")
    arguments = parser.parse_args()
    for section in arguments.sections or sections:
        with TemporaryDirectory() as scratch:
            sections[section](Path(scratch), arguments)
