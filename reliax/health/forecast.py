"""The outlook for immature vintages, and how far early outcomes show repayment to have changed."""

import math
import operator
from collections.abc import Iterator
from datetime import date
from functools import cached_property, reduce

import numpy as np
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.health.reference import load_reference, vintages_a_month
from reliax.health.slices import BookSlice, SlicedBook
from reliax.methods import forecast
from reliax.methods.forecast import Arrears, Forecast, Outlook, RepaymentChange, Seasoning
from reliax.methods.labels import LATEST_SNAPSHOT_DAYS, UNKNOWN
from reliax.outcomes.book import LONG_AGO, load_book, month_numbers
from reliax.outcomes.loans import outcomes_feed

# Before the immature ones, to show where the factor stood.
_MATURE_VINTAGES = 6


class Forecaster:
    def __init__(self, sliced: SlicedBook, today: int) -> None:
        book, self._sliced = sliced.book, sliced
        horizon = outcomes_feed(sliced.monitor).label_horizon
        self._per_month = vintages_a_month(outcomes_feed(sliced.monitor))
        known = {model: ref.ageing for model, ref in enumerate(sliced.references) if ref.ageing}
        loans = book["lent"] & np.isin(sliced.columns["model"], list(known))
        waiting = loans & (book[f"label_{horizon}"] == UNKNOWN)
        # One loan whose outcome never comes does not keep its vintage open.
        open_days = book["day"][waiting & (book["day"] > today - horizon - LATEST_SNAPSHOT_DAYS)]
        last_known = book["day"][loans & ~waiting].max(initial=LONG_AGO)
        self.months: list[int] = np.unique(
            month_numbers(np.unique(open_days[open_days > last_known]))
        ).tolist()
        self._first = min(self.months, default=-LONG_AGO) - math.ceil(_MATURE_VINTAGES / self._per_month)
        self.rows = np.flatnonzero(loans & np.isin(book["month"], self.months))

        followed = loans & (book["month"] >= self._first)
        self._arrears: list[tuple[Seasoning, np.ndarray, Arrears]] = [
            (ageing.seasoning, rows, ageing.arrears(book, rows, self._first, horizon))
            for model, ageing in known.items()
            if len(rows := np.flatnonzero(followed & (sliced.columns["model"] == model)))
        ]
        self._outlooks: dict[BookSlice, Outlook] = {}

    @cached_property
    def checksum(self) -> list[float]:
        """Changes with what has been seen of the loans, and not with each day's new ones."""
        sums = [float(self._first), *self.months]
        for _, _, loans in self._arrears:
            seen = (np.minimum(step, loans.seen) for step in (loans.late, loans.bad, loans.seen))
            sums += (float(steps @ loans.scores) for steps in seen)
        return sums

    def forecast(self, piece: BookSlice, rows: np.ndarray) -> Forecast:
        """For the slice's loans in the vintages of these rows."""
        if piece not in self._outlooks:
            self._outlooks[piece] = reduce(operator.add, self._by_model(piece))
        months = np.bincount(self._sliced.book["month"][rows] - self._first)
        return self._outlooks[piece].of(np.flatnonzero(np.repeat(months, self._per_month)))

    def _by_model(self, piece: BookSlice) -> Iterator[Outlook]:
        vintages = (self.months[-1] - self._first + 1) * self._per_month
        for usual, rows, loans in self._arrears:
            if piece.kind != "all":
                loans = loans[self._sliced.columns[piece.kind][rows] == piece.code]
            if len(loans.scores):
                yield forecast.look_ahead(usual, loans, vintages)


def repayment_change(
    connection: sa.Connection, monitor: Monitor, bundle_id: str, since: date, as_of: date
) -> RepaymentChange | None:
    """Among the loans made since that day, against the bundle's labelled rows at the same ages and scores.

    None without outcomes to compare. The connection comes from `writing`, and the outcome check has run.
    """
    reference = load_reference(connection, monitor, bundle_id)
    book, version = load_book(connection, monitor, since, as_of), reference.bundle.model_version
    by_version = monitor.decisions.model_version is not None
    its_own = np.array([not by_version or origin.model_version == version for origin in book.origins], bool)
    rows = np.flatnonzero(book["lent"] & its_own[book["origin"]])
    if reference.ageing is None or not len(rows):
        return None
    loans = reference.ageing.arrears(book, rows, book["month"].min(), reference.feed.label_horizon)
    return forecast.repayment_change(reference.ageing.seasoning, loans)
