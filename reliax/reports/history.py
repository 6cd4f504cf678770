"""Where the decisions went, and what was raised, decided and changed on the way."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta

from reliax import formatting
from reliax.charts import Chart, Point, Series
from reliax.evidence.wording import REASONS
from reliax.governance import events
from reliax.governance.audit_log import Entry
from reliax.governance.registry import describe_bundle
from reliax.governance.state import COVERAGE_LOSS, DRIFT_ALARM, MODEL_FAILURE, OUTCOME_BREACH
from reliax.reports.document import Badge, Block, Detail, Download, Number, ReportSection, Table, Tile, Tone
from reliax.reports.queries import Facts, Row, Rows
from reliax.review.overrides import count_overrides

_ROUTES = {"ALLOW": "blue", "REVIEW": "pale", "BLOCK": "red"}
_MOST_DAILY_BARS, _EVENTS_UNFOLDED = 130, 10
_SEVERITIES: dict[str, Tone] = {"critical": "bad", "warning": "caution", "info": "unknown"}
_SUSPENSIONS = {
    DRIFT_ALARM: ("Drift ALARM", "The drift test suspended the guarantee of bundle {}."),
    COVERAGE_LOSS: (
        "Coverage lost",
        "The scores cost coverage, so bundle {} stopped claiming the guarantee.",
    ),
    OUTCOME_BREACH: ("Breach", "Outcomes proved a breach of the guarantee of bundle {}."),
    MODEL_FAILURE: ("Model failed", "The model lost half of its Gini, which suspended bundle {}."),
}


def review_tile(facts: Facts) -> Tile:
    title = "Routed to a person" if facts.status.mode == "gate" else "Would go to a person"
    decisions = sum(row.decisions for row in facts.counted_routes)
    days = formatting.span(facts.first, facts.last)
    if not decisions:
        return Tile("routes", title, "No data", f"No decisions from {days}.", "unknown")
    referred = sum(row.decisions for row in facts.counted_routes if row.route != "ALLOW")
    note = f"Of {formatting.counted(decisions, 'decision')} from {days}."
    return Tile("routes", title, Number(referred / decisions, "percent"), note)


def routes_section(facts: Facts) -> ReportSection:
    totals = facts.routes(facts.first_drawn, facts.last_drawn)
    blocks = list(_routes(facts, totals)) if totals else ["No decision has been scored."]
    return ReportSection("routes", "Routes over time", blocks)


def _routes(facts: Facts, totals: Rows) -> Iterator[Block]:
    last = totals[-1].day
    days, step = (1, "day") if (last - totals[0].day).days < _MOST_DAILY_BARS else (7, "week")
    bars: dict[date, Counter[str]] = defaultdict(Counter)
    for total in totals:
        bars[total.day + timedelta((last - total.day).days % days)][total.route] += total.decisions
    yield (
        f"{formatting.counted(sum(total.decisions for total in totals), 'decision')}, by {step}. "
        "On ALLOW the answer may be acted on. "
        "On REVIEW a person decides and sees it, and on BLOCK decides without it."
    )
    yield Chart(f"Decisions a {step}", route_stacks(bars), "count", flags=flags(facts))

    reasons: Counter[tuple[str, str]] = Counter()
    for total in facts.counted_routes:
        reasons[total.route, total.reason] += total.decisions
    rows = [
        (route, formatting.sentence(REASONS[reason]), count, count / reasons.total())
        for (route, reason), count in sorted(
            reasons.most_common(), key=lambda pair: [*_ROUTES].index(pair[0][0])
        )
    ]
    span = formatting.span(facts.first, facts.last)
    if rows:
        yield Table(span, {"Route": "text", "Why": "text", "Decisions": "count", "Share": "percent"}, rows)
    # A review can be revised, so its counts cannot be fixed at a date.
    if not facts.as_of and (
        found := count_overrides(facts.connection, facts.name, "route", facts.first, facts.last)
    ):
        yield Table(
            f"What reviewers made of the decisions of {span}",
            {"Route": "text", "Reviewed": "count", "Approved": "count"}
            | {"Against the model's answer": "percent", "Against the lender's decision": "percent"},
            [(row.group, row.reviewed, row.approved, row.model_rate, row.lender_rate) for row in found],
        )
    yield Download.of("routes", "Routes by day", totals[0]._fields, totals)


def route_stacks(days: Mapping[date, Mapping[str, int]]) -> list[Series]:
    return [
        Series(route, [Point(day, counts[route]) for day, counts in days.items()], "stack", colour)
        for route, colour in _ROUTES.items()
    ]


def bundles_section(facts: Facts) -> ReportSection:
    day_of, refusal = facts.monitor.day_of, facts.refusal
    bundles = [describe_bundle(facts.connection, facts.name, name) for name in facts.active]
    active = Table(
        "",
        {"Active bundle": "text", "Model version": "text", "Fitted from": "day", "Until": "day"}
        | {"Applicants": "count", "With outcomes": "count", "Default rate": "percent", "AUC": "fine"},
        [
            (
                *(row.bundle_id, row.model_version, day_of(row.period_start), day_of(row.period_end)),
                *(row.reference_rows, row.labelled_rows, *map(row.summary.get, ("default_rate", "auc"))),
            )
            for row in bundles
        ],
    )
    blocks: list[Block] = [active if bundles else "No bundle has been fitted."]
    if pending := facts.state.pending:
        blocks.append(f"Candidate {pending.subject} is promoted only if a named person approves it.")
        blocks += [f"Caution: {caution}" for caution in pending.event.cautions]
        blocks += _candidate(pending.event.comparison, pending.event.gates)
    elif refusal:
        day, why = formatting.day(refusal.last_date), formatting.sentence(refusal.message)
        blocks.append(f"No candidate is waiting. The last attempt at one, on {day}, was refused. {why}")
        comparison = [events.SideBySide(**row) for row in refusal.comparison]
        blocks += (
            _candidate(comparison, [events.Gate(**gate) for gate in refusal.gates]) if comparison else []
        )
    return ReportSection("bundles", "A candidate waits for approval" if pending else "Bundles", blocks)


def _candidate(comparison: Sequence[events.SideBySide], gates: Sequence[events.Gate]) -> list[Table]:
    sides = [(row.label, row.incumbent, row.candidate) for row in comparison]
    passed, failed = Badge("good", "Passed"), Badge("bad", "Failed")
    findings = [(passed if gate.passed else failed, formatting.sentence(gate.words)) for gate in gates]
    return [
        Table("Side by side", {"": "text", "Incumbent": "text", "Candidate": "text"}, sides),
        Table("Gates", {"Gate": "text", "Finding": "text"}, findings),
    ]


def events_section(facts: Facts) -> ReportSection:
    began = next((day for day, _ in facts.log if day), facts.day)
    rows = [
        (name, day, text, entry.reason, entry.actor, facts.monitor.day_of(entry.recorded_at))
        for day, name, text, entry in _events(facts)
        if not facts.period or (day or began) >= facts.first - timedelta(1)
    ]
    recent = len(rows) if facts.period else _EVENTS_UNFOLDED
    blocks: list[Block] = [
        Table(
            title,
            {"Event": "text", "After the data of": "day", "What happened": "text", "Why": "text"}
            | {"Decided by": "text", "Recorded": "day"},
            shown,
            folded=bool(title),
        )
        for title, shown in (("", rows[:recent]), ("Earlier", rows[recent:]))
        if shown
    ]
    alerts = [(alert.alert_date, _level(alert), _alert(alert, facts.live)) for alert in facts.alerts]
    waiting = facts.status.pending_alerts if facts.live else 0
    note = f"Not yet delivered: {formatting.counted(waiting, 'alert')}." if waiting else ""
    table = Table("Alerts, newest first", {"Day": "day", "Level": "text", "Alert": "text"}, alerts, note)
    return ReportSection(
        "events", "Alarms, waivers and approvals", [*blocks, table if alerts else "No alert was raised."]
    )


def flags(facts: Facts) -> list[tuple[date, str, str]]:
    """The events to mark on a chart. A candidate that never took effect explains nothing there."""
    return [
        (day, name, "red" if isinstance(entry.event, events.Suspend) else "ink")
        for day, name, _, entry in _events(facts)
        if day and day <= facts.last_drawn and not isinstance(entry.event, events.Reject | events.Lapse)
    ]


def _events(facts: Facts) -> Iterator[tuple[date | None, str, str, Entry]]:
    """Newest first."""
    for day, entry in reversed(facts.log):
        subject = entry.subject
        match entry.event:
            case events.Suspend(cause=cause, date=found, segments=segments):
                name, text = _SUSPENSIONS[cause]
                only = f" Only for {formatting.named(segments)}." * bool(segments)
                yield min(found, facts.day), name, text.format(subject) + only, entry
            case events.Clear():
                yield day, "Cleared", f"The suspension of bundle {subject} was cleared.", entry
            case events.Promote():
                yield day, "New bundle", f"Bundle {subject} became active.", entry
            case events.Reject():
                yield day, "Rejected", f"Candidate {subject} was rejected.", entry
            case events.Lapse():
                yield day, "Lapsed", f"Nobody answered for candidate {subject} in time.", entry
            case events.Rollback():
                yield day, "Rollback", f"Bundle {subject} was rolled back.", entry
            case events.Waive(until=until):
                yield day, "Waiver", f"The guarantee was waived until {formatting.day(until)}.", entry
            case events.Void():
                yield day, "Voided", f"Batch {subject} was voided.", entry
            case _ if entry.action == "acknowledge":
                yield day, "Acknowledged", f"The movement in {subject} was acknowledged.", entry
            case events.PolicyStored() if day:
                yield day, "New policy", f"The policy changed to {subject}.", entry


def _level(alert: Row) -> Badge:
    if alert.kind == "recovered":
        return Badge("good", "Resolved")
    when = ", open" if alert.open else ", past" if alert.kind == "raised" else ""
    return Badge(_SEVERITIES[alert.severity], alert.severity.capitalize() + when)


def _alert(alert: Row, live: bool) -> Detail:
    body = alert.body
    lines = [body["summary"], *body["details"], body["effect"]]
    if alert.open and live:
        lines.append(" ".join(filter(None, (body["next_step"], body["command"]))))
        lines += [f"{option['when']} {option['command']}" for option in body.get("options", ())]
    return Detail(alert.title, list(filter(None, lines)))
