"""One day's run, from the feed to the sealed batch."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import takewhile

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import recovery
from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.evidence import records
from reliax.feeds.sources import StillWriting
from reliax.feeds.spool import Spool
from reliax.progress import progress
from reliax.scoring import intake, staging
from reliax.scoring import messages as feed_alerts
from reliax.scoring.context import ATTEMPTS, ScoringContext, Stale, load_context
from reliax.scoring.gathering import measure_plan
from reliax.scoring.parts import LocalStage
from reliax.scoring.planning import Plan, plan_day
from reliax.scoring.refusing import Broken, check_mostly_sound, refuse
from reliax.scoring.sealing import Sealed, seal
from reliax.scoring.shards import find_staged
from reliax.scratch import Scratch
from reliax.warehouse.database import writing


@dataclass(frozen=True)
class DayResult:
    day: date
    state: str  # `scored`, `no_data` or `refused`
    sealed: Sealed
    unread: int  # the day's rows in files that an earlier run took
    faults: tuple[str, ...]  # about any day's data that is waiting to be mended
    notes: tuple[str, ...]
    staged_parts: int = 0  # those that workers had measured


def score_days(monitor: Monitor, first: date, last: date) -> Iterator[DayResult]:
    """A refused day is a result too, so that it does not hold back the days after it."""
    if last < first:
        raise ReliaxError(f"--until {last} is before --date {first}")
    with Scratch() as scratch:
        spool = Spool(monitor, scratch)
        for offset in range((last - first).days + 1):
            yield _score_day(monitor, first + timedelta(offset), spool)


def _score_day(monitor: Monitor, day: date, spool: Spool) -> DayResult:
    passed_over: set[date] = set()
    faults: list[str] = []
    for attempt in range(ATTEMPTS):
        context = load_context(monitor)
        plan = plan_day(monitor, context, day, passed_over)
        try:
            with LocalStage() as local:
                # Workers may have measured the batch already. If that goes wrong, it is done here.
                shared = find_staged(monitor, context, plan) if attempt == 0 else None
                stage = shared or _measure(monitor, context, plan, spool, local)
                check_mostly_sound(plan, stage.tallies)
                with writing(monitor.name) as connection:
                    sealed = seal(connection, monitor, shared.context if shared else context, day, stage)
                    staging.clear(connection, monitor.name, day)
                    intake.mark(connection, plan.read_whole(stage.tallies), "taken", sealed.batch)
                    result = _close_day(connection, monitor, context, plan, sealed, faults)
                return replace(result, staged_parts=len(shared.tallies)) if shared else result
        except Broken as broken:
            refuse(monitor, plan, broken)
            passed_over |= broken.days
            faults += broken.faults.values()
        except (Stale, StillWriting):
            continue
    raise ReliaxError(f"the feed or the bundle kept changing while {day} was scored; run it again")


def _measure(
    monitor: Monitor, context: ScoringContext, plan: Plan, spool: Spool, stage: LocalStage
) -> LocalStage:
    with progress(f"Measuring {plan.day}", plan.rows) as advance:
        for _, tally, part in measure_plan(monitor, context, plan, spool):
            stage.add(tally, part)
            advance(sum(count.rows for count in tally.rows))
    return stage


def _close_day(
    connection: sa.Connection,
    monitor: Monitor,
    context: ScoringContext,
    plan: Plan,
    sealed: Sealed,
    found: list[str],
) -> DayResult:
    day, survey = plan.day, plan.survey
    for taken in {delivery.day for delivery in plan.taking if delivery.day}:
        intake.set_day_state(connection, monitor.name, taken, "scored")
    standing_faults = [d.fault for d in survey.deliveries if d.fault and d not in plan.taking]
    faults = tuple(dict.fromkeys([*found, *survey.unreadable, *standing_faults]))
    # A file whose days cannot be told may be this day's.
    refused = survey.unreadable or any(delivery.day == day for delivery in survey.deliveries)
    state = "scored" if plan.taken_before[day] else "refused" if refused else "no_data"
    intake.set_day_state(connection, monitor.name, day, state)
    states = intake.day_states(connection, monitor.name)

    if not context.is_retrospective(monitor, day):
        if faults:
            outbox.raise_alert(
                connection, monitor, "refused", "refused", day, feed_alerts.refused(monitor, day, faults)
            )
        elif day == max(states) or plan.taking:
            alert = recovery("The feed is sound again", f"As of {day}, it holds nothing that was refused.")
            outbox.resolve(connection, monitor, "refused", day, alert)
        _alert_on_silence(connection, monitor, states)
    notes = [*survey.arriving, *sealed.notices]
    if not sealed.stored and (voided := _void_without_resend(connection, monitor, context, day)):
        notes.append(f"batch {voided} is void, and stays so until corrected rows for {day} are sent")
    if plan.never_asked:
        catch_up = monitor.command("score", f"--date {plan.never_asked[0]} --until {plan.never_asked[-1]}")
        notes.append(f"{len(plan.never_asked)} earlier days have decisions and were never scored: {catch_up}")
    return DayResult(day, states[day], sealed, plan.taken_before[day], faults, tuple(notes))


def _void_without_resend(
    connection: sa.Connection, monitor: Monitor, context: ScoringContext, day: date
) -> int | None:
    """The day's latest batch, if it is void. Its rows then count as already stored, yet are no evidence."""

    def holding_the_day(batches: Collection[int]) -> list[int]:
        return [
            batch for batch, of in records.decisions_by_day(connection, monitor.name, batches) if of == day
        ]

    if not (voided := holding_the_day(context.voided)):
        return None
    later = range(max(voided) + 1, records.last_batch(connection, monitor.name) + 1)
    return None if holding_the_day(later) else max(voided)


def _alert_on_silence(connection: sa.Connection, monitor: Monitor, states: dict[date, str]) -> None:
    """Judged on the latest days, so that a backfill neither raises the alert nor ends it."""
    latest = max(states)
    silent = list(takewhile(lambda day: states[day] == "no_data", reversed(states)))
    if not silent:
        alert = recovery("Decisions are arriving again", f"The feed has rows for {latest}.")
        outbox.resolve(connection, monitor, "no_data", latest, alert)
    elif len(silent) >= monitor.alerts.no_data_days:
        outbox.raise_alert(
            connection, monitor, "no_data", "silent", latest, feed_alerts.no_data(monitor, silent[-1], latest)
        )
