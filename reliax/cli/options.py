"""Arguments that several commands share."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer


def parse_day(text: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a date such as 2026-03-31") from None
    if not 1900 <= day.year < 3000:
        raise typer.BadParameter(f"{text} is not between the years 1900 and 2999")
    return day


def _not_blank(text: str) -> str:
    if not text.strip():
        raise typer.BadParameter("it must not be blank")
    return text.strip()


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
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
