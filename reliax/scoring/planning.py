"""Which rows a day's run takes: the day's own, and late ones for days that were asked for before."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date

from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.errors import FeedError
from reliax.feeds.days import Days, decision_days
from reliax.feeds.sources import Source, StillWriting, list_sources
from reliax.scoring import intake
from reliax.scoring.context import ScoringContext
from reliax.scoring.intake import Delivery
from reliax.scoring.parts import Tally, rows_by_file_and_day
from reliax.warehouse.database import reading, writing


@dataclass
class Survey:
    """What the feed holds."""

    sources: dict[str, Source]
    deliveries: list[Delivery] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    arriving: list[str] = field(default_factory=list)

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            yield
        except StillWriting as error:
            self.arriving.append(str(error))
        except FeedError as error:
            self.unreadable.append(str(error))


@dataclass(frozen=True)
class Plan:
    day: date
    survey: Survey
    taking: list[Delivery]
    taken_before: Counter[date | None]  # rows, by day
    never_asked: list[date]  # earlier days, since the first run, whose rows wait for a run of their own

    @property
    def rows(self) -> int:
        return sum(delivery.row_count for delivery in self.taking)

    def read_whole(self, tallies: Iterable[Tally]) -> list[Delivery]:
        """Those of `taking` that had all of their rows. A table may lose some while it is being refilled."""
        read = rows_by_file_and_day(tallies)
        return [
            d
            for d in self.taking
            if not self.survey.sources[d.source_file].table or read[d.source_file, d.day] == d.row_count
        ]


def plan_day(
    monitor: Monitor, context: ScoringContext, day: date, passed_over: Collection[date] = ()
) -> Plan:
    if monitor.decisions.table:
        survey = _survey_table(context.serves(monitor), day, context.voided)
    else:
        survey = survey_files(monitor)
    with reading() as connection:
        asked = intake.day_states(connection, monitor.name)
    taken: Counter[date | None] = Counter()
    untaken: dict[date | None, list[Delivery]] = defaultdict(list)
    for delivery in survey.deliveries:
        if delivery.state == "taken":
            taken[delivery.day] += delivery.row_count
        else:
            untaken[delivery.day].append(delivery)

    days = {earlier for earlier in asked if earlier < day} | {day}
    taking = [
        delivery
        for due in sorted(days.intersection(untaken).difference(passed_over))
        for delivery in _worth_trying(untaken[due], asked_now=due == day)
    ]
    # Rows with no readable time belong to no day, so they go with the first that is taken from their file.
    files = {delivery.source_file for delivery in taking}
    taking += [delivery for delivery in untaken[None] if delivery.source_file in files]
    first = min(asked, default=day)
    never_asked = sorted(other for other in untaken if other and first < other < day and other not in asked)
    survey.sources = {name: _narrowed(source, taking) for name, source in survey.sources.items()}
    return Plan(day, survey, taking, taken, never_asked)


def survey_files(monitor: Monitor) -> Survey:
    """A file is opened for this only the first time that it is seen."""
    sources = list_sources(monitor, monitor.decisions)
    survey = Survey({source.name: source for source in sources})
    versions = {source.name: _version(monitor, source) for source in sources}
    with reading() as connection:
        known = {d.source_file for d in intake.known_deliveries(connection, monitor.name, versions.values())}
    found = {}
    for source in sources:
        with survey.noting_faults():
            if source.name not in known:
                found[source.name] = decision_days(monitor, source).rows
    with writing(monitor.name) if found else reading() as connection:
        for name, days in found.items():
            intake.register(connection, monitor.name, name, versions[name], days)
        survey.deliveries += intake.known_deliveries(connection, monitor.name, versions.values())
    return survey


def _survey_table(monitor: Monitor, day: date, voided: Collection[int]) -> Survey:
    """With checksums, each day's rows are known as a file is. Without them, every run reads them again."""
    [source] = list_sources(monitor, monitor.decisions, day)
    survey, found = Survey({source.name: source}), Days({}, {})
    with survey.noting_faults():
        found = decision_days(monitor, source)
    if not found.checksums:
        survey.deliveries += [Delivery(source.name, dated, rows) for dated, rows in found.rows.items()]
        return survey
    # After a void, or with other settings, the same rows may have another fate.
    settings = [monitor.decisions.model_dump(), monitor.features.names, monitor.timezone.key, sorted(voided)]
    versions = {
        dated: content_id(canonical([settings, dated, total])) for dated, total in found.checksums.items()
    }
    with writing(monitor.name) as connection:
        for dated, version in versions.items():
            intake.register(connection, monitor.name, source.name, version, {dated: found.rows[dated]})
        known = intake.known_deliveries(connection, monitor.name, versions.values())
    # A refusal may have been the database's fault and not the rows', so they are tried again.
    survey.deliveries += [d if d.state == "taken" else replace(d, state="waiting", fault=None) for d in known]
    return survey


def _narrowed(source: Source, taking: list[Delivery]) -> Source:
    days = [delivery.day for delivery in taking if delivery.day]
    if not source.window or not days:
        return source
    return replace(source, window=replace(source.window, first=min(days), last=max(days)))


def _worth_trying(deliveries: list[Delivery], asked_now: bool) -> list[Delivery]:
    """A refused delivery holds its day back until more comes for that day, or it is asked for again."""
    states = {delivery.state for delivery in deliveries}
    if "waiting" in states or "refused" not in states:
        return [delivery for delivery in deliveries if delivery.state != "refused"]
    return deliveries if asked_now else []


def _version(monitor: Monitor, source: Source) -> str:
    """Includes the settings that decide which day a row is in."""
    feed = monitor.decisions
    return content_id(
        canonical([source.name, source.version, feed.time, feed.date_format, monitor.timezone.key])
    )
