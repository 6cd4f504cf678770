"""Numbers as people write them. Only a cell that reads both ways, such as 1,234, needs a decimal mark."""

import re
from collections.abc import Sequence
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
    content = text_bytes(cells)
    for mark in ".,":
        if mark.encode() in content and _cast_plain(cells, mark) is not None:
            # Only a cell whose mark is fourth from its end can read both ways.
            ends = _offsets(cells)[1:] - _offsets(cells)[0]
            suspects = np.frombuffer(content, np.uint8)[np.maximum(ends - 4, 0)] == ord(mark)
            both_ways = int(_matches(cells.filter(suspects), _BOTH_WAYS).sum())
            proven = content.count(mark.encode()) - both_ways
            return MarkCounts(proven if mark == "." else 0, proven if mark == "," else 0, both_ways)
    if b"." not in content and b"," not in content:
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
    if (plain := _cast_plain(cells, mark)) is not None:
        return Parsed(_tidy(plain, missing))
    text = filled_text(cells, missing)
    odd = flags(text.is_valid()) & ~_matches(text, _PLAIN)
    if mark == ",":
        odd |= _matches(text, _BOTH_WAYS)
    rewritten = pc.replace_with_mask(text, pa.array(odd), _rewritten(text.filter(odd), mark))
    unreadable = odd & flags(rewritten.is_null())
    setting = f"; if the text means missing, list it in `{prefix}missing`"
    return Parsed(_tidy(rewritten.cast(pa.float64()), missing), unreadable, f"is not a number{setting}")


def _offsets(cells: pa.Array) -> np.ndarray:
    return np.frombuffer(cells.buffers()[1], np.int32)[cells.offset : cells.offset + len(cells) + 1]


def _cast_plain(cells: pa.Array, mark: str) -> pa.Array | None:
    """The quick way, for a column of nothing but empty cells and numbers with no thousands mark."""
    offsets = _offsets(cells)
    filled = offsets[1:] > offsets[:-1]
    if mark == "," or not filled.all():
        content = text_bytes(cells)
        if mark == "," and b"." in content:
            return None
        valid = np.packbits(filled & flags(cells.is_valid()), bitorder="little")
        buffers = (valid, offsets - offsets[0], content.replace(b",", b".") if mark == "," else content)
        cells = pa.Array.from_buffers(pa.string(), len(cells), [pa.py_buffer(each) for each in buffers])
    try:
        # A cast that fails on every cell is slow, so a few go first.
        if len(cells) > 1000:
            cells[:100].cast(pa.float64())
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _tidy(numbers: pa.Array, missing: Sequence[str]) -> pa.Array:
    codes = [float(code) for code in missing if re.fullmatch(_PLAIN, code)]
    stored = np.frombuffer(numbers.buffers()[1] or b"", np.float64)
    # As an integer, −0 is the lowest of all; and the lowest of some floats is NaN if any is.
    if not len(stored) or not (codes or np.isnan(stored.min()) or stored.view(np.int64).min() == -(2**63)):
        return numbers
    values = numbers.to_numpy(zero_copy_only=False) + 0.0
    blank = np.isnan(values) | np.isin(values, codes)
    return pa.array(np.where(blank, 0.0, values), mask=blank)


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(text, pattern))


def _bare(text: pa.Array) -> pa.Array:
    """Without a currency or per cent sign, and with a plain minus in front."""
    content = text_bytes(text)
    if not content.translate(None, b"0123456789.,-") and not pc.ends_with(text, "-").true_count:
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
