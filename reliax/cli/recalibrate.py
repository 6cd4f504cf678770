from datetime import date
from typing import Annotated

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import Connection, Day, MonitorFile, Table, UrlEnv, file_or_table, parse_day
from reliax.cli.terminal import console, print_pairs, print_table
from reliax.config import load_monitor
from reliax.errors import ReliaxError
from reliax.formatting import exact_percent

commands = typer.Typer()


@commands.command()
def calibrate(
    file: MonitorFile,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="Past decisions that the model did not train on.")
    ] = None,
    table: Table = None,
    url_env: UrlEnv = None,
    connection: Connection = None,
    until: Annotated[
        date | None,
        typer.Option(parser=parse_day, metavar="YYYY-MM-DD", help="Use only the decisions up to this day."),
    ] = None,
) -> None:
    """Fit the first bundle and make it active."""
    from reliax.evidence.wording import rule_in_words
    from reliax.recalibration.calibrate import calibrate, low_default_note
    from reliax.scores import source_of

    monitor = load_monitor(file)
    location = file_or_table(monitor, data, table, url_env, connection)
    if location is None:
        raise ReliaxError("give the calibration data, as --data FILE or --table NAME")
    for assessor in calibrate(monitor, location, until):
        bundle, claims = assessor.bundle, assessor.claims
        console.print(f"Bundle {bundle.id} is active.", style="bold")
        start, end = monitor.day_of(bundle.period_start), monitor.day_of(bundle.period_end)
        lines = {"Model version": bundle.model_version} if bundle.model_version else {}
        lines |= source_of(monitor).describe(bundle)
        lines["Reference"] = f"{len(bundle.scores):,} decisions, from {start} to {end}"
        if (labelled := bundle.labelled) and claims:
            target = exact_percent(claims.coverage)
            lines["Outcomes"] = f"{len(labelled.labels):,}, of which {labelled.labels.mean():.1%} went bad"
            lines["Guarantee"] = (
                f"none: too few outcomes for {target} coverage"
                if claims.thresholds.thin
                else f"over many decisions, {target} of sets hold the outcome"
            )
            if note := low_default_note(labelled.scores, labelled.labels, monitor.policy):
                lines["Few defaults"] = note
        else:
            column = f" in `{monitor.outcomes.label}`" if monitor.outcomes and monitor.outcomes.label else ""
            lines["Guarantee"] = (
                f"none: the data has no outcomes{column}. The input check and drift still run."
            )
        print_pairs(lines | {"Rule": rule_in_words(assessor)})


@commands.command()
def recalibrate(
    file: MonitorFile,
    day: Day,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Fit on this file, as for a new model, not on the warehouse."),
    ] = None,
    table: Table = None,
    url_env: UrlEnv = None,
    connection: Connection = None,
    change_is_real: Annotated[
        bool,
        typer.Option("--change-is-real", help="State that what looks like a feed fault is a real change."),
    ] = False,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="The approver who states it.")] = None,
) -> None:
    """Fit a candidate bundle and put it through the gate, or say what is missing."""
    from reliax.recalibration.propose import recalibrate

    monitor = load_monitor(file)
    if change_is_real != bool(by and by.strip()):
        raise ReliaxError("give --change-is-real and --by NAME together")
    result = recalibrate(monitor, day, file_or_table(monitor, data, table, url_env, connection), by)
    console.print(result.message, style="bold")
    if result.gates:
        verdicts = ((gate.name, "passed" if gate.passed else "FAILED", gate.words) for gate in result.gates)
        print_table(("Gate", "Result", "Figures"), verdicts)
    if result.comparison:
        rows = ((row.label, row.incumbent, row.candidate) for row in result.comparison)
        print_table(("", "Incumbent", "Candidate"), rows)
    if result.candidate:
        answer = f"{result.candidate} --by NAME"
        print_pairs(
            {
                "To promote": monitor.command("approve", answer),
                "To turn down": monitor.command("reject", answer),
            }
        )
    deliver_after_job(monitor)
