"""Which rows a day's run takes from the feed, and the record of what has been taken."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial

import pyarrow as pa
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.dates import FIRST_PLAUSIBLE_DAY, last_plausible_day
from reliax.digests import canonical, content_id
from reliax.errors import FeedError
from reliax.feeds import expectations
from reliax.feeds.days import Days, decision_days, open_end, was_continued
from reliax.feeds.sources import Source, StillWriting, list_sources
from reliax.feeds.spool import Spool
from reliax.progress import progress
from reliax.scoring.context import ScoringContext
from reliax.scoring.measuring import MeasuredBatch
from reliax.scoring.screening import Voids
from reliax.scoring.tables import deliveries, scored_days
from reliax.scratch import Scratch
from reliax.warehouse.bulk import one_of
from reliax.warehouse.database import reading, writing

_OTHERS = deliveries.alias()


@dataclass(frozen=True)
class FeedDay:
    """One day's rows in one version of a source: a row of `deliveries`, unless it has no id."""

    source_file: str
    day: date | None
    row_count: int
    state: str = "waiting"
    fault: str | None = None
    batch: int | None = None
    read_with: str | None = None
    delivery_id: int | None = None


@dataclass
class Listing:
    """What the feed holds."""

    sources: dict[str, Source]
    versions: list[str] = field(default_factory=list)
    unrecorded: list[FeedDay] = field(default_factory=list)  # of a table that gives no checksums
    unreadable: list[str] = field(default_factory=list)
    arriving: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def noting_faults(self, source: Source) -> Iterator[None]:
        try:
            yield
        except StillWriting as error:
            self.arriving[source.name] = str(error)
        except FeedError as error:
            self.unreadable.append(str(error))


@dataclass(frozen=True)
class BatchPlan:
    day: date
    taking: list[FeedDay]
    read: Callable[[], Iterator[pa.Table]]  # their rows, in order of id
    taken_before: Counter[date | None]  # by day, the rows that an earlier run took and this one does not read
    listing: Listing | None = None  # None where the caller holds the rows
    left: list[FeedDay] = field(default_factory=list)  # refused, or waiting for a run of their own day
    earlier_faults: tuple[str, ...] = ()  # found by this run
    suite: expectations.SuiteRun | None = None

    @property
    def rows(self) -> int:
        return sum(taken.row_count for taken in self.taking)

    @property
    def delivered(self) -> set[date | None]:
        """The days for which something has arrived since the last run."""
        return {taken.day for taken in self.taking if taken.state != "taken"}


class DayRefused(Exception):
    """A broken day is refused whole, and waits to be sent again."""

    def __init__(self, faults: dict[FeedDay, str], suite: expectations.SuiteRun | None = None) -> None:
        self.faults, self.suite = faults, suite
        self.days = {broken.day for broken in faults if broken.day}


class DecisionFeed:
    """Over a range of days, its files are listed once and read once."""

    def __init__(self, monitor: Monitor, scratch: Scratch) -> None:
        self.monitor, self._spool = monitor, Spool(scratch)
        self._files: Listing | None = None

    @property
    def is_listed(self) -> bool:
        return self._files is not None

    def files(self) -> Listing:
        self._files = self._files or list_files(self.monitor)
        return self._files

    def half_written(self) -> dict[int, str]:
        """The batches that took a last line which has since grown, each with its file."""
        return (
            {}
            if self.is_listed or self.monitor.decisions.table
            else _half_written(self.monitor, self.files())
        )

    def forget_files(self) -> None:
        self._files = None

    def plan(
        self, context: ScoringContext, day: date, refused: Mapping[FeedDay, str] | None = None
    ) -> BatchPlan:
        """The day's own rows, and late ones for days that have had a run, less the days in `refused`."""
        monitor, refused = self.monitor, refused or {}
        listing = _list_table(context, day) if monitor.decisions.table else self.files()
        with reading() as connection:
            find = partial(_find, connection, monitor, listing)
            found = [*find(_of_interest(monitor, context.voids, day)), *listing.unrecorded]
            untaken = [each for each in found if each.state != "taken"]
            if monitor.decisions.table:
                # A refusal may have been the database's fault and not the rows', so they are tried again.
                untaken = [replace(each, state="waiting", fault=None) for each in untaken]
            earlier = {each.day for each in untaken if each.day and each.day < day}
            late = days_asked(connection, monitor.name, earlier) if earlier else set()
            taking = _worth_trying([each for each in untaken if each.day in {day, *late}], day)
            taking += _after_a_void(found, context.voids, day)
            if outdated := _read_otherwise(found, monitor, context.voids, day):
                # The late rows that came with them go again too.
                batches = [each.batch for each in outdated if each.batch]
                taking += [*outdated, *find(deliveries.c.batch.in_(batches), deliveries.c.day < day)]
            taken = {each for each in found if each.state == "taken"}
            taken.update(find(deliveries.c.day.in_(late), deliveries.c.state == "taken") if late else ())
        passed_over = {each.day for each in refused}
        taking = [each for each in dict.fromkeys(taking) if each.day not in passed_over]
        # Rows with no readable time belong to no day, so they go with others from their file.
        files = {(each.source_file, each.state == "taken") for each in taking}
        taking += [
            each
            for each in (*untaken, *taken)
            if each.day is None
            and files & {(each.source_file, True), (each.source_file, each.state == "taken")}
        ]
        before: Counter[date | None] = Counter()
        for each in taken.difference(taking):
            before[each.day] += each.row_count
        left = sorted(set(untaken).difference(taking), key=lambda each: each.delivery_id or 0)
        read = partial(self._read, context, listing, taking, before)
        return BatchPlan(day, taking, read, before, listing, left, tuple(refused.values()))

    def _read(
        self, context: ScoringContext, listing: Listing, taking: list[FeedDay], before: Counter[date | None]
    ) -> Iterator[pa.Table]:
        sources = {each.source_file: _narrowed(listing.sources[each.source_file], taking) for each in taking}
        faults: dict[FeedDay, str] = {}
        for name, source in sorted(sources.items()):
            try:
                with progress("Reading"):
                    self._spool.add(context.monitor, source)
            except StillWriting:
                raise
            except FeedError as error:
                faults |= {each: str(error) for each in taking if each.source_file == name}
        if faults:
            raise DayRefused(faults)
        chunks = partial(self._spool.in_order, dict.fromkeys((sources[d.source_file], d.day) for d in taking))
        # A few late rows may all lack a field that the rest of their day had.
        whole = {each.day for each in taking if each.day and each.row_count >= before[each.day]}
        if unusable := context.source.unusable_days(chunks(), whole):
            raise DayRefused({d: f"{d.source_file}: {unusable[d.day]}" for d in taking if d.day in unusable})
        return chunks()


def list_files(monitor: Monitor) -> Listing:
    """A file is opened for this only the first time that it is seen."""
    sources, feed = list_sources(monitor, monitor.decisions), monitor.decisions
    # These settings decide which day a row is in.
    settings = feed.time, feed.date_format, monitor.timezone.key
    versions = [content_id(canonical([source.name, source.version, *settings])) for source in sources]
    listing = Listing({source.name: source for source in sources}, versions)
    with reading() as connection:
        known = _known_versions(connection, monitor, versions)
    found: list[dict[str, object]] = []
    for source, version in zip(sources, versions, strict=True):
        if version not in known:
            with listing.noting_faults(source):
                # The end first: a file that grows after that is caught by the reader.
                end, days = open_end(source), decision_days(monitor, source)
                found += [
                    {"source_file": source.name, "version": version, "day": day, "row_count": rows}
                    | {"open_end": end if day and day == days.last else None}
                    for day, rows in days.rows.items()
                ]
    _register(monitor, found)
    return listing


def _half_written(monitor: Monitor, listing: Listing) -> dict[int, str]:
    ours = deliveries.c
    with reading() as connection:
        query = sa.select(ours.delivery_id, ours.source_file, ours.open_end, ours.batch)
        query = query.filter_by(monitor=monitor.name).where(ours.open_end.is_not(None))
        query = query.where(~one_of(connection, ours.version, listing.versions), ours.batch.is_not(None))
        replaced = connection.execute(query.order_by(ours.batch.desc())).all()
    cut, whole = {}, []
    for row in replaced:
        if row.source_file in listing.sources and row.source_file not in listing.arriving:
            if was_continued(listing.sources[row.source_file], row.open_end):
                cut[row.source_file, row.open_end] = row.batch
            else:
                whole.append(row.delivery_id)
    if whole:
        with writing(monitor.name) as connection:
            connection.execute(deliveries.update().where(ours.delivery_id.in_(whole)).values(open_end=None))
    return {batch: name for (name, _), batch in cut.items()}


def apply_suite(monitor: Monitor, plan: BatchPlan) -> BatchPlan:
    """The plan with the lender's own data checks run, and the rows that fail them marked for quarantine."""
    if not monitor.decisions.expectations or not plan.taking:
        return plan
    dated = [each for each in plan.taking if each.day]
    whole = [each for each in dated if not plan.taken_before[each.day]]
    suite = expectations.run_suite(monitor, plan.read(), late=not whole)
    if suite.refusal and dated:
        raise DayRefused(dict.fromkeys(whole or dated, suite.refusal), suite)
    return replace(plan, read=lambda: map(suite.mark, plan.read()), suite=suite)


def check_mostly_sound(plan: BatchPlan, measured: MeasuredBatch) -> None:
    """Refuses a day on which most rows are bad, counting those that were taken before."""
    problems: dict[tuple[str, date | None], Counter[str]] = defaultdict(Counter)
    rows, bad = Counter(plan.taken_before), Counter[date | None]()
    for count in measured.rows:
        rows[count.day] += count.rows
        if count.problem:
            bad[count.day] += count.rows
            problems[count.source_file, count.day][count.problem] += count.rows
    faults = {}
    for each in plan.taking:
        found, day = problems[each.source_file, each.day], each.day
        if day and 2 * found.total() > each.row_count and (2 * bad[day] > rows[day] or each.fault):
            faults[each] = (
                f"{each.source_file}: {found.total():,} of its {each.row_count:,} rows "
                f"for {day} are bad, most often because {found.most_common(1)[0][0]}"
            )
    if faults:
        raise DayRefused(faults)


def mark_refused(monitor: Monitor, plan: BatchPlan, refusal: DayRefused) -> None:
    with writing(monitor.name) as connection:
        for each in plan.taking:
            if each.day in refusal.days:
                fault = refusal.faults.get(each)
                untaken = _update([each]).where(deliveries.c.state != "taken")
                connection.execute(untaken.values(state="refused" if fault else "held", fault=fault))
        for day in refusal.days:
            set_day_state(connection, monitor.name, day, "refused")
        if refusal.suite:
            expectations.store(connection, monitor.name, plan.day, None, refusal.suite)


def mark_taken(
    connection: sa.Connection, monitor: Monitor, plan: BatchPlan, measured: MeasuredBatch, batch: int | None
) -> None:
    if plan.suite:
        expectations.store(connection, monitor.name, plan.day, batch, plan.suite)
    for day in {each.day for each in plan.taking if each.day}:
        set_day_state(connection, monitor.name, day, "scored")
    unread: Counter[tuple[str, date | None]] = Counter()
    for each in plan.taking:
        unread[each.source_file, each.day] += each.row_count
    for count in measured.rows:
        unread[count.source_file, count.day] -= count.rows
    void = {each.day: each.batch for each in measured.still_void}
    by_batch: dict[int | None, list[FeedDay]] = defaultdict(list)
    for each in plan.taking:
        # A table may lose rows while it is being refilled. They are then looked for again.
        if not (monitor.decisions.table and unread[each.source_file, each.day]):
            by_batch[void.get(each.day, batch) if each.day else batch].append(each)
    for number, taken in by_batch.items():
        values = {"state": "taken", "fault": None, "read_with": _settings(monitor)}
        connection.execute(_update(taken).values(values | ({"batch": number} if number else {})))
    # A time that was in the future when its file was listed may have come since, so its days are told again.
    files = [name for (name, day), rows in unread.items() if day is None and rows]
    if files and plan.listing and not monitor.decisions.table:
        current = one_of(connection, deliveries.c.version, plan.listing.versions)
        forgotten = deliveries.delete().filter_by(monitor=monitor.name)
        connection.execute(forgotten.where(current, deliveries.c.source_file.in_(files)))


def reopen(
    connection: sa.Connection, monitor: str, batch: int, days: Collection[date], voided: Collection[int]
) -> None:
    """After a void. A resend that came before it was quarantined as a conflict, so it is read again."""
    ours = deliveries.c
    since = ours.batch.is_(None) | ((ours.batch > batch) & ours.batch.not_in(voided))
    later = deliveries.update().filter_by(monitor=monitor, state="taken").where(since, ours.day.in_(days))
    connection.execute(later.values(state="waiting", batch=None))
    connection.execute(deliveries.update().filter_by(monitor=monitor, batch=batch).values(open_end=None))


def days_in(monitor: Monitor, listing: Listing) -> set[date | None]:
    with reading() as connection:
        return {each.day for each in _find(connection, monitor, listing)}


def days_asked(connection: sa.Connection, monitor: str, among: Collection[date] | None = None) -> set[date]:
    """Those that have had a run."""
    query = _days(monitor, scored_days.c.day)
    return set(connection.scalars(query if among is None else query.where(scored_days.c.day.in_(among))))


def first_day_asked(connection: sa.Connection, monitor: str) -> date | None:
    return connection.scalar(_days(monitor, sa.func.min(scored_days.c.day)))


def silent_days(connection: sa.Connection, monitor: str) -> list[date]:
    """The latest days that have had a run, in order, as far back as they had no data."""
    day, state = scored_days.c.day, scored_days.c.state
    heard = connection.scalar(_days(monitor, day).where(state != "no_data").order_by(day.desc()).limit(1))
    return list(connection.scalars(_days(monitor, day).where(day > (heard or date.min)).order_by(day)))


def set_day_state(connection: sa.Connection, monitor: str, day: date, state: str) -> str:
    """Returns the day's state: one that has been scored stays so."""
    before = connection.scalar(sa.select(scored_days.c.state).filter_by(monitor=monitor, day=day))
    if before is None:
        connection.execute(scored_days.insert(), {"monitor": monitor, "day": day, "state": state})
    elif before not in ("scored", state):
        connection.execute(scored_days.update().filter_by(monitor=monitor, day=day).values(state=state))
    return "scored" if before == "scored" else state


def _list_table(context: ScoringContext, day: date) -> Listing:
    """With checksums, each day's rows are known as a file is. Without them, every run reads them again."""
    monitor = context.monitor
    [source] = list_sources(monitor, monitor.decisions, day)
    listing, found = Listing({source.name: source}), Days({}, {})
    with listing.noting_faults(source):
        found = decision_days(monitor, source)
    if not found.checksums:
        listing.unrecorded = [FeedDay(source.name, dated, rows) for dated, rows in found.rows.items()]
        return listing
    # After a void, or with other settings, the same rows may have another fate.
    settings = _settings(monitor), sorted(context.voids.batches)
    versions = {
        dated: content_id(canonical([settings, dated, sum_])) for dated, sum_ in found.checksums.items()
    }
    listing.versions = list(versions.values())
    _register(
        monitor,
        [
            {"source_file": source.name, "version": version, "day": dated, "row_count": found.rows[dated]}
            for dated, version in versions.items()
        ],
    )
    return listing


def _worth_trying(untaken: Iterable[FeedDay], asked: date) -> list[FeedDay]:
    """A refused file holds its day back until more comes for that day, or it is asked for again."""
    by_day = defaultdict(list)
    for each in untaken:
        by_day[each.day].append(each)
    taking = []
    for day, of_day in by_day.items():
        states = {each.state for each in of_day}
        if "waiting" in states or "refused" not in states:
            taking += [each for each in of_day if each.state != "refused"]
        elif day == asked:
            taking += of_day
    return taking


def _of_interest(monitor: Monitor, voids: Voids, day: date) -> sa.ColumnElement[bool]:
    """What a run may take or must tell of. That leaves out most of the past, and files of later days."""
    ours, untaken = deliveries.c, deliveries.c.state != "taken"
    of_the_day = sa.select(_OTHERS.c.version).filter_by(monitor=monitor.name, day=day)
    begun = sa.select(_OTHERS.c.version).filter_by(monitor=monitor.name, state="taken")
    # A file's later days are looked at once, when its first rows are taken.
    in_a_new_file = ours.version.in_(of_the_day.except_(begun))
    return sa.or_(
        untaken & ((ours.day < day) | (ours.state != "waiting") | in_a_new_file),
        ours.day.in_([day, *(void.day for void in voids.days)]),
        ours.day.is_(None),
    )


def _after_a_void(found: Collection[FeedDay], voids: Voids, day: date) -> list[FeedDay]:
    """What was taken for void days that may come back now. Where a resend has arrived, it alone is read."""
    resent = {each.day for each in found if each.state != "taken"}
    days = {
        void.day
        for void in voids.days
        if (void.sound and void.day <= day) or (day in (void.day, void.own_day) and void.day not in resent)
    }
    return [each for each in found if each.state == "taken" and each.day in days]


def _read_otherwise(found: Collection[FeedDay], monitor: Monitor, voids: Voids, day: date) -> list[FeedDay]:
    """What was taken for the day under other settings, or by an earlier release."""
    taken = [each for each in found if each.day == day and each.state == "taken"]
    return [
        each for each in taken if each.read_with != _settings(monitor) and each.batch not in voids.batches
    ]


def _settings(monitor: Monitor) -> str:
    """A digest of those that decide how a row is read."""
    settings = monitor.decisions.model_dump(mode="json"), monitor.features.model_dump(), monitor.audit
    return content_id(canonical([*settings, monitor.timezone.key]))


def _narrowed(source: Source, taking: list[FeedDay]) -> Source:
    days = [each.day for each in taking if each.day]
    if not source.window or not days:
        return source
    return replace(source, window=replace(source.window, first=min(days), last=max(days)))


def _find(
    connection: sa.Connection, monitor: Monitor, listing: Listing, *conditions: sa.ColumnElement[bool]
) -> list[FeedDay]:
    query = sa.select(*deliveries.c[*FeedDay.__dataclass_fields__]).filter_by(monitor=monitor.name)
    query = query.where(one_of(connection, deliveries.c.version, listing.versions), *conditions)
    return [FeedDay(*row) for row in connection.execute(query.order_by(deliveries.c.delivery_id))]


def _known_versions(connection: sa.Connection, monitor: Monitor, versions: list[str]) -> set[str]:
    query = sa.select(deliveries.c.version).filter_by(monitor=monitor.name).distinct()
    return set(connection.scalars(query.where(one_of(connection, deliveries.c.version, versions))))


def _register(monitor: Monitor, found: list[dict[str, object]]) -> None:
    if not found:
        return
    with writing(monitor.name) as connection:
        known = _known_versions(connection, monitor, list({str(row["version"]) for row in found}))
        shared = {"monitor": monitor.name, "state": "waiting"}
        if new := [row | shared for row in found if row["version"] not in known]:
            connection.execute(deliveries.insert(), new)


def _update(which: Iterable[FeedDay]) -> sa.Update:
    return deliveries.update().where(deliveries.c.delivery_id.in_([each.delivery_id for each in which]))


def _days(monitor: str, column: sa.ColumnElement[date]) -> sa.Select[date]:
    """Release 0.2.0 took any day, and one in the future would stay the latest for years."""
    plausible = scored_days.c.day.between(FIRST_PLAUSIBLE_DAY, last_plausible_day())
    return sa.select(column).where(scored_days.c.monitor == monitor, plausible)
