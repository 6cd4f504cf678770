from dataclasses import asdict
from typing import Annotated

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import AsJson, Day, MonitorFile, Until
from reliax.cli.terminal import console, errors, print_json, print_pairs
from reliax.config import load_monitor
from reliax.errors import FeedError, ReliaxError

commands = typer.Typer()


@commands.command()
def score(
    file: MonitorFile,
    day: Day,
    until: Until = None,
) -> None:
    """Score a day's decisions, or those of a range of days."""
    monitor = load_monitor(file)
    from reliax.audit.erasure import apply_retention
    from reliax.scoring.daily import score_days

    refused, faults = [], dict[str, None]()
    for result in score_days(monitor, day, until or day):
        console.print("\n".join(result.lines()))
        faults |= dict.fromkeys(result.faults)
        if result.state == "refused":
            refused.append(str(result.day))
    apply_retention(monitor, until or day)
    deliver_after_job(monitor)
    if refused:
        raise FeedError(f"nothing was stored for {', '.join(refused)}: {'; '.join(faults)}")
    for fault in faults:
        errors.print(f"Warning: {fault}")
    if result.waiting:
        raise ReliaxError(f"{'; '.join(result.waiting)}. Run this again when it is whole")


@commands.command()
def status(file: MonitorFile, as_json: AsJson = False) -> None:
    """Show whether the guarantee is in force, and what to do next."""
    from reliax.reports.status import read_status
    from reliax.warehouse.database import reading

    monitor = load_monitor(file)
    with reading() as connection:
        found = read_status(connection, monitor)
    if as_json:
        print_json(asdict(found))
        return
    console.print(f"{found.monitor}: {found.mode} mode, policy {found.policy}", style="bold")
    for bundle in found.bundles:
        untested = found.data != "scored" or not bundle.decisions_tested
        tested = f"{bundle.drift}, after {bundle.decisions_tested:,} decisions"
        lines = {
            "Bundle": bundle.bundle
            + (f" (model version {bundle.model_version})" if bundle.model_version else ""),
            "Guarantee": f"{bundle.guarantee}: {bundle.why}",
            "Drift": "no data" if untested and bundle.drift == "OK" else tested,
        }
        print_pairs(lines)
    general = {
        "Last day": f"{found.last_day}, {found.data.replace('_', ' ')}"
        if found.last_day
        else "none scored yet",
        "No bundle": found.without_bundle and f"{found.without_bundle:,} in the last batch were routed BLOCK",
        "Candidate": found.pending_bundle and f"{found.pending_bundle} waits for approval",
        "Alerts": found.pending_alerts and f"{found.pending_alerts} not yet delivered",
        "Next": found.next_step,
    }
    print_pairs({name: text for name, text in general.items() if text})


@commands.command()
def explain(file: MonitorFile, decision_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Give one decision's record in words."""
    from reliax.audit.explain import explain

    for account in explain(load_monitor(file), decision_id):
        console.print(account.heading, style="bold")
        print_pairs(account.lines)
