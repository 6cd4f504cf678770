"""Numbers as people write them. Only a cell that reads both ways, such as 1,234, needs a decimal mark."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from reliax.feeds.values import NO_TEXT, Parsed, as_text, filled_text, flags, matches, text_bytes

# As R, SQL and Excel write a missing number.
NOT_AVAILABLE = ("NA", "NULL", "null", "#N/A")

_PLAIN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_BOTH_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACE = "[ '’\u00a0\u2009\u202f]"


def _written_with(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}((\{group}\d{{3}})+|({_SPACE}\d{{3}})+)|[1-9]\d?(\{group}\d\d)+\{group}\d{{3}}"
    return rf"^[+-]?((\d+|{grouped})(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?$"


_WITH_POINT, _WITH_COMMA = _written_with(".", ","), _written_with(",", ".")


def count_marks(cells: pa.Array) -> Counter[str]:
    """How many cells read only with `.` as the decimal mark, only with `,`, or `both` ways."""
    content = text_bytes(cells) if cells.type == pa.string() else b""
    if b"." not in content and b"," not in content:
        return Counter()
    for mark in ".,":
        if mark.encode() in content and _cast_plain(cells, mark) is not None:
            # Only a cell whose mark is fourth from its end can read both ways.
            after = pc.subtract(pc.binary_length(cells), pc.find_substring(cells, mark))
            both = int(matches(cells.filter(pc.equal(after, 4)), _BOTH_WAYS).sum())
            return Counter({mark: content.count(mark.encode()) - both, "both": both})
    text = _bare(filled_text(cells))
    point, comma, both_ways = (matches(text, form) for form in (_WITH_POINT, _WITH_COMMA, _BOTH_WAYS))
    return Counter({".": (point & ~comma).sum(), ",": (comma & ~point).sum(), "both": both_ways.sum()})


def with_plain_point(number: str) -> str:
    """Where the point is surely a decimal point, a fourth decimal keeps 1.234 from reading as 1234."""
    return number + "0" if number[-4:-3] == "." and number[-3:].isdigit() else number


def parse_numbers(cells: pa.Array, missing: Sequence[str] = (), mark: str = ".", prefix: str = "") -> Parsed:
    """As float64. NaN is null and −0 is 0. `mark` is the decimal mark of the cells that read both ways."""
    kind = cells.type
    if kind == pa.float64() or pa.types.is_integer(kind) or kind == pa.bool_():
        return Parsed(_tidy(cells.cast(pa.float64(), safe=False), missing))
    if kind != pa.string():
        # A float32 or a decimal goes by way of its shortest text, which is what a CSV of it would hold.
        cells, mark = cells.cast(pa.string()) if kind == pa.float32() else as_text(cells), "."
    if (plain := _cast_plain(cells, mark)) is not None:
        return Parsed(_tidy(plain, missing))
    text = filled_text(cells, [*NOT_AVAILABLE, *missing])
    odd = flags(text.is_valid()) & ~matches(text, _PLAIN)
    if mark == ",":
        odd |= matches(text, _BOTH_WAYS)
    rewritten = pc.replace_with_mask(text, pa.array(odd), _rewritten(text.filter(odd), mark))
    why = f"is not a number; if the text means missing, list it in `{prefix}missing`"
    return Parsed(_tidy(rewritten.cast(pa.float64()), missing), odd & flags(rewritten.is_null()), why)


def _cast_plain(cells: pa.Array, mark: str) -> pa.Array | None:
    """The quick way, for a column of nothing but blanks and numbers with no thousands mark."""
    content = text_bytes(cells)
    if mark == "," and b"." in content:
        return None
    if mark == "," and b"," in content:
        # Much quicker than Arrow's replacement, which allows for a change of length.
        *layout, data = cells.buffers()
        buffers = [*layout, pa.py_buffer(data.to_pybytes().replace(b",", b"."))]
        cells = pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset)
    worded = b"N" in content or b"n" in content
    blank = pc.is_in(cells, pa.array(["", *NOT_AVAILABLE])) if worded else pc.equal(cells, "")
    cells = pc.if_else(blank, NO_TEXT, cells) if blank.true_count else cells
    try:
        # A cast that fails on every cell is slow, so a few go first.
        cells[:100].cast(pa.float64())
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _tidy(numbers: pa.Array, missing: Sequence[str]) -> pa.Array:
    blank = pc.is_nan(numbers := pc.add(numbers, 0.0))
    if codes := [float(code) + 0.0 for code in missing if re.fullmatch(_PLAIN, code)]:
        blank = pc.or_(blank, pc.is_in(numbers, pa.array(codes)))
    return pc.if_else(blank, None, numbers) if blank.true_count else numbers


def _bare(text: pa.Array) -> pa.Array:
    """Without a currency or per cent sign, and with a plain minus in front."""
    if not text_bytes(text).translate(None, b"0123456789.,-") and not pc.ends_with(text, "-").true_count:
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
    point, comma = matches(bare, _WITH_POINT), matches(bare, _WITH_COMMA)
    plain = pc.if_else(
        pa.array(comma & (~point | (mark == ","))),
        pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", "."),
        pc.replace_substring(bare, ",", ""),
    )
    if text_bytes(plain).translate(None, b"0123456789.+-"):
        plain = pc.replace_substring_regex(plain, _SPACE, "")
    if b"%" in text_bytes(text):
        # As an exponent, so that 12.3% is the very number that 0.123 is.
        percent = pc.binary_join_element_wise(plain, "e-2", "")
        plain = pc.if_else(pc.match_substring(text, "%"), percent, plain)
    return pc.if_else(pa.array((point | comma) & matches(plain, _PLAIN)), plain, NO_TEXT)
