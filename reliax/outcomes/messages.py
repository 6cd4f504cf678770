"""What is said about outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from reliax.alerts.content import Alert, Option, recovery
from reliax.config import Monitor
from reliax.formatting import exact_percent, percent
from reliax.outcomes.tapes import MonthlyTape, grace_days

FEED_TOPIC, OVERDUE_TOPIC, WARNING_TOPIC = "outcomes_feed", "outcomes_overdue", "outcomes_warning"
UNMATCHED_TOPIC = "outcomes_unmatched"
_FINDINGS_SHOWN = 6


@dataclass(frozen=True)
class Overdue:
    """The cohorts of one horizon that are incomplete after the grace period."""

    horizon_days: int
    cohorts: int
    first: date
    last: date
    due: int
    arrived: int
    days_late: int  # of the oldest, since it was due

    def words(self) -> str:
        days = f"{self.cohorts} days from {self.first} to {self.last}" if self.cohorts > 1 else self.first
        return (
            f"At {self.horizon_days} days: {self.arrived:,} of {self.due:,} have arrived, for {days}. "
            f"{self.due - self.arrived:,} are missing, and the oldest were due {self.days_late} days ago."
        )


@dataclass(frozen=True)
class UnmatchedIds:
    """Among a sample of one file's ids."""

    source_file: str
    sampled: int
    unmatched: int
    near: dict[str, int]  # how many would match but for each difference
    outcome_form: str
    decision_form: str

    def words(self) -> str:
        causes = [
            f"{count:,} differ from a decision's id only in {cause}. " for cause, count in self.near.items()
        ]
        return (
            f"Of {self.sampled:,} ids looked at in {self.source_file}, {self.unmatched:,} match no decision. "
            f"{''.join(causes)}They look like {self.outcome_form}, "
            f"and decisions' ids like {self.decision_form}."
        )


@dataclass(frozen=True)
class ClaimTest:
    """One test's result: a row of `outcome_claims`."""

    bundle_id: str
    policy_id: str
    horizon_days: int
    population: str
    measure: str
    kind: str
    group_name: str
    binding: bool
    decisions: int
    rate: float | None
    promised: float | None
    reference: float | None
    rate_limit: float
    evidence: float
    began: date | None
    verdict: str

    def words(self) -> str:
        """For a finding that is proven."""
        happened = {"miss_rate": "fell outside their set", "default_rate": "went bad", "repay_rate": "repaid"}
        loans = "booked loans" if self.population == "booked loans" else "decisions"
        bounds = [f"{percent(self.promised)} is promised"] if self.binding else []
        bounds += [] if self.reference is None else [f"calibration had {percent(self.reference)}"]
        group = "" if self.kind == "all" else f" ({group_title(self.kind, self.group_name)})"
        return (
            f"At {self.horizon_days} days, {percent(self.rate)} of {self.decisions:,} {loans}{group} "
            f"from {self.began} on {happened[self.measure]}; {' and '.join(bounds)}. "
            f"The limit, with the calibration's noise, is {percent(self.rate_limit)}."
        )


def group_title(kind: str, name: str) -> str:
    if kind == "class":
        return "defaulters" if name == "default" else "repayers"
    return "all" if kind == "all" else f"{kind.removeprefix('audit:')}: {name or '(blank)'}"


def breach(
    monitor: Monitor,
    day: date,
    bundle_id: str,
    proven_on: date,
    proofs: Sequence[ClaimTest],
    waived_until: date | None,
) -> Alert:
    effect = "Its decisions are routed BLOCK until a new bundle is approved or a person clears this."
    if waived_until and day <= waived_until:
        effect = f"A waiver keeps routes as usual up to {waived_until}. After that, they are BLOCK."
    clear = monitor.command("clear-alarm", "--by NAME --reason TEXT")
    if not proofs:
        return Alert(
            severity="warning",
            title="The outcome breach is no longer proven",
            summary=f"Bundle {bundle_id} was suspended on {proven_on}. The last year's outcomes, as they "
            "stand after restatements and voids, do not prove a breach.",
            effect=effect,
            next_step="If the labels were at fault, clear the suspension.",
            command=clear,
        )
    return Alert(
        severity="critical",
        title="Outcome breach: the guarantee is suspended",
        summary=f"Outcomes prove that bundle {bundle_id} has not kept its promise for decisions from "
        f"{proofs[0].began} on. It was suspended on {proven_on}.",
        details=_described(proofs),
        effect=effect,
        next_step="Check that the labels are right. If they are, recalibrate and approve the candidate.",
        command=monitor.command("recalibrate", f"--date {day}"),
        options=(Option("The labels were wrong, and are restated", clear),),
    )


def past_breach(day: date, bundle_id: str, proofs: Sequence[ClaimTest]) -> Alert:
    return Alert(
        severity="warning",
        title="An earlier bundle did not keep its promise",
        summary=f"As of {day}, outcomes prove a breach by bundle {bundle_id}, which is no longer active.",
        details=_described(proofs),
        effect="Routes do not change. A rollback to that bundle would find it suspended.",
        next_step=f"Review what it released from {proofs[0].began} on.",
    )


def early_warning(monitor: Monitor, day: date, warnings: Sequence[ClaimTest]) -> Alert:
    strongest = sorted(warnings, key=lambda finding: -finding.evidence)
    horizons = ", ".join(map(str, sorted({finding.horizon_days for finding in warnings})))
    return Alert(
        severity="warning",
        title=f"Outcomes at {horizons} days are worse than at calibration",
        summary=f"As of {day}, decisions from {strongest[0].began} on are turning out worse than the "
        f"calibration rows of bundle {strongest[0].bundle_id} did at the same age.",
        details=_described(strongest),
        effect="Routes do not change. If a breach of the guarantee is proven later, they go to BLOCK.",
        next_step="Look for a change in the book, the economy or the labels. Once early outcomes bound it, "
        "a provisional bundle is proposed.",
        command=monitor.command("outcomes", f"--date {day}"),
    )


def no_warning(day: date) -> Alert:
    return recovery(
        "Outcomes are no longer proven worse than at calibration", f"As of {day}, the warning has ended."
    )


def overdue(monitor: Monitor, day: date, late: Sequence[Overdue], short: MonthlyTape | None) -> Alert:
    policy, causes = monitor.policy, ["If they just take longer, raise `policy.grace_days`."]
    if monitor.decisions.booked is None:
        causes.append("If only booked loans get one, set `decisions.booked`.")
    if any(not each.arrived for each in late):
        causes.append("If a horizon is never reported, take it out of `outcomes.horizons`.")
    return Alert(
        severity="warning",
        title="Outcomes are overdue",
        summary=f"As of {day}, some days' decisions have under {exact_percent(policy.completeness)} "
        f"of their outcomes, more than {grace_days(monitor)} days after they were due.",
        details=(*(each.words() for each in late), *([cut_short(short)] if short else [])),
        effect="Routes do not change. The guarantee is not called held, and a breach could go unseen.",
        next_step=" ".join(["Send the missing outcomes, and run the check again.", *causes]),
        command=monitor.command("outcomes", f"--date {day}"),
    )


def arrived(day: date) -> Alert:
    return recovery("No outcomes are overdue", f"As of {day}, none of the last year's cohorts is overdue.")


def cut_short(tape: MonthlyTape) -> str:
    return (
        f"The tape of {tape.as_of} seems to be cut short, so it closes no loan: it lacks {tape.missing:,} "
        f"of the {tape.expected:,} that were open on {tape.compared_with}. "
        "If they did leave, set `outcomes.max_leaving`."
    )


def unmatched(monitor: Monitor, day: date, ids: UnmatchedIds) -> Alert:
    return Alert(
        severity="warning",
        title="Outcomes' ids do not match the decisions'",
        summary=ids.words(),
        effect="Routes do not change. Those outcomes count for no decision, so a breach could go unseen.",
        next_step="Send them again with the ids as the decisions have them, or check `outcomes.id`.",
        command=monitor.command("outcomes", f"--date {day}"),
    )


def matched(day: date) -> Alert:
    return recovery(
        "Outcomes' ids match again", f"As of {day}, the latest outcomes have their decisions' ids."
    )


def only_bad_labels(file: str) -> str:
    return (
        f"{file}: every label in it would read as bad, and the feed has yet to show a repaid loan; "
        "set `outcomes.bad_value` to the value that means bad"
    )


def refused(monitor: Monitor, day: date, faults: Sequence[str]) -> Alert:
    return Alert(
        severity="critical",
        title="Outcomes were refused",
        summary=f"As of {day}, the outcomes feed holds data that cannot be loaded.",
        details=tuple(faults),
        effect="Routes do not change. Those outcomes count as missing, so a breach could go unseen.",
        next_step="Mend or remove the file, and run the check again. The other files were loaded.",
        command=monitor.command("outcomes", f"--date {day}"),
    )


def readable(day: date) -> Alert:
    return recovery("The outcomes feed can be read again", f"On {day}, no file was refused.")


def _described(findings: Sequence[ClaimTest]) -> tuple[str, ...]:
    lines = [finding.words() for finding in findings[:_FINDINGS_SHOWN]]
    if more := len(findings) - len(lines):
        lines.append(f"{more:,} more are in the `outcome_claims` table.")
    return tuple(lines)
