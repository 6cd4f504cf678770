from typing import Annotated

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import Connection, Day, MonitorFile, Table, UrlEnv, file_or_table
from reliax.cli.terminal import console, print_pairs, print_table
from reliax.config import load_monitor

commands = typer.Typer()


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
) -> None:
    """Fit a candidate bundle and put it through the gate, or say what is missing."""
    from reliax.recalibration.propose import recalibrate

    monitor = load_monitor(file)
    result = recalibrate(monitor, day, file_or_table(monitor, data, table, url_env, connection))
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
