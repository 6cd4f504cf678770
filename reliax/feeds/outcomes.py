"""Outcomes: a label for each decision and horizon, or snapshots of days past due."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from reliax.config import Monitor, Outcomes
from reliax.errors import ConfigError
from reliax.feeds.answers import CLOSED, WENT_BAD
from reliax.feeds.chunks import Chunk, Request
from reliax.feeds.reading import PROVENANCE_FIELDS, Reading, required, scan_of
from reliax.feeds.record_ids import record_ids
from reliax.feeds.sources import Source
from reliax.feeds.times import INSTANT, business_days
from reliax.feeds.values import Parsed, parse_ids

_MAX_DAYS = 36_500
# For each setting, the column that it fills.
_FIELDS = {
    "id": pa.field("decision_id", pa.string()),
    "horizon": pa.field("horizon_days", pa.int32()),
    "label": pa.field("label", pa.int8()),
    "as_of": pa.field("as_of", pa.date32()),
    "days_past_due": pa.field("days_past_due", pa.int32()),
    "closed": pa.field("closed", pa.bool_()),
    "updated_at": pa.field("updated_at", INSTANT),
}


def read_outcomes(monitor: Monitor, source: Source) -> Iterator[pa.Table]:
    """A fault of the whole file may be raised after some chunks, so keep nothing until the last."""
    feed = monitor.outcomes
    if feed is None:
        raise ConfigError(f"{monitor.file} has no `outcomes`")
    shape = ("as_of", "days_past_due") if feed.days_past_due else ("horizon", "label")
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
        yield rows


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
            parsed = required(reading.times(chunk, title, monitor.timezone))
            return replace(parsed, values=business_days(parsed.values, monitor.timezone))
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
