from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import typer

from reliax import formatting
from reliax.cli.options import AsJson, By, MonitorFile, Until, parse_day
from reliax.cli.terminal import console, print_json, print_table
from reliax.config import load_monitor
from reliax.errors import ReliaxError

commands = typer.Typer()

_SHOWN = 20


@commands.command()
def queue(
    file: MonitorFile,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"The most rows. Default: {_SHOWN} shown, or all written.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Write the queue, with an `answer` column to fill."),
    ] = None,
) -> None:
    """Show the decisions that wait for a person, in gate mode."""
    from reliax.review import queue as reviews
    from reliax.warehouse.database import reading

    monitor = load_monitor(file)
    with reading() as connection:
        rows = reviews.queue(connection, monitor.name, limit if out else limit or _SHOWN)
    if not len(rows):
        observing = " The policy is in observe mode." if monitor.policy.mode == "observe" else ""
        console.print(f"Nothing waits for a person.{observing}")
    elif out:
        from reliax.review.decisions import write_queue

        write_queue(rows, out)
        console.print(f"Wrote {formatting.counted(len(rows), 'decision')} to {out}.")
    else:
        # Lines and not a table, which would fold an id that has to be copied.
        width = max(map(len, rows["reference"].to_pylist()))
        for row in rows.to_pylist():
            answer = row["model_answer"]
            model = f". The model: {answer}, score {row['score']:.4g}" if answer else ""
            console.print(f"{row['reference']:<{width}}  {row['route']:<10}  {row['reason']}{model}")


@commands.command()
def review(
    file: MonitorFile,
    by: By,
    decision_id: Annotated[str | None, typer.Argument(metavar="ID", help="The decision.")] = None,
    answer: Annotated[str | None, typer.Argument(metavar="ANSWER", help="approve or decline.")] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Many decisions: `decision_id` and `answer`.")
    ] = None,
    revision: Annotated[int | None, typer.Option(help="Refuse unless this is the current revision.")] = None,
    reason: Annotated[str | None, typer.Option(help="Why. It is recorded.")] = None,
    correct: Annotated[bool, typer.Option("--correct", help="Replace an answer that was released.")] = False,
) -> None:
    """Record what a reviewer decided, which releases the decision."""
    from reliax.review.decisions import Review, read_reviews, record_reviews

    monitor = load_monitor(file)
    if data and decision_id is None and revision is None:
        asked = read_reviews(data, by)
    elif decision_id and answer and not data:
        asked = [Review(decision_id, answer, by, revision)]
    else:
        raise ReliaxError("give either an ID and `approve` or `decline`, or --data FILE")
    recorded = record_reviews(monitor, asked, by, reason, correct)
    console.print(
        f"{recorded.new:,} recorded, {recorded.already_recorded:,} already released with that answer."
    )


@commands.command()
def overrides(
    file: MonitorFile,
    per: Annotated[Literal["route", "reason", "reviewer"], typer.Option(help="How to group.")] = "route",
    since: Annotated[
        date | None, typer.Option(parser=parse_day, metavar="YYYY-MM-DD", help="The first business day.")
    ] = None,
    until: Until = None,
    as_json: AsJson = False,
) -> None:
    """Report how often reviewers differ from the model and from the lender's own decision."""
    from reliax.review.overrides import count_overrides
    from reliax.warehouse.database import reading

    monitor = load_monitor(file)
    with reading() as connection:
        found = count_overrides(connection, monitor.name, per, since, until)
    if as_json:
        print_json([asdict(o) | {"model_rate": o.model_rate, "lender_rate": o.lender_rate} for o in found])
    elif not found:
        console.print("No reviews stand for those days.")
    else:
        print_table(
            (per.capitalize(), "Reviewed", "Approved", "Overrode the model", "Overrode the lender"),
            (
                (
                    o.group,
                    f"{o.reviewed:,}",
                    f"{o.approved:,}",
                    _rate(o.model_rate, o.against_model),
                    _rate(o.lender_rate, o.against_lender),
                )
                for o in found
            ),
        )


def _rate(rate: float | None, count: int) -> str:
    return formatting.UNKNOWN if rate is None else f"{formatting.percent(rate)} ({count:,})"
