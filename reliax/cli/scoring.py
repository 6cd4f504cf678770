from typing import Annotated

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import Day, MonitorFile, Until
from reliax.cli.terminal import console, errors, print_pairs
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
def explain(file: MonitorFile, decision_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Give one decision's record in words."""
    from reliax.audit.explain import explain

    for account in explain(load_monitor(file), decision_id):
        console.print(account.heading, style="bold")
        print_pairs(account.lines)
