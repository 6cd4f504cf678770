"""JSON Lines: one object a line. Arrow reads a regular block, and Python one that it refuses."""

import codecs
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from reliax.errors import FeedError
from reliax.feeds.chunks import MAX_ROW_BYTES, Chunk, Request, plain_array, row_too_long, rows_per_read
from reliax.feeds.numbers import with_plain_point
from reliax.feeds.sources import Source, in_memory, open_bytes
from reliax.feeds.values import folded

_BLOCK_BYTES = 32 << 20
_SAMPLE_LINES = 100


class _Number(str):
    """A number as it was written, so that a long id keeps its digits."""


_decoder = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number)


class JsonLinesFile:
    def __init__(self, source: Source, request: Request) -> None:
        """Writers leave out null values, so this reads on until it has met every requested key."""
        self._source, self._numeric = source, request.numeric
        keys: dict[str, Any] = {}
        awaited = set(map(folded, request.names)) - set(map(folded, source.constants))
        for count, line in enumerate(chain.from_iterable(self._blocks(1 << 16))):
            if count == 0 and line.lstrip().startswith(b"["):
                raise FeedError(f"{source.name} is one JSON array; write it as JSON Lines, one object a line")
            record = _record(line) or {}
            awaited -= set(map(folded, record.keys() - keys.keys()))
            keys |= record
            if count >= _SAMPLE_LINES and not awaited:
                break
        if not keys:
            raise FeedError(f"{source.name} is not JSON Lines in UTF-8: no line is a whole JSON object")
        self.titles = list(keys)

    def chunks(self, positions: Mapping[str, int]) -> Iterator[Chunk]:
        keys, first_line = {name: self.titles[at] for name, at in positions.items()}, 1
        for block in self._blocks(min(_BLOCK_BYTES, rows_per_read(len(keys)) * 20 * len(self.titles))):
            numbers = first_line + np.flatnonzero([not line.isspace() for line in block])
            lines = [block[at] for at in (numbers - first_line).tolist()]
            yield self._by_arrow(lines, numbers, keys) or self._by_python(lines, numbers, keys)
            first_line += len(block)

    def _blocks(self, size: int) -> Iterator[list[bytes]]:
        """Whole lines, about `size` bytes of them at a time."""
        with open_bytes(self._source) as stream:
            reader = io.BufferedReader(stream)
            while block := reader.read(size) + reader.readline(MAX_ROW_BYTES + 1):
                lines = io.BytesIO(block.removeprefix(codecs.BOM_UTF8)).readlines()
                if max(map(len, lines), default=0) > MAX_ROW_BYTES:
                    raise row_too_long(self._source.name)
                yield lines

    def _by_arrow(self, lines: Sequence[bytes], numbers: np.ndarray, keys: dict[str, str]) -> Chunk | None:
        sample, types = [_record(line) or {} for line in lines[:_SAMPLE_LINES]], {}
        for name, key in keys.items():
            example = next((record[key] for record in sample if record.get(key) is not None), None)
            if isinstance(example, _Number) or (example is None and name in self._numeric):
                types[key] = pa.float64() if name in self._numeric else pa.int64()
            else:
                types[key] = pa.bool_() if isinstance(example, bool) else pa.string()
        with suppress(pa.ArrowInvalid):
            table = arrow_json.read_json(
                in_memory([b"".join(lines)]),
                arrow_json.ReadOptions(block_size=2 * MAX_ROW_BYTES),
                arrow_json.ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            if len(table) == len(lines):
                return Chunk({name: plain_array(table[key]) for name, key in keys.items()}, numbers)
        return None

    def _by_python(self, lines: Sequence[bytes], numbers: np.ndarray, keys: dict[str, str]) -> Chunk:
        records = [_record(line) for line in lines]
        cells = {
            name: pa.array([_cell((r or {}).get(key), name in self._numeric) for r in records], pa.string())
            for name, key in keys.items()
        }
        broken = {at: "the line is not a JSON object" for at, record in enumerate(records) if record is None}
        return Chunk(cells, numbers, broken)


def _record(line: bytes) -> dict[str, Any] | None:
    try:
        record = _decoder.decode(line.decode())
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _cell(value: Any, numeric: bool) -> str | None:
    if isinstance(value, _Number):
        return None if value == "NaN" else with_plain_point(value) if numeric else value
    if value is None or isinstance(value, str):
        return value and value.encode(errors="replace").decode()
    return json.dumps(value, ensure_ascii=False)
