"""Training the work-queue ranker, queueing accounts with it, and writing its model card."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet

from reliax.config.ranker import RankerConfig
from reliax.errors import ReliaxError, writing_to
from reliax.ranker.accounts import read_book, read_history
from reliax.ranker.evaluation import evaluate
from reliax.ranker.fitted_rows import FittedRows
from reliax.ranker.queue import Queue, build_queue, refuse_lost_features
from reliax.ranker.scoring import Ranker
from reliax.ranker.store import StoredRanker, save_ranker
from reliax.ranker.training import fit_ranker, split_history
from reliax.spreadsheet import write_csv


def train(config: RankerConfig, data: Path, seed: int) -> StoredRanker:
    history = read_history(config, data)
    split = split_history(config, history, seed)
    ranker = fit_ranker(config, history, split, seed)
    evaluation = evaluate(ranker, history, split)
    fitted = np.r_[split.training, split.calibration]
    fitted_rows = FittedRows.of(config, history.accounts.take(fitted), history.ids.take(fitted))
    return save_ranker(ranker, evaluation, fitted_rows, source=data.name)


def queue(ranker: Ranker, data: Path, capacity: int | None, out: Path | None = None) -> Queue:
    """With no capacity, it takes the share of accounts that was chosen on the calibration rows."""
    if out and out.suffix.lower() not in (".csv", ".parquet"):
        raise ReliaxError(f"--out must end in .csv or .parquet, unlike {out}")
    if out and out.exists() and data.exists() and out.samefile(data):
        raise ReliaxError(f"--out would overwrite the accounts in {data}; choose another file")
    book = read_book(ranker.config, data)
    refuse_lost_features(ranker, book.accounts)
    scores = ranker.score(book.accounts)
    if capacity is None:
        capacity = round(ranker.capacity_share * len(book.accounts))
    queued = build_queue(ranker, book.accounts, book.ids, scores, capacity)
    if out:
        with writing_to(out):
            write = write_csv if out.suffix.lower() == ".csv" else pyarrow.parquet.write_table
            write(queued.accounts, out)
    return queued


def write_card(stored: StoredRanker, files: Sequence[Path]) -> None:
    from reliax.ranker.model_card import write_html, write_markdown

    writers = {".html": write_html, ".md": write_markdown}
    if unknown := [file for file in files if file.suffix.lower() not in writers]:
        raise ReliaxError(f"--out must end in .html or .md, unlike {unknown[0]}")
    for file in files:
        with writing_to(file):
            writers[file.suffix.lower()](stored, file)
