"""Calibration data, whether a column or a ranker gives the scores. Only a ranker's monitor loads LightGBM."""

import pyarrow as pa

from reliax.config import Monitor
from reliax.errors import FeedError
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import Source


def with_named_ranker(monitor: Monitor) -> Monitor:
    """Fixes which ranker the monitor file's name for it stands for now."""
    if monitor.decisions.ranker is None:
        return monitor
    from reliax.ranker.store import load_ranker

    stored = load_ranker(monitor.decisions.ranker)
    config = stored.ranker.config
    return monitor.scored_by(stored.id, config.numeric_inputs, config.categorical_inputs)


def calibration_rows(monitor: Monitor, data: Source) -> pa.Table:
    """`monitor` comes from `with_named_ranker`."""
    rows = read_calibration(monitor, data)
    if monitor.decisions.ranker is None:
        return rows
    from reliax.ranker.monitoring import inputs_of
    from reliax.ranker.queue import refuse_lost_features
    from reliax.ranker.store import load_ranker

    stored, rows = load_ranker(monitor.decisions.ranker), unseen_by_ranker(monitor, rows)
    if not len(rows):
        raise FeedError(
            f"{data.name}: the ranker {stored.id} was fitted on every one of these rows, and a bundle must "
            "not be; bring other accounts, or later dates"
        )
    accounts = inputs_of(stored.ranker, rows)
    refuse_lost_features(stored.ranker, accounts)
    return rows.append_column("score", pa.array(stored.ranker.score(accounts).probability))


def unseen_by_ranker(monitor: Monitor, rows: pa.Table) -> pa.Table:
    if monitor.decisions.ranker is None or not len(rows):
        return rows
    from reliax.ranker.monitoring import fitted_on
    from reliax.ranker.store import load_ranker

    return rows.filter(~fitted_on(load_ranker(monitor.decisions.ranker), rows))


def without_repeats(monitor: Monitor, rows: pa.Table) -> pa.Table:
    """An account then weighs once in a bundle, and lies on one side of any split."""
    if monitor.decisions.ranker is None or not len(rows):
        return rows
    from reliax.ranker.monitoring import one_for_each_account

    return one_for_each_account(rows)
