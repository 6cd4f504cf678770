"""Reading a file of any format, and refusing one that is not whole."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import pyarrow as pa

from reliax.errors import FeedError
from reliax.feeds import delimited, json_lines, parquet
from reliax.feeds.chunks import Chunk, Request
from reliax.feeds.line_ends import ends_a_line
from reliax.feeds.sources import (
    ARRIVING_SECONDS,
    Source,
    StillWriting,
    age,
    codec,
    cut_short,
    file_errors,
    open_bytes,
    refuse_if_changed,
    suffix,
)

_SETTLING_SECONDS = 1.0
_FOREIGN = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\xfd7zXZ": "compressed with xz",
    b"\x1f\x8b": "compressed, but its name does not end in .gz",
    b"ARROW1": "an Arrow file",
    b"SQLite format": "a database, which is read with `table`",
}


def column_names(source: Source, request: Request) -> list[str]:
    with _reading(source, request):
        return list(_format(source).column_names(source, request))


def read_chunks(source: Source, request: Request) -> Iterator[Chunk]:
    with _reading(source, request):
        reader = _format(source)
        # One chunk is held back, so that a file of one chunk is known to be whole before it is used.
        held = None
        for chunk in filter(len, reader.read_chunks(source, request)):
            if held:
                yield held
            held = chunk
        if reader is not parquet:
            _refuse_unfinished_line(source, held)
        refuse_if_changed(source)
        if held:
            yield held


def _format(source: Source) -> ModuleType:
    with open_bytes(source) as stream:
        start = stream.read(256)
    if not start.strip():
        raise cut_short(source, "it is empty")
    for signature, kind in _FOREIGN.items():
        if start.startswith(signature):
            raise FeedError(f"{source.name} is {kind}; save it as CSV, Parquet or JSON Lines")
    if start.startswith(b"PAR1") or suffix(source) == ".parquet":
        return parquet
    if suffix(source) in (".jsonl", ".ndjson", ".json") or start.startswith(b'{"'):
        return json_lines
    return delimited


def _refuse_unfinished_line(source: Source, last: Chunk | None) -> None:
    """Many writers end with no newline, so that alone is only a reason to look again."""
    seconds = age(source)
    if codec(source) or seconds >= ARRIVING_SECONDS or ends_a_line(source):
        return
    if last and len(last) - 1 in last.broken:
        raise StillWriting(f"{source.name} is still being written: its last line is unfinished")
    time.sleep(max(_SETTLING_SECONDS - seconds, 0))


@contextmanager
def _reading(source: Source, request: Request) -> Iterator[None]:
    with file_errors(source.name, bool(source.store)):
        try:
            yield
        except (FeedError, OSError, UnicodeError, pa.ArrowInvalid) as error:
            # Whatever is wrong with a file that is changing may mend itself.
            refuse_if_changed(source)
            if isinstance(error, UnicodeDecodeError) and error.reason == "unexpected end of data":
                raise cut_short(source, "it ends in the middle of a character") from None
            if isinstance(error, UnicodeError):
                raise FeedError(
                    f"{source.name} is not {request.encoding.upper()} text; save it as UTF-8, "
                    "or set the feed's `encoding`, such as cp1252 or utf-16"
                ) from None
            if "Truncated compressed stream" in str(error):
                raise cut_short(source, "its compressed stream stops early") from None
            raise
