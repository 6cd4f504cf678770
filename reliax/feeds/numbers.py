"""Numbers as people write them. Only a cell that reads both ways, such as 1,234, needs a decimal mark."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.feeds.values import Parsed, as_text, filled_text, flags, text_bytes

_PLAIN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_BOTH_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACE = "[ '’\u00a0\u2009\u202f]"
_NO_TEXT = pa.scalar(None, pa.string())


def _written_with(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}((\{group}\d{{3}})+|({_SPACE}\d{{3}})+)|[1-9]\d?(\{group}\d\d)+\{group}\d{{3}}"
    return rf"^[+-]?((\d+|{grouped})(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?$"


_WITH_POINT, _WITH_COMMA = _written_with(".", ","), _written_with(",", ".")


@dataclass(frozen=True)
class MarkCounts:
    """Cells that read only with a decimal point, only with a decimal comma, or both ways."""

    point: int = 0
    comma: int = 0
    both_ways: int = 0

    def __add__(self, other: "MarkCounts") -> "MarkCounts":
        return MarkCounts(
            self.point + other.point, self.comma + other.comma, self.both_ways + other.both_ways
        )


def count_marks(cells: pa.Array) -> MarkCounts:
    if cells.type != pa.string():
        return MarkCounts()
    text = _bare(filled_text(cells))
    point, comma = _matches(text, _WITH_POINT), _matches(text, _WITH_COMMA)
    return MarkCounts(
        int((point & ~comma).sum()), int((comma & ~point).sum()), int(_matches(text, _BOTH_WAYS).sum())
    )


def may_use_decimal_comma(cells: pa.Array) -> bool:
    return cells.type == pa.string() and b"," in text_bytes(cells)


def parse_numbers(cells: pa.Array, missing: Sequence[str] = (), mark: str = ".", prefix: str = "") -> Parsed:
    """As float64. NaN is null and −0 is 0. `mark` is the decimal mark of the cells that read both ways."""
    kind = cells.type
    if kind == pa.float64() or pa.types.is_integer(kind) or kind == pa.bool_():
        return Parsed(_tidy(cells if kind == pa.float64() else cells.cast(pa.float64(), safe=False), missing))
    if kind != pa.string():
        # A float32 or a decimal goes by way of its shortest text, which is what a CSV of it would hold.
        cells, mark = cells.cast(pa.string()) if kind == pa.float32() else as_text(cells), "."
    if mark == "." and (plain := _cast_plain(cells)) is not None:
        return Parsed(_tidy(plain, missing))
    text = filled_text(cells, missing)
    odd = flags(text.is_valid()) & ~_matches(text, _PLAIN)
    if mark == ",":
        odd |= _matches(text, _BOTH_WAYS)
    rewritten = pc.replace_with_mask(text, pa.array(odd), _rewritten(text.filter(odd), mark))
    unreadable = odd & flags(rewritten.is_null())
    setting = f"; if the text means missing, list it in `{prefix}missing`"
    return Parsed(_tidy(rewritten.cast(pa.float64()), missing), unreadable, f"is not a number{setting}")


def _cast_plain(cells: pa.Array) -> pa.Array | None:
    """The quick way, for a column of nothing but plain numbers and empty cells."""
    offsets = np.frombuffer(cells.buffers()[1], np.int32)[cells.offset : cells.offset + len(cells) + 1]
    filled = offsets[1:] > offsets[:-1]
    if not filled.all():
        cells = pc.if_else(pa.array(filled), cells, _NO_TEXT)
    try:
        # A cast that fails on every cell is slow, so a few go first.
        if len(cells) > 1000:
            cells[:100].cast(pa.float64())
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _tidy(numbers: pa.Array, missing: Sequence[str]) -> pa.Array:
    values = numbers.to_numpy(zero_copy_only=False) + 0.0
    blank = np.isnan(values)
    for code in missing:
        with suppress(ValueError):
            blank |= values == float(code)
    valid = None
    if blank.any():
        values[blank] = 0.0
        valid = pa.py_buffer(np.packbits(~blank, bitorder="little"))
    return pa.Array.from_buffers(pa.float64(), len(values), [valid, pa.py_buffer(values)])


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(text, pattern))


def _bare(text: pa.Array) -> pa.Array:
    """Without a currency or per cent sign, and with a plain minus in front."""
    content = text_bytes(text)
    if not content.translate(None, b"0123456789.,"):
        return text
    for pattern, replacement in (
        ("[−–]", "-"),
        (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
        (rf"^([+-]?)[$€£¥₹]{_SPACE}?", r"\1"),
        (rf"{_SPACE}?[$€£¥₹%]$", ""),
        ("(?i)^true$", "1"),
        ("(?i)^false$", "0"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _rewritten(text: pa.Array, mark: str) -> pa.Array:
    """As plain numbers, and null where there is none."""
    bare = _bare(text)
    point, comma = _matches(bare, _WITH_POINT), _matches(bare, _WITH_COMMA)
    by_comma = comma & (~point | (mark == ","))
    plain = pc.if_else(
        pa.array(by_comma),
        pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", "."),
        pc.replace_substring(bare, ",", ""),
    )
    if text_bytes(plain).translate(None, b"0123456789.+-"):
        plain = pc.replace_substring_regex(plain, _SPACE, "")
    if b"%" in text_bytes(text):
        # As an exponent, so that 12.3% is the very number that 0.123 is.
        plain = pc.if_else(
            pc.match_substring(text, "%"), pc.binary_join_element_wise(plain, "e-2", ""), plain
        )
    return pc.if_else(pa.array((point | comma) & _matches(plain, _PLAIN)), plain, _NO_TEXT)
