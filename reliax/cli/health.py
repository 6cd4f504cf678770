from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from reliax.cli.options import AsJson, Until, parse_day
from reliax.cli.terminal import console, print_json, print_table
from reliax.config import load_monitor
from reliax.errors import ReliaxError
from reliax.formatting import UNKNOWN, Unit, count, decimal, percent, write

commands = typer.Typer()


@commands.command()
def compare(
    champion: Annotated[Path, typer.Argument(metavar="CHAMPION.yaml", help="The model in use.")],
    challenger: Annotated[
        Path | None,
        typer.Argument(metavar="[CHALLENGER.yaml]", help="By default, the champion's `challenger`."),
    ] = None,
    first: Annotated[
        date | None,
        typer.Option("--date", parser=parse_day, metavar="YYYY-MM-DD", help="The first day of decisions."),
    ] = None,
    until: Until = None,
    approval_rate: Annotated[
        float | None, typer.Option(min=0, max=1, help="For the swap sets. By default, the lender's own.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare two models on the decisions that both scored: Gini, calibration and swap sets."""
    monitor = load_monitor(champion)
    if first and until and until < first:
        raise ReliaxError(f"--until {until} is before --date {first}")
    from reliax.health import compare as comparing
    from reliax.warehouse.database import reading

    rival = load_monitor(challenger) if challenger else comparing.challenger_of(monitor)
    if rival is None:
        raise ReliaxError(f"name the challenger's monitor file too, or set `challenger` in {champion}")
    with reading() as connection:
        found = comparing.compare(connection, monitor, rival, first, until, approval_rate=approval_rate)
    if as_json:
        print_json(asdict(found))
        return

    def interval(figure: comparing.IntervalEstimate | None, unit: Unit) -> str:
        return (
            "{} ({} to {})".format(*(write(end, unit) for end in vars(figure).values()))
            if figure
            else UNKNOWN
        )

    console.print(found.conclusion, style="bold")
    console.print(
        f"Both scored {found.decisions:,} decisions from {found.first} to {found.last}. Of those, "
        f"{found.loans:,} have an outcome at {found.horizon_days} days, and {found.defaults:,} went bad."
    )
    print_table(
        ("Model", "Decisions", "Gini", "Actual to expected", "Brier"),
        (
            (
                model.monitor,
                count(model.decisions),
                interval(model.gini, "fine"),
                interval(model.actual_to_expected, "decimal"),
                decimal(model.brier, 4),
            )
            for model in (found.champion, found.challenger)
        ),
    )
    swaps = found.swapped_in, found.swapped_out
    rows = {
        "Applicants": [count(swap.decisions) for swap in swaps],
        "With an outcome": [count(swap.loans) for swap in swaps],
        "Awaiting one": [count(swap.awaited) for swap in swaps],
        "Got no loan": [count(swap.not_lent) for swap in swaps],
        "Default rate": [interval(swap.default_rate, "percent") for swap in swaps],
    }
    if found.swapped_in.amount is not None:
        rows["Amount"] = [count(swap.amount) for swap in swaps]
        rows["Amount that went bad"] = [count(swap.defaulted_amount) for swap in swaps]
    console.print(f"If each approved {percent(found.approval_rate)}, the challenger would swap:")
    print_table(("", "In", "Out"), ((name, *cells) for name, cells in rows.items()))
    for caution in found.cautions:
        console.print(caution)
