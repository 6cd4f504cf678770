from pathlib import Path
from typing import Annotated

import typer

from reliax.cli.options import MonitorFile
from reliax.cli.terminal import console
from reliax.config import load_monitor

commands = typer.Typer()


@commands.command()
def report(
    file: MonitorFile, out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")]
) -> None:
    """Write the dashboard as one HTML file that needs no network."""
    from reliax.reports.dashboard.build import write_report

    write_report(load_monitor(file), out)
    console.print(f"Wrote {out}")
