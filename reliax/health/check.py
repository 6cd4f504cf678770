"""The daily health check: measure what has changed, give the model its colour, and act on it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Literal

import numpy as np
import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.governance import audit_log
from reliax.governance.conditions import require_bundle
from reliax.governance.events import Clear, Suspend
from reliax.governance.state import MODEL_FAILURE, MonitorState, load_state
from reliax.governance.topics import model_topic
from reliax.health import messages, results
from reliax.health.measuring import QUARTER, YEAR, Measurer, Span, month_name
from reliax.health.reference import load_reference
from reliax.health.results import FORECAST, TRAILING, Figure, ModelHealth, Part
from reliax.health.slices import BookSlice, SlicedBook
from reliax.health.tables import health_checks
from reliax.methods.colours import (
    FIRST_LOOK_DEFAULTS,
    SEVERITY,
    Colour,
    lost_half_its_gini,
    model_colour,
    worst,
)
from reliax.methods.counts import Counts
from reliax.methods.discrimination import odds_factor
from reliax.methods.metrics import METRIC, METRICS
from reliax.outcomes.book import day_number, load_book
from reliax.outcomes.check import OutcomeResult, check_outcomes
from reliax.outcomes.loans import counted_horizons, outcomes_feed
from reliax.outcomes.tables import cohort_days
from reliax.warehouse.database import writing

# A model whose outcomes stopped this long ago is no longer green.
_STALE_DAYS = 120
_DOUBT = 0.025
_DEFAULTS_TO_MEND_BY = 400
_MOST_DRIVERS = 20
_KINDS = ("all", "version", "segment", "band")


@dataclass(frozen=True)
class Checked:
    outcomes: OutcomeResult
    health: ModelHealth
    suspended: tuple[str, ...]  # the bundles that either check suspended


def check_outcomes_and_health(monitor: Monitor, day: date) -> Checked:
    outcomes = check_outcomes(monitor, day)
    health, suspended = check_health(monitor, day)
    return Checked(outcomes, health, tuple(dict.fromkeys((*outcomes.suspended, *suspended))))


def check_health(monitor: Monitor, day: date) -> tuple[ModelHealth, list[str]]:
    """After the outcome check for that day. Returns the bundles that it suspended, too.

    A date before the latest check's is only looked at, since reports as of later dates must not change.
    """
    with writing(monitor.name) as connection:
        state = load_state(connection, monitor.name)
        require_bundle(monitor, state)
        latest = results.last_check(connection, monitor.name, max(day, monitor.today()))
        check = _Check(connection, monitor, state, day)
        before = results.read_health(connection, monitor.name, day)
        if latest and latest.check_date > day:
            return before if before.check_date == day else check.judge(before), []
        check.store_changed_figures()
        health = check.judge(before)
        suspended = list(check.suspend_failed_models())
        head = audit_log.head(connection, monitor.name)
        results.store_health(connection, monitor.name, health, head.sequence if head else 0, check.settings)
        _alert(connection, monitor, day, health, before.colour)
    return health, suspended


def _alert(
    connection: sa.Connection, monitor: Monitor, day: date, health: ModelHealth, before: Colour
) -> None:
    """With no reminders: a model can stay amber for months, and the digest says so each week."""
    topic = messages.COLOUR_TOPIC
    if health.colour not in ("amber", "red"):
        outbox.resolve(connection, monitor, topic, day, messages.colour_recovered(health))
    elif outbox.due(connection, monitor, topic, health.colour, day) == "raised":
        alert = messages.colour_changed(monitor, health, before)
        outbox.raise_alert(connection, monitor, topic, health.colour, day, alert)


class _Check:
    def __init__(self, connection: sa.Connection, monitor: Monitor, state: MonitorState, day: date) -> None:
        self._connection, self._monitor, self._state, self._day = connection, monitor, state, day
        self._feed = feed = outcomes_feed(monitor)
        self.settings = _settings(monitor)
        last = results.last_check(connection, monitor.name)
        self._afresh = last is None or last.settings != self.settings or last.check_date > day

        decided, low = cohort_days.c.decision_date, sa.func.min(cohort_days.c.decision_date)
        self._days = cohort_days.c.monitor == monitor.name, decided <= day
        query = sa.select(low, sa.func.max(decided), low.filter(~cohort_days.c.measured)).where(*self._days)
        oldest, newest, unmeasured = (found or day for found in connection.execute(query).one())
        starts = [newest - timedelta(max(counted_horizons(feed)) + YEAR + QUARTER)]
        starts.append(oldest if self._afresh else unmeasured)
        if last:
            # Its forecasts must be withdrawn, however long ago it was.
            starts.append(last.check_date - timedelta(feed.label_horizon + QUARTER))
        first = max(min(starts), oldest)
        first = first.replace(month=first.month - (first.month - 1) % 3, day=1)
        book = load_book(connection, monitor, first - timedelta(QUARTER), day)

        model_of = state.first_bundle_of_model
        self._active = {bundle_id: model_of[bundle_id] for bundle_id in state.active.values()}
        retired = {model_of[origin.bundle_id] for origin in book.origins if origin.bundle_id} - {
            *self._active.values()
        }
        references = {
            model: load_reference(connection, monitor, model)
            for model in (*sorted(retired), *self._active.values())
        }
        self._sliced = SlicedBook(monitor, book, model_of, references)
        self._measurer = Measurer(self._sliced, first, day, self.settings)

    def store_changed_figures(self) -> None:
        connection, name, measurer, day = self._connection, self._monitor.name, self._measurer, self._day
        if self._afresh:
            results.forget_checks_after(connection, name, day)
        periods = [*measurer.periods, TRAILING]
        stored, computed = results.read_parts(connection, name, day, periods), {}
        for part in dict.fromkeys(
            [*(Part(period, of) for period in periods for of in measurer.names), *stored]
        ):
            inputs, before = measurer.inputs(part) if part.name in measurer.names else "", stored.get(part)
            if inputs != (before.inputs if before else "") or (self._afresh and inputs):
                earlier = before.figures() if before and not self._afresh else []
                colours = {figure.key: figure.status for figure in earlier}
                computed[part] = inputs, measurer.figures(part, colours) if inputs else []
        results.store_parts(connection, name, day, computed)
        connection.execute(
            cohort_days.update().where(*self._days, ~cohort_days.c.measured).values(measured=True)
        )

    def judge(self, before: ModelHealth) -> ModelHealth:
        monitor, figures = self._monitor, self._recent_figures()
        judged = [
            figure
            for figure in figures
            if figure.model in self._active.values()
            and (METRIC[figure.metric].alerts or figure.metric in monitor.thresholds)
        ]
        judged += [failure[1] for failure in self._failures.values() if failure]
        colour = worst(model_colour(figure.status, figure.kind) for figure in judged)
        waiting_for = None if colour in ("amber", "red") else self._waiting_for(judged)
        colour = "unknown" if waiting_for else colour
        drivers = [figure for figure in judged if figure.status in ("amber", "red")]
        drivers.sort(
            key=lambda f: (_KINDS.index(f.kind), -SEVERITY[f.status], -(f.horizon_days or 0), f.p_value or 0)
        )

        def headline(metric: str, period: str = TRAILING) -> Figure | None:
            found = [f for f in figures if (f.metric, f.slice, f.period) == (metric, "all", period)]
            at_most = self._feed.label_horizon
            return max(found, key=lambda f: (f.horizon_days == at_most, f.horizon_days), default=None)

        months, tomorrow = self._measurer.forecaster.months, (self._day + timedelta(1)).isoformat()[:7]
        whole = [name for name in map(month_name, months) if name < tomorrow] or list(map(month_name, months))
        forecast = headline("forecast_default_rate", whole[-1]) if whole else None
        newest = headline("forecast_default_rate", month_name(months[-1])) if months else None
        references = [
            self._sliced.references[self._sliced.models.index(model)] for model in self._active.values()
        ]
        lacks_history = any(reference.ageing and not reference.has_history for reference in references)
        early = forecast is not None and not lacks_history and forecast.p_value is not None
        return ModelHealth(
            check_date=self._day,
            colour=colour,
            since=before.since if before.since and before.colour == colour else self._day,
            gini=headline("gini"),
            actual_to_expected=headline("actual_to_expected"),
            forecast=forecast,
            drivers=tuple(_one_of_each(drivers)[:_MOST_DRIVERS]) if colour in ("amber", "red") else (),
            odds_factor=self._odds_factor(newest),
            forecast_basis="early_outcomes" if early else "scores" if forecast else None,
            forecast_needs=messages.needs_history(monitor) if lacks_history else None,
            waiting_for=waiting_for,
        )

    def suspend_failed_models(self) -> Iterator[str]:
        connection, monitor, day = self._connection, self._monitor, self._day
        for bundle_id, model in self._active.items():
            if not self._failures[model] or MODEL_FAILURE in self._state.suspensions[bundle_id]:
                continue
            if failure := self._failure(model, bundle_id):
                began, found = failure
                proof = {
                    "gini": found.value,
                    "reference": found.reference,
                    "loans": found.n,
                    "defaults": found.defaults,
                }
                event = Suspend(
                    cause=MODEL_FAILURE, date=day, began=began, horizon_days=found.horizon_days, proof=proof
                )
                audit_log.append(connection, monitor.name, event, bundle_id)
                alert = messages.model_failed(monitor, bundle_id, found, began)
                outbox.raise_alert(connection, monitor, model_topic(bundle_id), "failed", day, alert)
                yield bundle_id

    def _recent_figures(self) -> list[Figure]:
        measurer = self._measurer
        parts, figures = measurer.recent_parts(), []
        stored = results.read_parts(
            self._connection, self._monitor.name, self._day, {p.period for p in parts}
        )
        for part in parts:
            if inputs := measurer.inputs(part):
                is_current = part in stored and stored[part].inputs == inputs
                figures += stored[part].figures() if is_current else measurer.figures(part, {})
        return figures

    def _waiting_for(self, judged: Sequence[Figure]) -> Literal["defaults", "outcomes", "proof"] | None:
        """Green needs recent outcomes that speak for it, and no trailing figure that only awaits proof."""
        whole = [figure for figure in judged if figure.kind in ("all", "version") and figure.horizon_days]
        if any(f.period == TRAILING and f.is_past_red and (f.p_value or 1) < _DOUBT for f in whole):
            return "proof"
        if not any(figure.status == "green" for figure in whole):
            return "defaults"
        book = self._sliced.book
        due = min(day_number(self._day), int(book["day"].max()) + self._feed.label_horizon)
        return "outcomes" if book.last_report < due - _STALE_DAYS else None

    @cached_property
    def _failures(self) -> dict[str, tuple[date, Figure] | None]:
        return {model: self._failure(model) for model in self._active.values()}

    def _failure(self, model: str, bundle_id: str | None = None) -> tuple[date, Figure] | None:
        """The longest run of the latest loans that proves the model to have lost half of its Gini.

        For a bundle, only the loans count that nobody had seen when it was approved or cleared.
        """
        sliced, measurer, horizon = self._sliced, self._measurer, self._feed.label_horizon
        code, part = sliced.models.index(model), Part(TRAILING, str(horizon))
        calibration, span = sliced.calibration({code: 1}, horizon, BookSlice("all")), measurer.span(part)
        if bundle_id and calibration:
            calibration, first = self._approved_with(bundle_id, calibration, code)
            span = Span(max(span.first, day_number(first)), span.last)
        if calibration is None:
            return None
        rows = measurer.rows(part.name, span)
        windows = measurer.latest_windows(
            part.name, rows[sliced.columns["model"][rows] == code], FIRST_LOOK_DEFAULTS
        )
        proofs = [(began, loans) for began, loans in windows if lost_half_its_gini(loans, calibration)]
        if not proofs or not (found := METRIC["gini"].measure(proofs[-1][1], calibration)):
            return None
        began, loans = proofs[-1]
        figure = measurer.figure(
            METRIC["gini"], Part(f"since {began}", part.name), BookSlice("all"), loans, found, code, {}
        )
        return began, replace(figure, status="red")

    def _approved_with(self, bundle_id: str, calibration: Counts, model: int) -> tuple[Counts, date]:
        """What the bundle's Gini is held to, and the first day whose loans count against it."""
        connection, monitor, horizon = self._connection, self._monitor, self._feed.label_horizon
        own = load_reference(connection, monitor, bundle_id)
        first = monitor.day_of(own.bundle.period_end)
        if bundle_id != self._sliced.models[model] and not own.bundle.provisional:
            counts = own.counts(horizon, self._sliced.weights(model, own))
            if (
                counts
                and counts.gini
                and calibration.gini
                and counts.gini.value < 0.6 * calibration.gini.value
            ):
                calibration = counts  # a person approved it with that Gini
        for entry in audit_log.entries(connection, monitor.name, Clear):
            if entry.subject == bundle_id and MODEL_FAILURE in entry.event.causes:
                query = sa.select(sa.func.max(health_checks.c.check_date)).filter_by(monitor=monitor.name)
                seen = connection.scalar(query.where(health_checks.c.sequence < entry.sequence))
                cleared_on = seen or min(monitor.day_of(entry.recorded_at), self._day)
                first = max(first, cleared_on - timedelta(horizon - 1))
        return calibration, first

    def _odds_factor(self, forecast: Figure | None) -> float | None:
        """From the newest loans' forecast once it is past amber, or else from the latest mature loans."""
        measurer, sliced, horizon = self._measurer, self._sliced, self._feed.score_horizon
        scores = sliced.book["score"]
        raised = (
            forecast and forecast.amber and forecast.value > forecast.amber and forecast.p_value is not None
        )
        if forecast and raised and horizon == self._feed.label_horizon:
            rows = measurer.rows(FORECAST, measurer.periods[forecast.period])
            return odds_factor(scores[rows], min(forecast.value, 0.99) * len(rows))
        if str(horizon) not in measurer.names:
            return None
        rows = measurer.rows(str(horizon), measurer.span(Part(TRAILING, str(horizon))))
        rows = rows[
            np.isin(sliced.columns["model"][rows], [*map(sliced.models.index, self._active.values())])
        ]
        _, loans = next(measurer.latest_windows(str(horizon), rows, _DEFAULTS_TO_MEND_BY), (None, None))
        return odds_factor(loans.scores, loans.defaults) if loans and loans.defaults < loans.n else None


def _one_of_each(figures: Sequence[Figure]) -> list[Figure]:
    """The first for each metric and slice, since its other periods say much the same."""
    first: dict[tuple[str, str], Figure] = {}
    for figure in figures:
        first.setdefault((figure.metric, figure.slice), figure)
    return list(first.values())


def _settings(monitor: Monitor) -> str:
    """A digest of all that the figures depend on, besides the loans."""
    feed, decisions = outcomes_feed(monitor), monitor.decisions
    limits: Mapping[str, object] = {
        metric.name: vars(messages.limits_of(monitor, metric)) for metric in METRICS
    }
    columns = decisions.segment, decisions.model_version
    return content_id(canonical([limits, monitor.cutoff, columns, feed.horizons, feed.score_horizon]))
