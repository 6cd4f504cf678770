"""Whether applicants have changed: PSI of the score and each characteristic, and the drift test."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

import sqlalchemy as sa

from reliax import formatting
from reliax.charts import Chart, Point, Series, lines
from reliax.drift.queries import latest_investigation
from reliax.drift.tables import psi_checks, weekly_checks
from reliax.drift.week import MODERATE, MOVED
from reliax.formatting import Unit
from reliax.methods.drift import ALARM_LINE, WATCH_LINE
from reliax.reports.document import Badge, Block, Cell, Download, ReportSection, Table, Trend, split_small
from reliax.reports.history import flags
from reliax.reports.queries import Facts

_WEEKS_DRAWN, _WEEKS_IN_TREND = 104, 26
_FIELDS_DRAWN, _FIELDS_IN_BARS, _FIELDS_LISTED = 4, 12, 30
_RATINGS = {
    "stable": Badge("good", "Stable"),
    "moderate": Badge("caution", "Moderate"),
    "major": Badge("bad", "Major"),
    "too_few": Badge("unknown", "Too few"),
    "no_reference": Badge("unknown", "No reference"),
}
_EVIDENCE_RANGE = (0.01, 10_000)

Check = Any  # a row of `psi_checks`, or the `FieldCheck` that would be stored as one


class FieldStability:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.checks: Sequence[Check]
        self.day: date | None
        if facts.period:
            from reliax.drift.field_checks import check_span

            self.day, batch = facts.last, facts.cutoff.batch if facts.cutoff else None
            self.checks = check_span(
                facts.connection, facts.monitor, *facts.period, facts.state.voided, batch
            )
            self.when = formatting.span(*facts.period)
        else:
            weeks = facts.dated(psi_checks, "check_date").order_by(psi_checks.c.check_date.desc())
            self.day = facts.connection.scalar(weeks.limit(1))
            self.checks = facts.checked_on(psi_checks, self.day)
            self.when = f"the week to {formatting.day(self.day)}"
        names = [field["name"] for answer in _investigations(facts) for field in answer["fields"]]
        self.cause = f"Likeliest cause: {', '.join(names[:3])}." if names else ""
        self.fields = _worst_first(self.checks)
        self.moved = [
            check.field for check in sorted(self.fields, key=_movement, reverse=True) if _movement(check)
        ]

    def suspects(self) -> str:
        """The likeliest causes, as the alert gave them; or else, and dated, what the last check found."""
        moved = f"In {self.when}, most of all: {', '.join(self.moved[:3])}." if self.moved else ""
        return self.cause or moved

    def blocks(self) -> list[Block]:
        blocks = list(self._blocks(self.day)) if self.checks and self.day else []
        if self.cause:
            # The last weekly check may be older than the change, and would seem to deny it.
            seen = f"The drift test has seen applicants move. {self.cause}"
            return [f"{seen} The weekly check may be older than that.", *blocks]
        if self.facts.period:
            return blocks or ["The period has no live decisions."]
        return blocks or ["No week with decisions has been checked yet."]

    def _blocks(self, day: date) -> Iterator[Block]:
        yield self._lede(day)
        # A void rewrites the weeks that held it, so a pack draws none.
        weeks = defaultdict(list) if self.facts.period else self._history(day)
        peaks = {column: max(checks, key=_movement) for column, checks in weeks.items()}
        fields = sorted(
            self.fields, key=lambda c: (not c.is_score, -_movement(c), -_movement(peaks.get(_column(c), c)))
        )
        drawn = lines(
            (_name(check), [Point(week.check_date, week.psi) for week in weeks[_column(check)]])
            for check in fields[: 1 + _FIELDS_DRAWN]
        )
        yield Chart("PSI by week: the score, and the fields that moved most", drawn)
        if self.facts.period:
            bars = Series(
                "PSI", [Point(_name(check), check.psi) for check in fields[:_FIELDS_IN_BARS]], "bars"
            )
            yield Chart("PSI over the period", [bars], "fine", "Field", "text", {"Moderate": MODERATE})

        listed, others = fields[:_FIELDS_LISTED], fields[_FIELDS_LISTED:]
        yield self._table("", listed, weeks)
        if others:
            yield self._table(formatting.counted(len(others), "more field"), others, weeks)
        for check in listed:
            if self.facts.period and not (check.is_score or _movement(check)):
                continue
            yield self._bins(check, day)
            peak = peaks.get(_column(check))
            if peak and _movement(peak) and peak.check_date != day:
                key = {name: getattr(peak, name) for name in ("check_date", "bundle_id", "is_score", "field")}
                yield self._bins(
                    self.facts.read(self.facts.dated(psi_checks).filter_by(**key))[0], peak.check_date
                )
        yield self._every_bin()

    def _lede(self, day: date) -> str:
        judged = sum(check.status in (*MOVED, "stable") for check in self.fields)
        lede = f"There were too few decisions to judge in {self.when}."
        if judged:
            lede = (
                f"{len(self.moved) or 'None'} of {formatting.counted(judged, 'field')}, counting the score, "
                f"differed from the reference in {self.when}."
            )
        weeks = self.facts.dated(weekly_checks, "check_date").order_by(weekly_checks.c.check_date.desc())
        if not self.facts.period and (last := self.facts.connection.scalar(weeks.limit(1))) > day:
            lede += f" There was no data for the week to {formatting.day(last)}."
        return (
            f"{lede} A population stability index (PSI) of 0.10 is moderate and 0.25 major, "
            "unless chance could explain it."
        )

    def _history(self, day: date) -> dict[tuple[bool, str], list[Check]]:
        """Only the score and the fields that ever moved most, so that 400 fields cost little more than 30."""
        stored, since = psi_checks.c, day - timedelta(weeks=_WEEKS_DRAWN - 1)
        moved = self.facts.dated(psi_checks, "field").where(
            stored.check_date >= since, stored.status.in_(MOVED)
        )
        moved = moved.group_by(stored.field).order_by(sa.func.max(stored.psi).desc(), stored.field)
        names = {check.field for check in self.fields[:_FIELDS_LISTED]}
        names.update(self.facts.connection.scalars(moved.limit(_FIELDS_LISTED)))
        query = self.facts.dated(psi_checks, "check_date", "field", "is_score", "bundle_id", "psi", "status")
        rows = self.facts.read(query.where(stored.check_date.between(since, day), stored.field.in_(names)))
        worst = {(_column(row), row.check_date): row for row in sorted(rows, key=_gravity)}
        weeks = defaultdict(list)
        for column, week in sorted(worst):
            weeks[column].append(worst[column, week])
        return weeks

    def _table(
        self, title: str, checks: Sequence[Check], weeks: dict[tuple[bool, str], list[Check]]
    ) -> Table:
        def trend(check: Check) -> Trend:
            steps = [
                (week.check_date, _RATINGS[week.status]) for week in weeks[_column(check)][-_WEEKS_IN_TREND:]
            ]
            return Trend([Badge(rating.tone, f"{day}: {rating.text}") for day, rating in steps])

        columns: dict[str, tuple[Unit, list[Cell]]] = {
            "Field": ("text", [_name(check) for check in checks]),
            "PSI": ("decimal", [check.psi for check in checks]),
            "Chance could give": ("decimal", [check.noise_limit for check in checks]),
            "Effect in points": ("decimal", [check.points for check in checks]),
            "Finding": ("text", [_RATINGS[check.status] for check in checks]),
            "Recent weeks": ("text", [None if self.facts.period else trend(check) for check in checks]),
            "Missing before": ("percent", [check.reference_missing_share for check in checks]),
            "Missing now": ("percent", [check.missing_share for check in checks]),
        }
        filled = {
            name: pair for name, pair in columns.items() if name == "PSI" or pair[1].count(None) < len(checks)
        }
        rows = list(zip(*(cells for _, cells in filled.values()), strict=True))
        return Table(title, {name: unit for name, (unit, _) in filled.items()}, rows, folded=bool(title))

    def _bins(self, check: Check, last: date) -> Table:
        before, now = sum(check.bins["reference"]), sum(check.bins["counts"])
        return Table(
            f"Bins of {_name(check)}, {formatting.span(check.first_date, last)}",
            {"Bin": "text", "Before": "percent", "Now": "percent", "PSI": "fine"},
            [(label, was / before, count / now, term) for label, was, count, term in self._shown_bins(check)],
            f"{formatting.counted(check.decisions, 'decision')} against bundle {check.bundle_id}. "
            f"Chance alone could give a PSI of {formatting.decimal(check.noise_limit)}.",
            folded=True,
        )

    def _shown_bins(self, check: Check) -> list[tuple[str, int, int, float]]:
        columns = (check.bins[name] for name in ("labels", "reference", "counts", "psi"))
        bins = [each for each in zip(*columns, strict=True) if each[1] or each[2]]
        # A range of a number is a tenth of the reference, so it singles nobody out. A rare category can.
        least = 0 if check.bins.get("edges") else self.facts.smallest_group
        shown, pooled = split_small(bins, lambda each: each[2] or each[1], least)
        if pooled:
            _, before, now, terms = zip(*pooled, strict=True)
            shown.append(
                (f"({formatting.counted(len(pooled), 'small bin')})", sum(before), sum(now), sum(terms))
            )
        return shown

    def _every_bin(self) -> Download:
        rows: list[Sequence[Cell]] = [
            (check.bundle_id, check.field, check.status, check.psi, label, before, now)
            for check in self.checks
            for label, before, now, _ in self._shown_bins(check)
        ]
        table = Table(
            "Every field's bins",
            {"bundle_id": "text", "field": "text", "status": "text", "psi": "fine", "bin": "text"}
            | {"reference": "count", "decisions": "count"},
            rows,
        )
        return Download("psi", table)


def drift_section(facts: Facts) -> ReportSection:
    """Each kind of evidence has a chart of its own, so that it is read against its own line."""
    runs = _drift_runs(facts)
    if not any(runs):
        return ReportSection("drift", "Evidence of drift", ["No data: the drift test has seen no decisions."])
    lede = (
        "How strongly the decisions so far say that applicants differ from the bundle's reference. ALARM "
        "suspends the guarantee. A book that has not moved reaches it at most 1 time in 100, however long "
        "it runs."
    )
    kinds = (("Any movement", "WATCH", WATCH_LINE), ("Material movement", "ALARM", ALARM_LINE))
    explained: list[Block] = [
        Table(a["headline"], {"": "text"}, [[line] for line in a["lines"]]) for a in _investigations(facts)
    ]
    if facts.live and facts.status.drift == "WATCH":
        command = facts.monitor.command("investigate", f"--date {facts.first} --until {facts.last}")
        explained.append(f"To see what has moved, for whom, and at what cost: {command}")
    charts, ceiling = [], math.log(_EVIDENCE_RANGE[1])
    for place, (title, level, line) in enumerate(kinds):
        points = []
        for run in filter(None, runs):
            points.append(Point(min(run), None))
            points += [Point(day, math.exp(min(logs[place], ceiling))) for day, logs in run.items()]
        series, levels = [Series("Evidence", points)], {f"{level} at {line:g}": line}
        charts.append(Chart(title, series, levels=levels, flags=flags(facts), log_range=_EVIDENCE_RANGE))
    return ReportSection("drift", "Evidence of drift", [*explained, lede, *charts])


def _investigations(facts: Facts) -> list[dict[str, Any]]:
    """For the bundles with an alarm in force. A pack has these answers in its alerts."""
    moved = [bundle.bundle for bundle in facts.status.bundles if bundle.drift == "ALARM" and facts.live]
    return list(filter(None, (latest_investigation(facts.connection, facts.name, name) for name in moved)))


def _drift_runs(facts: Facts) -> list[dict[date, tuple[float, float]]]:
    """Each bundle's test between restarts. Late batches and replays count on the latest day so far."""
    by_bundle: dict[str, list[dict[date, tuple[float, float]]]] = defaultdict(lambda: [{}])
    day = date.min
    for step in facts.drift_history():
        if step.kind == "restart":
            by_bundle[step.bundle_id].append({})
        elif step.batch not in facts.state.voided:
            day = max(day, min(step.run_date or day, facts.day))
            if facts.first_drawn <= day <= facts.last_drawn:
                by_bundle[step.bundle_id][-1][day] = step.watch_evidence, step.alarm_evidence
    return [run for runs in by_bundle.values() for run in runs]


def _name(check: Check) -> str:
    return check.field + " (the score)" * check.is_score


def _column(check: Check) -> tuple[bool, str]:
    return check.is_score, check.field


def _movement(check: Check) -> float:
    """A PSI that chance could explain counts for nothing, however high."""
    return check.psi if check.status in MOVED else 0


def _gravity(check: Check) -> tuple[float, bool, float]:
    return _movement(check), check.status == "stable", check.psi or 0


def _worst_first(checks: Sequence[Check]) -> list[Check]:
    """The score, then each field once: where two bundles scored, a field has a check against each."""
    worst = {_column(check): check for check in sorted(checks, key=_gravity)}
    return sorted(worst.values(), key=lambda check: (check.is_score, _gravity(check)), reverse=True)
