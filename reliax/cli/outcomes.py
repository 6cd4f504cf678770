from typing import TYPE_CHECKING

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import Day, MonitorFile
from reliax.cli.terminal import console, errors, print_table
from reliax.config import load_monitor
from reliax.errors import FeedError
from reliax.formatting import percent

if TYPE_CHECKING:
    from reliax.outcomes.check import HorizonCheck, OutcomeResult

commands = typer.Typer()

_GROUPS_SHOWN = 30


@commands.command()
def outcomes(file: MonitorFile, day: Day) -> None:
    """Load outcomes, then judge the model, their arrival and the guarantee as of a day."""
    monitor = load_monitor(file)
    if monitor.outcomes is None:
        console.print(f"{file} has no `outcomes`, so there is nothing to load or check.")
        return
    from reliax.health.check import check_outcomes_and_health
    from reliax.health.messages import summary_lines

    checked = check_outcomes_and_health(monitor, day)
    result = checked.outcomes
    console.print(*summary_lines(checked.health), "", sep="\n")
    _print_loading(result)
    _print_horizons(result)
    _print_groups(result, monitor.outcomes.label_horizon)
    _print_notes(result)
    for finding in result.findings:
        console.print(f"{finding.verdict.capitalize()}: {finding.words()}")
    for bundle_id in checked.suspended:
        console.print(f"The guarantee of bundle {bundle_id} is now suspended.")
    deliver_after_job(monitor)
    for note in result.loaded.arriving:
        errors.print(f"Warning: {note}")
    if result.refused:
        raise FeedError("; ".join(result.refused))


def _print_loading(result: "OutcomeResult") -> None:
    counts = result.loaded.counts
    if not counts.rows_read:
        console.print("The outcomes feed holds nothing new.")
        return
    console.print(
        f"Read {counts.rows_read:,} outcomes: {counts.stored:,} new, "
        f"{counts.already_stored:,} already stored, {counts.blank:,} blank, {counts.rejected:,} rejected"
        + (" (see the `rejected_outcomes` table)." if counts.rejected else ".")
    )


def _print_horizons(result: "OutcomeResult") -> None:
    console.print(f"\nAs of {result.day}, for {result.horizons[0].population}:")
    rows = (
        (
            f"{check.horizon_days} days",
            f"{check.due:,}",
            f"{check.arrived:,}",
            percent(check.default_rate),
            _with_interval(check.coverage, check.coverage_low, check.coverage_high),
            percent(check.defaulter_coverage),
            _verdict(check),
        )
        for check in result.horizons
    )
    print_table(
        ("Horizon", "Due", "Arrived", "Bad", "Coverage (95% interval)", "Defaulters", "Verdict"), rows
    )
    if any(_verdict(check) != check.verdict for check in result.horizons):
        console.print(
            "The columns add up every bundle and year. A verdict is on the current bundles' last year alone, "
            "and gives their coverage where it differs."
        )


def _print_notes(result: "OutcomeResult") -> None:
    from reliax.outcomes.messages import cut_short

    for check in result.horizons:
        if check.overdue_outcomes:
            console.print(
                f"At {check.horizon_days} days, {check.overdue_outcomes:,} outcomes are overdue, "
                f"the oldest by {check.days_late} days."
            )
    if left := max(check.left_in_arrears for check in result.horizons):
        console.print(
            f"{left:,} loans left the tape in arrears; `outcomes.left_in_arrears` sets their outcome."
        )
    if absent := result.horizons[0].not_taken_up:
        console.print(f"{absent:,} approvals never came onto the tape, and count as not taken up.")
    if result.short_tape:
        console.print(f"Warning: {cut_short(result.short_tape)}")
    if result.unmatched:
        console.print(f"Warning: {result.unmatched.words()}")


def _verdict(check: "HorizonCheck") -> str:
    current = percent(check.current_coverage)
    if check.current_coverage is None or current == percent(check.coverage):
        return check.verdict
    return f"{check.verdict} ({current})"


def _print_groups(result: "OutcomeResult", horizon: int) -> None:
    from reliax.outcomes.messages import group_title

    shown = [row for row in result.groups if row["horizon_days"] == horizon and row["kind"] != "zone"]
    for bundle_id, policy_id in dict.fromkeys((row["bundle_id"], row["policy_id"]) for row in shown):
        groups = [row for row in shown if (row["bundle_id"], row["policy_id"]) == (bundle_id, policy_id)]
        console.print(
            f"At {horizon} days, over the last year's {groups[0]['population'].removeprefix('all ')}, "
            f"for bundle {bundle_id} and policy {policy_id} (target {percent(groups[0]['target'])}):"
        )
        rows = (
            (
                group_title(row["kind"], row["group_name"]) + (" (thin)" if row["thin"] else ""),
                f"{row['arrived']:,}",
                _with_interval(row["coverage"], row["coverage_low"], row["coverage_high"]),
                percent(row["arrived_review_share"]),
                percent(row["automatic_error_rate"]),
            )
            for row in groups[:_GROUPS_SHOWN]
        )
        print_table(("Group", "Outcomes", "Coverage", "To a person", "ALLOW wrong"), rows)
        if len(groups) > _GROUPS_SHOWN:
            console.print(f"{len(groups) - _GROUPS_SHOWN:,} more groups are in the `outcome_groups` table.")
        overall = groups[0]
        if result.horizons[-1].verdict == "held" and (overall["coverage_high"] or 1) < overall["target"]:
            console.print(
                "That is under the target, but proves no breach. The test allows for the calibration's "
                "noise, sets booked loans against their like, and leaves out decisions with no claim."
            )


def _with_interval(share: float | None, low: float | None, high: float | None) -> str:
    interval = "" if low is None or high is None else f" ({100 * low:.1f}–{100 * high:.1f})"
    return percent(share) + interval
