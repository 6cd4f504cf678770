"""Takes what is new in the outcomes feed into the warehouse, in one transaction."""

import re
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.errors import FeedError
from reliax.feeds.sources import Source, StillWriting, changed_at, file_errors, list_sources
from reliax.feeds.spool import whole_ids
from reliax.methods.restatements import CONTRADICTED, KNOWN, NEW, STALE, Statements, sift
from reliax.outcomes import cohorts
from reliax.outcomes import loads as outcome_loads
from reliax.outcomes import messages as outcome_alerts
from reliax.outcomes.coding import LabelCoding
from reliax.outcomes.delivery import ORIGIN, Delivery, read_delivery
from reliax.outcomes.loads import Load, RowCounts
from reliax.outcomes.queries import outcomes_feed, reported_by_account, stored_reports
from reliax.progress import progress
from reliax.warehouse.bulk import IDS_PER_QUERY
from reliax.warehouse.database import writing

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


def load_outcomes(monitor: Monitor, day: date) -> Loaded:
    """A broken file is refused whole, and the others are still taken."""
    feed = outcomes_feed(monitor)
    counts, refused, arriving = RowCounts(), list[str](), list[str]()
    try:
        sources = list_sources(monitor, feed)
    except FeedError as error:
        sources, refused = [], [str(error)]
    reading = feed.model_dump(exclude={"path", "late_days", "horizons", "bad_from", "score_horizon"})
    settings = canonical([reading, monitor.timezone.key])
    versions = {s: content_id(canonical([s.name, s.version, settings])) for s in sources}
    with writing(monitor.name) as connection:
        known = outcome_loads.known_versions(connection, monitor.name, versions.values())
        unread = _oldest_first(
            [source for source in sources if source.table or versions[source] not in known]
        )
        coding = LabelCoding(connection, monitor, unread)
        with progress("Loading outcomes", len(unread)) as advance:
            for source in unread:
                loader = _Loader(connection, monitor, source, versions[source])
                try:
                    delivery = read_delivery(monitor, loader.source)
                    coding.refuse_doubtful(source, delivery.reports)
                except FeedError as error:
                    (arriving if isinstance(error, StillWriting) else refused).append(str(error))
                else:
                    counts += loader.take(delivery, day)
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


class _Loader:
    """Takes one source. For a table, `source` becomes the part that is still to be read."""

    def __init__(self, connection: sa.Connection, monitor: Monitor, source: Source, version: str) -> None:
        self.connection, self.monitor, self.source, self.version = connection, monitor, source, version
        self._earlier = outcome_loads.loads_of(connection, monitor.name, source.name)
        self._last = next(reversed(self._earlier.values()), None)
        # Other settings may read the same rows otherwise, so a table is then read whole.
        self._bookmark = self._last.updated_until if self._last and self._last.version == version else None
        if source.table:
            [self.source] = list_sources(monitor, outcomes_feed(monitor), self._bookmark)

    def take(self, delivery: Delivery, day: date) -> RowCounts:
        connection, name = self.connection, self.monitor.name
        until = max(filter(None, (self._bookmark, delivery.updated_until)), default=None)
        load = Load(self.source.name, self.version, delivery.digest(), until)
        counts = RowCounts(already_stored=delivery.superseded, blank=delivery.blank)
        repeats = RowCounts(already_stored=len(delivery.reports))
        if load == self._last:
            return counts + repeats + RowCounts(already_stored=len(delivery.unreadable))
        if self._last:
            known = load.content == self._last.content
        else:
            known = outcome_loads.has_content(connection, name, load.content)

        load_id = outcome_loads.begin_load(connection, name, load, day)
        if known:
            counts += repeats
        else:
            starts = range(0, len(delivery.reports), IDS_PER_QUERY)
            for piece in whole_ids(delivery.reports.slice(start, IDS_PER_QUERY) for start in starts):
                counts += self._take_piece(load_id, counts.stored, piece)
        if len(bad := delivery.unreadable):
            counts += self._reject(load_id, bad, bad["problem"], bad["raw"].to_pylist())
        outcome_loads.finish_load(connection, load_id, counts)
        return counts

    def _take_piece(self, load_id: int, position: int, piece: pa.Table) -> RowCounts:
        connection, monitor, size = self.connection, self.monitor, len(piece)
        ids = piece["decision_id"].unique()
        stored = stored_reports(connection, monitor, ids)
        loads, held = stored["load_id"].to_numpy(), _statements(stored, ids)
        if self.source.window and piece["updated_at"].null_count:
            # An undated row comes back in every window, long after the row that restated it has left.
            dated = piece["updated_at"].is_valid().to_numpy()
            piece = piece.filter(dated | ~np.isin(_statements(piece, ids).key, held.key))
        sent = _statements(piece, ids)
        sifted = sift(sent, held, loads, np.array(list(self._earlier), np.int64))
        fates, replaced = sifted.fates, sifted.replaced
        # Both are in order of key. The lowest bit only says that the loan is closed.
        restating = sent.value[(fates == NEW) & np.isin(sent.key, held.key)]
        withdrawn = replaced[held.value[replaced] // 2 > restating // 2]
        if len(withdrawn):
            outcome_loads.note_withdrawn(connection, load_id, int(loads[withdrawn].min()))

        new = piece.filter(fates == NEW).drop_columns(ORIGIN.names)
        outcome_loads.add_outcomes(connection, monitor.name, load_id, position, new)
        cohorts.note_outcomes(
            connection, monitor.name, new["decision_id"].unique(), reported_by_account(monitor)
        )
        counts = RowCounts(
            len(new), already_stored=size - int(np.sum(fates != KNOWN)), withdrawn=len(withdrawn)
        )
        for fate, reason in _REASONS.items():
            if len(rows := piece.filter(fates == fate)):
                raw = [canonical(row) for row in rows.drop_columns(ORIGIN.names).to_pylist()]
                counts += self._reject(load_id, rows, [reason] * len(rows), raw)
        return counts

    def _reject(
        self, load_id: int, rows: pa.Table, reasons: pa.ChunkedArray | list[str], raw: list[str]
    ) -> RowCounts:
        described = {
            "fingerprint": [content_id(text) for text in raw],
            "decision_id": rows["decision_id"],
            "reason": reasons,
            "source_file": pa.repeat(self.source.name, len(rows)),
            "source_row": rows["source_row"],
            "raw_values": raw,
        }
        kept = outcome_loads.add_rejected(self.connection, self.monitor.name, load_id, pa.table(described))
        return RowCounts(rejected=kept, already_stored=len(rows) - kept)


def _statements(reports: pa.Table, ids: pa.Array) -> Statements:
    """Packs each report into two integers. Dates need 23 bits, and days past due 17."""
    loan = pc.index_in(reports["decision_id"], ids).to_numpy().astype(np.int64)
    point = reports.column(1).cast(pa.int32()).to_numpy() + 2**20
    value = reports.column(2).cast(pa.int64()).fill_null(-(2**16)).to_numpy() + 2**16
    return Statements(loan * 2**23 + point, 2 * value + reports["closed"].fill_null(False).to_numpy())
