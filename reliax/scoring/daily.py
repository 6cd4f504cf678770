"""A day's scoring. The CLI, the DAG and `Engine` all store a batch through `score_batch`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.dates import check_days
from reliax.errors import FeedError, ReliaxError
from reliax.evidence import records
from reliax.feeds.sources import StillWriting
from reliax.formatting import counted
from reliax.governance.conditions import load_router
from reliax.governance.state import load_state
from reliax.scoring import drift_messages, drift_test, intake, interventions, messages, shards
from reliax.scoring.commit import BatchResult, check_unchanged, write_batch
from reliax.scoring.context import ATTEMPTS, ContextChanged, ScoringContext, load_context
from reliax.scoring.intake import BatchPlan, DayRefused, DecisionFeed, FeedDay, check_mostly_sound
from reliax.scoring.measuring import MeasuredBatch, measure_batch
from reliax.scoring.screening import find_still_void
from reliax.scratch import Scratch
from reliax.warehouse.database import reading, upgrade, writing


@dataclass(frozen=True)
class DayResult:
    day: date
    state: str  # `scored`, `no_data` or `refused`
    sealed: BatchResult
    unread: int = 0  # the day's rows in files that an earlier run took
    faults: tuple[str, ...] = ()  # about any day's data that is waiting to be mended
    notes: tuple[str, ...] = ()
    waiting: tuple[str, ...] = ()  # about files that are still being written
    staged_parts: int = 0  # the chunks that workers had measured

    def lines(self) -> list[str]:
        """For a terminal or a task's log."""
        batch, state = self.sealed, "" if self.state == "scored" else self.state.replace("_", " ")
        text = state or "scored earlier; the feed no longer holds its rows"
        if rows := batch.rows_read + self.unread:
            text = f"{state}; from earlier days, " if state else ""
            text += f"{rows:,} rows: {batch.stored:,} stored, {batch.quarantined:,} quarantined, "
            text += f"{batch.already_stored + self.unread:,} already stored"
        if batch.stored:
            routes = ", ".join(f"{route} {batch.routes[route]:,}" for route in ("ALLOW", "REVIEW", "BLOCK"))
            text += f". Batch {batch.batch}: {routes}. Drift {batch.drift or 'not tested'}"
        details = [f"Quarantined {counted(rows, 'row')}: {why}" for why, rows in batch.reasons.most_common()]
        details += [f"Note: {note}" for note in self.notes]
        return [f"{self.day}  {text}", *(" " * 12 + line for line in details)]


def score_batch(
    context: ScoringContext, plan: BatchPlan, scratch: Scratch
) -> tuple[DayResult, MeasuredBatch]:
    """Raises `DayRefused` if the rows cannot be used, and `ContextChanged` if they must be measured again."""
    monitor, day = context.monitor, plan.day

    # Read, validate and measure, with no lock held. Workers may have done it already.
    plan = intake.apply_suite(monitor, plan)
    measured = shards.find_staged(context, plan) or measure_batch(context, plan.read(), plan.rows, scratch)
    if still_void := find_still_void(context.voids, measured.new, plan.delivered):
        if plan.listing is None:
            batch = min(void.batch for void in still_void)
            raise FeedError(f"the frame repeats voided batch {batch} unchanged; send corrected rows")
        measured = measure_batch(context, plan.read(), plan.rows, scratch, still_void)
    check_mostly_sound(plan, measured)

    # The rest is one transaction, so a crash leaves all of it or none.
    with writing(monitor.name) as connection:
        check_unchanged(connection, context, measured)
        number, state = records.last_batch(connection, monitor.name) + 1, load_state(connection, monitor.name)

        # Test for drift before routing, so that an alarm blocks the very batch that raised it.
        tested = drift_test.count_batch(connection, context, state, measured, number, day)
        router = load_router(connection, monitor, state, context.bundle_ids)
        stored = write_batch(connection, context, router, measured, number, plan)
        intake.mark_taken(connection, monitor, plan, measured, stored.batch)
        shards.clear(connection, monitor.name, day)

        for bundle in tested:
            drift_messages.tell(connection, monitor, state, bundle, day, number)
        if stored.batch and not context.is_retrospective(day):
            messages.alert_on_batch(connection, monitor, router, stored, day)
            messages.alert_on_lifted_voids(connection, monitor, context.voids, measured.new, number, day)
        return _close_day(connection, context, plan, measured, stored), measured


def score_day(feed: DecisionFeed, day: date) -> DayResult:
    """A refused day is a result too, so that it does not hold back the days after it."""
    monitor, refused = feed.monitor, dict[FeedDay, str]()
    listed_earlier = feed.is_listed
    for _ in range(ATTEMPTS):
        context = load_context(monitor)
        if cut := feed.half_written():
            interventions.void_half_written(monitor, cut)
            continue
        plan = feed.plan(context, day, refused)
        try:
            with Scratch() as scratch:
                return score_batch(context, plan, scratch)[0]
        except DayRefused as refusal:
            if listed_earlier:
                # The file may since have been moved or mended.
                listed_earlier = False
                feed.forget_files()
                continue
            intake.mark_refused(monitor, plan, refusal)
            refused |= refusal.faults
        except StillWriting:
            feed.forget_files()
        except ContextChanged:
            with writing(monitor.name) as connection:
                shards.clear(connection, monitor.name, day)
    raise ReliaxError(f"the feed or the bundle kept changing while {day} was scored; run it again")


def score_days(monitor: Monitor, first: date, last: date) -> Iterator[DayResult]:
    check_days(first, last)
    return score_each(monitor, (first + timedelta(offset) for offset in range((last - first).days + 1)))


def score_up_to(monitor: Monitor, day: date) -> Iterator[DayResult]:
    """Missed days go first, so that the drift test meets the decisions in their order."""
    check_days(day)
    return score_each(monitor, [*missed_days(monitor, day), day])


def asked_days(monitor: Monitor) -> set[date]:
    upgrade()
    with reading() as connection:
        return intake.days_asked(connection, monitor.name)


def missed_days(monitor: Monitor, before: date) -> list[date]:
    """Those that no run was for, in order, since `schedule.start` or else the first run."""
    asked = asked_days(monitor)
    first = monitor.schedule.start or min(asked, default=before)
    missed = {first + timedelta(offset) for offset in range((before - first).days)} - asked
    # Files tell which days have rows. A table can only be asked for each.
    if missed and monitor.decisions.path:
        missed &= intake.days_in(monitor, intake.list_files(monitor))
    return sorted(missed)


def score_each(monitor: Monitor, days: Iterable[date]) -> Iterator[DayResult]:
    """Each day is scored only when its result is asked for."""
    with Scratch() as scratch:
        feed = DecisionFeed(monitor, scratch)
        for day in days:
            yield score_day(feed, day)


def _close_day(
    connection: sa.Connection,
    context: ScoringContext,
    plan: BatchPlan,
    measured: MeasuredBatch,
    stored: BatchResult,
) -> DayResult:
    """Records the day's state, and says what the feed still holds back."""
    monitor, day, listing = context.monitor, plan.day, plan.listing
    result = DayResult(day, "scored", stored, plan.taken_before[day])
    if listing is None:
        return result
    standing = [each.fault for each in plan.left if each.fault]
    faults = tuple(dict.fromkeys([*plan.earlier_faults, *listing.unreadable, *standing]))
    # A file whose days cannot be told may be this day's.
    refused = listing.unreadable or any(each.day == day for each in plan.left)
    state = "scored"
    if all(each.day != day for each in plan.taking):
        state = "scored" if plan.taken_before[day] else "refused" if refused else "no_data"
        state = intake.set_day_state(connection, monitor.name, day, state)
    if not context.is_retrospective(day):
        messages.alert_on_feed(connection, monitor, plan, faults)
    waiting = tuple(listing.arriving.values())
    notes = [*waiting, *stored.notices, *_void_notes(connection, context, day, measured)]
    notes += messages.announce_other_days(connection, monitor, plan)
    if stored.booked:
        notes.append(f"booked since they were stored: {counted(stored.booked, 'decision')}")
    staged = len(measured.summaries) if measured.by_workers else 0
    return replace(
        result, state=state, faults=faults, notes=tuple(notes), waiting=waiting, staged_parts=staged
    )


def _void_notes(
    connection: sa.Connection, context: ScoringContext, day: date, measured: MeasuredBatch
) -> Iterator[str]:
    repeated = Counter[int]()
    for count in measured.new:
        repeated[count.repeats_batch] += count.rows
    for batch in sorted(repeated.keys() - {0}):
        yield f"stored again as they were in void batch {batch}: {counted(repeated[batch], 'decision')}"
    for batch, rows in records.not_replaced(connection, context.monitor.name, context.voids.batches, day):
        yield f"batch {batch} is void, and so are {counted(rows, 'decision')} of {day} until they are resent"
