"""Setting up a monitor."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from reliax.cli.options import MonitorFile
from reliax.cli.terminal import console, errors
from reliax.errors import ReliaxError

commands = typer.Typer()


@commands.command()
def init(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A sample of decisions or calibration data.")],
    out: Annotated[
        Path | None, typer.Option(metavar="MONITOR.yaml", help="Write the draft here. It never overwrites.")
    ] = None,
    tape: Annotated[
        str | None, typer.Option(metavar="FILE", help="A loan tape: one row for each loan and month.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="The encoding of CSV files.")] = "utf-8",
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sample's sheet in a workbook.")
    ] = None,
) -> None:
    """Draft a monitor file from a sample of your data."""
    from reliax.onboarding.init import draft_monitor

    draft = draft_monitor(file, out, encoding, tape, sheet)
    if out is None:
        typer.echo(draft.text.encode(), nl=False)
        errors.print(f"{len(draft.doubts)} points are marked CHECK. Use --out to save the draft.")
        return
    console.print(f"Wrote {out} and {draft.suite}. These points are marked CHECK:")
    for doubt in draft.doubts:
        console.print(f"  {doubt}")
    console.print(f"Then: reliax check {shlex.quote(str(out))}")


@commands.command()
def check(monitor: MonitorFile) -> None:
    """Try the monitor file, its feeds, the warehouse and the alert channels. Nothing is written."""
    from reliax.config import load_monitor
    from reliax.onboarding.check import check_monitor

    diagnoses = check_monitor(load_monitor(monitor))
    for part, diagnosis in diagnoses.items():
        console.print(f"{diagnosis.state:<7}{part:<11}{diagnosis.text}")
    if any(diagnosis.state == "failed" for diagnosis in diagnoses.values()):
        raise typer.Exit(1)


@commands.command()
def data_docs(
    monitor: MonitorFile,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder, or one that this wrote before.")],
    days: Annotated[int, typer.Option(min=1, max=400, help="How many of the latest days to show.")] = 30,
) -> None:
    """Write the stored results of the monitor's suite as Great Expectations' Data Docs."""
    from reliax.config import load_monitor
    from reliax.feeds import expectations, suite_results
    from reliax.warehouse.database import reading

    name = load_monitor(monitor).name
    with reading() as connection:
        stored = suite_results.latest(connection, name, days)
    if not stored:
        raise ReliaxError(f"no suite has run for {name}; set `decisions.expectations`, and score a day")
    console.print(f"Wrote {expectations.write_data_docs(name, stored, out)}")


@commands.command()
def schema(
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page instead.")] = False,
) -> None:
    """Print the monitor file's JSON Schema."""
    from reliax.config.reference import json_schema, reference_page

    typer.echo((reference_page() if markdown else json_schema()).encode(), nl=False)
