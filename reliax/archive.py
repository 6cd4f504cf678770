"""Frozen dataclasses as bytes: a NumPy archive of their arrays, with the rest as JSON. Never pickle."""

import dataclasses
import io
import json
from datetime import date
from functools import cache
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import ConfigDict, TypeAdapter

T = TypeVar("T")


def dump(value: object) -> bytes:
    """The same value always gives the same bytes."""
    arrays: dict[str, Any] = {}

    def set_aside(kind: str, array: np.ndarray) -> dict[str, list[str]]:
        arrays[name := str(len(arrays))] = np.ascontiguousarray(array)
        return {"$": [kind, name]}

    def encode(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return set_aside("array", item)
        if isinstance(item, bytes):
            return set_aside("bytes", np.frombuffer(item, np.uint8))
        if isinstance(item, pa.Table):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), item.schema) as stream:
                stream.write_table(item)
            return set_aside("table", np.frombuffer(sink.getvalue(), np.uint8))
        if isinstance(item, date):
            return item.isoformat()
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}

    outline = json.dumps(value, default=encode, sort_keys=True).encode()
    np.savez(content := io.BytesIO(), outline=np.frombuffer(outline, np.uint8), allow_pickle=False, **arrays)
    return content.getvalue()


def load(kind: type[T], content: bytes) -> T:
    arrays = np.load(io.BytesIO(content), allow_pickle=False)

    def decode(item: dict[str, Any]) -> Any:
        match item:
            case {"$": ["array", name]}:
                return arrays[name]
            case {"$": ["bytes", name]}:
                return arrays[name].tobytes()
            case {"$": ["table", name]}:
                return pa.ipc.open_stream(pa.py_buffer(arrays[name])).read_all()
        return item

    return _adapter(kind).validate_python(json.loads(arrays["outline"].tobytes(), object_hook=decode))  # type: ignore[arg-type]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # A bare dataclass takes no config, but one inside a union does.
    return TypeAdapter(kind | None, config=ConfigDict(arbitrary_types_allowed=True))
