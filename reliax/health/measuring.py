"""Each metric for each slice of each period."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np

from reliax.digests import canonical, content_id
from reliax.health.forecast import Forecaster
from reliax.health.messages import limits_of
from reliax.health.results import DECISIONS, FORECAST, TRAILING, Figure, Part, metrics_of
from reliax.health.slices import NEARLY_ALL, BookSlice, SlicedBook
from reliax.methods.colours import RISK_ONCE_COLOURED, Colour, rate, risk_of
from reliax.methods.counts import Counts
from reliax.methods.labels import UNKNOWN
from reliax.methods.metrics import Measurement, Metric
from reliax.outcomes.book import LONG_AGO, day_number, day_of
from reliax.outcomes.loans import counted_horizons, outcomes_feed

YEAR, QUARTER = 365, 92
_RECENT_MONTHS = 3


@dataclass(frozen=True)
class Span:
    """Day numbers, both included."""

    first: int
    last: int


def month_name(month: int) -> str:
    return f"{1970 + month // 12}-{month % 12 + 1:02d}"


def quarter_name(month: int) -> str:
    return f"{1970 + month // 12}-Q{month % 12 // 3 + 1}"


def _months(first: int, count: int) -> Span:
    start, end = (
        np.array([first, first + count], "datetime64[M]").astype("datetime64[D]").astype(int).tolist()
    )
    return Span(start, end - 1)


class Measurer:
    """Covers the periods from `first`, the first day of a quarter. The book begins a quarter sooner."""

    def __init__(self, sliced: SlicedBook, first: date, today: date, settings: str) -> None:
        self.sliced, self._book, self._monitor, self._today = sliced, sliced.book, sliced.monitor, today
        self._feed = outcomes_feed(sliced.monitor)
        self._settings = canonical([settings, [reference.id for reference in sliced.references]]).encode()
        self._start = day_number(first) - QUARTER
        self.forecaster = Forecaster(sliced, day_number(today))
        self.names = [DECISIONS, *map(str, counted_horizons(self._feed)), FORECAST]
        self._rows = {name: self._rows_of(name) for name in self.names}
        self._days = {name: self._book["day"][rows] for name, rows in self._rows.items()}

        months = range((first.year - 1970) * 12 + first.month - 1, (today.year - 1970) * 12 + today.month)
        self.periods = {month_name(month): _months(month, 1) for month in months}
        self.periods |= {quarter_name(month): _months(month, 3) for month in months[::3]}

    def span(self, part: Part) -> Span:
        if part.period != TRAILING:
            return self.periods[part.period]
        last = int(self._days[part.name].max(initial=self._start))
        return Span(self._start if part.name == FORECAST else max(last - YEAR + 1, self._start), last)

    def rows(self, name: str, span: Span) -> np.ndarray:
        days = self._days[name]
        return self._rows[name].take(np.flatnonzero((days >= span.first) & (days <= span.last)))

    def inputs(self, part: Part) -> str:
        """A digest that changes when the part's figures would. Empty where it has no loans."""
        span, sums = self.span(part), self._daily_sums[part.name]
        first, end = span.first - self._start, span.last - self._start + 1
        if not sums[first:end].any():
            return ""
        if part.name == FORECAST:
            seen = np.append(self.forecaster.checksum, np.trim_zeros(sums[first:end]))
        else:
            seen = sums[max(first - QUARTER, 0) : end]
        # The order of a sum moves its last bits.
        return content_id(self._settings + np.round(seen, 4).tobytes())

    def recent_parts(self) -> list[Part]:
        """Those that set the model's colour: the trailing year, the latest months, and their quarters."""
        parts = []
        for name, rows in self._rows.items():
            last = int(self._book["month"][rows].max(initial=LONG_AGO))
            months = (
                self.forecaster.months if name == FORECAST else range(last - _RECENT_MONTHS + 1, last + 1)
            )
            periods = dict.fromkeys([*map(quarter_name, months), *map(month_name, months)])
            parts += [
                Part(period, name) for period in (TRAILING, *filter(self.periods.__contains__, periods))
            ]
        return parts

    def columns(self, name: str) -> Mapping[str, np.ndarray]:
        labels = {"label": self._book[f"label_{name}"]} if name.isdigit() else {}
        return self.sliced.columns | labels

    def figures(self, part: Part, before: Mapping[tuple, Colour]) -> list[Figure]:
        """`before` has the colours that its figures had last."""
        sliced, span, columns = self.sliced, self.span(part), self.columns(part.name)
        metrics = [
            m
            for m in metrics_of(part.name)
            if m.basis != "score_horizon" or part.horizon == self._feed.score_horizon
        ]
        earlier_span = Span(span.first - QUARTER, span.first - 1)
        earlier_rows = self.rows(part.name, earlier_span) if part.name != FORECAST else np.empty(0, int)
        earlier_days, days = self._days_covered(earlier_span), self._days_covered(span)
        earlier = dict(sliced.split(earlier_rows))

        found = []
        for piece, rows in sliced.split(self.rows(part.name, span)):
            if not (applying := [metric for metric in metrics if metric.by_band or piece.kind != "band"]):
                continue
            shares = sliced.shares(rows)
            # Replaced models come first, so that their loans never colour a successor.
            model = min((code for code, share in shares.items() if share > 1 - NEARLY_ALL), default=None)
            if part.name == FORECAST:
                now, calibration = Counts(columns, rows, days, self.forecaster.forecast(piece, rows)), None
            else:
                now, calibration = (
                    Counts(columns, rows, days),
                    sliced.calibration(shares, part.horizon, piece),
                )
            previous = Counts(columns, earlier[piece], earlier_days) if piece in earlier else None
            for metric in applying:
                then = calibration if metric.against == "calibration" else previous
                if measured := metric.measure(now, then):
                    found.append(self.figure(metric, part, piece, now, measured, model, before))
        return found

    def figure(
        self,
        metric: Metric,
        part: Part,
        piece: BookSlice,
        now: Counts,
        found: Measurement,
        model: int | None,
        before: Mapping[tuple, Colour],
    ) -> Figure:
        horizon = self._feed.label_horizon if part.name == FORECAST else part.horizon
        limits = limits_of(self._monitor, metric)
        if metric.basis == "outcomes" and horizon != self._feed.label_horizon and not limits.relative:
            limits = metric.limits
        risk = risk_of(metric, len(self.sliced.slices.get(piece.kind, ())))
        if before.get((metric.name, piece.name, part.period, horizon)) in ("amber", "red"):
            risk = RISK_ONCE_COLOURED
        rating = rate(metric, limits, found, risk)
        score_from, score_to = self.sliced.band_edges(model or 0, piece)
        return Figure(
            metric=metric.name,
            kind=piece.kind,
            slice=piece.name,
            group=piece.group,
            period=part.period,
            horizon_days=horizon,
            n=len(now.rows),
            defaults=round(now.defaults) if part.horizon else None,
            value=found.value,
            low=found.low,
            high=found.high,
            reference=found.reference,
            status=rating.colour,
            p_value=found.p_value,
            amber=rating.amber,
            red=rating.red,
            score_from=score_from,
            score_to=score_to,
            model=None if model is None else self.sliced.models[model],
            check_date=self._today,
            expected=now.expected if part.horizon else None,
        )

    def latest_windows(self, name: str, rows: np.ndarray, defaults: int) -> Iterator[tuple[date, Counts]]:
        """The latest days of these loans that hold so many defaults, then twice as many, and so on."""
        columns, days = self.columns(name), self._book["day"][rows]
        bad_days, starts = np.sort(days[columns["label"][rows] == 1])[::-1], []
        while defaults < len(bad_days):
            starts.append(bad_days[defaults - 1])
            defaults *= 2
        for start in dict.fromkeys([*starts, days.min()]) if len(bad_days) else ():
            yield day_of(start), Counts(columns, rows[days >= start])

    def _rows_of(self, name: str) -> np.ndarray:
        if name == FORECAST:
            return self.forecaster.rows
        if name == DECISIONS:
            return np.arange(len(self._book))
        return np.flatnonzero(self._book[f"label_{name}"] != UNKNOWN)

    @cached_property
    def _daily_sums(self) -> dict[str, np.ndarray]:
        book = self._book
        origins = np.array([zlib.crc32(repr(origin).encode()) % 1_000 for origin in book.origins])
        marks = (1 + book["score"]) * (book["approved"] + 2 + origins[book["origin"]] / 1_000)
        marks += np.log1p(np.nan_to_num(book["exposure"]))
        sums = {}
        for name, rows in self._rows.items():
            values = marks[rows] * (1 + book[f"label_{name}"][rows] if name.isdigit() else 1)
            sums[name] = np.bincount(self._days[name] - self._start, values)
        return sums

    def _days_covered(self, span: Span) -> int:
        """Less those before the book's first decision, and after its last."""
        days = np.flatnonzero(self._daily_sums[DECISIONS]) + self._start
        return int(min(span.last, days[-1]) - max(span.first, days[0]) + 1) if len(days) else 0
