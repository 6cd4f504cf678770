"""Where a decision's probability of default comes from. A new kind is one subclass of `ScoreSource`."""

from reliax.config import Monitor
from reliax.scores.source import ScoreSource


def source_of(monitor: Monitor) -> ScoreSource:
    if monitor.decisions.ranker:
        from reliax.scores.ranker import RankerSource

        return RankerSource(monitor)
    return ScoreSource(monitor)
