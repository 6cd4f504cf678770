"""Progress of long work. Jobs report it; only the CLI shows it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def _silent(description: str, total: int | None) -> Iterator[Advance]:
    yield lambda done: None


display: ContextVar[Display] = ContextVar("display", default=_silent)


def progress(description: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Use as `with progress("Scoring", rows) as advance`, and call `advance(n)` as work is done."""
    return display.get()(description, total)


@contextmanager
def quietly() -> Iterator[None]:
    """For the steps of work whose own progress is shown."""
    token = display.set(_silent)
    try:
        yield
    finally:
        display.reset(token)
