"""Reliax beside the fastest public libraries, and at scale. It needs Linux and the `benchmarks` group.

python -m benchmarks.speed [SECTION ...] [--runs N] [--rows N] [--postgres URL] [--evidently PYTHON]
"""

import argparse
import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq

from benchmarks.book import MILLION, REFERENCE, Book, amounts, day, decisions, field_names
from benchmarks.databases import new_database
from benchmarks.timing import HERE, Timing, call, compare, medians, process, reliax, row

peer = partial(process, sys.executable, "-W", "ignore", HERE / "peer_pipeline.py")


def expert(folder: Path, options: argparse.Namespace) -> None:
    _against_the_expert(folder, options.rows, options.runs)


def usual_day(folder: Path, options: argparse.Namespace) -> None:
    _against_the_expert(folder, 10_000, options.runs)


def _against_the_expert(folder: Path, rows: int, runs: int) -> None:
    book = Book(folder)
    file, fitted, database = book.send(rows, day(0)), folder / "peer.npz", folder / "expert.db"
    peer("calibrate", book.calibration, fitted)

    def theirs() -> Timing:
        database.unlink(missing_ok=True)
        return process(sys.executable, HERE / "expert_pipeline.py", fitted, file, database)

    compare(f"Score {rows:,} with no suite, against the expert", *medians(runs, book.score_afresh, theirs))


def score(folder: Path, options: argparse.Namespace) -> None:
    book = Book(folder, suite=True)
    file, fitted, peers_file = book.send(options.rows, day(0)), folder / "peer.npz", folder / "peer.db"
    peer("calibrate", book.calibration, fitted)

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

    compare(
        f"Score {options.rows:,} with a suite, against the pandas pipeline",
        *medians(options.runs, book.score_afresh, peer_into_sqlite),
    )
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


if __name__ == "__main__":
    sections = {
        each.__name__: each for each in (expert, usual_day, score, distances, calibrate, one_decision, scale)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rows", type=int, default=MILLION, help="for `expert` and `score`")
    parser.add_argument("--postgres", help="a server on which databases may be created")
    parser.add_argument("--evidently", help="the Python of an environment that has Evidently")
    arguments = parser.parse_args()
    for section in arguments.sections or sections:
        with TemporaryDirectory() as scratch:
            sections[section](Path(scratch), arguments)
