"""The weekly digest, and word of missed weeks."""

from collections.abc import Sequence
from datetime import date

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import Alert
from reliax.charts import Chart, Point, Series, to_png
from reliax.config import Monitor
from reliax.drift.week import Week
from reliax.drift.weekly import WeekResult, check_week
from reliax.formatting import counted, named, percent, rough_percent
from reliax.governance import audit_log
from reliax.health.messages import summary_lines
from reliax.health.results import read_health
from reliax.reports.history import route_stacks
from reliax.scoring.investigation import worst_few

_CHARTED, _REASONS_SHOWN = 12, 3
_DRIFT = {
    None: "The drift test saw no decisions.",
    "OK": "Drift test: OK.",
    "WATCH": "Drift test: WATCH. Applicants have moved, but not provably beyond the policy's tolerance.",
    "ALARM": "Drift test: ALARM when the week's last decisions were routed.",
}


def send_week(monitor: Monitor, day: date, catch_up: bool = False) -> tuple[WeekResult, Alert | None]:
    """Checks the week, and leaves its digest in the outbox. A rerun with the same figures has none."""
    sent = []
    result = check_week(monitor, day, catch_up, lambda *checked: sent.append(announce(*checked)))
    return result, sent[0]


def announce(connection: sa.Connection, monitor: Monitor, result: WeekResult) -> Alert | None:
    week, day = result.week, result.week.last_day
    if missed := result.missed:
        outbox.notify(
            connection, monitor, f"digest:missed:{missed[-1].last_day}", day, _missed(monitor, missed)
        )
    if not result.revision:
        return None
    last = audit_log.head(connection, monitor.name)
    assert last, "a monitor with a bundle has an audit log"
    head = f"{last.sequence}:{last.hash}"
    health = read_health(connection, monitor.name, day)
    colour, *model = summary_lines(health) if monitor.outcomes else [""]
    alert = Alert(
        severity="info",
        title=f"The week to {day}{', revised' * (result.revision > 1)}",
        summary=f"{colour} {headline(week)}".strip(),
        details=(
            *map(str.strip, model),
            *findings(week, estimates=health.forecast_basis != "early_outcomes"),
            f"Chain head: {head}",
        ),
        next_step="Keep this message. It lets anyone prove later that the evidence up to now is unchanged.",
        command=monitor.command("verify", f"--head {head}"),
        chart=_chart(week) if week.fields and not outbox.is_muted() else None,
    )
    outbox.notify(connection, monitor, f"digest:{day}:{result.revision}", day, alert)
    return alert


def _missed(monitor: Monitor, weeks: Sequence[Week]) -> Alert:
    return Alert(
        severity="info",
        title=f"{counted(len(weeks), 'missed week')}, checked now",
        summary="No weekly check had covered these decisions. They get no digest of their own.",
        details=tuple(map(_in_brief, weeks)),
        next_step="To see a week in full, give its last day.",
        command=monitor.command("drift", f"--date {weeks[-1].last_day}"),
    )


def headline(week: Week) -> str:
    figures = week.figures
    if not figures.decisions:
        days = f"from {week.first_day} to {week.last_day}"
        return f"No data: no live decisions were scored {days}, so nothing is known about drift."
    volume = f"{counted(figures.decisions, 'decision')} on {figures.days_with_data} of 7 days"
    if usual := figures.usual_decisions:
        volume += f" ({figures.decisions / usual - 1:+.0%} on a usual week's {usual:,.0f})"
    ended = " It no longer applies." * (figures.drift == "ALARM" and not week.alarm_in_force)
    return f"{volume}. {_DRIFT[figures.drift]}{ended}"


def findings(week: Week, estimates: bool = True) -> list[str]:
    """`estimates` rest on the scores alone, and would contradict a forecast that knows of arrears."""
    return [*_stability(week), *_data_quality(week), *_routes(week, estimates)]


def _in_brief(week: Week) -> str:
    figures = week.figures
    found = "too few to judge PSI" if figures.state == "too_few" else "no field moved"
    if week.moved:
        found = f"moved: {named(week.moved_names, 3)}"
    return (
        f"The week to {week.last_day}: {counted(figures.decisions, 'decision')}; "
        f"drift {figures.drift or 'not tested'}; {found}"
    )


def _stability(week: Week) -> list[str]:
    judged = [field for field in week.fields if field.status != "too_few"]
    if not judged:
        return ["PSI: too few decisions to judge, even with earlier weeks."] if week.fields else []
    since = min(field.first_date for field in judged)
    pooled = f", pooled from {since} because the week is small" if since < week.first_day else ""
    if not week.moved:
        return [f"PSI{pooled}: no field moved."]
    return [f"PSI{pooled}: {len(week.moved):,} moved.", *worst_few([f.movement for f in week.moved], 5)]


def _data_quality(week: Week) -> list[str]:
    notes = {
        "Missing values changed": [
            f"{field.label} {rough_percent(field.reference_missing_share)} → "
            f"{rough_percent(field.missing_share)}"
            for field in week.fields
            if field.missing_changed
        ],
        "Categories that the reference never held": [
            f"{field.label} in {field.unseen:,} of {field.decisions:,} decisions"
            for field in week.fields
            if field.unseen
        ],
        "Empty throughout the reference, so no PSI": [
            field.label for field in week.fields if field.status == "no_reference"
        ],
    }
    lines = [f"{heading}: {named(names)}." for heading, names in notes.items() if names]
    reasons = named([f"{rows:,} × {reason}" for reason, rows in week.quarantine.items()], _REASONS_SHOWN)
    return [*lines, f"Rows in quarantine: {week.figures.quarantined:,}{f' ({reasons})' if reasons else ''}."]


def _routes(week: Week, estimates: bool) -> list[str]:
    figures, lines = week.figures, []
    if figures.review_share is not None and figures.block_share is not None:
        usual = figures.usual_person_share
        lines.append(
            f"Sent to a person: {rough_percent(figures.review_share + figures.block_share)} "
            f"(REVIEW {rough_percent(figures.review_share)}, BLOCK {rough_percent(figures.block_share)})"
            + ("." if usual is None else f", against {rough_percent(usual)} in earlier weeks.")
        )
    if estimates and figures.estimated_default_rate is not None:
        doubt = "" if figures.drift != "ALARM" else " Under ALARM they may be far off."
        low, high = figures.estimated_default_rate_low, figures.estimated_default_rate_high
        lines.append(
            "Estimates ahead of outcomes, over all applicants: "
            f"default rate {percent(figures.estimated_default_rate)} "
            f"(brackets {percent(low)} to {percent(high)}), "
            f"coverage {percent(figures.estimated_coverage)}.{doubt}"
        )
    return lines


def _chart(week: Week) -> bytes:
    shown = [field for field in week.fields if field.psi is not None][:_CHARTED]
    psi = [
        Series("Moved", [Point(f.label, f.psi if f.moved else None) for f in shown], "stack", "orange"),
        Series("Stable", [Point(f.label, None if f.moved else f.psi) for f in shown], "stack"),
        Series("Limit", [Point(f.label, f.finding_line) for f in shown], "dots", "ink"),
    ]
    routes = route_stacks(week.routes)
    charts = [Chart("PSI, highest first", psi, x_unit="text"), Chart("Decisions by route", routes, "count")]
    return to_png([charts if shown else charts[1:]])
