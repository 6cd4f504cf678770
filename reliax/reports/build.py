"""Puts the sections together. The dashboard and the committee pack share them, and their order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from reliax import formatting
from reliax.audit.destinations import is_remote, opened_store, shown
from reliax.config import Monitor
from reliax.dates import check_days
from reliax.errors import ReliaxError, writing_to
from reliax.health.messages import thresholds_in_words
from reliax.methods.metrics import METRICS
from reliax.reports import history, periods
from reliax.reports.document import (
    Badge,
    Block,
    Cell,
    Chapter,
    Detail,
    Link,
    Report,
    ReportSection,
    Table,
    worst_first,
)
from reliax.reports.html import to_html
from reliax.reports.model import ModelFindings
from reliax.reports.outcomes import OutcomeCheck
from reliax.reports.queries import Facts, Selection
from reliax.reports.stability import FieldStability, drift_section
from reliax.reports.summary import Summary
from reliax.reports.vintages import estimates_section, vintage_section
from reliax.warehouse.database import reading

_SUFFIXES = (".html", ".htm", ".xlsx", ".pdf")
_NOW = Selection()
_ORDER = "Those that need attention come first."


def write_report(monitor: Monitor, out: Path, as_of: date | None = None) -> None:
    check_format(str(out))
    save_report(build_report([monitor], Selection(as_of=as_of)), str(out))


def check_format(address: str) -> None:
    # Also keeps a slip of the shell's completion from overwriting the warehouse or the monitor file.
    if Path(address).suffix.lower() not in _SUFFIXES:
        raise ReliaxError(f"--out must end in .html, .xlsx or .pdf, unlike {shown(address)}")


def save_report(report: Report, address: str) -> None:
    """To a file, or to an object store."""
    content = to_bytes(report, Path(address).suffix.lower())
    if is_remote(address):
        with opened_store(address) as (store, path):
            store.pipe_file(path, content)
    else:
        with writing_to(Path(address)):
            Path(address).write_bytes(content)


def to_bytes(report: Report, suffix: str) -> bytes:
    if suffix == ".pdf":
        from reliax.reports.pdf import to_pdf

        return to_pdf(report)
    if suffix == ".xlsx":
        from reliax.reports.workbook import to_workbook

        return to_workbook(report)
    return to_html(report).encode()


def build_report(
    monitors: Sequence[Monitor], selection: Selection = _NOW, broken: Mapping[Path, str] | None = None
) -> Report:
    """With several monitors, the portfolio comes first, and then a chapter for each."""
    _check(selection)
    with reading() as connection:
        pages = _pages(connection, monitors, selection)
        chapters = [Chapter(page.facts.name, list(filter(None, page.sections()))) for page in pages]
        if len(pages) == 1 and not broken:
            report = pages[0].report(chapters)
        else:
            portfolio = _portfolio(pages, broken or {}, lambda name: f"#{name}.", selection.period)
            days = [page.facts.day for page in pages if page.facts.status.last_day]
            as_of = f"As of {formatting.day(max(days or [pages[0].facts.day]))}"
            report = Report("Monitors", [as_of, _ORDER], [portfolio, *chapters])
    if selection.period:
        title = f"{report.title}: committee pack for {periods.in_words(selection.period)}"
        return replace(report, title=title, unfolded=True)
    return report


def build_list(monitors: Sequence[Monitor], broken: Mapping[Path, str]) -> Report:
    """The portfolio alone, with a link to each monitor's page."""
    if not monitors:
        return Report("Monitors", [_ORDER], [_portfolio([], broken, quote)])
    with reading() as connection:
        return Report("Monitors", [_ORDER], [_portfolio(_pages(connection, monitors, _NOW), broken, quote)])


def _pages(connection: sa.Connection, monitors: Sequence[Monitor], selection: Selection) -> list["_Page"]:
    return sorted((_Page(Facts(connection, monitor, selection)) for monitor in monitors), key=_Page.urgency)


def _check(selection: Selection) -> None:
    if selection.as_of:
        check_days(selection.as_of)
    if selection.period:
        first, last = selection.period
        check_days(first)
        # The current quarter or year may be asked for before it is over.
        if last < first or last.year > date.today().year:
            check_days(first, last)
        if selection.as_of and selection.as_of < first:
            raise ReliaxError(f"--as-of {selection.as_of} is before the period, which begins on {first}")


class _Page:
    """One monitor's part of a report."""

    def __init__(self, facts: Facts) -> None:
        self.facts, self.summary, self.model = facts, Summary(facts), ModelFindings(facts)
        self.verdict, self.guarantee = self.model.headline(), self.summary.guarantee()

    def urgency(self) -> tuple[list[int], bool, str]:
        tones = worst_first(self.verdict.tone, self.guarantee.tone)
        return tones, not self.facts.status.open_alerts, self.facts.name

    def in_brief(self) -> list[Cell]:
        drift, alerts = self.summary.drift_tile(), list(self.facts.status.open_alerts.values())
        worrying = [
            headline for headline in (self.verdict, self.guarantee) if headline.tone in ("bad", "caution")
        ]
        said = formatting.named(alerts, 2) or ". ".join(["None", *(headline.title for headline in worrying)])
        return [
            Badge(self.verdict.tone, self.verdict.state),
            self.model.trend(),
            Badge(self.guarantee.tone, self.guarantee.state),
            Badge(drift.tone or "unknown", str(drift.value)),
            self.facts.status.last_day,
            Detail(said, [line for headline in worrying for line in headline.why]),
        ]

    def report(self, chapters: list[Chapter]) -> Report:
        facts, policy, now = self.facts, self.facts.monitor.policy, datetime.now(self.facts.monitor.timezone)
        written = f" · written {formatting.day(now.date())}, {now:%H:%M %Z}" * facts.live
        replay = ", the end of a replay" * (facts.live and facts.replayed)
        dateline = [
            f"As of {formatting.day(facts.day)}{replay}" if facts.status.last_day else "No day scored yet",
            f"{policy.mode.capitalize()} mode · {policy.rule} rule{written}",
        ]
        title = facts.name if facts.segment is None else f"{facts.name}, {facts.segment}"
        links = [Link(name, f"?segment={quote(name, safe='')}") for name in self.model.segments]
        segments = [Link("The whole book", "?"), *links] if links else []
        return Report(title, dateline, chapters, self.guarantee.state.lower(), segments)

    def sections(self) -> Iterator[ReportSection | None]:
        facts, model, book = self.facts, self.model, self.facts.segment is None
        stability, outcomes = FieldStability(facts), OutcomeCheck(facts)
        first: list[Block] = [self.verdict, *model.tiles()]
        if book:
            if facts.period:
                lines = [[line] for line in self.decisions() or ["Nothing."]]
                first += Table("What needs a decision", {"": "text"}, lines), model.changes(facts.period)
            first += (
                self.guarantee,
                outcomes.coverage_tile(),
                *outcomes.defaulters_tile(),
                self.summary.drift_tile(stability.suspects()),
            )
            first += history.review_tile(facts), outcomes.arrival_tile()
        else:
            first.append(f"The colour above is the whole model's. Every figure is for {facts.segment} alone.")
        yield ReportSection("summary", "Summary", first)
        bundles = history.bundles_section(facts) if book else None
        yield bundles if facts.state.pending else None
        fields = stability.blocks() if book else []
        yield ReportSection("fields", "Stability", [*fields, *model.blocks("stability")])
        yield drift_section(facts) if book else None
        yield model.discrimination_section()
        yield model.calibration_section()
        yield vintage_section(model)
        yield estimates_section(model) if book else None
        yield model.business_section()
        groups = [*model.group_blocks(), *outcomes.group_blocks()]
        yield ReportSection("groups", "Groups", groups or ["No group has figures yet."])
        if book and facts.period and facts.monitor.challenger:
            from reliax.reports.challenger import challenger_section

            yield challenger_section(facts)
        if book:
            yield outcomes.arrival_section()
            yield outcomes.coverage_section()
            yield history.routes_section(facts)
            yield None if facts.state.pending else bundles
            yield history.events_section(facts)
        yield self._method()

    def decisions(self) -> list[str]:
        """What only a committee or an approver can settle."""
        status, state, found = self.facts.status, self.facts.state, []
        if status.model in ("amber", "red"):
            choice = f"The model is {status.model}: adjust its scores, redevelop it, or accept the risk."
            found.append(" ".join([choice, *self.verdict.why[:1]]))
        if state.pending:
            found.append(f"Candidate bundle {state.pending.subject} waits for approval or rejection.")
        elif self.guarantee.tone == "bad":
            found.append("The guarantee is suspended: recalibrate, mend the feed, or waive it.")
        waivers = filter(None, (bundle.waived_until for bundle in status.bundles))
        found += [f"A waiver ends on {formatting.day(day)}: renew it, or let it end." for day in waivers]
        if not status.bundles:
            found.append("It has no bundle, so nothing is being checked: have it calibrated.")
        if self.summary.silence() or status.outcome_check_late:
            found.append("Monitoring has fallen behind, so these figures are old: have it restored.")
        return found

    def _method(self) -> ReportSection:
        facts, monitor = self.facts, self.facts.monitor
        head = facts.log[-1][1] if facts.log else None
        blocks: list[Block] = [
            "Scores are the model's own, and no route turns an applicant down. The coverage target is a rate "
            f"over many decisions, not a probability for any one case. Days are in {monitor.timezone.key}, "
            f"and voided batches are left out. The policy is {facts.status.policy}.",
            "A metric is amber or red only when it is past its threshold and chance cannot explain the "
            "change. With too little data it is unknown, never green. Intervals are at 95%, and the "
            "forecast's at 90%. The trailing year ends with the latest decisions that have such a figure.",
        ]
        if facts.smallest_group > 1:
            blocks.append(
                f"Groups of fewer than {facts.smallest_group} are suppressed, with the next smallest where a "
                "total would give them away."
            )
        if facts.period and not self.model.period:
            blocks.append(
                "The period is no whole month or quarter, "
                "so the metrics are given for each month that it touches."
            )
        if head:
            blocks += (
                "The head of the evidence's hash chain, for reliax verify --head:",
                f"{head.sequence}:{head.hash}",
            )
        if facts.period and not facts.as_of:
            blocks.append(
                f"For the same figures later, add --as-of {facts.day} to the command. That leaves out "
                "reviewers' answers, and anything that was decided after that day's runs."
            )
        columns = dict.fromkeys(("Metric", "Meaning", "Thresholds", "Sets the colour"), "text")
        rows = [
            (
                m.title,
                m.meaning,
                thresholds_in_words(monitor, m),
                "Yes" if self.model.sets_colour(m) else "No",
            )
            for m in METRICS
        ]
        blocks.append(Table("Metrics and thresholds", columns, rows, folded=True))
        return ReportSection("method", "Method", blocks)


def _portfolio(
    pages: Sequence[_Page],
    broken: Mapping[Path, str],
    address: Callable[[str], str],
    period: periods.Period | None = None,
) -> Chapter:
    rows: list[Sequence[Cell]] = [
        (file.name, Badge("bad", "Not running"), None, None, None, None, why) for file, why in broken.items()
    ]
    rows += [(Link(page.facts.name, address(page.facts.name)), *page.in_brief()) for page in pages]
    columns = dict.fromkeys(("Monitor", "Model", "Last 12 months", "Guarantee", "Drift"), "text")
    columns |= {"Last run": "day"}
    if period:
        tables = [Table("", columns, [row[:-1] for row in rows]), *_for_the_committee(pages, broken, period)]
    else:
        tables = [Table("", columns | {"Open alerts": "text"}, rows)]
    return Chapter("", [ReportSection("portfolio", "Portfolio", tables)])


def _for_the_committee(
    pages: Sequence[_Page], broken: Mapping[Path, str], period: periods.Period
) -> Iterator[Table]:
    decisions = [(file.name, f"It is not running. {why}") for file, why in broken.items()]
    decisions += [(page.facts.name, line) for page in pages for line in page.decisions()]
    columns = {"Monitor": "text", "Decision": "text"}
    yield Table("What needs a decision", columns, decisions or [("All", "Nothing.")])

    units = {"Colour": "text", "Gini": "decimal", "Actual to expected": "decimal", "Forecast": "percent"}
    columns = {f"{name} {when}": unit for name, unit in units.items() for when in ("then", "now")}
    rows: list[list[Cell]] = []
    for page in pages:
        colours, pairs = page.model.then_and_now(period)
        values = (figure.value if figure else None for pair in pairs.values() for figure in pair)
        rows.append([page.facts.name, *colours, *values])
    yield Table("What changed since the last period", {"Monitor": "text"} | columns, rows)
