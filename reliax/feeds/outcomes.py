"""Outcomes: a label for each decision and horizon, or a loan tape."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.config import Monitor, Outcomes
from reliax.errors import ConfigError, FeedError
from reliax.feeds.answers import CLOSED, WENT_BAD, count_words, settle
from reliax.feeds.chunks import Chunk, Request
from reliax.feeds.reading import PROVENANCE_FIELDS, Reading, required, scan_of
from reliax.feeds.record_ids import record_ids
from reliax.feeds.sources import Source
from reliax.feeds.times import INSTANT, business_days
from reliax.feeds.values import Parsed, canonical, parse_ids

_MAX_DAYS = 36_500
# A column with more values is no status, and may hold what a message must not show.
_MAX_STATUSES = 50
# For each setting, the column that it fills.
_FIELDS = {
    "id": pa.field("decision_id", pa.string()),
    "horizon": pa.field("horizon_days", pa.int32()),
    "label": pa.field("label", pa.int8()),
    "as_of": pa.field("as_of", pa.date32()),
    "days_past_due": pa.field("days_past_due", pa.int32()),
    "status": pa.field("status", pa.string()),
    "closed": pa.field("closed", pa.bool_()),
    "updated_at": pa.field("updated_at", INSTANT),
}


def read_outcomes(monitor: Monitor, source: Source) -> Iterator[pa.Table]:
    """A fault of the whole file may be raised after some chunks, so keep nothing until the last."""
    feed = monitor.outcomes
    if feed is None:
        raise ConfigError(f"{monitor.file} has no `outcomes`")
    shape = ("as_of", "days_past_due", "status") if feed.is_tape else ("horizon", "label")
    settings = ("id", *shape, "closed", "updated_at", "scored_on")
    titles = {setting: title for setting in settings if (title := getattr(feed, setting))}
    request = Request(
        {title: f"outcomes.{setting}" for setting, title in titles.items()},
        numeric=[title for setting, title in titles.items() if setting in ("horizon", "days_past_due")],
    )
    schema = pa.schema([_FIELDS[setting] for setting in titles if setting in _FIELDS] + PROVENANCE_FIELDS)
    reading = Reading(source.name, scan_of(source, feed), request, feed, "outcomes")
    for chunk in reading:
        parsed = [
            (title, _cells(monitor, feed, reading, chunk, setting)) for setting, title in titles.items()
        ]
        arrays = [cells.values for _, cells in parsed]
        if feed.scored_on:
            days = arrays.pop()
            arrays[0] = record_ids(arrays[0], days)
        rows = pa.Table.from_arrays(arrays + reading.provenance(chunk, parsed), schema=schema)
        if source.window:
            updated = business_days(rows["updated_at"].combine_chunks(), monitor.timezone)
            rows = rows.filter(source.window.holds(updated))
        yield _with_statuses(feed, source, rows) if feed.status else rows


def label_values(monitor: Monitor, calibration: Source) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The values of the label column that mean bad in this calibration data, and those that mean repaid."""
    feed = monitor.outcomes
    assert feed is not None and feed.label is not None
    request = Request(
        {feed.label: "outcomes.label"}, landmarks=[monitor.decisions.id, monitor.decisions.time]
    )
    missing = [*monitor.decisions.missing_for(feed.label), *feed.missing_for(feed.label)]
    chunks = scan_of(calibration, monitor.decisions)(request)
    words = sum((count_words(chunk.cells[feed.label], missing) for chunk in chunks), Counter[str]())
    meanings = settle(WENT_BAD, words, f"{calibration.name}: {feed.label!r}", feed.bad_value, feed.good_value)
    bad, good = ([word for word in sorted(words) if meanings.get(word) is side] for side in (True, False))
    return tuple(bad), tuple(good)


def _with_statuses(feed: Outcomes, source: Source, rows: pa.Table) -> pa.Table:
    """Turns each status into days past due, a bad label or a closing. The worse of two columns counts."""
    listed = {canonical(word).casefold(): meaning for word, meaning in feed.statuses.items()}
    found = pc.if_else(rows["problem"].is_null(), rows["status"], None).combine_chunks().dictionary_encode()
    words = found.dictionary.to_pylist()
    # To pass over such a row would make its loan seem to have left the tape.
    if unlisted := sorted(word for word in words if word.casefold() not in listed):
        named = ", ".join(map(repr, unlisted[:5])) if len(words) <= _MAX_STATUSES else "many values"
        raise FeedError(
            f"{source.name}: {feed.status!r} holds {named}, which `outcomes.statuses` does not list; "
            "give each its days past due, `bad` or `closed`"
        )
    meanings = [listed[word.casefold()] for word in words]
    columns = {
        "days_past_due": pa.array([{"bad": None, "closed": 0}.get(str(m), m) for m in meanings], pa.int32()),
        "closed": pa.array([meaning == "closed" for meaning in meanings], pa.bool_()),
        "label": pa.array([1 if meaning == "bad" else None for meaning in meanings], pa.int8()),
    }
    for name, by_word in columns.items():
        values = by_word.take(found.indices)
        if name in rows.column_names:
            both = (column.cast(pa.int32()) for column in (values, rows[name]))
            rows, values = rows.drop_columns(name), pc.max_element_wise(*both).cast(values.type)
        rows = rows.append_column(name, values)
    return rows.drop_columns("status")


def _cells(monitor: Monitor, feed: Outcomes, reading: Reading, chunk: Chunk, setting: str) -> Parsed:
    title = getattr(feed, setting)
    match setting:
        case "id":
            return required(parse_ids(chunk.cells[title]))
        case "horizon":
            return required(_whole_days(reading.numbers(chunk, title), least=1))
        case "label":
            parsed = reading.answers(chunk, title, WENT_BAD, feed.bad_value, feed.good_value)
            return replace(parsed, values=parsed.values.cast(pa.int8()))
        case "as_of" | "scored_on":
            parsed = required(reading.times(chunk, title, monitor.timezone, month_end=setting == "as_of"))
            return replace(parsed, values=business_days(parsed.values, monitor.timezone))
        case "status":
            return reading.categories(chunk, title)
        case "updated_at":
            return reading.times(chunk, title, monitor.timezone)
        case "days_past_due":
            # Some servicers count the days until a payment is due as negative.
            return _whole_days(reading.numbers(chunk, title), least=-_MAX_DAYS)
        case _:
            return reading.answers(chunk, title, CLOSED)


def _whole_days(numbers: Parsed, least: int) -> Parsed:
    values = numbers.values.to_numpy(zero_copy_only=False)
    whole = (values == np.floor(values)) & (values >= least) & (values <= _MAX_DAYS)
    unreadable = ~whole & ~np.isnan(values)
    if numbers.unreadable is not None:
        unreadable |= numbers.unreadable
    days = pa.array(np.where(whole, values, 0).astype(np.int32), mask=~whole)
    return Parsed(
        days, unreadable, "is not a whole number of days; a text for unknown goes in `outcomes.missing`"
    )
