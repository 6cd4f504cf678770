"""What each column of a sample file seems to hold."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.errors import FeedError
from reliax.feeds import files
from reliax.feeds.chunks import Request
from reliax.feeds.numbers import count_marks, parse_numbers
from reliax.feeds.sources import file_source
from reliax.feeds.times import count_orders, parse_times
from reliax.feeds.values import filled_text, parse_categories

SAMPLE_ROWS = 50_000
_MISSING = ["NA", "N/A", "n/a", "na", "#N/A", "NULL", "null", "None", "none", "\\N", "?", "-", "."]
_FEW = 50


@dataclass(frozen=True)
class Profile:
    name: str
    kind: Literal["number", "time", "text", "empty"]
    filled: int
    distinct: int
    words: frozenset[str] = frozenset()
    """Its values in lower case, where they are few."""
    low: float = np.nan
    high: float = np.nan
    whole: bool = False
    missing: tuple[str, ...] = ()
    """Texts among its numbers or times that seem to mean missing."""
    reads_two_ways: bool = False


@dataclass(frozen=True)
class Sample:
    rows: int
    columns: tuple[Profile, ...]


def profile(path: str | Path, encoding: str = "utf-8") -> Sample:
    source = file_source(path)
    names = [name for name in files.column_names(source, Request({}, encoding=encoding)) if name]
    numbers = [name for name in names if re.fullmatch(r"[-+]?[\d.,]+", name)]
    if 5 * len(numbers) > len(names):
        raise FeedError(
            f"{source.name} seems to have no header: {len(numbers)} of the {len(names)} cells in its "
            f"first row are numbers. Add a first line that names the {len(names)} columns, "
            "separated as the cells are"
        )
    chunk = next(files.read_chunks(source, Request(dict.fromkeys(names, ""), encoding=encoding)), None)
    if chunk is None or not names:
        raise FeedError(f"{source.name} has no rows")
    columns = tuple(_profile(name, cells[:SAMPLE_ROWS]) for name, cells in chunk.cells.items())
    return Sample(min(len(chunk), SAMPLE_ROWS), columns)


def _profile(name: str, cells: pa.Array) -> Profile:
    text = filled_text(cells).drop_null()
    distinct = text.unique()
    stand_ins = tuple(word for word in _MISSING if pc.index(distinct, word).as_py() >= 0)
    text = filled_text(text, stand_ins).drop_null()
    if not len(text):
        return Profile(name, "empty", 0, 0)
    count = len(distinct) - len(stand_ins)
    few = parse_categories(text).values.drop_null().unique().to_pylist() if count <= _FEW else []
    words = frozenset(word.casefold() for word in few)
    marks = count_marks(text)
    numbers = parse_numbers(text, mark="," if marks[","] > marks["."] else ".").values.drop_null().to_numpy()
    # A leading zero marks a code.
    is_number = len(numbers) >= 0.9 * len(text) and not pc.match_substring_regex(text, r"^0\d").true_count
    if is_number and not words & {"true", "false"} and not _is_named_as_a_time(name, text):
        whole = bool((numbers == np.floor(numbers)).all())
        return Profile(
            name, "number", len(text), count, words, numbers.min(), numbers.max(), whole, stand_ins
        )
    if _mostly_times(text):
        orders = count_orders(text)
        unsure = bool(orders["both"]) and not (orders["day"] or orders["month"])
        return Profile(name, "time", len(text), count, missing=stand_ins, reads_two_ways=unsure)
    return Profile(name, "text", len(text), count, words)


def _is_named_as_a_time(name: str, text: pa.Array) -> bool:
    """Numbers such as 20250304 are dates only where the column's name says so."""
    return bool(re.search(r"(?i)date|time|(^|[_ ])(at|day|dt|ts)$", name)) and _mostly_times(text)


def _mostly_times(text: pa.Array) -> bool:
    some = text[:1000]
    unread = min(
        parse_times(some, ZoneInfo("UTC"), order).values.null_count for order in (lambda: True, lambda: False)
    )
    return unread <= 0.1 * len(some)
