"""All that one file of outcomes, or one query of a table, has to say."""

import io
from collections import Counter
from dataclasses import dataclass
from datetime import date
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from reliax.config import Monitor
from reliax.digests import canonical
from reliax.errors import FeedError
from reliax.feeds.outcomes import read_outcomes
from reliax.feeds.sources import Source
from reliax.feeds.times import INSTANT, business_days
from reliax.outcomes.queries import outcomes_feed, report_schema
from reliax.warehouse.bulk import IDS_PER_QUERY

# What a delivery knows of a report, besides what is stored.
ORIGIN = pa.schema([("source_row", pa.int64()), ("updated_at", INSTANT)])


@dataclass(frozen=True)
class Delivery:
    reports: pa.Table  # sorted
    unreadable: pa.Table
    blank: int
    superseded: int  # by a row for the same outcome that was updated later
    updated_until: date | None

    def digest(self) -> str:
        """The same rows give the same digest, whatever their order and format."""
        content = sha256()
        for piece in self.reports.drop_columns(ORIGIN.names).to_batches(IDS_PER_QUERY):
            pyarrow.csv.write_csv(piece, text := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=False))
            content.update(text.getbuffer())
        if len(self.unreadable):
            content.update(canonical(sorted(self.unreadable["raw"].to_pylist())).encode())
        return content.hexdigest()


def read_delivery(monitor: Monitor, source: Source) -> Delivery:
    feed = outcomes_feed(monitor)
    schema = pa.schema([*report_schema(feed), *ORIGIN])
    pieces, unreadable, blank = [schema.empty_table()], [], 0
    for chunk in read_outcomes(monitor, source):
        sound = chunk["problem"].is_null()
        unreadable.append(chunk.filter(pc.invert(sound)))
        columns = [
            chunk[field.name] if field.name in chunk.column_names else pa.nulls(len(chunk), field.type)
            for field in schema
        ]
        rows = pa.table(columns, schema=schema).filter(sound)
        pieces.append(rows.filter(pc.or_(rows.column(2).is_valid(), rows["closed"].fill_null(False))))
        blank += len(rows) - len(pieces[-1])
    problems = pa.concat_tables(unreadable) if unreadable else pa.table({})
    rows = pa.concat_tables(pieces)
    if len(problems) > len(rows) + blank:
        [(commonest, _)] = Counter(problems["problem"].to_pylist()).most_common(1)
        raise FeedError(
            f"{source.name}: {len(problems):,} of its {len(problems) + len(rows) + blank:,} rows are bad, "
            f"most often because {commonest}"
        )
    rows = rows.sort_by([(name, "ascending") for name in schema.names[:4]])
    if not feed.updated_at or not len(rows):
        return Delivery(rows, problems, blank, 0, None)
    latest = rows.filter(_is_latest(rows))
    return Delivery(latest, problems, blank, len(rows) - len(latest), _last_day(monitor, rows["updated_at"]))


def _is_latest(reports: pa.Table) -> np.ndarray:
    """Of each outcome's rows, which lie together, those that were updated last. Undated ones are oldest."""
    starts = np.zeros(len(reports), bool)
    starts[0] = True
    for key in reports.columns[:2]:
        starts[1:] |= pc.not_equal(key[1:], key[:-1]).to_numpy()
    times = reports["updated_at"].cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()
    return times == np.maximum.reduceat(times, np.flatnonzero(starts))[np.cumsum(starts) - 1]


def _last_day(monitor: Monitor, times: pa.ChunkedArray) -> date | None:
    """A mistyped year must not make later runs pass over all that is written until then."""
    days = business_days(times.combine_chunks(), monitor.timezone)
    return pc.max(days.filter(pc.less_equal(days, monitor.today()))).as_py()
