"""Which rows a day's run takes: the day's own, and late ones for days that were asked for before."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date

from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.errors import FeedError
from reliax.feeds.decisions import decision_days
from reliax.feeds.line_ends import await_last_newline
from reliax.feeds.sources import Source, StillWriting, list_sources
from reliax.warehouse import intake
from reliax.warehouse.database import reading, writing
from reliax.warehouse.intake import Delivery


@dataclass
class Survey:
    """What the feed holds. A file is opened for this only the first time that it is seen."""

    sources: dict[str, Source]
    deliveries: list[Delivery] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    arriving: list[str] = field(default_factory=list)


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


def plan_day(monitor: Monitor, day: date, passed_over: Collection[date] = ()) -> Plan:
    survey = survey_feed(monitor, day)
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
    return Plan(day, survey, taking, taken, never_asked)


def survey_feed(monitor: Monitor, day: date) -> Survey:
    sources = list_sources(monitor, monitor.decisions, day)
    survey = Survey({source.name: source for source in sources})
    versions = {source.name: _version(monitor, source) for source in sources if source.version is not None}
    with reading() as connection:
        known = {
            delivery.source_file
            for delivery in intake.known_deliveries(connection, monitor.name, versions.values())
        }
    found = {}
    for source in sources:
        try:
            if source.name not in known:
                await_last_newline(source, sources)
                found[source.name] = decision_days(monitor, source)
        except StillWriting as error:
            survey.arriving.append(str(error))
        except FeedError as error:
            survey.unreadable.append(str(error))
    with writing(monitor.name) if found else reading() as connection:
        for name, days in found.items():
            if name in versions:
                intake.register(connection, monitor.name, name, versions[name], days)
            else:
                survey.deliveries += [Delivery(name, dated, rows) for dated, rows in days.items()]
        survey.deliveries += intake.known_deliveries(connection, monitor.name, versions.values())
    return survey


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
