"""What the rest of Reliax asks of a source of scores. The defaults are those of a column of probabilities."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.evidence.routing import Verdict


class SourceWriter:
    """Stores what a source keeps beside a batch's records, within the batch's transaction."""

    def add(self, extra: bytes, verdicts: Sequence[Verdict], places: np.ndarray, first_position: int) -> None:
        """`extra` is from `score`, and `places` gives each of its rows' index into `verdicts`."""

    def finish(self, erased: np.ndarray) -> None:
        """`erased` has the positions of the records whose inputs may not be kept."""


class ScoreSource:
    # Columns that `score` adds, besides `score`, and that are stored with each record.
    added_columns: tuple[str, ...] = ()

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor  # what to read the feed with
        self.bundles: Mapping[str | None, Bundle] = {}
        self.notices: tuple[str, ...] = ()

    def serve(self, bundles: Mapping[str | None, Bundle], voided: Collection[int]) -> None:
        """Get ready to score with the active bundles, by model version."""
        self.bundles = bundles

    def unusable_days(self, chunks: Iterable[pa.Table], days: Collection[date]) -> dict[date, str]:
        """Those of the days that cannot be scored at all, and why."""
        return {}

    def score(self, rows: pa.Table) -> tuple[pa.Table, bytes]:
        """The valid, new rows with their `score`, and anything extra for `writer`. It writes nothing."""
        return rows, b""

    def clashes(self, connection: sa.Connection, extra: bytes) -> bool:
        """Whether a batch that was stored since `score` would have changed its answer."""
        return False

    def writer(self, connection: sa.Connection, batch: int) -> SourceWriter:
        return SourceWriter()
