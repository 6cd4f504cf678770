"""Reading a file of any format, and leaving one that is not whole for a later run."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reliax.errors import FeedError
from reliax.feeds.chunks import Chunk, Request, rows_per_read, typed_chunk
from reliax.feeds.delimited import CsvFile
from reliax.feeds.excel import ExcelFile
from reliax.feeds.json_lines import JsonLinesFile
from reliax.feeds.sas import DATA_SET_START, TRANSPORT_START, SasFile
from reliax.feeds.sources import (
    Source,
    age,
    await_if_fresh,
    codec,
    cut_short,
    file_errors,
    open_bytes,
    open_seekable,
    refuse_if_changed,
    suffix,
)
from reliax.feeds.times import INSTANT
from reliax.feeds.values import folded

_SETTLING_SECONDS = 1.0
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, or a workbook whose name does not end in .xlsx",
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password",
    b"\xfd7zXZ": "compressed with xz",
    b"\x1f\x8b": "compressed, but its name does not end in .gz",
    b"ARROW1": "an Arrow file",
    b"SQLite format": "a database, which is read with `table`",
}


class Format(Protocol):
    """An opened file. A new format is one such class, and a line in `_opened`."""

    titles: list[str]

    def chunks(self, positions: Mapping[str, int]) -> Iterator[Chunk]:
        """The columns at these places in `titles`, under these names."""


class ParquetFile:
    def __init__(self, source: Source) -> None:
        self._source = source
        with self._file() as file:
            self.titles: list[str] = file.schema_arrow.names

    def chunks(self, positions: Mapping[str, int]) -> Iterator[Chunk]:
        titles, first_row = {name: self.titles[at] for name, at in positions.items()}, 1
        with self._file() as file:
            # Spark and Hive store instants in UTC as INT96, which Arrow reads as having no zone.
            in_utc = {column.path for column in file.schema if column.physical_type == "INT96"}
            for batch in file.iter_batches(rows_per_read(len(titles)), columns=list(set(titles.values()))):
                cells = {n: batch[t].cast(INSTANT) if t in in_utc else batch[t] for n, t in titles.items()}
                yield typed_chunk(self._source.name, cells, first_row)
                first_row += len(batch)

    @contextmanager
    def _file(self) -> Iterator[pq.ParquetFile]:
        with open_seekable(self._source) as stream:
            try:
                file = pq.ParquetFile(
                    stream, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit="us"
                )
            except pa.ArrowInvalid:
                raise cut_short(self._source, "it has no Parquet footer") from None
            yield file


def column_names(source: Source, request: Request) -> list[str]:
    source = source.parts[0] if source.parts else source
    with _plain_errors(source, request):
        return _titles(source, _opened(source, request).titles)


def read_chunks(source: Source, request: Request) -> Iterator[Chunk]:
    for part in source.parts or [source]:
        with _plain_errors(part, request):
            yield from _whole_file(part, request)


def _whole_file(source: Source, request: Request) -> Iterator[Chunk]:
    file = _opened(source, request)
    titles = _titles(source, file.titles)
    positions = request.locate(titles, source.name)
    stored = {name: at for name, at in positions.items() if at < len(file.titles)}
    # One chunk is held back, so that a file of one chunk is known to be whole before it is used.
    held = None
    for chunk in filter(len, file.chunks(stored or {"": 0})):
        if held:
            yield held
        cells = {
            name: chunk.cells[name]
            if name in stored
            else pa.repeat(pa.scalar(source.constants[titles[at]], pa.string()), len(chunk))
            for name, at in positions.items()
        }
        held = replace(chunk, cells=cells, file=source.name)
        held = held.only(~np.isin(held.row_numbers, source.deleted_rows))
    if isinstance(file, CsvFile | JsonLinesFile) and _stops_in_a_line(source):
        if held and len(held) - 1 in held.broken:
            await_if_fresh(source, "its last line is unfinished")
        # Many writers end with no newline, so that alone is only a reason to look again.
        time.sleep(max(_SETTLING_SECONDS - age(source), 0))
    refuse_if_changed(source)
    if held:
        yield held


def _titles(source: Source, stored: Sequence[str]) -> list[str]:
    """The file's own columns, then those that only its folders or its table's log give."""
    titles = [source.renamed.get(title, "") for title in stored] if source.renamed else list(stored)
    own = set(map(folded, titles))
    return titles + [title for title in source.constants if folded(title) not in own]


def _opened(source: Source, request: Request) -> Format:
    with open_bytes(source) as stream:
        start = stream.read(256)
    if not start.strip():
        raise cut_short(source, "it is empty")
    if start.startswith(b"PK") and suffix(source) in (".xlsx", ".xlsm"):
        return ExcelFile(source, request)
    if start.startswith((DATA_SET_START, TRANSPORT_START)) or suffix(source) == ".sas7bdat":
        return SasFile(source, request, transport=start.startswith(TRANSPORT_START))
    for signature, kind in _FOREIGN.items():
        if start.startswith(signature):
            raise FeedError(f"{source.name} is {kind}; save it as CSV, Parquet, JSON Lines or .xlsx")
    if start.startswith(b"PAR1") or suffix(source) == ".parquet":
        return ParquetFile(source)
    if suffix(source) in (".jsonl", ".ndjson", ".json") or start.startswith(b'{"'):
        return JsonLinesFile(source, request)
    return CsvFile(source, request)


def _stops_in_a_line(source: Source) -> bool:
    if codec(source):
        return False
    with open_bytes(source) as stream:
        stream.seek(max(stream.size() - 4, 0))
        return not stream.read().rstrip(b"\0").endswith((b"\n", b"\r"))


@contextmanager
def _plain_errors(source: Source, request: Request) -> Iterator[None]:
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
