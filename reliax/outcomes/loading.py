"""Takes what is new in the outcomes feed into the warehouse, in one transaction."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime
from functools import cache
from hashlib import sha256
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.errors import FeedError
from reliax.feeds.answers import UnclearAnswers
from reliax.feeds.outcomes import read_outcomes
from reliax.feeds.sources import Source, StillWriting, changed_at, file_errors, list_sources
from reliax.feeds.spool import whole_ids
from reliax.feeds.times import INSTANT, business_days
from reliax.governance import audit_log
from reliax.methods.restatements import CONTRADICTED, KNOWN, NEW, STALE, Statements, sift
from reliax.outcomes import cohorts, messages
from reliax.outcomes.events import (
    SEALED_OUTCOME,
    LabelValues,
    OutcomesLoaded,
    as_csv,
    is_chained,
    record_earlier_runs,
)
from reliax.outcomes.loans import (
    next_snapshot,
    outcomes_feed,
    report_keys,
    report_schema,
    stored_reports,
)
from reliax.outcomes.rejected import keep_rejected
from reliax.outcomes.tables import outcome_loads, outcomes
from reliax.outcomes.tapes import update_tapes
from reliax.progress import progress
from reliax.warehouse.bulk import IDS_PER_QUERY, insert_table, one_of
from reliax.warehouse.database import writing

_REASONS = {
    CONTRADICTED: "the same file gives this outcome two values",
    STALE: "another file has restated this outcome; to restate it back, send it in a new file",
}
_DATE_IN_NAME = re.compile(r"(?<!\d)(20\d\d)[-_/]?(0[1-9]|1[0-2])(?:[-_/]?([0-3]\d)|(?!\d))")
# What a file knows of a report, besides what is stored.
_ORIGIN = pa.schema([("source_row", pa.int64()), ("updated_at", INSTANT)])
_NOT_FOR_READING = {
    "path",
    "late_days",
    "horizons",
    "bad_from",
    "score_horizon",
    "left_in_arrears",
    "max_leaving",
}
# Among fewer loans than this, most may well be bad.
_FEW_LOANS = 20


@dataclass(frozen=True)
class RowCounts:
    """What became of the rows that were read."""

    stored: int = 0
    already_stored: int = 0
    blank: int = 0
    rejected: int = 0
    withdrawn: int = 0  # those of the stored that took back a bad label

    @property
    def rows_read(self) -> int:
        return self.stored + self.already_stored + self.blank + self.rejected

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(*(rows + getattr(other, name) for name, rows in asdict(self).items()))


@dataclass(frozen=True)
class Loaded:
    counts: RowCounts
    refused: tuple[str, ...]  # why, for each file that was broken
    arriving: tuple[str, ...]  # the same for those that are still being written


@dataclass(frozen=True)
class OutcomeFile:
    """All that one file, or one query of a table, has to say."""

    reports: pa.Table  # sorted
    unreadable: pa.Table
    blank: int
    superseded: int = 0  # by a row for the same outcome that was updated later
    updated_until: date | None = None

    def digest(self) -> str:
        """The same rows give the same digest, whatever their order and format."""
        rows = self.reports.drop_columns(_ORIGIN.names)
        if "as_of" in rows.column_names and rows["label"].null_count == len(rows):
            rows = rows.drop_columns("label")
        content = sha256()
        for start in range(0, len(rows), IDS_PER_QUERY):
            content.update(as_csv(rows.slice(start, IDS_PER_QUERY)))
        if len(self.unreadable):
            content.update(canonical(sorted(self.unreadable["raw"].to_pylist())).encode())
        return content.hexdigest()


def load_outcomes(monitor: Monitor, day: date) -> Loaded:
    """A broken file is refused whole, and the others are still taken."""
    counts, refused, arriving, snapshot_dates = RowCounts(), list[str](), list[str](), list[date]()
    try:
        sources = list_sources(monitor, outcomes_feed(monitor))
    except FeedError as error:
        sources, refused = [], [str(error)]
    with writing(monitor.name) as connection:
        if not (chained := is_chained(connection, monitor.name)):
            record_earlier_runs(connection, monitor.name)
        monitor = _with_label_values(connection, monitor)
        unread = _unread(connection, monitor, sources)
        others_plain = cache(lambda: _are_plain(monitor, list(unread)))
        with progress("Loading outcomes", len(unread)) as advance:
            for source, version in unread.items():
                loader = _Loader(connection, monitor, source, version)
                try:
                    file = _read(monitor, loader.source)
                    if _only_bad(connection, monitor, file):
                        plain = others_plain()
                        if plain is False or (plain is None and _most_loans(connection, monitor, file)):
                            raise FeedError(messages.only_bad_labels(source.name))
                except FeedError as error:
                    (arriving if isinstance(error, StillWriting) else refused).append(str(error))
                else:
                    counts += loader.take(file, day)
                    snapshot_dates += loader.new_dates
                advance(1)
        changed = update_tapes(
            connection, monitor, min(snapshot_dates, default=None) if chained else date.min
        )
        cohorts.note_snapshots(connection, monitor, snapshot_dates + changed)
        if refused:
            state, alert = content_id(canonical(refused)), messages.refused(monitor, day, refused)
            outbox.raise_alert(connection, monitor, messages.FEED_TOPIC, state, day, alert)
        elif not arriving:
            outbox.resolve(connection, monitor, messages.FEED_TOPIC, day, messages.readable(day))
    return Loaded(counts, tuple(refused), tuple(arriving))


def _with_label_values(connection: sa.Connection, monitor: Monitor) -> Monitor:
    """Where the monitor file names only one side of the labels, the calibration data gave the other."""
    feed = outcomes_feed(monitor)
    if bool(feed.bad_value) == bool(feed.good_value):
        return monitor
    for entry in reversed(audit_log.entries(connection, monitor.name, LabelValues)):
        if entry.event.bad == feed.bad_value or entry.event.good == feed.good_value:
            values = {"bad_value": entry.event.bad, "good_value": entry.event.good}
            return monitor.model_copy(update={"outcomes": feed.model_copy(update=values)})
    return monitor


def _unread(connection: sa.Connection, monitor: Monitor, sources: Sequence[Source]) -> dict[Source, str]:
    """Each source that changed or is read in another way, with its version, oldest first."""
    settings = canonical([outcomes_feed(monitor).model_dump(exclude=_NOT_FOR_READING), monitor.timezone.key])
    versions = {s: content_id(canonical([s.name, s.version, settings])) for s in sources}
    query = sa.select(outcome_loads.c.version).filter_by(monitor=monitor.name)
    query = query.where(one_of(connection, outcome_loads.c.version, list(versions.values())))
    known = set(connection.scalars(query))
    unread = [source for source in sources if source.table or versions[source] not in known]
    if len(unread) > 1:
        with file_errors("a file under `outcomes.path`", remote=bool(unread[0].store)):
            unread.sort(key=changed_at)
    # Copying a folder scrambles the files' times, so dated names keep their own order.
    dated = iter(sorted((s for s in unread if _date_in(s.name)), key=lambda source: _date_in(source.name)))
    ordered = (next(dated) if _date_in(source.name) else source for source in unread)
    return {source: versions[source] for source in ordered}


def _date_in(name: str) -> str:
    """The year-first date or month in a file's name, or else in its folders', as text that sorts."""
    found = _DATE_IN_NAME.search(PurePath(name).name) or _DATE_IN_NAME.search(name)
    return "".join(found.groups("")) if found else ""


def _read(monitor: Monitor, source: Source) -> OutcomeFile:
    feed = outcomes_feed(monitor)
    schema = pa.schema([*report_schema(feed), *_ORIGIN])
    pieces, unreadable, blank = [schema.empty_table()], [], 0
    for chunk in read_outcomes(monitor, source):
        sound = chunk["problem"].is_null()
        unreadable.append(chunk.filter(pc.invert(sound)))
        columns = [
            chunk[field.name] if field.name in chunk.column_names else pa.nulls(len(chunk), field.type)
            for field in schema
        ]
        rows = pa.table(columns, schema=schema).filter(sound)
        # On a tape, a blank row still shows that the loan has not left.
        pieces.append(rows if feed.is_tape else rows.filter(~_is_blank(rows)))
        blank += len(rows) - len(pieces[-1])
    problems = pa.concat_tables(unreadable) if unreadable else pa.table({})
    rows = pa.concat_tables(pieces)
    if len(problems) > len(rows) + blank:
        [(commonest, _)] = Counter(problems["problem"].to_pylist()).most_common(1)
        raise FeedError(
            f"{source.name}: {len(problems):,} of its {len(problems) + len(rows) + blank:,} rows are bad, "
            f"most often because {commonest}"
        )
    rows = rows.sort_by([(name, "ascending") for name in report_schema(feed).names])
    if not feed.updated_at or not len(rows):
        return OutcomeFile(rows, problems, blank)
    latest = rows.filter(_updated_last(rows))
    days = business_days(rows["updated_at"].combine_chunks(), monitor.timezone)
    until = pc.max(days.filter(pc.less_equal(days, monitor.today()))).as_py()
    return OutcomeFile(latest, problems, blank, len(rows) - len(latest), until)


def _is_blank(reports: pa.Table) -> np.ndarray:
    said = pc.or_(reports.column(2).is_valid(), reports["label"].is_valid())
    return ~pc.or_(said, reports["closed"].fill_null(False)).to_numpy()


def _updated_last(reports: pa.Table) -> np.ndarray:
    """Of each outcome's rows, which lie together, those that were updated last. Undated ones are oldest."""
    starts = np.zeros(len(reports), bool)
    starts[0] = True
    for key in reports.columns[:2]:
        starts[1:] |= pc.not_equal(key[1:], key[:-1]).to_numpy()
    times = reports["updated_at"].cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()
    return times == np.maximum.reduceat(times, np.flatnonzero(starts))[np.cumsum(starts) - 1]


def _only_bad(connection: sa.Connection, monitor: Monitor, file: OutcomeFile) -> bool:
    """A feed that has sent nothing but 1s may be coded 1 and 2, and a false breach would latch."""
    feed = outcomes_feed(monitor)
    if feed.is_tape or feed.bad_value or feed.good_value or pc.min(file.reports["label"]).as_py() != 1:
        return False
    repaid = sa.select(outcomes.c.load_id).filter_by(monitor=monitor.name, label=0)
    return connection.scalar(repaid.limit(1)) is None


def _most_loans(connection: sa.Connection, monitor: Monitor, file: OutcomeFile) -> bool:
    ids = file.reports["decision_id"].unique()
    return (
        len(ids) >= _FEW_LOANS and 2 * len(ids) > cohorts.loans_on_days_of(connection, monitor.name, ids) > 0
    )


def _are_plain(monitor: Monitor, sources: Sequence[Source]) -> bool | None:
    """What the first file that shows a second label says of the coding, if one does."""
    for source in sources:
        # A file that is broken in another way is refused in its own turn.
        with suppress(FeedError):
            try:
                if any(pc.min(rows["label"]).as_py() == 0 for rows in read_outcomes(monitor, source)):
                    return True
            except UnclearAnswers:
                return False
    return None


class _Loader:
    """Takes one source. For a table, `source` becomes the part that is still to be read."""

    def __init__(self, connection: sa.Connection, monitor: Monitor, source: Source, version: str) -> None:
        self.connection, self.monitor, self.source, self.version = connection, monitor, source, version
        self.new_dates: list[date] = []  # of the snapshots that it stored: each piece's first and last
        loads = outcome_loads.select().filter_by(monitor=monitor.name).order_by(outcome_loads.c.load_id)
        self._own = connection.execute(loads.filter_by(source_file=source.name)).all()
        self._last = self._own[-1] if self._own else None
        # Other settings may read the same rows otherwise, so a table is then read whole.
        self._bookmark = self._last.updated_until if self._last and self._last.version == version else None
        if source.table:
            [self.source] = list_sources(monitor, outcomes_feed(monitor), self._bookmark)
        self._sealed, self._withdrawn_from = sha256(), list[int]()

    def take(self, file: OutcomeFile, day: date) -> RowCounts:
        connection, name, reports = self.connection, self.monitor.name, file.reports
        until = max(filter(None, (self._bookmark, file.updated_until)), default=None)
        content = file.digest()
        load = {"version": self.version, "content": content, "updated_until": until}
        counts = RowCounts(already_stored=file.superseded, blank=file.blank)
        if self._last and load.items() <= self._last._asdict().items():
            return counts + RowCounts(already_stored=len(reports) + len(file.unreadable))
        is_resend = self._is_resend(content)

        run = {
            "monitor": name,
            "source_file": self.source.name,
            "run_date": day,
            "loaded_at": datetime.now(UTC),
        }
        begun = outcome_loads.insert().returning(outcome_loads.c.load_id)
        load_id = connection.execute(begun, load | run | asdict(counts) | {"rows_read": 0}).scalar_one()
        if is_resend:
            counts += RowCounts(already_stored=len(reports))
        else:
            may_restate, newer = self._may_restate(reports), self._newer_loads()
            starts = range(0, len(reports), IDS_PER_QUERY)
            for piece in whole_ids(reports.slice(start, IDS_PER_QUERY) for start in starts):
                counts += self._take_piece(load_id, counts.stored, piece, may_restate, newer)
        if len(file.unreadable):
            counts += self._reject(load_id, file.unreadable)
        totals = asdict(counts) | {"rows_read": counts.rows_read}
        totals["oldest_withdrawn"] = min(self._withdrawn_from, default=None)
        connection.execute(outcome_loads.update().filter_by(load_id=load_id).values(totals))
        audit_log.append(
            connection, name, OutcomesLoaded.of(run | totals, self._sealed.hexdigest()), str(load_id)
        )
        return counts

    def _is_resend(self, content: str) -> bool:
        """A copy of an earlier file says nothing new, unless its name gives a later date."""
        if self._last:
            return content == self._last.content
        query = sa.select(outcome_loads.c.source_file).filter_by(monitor=self.monitor.name, content=content)
        dated = _date_in(self.source.name)
        return any(not "" < _date_in(name) < dated for name in self.connection.scalars(query))

    def _newer_loads(self) -> list[int]:
        """Those of files whose names give a later date. A file that comes late does not undo them."""
        if self._own or not (dated := _date_in(self.source.name)):
            return []
        query = sa.select(*outcome_loads.c["load_id", "source_file"]).filter_by(monitor=self.monitor.name)
        return [load_id for load_id, name in self.connection.execute(query) if _date_in(name) > dated]

    def _may_restate(self, reports: pa.Table) -> bool:
        """A new month's tape cannot, so the loans' earlier rows need not be read."""
        if not (dates := _first_and_last(reports)):
            return True
        first, last = dates
        stored = next_snapshot(self.connection, self.monitor.name, date.fromordinal(first.toordinal() - 1))
        return stored is not None and stored <= last

    def _take_piece(
        self, load_id: int, position: int, piece: pa.Table, may_restate: bool, newer: list[int]
    ) -> RowCounts:
        connection, monitor, size = self.connection, self.monitor, len(piece)
        ids = piece["decision_id"].unique()
        stored = stored_reports(connection, monitor, ids if may_restate else ids[:0], *_first_and_last(piece))
        loads, held = stored["load_id"].to_numpy(), _statements(stored, ids)
        if len(stored):
            keys = _statements(piece, ids).key
            # A blank restates nothing. An undated row comes back in every window, long after its successor.
            weak = _is_blank(piece) | (piece["updated_at"].is_null().to_numpy() & bool(self.source.window))
            piece = piece.filter(
                ~(weak & np.isin(keys, held.key)) & ~np.isin(keys, held.key[np.isin(loads, newer)])
            )
        sent = _statements(piece, ids)
        sifted = sift(sent, held, loads, np.array([load.load_id for load in self._own], np.int64))
        fates, replaced = sifted.fates, sifted.replaced
        # Both are in order of key. The lowest bit only says that the loan is closed.
        restating = sent.value[(fates == NEW) & np.isin(sent.key, held.key)]
        withdrawn = replaced[held.value[replaced] // 2 > restating // 2]
        self._withdrawn_from += np.unique(loads[withdrawn]).tolist()

        new = piece.filter(fates == NEW)
        columns = [
            new[f.name] if f.name in new.column_names else pa.nulls(len(new), f.type) for f in SEALED_OUTCOME
        ]
        rows = pa.table(columns, schema=SEALED_OUTCOME)
        self._sealed.update(as_csv(rows))
        rows = rows.append_column("position", pa.array(np.arange(position, position + len(rows))))
        rows = rows.append_column("monitor", pa.repeat(monitor.name, len(rows)))
        insert_table(connection, outcomes, rows, load_id=load_id)
        self.new_dates += _first_and_last(new)
        if not outcomes_feed(monitor).is_tape:
            cohorts.note_labels(connection, monitor.name, new["decision_id"].unique())
        counts = RowCounts(len(new), size - int(np.sum(fates != KNOWN)), withdrawn=len(withdrawn))
        for fate, reason in _REASONS.items():
            if len(rows := piece.filter(fates == fate)):
                raw = [canonical(row) for row in rows.drop_columns(_ORIGIN.names).to_pylist()]
                rows = rows.append_column("problem", pa.repeat(reason, len(rows)))
                counts += self._reject(load_id, rows.append_column("raw", pa.array(raw)))
        return counts

    def _reject(self, load_id: int, rows: pa.Table) -> RowCounts:
        fresh = keep_rejected(self.connection, self.monitor, load_id, self.source.name, rows)
        return RowCounts(rejected=fresh, already_stored=len(rows) - fresh)


def _first_and_last(reports: pa.Table) -> list[date]:
    """Of the dates of snapshots. Labels have none."""
    dated = "as_of" in reports.column_names and len(reports)
    return list(pc.min_max(reports["as_of"]).as_py().values()) if dated else []


def _statements(reports: pa.Table, ids: pa.Array) -> Statements:
    """Packs each report into two integers. Days past due need 17 bits below the label."""
    loan = pc.index_in(reports["decision_id"], ids).to_numpy()
    keys = report_keys(loan, reports.column(1).cast(pa.int32()).to_numpy())
    value = reports.column(2).cast(pa.int64()).fill_null(-(2**16)).to_numpy() + 2**16
    value += reports["label"].fill_null(0).to_numpy().astype(np.int64) << 17
    return Statements(keys, 2 * value + reports["closed"].fill_null(False).to_numpy())
