"""Arguments that several commands share."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from reliax.config import Monitor, SqlTable
from reliax.dates import IMPLAUSIBLE, is_plausible
from reliax.errors import ReliaxError


def parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a date such as 2026-03-31") from None


def parse_day(text: str) -> date:
    """A day that has begun."""
    if not is_plausible(day := parse_date(text)):
        raise typer.BadParameter(f"{text} {IMPLAUSIBLE}; check the year")
    return day


def _not_blank(text: str) -> str:
    if not text.strip():
        raise typer.BadParameter("it must not be blank")
    return text.strip()


def file_or_table(
    monitor: Monitor, data: str | None, table: str | None, url_env: str | None, connection: str | None
) -> str | SqlTable | None:
    """A table is in the database of the monitor's own feeds, unless another is named."""
    if table is None:
        if url_env or connection:
            raise ReliaxError("--url-env and --connection say where --table is; name the table too")
        return data
    if data is not None or (url_env and connection):
        raise ReliaxError(
            "give --data or --table, and with --table at most one of --url-env and --connection"
        )
    if url_env or connection:
        return SqlTable(table, url_env, connection)
    for feed in (monitor.decisions, monitor.outcomes):
        if feed and feed.table:
            return SqlTable(table, feed.url_env, feed.connection)
    raise ReliaxError(f"--table needs --url-env or --connection, since {monitor.name} reads no table itself")


MonitorFile = Annotated[Path, typer.Argument(metavar="MONITOR.yaml", help="The monitor file.")]
Day = Annotated[
    date, typer.Option("--date", parser=parse_day, metavar="YYYY-MM-DD", help="The business day.")
]
Until = Annotated[
    date | None, typer.Option(parser=parse_day, metavar="YYYY-MM-DD", help="The last day, included.")
]
By = Annotated[
    str, typer.Option("--by", callback=_not_blank, metavar="NAME", help="Who decides. It is recorded.")
]
Reason = Annotated[str, typer.Option("--reason", callback=_not_blank, help="Why. It is recorded.")]
Table = Annotated[str | None, typer.Option(metavar="NAME", help="A SQL table or view, in place of --data.")]
UrlEnv = Annotated[
    str | None,
    typer.Option(metavar="VARIABLE", help="The variable with its SQLAlchemy URL, if not the feeds'."),
]
Connection = Annotated[str | None, typer.Option(metavar="ID", help="Or its Airflow connection.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
