"""The accounts to work first, and why each is there."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from reliax.errors import FeedError, ReliaxError, writing_to
from reliax.methods.ranking import highest, queue_values
from reliax.ranker.accounts import read_book
from reliax.ranker.features import Design, feature_values, is_missing
from reliax.ranker.scoring import Ranker, Scores
from reliax.spreadsheet import write_csv

MAX_REASONS = 4
ROWS_THAT_PROVE_A_LOSS = 20


@dataclass(frozen=True)
class Queue:
    accounts: pa.Table
    """Riskiest first: `rank`, `account_id`, `probability`, `decile`, `raw_score`, `queue_value` (the
    expected value of working down to here), and `reason_N` with `reason_N_log_odds` for N from 1 to 4."""
    rows: np.ndarray
    """Where each queued account stands in the table that was ranked."""
    expected_values: np.ndarray
    """Entry k is the expected value of working the k riskiest accounts, for k from 0 to all of them."""


def queue_file(ranker: Ranker, data: Path, capacity: int | None, out: Path | None = None) -> Queue:
    """With no capacity, it takes the share of accounts that was chosen on the calibration rows."""
    if out and out.suffix.lower() not in (".csv", ".parquet"):
        raise ReliaxError(f"--out must end in .csv or .parquet, unlike {out}")
    if out and out.exists() and data.exists() and out.samefile(data):
        raise ReliaxError(f"--out would overwrite the accounts in {data}; choose another file")
    accounts, ids = read_book(ranker.config, data)
    refuse_lost_features(ranker, accounts)
    scores = ranker.score(accounts)
    if capacity is None:
        capacity = round(ranker.capacity_share * len(accounts))
    queued = build_queue(ranker, accounts, ids, scores, capacity)
    if out:
        with writing_to(out):
            write = write_csv if out.suffix.lower() == ".csv" else pyarrow.parquet.write_table
            write(queued.accounts, out)
    return queued


def refuse_lost_features(ranker: Ranker, accounts: pa.Table) -> None:
    """A column that an export left empty would reorder the whole queue, and nothing would show it."""
    empty = [name for name in ranker.config.inputs if accounts[name].null_count == len(accounts)]
    if not empty or len(accounts) < ROWS_THAT_PROVE_A_LOSS:
        return
    values = feature_values(ranker.config, accounts)
    for each in ranker.design.encodings:
        if each.missing_share < 0.5 and is_missing(values[each.name]).all():
            raise FeedError(
                f"no account has a value in {', '.join(map(repr, empty[:5]))}, so none has the feature "
                f"{each.name!r}, which most training rows had"
            )


def riskiest(raw: np.ndarray, ids: pa.Array | pa.ChunkedArray, capacity: int) -> np.ndarray:
    """Their places, in the queue's order. Equal scores go in the order of their ids."""
    contenders = np.flatnonzero(highest(raw, min(capacity, len(raw))))
    keys = pa.table({"score": raw[contenders], "id": ids.take(contenders)})
    order = pc.sort_indices(keys, [("score", "descending"), ("id", "ascending")])
    return contenders[order.to_numpy()[:capacity]]


def build_queue(
    ranker: Ranker, accounts: pa.Table, ids: pa.Array | pa.ChunkedArray, scores: Scores, capacity: int
) -> Queue:
    """Only queued accounts are explained."""
    rows = riskiest(scores.raw, ids, capacity)
    economics = ranker.config.economics
    expected_defaults = np.r_[0, np.cumsum(np.sort(scores.probability)[::-1])]
    expected_values = queue_values(expected_defaults, economics.saving, economics.cost)

    columns = {
        "rank": np.arange(1, len(rows) + 1),
        "account_id": ids.take(rows),
        "probability": scores.probability[rows],
        "decile": ranker.deciles(scores.raw[rows]),
        "raw_score": scores.raw[rows],
        "queue_value": expected_values[1 : len(rows) + 1],
    }
    return Queue(pa.table(columns | reasons(ranker, accounts.take(rows))), rows, expected_values)


def reasons(ranker: Ranker, accounts: pa.Table) -> dict[str, pa.Array]:
    """The reason columns: the groups whose SHAP values sum to more than 0, largest first; then nulls."""
    shap = ranker.design.shap(ranker.champion, accounts)
    totals = shap @ ranker.design.members()
    texts, wording = _wordings(ranker.design, accounts, shap)

    columns = {}
    everyone = np.arange(len(accounts))
    for number in range(1, MAX_REASONS + 1):
        group = totals.argmax(axis=1)
        total = totals[everyone, group]
        columns[f"reason_{number}"] = texts.take(pa.array(wording[everyone, group], mask=total <= 0))
        columns[f"reason_{number}_log_odds"] = pa.array(total, mask=total <= 0)
        totals[everyone, group] = 0
    return columns


def _wordings(design: Design, accounts: pa.Table, shap: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Every way to word a reason, and as (accounts, reasons) the one that is true of each account."""
    values, members = feature_values(design.config, accounts), design.members()
    texts = list(design.reasons)
    wording = np.tile(np.arange(len(texts)), (len(accounts), 1))
    for each in design.encodings:
        if unless := each.feature.unless:
            value = values[each.name]
            applies = value <= unless.at_most if unless.above is None else value > unless.above
            wording[applies, design.reasons.index(each.feature.reason)] = len(texts)
            texts.append(unless.say)

    # "Low limit" is not known of an account whose limit is blank, so such a reason says what it rests on.
    missing = np.column_stack([is_missing(values[each.name]) for each in design.encodings])
    rests_on_missing = (shap * missing) @ members > shap @ members / 2
    texts += [f"{text} (value missing)" for text in texts]
    return pa.array(texts), wording + rests_on_missing * (len(texts) // 2)
