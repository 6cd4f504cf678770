"""`reliax investigate` on a week of decisions, against NannyML's domain classifier.

    python -m benchmarks.drift_speed PYTHON [--rows 1000000] [--runs 1]

PYTHON is that of an environment with NannyML. Each side is a whole process that starts from stored decisions:
Reliax from its warehouse, and NannyML from Parquet. One field is a fifth higher from the week's fourth day.
"""

import argparse
import tempfile
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.book import MILLION, Book, day, decisions
from benchmarks.timing import compare, medians, process

# At its defaults, with the week as one chunk. Its thresholds are constants, so two chunks are enough to fit.
CLASSIFIER = """
import sys, nannyml, pandas
reference, week = (pandas.read_parquet(path).drop(columns=["id", "at", "bad"]) for path in sys.argv[1:])
classifier = nannyml.DomainClassifierCalculator(list(reference), chunk_number=2).fit(reference)
classifier.chunker = nannyml.chunk.CountBasedChunker(1)
print(classifier.calculate(week).to_df())
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("--rows", type=int, default=MILLION)
    parser.add_argument("--runs", type=int, default=1)
    given, week = parser.parse_args(), ("--date", day(0), "--until", day(6))
    with tempfile.TemporaryDirectory() as folder:
        book, feed = Book(Path(folder)), Path(folder, "decisions")
        for offset in range(7):
            rows = decisions(given.rows // 7, day(offset))
            moved = pc.multiply(rows["x002"], 1.2 if offset >= 3 else 1.0)
            pq.write_table(rows.drop_columns("x002").append_column("x002", moved), feed / f"{offset}.parquet")
        book.start_afresh()
        book.run("score", *week)
        peer = given.python, "-P", "-c", CLASSIFIER, book.calibration, feed
        times = medians(
            given.runs,
            lambda: book.run("investigate", *week),
            lambda: process(*peer, NML_DISABLE_USAGE_LOGGING="1"),
        )
        compare(f"`investigate` on a week of {given.rows:,}, against NannyML's domain classifier", *times)


if __name__ == "__main__":
    main()
