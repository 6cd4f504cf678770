from typing import Annotated

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import By, Day, MonitorFile, Reason
from reliax.cli.terminal import console, print_table
from reliax.config import load_monitor
from reliax.formatting import count, decimal, named

commands = typer.Typer()

_FIELDS_LISTED = 30


@commands.command()
def drift(file: MonitorFile, day: Day) -> None:
    """Check the seven days that end with a date: PSI, volume, missing values and routes."""
    monitor = load_monitor(file)
    from reliax.drift.digest import findings, headline
    from reliax.drift.weekly import check_week

    checked = check_week(monitor, day)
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
    if checked.digest:
        console.print(f"To prove later that the evidence up to now is unchanged:\n  {checked.digest.command}")
    deliver_after_job(monitor, shown=checked.digest)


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
