"""A file that stops in its last number looks whole. Only the missing newline gives it away."""

import fcntl
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from reliax.errors import FeedError
from reliax.feeds.sources import (
    ARRIVING_SECONDS,
    Source,
    StillWriting,
    age,
    codec,
    file_errors,
    open_bytes,
    suffix,
)


def ends_a_line(source: Source) -> bool:
    with open_bytes(source) as stream:
        stream.seek(max(stream.size() - 4, 0))
        return stream.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def await_last_newline(source: Source, feed: Sequence[Source]) -> None:
    """Some writers never end with a newline, so it is awaited only on a sign that one is to come."""
    if source.path is None or codec(source):
        return
    with file_errors(source.name, bool(source.store)):
        if age(source) >= ARRIVING_SECONDS or ends_a_line(source):
            return
        if not source.store and _is_open_for_writing(source.path):
            raise _awaited(source, "and its writer seems to have it open")
    alike = [other for other in feed if other != source and suffix(other) == suffix(source)]
    for other in [other for other in alike if not codec(other)][-3:]:
        ended = False
        with suppress(FeedError), file_errors(other.name, bool(other.store)):
            ended = ends_a_line(other)
        if ended:
            raise _awaited(source, f"as {other.name} does")


def _awaited(source: Source, sign: str) -> StillWriting:
    return StillWriting(
        f"{source.name} is still being written: it does not end with a newline, {sign}. "
        f"It is read once it has one, or is {ARRIVING_SECONDS // 60} minutes old"
    )


def _is_open_for_writing(path: str) -> bool:
    """Linux refuses a read lease on such a file. It tells only the owner, and NFS may always refuse."""
    if sys.platform != "linux":
        return False
    with Path(path).open("rb") as file:
        try:
            # A writer that opens the file just now sends its leaseholder a signal, by default a fatal one.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False
