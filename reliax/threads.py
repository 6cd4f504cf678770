"""Work on the pieces of a large job, side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(work: Callable[[T], R], pieces: Iterable[T], threads: int = 1) -> Iterator[R]:
    """Like `map`, but other threads work on the next few pieces while the caller uses this one's result.

    `pieces` is read in the caller's thread, and only as far ahead as that needs.
    """
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for piece in pieces:
            running.append(pool.submit(work, piece))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
