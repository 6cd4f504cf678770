"""Times as people write them, to instants in UTC and to business days."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.feeds.values import Parsed, filled_text, flags, matches

INSTANT = pa.timestamp("us", "UTC")

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_QUARTER_HOUR = 900 * _SECOND
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
# Outside these lie the placeholders that databases use for no date.
_EARLIEST, _LATEST = ((datetime(year, 1, 1) - _EPOCH) // _MICROSECOND for year in (1901, 2200))

_MONTHS = ["january", "february", "march", "april", "may", "june"]
_MONTHS += ["july", "august", "september", "october", "november", "december"]
_CLOCK = (
    r"(?:(?:T|:|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"[ \x{202f}]?(?P<half>[AP]M)? ?(?P<utc>Z|UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?)?$"
)
_YEAR_FIRST = r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_YEAR_LAST = r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})"
_DATES = (
    _YEAR_FIRST,
    _YEAR_LAST,
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<day>\d\d?)[- ]?(?P<month>[A-Z]{3,9})[- ]?(?P<year>\d{4})",
    r"(?P<month>[A-Z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})",
)
# Each form of a month, and its first day in one of the forms above.
_MONTH_FORMS = {
    r"^([A-Za-z]{3,9})[-/ ]?(\d{4})$": r"01 \1 \2",
    r"^((?:19|20)\d\d)[-/M]?(0[1-9]|1[0-2])$": r"\1-\2-01",
    r"^(?:(0[1-9]|1[0-2])[-/.]?|([1-9])[-/])((?:19|20)\d\d)$": r"\3-\1\2-01",
}
# The day that each count starts from, in days before 1970.
_COUNTS = {"serial": 25_569, "sas": 3_653}
_USUAL_FORMAT = re.compile(r"(%Y.%m.%d|%d.%m.%Y|%m.%d.%Y)(.%H:%M(:%S(\.%f)?)?(%z)?)?")


class _Readings:
    """Microseconds since 1970 on the clock that each cell was written by, filled in form by form."""

    def __init__(self, count: int) -> None:
        self.micros = np.zeros(count, np.int64)
        self.is_utc = np.zeros(count, bool)
        self.known = np.zeros(count, bool)

    def set(self, where: np.ndarray | int, micros: np.ndarray | int, is_utc: np.ndarray | bool) -> None:
        self.micros[where], self.is_utc[where], self.known[where] = micros, is_utc, True


def count_orders(cells: pa.Array) -> Counter[str]:
    """Of `all` the cells, the dates that read only `day` first, only `month` first, or `both` ways."""
    if cells.type != pa.string():
        return Counter()
    parts = pc.extract_regex(filled_text(cells), f"^{_YEAR_LAST}").drop_null()
    first, second = _integers(parts, "day"), _integers(parts, "month")
    return Counter(
        day=((first > 12) & (first <= 31) & (second <= 12)).sum(),
        month=((second > 12) & (second <= 31) & (first <= 12)).sum(),
        both=((first <= 12) & (second <= 12) & (first != second)).sum(),
        all=len(cells),
    )


def parse_times(
    cells: pa.Array,
    zone: ZoneInfo,
    day_first: Callable[[], bool | None],
    date_format: str | None = None,
    missing: Sequence[str] = (),
    prefix: str = "",
    month_end: bool = False,
) -> Parsed:
    """As instants. `day_first` is asked only if a date has its year last, and may not know.

    A time with no offset is in `zone`. In the hour that repeats it is the first of the two, and in the
    hour that is skipped it is read by the clock from before the change. A month is its first day, or with
    `month_end` its last.
    """
    if not pa.types.is_timestamp(cells.type) and not pa.types.is_date(cells.type):
        cells = filled_text(cells, missing)
        if date_format is None or date_format.startswith("%Y-%m-%d"):
            cells = _cast_iso(cells)
    present = flags(cells.is_valid())
    if cells.type == pa.string():
        readings = _read_text(cells, date_format, day_first, month_end)
    else:
        readings, is_utc = _Readings(len(cells)), bool(getattr(cells.type, "tz", None))
        stamps = cells.cast(INSTANT if is_utc else pa.timestamp("us"), safe=False)
        readings.set(present, stamps.drop_null().view(pa.int64()).to_numpy(), is_utc)
    micros = readings.micros
    known = readings.known & (micros >= _EARLIEST) & (micros < _LATEST)
    local = known & ~readings.is_utc
    micros[local] -= _offsets(micros[local], zone, lambda clock: clock.replace(tzinfo=zone))
    why = f"is not a time; if it is written in another way, set `{prefix}date_format`"
    return Parsed(pa.array(micros, INSTANT, mask=~known), present & ~known, why)


def business_days(instants: pa.Array, zone: ZoneInfo) -> pa.Array:
    """Midnight belongs to the day that it starts."""
    blank = flags(instants.is_null())
    micros = instants.view(pa.int64()).fill_null(0).to_numpy()
    local = micros + _offsets(micros, zone, lambda clock: clock.replace(tzinfo=UTC).astimezone(zone))
    return pa.array((local // _DAY).astype(np.int32), pa.date32(), mask=blank)


def _offsets(micros: np.ndarray, zone: ZoneInfo, place: Callable[[datetime], datetime]) -> np.ndarray | int:
    """Clocks change on a quarter hour, so the zone is asked once for each that occurs."""
    if zone.key == "UTC" or not len(micros):
        return 0
    quarters = pa.array(micros // _QUARTER_HOUR).dictionary_encode()
    moments = (place(_EPOCH + timedelta(minutes=15 * quarter)) for quarter in quarters.dictionary.to_pylist())
    offsets = np.array([(moment.utcoffset() or timedelta()) // _MICROSECOND for moment in moments])
    return offsets[quarters.indices.to_numpy()]


def _cast_iso(text: pa.Array) -> pa.Array:
    """The quick way, for a column that is all ISO 8601. Any other comes back as it was."""
    for kind in (pa.timestamp("us"), INSTANT):
        with suppress(pa.ArrowInvalid):
            text[:20].cast(kind)
            return text.cast(kind)
    return text


def _read_text(
    text: pa.Array, date_format: str | None, day_first: Callable[[], bool | None], month_end: bool
) -> _Readings:
    encoded = text.fill_null("").dictionary_encode()
    distinct = encoded.dictionary
    readings = _Readings(len(distinct))
    if date_format in _COUNTS:
        _read_counts(distinct, date_format, readings)
    elif date_format and not _USUAL_FORMAT.fullmatch(date_format):
        _read_by_format(distinct, date_format, readings)
    months = readings.known & (date_format not in _COUNTS and not re.search("%[djF]", date_format or ""))
    _read_dates(distinct, day_first, readings)
    # Unix time, which from 2001 to 2033 starts with a 1 and shows its unit by its length.
    unix = ~readings.known & matches(distinct, r"^1\d{9}(\d{3}|\d{6}|\d{9})?$")
    digits = pc.utf8_slice_codeunits(pc.utf8_rpad(distinct.filter(unix), 16, "0"), 0, 16)
    readings.set(unix, digits.cast(pa.int64()).to_numpy(), True)
    # Among whole dates, 2025-03 is a date that was cut short.
    if not date_format and not readings.known.any():
        for form, first_day in _MONTH_FORMS.items():
            distinct = pc.replace_substring_regex(distinct, form, first_day)
        _read_dates(distinct, day_first, readings)
        months = readings.known
    if month_end:
        following = readings.micros[months].astype("datetime64[us]").astype("datetime64[M]") + 1
        readings.set(months, following.astype("datetime64[us]").astype(np.int64) - _DAY, False)
    rows = encoded.indices.to_numpy()
    readings.micros, readings.is_utc = readings.micros[rows], readings.is_utc[rows]
    readings.known = readings.known[rows]
    return readings


def _read_dates(distinct: pa.Array, day_first: Callable[[], bool | None], readings: _Readings) -> None:
    for form in _DATES:
        waiting = np.flatnonzero(~readings.known)
        parts = pc.extract_regex(distinct.take(waiting), f"(?i)^{form}{_CLOCK}")
        if parts.null_count < len(parts):
            order = day_first() if form is _YEAR_LAST else True
            _read_parts(parts.drop_null(), waiting[flags(parts.is_valid())], order, readings)


def _read_counts(distinct: pa.Array, kind: str, readings: _Readings) -> None:
    """A spreadsheet's days, or SAS's days or seconds, to the second."""
    counted = matches(distinct, r"^(\d{4,5}|\d{9,10})([.,]\d+)?$" if kind == "sas" else r"^\d{5}([.,]\d+)?$")
    counts = pc.replace_substring(distinct.filter(counted), ",", ".").cast(pa.float64()).to_numpy()
    seconds = np.rint(np.where(counts < 1e6, counts * 86_400, counts)).astype(np.int64)
    readings.set(counted, seconds * _SECOND - _COUNTS[kind] * _DAY, False)


def _read_by_format(distinct: pa.Array, date_format: str, readings: _Readings) -> None:
    # Arrow's own strptime would take 31 February for 3 March.
    for position, text in enumerate(distinct.to_pylist()):
        with suppress(ValueError, OverflowError):
            moment = datetime.strptime(text, date_format)
            clock = moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or timedelta())
            readings.set(position, clock // _MICROSECOND, moment.tzinfo is not None)


def _read_parts(
    parts: pa.StructArray, where: np.ndarray, day_first: bool | None, readings: _Readings
) -> None:
    year, day, hour, minute, second, offset_hours, offset_minutes = (
        _integers(parts, name)
        for name in ("year", "day", "hour", "minute", "second", "offset_hours", "offset_minutes")
    )
    month = _months(parts)
    if day_first is None:
        # Only a date that reads one way can be read.
        day, month = np.maximum(day, month), np.minimum(day, month)
        month = np.where((day > 12) | (day == month), month, 0)
    elif not day_first:
        day, month = month, day
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (start.astype("datetime64[D]").astype(np.int64) for start in (months, months + 1))
    half = pc.utf8_upper(parts.field("half"))
    morning, afternoon = flags(pc.equal(half, "AM")), flags(pc.equal(half, "PM"))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    valid &= (hour <= np.where(morning | afternoon, 12, 23)) & (minute < 60) & (second < 60)
    valid &= (offset_hours <= 23) & (offset_minutes < 60)
    hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)
    offset = np.where(flags(pc.equal(parts.field("sign"), "-")), -1, 1) * (offset_hours * 60 + offset_minutes)
    fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(parts.field("fraction"), 6, "0"), 0, 6)
    micros = (first + day - 1) * _DAY + ((hour * 60 + minute - offset) * 60 + second) * _SECOND
    micros += fraction.cast(pa.int64()).to_numpy()
    is_utc = flags(pc.or_(pc.not_equal(parts.field("utc"), ""), pc.not_equal(parts.field("sign"), "")))
    readings.set(where[valid], micros[valid], is_utc[valid])


def _integers(parts: pa.StructArray, name: str) -> np.ndarray:
    return pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy()


def _months(parts: pa.StructArray) -> np.ndarray:
    if parts.field("month")[0].as_py().isdigit():
        return _integers(parts, "month")
    names = pa.array(_MONTHS + [name[:3] for name in _MONTHS])
    index = pc.index_in(pc.utf8_lower(parts.field("month")), names).fill_null(-1).to_numpy()
    return np.where(index < 0, 0, index % 12 + 1)
