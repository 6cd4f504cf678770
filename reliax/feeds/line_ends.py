"""A file that stops in its last number looks whole. Only the missing newline gives it away."""

from collections.abc import Sequence
from contextlib import suppress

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
    """Some writers never end with a newline, so the feed's other files say whether one is to come."""
    if source.path is None or codec(source):
        return
    with file_errors(source.name, bool(source.store)):
        if age(source) >= ARRIVING_SECONDS or ends_a_line(source):
            return
    alike = [other for other in feed if other != source and suffix(other) == suffix(source)]
    for other in [other for other in alike if not codec(other)][-3:]:
        ended = False
        with suppress(FeedError), file_errors(other.name, bool(other.store)):
            ended = ends_a_line(other)
        if ended:
            raise StillWriting(
                f"{source.name} is still being written: it does not end with a newline, as {other.name} "
                f"does. It is read once it has one, or is {ARRIVING_SECONDS // 60} minutes old"
            )
