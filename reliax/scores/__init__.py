"""Where a decision's probability of default comes from. A new kind is one subclass of `ScoreSource`."""

import numpy as np
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.ranker.work_queue import blank_reasons
from reliax.scores.scaled import GradeSource, PointSource
from reliax.scores.source import ScoreSource


def source_of(monitor: Monitor) -> ScoreSource:
    feed = monitor.decisions
    if feed.ranker:
        # Its models are slow to import.
        from reliax.scores.ranker import RankerSource

        return RankerSource(monitor)
    if feed.scale:
        return GradeSource(monitor) if feed.scale.grades else PointSource(monitor)
    return ScoreSource(monitor)


def blank_extras(connection: sa.Connection, monitor: str, batch: int, positions: np.ndarray) -> None:
    """Erases what any source drew from these records' inputs, whichever the monitor file names today."""
    blank_reasons(connection, monitor, batch, positions)
