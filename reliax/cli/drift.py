from dataclasses import asdict
from typing import Annotated

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import AsJson, By, Day, MonitorFile, Reason, Until
from reliax.cli.terminal import console, print_json, print_table
from reliax.config import load_monitor
from reliax.dates import check_days
from reliax.errors import ReliaxError
from reliax.formatting import count, counted, decimal, named

commands = typer.Typer()

_FIELDS_LISTED = 30


@commands.command()
def drift(file: MonitorFile, day: Day) -> None:
    """Check the seven days that end with a date: PSI, volume, missing values and routes."""
    monitor = load_monitor(file)
    from reliax.reports.digest import findings, headline, send_week

    checked, digest = send_week(monitor, day)
    week = checked.week
    console.print(f"{monitor.name}: {week.first_day} to {week.last_day}", style="bold")
    console.print(headline(week))
    for line in findings(week):
        console.print(f"  - {line}")
    if week.fields:
        print_table(
            ("Field", "PSI", "Noise limit", "Status", "Decisions"),
            (
                (
                    f.label,
                    decimal(f.psi, 3),
                    decimal(f.noise_limit, 3),
                    f.status.replace("_", " "),
                    count(f.decisions),
                )
                for f in week.fields[:_FIELDS_LISTED]
            ),
        )
    if len(week.fields) > _FIELDS_LISTED:
        console.print(f"The other {len(week.fields) - _FIELDS_LISTED:,} are in the table `psi_checks`.")
    if digest:
        console.print(f"To prove later that the evidence up to now is unchanged:\n  {digest.command}")
    deliver_after_job(monitor, shown=digest)


@commands.command()
def investigate(file: MonitorFile, day: Day, until: Until = None, as_json: AsJson = False) -> None:
    """Say what moved in some days, for whom, since when and at what cost."""
    monitor, last = load_monitor(file), until or day
    check_days(day, last)
    from reliax.governance.state import load_state
    from reliax.scoring import investigation
    from reliax.warehouse.database import reading

    with reading() as connection:
        voided = list(load_state(connection, monitor.name).voided)
        found = investigation.investigate(connection, monitor, day, last, voided)
    days = f"on {day}" if day == last else f"from {day} to {last}"
    if not found:
        raise ReliaxError(f"{monitor.name} has no live decisions {days} that are not void")
    if as_json:
        print_json(asdict(found[0]) | {"other_bundles": [asdict(other) for other in found[1:]]})
        return
    for answer in found:
        decisions = counted(answer.decisions, "decision")
        console.print(f"{monitor.name}: {decisions} {days}, against bundle {answer.bundle_id}", style="bold")
        console.print(answer.headline)
        for line in answer.lines:
            console.print(f"  - {line}")


@commands.command()
def acknowledge(
    file: MonitorFile,
    by: By,
    reason: Reason,
    fields: Annotated[list[str] | None, typer.Argument(help="By default, those of the open warning.")] = None,
) -> None:
    """Accept that fields have moved. They are not warned of again until their PSI grows by half."""
    monitor = load_monitor(file)
    from reliax.drift import weekly

    names = weekly.acknowledge(monitor, fields or (), by, reason)
    console.print(f"{by} acknowledged {named(names)}." if names else "No field has moved.")
    deliver_after_job(monitor)
