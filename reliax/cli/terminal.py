"""Output for people. Markup is off, so names from the data stay text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from reliax.progress import Advance

console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    console.print(table)


def print_pairs(pairs: Mapping[str, object]) -> None:
    """Headed lines. They are not wrapped, so that a command among them can be copied."""
    for heading, text in pairs.items():
        console.print(f"  {heading:<14} {text}")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Advance]:
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)
