"""Takes what is new in the outcomes feed into the warehouse, in one transaction."""

import io
import re
from collections import Counter
from dataclasses import dataclass
from datetime import date
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa

from reliax.alerts import outcomes as outcome_alerts
from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.errors import FeedError
from reliax.feeds.outcomes import read_outcomes
from reliax.feeds.sources import Source, StillWriting, changed_at, file_errors, list_sources
from reliax.feeds.spool import whole_ids
from reliax.jobs.outcomes.coding import LabelCoding
from reliax.methods.restatements import CONTRADICTED, KNOWN, NEW, STALE, Statements, sift
from reliax.progress import progress
from reliax.warehouse import cohorts, outbox, outcome_loads
from reliax.warehouse.database import writing
from reliax.warehouse.outcome_loads import RowCounts
from reliax.warehouse.outcomes import (
    IDS_PER_QUERY,
    outcomes_feed,
    report_schema,
    reported_by_account,
    stored_reports,
)

_REASONS = {
    CONTRADICTED: "the same delivery gives this outcome two values",
    STALE: "another file has restated this outcome; to restate it back, send it in a new file",
}
_DATE_IN_NAME = re.compile(r"(?<!\d)(20\d\d)[-_/]?(0[1-9]|1[0-2])[-_/]?([0-3]\d)")


@dataclass(frozen=True)
class Loaded:
    counts: RowCounts
    refused: tuple[str, ...]  # why, for each file that was broken
    arriving: tuple[str, ...]  # the same for those that are still being written


@dataclass(frozen=True)
class _Delivery:
    """All of one source."""

    reports: pa.Table  # sorted, with `source_row`
    unreadable: pa.Table
    blank: int


def load_outcomes(monitor: Monitor, day: date) -> Loaded:
    """A broken file is refused whole, and the others are still taken."""
    feed = outcomes_feed(monitor)
    counts, refused, arriving = RowCounts(), list[str](), list[str]()
    try:
        sources = list_sources(monitor, feed)
    except FeedError as error:
        sources, refused = [], [str(error)]
    reading = feed.model_dump(exclude={"path", "horizons", "bad_from", "score_horizon"})
    settings = canonical([reading, monitor.timezone.key])
    versions = {s: content_id(canonical([s.name, s.version, settings])) for s in sources if s.version}
    with writing(monitor.name) as connection:
        known = outcome_loads.known_versions(connection, monitor.name, versions.values())
        unread = _oldest_first([source for source in sources if versions.get(source) not in known])
        coding = LabelCoding(connection, monitor, unread)
        with progress("Loading outcomes", len(unread)) as advance:
            for source in unread:
                try:
                    delivery = _read(monitor, source)
                    coding.refuse_doubtful(source, delivery.reports)
                except FeedError as error:
                    (arriving if isinstance(error, StillWriting) else refused).append(str(error))
                else:
                    counts += _take(connection, monitor, source, versions.get(source), delivery, day)
                advance(1)
        topic = outcome_alerts.FEED_TOPIC
        if refused:
            alert = outcome_alerts.refused(monitor, day, refused)
            outbox.raise_alert(connection, monitor, topic, content_id(canonical(refused)), day, alert)
        elif not arriving:
            outbox.resolve(connection, monitor, topic, day, outcome_alerts.readable(day))
    return Loaded(counts, tuple(refused), tuple(arriving))


def _oldest_first(sources: list[Source]) -> list[Source]:
    """By the files' times. Copying a folder scrambles those, so dated names keep their own order."""
    if len(sources) < 2:
        return sources
    with file_errors("a file under `outcomes.path`", remote=bool(sources[0].store)):
        by_time = sorted(sources, key=changed_at)
    dates = {source: found.groups() for source in sources if (found := _DATE_IN_NAME.search(source.name))}
    by_date = iter(sorted((source for source in by_time if source in dates), key=dates.__getitem__))
    return [next(by_date) if source in dates else source for source in by_time]


def _read(monitor: Monitor, source: Source) -> _Delivery:
    schema = report_schema(outcomes_feed(monitor)).append(pa.field("source_row", pa.int64()))
    reports, unreadable, blank = [schema.empty_table()], [], 0
    for chunk in read_outcomes(monitor, source):
        closed = chunk["closed"] if "closed" in chunk.column_names else pa.nulls(len(chunk), pa.bool_())
        sound = chunk["problem"].is_null()
        unreadable.append(chunk.filter(pc.invert(sound)))
        rows = pa.table([closed if name == "closed" else chunk[name] for name in schema.names], schema=schema)
        rows = rows.filter(sound)
        reports.append(rows.filter(pc.or_(rows.column(2).is_valid(), rows["closed"].fill_null(False))))
        blank += len(rows) - len(reports[-1])
    problems = pa.concat_tables(unreadable) if unreadable else pa.table({})
    rows = pa.concat_tables(reports)
    if len(problems) > len(rows) + blank:
        [(commonest, _)] = Counter(problems["problem"].to_pylist()).most_common(1)
        raise FeedError(
            f"{source.name}: {len(problems):,} of its {len(problems) + len(rows) + blank:,} rows are bad, "
            f"most often because {commonest}"
        )
    return _Delivery(rows.sort_by([(name, "ascending") for name in schema.names[:4]]), problems, blank)


def _take(
    connection: sa.Connection,
    monitor: Monitor,
    source: Source,
    version: str | None,
    delivery: _Delivery,
    day: date,
) -> RowCounts:
    name, content = monitor.name, _content(delivery)
    earlier = outcome_loads.loads_of(connection, name, source.name)
    unchanged = content in list(earlier.values())[-1:]
    repeated = RowCounts(already_stored=len(delivery.reports), blank=delivery.blank)
    if unchanged and version is None:
        return repeated + RowCounts(already_stored=len(delivery.unreadable))
    copy = not earlier and outcome_loads.has_content(connection, name, content)

    load_id = outcome_loads.begin_load(connection, name, source.name, version, content, day)
    counts = repeated
    if not unchanged and not copy:
        counts = RowCounts(blank=delivery.blank)
        starts = range(0, len(delivery.reports), IDS_PER_QUERY)
        for piece in whole_ids(delivery.reports.slice(start, IDS_PER_QUERY) for start in starts):
            counts += _take_piece(connection, monitor, source, load_id, list(earlier), counts.stored, piece)
    if len(bad := delivery.unreadable):
        counts += _reject(connection, name, source, load_id, bad, bad["problem"], bad["raw"].to_pylist())
    outcome_loads.finish_load(connection, load_id, counts)
    return counts


def _take_piece(
    connection: sa.Connection,
    monitor: Monitor,
    source: Source,
    load_id: int,
    own_loads: list[int],
    position: int,
    piece: pa.Table,
) -> RowCounts:
    ids = piece["decision_id"].unique()
    stored = stored_reports(connection, monitor, ids)
    loads = stored["load_id"].to_numpy()
    sent, held = _statements(piece, ids), _statements(stored, ids)
    sifted = sift(sent, held, loads, np.array(own_loads, np.int64))
    fates, replaced = sifted.fates, sifted.replaced
    # Both are in order of key. The lowest bit only says that the loan is closed.
    restating = sent.value[(fates == NEW) & np.isin(sent.key, held.key)]
    withdrawn = replaced[held.value[replaced] // 2 > restating // 2]
    if len(withdrawn):
        outcome_loads.note_withdrawn(connection, load_id, int(loads[withdrawn].min()))

    new = piece.filter(fates == NEW).drop_columns("source_row")
    outcome_loads.add_outcomes(connection, monitor.name, load_id, position, new)
    cohorts.note_outcomes(connection, monitor.name, new["decision_id"].unique(), reported_by_account(monitor))
    counts = RowCounts(len(new), already_stored=int(np.sum(fates == KNOWN)), withdrawn=len(withdrawn))
    for fate, reason in _REASONS.items():
        if len(rows := piece.filter(fates == fate)):
            raw = [canonical(row) for row in rows.drop_columns("source_row").to_pylist()]
            counts += _reject(connection, monitor.name, source, load_id, rows, [reason] * len(rows), raw)
    return counts


def _statements(reports: pa.Table, ids: pa.Array) -> Statements:
    """Packs each report into two integers. Dates need 23 bits, and days past due 17."""
    loan = pc.index_in(reports["decision_id"], ids).to_numpy().astype(np.int64)
    point = reports.column(1).cast(pa.int32()).to_numpy() + 2**20
    value = reports.column(2).cast(pa.int64()).fill_null(-(2**16)).to_numpy() + 2**16
    return Statements(loan * 2**23 + point, 2 * value + reports["closed"].fill_null(False).to_numpy())


def _reject(
    connection: sa.Connection,
    monitor: str,
    source: Source,
    load_id: int,
    rows: pa.Table,
    reasons: pa.ChunkedArray | list[str],
    raw: list[str],
) -> RowCounts:
    described = {
        "fingerprint": [content_id(text) for text in raw],
        "decision_id": rows["decision_id"],
        "reason": reasons,
        "source_file": pa.repeat(source.name, len(rows)),
        "source_row": rows["source_row"],
        "raw_values": raw,
    }
    kept = outcome_loads.add_rejected(connection, monitor, load_id, pa.table(described))
    return RowCounts(rejected=kept, already_stored=len(rows) - kept)


def _content(delivery: _Delivery) -> str:
    """The same rows give the same digest, whatever their order and format."""
    content = sha256()
    for piece in delivery.reports.drop_columns("source_row").to_batches(IDS_PER_QUERY):
        pyarrow.csv.write_csv(piece, text := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=False))
        content.update(text.getbuffer())
    if len(delivery.unreadable):
        content.update(canonical(sorted(delivery.unreadable["raw"].to_pylist())).encode())
    return content.hexdigest()
