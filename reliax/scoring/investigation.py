"""What moved in some days, for whom, since when and at what cost. The command and the alarm both ask this."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import groupby

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.bundle.bins import count_bins, describe_range
from reliax.bundle.content import Bundle
from reliax.bundle.fields import places_in
from reliax.columns import feature
from reliax.config import Monitor
from reliax.evidence import drift_steps
from reliax.evidence.assessing import Assessor
from reliax.evidence.inputs import load_inputs
from reliax.evidence.rules import APPROVE, apply_rule
from reliax.evidence.tables import FRESH_EVIDENCE, batches, bin_counts, records, verdicts
from reliax.formatting import counted, named, percent, rough_percent
from reliax.governance.assessors import load_assessor
from reliax.methods import psi
from reliax.methods.conformal import holds
from reliax.methods.diagnosis import (
    Condition,
    DecisionSample,
    Differences,
    FieldChange,
    diagnose,
    first_changed,
)
from reliax.methods.surrogate import log_odds

# Larger samples would barely change the answer.
MOST_ROWS, MOST_BATCHES = 20_000, 120
LOOK_BACK = timedelta(90)
_COSTS = {
    "mean_pd": "mean PD",
    "approval_rate": "approvals",
    "expected_default_rate": "expected defaults",
    "coverage": "coverage",
}


@dataclass(frozen=True)
class FieldFinding:
    name: str
    kind: str  # `blank`, `collapsed`, `joined` or `moved`
    psi: float
    log_odds: float  # its part in the change of the mean log odds
    share_of_score: float  # of the score's variance in the reference
    words: str


@dataclass(frozen=True)
class Cost:
    reference: float
    now: float


@dataclass(frozen=True)
class Investigation:
    """Aggregates only. Where `segments` names any, the fields and the costs are theirs alone."""

    bundle_id: str
    model_version: str | None
    first_day: date
    last_day: date
    decisions: int
    examined: int = 0
    start: date | None = None
    segments: list[str] = field(default_factory=list)
    rule: list[str] = field(default_factory=list)
    fields: list[FieldFinding] = field(default_factory=list)  # the likeliest cause first
    cost: dict[str, Cost] = field(default_factory=dict)
    headline: str = ""
    lines: list[str] = field(default_factory=list)


def investigate(
    connection: sa.Connection,
    monitor: Monitor,
    first: date,
    last: date,
    voided: Collection[int],
    bundle_id: str | None = None,
) -> list[Investigation]:
    """One for each bundle that scored live decisions in those days, those with a finding first."""
    query = sa.select(*bin_counts.c["bundle_id", "decision_date", "batch", "counts"])
    query = query.filter_by(monitor=monitor.name).where(bin_counts.c.batch.not_in(voided))
    query = query.where(bin_counts.c.decision_date.between(first - LOOK_BACK, last))
    found = []
    ordered = connection.execute(query.order_by(*query.selected_columns[:3])).all()
    for name, rows in groupby(ordered, lambda row: row.bundle_id):
        days = [_BatchDay(*row[1:]) for row in rows]
        if days[-1].day >= first and bundle_id in (None, name):
            inquiry = _Inquiry(connection, monitor, load_assessor(connection, monitor, name), days, voided)
            found.append(inquiry.answer(first, last))
    return sorted(found, key=lambda answer: (not answer.fields, -answer.decisions))


@dataclass(frozen=True)
class _BatchDay:
    day: date
    batch: int
    counts: list[list[int]]


@dataclass(frozen=True)
class _Inquiry:
    connection: sa.Connection
    monitor: Monitor
    assessor: Assessor
    days: list[_BatchDay]  # in order, from `LOOK_BACK` before the first that was asked about
    voided: Collection[int]

    @property
    def bundle(self) -> Bundle:
        return self.assessor.bundle

    @property
    def _reference(self) -> DecisionSample:
        rows = self.bundle.reference
        return DecisionSample(rows.inputs, rows.scores, rows.streams).at_most(MOST_ROWS)

    def answer(self, first: date, last: date) -> Investigation:
        bundle, reference = self.bundle, self._reference
        decisions = sum(sum(part.counts[0]) for part in self.days if part.day >= first)
        nothing = Investigation(bundle.id, bundle.model_version, first, last, decisions)
        if not len(reference):
            return replace(nothing, headline="The calibration rows are erased, so the cause cannot be found.")
        # Days before the change would dilute it, so they are left out once it is dated.
        start = self._tests_start()
        live, approved = self._sample(since := max(first, start or first))
        found = diagnose(reference, live)
        if found.fields and found.fields[0].kind != "joined":
            start = self._fields_start(found.fields[0].place, since)
            if start > since:
                live, approved = self._sample(since := start)
                found = diagnose(reference, live)
        examined, start = len(live), start if found.fields else None
        if found.streams:
            inside = np.isin(live.streams, found.streams)
            live, approved = live.take(inside), None if approved is None else approved[inside]
            reference = reference.take(np.isin(reference.streams, found.streams))
        fields = list(_findings(bundle, found, reference, live))
        segments = [bundle.drift_segments[stream - 1] for stream in found.streams]
        rule = [_condition(bundle, condition) for condition in found.rule]
        cost = _cost(self.assessor, found, reference, live, approved) if len(live) else {}
        # After the likeliest causes come the largest movements, which an analyst will also want to see.
        lines = worst_few([each.words for each in fields[:5] + sorted(fields[5:], key=lambda f: -f.psi)])
        lines += _where(bundle, found, rule, reference, live) + _cost_in_words(cost, found, bool(segments))
        return replace(
            nothing,
            examined=examined,
            start=start,
            segments=segments,
            rule=rule,
            fields=fields,
            cost=cost,
            headline=_headline(fields, segments, start, start == self.days[0].day, examined),
            lines=lines,
        )

    def _tests_start(self) -> date | None:
        """Where the drift test has proof of a change, it has also dated it."""
        day_of = {part.batch: part.day for part in self.days}
        steps = drift_steps.counted_steps(self.connection, self.monitor.name, self.bundle.id, self.voided)
        if not (steps := [step for step in steps if step.batch in day_of]):
            return None
        change = self.bundle.drift.locate_change(
            np.array([step.counts for step in steps]), steps[-1].tolerance
        )
        since = {step.batch for step in steps[change.first_batch :]}
        return min(part.day for part in self.days if part.batch in since) if change.proven else None

    def _fields_start(self, place: int, since: date) -> date:
        counts = np.array([part.counts[1 + place] for part in self.days])
        changed = counts[[part.day >= since for part in self.days]].sum(axis=0)
        return self.days[first_changed(np.array(self.bundle.bins[1 + place].reference), changed, counts)].day

    def _sample(self, first: date) -> tuple[DecisionSample, np.ndarray | None]:
        """Evenly spaced decisions whose inputs are still stored, and which of them the lender approved."""
        bundle, parts = self.bundle, [part for part in self.days if part.day >= first]
        parts = parts[:: -(-len(parts) // MOST_BATCHES)]
        step = -(-sum(sum(part.counts[0]) for part in parts) // MOST_ROWS)
        query = sa.select(
            *records.c["batch_id", "position", "score"], *verdicts.c["segment", "lender_decision"]
        )
        query = query.select_from(batches).join(records, records.c.batch_id == batches.c.batch_id)
        query = query.join(
            verdicts, (verdicts.c.batch_id == records.c.batch_id) & (verdicts.c.verdict == records.c.verdict)
        )
        query = query.where(
            batches.c.monitor == self.monitor.name,
            batches.c.batch.in_({part.batch for part in parts}),
            # Accounts take turns, so those that are counted are already a sample.
            (records.c.position + batches.c.batch) % (1 if bundle.by_account else step) == 0,
            verdicts.c.bundle_id == bundle.id,
            verdicts.c.decision_date.between(first, parts[-1].day),
            FRESH_EVIDENCE,
        )
        found = self.connection.execute(query.order_by(records.c.batch_id, records.c.position)).all()
        found = found[:: len(found) // MOST_ROWS or 1]
        if not found:
            return self._reference.at_most(0), None
        batch_ids, positions, scores, segments, decisions = zip(*found, strict=True)
        columns = ["salt", *map(feature, bundle.fields.names)]
        rows = load_inputs(self.connection, np.array(batch_ids), np.array(positions), columns)
        rows = rows.append_column("segment", pa.array(segments, pa.string()))
        kept = rows["salt"].is_valid().to_numpy()
        streams = 1 + places_in(bundle.drift_segments, rows, "segment")
        sample = DecisionSample(bundle.fields.encode(rows), bundle.snap(np.array(scores)), streams).take(kept)
        return sample, (np.array(decisions) == "approve")[kept] if any(decisions) else None


def _findings(
    bundle: Bundle, found: Differences, reference: DecisionSample, live: DecisionSample
) -> Iterator[FieldFinding]:
    before, now = (
        count_bins(bundle.bins, bundle.fields, side.inputs, side.scores) for side in (reference, live)
    )
    moved = float(log_odds(live.scores).mean() - log_odds(reference.scores).mean()) if found.fields else 0
    names = bundle.fields.names
    for change in found.fields:
        bins, counts = bundle.bins[1 + change.place], np.array(now[1 + change.place])
        if found.streams:
            bins = replace(bins, reference=tuple(before[1 + change.place]))
        words = bins.movement(counts)
        if change.kind == "joined":
            others = named([names[place] for place in found.parted_from], 3)
            words = f"{bins.name}: as before by itself, but no longer related to {others}"
        elif not found.surrogate.matters[change.place] and abs(change.part) < 0.02:
            words += ". The score hardly uses it"
        elif abs(moved) > 0.05 and 0.05 < change.part / moved < 1.2:
            words += f". It gives {min(change.part / moved, 1):.0%} of the score's movement"
        share = float(found.surrogate.shares[change.place])
        index = psi.psi(np.array(bins.reference), counts)
        yield FieldFinding(
            bins.name, change.kind, round(index, 4), round(change.part, 4), round(share, 4), words
        )


def _condition(bundle: Bundle, condition: Condition) -> str:
    grid, fields, cell = condition.grid, bundle.fields, condition.first
    name = fields.names[grid.place]
    if grid.edges is None:
        known = fields.categorical[grid.place - len(fields.numeric)].categories[: grid.size - 2]
        return f"{name} is " + (
            "missing" if not cell else f"“{known[cell - 1][:80]}”" if cell <= len(known) else "rare or new"
        )
    if cell < grid.ranges:
        return f"{name} is {describe_range(grid.edges.tolist(), cell, condition.last)}"
    return f"{name} is {'missing' if cell == grid.ranges else 'a special code'}"


def _where(
    bundle: Bundle, found: Differences, rule: list[str], reference: DecisionSample, live: DecisionSample
) -> list[str]:
    if not rule:
        return []
    was, now = (np.all([c.holds(side.inputs) for c in found.rule], axis=0) for side in (reference, live))
    lead, where = found.fields[0], f"The change lies where {' and '.join(rule)}"
    if lead.kind != "blank":
        return [
            f"{where}: {rough_percent(now.mean())} of decisions, "
            f"against {rough_percent(was.mean())} in the reference"
        ]
    blank = live.inputs.codes[:, lead.place] == (lead.place < len(bundle.fields.numeric))
    return [
        f"{where}: {bundle.fields.names[lead.place]} is missing in "
        f"{rough_percent(blank[now].mean())} of those, "
        f"and in {rough_percent(blank[~now].mean())} of the others"
    ]


def _cost(
    assessor: Assessor,
    found: Differences,
    reference: DecisionSample,
    live: DecisionSample,
    approved: np.ndarray | None,
) -> dict[str, Cost]:
    labelled, claims, sides = assessor.bundle.labelled, assessor.claims, (reference.scores, live.scores)
    cost = {"mean_pd": [scores.mean() for scores in sides]}
    if approved is not None:
        # The reference's approvals are not kept, so both sides are put to the cut-off that these imply.
        cutoff = np.quantile(live.scores, approved.mean(), method="inverted_cdf") if approved.any() else -1
        cost["approval_rate"] = [np.mean(scores <= cutoff) for scores in sides]
    if labelled and claims:
        if approved is None:
            pooled = replace(claims, group_column=None, by_group={})
            rulings = (apply_rule(assessor.policy, labelled, pooled, s, np.full(len(s), -1)) for s in sides)
            cost["approval_rate"] = [np.mean(ruling.automatic() == APPROVE) for ruling in rulings]
        # Beyond the outcomes' reach, as for most declines, a bracket says nothing.
        claimed = [scores[labelled.reaches(scores)] for scores in sides]
        if all(map(len, claimed)):
            defaults = [labelled.brackets.probability(scores).mean() for scores in claimed]
            coverage = [1 - labelled.miss_chances(scores, claims.thresholds).mean() for scores in claimed]
            if faults := _faults(found):
                # A fault changes the scores and not the applicants, so they no longer say what to expect.
                defaults[1] = defaults[0]
                coverage[1] = coverage[0] + _coverage_change(assessor, found, faults, live)
            cost |= {"expected_default_rate": defaults, "coverage": coverage}
    return {name: Cost(*(round(float(value), 5) for value in pair)) for name, pair in cost.items()}


def _faults(found: Differences) -> list[FieldChange]:
    lead_is_one = found.fields and found.fields[0].kind != "moved"
    return [change for change in found.fields if change.kind != "moved"] if lead_is_one else []


def _coverage_change(
    assessor: Assessor, found: Differences, faults: Sequence[FieldChange], live: DecisionSample
) -> float:
    """Gives the labelled rows the faulty values of live ones, and asks what their sets then hold."""
    labelled, claims = assessor.bundle.labelled, assessor.claims
    assert labelled and claims
    places = np.arange(0, len(labelled.rows), -(-len(labelled.rows) // MOST_ROWS))
    kept, inputs = assessor.bundle.inputs_of(labelled.rows[places])
    scores, labels = labelled.scores[places][kept], labelled.labels[places][kept]
    theirs = live.inputs.take(np.random.default_rng(0).integers(len(live), size=len(scores)))
    shift = np.zeros(len(scores))
    for fault in faults:
        term = found.surrogate.terms[fault.place]
        hit = term.grid.cells(theirs) == term.grid.ranges if fault.kind == "blank" else True
        shift += hit * (term.at(theirs) - term.at(inputs))
    faulty = np.where(shift, 1 / (1 + np.exp(-log_odds(scores) - shift)), scores)
    return float(
        holds(claims.thresholds.sets(faulty), labels).mean()
        - holds(claims.thresholds.sets(scores), labels).mean()
    )


def _cost_in_words(cost: dict[str, Cost], found: Differences, in_segments: bool) -> list[str]:
    changes = [
        f"{_COSTS[name]} {percent(pair.reference)} → {percent(pair.now)}" for name, pair in cost.items()
    ]
    basis = (
        "if the applicants are as before and the feed is wrong"
        if _faults(found)
        else "if a score means what it did"
    )
    return (
        [f"Cost{' there' * in_segments}, {basis}: {', '.join(changes)}"] if changes and found.fields else []
    )


def _headline(
    fields: list[FieldFinding], segments: list[str], start: date | None, or_earlier: bool, examined: int
) -> str:
    if examined < psi.MIN_ROWS and not fields:
        return f"Only {counted(examined, 'decision')} with stored inputs: too few to say what moved."
    if not fields:
        return "No field differs from the reference by more than chance allows."
    kind = fields[0].kind
    alike = [each.name for each in fields if each.kind == kind] if kind != "moved" else [fields[0].name]
    verb = {
        "blank": "gone blank",
        "collapsed": "collapsed to one value",
        "joined": "been joined to the wrong person",
        "moved": "moved",
    }
    what = f"{named(alike, 6)} {'have' if len(alike) > 1 else 'has'} {verb[kind]}"
    where = f" in segment {quoted_segments(segments)}" if segments else ""
    since = f", since {start}{' or earlier' * or_earlier}" if start else ""
    return f"The likeliest cause: {what}{where}{since}."


def quoted_segments(segments: Sequence[str]) -> str:
    return named([f"“{name[:80]}”" for name in segments])


def worst_few(lines: Sequence[str], shown: int = 8) -> list[str]:
    more = len(lines) - shown
    return [*lines[:shown], f"and {counted(more, 'more field')}"] if more > 0 else list(lines)
