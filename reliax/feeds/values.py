"""Cells to values, a column at a time. A value comes out the same whichever format held it."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_ID_CHARACTERS = 200
MAX_CATEGORY_CHARACTERS = 1_000

_PADDING = " \t\r\n\0\u00a0\u2009\u202f\u200b\u3000\ufeff"
# Spaces that look like any other, and marks that cannot be seen.
_LOOKALIKES = str.maketrans("\u00a0\u2007\u2009\u202f", "    ", "\u00ad\u200b\u2060\ufeff")
NO_TEXT = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class Parsed:
    values: pa.Array
    unreadable: np.ndarray | None = None
    """True for each cell that holds something other than a value. Its value is null."""
    why: str = ""
    """What is wrong with those cells, as the end of a sentence that starts with the column's name."""


def text_bytes(cells: pa.Array) -> bytes:
    """A text column's cells end to end, for a quick search."""
    _, offsets, data = cells.buffers()
    if data is None or not len(cells):
        return b""
    start, end = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]]
    return bytes(data[start:end])


def flags(condition: pa.Array) -> np.ndarray:
    """As a NumPy mask, in which null is false."""
    return (condition.fill_null(False) if condition.null_count else condition).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(text, pattern))


def folded(title: str) -> str:
    """A column's name, whatever its case and spaces."""
    return " ".join(unicodedata.normalize("NFKC", title).replace("\ufeff", "").casefold().split())


def as_text(cells: pa.Array) -> pa.Array:
    if cells.type == pa.string():
        return cells
    if pa.types.is_nested(cells.type) or pa.types.is_fixed_size_binary(cells.type):
        items = cells.to_pylist()
        written = [
            None if item is None else json.dumps(item, default=str, ensure_ascii=False) for item in items
        ]
        return pa.array(written, pa.string())
    if pa.types.is_floating(cells.type):
        # Arrow would write a long whole number with an exponent.
        numbers = cells.cast(pa.float64())
        exact = 2.0**24 if cells.type == pa.float32() else 2.0**53
        whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), exact))
        digits = pc.if_else(whole, numbers, 0.0).cast(pa.int64()).cast(pa.string())
        return pc.if_else(pc.is_nan(numbers), NO_TEXT, pc.if_else(whole, digits, cells.cast(pa.string())))
    return cells.cast(pa.string())


def filled_text(cells: pa.Array, missing: Sequence[str] = ()) -> pa.Array:
    """Trimmed text, null where the cell is blank or stands for a missing value."""
    text = pc.utf8_trim(as_text(cells), _PADDING)
    blank = pc.is_in(text, pa.array(["", *missing], pa.string()))
    return pc.if_else(blank, NO_TEXT, text) if blank.true_count else text


def each_distinct(cells: pa.Array, parse: Callable[[pa.Array], Parsed]) -> Parsed:
    """Parses each distinct cell once."""
    encoded = cells.dictionary_encode()
    parsed = parse(encoded.dictionary)
    values = parsed.values.take(encoded.indices)
    if parsed.unreadable is None or not parsed.unreadable.any():
        return Parsed(values)
    return Parsed(values, flags(pa.array(parsed.unreadable).take(encoded.indices)), parsed.why)


def canonical(text: str) -> str:
    """One spelling for what different writers make of the same value: 1.0 and 1, True and true."""
    text = unicodedata.normalize("NFC", text.strip(_PADDING).translate(_LOOKALIKES))
    if whole := re.fullmatch(r"(-?\d+)\.0+", text):
        return "0" if whole[1] == "-0" else whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def parse_categories(cells: pa.Array, missing: Sequence[str] = ()) -> Parsed:
    blank = {"", "NaN", "nan", *map(canonical, missing)}

    def parse(distinct: pa.Array) -> Parsed:
        texts = [canonical(text or "") for text in as_text(distinct).to_pylist()]
        bad = [len(text) > MAX_CATEGORY_CHARACTERS or "\0" in text for text in texts]
        values = [None if unfit or text in blank else text for text, unfit in zip(texts, bad, strict=True)]
        why = f"holds a NUL or is over the limit of {MAX_CATEGORY_CHARACTERS:,} characters"
        return Parsed(pa.array(values, pa.string()), np.array(bad, bool), why)

    return each_distinct(as_text(cells) if pa.types.is_nested(cells.type) else cells, parse)


def parse_free_text(cells: pa.Array) -> Parsed:
    """Text that is only carried through. PostgreSQL cannot store a NUL, so that alone is dropped."""
    text = pc.if_else(filled_text(cells).is_valid(), as_text(cells), NO_TEXT)
    return Parsed(pc.replace_substring(text, "\0", "") if b"\0" in text_bytes(text) else text)


def parse_ids(cells: pa.Array) -> Parsed:
    if pa.types.is_integer(cells.type):
        return Parsed(cells.cast(pa.string()))
    ids = filled_text(cells)
    content = text_bytes(ids)
    bad = flags(pc.greater(pc.utf8_length(ids), MAX_ID_CHARACTERS))
    if pa.types.is_floating(cells.type):
        limit = 2.0**24 if cells.type == pa.float32() else 2.0**53
        bad = bad | flags(pc.greater_equal(pc.abs(cells.cast(pa.float64())), limit))
    if b"." in content or b"+" in content or b"\0" in content:
        bad = bad | matches(ids, r"^\d([.,]\d+)?[eE]\+\d+$|\x00")
        ids = pc.replace_substring_regex(ids, r"^(\d+)\.0$", r"\1")
    if not bad.any():
        return Parsed(ids)
    why = (
        f"is not an id: it was rounded as a number, holds a NUL or is over {MAX_ID_CHARACTERS} characters; "
        "export ids as text"
    )
    return Parsed(pc.if_else(pa.array(bad), NO_TEXT, ids), bad, why)
