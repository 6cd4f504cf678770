from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from reliax.cli.options import AsJson
from reliax.cli.terminal import console, errors, print_json, print_table

commands = typer.Typer()


@commands.command()
def reproduce(
    folder: Annotated[Path, typer.Argument(help="The folder with taiwan.csv and german.data.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the charts go.")] = Path("reproduction"),
    main_only: Annotated[bool, typer.Option("--main-only", help="Skip damage, shift and cut-off.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rerun the published experiments, and print our figures beside theirs."""
    from reliax.reproduce import charts, protocols, published

    results = protocols.reproduce(folder, main_only)
    compared = list(published.compare(results.figures))
    if as_json:
        print_json([asdict(comparison) for comparison in compared])
    else:
        for section, rows in groupby(compared, lambda comparison: comparison.section):
            cells = ((c.figure, c.published, c.ours, "" if c.agrees else "miss") for c in rows)
            print_table((section, "Published", "Ours", ""), cells)
        console.print(f"{sum(c.agrees for c in compared)} of {len(compared)} agree within two spreads.")
    charts.save_results(results, out)
    errors.print(f"The reliability diagram and the drift chart are in {out}.")
