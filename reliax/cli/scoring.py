from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import Day, MonitorFile, Until
from reliax.cli.terminal import console, errors, print_pairs
from reliax.config import Monitor, load_monitor
from reliax.errors import FeedError, ReliaxError
from reliax.formatting import counted, named
from reliax.progress import progress, quietly

if TYPE_CHECKING:
    from reliax.run import DayRun
    from reliax.scoring.daily import DayResult

commands = typer.Typer()

# A longer run is summed up, and shows only the days that had something wrong.
_DAYS_LISTED = 7


@commands.command()
def run(
    file: MonitorFile,
    day: Day,
    until: Until = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the report as of the last day: .html, .xlsx or .pdf."),
    ] = None,
    notify: Annotated[
        bool | None,
        typer.Option(
            "--notify/--no-notify", help="Send the alerts. By default, only those of the last 7 days."
        ),
    ] = None,
    daily: Annotated[
        bool, typer.Option("--daily", help="Check outcomes on every day of a replay. It is slower.")
    ] = False,
) -> None:
    """Do all that the DAGs would do on a day or a range of days, short of an approval."""
    monitor, last = load_monitor(file), until or day
    from reliax.reports.build import write_report
    from reliax.run import count_alerts, run_days
    from reliax.warehouse.database import kept_connections

    days, runs, before = (last - day).days + 1, [], count_alerts(monitor)
    with progress(f"Running {monitor.name}", days) as advance, quietly(), kept_connections():
        for done in run_days(monitor, day, last, notify, daily):
            runs.append(done)
            advance(1)
    _sum_up(monitor, runs, before)
    if out:
        write_report(monitor, out, as_of=last)
        console.print(f"Wrote {out}.")
    else:
        console.print(f"For the report: {monitor.command('report', f'--as-of {last} --out report.html')}")
    if runs[-1].live:
        deliver_after_job(monitor)
    _fail_if_incomplete([done.scored for done in runs])
    if refused := runs[-1].refused_outcomes:
        raise FeedError("; ".join(refused))


@commands.command()
def score(file: MonitorFile, day: Day, until: Until = None) -> None:
    """Score a day's decisions, or those of a range of days."""
    monitor = load_monitor(file)
    from reliax.scoring.daily import score_days
    from reliax.warehouse.database import kept_connections

    results = []
    with kept_connections():
        for result in score_days(monitor, day, until or day):
            console.print("\n".join(result.lines()))
            results.append(result)
    if monitor.retention_days:
        from reliax.audit.erasure import apply_retention

        apply_retention(monitor, until or day)
    deliver_after_job(monitor)
    _fail_if_incomplete(results)


@commands.command()
def explain(file: MonitorFile, decision_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Give one decision's record in words."""
    from reliax.audit.explain import explain

    for account in explain(load_monitor(file), decision_id):
        console.print(account.heading, style="bold")
        print_pairs(account.lines)


def _fail_if_incomplete(results: Sequence["DayResult"]) -> None:
    faults = dict.fromkeys(fault for result in results for fault in result.faults)
    if refused := [str(result.day) for result in results if result.state == "refused"]:
        raise FeedError(f"nothing was stored for {named(refused)}: {'; '.join(faults)}")
    for fault in faults:
        errors.print(f"Warning: {fault}")
    if waiting := results[-1].waiting:
        raise ReliaxError(f"{'; '.join(waiting)}. Run this again when it is whole")


def _sum_up(monitor: Monitor, runs: Sequence["DayRun"], earlier_alerts: int) -> None:
    from reliax.health.messages import summary_lines
    from reliax.run import alerts_since

    scored = [done.scored for done in runs]
    odd = [result for result in scored if result.sealed.quarantined or result.state == "refused"]
    for result in scored if len(runs) <= _DAYS_LISTED else odd[:_DAYS_LISTED]:
        console.print("\n".join(result.lines()))
    batches = [result.sealed for result in scored]
    routes = (f"{route} {sum(b.routes[route] for b in batches):,}" for route in ("ALLOW", "REVIEW", "BLOCK"))
    console.print(f"{monitor.name}: {counted(len(runs), 'day')}, to {scored[-1].day}", style="bold")
    lines = {
        "Decisions": f"{sum(b.stored for b in batches):,} stored ({', '.join(routes)}), "
        f"{sum(b.quarantined for b in batches):,} quarantined",
        "Outcomes": monitor.outcomes
        and f"{runs[-1].arrived:,} of the {runs[-1].due:,} that are due have arrived",
        "Candidates": named([f"{done.candidate} on {done.scored.day}" for done in runs if done.candidate]),
        "Packs": named([pack for done in runs for pack in done.packs]),
    }
    print_pairs({heading: text for heading, text in lines.items() if text})
    if health := runs[-1].health:
        console.print("\n".join(summary_lines(health)))
    if all(done.live for done in runs):
        return
    muted = [each for each in alerts_since(monitor, earlier_alerts) if each.status == "muted"]
    said = [each for each in muted if each.kind != "reminder" and not each.topic.startswith("digest:")]
    console.print(
        f"Nobody was paged for the replay. It would have sent {counted(len(said), 'alert')}"
        + ".:"[bool(said)]
    )
    for each in said:
        console.print(
            f"  {each.alert_date}  {each.alert.severity:<8}  {each.alert.title}. {each.alert.summary}"
        )
    if routine := len(muted) - len(said):
        console.print(f"Weekly digests and reminders, not shown: {routine:,}.")
