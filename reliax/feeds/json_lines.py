"""JSON Lines: one object a line. Arrow reads a regular block, and Python one that it refuses."""

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from reliax.errors import FeedError
from reliax.feeds.chunks import (
    MAX_ROW_BYTES,
    BrokenRow,
    Chunk,
    Request,
    folded,
    plain_array,
    row_too_long,
    rows_per_read,
)
from reliax.feeds.sources import Source, in_memory, open_bytes

_BLOCK_BYTES = 32 << 20
_SAMPLE_LINES = 100
_NOT_AN_OBJECT = "the line is not a JSON object"


class _Number(str):
    """A number as it was written, so that a long id keeps its digits."""


_decoder = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number)


def column_names(source: Source, request: Request) -> list[str]:
    """Writers leave out null values, so this reads on until it has met every requested key."""
    keys: dict[str, None] = {}
    awaited = {folded(name) for name in request.names}
    for count, line in enumerate(chain.from_iterable(_blocks(source, 1 << 16))):
        if count == 0 and line.lstrip().startswith(b"["):
            raise FeedError(f"{source.name} is one JSON array; write it as JSON Lines, one object a line")
        for key in _record(line) or ():
            if key not in keys:
                keys[key] = None
                awaited.discard(folded(key))
        if count >= _SAMPLE_LINES and not awaited:
            break
    if not keys:
        raise FeedError(f"{source.name} is not JSON Lines in UTF-8: no line is a whole JSON object")
    return list(keys)


def read_chunks(source: Source, request: Request) -> Iterator[Chunk]:
    header = column_names(source, request)
    keys = {name: header[position] for name, position in request.locate(header, source.name).items()}
    first_line = 1
    for lines in _blocks(source, min(_BLOCK_BYTES, rows_per_read(len(keys)) * 20 * len(header))):
        numbers = np.arange(first_line, first_line + len(lines))
        first_line += len(lines)
        if any(map(bytes.isspace, lines)):
            filled = [not line.isspace() for line in lines]
            lines, numbers = list(compress(lines, filled)), numbers[filled]
        yield _regular(lines, numbers, keys, request) or _irregular(lines, numbers, keys, request)


def _blocks(source: Source, size: int) -> Iterator[list[bytes]]:
    """Whole lines, about `size` bytes of them at a time."""
    with open_bytes(source) as stream:
        reader = io.BufferedReader(stream)
        block = reader.read(size).removeprefix(codecs.BOM_UTF8)
        while block:
            lines = io.BytesIO(block).readlines()
            if not block.endswith(b"\n"):
                lines[-1] += reader.readline(MAX_ROW_BYTES)
            if max(map(len, lines)) > MAX_ROW_BYTES:
                raise row_too_long(source.name)
            yield lines
            block = reader.read(size)


def _regular(
    lines: Sequence[bytes], numbers: np.ndarray, keys: dict[str, str], request: Request
) -> Chunk | None:
    sample = [_record(line) or {} for line in lines[:_SAMPLE_LINES]]
    types = {}
    for name, key in keys.items():
        example = next((record[key] for record in sample if record.get(key) is not None), None)
        if isinstance(example, _Number) or (example is None and name in request.numeric):
            types[key] = pa.float64() if name in request.numeric else pa.int64()
        else:
            types[key] = pa.bool_() if isinstance(example, bool) else pa.string()
    try:
        table = arrow_json.read_json(
            in_memory([b"".join(lines)]),
            arrow_json.ReadOptions(block_size=2 * MAX_ROW_BYTES),
            arrow_json.ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    return Chunk({name: plain_array(table[key]) for name, key in keys.items()}, numbers)


def _irregular(lines: Sequence[bytes], numbers: np.ndarray, keys: dict[str, str], request: Request) -> Chunk:
    records = [_record(line) for line in lines]
    cells = {
        name: pa.array(
            [_cell((record or {}).get(key), name in request.numeric) for record in records], pa.string()
        )
        for name, key in keys.items()
    }
    broken = {
        position: BrokenRow(_NOT_AN_OBJECT, lines[position].decode(errors="replace").rstrip("\r\n"))
        for position, record in enumerate(records)
        if record is None
    }
    return Chunk(cells, numbers, broken)


def _record(line: bytes) -> dict[str, Any] | None:
    try:
        record = _decoder.decode(line.decode())
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _cell(value: Any, numeric: bool) -> str | None:
    if isinstance(value, _Number):
        if value == "NaN":
            return None
        # JSON's point is always a decimal point: a fourth decimal keeps 1.234 from reading both ways.
        return value + "0" if numeric and value[-4:-3] == "." and value[-3:].isdigit() else value
    if value is None or isinstance(value, str):
        return value and value.encode(errors="replace").decode()
    return json.dumps(value, ensure_ascii=False)
