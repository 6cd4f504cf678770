"""A scorecard's table, as lenders write it: a row for each bin, with its characteristic and its points."""

import math
import re
from collections import defaultdict
from itertools import pairwise

from reliax.config import Monitor
from reliax.errors import FeedError
from reliax.feeds.named_columns import column_names, read_table
from reliax.methods.scorecard import Characteristic

_TITLES = {
    "characteristic": ("characteristic", "variable", "field", "feature"),
    "bin": ("bin", "attribute", "band"),
    "points": ("points", "score"),
}
_BASE = re.compile(r"\W*(base ?points|base|base score|intercept|constant)\W*", re.IGNORECASE)
_MISSING, _SPECIAL = {"missing", "blank", "null", "nan"}, {"special"}
_OTHER = {"other", "others", "all other", "else"}
_NUMBER = r"([-+]?(?:inf(?:inity)?|low|high|\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d*\.?\d+(?:e[-+]?\d+)?))"
_PLAIN = r"([-+]?(?:inf(?:inity)?|\d*\.?\d+(?:e[-+]?\d+)?))"
_SIGNS = {"≤": "<=", "≥": ">=", "–": "-", "−": "-", "∞": "inf"}
_WORDS = {"under": "<", "below": "<", "up to": "<=", "over": ">", "above": ">"}


def read_scorecard(monitor: Monitor) -> tuple[Characteristic, ...]:
    if (name := monitor.decisions.scorecard) is None:
        return ()
    path = monitor.file.parent / name
    found = {title.strip().casefold(): title for title in column_names(path, [*_TITLES])}
    titles = [next((found[name] for name in names if name in found), None) for names in _TITLES.values()]
    if None in titles:
        raise FeedError(f"{name}: a scorecard needs the columns characteristic, bin and points")
    *texts, points = filter(None, titles)
    fields = {field.casefold(): field for field in monitor.features.names}
    bins: dict[str, list[tuple[str, float]]] = defaultdict(list)
    characteristic = ""
    for row in read_table(path, [points], texts).to_pylist():
        # A spreadsheet often names a characteristic on its first row only.
        characteristic = row[texts[0]] or characteristic
        if _BASE.fullmatch(characteristic):
            continue
        if characteristic.casefold() not in fields:
            raise FeedError(f"{name}: the characteristic {characteristic!r} is not under `features`")
        if row[points] is None:
            raise FeedError(f"{name}: a bin of {characteristic!r} has no points")
        bins[fields[characteristic.casefold()]].append((row[texts[1]] or "missing", row[points]))
    try:
        return tuple(
            _characteristic(field, rows, field in monitor.features.numeric) for field, rows in bins.items()
        )
    except ValueError as error:
        raise FeedError(f"{name}: {error}") from None


def _characteristic(name: str, rows: list[tuple[str, float]], numeric: bool) -> Characteristic:
    missing = next((points for label, points in rows if label.casefold() in _MISSING), None)
    special = next((points for label, points in rows if label.casefold() in _SPECIAL), None)
    rows = [row for row in rows if row[0].casefold() not in _MISSING | _SPECIAL]
    if not rows:
        raise ValueError(f"{name!r} has no bin for its values")
    edges: tuple[float, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()
    if numeric:
        rows.sort(key=lambda row: _range(name, row[0]))
        edges = tuple(_edge(name, below[0], above[0]) for below, above in pairwise(rows))
    else:
        groups = tuple(_categories(label) for label, _ in rows)
        members = [category for group in groups for category in group or ("other",)]
        if len(set(members)) < len(members):
            raise ValueError(f"a category of {name!r} is in two bins")
    labels, points = zip(*rows, strict=True)
    return Characteristic(name, labels, points, edges, groups, missing, special)


def _range(name: str, label: str) -> tuple[float, float]:
    """The least and the greatest number in the bin."""
    text = label.casefold()
    for old, new in (_SIGNS | _WORDS).items():
        text = text.replace(old, new)
    text = re.sub(rf"\s+|{re.escape(name.casefold())}|\bx\b", "", text)
    if match := re.fullmatch(rf"([\[(]){_PLAIN}[,;]{_PLAIN}([\])])", text):
        low, high, low_open, high_open = match[2], match[3], match[1] == "(", match[4] == ")"
    elif match := re.fullmatch(rf"{_NUMBER}(<=?)(<=?){_NUMBER}", text):
        low, high, low_open, high_open = match[1], match[4], match[2] == "<", match[3] == "<"
    elif match := re.fullmatch(rf"{_NUMBER}(?:-|to)(<?){_NUMBER}", text):
        low, high, low_open, high_open = match[1], match[3], False, bool(match[2])
    elif match := re.fullmatch(rf"(<=?){_NUMBER}", text):
        low, high, low_open, high_open = "low", match[2], False, match[1] == "<"
    elif match := re.fullmatch(rf"(>=?){_NUMBER}", text):
        low, high, low_open, high_open = match[2], "high", match[1] == ">", False
    elif match := re.fullmatch(rf"{_NUMBER}(\+?)", text):
        low, high, low_open, high_open = match[1], "high" if match[2] else match[1], False, False
    else:
        raise ValueError(
            f"the bin {label!r} of {name!r} is not a range such as [20, 30), 20-29, <20, 60+ or 0, "
            "nor Missing"
        )
    least, greatest = (
        float({"low": "-inf", "high": "inf"}.get(end, end).replace(",", "")) for end in (low, high)
    )
    return (
        math.nextafter(least, math.inf) if low_open else least,
        math.nextafter(greatest, -math.inf) if high_open else greatest,
    )


def _edge(name: str, below: str, above: str) -> float:
    """After 20-29 comes 30-39, so a bin runs up to the start of the next."""
    end, start = _range(name, below)[1], _range(name, above)[0]
    if end >= start:
        raise ValueError(
            f"the bins {below!r} and {above!r} of {name!r} overlap; say which has the edge, as in [20, 30)"
        )
    return math.nextafter(start, -math.inf)


def _categories(label: str) -> tuple[str, ...]:
    if label.casefold() in _OTHER:
        return ()
    if label.startswith("[") and (quoted := re.findall(r"'([^']*)'|\"([^\"]*)\"", label)):
        return tuple(single or double for single, double in quoted)
    return tuple(part.strip() for part in re.split(r"%,%|[,;|]", label) if part.strip())
