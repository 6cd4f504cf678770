"""A file whose labels are all 1 may hold the defaults, which come first, or the good loans of a 1/2 code."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.errors import FeedError
from reliax.feeds.answers import UnclearAnswers
from reliax.feeds.outcomes import read_outcomes
from reliax.feeds.sources import Source
from reliax.methods.label_coding import score_like_good_loans
from reliax.outcomes import cohorts, loads
from reliax.outcomes.queries import outcomes_feed


@dataclass
class LabelCoding:
    connection: sa.Connection
    monitor: Monitor
    unread: Sequence[Source]

    def refuse_doubtful(self, source: Source, reports: pa.Table) -> None:
        """Reading good loans as bad would prove a false breach, and a suspension latches."""
        feed, name = outcomes_feed(self.monitor), self.monitor.name
        if feed.days_past_due or feed.bad_value or feed.good_value:
            return
        if pc.min(reports["label"]).as_py() != 1 or loads.has_repaid_label(self.connection, name):
            return
        plain = self._others_are_plain
        if plain is None:
            ids = reports["decision_id"].unique()
            loans = cohorts.loans_on_days_of(self.connection, name, ids)
            named = pc.is_in(loans["decision_id"], ids).to_numpy()
            # Defaults are the few, and good loans the many.
            plain = 2 * len(ids) <= len(loans) and not score_like_good_loans(loans["score"].to_numpy(), named)
        if not plain:
            raise FeedError(
                f"{source.name}: every {feed.label!r} in it would read as bad, and the feed has yet to show "
                "a repaid loan; set `outcomes.bad_value` to the value that means bad"
            )

    @cached_property
    def _others_are_plain(self) -> bool | None:
        """What the first of the run's files that shows a second value says of the code, if one does."""
        for source in self.unread:
            # A broken file is refused in its own turn.
            with suppress(FeedError):
                try:
                    if any(
                        pc.min(rows["label"]).as_py() == 0 for rows in read_outcomes(self.monitor, source)
                    ):
                        return True
                except UnclearAnswers:
                    return False
        return None
