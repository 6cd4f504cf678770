"""Users' text in the Markdown that Airflow renders."""

import re
from collections.abc import Iterable, Sequence

_HARMLESS = re.compile(r"(?!.*(www\.|://))[A-Za-z0-9 ,.:;%()'/+=–−-]*", re.IGNORECASE)


def code(text: object) -> str:
    """A code span. Backslashes would not do: Airflow's renderer makes links of escaped addresses too."""
    line = " ".join(str(text).splitlines())
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}"


def plain(text: object) -> str:
    """For a cell, or for the middle of a line."""
    # A bar ends a cell even inside a code span.
    line = str(text).replace("|", "¦")
    return line if _HARMLESS.fullmatch(line) else code(line)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[plain(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
