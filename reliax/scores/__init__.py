"""Where a decision's probability of default comes from. A new kind is one subclass of `ScoreSource`."""

from reliax.config import Monitor
from reliax.scores.scaled import GradeSource, PointSource
from reliax.scores.source import ScoreSource


def source_of(monitor: Monitor) -> ScoreSource:
    feed = monitor.decisions
    if feed.ranker:
        # LightGBM takes a second to import.
        from reliax.scores.ranker import RankerSource

        return RankerSource(monitor)
    if feed.scale:
        return GradeSource(monitor) if feed.scale.grades else PointSource(monitor)
    return ScoreSource(monitor)
