"""Commitments to inputs, and hashes of records. docs/hash-chain.md fixes these byte layouts."""

import os
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.digests import canonical, digest

SALT_BYTES, DIGEST_BYTES = 16, 32
# Neither byte occurs in UTF-8, so no text can pass for a boundary or for a null.
_BOUNDARY, _NULL_TEXT = b"\xfe", b"\xff"
# All bits set, which is not the NaN that a database or a library writes.
_NULL_NUMBER = -1
# So few of Python's objects stay in the processor's cache, and their memory is used again.
_HASHED_AT_ONCE = 1_000
# A record's columns that its hash takes in only where they are not null, each after its first letter.
OPTIONAL = ("exposure", "points", "grade")
QUARANTINE_FIELDS = ("decision_id", "decision_date", "reason", "source_file", "source_row", "commitment")


def input_columns(columns: Sequence[str]) -> list[str]:
    """Those of a parsed table's columns that are an applicant's inputs, in the order of the commitment."""
    return sorted(name for name in columns if name.startswith(("field:", "audit:")))


def salted(rows: pa.Table) -> pa.Table:
    """The rows' inputs as they are stored: a fresh `salt`, then the input columns."""
    salts = fixed_width(os.urandom(SALT_BYTES * len(rows)), SALT_BYTES, len(rows))
    return rows.select(input_columns(rows.column_names)).add_column(0, "salt", salts)


def commitments(inputs: pa.Table) -> bytes:
    """For each row, SHA-256 over its salt, its numbers and then its texts."""
    columns = inputs.columns[1:]
    numbers = [column for column in columns if pa.types.is_floating(column.type)]
    texts = [column for column in columns if not pa.types.is_floating(column.type)]
    return _hash_rows([salt_rows(inputs), _big_endian(numbers, len(inputs))], texts)


def salt_rows(inputs: pa.Table) -> np.ndarray:
    """(n, 16) bytes, which mean nothing where the salt is null."""
    salts = inputs["salt"].combine_chunks()
    content = np.frombuffer(salts.buffers()[1], np.uint8, len(salts) * SALT_BYTES, salts.offset * SALT_BYTES)
    return content.reshape(-1, SALT_BYTES)


def verdict_digest(verdict: Mapping[str, object]) -> bytes:
    """Nulls are left out, so that a column added later leaves old digests as they are."""
    present = {
        name: value + 0.0 if isinstance(value, float) else value
        for name, value in verdict.items()
        if value is not None
    }
    return sha256(canonical(present).encode()).digest()


def verdict_digests(verdicts: Iterable[Mapping[str, object]]) -> np.ndarray:
    return digest_rows(b"".join(map(verdict_digest, verdicts)))


def record_hashes(records: pa.Table, digests: np.ndarray, row_commitments: bytes) -> bytes:
    """For each record, SHA-256 over its verdict's digest (n, 32), its commitment and its own fields."""
    numbers = [
        records[name] for name in ("revision", "decided_us", "score", "distance", "input_p_value", "priority")
    ]
    fixed = [digests, digest_rows(row_commitments), _big_endian(numbers, len(records))]
    present = [n for n in OPTIONAL if n in records.column_names and records[n].null_count < len(records)]
    optional = [_tagged(name, records[name]) for name in present]
    return _hash_rows(fixed, [records["decision_id"], records["reason_codes"]], optional)


def digest_rows(digests: bytes) -> np.ndarray:
    """Digests that lie end to end, as (n, 32) bytes."""
    return np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_BYTES)


def raw_commitment(salt: str, raw_values: str) -> str:
    return digest(salt + raw_values)


def quarantine_line(row: Mapping[str, object]) -> bytes:
    """What a quarantined row adds to its batch's `quarantine_hash`."""
    return canonical([row[name] for name in QUARANTINE_FIELDS]).encode() + b"\n"


def _big_endian(columns: Sequence[pa.ChunkedArray], rows: int) -> np.ndarray:
    """(rows, 8 × columns) bytes: integers in two's complement, doubles in IEEE 754."""
    words = np.empty((len(columns), rows), np.int64)
    for place, column in enumerate(columns):
        if pa.types.is_floating(column.type):
            # Adding zero turns -0.0 into 0.0, as SQLite does when it stores one.
            np.add(column.to_numpy(), 0.0, out=words[place].view(np.float64))
        else:
            words[place] = column.fill_null(0).to_numpy()
        if column.null_count:
            words[place, column.is_null().to_numpy()] = _NULL_NUMBER
    return np.ascontiguousarray(words.T, ">i8").view(np.uint8)


def _tagged(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        words = fixed_width(_big_endian([column], len(column)), 8, len(column))
        column = pc.if_else(column.is_valid(), words, None)
    return pc.binary_join_element_wise(name[:1].encode(), column.cast(pa.binary()), b"")


def _hash_rows(
    fixed: Sequence[np.ndarray], texts: Sequence[pa.ChunkedArray], optional: Sequence[pa.ChunkedArray] = ()
) -> bytes:
    packed = np.hstack(fixed)
    heads = fixed_width(packed, packed.shape[1], len(packed)).cast(pa.binary())
    parts = [heads, *(text.cast(pa.binary()).fill_null(_NULL_TEXT) for text in texts)]
    messages = (
        pc.binary_join_element_wise(*parts, *optional, _BOUNDARY, null_handling="skip") if texts else heads
    )
    pieces = (messages[start : start + _HASHED_AT_ONCE] for start in range(0, len(messages), _HASHED_AT_ONCE))
    return b"".join(b"".join([sha256(message).digest() for message in piece.to_pylist()]) for piece in pieces)


def fixed_width(content: bytes | np.ndarray, width: int, rows: int) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(width), rows, [None, pa.py_buffer(content)])
