from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import By, MonitorFile, Reason, parse_date
from reliax.cli.terminal import console
from reliax.config import load_monitor
from reliax.errors import ReliaxError

commands = typer.Typer()

Candidate = Annotated[str, typer.Argument(metavar="BUNDLE", help="The candidate's id.")]
AnyBundle = Annotated[str | None, typer.Argument(metavar="BUNDLE", help="Unset, every active bundle.")]
Remark = Annotated[str | None, typer.Option("--reason", help="Why. It is recorded.")]


@commands.command()
def approve(file: MonitorFile, bundle: Candidate, by: By, reason: Remark = None) -> None:
    """Promote a candidate that passed the gates."""
    from reliax.recalibration.promotion import approve

    _decide(approve, file, bundle, by, reason)


@commands.command()
def reject(file: MonitorFile, bundle: Candidate, by: By, reason: Remark = None) -> None:
    """Turn a candidate down."""
    from reliax.recalibration.promotion import reject

    _decide(reject, file, bundle, by, reason)


@commands.command()
def rollback(
    file: MonitorFile,
    by: By,
    bundle: Annotated[
        str | None,
        typer.Argument(
            metavar="BUNDLE", help="The active bundle to withdraw, or an earlier one to go back to."
        ),
    ] = None,
    reason: Remark = None,
) -> None:
    """Undo the last promotion. An earlier bundle comes back with any suspension that it had."""
    from reliax.recalibration.promotion import rollback

    _decide(rollback, file, bundle, by, reason)


@commands.command()
def clear_alarm(file: MonitorFile, by: By, reason: Reason, bundle: AnyBundle = None) -> None:
    """Lift a suspension, and restart the drift test."""
    from reliax.scoring.interventions import clear_alarm

    _decide(clear_alarm, file, bundle, by, reason)


@commands.command()
def waive(
    file: MonitorFile,
    until: Annotated[
        date, typer.Option(parser=parse_date, metavar="YYYY-MM-DD", help="The waiver's last day.")
    ],
    by: By,
    reason: Reason,
    bundle: AnyBundle = None,
) -> None:
    """Route as usual until a date, with no guarantee claimed."""
    from reliax.scoring.interventions import waive

    _decide(waive, file, bundle, until, by, reason)


@commands.command()
def void(
    file: MonitorFile,
    by: By,
    reason: Reason,
    batch: Annotated[int | None, typer.Argument(metavar="BATCH", help="The batch's number.")] = None,
    day: Annotated[
        date | None,
        typer.Option("--date", parser=parse_date, metavar="YYYY-MM-DD", help="The first bad day."),
    ] = None,
    until: Annotated[
        date | None, typer.Option(parser=parse_date, metavar="YYYY-MM-DD", help="The last, included.")
    ] = None,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="The rows were sound, so score them again as they are.")
    ] = False,
) -> None:
    """Take a bad batch, or bad days, out of the evidence, so that the resend can be scored."""
    from reliax.drift.weekly import recheck_after_void
    from reliax.reports.digest import announce
    from reliax.scoring.interventions import DaySpan, void

    if day is None and (batch is None or until):
        raise ReliaxError("name a batch by its number, or days with --date and perhaps --until")
    if day and until and until < day:
        raise ReliaxError(f"--until {until} is before --date {day}")
    days = DaySpan(day, until or day) if day else None
    monitor, which = load_monitor(file), days if batch is None else batch
    assert which is not None
    console.print(void(monitor, which, by, reason, days, rescore))
    recheck_after_void(monitor, announce)
    deliver_after_job(monitor)


def _decide(job: Callable[..., str], file: Path, *arguments: object) -> None:
    monitor = load_monitor(file)
    console.print(job(monitor, *arguments))
    deliver_after_job(monitor)
