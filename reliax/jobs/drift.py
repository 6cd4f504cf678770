"""The weekly check: PSI of every field and the score, the week's other figures, and the digest."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from statistics import median
from typing import Any

import numpy as np
import sqlalchemy as sa

from reliax.alerts import digest
from reliax.alerts.content import recovery
from reliax.alerts.movement import how_it_moved
from reliax.alerts.week import FieldCheck, Week, WeekFigures
from reliax.bundle.bins import FieldBins, range_labels
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.evidence.routing import DRIFT_LEVELS
from reliax.jobs.conditions import require_bundle
from reliax.methods import psi
from reliax.methods.conformal import SET_NAMES
from reliax.methods.estimates import estimate_outcomes
from reliax.warehouse import audit, outbox, weekly, work_queue
from reliax.warehouse.bundles import load_bundle
from reliax.warehouse.database import writing
from reliax.warehouse.registry import describe_bundle
from reliax.warehouse.standing import DRIFT_ALARM, Standing, load_standing

_USUAL_WEEKS = 4
_NOTABLE_MISSING_CHANGE = 0.01
_PSI_TOPIC = "psi"
_DEVELOPMENT = "raw score against development"


@dataclass(frozen=True)
class WeekResult:
    state: str  # `checked`, `pooled`, `too_few` or `no_data`
    decisions: int
    drift: str | None
    moved: list[str]  # the fields, worst first
    changed: bool  # False where a rerun found the stored figures
    week: Week


def check_week(monitor: Monitor, day: date) -> WeekResult:
    """Checks the seven days that end with `day`. Its alerts wait in the outbox."""
    if day < date.min + timedelta(weeks=psi.MAX_POOLED_WEEKS):
        raise ReliaxError(f"{day} is too early a date to check")
    with writing(monitor.name) as connection:
        standing = load_standing(connection, monitor.name)
        require_bundle(monitor, standing)
        week = _read_week(connection, monitor, standing, day)
        rows = [asdict(field) for field in week.fields]
        revision = weekly.store_week(connection, monitor.name, day, asdict(week.figures), rows)
        if revision and (week.figures.decisions or _after_calibration(connection, monitor, standing, day)):
            _alert_on_movement(connection, monitor, standing, week)
            head = audit.head(connection, monitor.name)
            assert head, "a monitor with a bundle has an audit log"
            alert = digest.digest(monitor, week, revision, f"{head.sequence}:{head.hash}")
            outbox.notify(connection, monitor, f"digest:{day}:{revision}", day, alert)
    figures, moved = week.figures, list(dict.fromkeys(field.field for field in week.moved))
    return WeekResult(figures.state, figures.decisions, figures.drift, moved, bool(revision), week)


def _read_week(connection: sa.Connection, monitor: Monitor, standing: Standing, day: date) -> Week:
    first, voided = _first_day(day, weeks=1), list(standing.voided)
    fields = sorted(_check_fields(connection, monitor, day, voided), key=lambda check: -(check.psi or 0))
    quarantine = weekly.quarantine_reasons(connection, monitor.name, first, day, voided)

    since = _first_day(day, weeks=1 + _USUAL_WEEKS)
    totals = weekly.decisions_by(
        connection, monitor.name, since, day, voided, "decision_date", "batch", "route", "drift"
    )
    by_day = {first + timedelta(offset): Counter[str]() for offset in range(7)}
    by_week: dict[int, Counter[str]] = defaultdict(Counter)
    for total in totals:
        by_week[(day - total.decision_date).days // 7][total.route] += total.decisions
        if total.decision_date >= first:
            by_day[total.decision_date][total.route] += total.decisions
    routes, started = by_week.pop(0, Counter()), weekly.first_day_asked(connection, monitor.name) or day
    # The week in which the monitor started is no measure of a usual one.
    earlier = [counts for age, counts in by_week.items() if _first_day(day, age + 1) >= started]
    usual = sum(earlier, Counter[str]())
    levels = [
        (t.decision_date, t.batch, DRIFT_LEVELS.index(t.drift))
        for t in totals
        if t.drift and t.decision_date >= first
    ]

    figures = WeekFigures(
        state=_state(routes.total(), fields, first),
        decisions=routes.total(),
        days_with_data=sum(map(bool, by_day.values())),
        usual_decisions=float(median(counts.total() for counts in earlier)) if earlier else None,
        quarantined=sum(quarantine.values()),
        review_share=_share(routes, "REVIEW"),
        block_share=_share(routes, "BLOCK"),
        usual_person_share=_share(usual, "REVIEW", "BLOCK"),
        drift=DRIFT_LEVELS[max(levels)[2]] if levels else None,
        **_estimates(connection, monitor, first, day, voided),
    )
    alarmed = any(DRIFT_ALARM in standing.suspensions[name] for name in standing.active.values())
    return Week(first, day, figures, fields, by_day, quarantine, alarmed)


def _check_fields(
    connection: sa.Connection, monitor: Monitor, day: date, voided: Collection[int]
) -> list[FieldCheck]:
    """Each bundle that scored this week is compared with its own reference, on its own decisions."""
    by_bundle: dict[str, dict[int, list[list[list[int]]]]] = defaultdict(lambda: defaultdict(list))
    since = _first_day(day, 1 if monitor.decisions.ranker else psi.MAX_POOLED_WEEKS)
    rows = weekly.daily_bin_counts(connection, monitor.name, since, day, voided)
    if monitor.decisions.ranker:
        return _check_accounts(connection, monitor, rows)
    for row in rows:
        by_bundle[row.bundle_id][(day - row.decision_date).days // 7].append(row.counts)
    bundles = [
        load_bundle(connection, monitor.name, name) for name in sorted(by_bundle) if 0 in by_bundle[name]
    ]
    comparisons = psi.WEEKS_A_YEAR * sum(len(bundle.bins) for bundle in bundles)
    checks: list[FieldCheck] = []
    for bundle in bundles:
        weeks = [by_bundle[bundle.id][age] for age in range(psi.MAX_POOLED_WEEKS)]
        pooled = psi.weeks_to_pool([sum(sum(counts[0]) for counts in days) for days in weeks])
        days = [counts for days in weeks[:pooled] for counts in days]
        totals = [np.sum(field, axis=0) for field in zip(*days, strict=True)]
        checks += _compare(
            bundle, bundle.bins, totals, _first_day(day, pooled), comparisons, len(bundles) > 1
        )
    return checks


def _check_accounts(
    connection: sa.Connection, monitor: Monitor, week: Sequence[sa.Row[*tuple[Any, ...]]]
) -> list[FieldCheck]:
    """A ranker's accounts recur, and the noise limit needs each once. So one day stands for the week."""
    from reliax.ranker.store import load_ranker

    sizes: Counter[tuple[date, str]] = Counter()
    for row in week:
        sizes[row.decision_date, row.bundle_id] += sum(row.counts[0])
    if not sizes:
        return []
    # The latest that is not a weekend's trickle.
    day, bundle_id = max(key for key, size in sizes.items() if 2 * size > max(sizes.values()))
    rows = [row for row in week if (row.decision_date, row.bundle_id) == (day, bundle_id)]
    totals = [np.sum(field, axis=0) for field in zip(*(row.counts for row in rows), strict=True)]
    bundle = load_bundle(connection, monitor.name, bundle_id)
    comparisons = psi.WEEKS_A_YEAR * (len(bundle.bins) + 1)

    trained = load_ranker(bundle.ranker_id).ranker.score_bins
    development = FieldBins(_DEVELOPMENT, range_labels(trained.edges), trained.counts, trained.edges)
    raw_scores = work_queue.score_counts(connection, monitor.name, day, [row.batch for row in rows])
    return [
        *_compare(bundle, bundle.bins, totals, day, comparisons),
        *_compare(bundle, [development], [raw_scores], day, comparisons),
    ]


def _compare(
    bundle: Bundle,
    binned: Sequence[FieldBins],
    totals: list[np.ndarray],
    first_date: date,
    comparisons: int,
    several: bool = False,
) -> Iterator[FieldCheck]:
    """The first of `binned` is a score's."""
    whose = f" [{' '.join(filter(None, (bundle.model_version, bundle.id)))}]" * several
    for place, (bins, counts) in enumerate(zip(binned, totals, strict=True)):
        reference = np.array(bins.reference)
        stability = psi.judge_stability(reference, counts, comparisons)
        # Missing against present, as a field of two bins.
        before, now = (
            np.array([bins.missing(side), sum(side) - bins.missing(side)])
            for side in (bins.reference, counts.tolist())
        )
        was_missing, is_missing = float(before[0] / before.sum()), float(now[0] / now.sum())
        empty = was_missing == 1
        yield FieldCheck(
            bundle_id=bundle.id,
            model_version=bundle.ranker_id or bundle.model_version,
            is_score=place == 0,
            field=bins.name,
            first_date=first_date,
            decisions=stability.rows,
            psi=None if empty else _rounded(stability.psi),
            noise_limit=None if empty else _rounded(stability.noise_limit),
            status="no_reference" if empty else stability.status,
            missing_share=is_missing,
            reference_missing_share=was_missing,
            unseen=int(counts[-1]) if bins.edges is None else 0,
            bins={
                "labels": list(bins.labels),
                "reference": list(bins.reference),
                "counts": counts.tolist(),
                "psi": [_rounded(term) for term in psi.psi_by_bin(reference, counts)],
            },
            label=bins.name + whose,
            movement=how_it_moved(bins, counts, stability.psi, is_score=place == 0) + whose,
            missing_changed=abs(is_missing - was_missing) >= _NOTABLE_MISSING_CHANGE
            and psi.judge_stability(before, now, comparisons).beyond_noise,
        )


def _estimates(
    connection: sa.Connection, monitor: Monitor, first: date, last: date, voided: Collection[int]
) -> dict[str, float]:
    totals = weekly.decisions_by(
        connection, monitor.name, first, last, voided, "prediction_set", "bracket_low", "bracket_high"
    )
    rows = [
        (SET_NAMES.index(name), low, high, decisions)
        for name, low, high, decisions in totals
        if name and low is not None
    ]
    if not rows:
        return {}
    estimate = estimate_outcomes(*(np.array(column) for column in zip(*rows, strict=True)))
    return {f"estimated_{name}": _rounded(value) for name, value in asdict(estimate).items()}


def _alert_on_movement(connection: sa.Connection, monitor: Monitor, standing: Standing, week: Week) -> None:
    """Only the latest week that could be judged speaks for the present, and only for active bundles."""
    day = week.last_day
    active = [field for field in week.fields if field.bundle_id in standing.active.values()]
    if day != weekly.last_judged(connection, monitor.name):
        return
    if moved := [field for field in week.moved if field.bundle_id in standing.active.values()]:
        # An alarm has already said which fields moved.
        if untold := [field for field in moved if DRIFT_ALARM not in standing.suspensions[field.bundle_id]]:
            alert = digest.fields_moved(monitor, day, untold)
            outbox.raise_alert(connection, monitor, _PSI_TOPIC, untold[0].status, day, alert)
    elif any(field.status == "stable" for field in active):
        alert = recovery("Fields match the reference again", f"No field moved in the week to {day}.")
        outbox.resolve(connection, monitor, _PSI_TOPIC, day, alert)


def _after_calibration(connection: sa.Connection, monitor: Monitor, standing: Standing, day: date) -> bool:
    """A go-live backfill has no live decisions, and Slack hears nothing of it."""
    ends = (describe_bundle(connection, monitor.name, name).period_end for name in standing.active.values())
    return day > monitor.day_of(min(ends))


def _state(decisions: int, fields: list[FieldCheck], first: date) -> str:
    judged = [field for field in fields if field.status not in ("too_few", "no_reference")]
    if not judged:
        return "too_few" if decisions else "no_data"
    return "pooled" if any(field.first_date < first for field in judged) else "checked"


def _first_day(last: date, weeks: int) -> date:
    return last - timedelta(7 * weeks - 1)


def _share(routes: Counter[str], *names: str) -> float | None:
    return sum(routes[name] for name in names) / routes.total() if routes.total() else None


def _rounded(value: float) -> float:
    """So that another machine's last bit does not read as a change in the week's figures."""
    return round(float(value), 10)
