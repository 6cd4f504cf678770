"""Records for a decision engine, in its own process and from the code that the DAG runs."""

from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from reliax.config import Monitor, load_monitor
from reliax.errors import ReliaxError
from reliax.feeds.decisions import parse_frame
from reliax.feeds.one_row import RowParser
from reliax.governance.watch import HeadWatch
from reliax.scoring.frames import Snapshot, assess_frame, assess_row, load_snapshot, score_frame

if TYPE_CHECKING:
    import pandas as pd


class Engine:
    """One monitor, on the warehouse that `RELIAX_WAREHOUSE_URL` names. Threads may share it.

    The monitor file is read once. Promotions, suspensions and waivers count from the next call.
    """

    def __init__(self, monitor: str | Path | Monitor) -> None:
        self.monitor = monitor if isinstance(monitor, Monitor) else load_monitor(monitor)
        if self.monitor.decisions.ranker:
            daily = self.monitor.command("score", "--date D")
            raise ReliaxError(
                f"{self.monitor.name} names a ranker, whose accounts are scored by day: {daily}"
            )
        self._parser, self._watch = RowParser(self.monitor), HeadWatch(self.monitor.name)
        self._snapshot: Snapshot | None = None

    def score(self, frame: "pd.DataFrame", day: date | str | None = None) -> "pd.DataFrame":
        """Store the rows as one batch, and return their records in the frame's order and with its index.

        `day` is the business day of the run, by default that of the latest row.
        """
        return _like(frame, score_frame(self.monitor, parse_frame(self.monitor, frame), _as_day(day)))

    def assess(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """The records that the rows would get as a new batch. Nothing is written."""
        return _like(frame, assess_frame(self.monitor, parse_frame(self.monitor, frame)))

    def assess_one(self, decision: Mapping[str, Any]) -> dict[str, Any]:
        """One decision's record, under the drift state as it stands. Nothing is written."""
        snapshot, head = self._snapshot, self._watch.head()
        if snapshot is None or snapshot.head != head:
            snapshot = self._snapshot = load_snapshot(self.monitor)
        return assess_row(snapshot, self._parser.parse(decision))


def _as_day(day: date | str | None) -> date | None:
    if isinstance(day, str):
        try:
            return date.fromisoformat(day)
        except ValueError:
            raise ReliaxError(f"`day` is {day!r}, which is not a date such as 2026-03-31") from None
    return day.date() if isinstance(day, datetime) else day


def _like(frame: "pd.DataFrame", records: pa.Table) -> "pd.DataFrame":
    import pandas as pd

    # NumPy's integers and booleans cannot hold a null, and would change type when one came.
    found = records.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}.get)
    return found.set_axis(frame.index) if isinstance(frame, pd.DataFrame) else found
