from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reliax import formatting
from reliax.cli.options import AsJson, Connection, MonitorFile, Table, UrlEnv, file_or_table
from reliax.cli.terminal import console, print_json, print_table
from reliax.config import load_monitor
from reliax.errors import ReliaxError

if TYPE_CHECKING:
    from reliax.methods.economics import Book
    from reliax.recalibration.simulate import Study

commands = typer.Typer()


@commands.command()
def simulate(
    file: MonitorFile,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="Decisions with outcomes. Default: the bundle's own.")
    ] = None,
    table: Table = None,
    url_env: UrlEnv = None,
    connection: Connection = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the chart, as .png or .svg.")
    ] = None,
    margin: Annotated[float | None, typer.Option(help="What a repaid loan earns.")] = None,
    loss: Annotated[float | None, typer.Option(help="What a default costs.")] = None,
    coverage: Annotated[list[float] | None, typer.Option(help="A target for `set`. Repeatable.")] = None,
    max_default_rate: Annotated[
        list[float] | None, typer.Option(help="A target for `cutoff`. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare rules and targets by the approvals, reviews and losses that they would bring."""
    monitor = load_monitor(file)
    if out and out.suffix.lower() not in (".png", ".svg"):
        raise ReliaxError(f"--out {out} must end in .png or .svg")
    from reliax.recalibration.simulate import Choices, simulate

    location = file_or_table(monitor, data, table, url_env, connection)
    studies = simulate(monitor, location, Choices(margin, loss, coverage or (), max_default_rate or ()))
    if as_json:
        print_json([asdict(study) for study in studies])
    for study in [] if as_json else studies:
        _print_study(study)
    if out:
        from reliax.charts import save_charts
        from reliax.recalibration.simulation_chart import simulation_chart

        charts = simulation_chart({_heading(study): study.simulation for study in studies})
        save_charts(charts, out, width=1100)


def _heading(study: "Study") -> str:
    version = f"Model version {study.model_version}: " if study.model_version else ""
    bad = formatting.percent(study.default_rate)
    return f"{version}{study.rows:,} decisions with outcomes, of which {bad} went bad"


def _print_study(study: "Study") -> None:
    effects = study.simulation.effects
    rows = [["lender alone", *_cells(study.simulation.lender_alone)]]
    for effect in effects:
        rows += [[effect.name, *_cells(effect.book)], ["  confidence", *_cells(effect.confidence_cut)]]
    console.print(_heading(study), style="bold")
    print_table(
        ("Per 1,000", "Approve", "Review", "Decline", "Bad\napprove", "Wrong\nreject", "Margin"), rows
    )
    console.print("* is the monitor's policy. `confidence` reviews as many, nearest the lender's cut.")
    for effect in effects:
        if not effect.book.approved:
            console.print(f"{effect.name} proves no approval, so it would approve nothing automatically.")
        if effect.rule == "set" and effect.defaulters_coverage is not None:
            console.print(
                f"{effect.name} held {formatting.percent(effect.coverage)} of outcomes, and "
                f"{formatting.percent(effect.defaulters_coverage)} of defaults."
            )
    for note in study.notes:
        console.print(note)


def _cells(book: "Book") -> list[str]:
    counts = (book.approved, book.reviewed, book.declined)
    return [
        *(f"{count:,.0f}" for count in counts),
        f"{book.bad_approvals:.1f}",
        f"{book.wrong_rejections:.1f}",
        "" if book.margin is None else f"{book.margin:,.0f}",
    ]
