"""What the last outcome check found: whether outcomes arrive, and whether the guarantee held, for whom."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from functools import cached_property
from operator import attrgetter

import sqlalchemy as sa

from reliax import formatting
from reliax.charts import Chart, Point, Series, lines
from reliax.evidence.tables import batches
from reliax.feeds.tables import expectation_results
from reliax.governance.state import OUTCOME_BREACH
from reliax.methods.intervals import wilson_interval
from reliax.outcomes import tables
from reliax.reports.document import (
    Badge,
    Block,
    Cell,
    Download,
    Number,
    ReportSection,
    Table,
    Tile,
    Tone,
    split_small,
)
from reliax.reports.history import flags
from reliax.reports.queries import Facts, Row, Rows

_VERDICTS = {
    "breach": Badge("bad", "Breach"),
    "warning": Badge("caution", "Warning"),
    "overdue": Badge("caution", "Overdue"),
    "incomplete": Badge("unknown", "Incomplete"),
    "held": Badge("good", "Held"),
    "cleared": Badge("unknown", "Breach cleared"),
    "no_reference": Badge("unknown", "No reference"),
    "no_claim": Badge("unknown", "Nothing claimed"),
    "not_due": Badge("unknown", "Not due yet"),
}
_MOST_MISSED = 0.5
_UNCHECKED = Badge("caution", "Not checked since")
_KINDS = {"all": "All", "class": "Outcome", "zone": "Zone", "segment": "Segment"}
_GROUPS_OF_A_KIND, _FINDINGS_SHOWN = 12, 8


class OutcomeCheck:
    def __init__(self, facts: Facts) -> None:
        self.facts, self.policy = facts, facts.monitor.policy
        self.day = facts.status.last_outcome_check if facts.monitor.outcomes else None
        self.checks = facts.checked_on(tables.outcome_checks, self.day)
        self.claims = facts.checked_on(tables.outcome_claims, self.day)
        self.findings = [claim for claim in self.claims if claim.began and claim.bundle_id in facts.active]
        self.findings.sort(key=lambda claim: (claim.binding, claim.evidence), reverse=True)
        self.booked = ", booked loans" * any(check.population == "booked loans" for check in self.checks)
        self.no_data = (
            "Outcomes have not been checked yet."
            if facts.monitor.outcomes
            else "This monitor has no outcomes feed."
        )

    @cached_property
    def scopes(self) -> list[Rows]:
        """The groups of each horizon, bundle and policy: longest horizon first, then worst, then newest."""
        found = defaultdict(list)
        for row in self.facts.checked_on(tables.outcome_groups, self.day):
            found[_scope(row)].append(row)
        gravity = {_scope(claim): rank for rank, claim in enumerate(reversed(self.findings), start=1)}
        age = {
            entry.subject: entry.sequence
            for _, entry in self.facts.log
            if entry.action in ("promote", "policy")
        }
        order = sorted(found, key=lambda s: (s[0], gravity.get(s, 0), age.get(s[1], 0), age.get(s[2], 0)))
        return [found[scope] for scope in reversed(order) if any(row.arrived for row in found[scope])]

    def coverage_tile(self) -> Tile:
        """A replaced bundle's coverage says nothing of the guarantee that is in force now."""
        if not self.checks:
            return Tile("coverage", "Coverage", "No data", self.no_data, "unknown")
        check = self.checks[-1]
        row, verdict, days = self._judged(check), self._verdict(check.verdict), check.horizon_days
        if check.verdict == "no_claim":
            return Tile("coverage", "Coverage", "None", "The decisions that are due had no set.", "unknown")
        if row is None or row.bundle_id not in self.facts.active:
            note = f"The active bundle's decisions have no {days}-day outcomes yet."
            return Tile("coverage", "Coverage", "Not yet", note, "unknown")
        note = (
            f"{verdict.text} at {days} days, on "
            f"{row.arrived:,} {row.population.removeprefix('all ')}. "
            f"The target is {formatting.exact_percent(row.target)} over many decisions."
        )
        tone = "unknown" if self.facts.status.outcome_check_late and verdict.tone == "good" else verdict.tone
        return Tile("coverage", "Coverage", Number(row.coverage, "percent"), note, tone)

    def defaulters_tile(self) -> Iterator[Tile]:
        """Where defaults are rare, the headline can be met while every defaulter is missed."""
        row = self._judged(self.checks[-1], "class", "default") if self.checks else None
        if row and row.coverage is not None and row.bundle_id in self.facts.active:
            promise = (
                "The target holds for them too."
                if self.policy.per_class
                else "Nothing is promised for them alone."
            )
            note = f"Of {formatting.counted(row.arrived, 'default')}. {promise}"
            tone: Tone | None = "caution" if row.coverage < _MOST_MISSED else None
            yield Tile("coverage", "Among defaulters", Number(row.coverage, "percent"), note, tone)

    def arrival_tile(self) -> Tile:
        title, checked = "Outcomes arrived", formatting.day(self.day)
        if not self.checks:
            return Tile("arrival", title, "No data", self.no_data, "unknown")
        if self.facts.status.outcome_check_late:
            return Tile("arrival", title, "Not known", f"Outcomes were last checked on {checked}.", "caution")
        if not (due := sum(check.due for check in self.checks)):
            note = f"No decision was {self.checks[0].horizon_days} days old on {checked}."
            return Tile("arrival", title, "Not due yet", note, "unknown")
        share = Number(sum(check.arrived for check in self.checks) / due, "percent")
        days = max(check.days_late or 0 for check in self.checks)
        oldest = f" The oldest are {formatting.counted(days, 'day')} late." * bool(days)
        if late := [str(check.horizon_days) for check in self.checks if check.overdue_cohorts]:
            note = f"Some are overdue at {', '.join(late)} days, as of {checked}.{oldest}"
            return Tile("arrival", title, share, note, "caution")
        return Tile("arrival", title, share, f"Of those due by {checked}. None is overdue.", "good")

    def arrival_section(self) -> ReportSection:
        blocks = [
            *self._rows_read(),
            *self._expectations(),
            *(self._arrival() if self.checks else [self.no_data]),
        ]
        return ReportSection("arrival", "Data quality and outcome arrival", blocks)

    def coverage_section(self) -> ReportSection:
        blocks = (
            list(self._coverage()) if self.checks else [f"{self.no_data} So nothing is known of coverage."]
        )
        return ReportSection("coverage", f"The guarantee{self.booked}", blocks)

    def group_blocks(self) -> Iterator[Block]:
        if not self.scopes:
            return
        promised = "the whole book" + (
            f" and each group by {self.policy.per_group}" if self.policy.per_group else ""
        )
        classes = "for defaulters and repayers alike" if self.policy.per_class else "not for defaulters alone"
        yield (
            f"Coverage over the last year of due decisions. Its target is promised for {promised}, "
            f"{classes}. "
            "A thin group has too few rows to judge."
        )
        for place, rows in enumerate(self.scopes):
            if self.facts.live or rows[0].horizon_days == self.scopes[0][0].horizon_days:
                yield self._group_table(rows, folded=place > 0)
        names = [name for name in tables.outcome_groups.c.keys() if name != "monitor"]  # noqa: SIM118
        shown = [row for rows in self.scopes for groups, _ in self._by_kind(rows).values() for row in groups]
        yield Download.of("coverage", "Every group", names, shown)

    def _rows_read(self) -> Iterator[Block]:
        facts, counts = self.facts, ("rows_read", "stored", "quarantined", "already_stored")
        query = sa.select(*(sa.cast(sa.func.sum(batches.c[name]), sa.BigInteger) for name in counts))
        sums = facts.read(
            query.where(*facts.current_batches(), batches.c.run_date.between(facts.first, facts.last))
        )
        if sums[0][0]:
            yield Table(
                f"Decisions read in the runs for {formatting.span(facts.first, facts.last)}",
                {"Rows": "count", "Scored": "count", "Quarantined": "count", "Sent before": "count"},
                sums,
            )

    def _expectations(self) -> Iterator[Table]:
        """The lender's own data checks, those that failed most first."""
        facts, results = self.facts, expectation_results.c
        key = results.description, results.on_failure
        failed = sa.func.count().filter(~results.success)
        query = sa.select(
            *key, sa.func.count(), failed, sa.cast(sa.func.sum(results.unexpected_count), sa.BigInteger)
        )
        query = query.where(
            results.monitor == facts.name, results.run_date.between(facts.first, facts.last_drawn)
        )
        query = query.where(results.batch.is_(None) | results.batch.not_in(facts.state.voided))
        if facts.cutoff and facts.cutoff.time:
            query = query.where(results.checked_at < facts.cutoff.time)
        rows = [
            (*row, Badge("caution", "Failed") if row[3] else Badge("good", "Passed"))
            for row in facts.read(query.group_by(*key).order_by(failed.desc(), *key))
        ]
        if rows:
            yield Table(
                "Your own data checks, in those runs",
                {"Expectation": "text", "On failure": "text", "Runs": "count", "Failed": "count"}
                | {"Rows at fault": "count", "Finding": "text"},
                rows,
            )

    def _arrival(self) -> Iterator[Block]:
        def finding(check: Row) -> Badge:
            if check.overdue_cohorts:
                return Badge("caution", "Overdue")
            if self.facts.status.outcome_check_late:
                return _UNCHECKED
            return Badge("good", "None overdue") if check.due else Badge("unknown", "Not due yet")

        counts = {
            "Due": "due",
            "Arrived": "arrived",
            "Overdue": "overdue_outcomes",
            "Oldest, days late": "days_late",
            "Left in arrears": "left_in_arrears",
            "Not taken up": "not_taken_up",
        }
        yield Table(
            f"Arrival of outcomes{self.booked}, as of {formatting.day(self.day)}",
            {"Horizon": "text", **dict.fromkeys(counts, "count"), "Finding": "text"},
            [(f"{c.horizon_days} days", *attrgetter(*counts.values())(c), finding(c)) for c in self.checks],
            "A missing outcome is unknown, never repaid. A day's outcomes are overdue if under "
            f"{formatting.exact_percent(self.policy.completeness)} have come when their grace period ends.",
        )
        series = lines(
            (f"{days} days", [Point(end, n["arrived"] / n["due"]) for end, n in weeks.items()])
            for days, weeks in reversed(self._weeks.items())
        )
        yield Chart("Share of due outcomes that have arrived, by week of decision", series, "percent")

    def _coverage(self) -> Iterator[Block]:
        horizon = self.checks[-1].horizon_days
        lede = (
            "Coverage is the share of decisions whose set held the true outcome. The target describes many "
            f"decisions at {horizon} days, reviewed ones included. Earlier horizons are early warnings."
        )
        safer = " Booked loans are safer than applicants, so they are compared with like calibration rows."
        yield lede + safer * bool(self.booked)
        points = [
            Point(end, n["covered"] / n["with_set"], *wilson_interval(n["covered"], n["with_set"]))
            for end, n in self._weeks.get(horizon, {}).items()
            if n["with_set"]
        ]
        yield Chart(
            f"Coverage at {horizon} days, by week of decision",
            [Series("Coverage", points)],
            "percent",
            levels={f"Target {formatting.exact_percent(self.policy.coverage)}": self.policy.coverage},
            flags=[flag for flag in flags(self.facts) if points and flag[0] <= points[-1].x],
            from_zero=False,
        )
        yield Table(
            f"By horizon, as of {formatting.day(self.day)}",
            {"Horizon": "text", "Scored by": "text", "Outcomes": "count", "Default rate": "percent"}
            | dict.fromkeys(("Coverage", "Low", "High", "Defaulters"), "percent")
            | {"Verdict": "text"},
            [self._horizon(check) for check in self.checks],
            "Low and high bound the exact 95% interval. "
            "The last figure is the coverage among defaulters alone.",
        )
        if self.findings:
            yield Table(
                "What outcomes have proved against the active bundle",
                {"Measure": "text", "Group": "text", "Days": "count", "Found": "percent", "Limit": "percent"}
                | {"Since": "day", "Verdict": "text"},
                [self._finding(claim) for claim in self.findings[:_FINDINGS_SHOWN]],
                "The others are in the table outcome_claims." * (len(self.findings) > _FINDINGS_SHOWN),
            )

    @cached_property
    def _weeks(self) -> dict[int, dict[date, Counter[str]]]:
        """Counts by horizon and Sunday. Each check recounts them, so only the dashboard draws them."""
        if not self.facts.live:
            return {}
        query = tables.outcome_cohorts.select().filter_by(monitor=self.facts.name)
        cohorts = self.facts.read(query.order_by(tables.outcome_cohorts.c.decision_date))
        horizons = sorted({cohort.horizon_days for cohort in cohorts})
        weeks: dict[int, dict[date, Counter[str]]] = {days: defaultdict(Counter) for days in horizons}
        for cohort in filter(lambda cohort: cohort.due, cohorts):
            end = cohort.decision_date + timedelta(6 - cohort.decision_date.weekday())
            counts = {name: getattr(cohort, name) for name in ("due", "arrived", "with_set", "covered")}
            weeks[cohort.horizon_days][end].update(counts)
        return weeks

    def _horizon(self, check: Row) -> list[Cell]:
        figures: list[Cell] = [None] * 7
        if row := self._judged(check):
            whose, bad = formatting.sentence(self._whose(row))[:-1], self._judged(check, "class", "default")
            figures = [whose, row.arrived, row.default_rate, *_coverage(row), bad.coverage if bad else None]
        return [f"{check.horizon_days} days", *figures, self._verdict(check.verdict)]

    def _finding(self, claim: Row) -> list[Cell]:
        group = f"{claim.kind.removeprefix('audit:')} {claim.group_name}".strip()
        if claim.decisions < self.facts.smallest_group:
            group = "a small group"
        figures = [claim.horizon_days, claim.rate, claim.rate_limit, claim.began]
        return [claim.measure.replace("_", " ").capitalize(), group, *figures, self._verdict(claim.verdict)]

    def _group_table(self, rows: Rows, folded: bool) -> Table:
        """A kind with many groups shows those with a finding, then those most surely low."""
        findings = {
            (claim.kind, claim.group_name): self._verdict(claim.verdict)
            for claim in self.claims
            if _scope(claim) == _scope(rows[0])
            and claim.measure == "miss_rate"
            and claim.verdict != "not_disproved"
        }
        cells: list[list[Cell]] = []
        note = ""
        for kind, (groups, pooled) in self._by_kind(rows).items():
            title = _KINDS.get(kind, kind.removeprefix("audit:"))
            groups.sort(key=lambda row: ((row.kind, row.group_name) not in findings, row.coverage_high or 1))
            for row in sorted(groups[:_GROUPS_OF_A_KIND], key=lambda row: row.group_name):
                finding = findings.get((kind, row.group_name), Badge("unknown", "Thin") if row.thin else None)
                name = row.group_name or "(blank)" * (kind != "all")
                cells.append([title, name, row.arrived, *_coverage(row), row.arrived_review_share, finding])
                if kind == "all" and row.automatic:
                    wrong = formatting.percent(row.automatic_error_rate)
                    note = f"Of the {row.automatic:,} that were routed ALLOW, {wrong} had the wrong answer."
            rest = {"more, in the download": groups[_GROUPS_OF_A_KIND:], "suppressed": pooled}
            for what, others in rest.items():
                if others:
                    cells.append([title, f"({len(others)} {what})", sum(row.arrived for row in others)])
        return Table(
            f"Coverage at {rows[0].horizon_days} days: {rows[0].population} of {self._whose(rows[0])}",
            {"By": "text", "Group": "text", "Outcomes": "count", "Coverage": "percent", "Low": "percent"}
            | {"High": "percent", "Routed to a person": "percent", "Finding": "text"},
            cells,
            note,
            folded,
        )

    def _by_kind(self, rows: Rows) -> dict[str, tuple[list[Row], list[Row]]]:
        """Each kind's groups to show, and those to suppress. Outcomes and zones are no traits of a person."""
        kinds = [*_KINDS, *sorted({row.kind for row in rows} - _KINDS.keys())]
        found = {}
        for kind in kinds:
            least = 0 if kind in ("all", "class", "zone") else self.facts.smallest_group
            groups = [row for row in rows if row.kind == kind]
            found[kind] = split_small(groups, lambda row: row.arrived or row.decisions, least)
        if (segment := self.facts.segment) is not None:
            shown, _ = found["segment"]
            return {"segment": ([row for row in shown if (row.group_name or "(blank)") == segment], [])}
        return found

    def _judged(self, check: Row, kind: str = "all", name: str = "") -> Row | None:
        """A check adds up every bundle, but its verdict is on the one that comes first in `scopes`."""
        rows = next((rows for rows in self.scopes if rows[0].horizon_days == check.horizon_days), ())
        return next((row for row in rows if (row.kind, row.group_name) == (kind, name)), None)

    def _verdict(self, verdict: str) -> Badge:
        """A person may have cleared a breach since the check found it."""
        if verdict == "not_due" and self.facts.status.outcome_check_late:
            return _UNCHECKED
        suspended = any(OUTCOME_BREACH in causes for causes in self.facts.state.suspensions.values())
        return _VERDICTS["cleared" if verdict == "breach" and not suspended else verdict]

    def _whose(self, row: Row) -> str:
        bundle = f"bundle {row.bundle_id} ({'active' if row.bundle_id in self.facts.active else 'replaced'})"
        return bundle + f", under policy {row.policy_id}" * (row.policy_id != self.facts.status.policy)


def _scope(row: Row) -> tuple[int, str, str]:
    return row.horizon_days, row.bundle_id, row.policy_id


def _coverage(row: Row) -> tuple[float | None, ...]:
    return row.coverage, row.coverage_low, row.coverage_high
