"""A SAS data set or transport file. A column with a date's format comes as dates."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from reliax.errors import FeedError
from reliax.feeds.chunks import Chunk, Request, rows_per_read, typed_chunk
from reliax.feeds.sources import Source, cut_short, open_seekable

DATA_SET_START = bytes(12) + b"\xc2\xea\x81\x60"
TRANSPORT_START = b"HEADER RECORD*******LIB"
# Each chunk's reading passes over the rows before it.
MAX_ROWS = 10_000_000


class SasFile:
    def __init__(self, source: Source, request: Request, transport: bool) -> None:
        self._source, self._transport = source, transport
        # A data set states its own encoding.
        self._encoding = None if request.encoding == "utf-8" else request.encoding
        about = self._read(metadataonly=True)[1]
        self._limit(about.number_rows or 0)
        self.titles: list[str] = about.column_names

    def chunks(self, positions: Mapping[str, int]) -> Iterator[Chunk]:
        titles, size = (
            {name: self.titles[at] for name, at in positions.items()},
            rows_per_read(len(positions)),
        )
        for start in count(0, size):
            columns, _ = self._read(usecols=list(set(titles.values())), row_offset=start, row_limit=size)
            chunk = typed_chunk(self._source.name, {n: columns[t] for n, t in titles.items()}, start + 1)
            self._limit(start + len(chunk))
            yield chunk
            if len(chunk) < size:
                return

    def _limit(self, rows: int) -> None:
        if rows > MAX_ROWS:
            raise FeedError(f"{self._source.name} is over the limit of {MAX_ROWS:,} rows; split it")

    def _read(self, **options: Any) -> Any:
        import pyreadstat

        read = pyreadstat.read_xport if self._transport else pyreadstat.read_sas7bdat
        with open_seekable(self._source) as stream:
            # A transport file has no count of its rows, but is made of whole 80-byte records.
            if self._transport and stream.size() % 80:
                raise cut_short(self._source, "it stops inside a record")
            try:
                return read(stream, encoding=self._encoding, output_format="dict", **options)
            except OverflowError:
                raise FeedError(f"{self._source.name} has a date outside the years 1 to 9999") from None
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
                if "encoding" in str(error):
                    raise UnicodeError from None
                raise cut_short(self._source, "it is not a whole SAS file") from None
