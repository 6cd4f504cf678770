"""A ranker as a monitor's model: scoring parsed rows, and choosing those that a bundle may be fitted on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.columns import feature
from reliax.feeds.record_ids import accounts_of
from reliax.ranker.fitted_rows import id_digests
from reliax.ranker.scoring import Ranker
from reliax.ranker.store import StoredRanker


def inputs_of(ranker: Ranker, rows: pa.Table) -> pa.Table:
    """From a table of parsed decisions, under the lender's own names."""
    return pa.table({name: rows[feature(name)] for name in ranker.config.inputs})


def fitted_on(stored: StoredRanker, rows: pa.Table) -> np.ndarray:
    """Marks the parsed rows that may be among the ranker's training and calibration rows."""
    fitted, evaluation = stored.fitted_rows, stored.evaluation
    same_inputs = fitted.has_inputs(inputs_of(stored.ranker, rows))
    if not len(fitted.ids):
        return same_inputs
    # A ranker's days are in UTC, whatever the monitor's time zone.
    last_seen = evaluation.calibration.last_day or stored.trained_at.date()
    early = pc.less_equal(pc.min_element_wise(rows["day"], rows["decided_at"].cast(pa.date32())), last_seen)
    by_id = early.to_numpy() & fitted.has_ids(accounts_of(rows["decision_id"]))
    # Dormant accounts are all alike, and dropping them would skew the reference. So equal inputs count
    # only where they are commoner than chance, as after a renumbering. A new row equals a fitted one
    # about as often as fitted rows have a twin (Good and Turing), which is at most this.
    by_chance = 2 * (1 - len(fitted.inputs) / (evaluation.training.rows + evaluation.calibration.rows))
    return by_id | same_inputs if same_inputs[~by_id].sum() > by_chance * (~by_id).sum() else by_id


def one_for_each_account(rows: pa.Table) -> pa.Table:
    """Picked by a hash of the record's id, so neither the values nor the order of the rows have a say."""
    shuffled = np.argsort(id_digests(rows["decision_id"]), kind="stable")
    accounts = accounts_of(rows["decision_id"]).take(shuffled)
    return rows.take(np.sort(shuffled[pc.index_in(accounts.unique(), accounts).to_numpy()]))
