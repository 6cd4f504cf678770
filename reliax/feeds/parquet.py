"""Parquet, whose columns keep their own types."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from reliax.feeds.chunks import Chunk, Request, rows_per_read, typed_chunk
from reliax.feeds.sources import Source, codec, cut_short, in_memory, open_bytes
from reliax.feeds.times import INSTANT


def column_names(source: Source, request: Request) -> list[str]:
    with _opened(source) as file:
        return list(file.schema_arrow.names)


def read_chunks(source: Source, request: Request) -> Iterator[Chunk]:
    with _opened(source) as file:
        header = file.schema_arrow.names
        titles = {name: header[at] for name, at in request.locate(header, source.name).items()}
        # Spark and Hive store instants in UTC as INT96, which Arrow reads as having no zone.
        in_utc = {column.path for column in file.schema if column.physical_type == "INT96"}
        first_row = 1
        for batch in file.iter_batches(rows_per_read(len(titles)), columns=list(set(titles.values()))):
            cells = {name: batch.column(title) for name, title in titles.items()}
            cells |= {name: cells[name].cast(INSTANT) for name, title in titles.items() if title in in_utc}
            yield typed_chunk(source.name, cells, first_row)
            first_row += len(batch)


@contextmanager
def _opened(source: Source) -> Iterator[pq.ParquetFile]:
    with open_bytes(source) as stream:
        try:
            # The footer comes last, so a file that is compressed as a whole has to be unpacked first.
            file = pq.ParquetFile(
                in_memory([stream.read()]) if codec(source) else stream,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
            )
        except pa.ArrowInvalid:
            raise cut_short(source, "it has no Parquet footer") from None
        yield file
