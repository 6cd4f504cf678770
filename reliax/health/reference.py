"""What a model is compared with: the loans of a calibration, and how they aged."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import sqlalchemy as sa

from reliax.bundle.content import Bundle
from reliax.config import Monitor, Outcomes
from reliax.digests import content_id
from reliax.governance.bundles import load_bundle
from reliax.methods.cells import BANDS, quantile_edges
from reliax.methods.counts import Counts
from reliax.methods.forecast import Arrears, Seasoning, fit_seasoning
from reliax.methods.labels import UNKNOWN
from reliax.methods.metrics import ENOUGH_DEFAULTS
from reliax.outcomes.book import NEVER, RecentLoans, stored_calibration_loans
from reliax.outcomes.loans import label_settings, outcomes_feed

MAX_GRADES = 25
_MONTH = 30
_COMPLETE = 0.95


@dataclass(frozen=True)
class Ageing:
    """The ages at which young loans can be compared with the calibration's."""

    ends: np.ndarray  # of the steps, in days
    between_tapes: int | None  # None for labels
    seasoning: Seasoning

    def arrears(self, book: RecentLoans, rows: np.ndarray, first_month: int, horizon: int) -> Arrears:
        loans = {name: column[rows] for name, column in book.columns.items()}
        if self.between_tapes is None:
            late, bad, seen = _steps_of_labels(loans, self.ends)
        else:
            late, bad = _steps_of_tape(loans, self.ends)
            # A loan that has ended cannot fall late unseen. And what a tape shows stands until the next.
            ended = np.where(loans["ended"], book.last_report - loans["day"], 0)
            through = np.maximum(loans["seen"], ended) + self.between_tapes - 1
            # The last step also holds the defaults that only a later tape shows.
            seen = np.searchsorted(self.ends[:-1], through, side="right")
            seen[loans[f"label_{horizon}"] != UNKNOWN] = len(self.ends)
            seen[loans["seen"] == NEVER] = 0
        vintages = _vintages(loans["day"], self.seasoning.per_month)
        return Arrears(loans["score"], vintages - first_month * self.seasoning.per_month, late, bad, seen)


@dataclass(frozen=True)
class Reference:
    id: str  # changes with its content
    bundle: Bundle = field(compare=False)
    feed: Outcomes = field(compare=False)
    histories: np.ndarray = field(compare=False)  # of the labelled rows

    @cached_property
    def grades(self) -> np.ndarray | None:
        """The distinct scores, where they are few enough to be grades."""
        levels = np.unique(getattr(self.bundle.scale, "probabilities", self.bundle.scores))
        return levels if len(levels) <= MAX_GRADES or hasattr(self.bundle.scale, "grades") else None

    @cached_property
    def band_edges(self) -> np.ndarray:
        return quantile_edges(self.bundle.scores, BANDS)

    @cached_property
    def labels(self) -> dict[int, np.ndarray]:
        """Of the labelled rows, at each horizon at which most have one."""
        found = {
            int(name.removeprefix("label_")): self.histories[name]
            for name in self.histories.dtype.names or ()
            if name.startswith("label_") and 2 * (self.histories[name] != UNKNOWN).sum() > len(self.histories)
        }
        labelled = self.bundle.labelled
        return found | {labelled.horizon: labelled.labels} if labelled else {}

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(self.bundle.scores)

    def of_all_rows(self, values: np.ndarray, fill: float) -> np.ndarray:
        """From a column of the labelled rows, one of all the rows in order of score."""
        assert self.bundle.labelled
        column = np.full(len(self.order), fill, np.result_type(values, np.min_scalar_type(fill)))
        column[self.bundle.labelled.rows] = values
        return column[self.order]

    @cached_property
    def segments(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Their names, and each row's index into them or -1: among all rows, and among the labelled ones."""
        bundle, labelled = self.bundle, self.bundle.labelled
        names = list(dict.fromkeys(bundle.drift_segments + (labelled.segments if labelled else ())))
        of_all = of_labelled = np.full(len(self.order), -1)
        for grouping in labelled.groupings if labelled else ():
            if grouping.column == "segment":
                codes = np.array([*map(names.index, grouping.groups), -1])[grouping.codes]
                of_all = of_labelled = self.of_all_rows(codes, -1)
        # The labelled rows of a segment would be no reference for all of its applicants.
        if names and (not labelled or len(labelled.rows) < _COMPLETE * len(self.order)):
            of_all = np.full(len(self.order), -1)
            of_all[bundle.reference.places] = bundle.reference.streams - 1
            of_all = of_all[self.order]
        return names, of_all, of_labelled

    def weights(self, scores: np.ndarray, have_outcomes: np.ndarray) -> np.ndarray:
        """Makes all the rows, in order of score, resemble the loans among these decisions.

        Declines have no outcomes, and without them any model's Gini is lower.
        """
        labelled = self.bundle.labelled
        if labelled and labelled.booked is not None:
            return self.of_all_rows(labelled.booked.astype(float), 0.0)
        own = self.bundle.scores[self.order]
        if have_outcomes.all():
            return np.ones(len(own))
        edges = quantile_edges(own, 50)
        places = np.searchsorted(edges, scores)
        loans, decisions = (np.bincount(places, weights, len(edges) + 1) for weights in (have_outcomes, None))
        rates = (loans + 1e-3) / (decisions + 1e-3)
        return (rates / rates[decisions > 0].max())[np.searchsorted(edges, own)]

    def counts(self, horizon: int, weights: np.ndarray) -> Counts | None:
        if horizon not in self.labels:
            return None
        labels = self.of_all_rows(self.labels[horizon], UNKNOWN)
        columns = {"score": self.bundle.scores[self.order], "label": labels, "weight": weights}
        return Counts(columns, np.flatnonzero((labels != UNKNOWN) & (weights > 0)))

    @cached_property
    def ageing(self) -> Ageing | None:
        """Where the calibration loans have no history, it has one step: the label horizon."""
        labelled, horizon = self.bundle.labelled, self.feed.label_horizon
        if labelled is None or horizon not in self.labels:
            return None
        loans = {name: self.histories[name] for name in ("late", "bad", "seen", "ended")}
        loans |= {f"label_{days}": labels for days, labels in self.labels.items()}
        final, days = self.labels[horizon], np.asarray(labelled.days, "datetime64[D]")
        vintages = _vintages(days, per_month := vintages_a_month(self.feed))
        like = (final != UNKNOWN) & (True if labelled.booked is None else labelled.booked)

        def fitted(
            ends: np.ndarray, late: np.ndarray, bad: np.ndarray, followed: np.ndarray, daily: bool = True
        ) -> Seasoning | None:
            steps, rows = len(ends), like & followed
            bad = np.where(final == 1, np.minimum(bad, steps - 1), steps)
            arrears = Arrears(
                labelled.scores, vintages - vintages.min(), np.minimum(late, bad), bad, followed
            )[rows]
            fewest = ENOUGH_DEFAULTS if steps > 1 else 1
            usable = 2 * rows.sum() >= like.sum() and (arrears.late < steps).sum() >= fewest
            return fit_seasoning(arrears, steps, per_month, daily) if usable and final[rows].any() else None

        if self.feed.is_tape:
            ends = _MONTH * np.arange(1, -(-horizon // _MONTH) + 1)
            followed = (loans["seen"] != NEVER) & (loans["ended"] | (loans["seen"] > horizon - _MONTH))
            tapes = np.unique((days + loans["late"])[loans["late"] != NEVER]).astype(int)
            gap = int(min(np.median(np.diff(tapes)), _MONTH)) if len(tapes) > 1 else _MONTH
            late, bad = _steps_of_tape(loans, ends)
            if seasoning := fitted(ends, late, bad, followed, daily=2 * gap < _MONTH):
                return Ageing(ends, gap, seasoning)
        early = [] if self.feed.is_tape else sorted(days for days in self.labels if days < horizon)
        for ends in (np.array([*early, horizon]), np.array([horizon])):
            followed = np.all([loans[f"label_{days}"] != UNKNOWN for days in ends], axis=0)
            late, bad, _ = _steps_of_labels(loans, ends)
            if seasoning := fitted(ends, late, bad, followed):
                return Ageing(ends, None, seasoning)
        return None

    @property
    def has_history(self) -> bool:
        return self.ageing is not None and len(self.ageing.ends) > 1


def vintages_a_month(feed: Outcomes) -> int:
    """With a short horizon, a month that changed half way would hide the change for too long."""
    return 4 if feed.label_horizon <= 120 else 1


def _vintages(days: np.ndarray, per_month: int) -> np.ndarray:
    # Finding a date's month is slow, so it is done once for each day.
    numbers = days.astype(int)
    dates = np.arange(numbers.min(), numbers.max() + 1).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    of_day = months.astype(int) * per_month + (dates - months).astype(int) * per_month // 31
    return of_day[numbers - numbers.min()]


def _steps_of_tape(loans: dict[str, np.ndarray], ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A default that shows only after the last step belongs to it."""
    steps = len(ends)
    bad = np.where(loans["bad"] == NEVER, steps, np.searchsorted(ends[:-1], loans["bad"]))
    late = np.where(loans["late"] == NEVER, steps, np.searchsorted(ends, loans["late"]))
    return np.minimum(late, bad), bad


def _steps_of_labels(loans: dict[str, np.ndarray], ends: np.ndarray) -> tuple[np.ndarray, ...]:
    steps, labels = len(ends), np.array([loans[f"label_{days}"] for days in ends])
    step = np.arange(steps)[:, None]
    late = np.where(labels == 1, step, steps).min(axis=0)
    return late, steps - (labels[-1] == 1), np.where(labels != UNKNOWN, step + 1, 0).max(axis=0)


def load_reference(connection: sa.Connection, monitor: Monitor, bundle_id: str) -> Reference:
    bundle = load_bundle(connection, monitor.name, bundle_id)
    histories = stored_calibration_loans(connection, monitor, bundle)
    name = content_id(f"{bundle_id}{label_settings(monitor)}".encode() + histories.tobytes())
    return _kept(Reference(name, bundle, outcomes_feed(monitor), histories))


@lru_cache(maxsize=8)
def _kept(reference: Reference) -> Reference:
    """The first with that id, whose ageing is fitted already."""
    return reference
