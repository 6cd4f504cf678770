"""Clearing, waiving and voiding. Each step is one transaction, and doing it twice changes nothing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

import sqlalchemy as sa

from reliax.alerts.content import Alert, recovery
from reliax.config import Monitor
from reliax.dates import FIRST_PLAUSIBLE_DAY, last_plausible_day
from reliax.errors import ReliaxError
from reliax.evidence import drift_steps, records
from reliax.formatting import counted, named
from reliax.governance import audit_log
from reliax.governance.bundles import load_bundle
from reliax.governance.conditions import require_bundle
from reliax.governance.events import Clear, Void, Waive
from reliax.governance.state import DRIFT_ALARM, MonitorState, load_state
from reliax.governance.topics import announce, resolve_today, suspension_topic
from reliax.scoring import drift_test, intake, messages
from reliax.scoring.latest import last_day_asked
from reliax.warehouse.database import writing

# A waiver must reach into the future, but a slip in its year must not turn BLOCK off for good.
_LONGEST_WAIVER = timedelta(366)


def clear_alarm(monitor: Monitor, bundle_id: str | None, by: str, reason: str) -> str:
    with writing(monitor.name, create=False) as connection:
        state, asked = load_state(connection, monitor.name), last_day_asked(connection, monitor.name)
        suspended = [name for name in _active(monitor, state, bundle_id) if state.suspensions[name]]
        for name in suspended:
            event = Clear(causes=tuple(state.suspensions[name]), scored_until=asked.day if asked else None)
            _clear(connection, monitor, state, name, event, by, reason)
            drift_test.restart(connection, monitor, load_bundle(connection, monitor.name, name))
    if not suspended:
        return "No drift alarm or outcome breach is in force."
    return f"{by} cleared the suspension of bundle {', '.join(suspended)}. The drift test starts afresh."


def waive(monitor: Monitor, bundle_id: str | None, until: date, by: str, reason: str) -> str:
    """A later waiver replaces an earlier one, so a past date ends it."""
    if not FIRST_PLAUSIBLE_DAY <= until <= last_plausible_day() + _LONGEST_WAIVER:
        raise ReliaxError(f"{until} is before {FIRST_PLAUSIBLE_DAY.year} or over a year away; check the year")
    said = f"Decisions up to {until} are routed as usual, and their records carry no guarantee."
    with writing(monitor.name, create=False) as connection:
        state = load_state(connection, monitor.name)
        for name in _active(monitor, state, bundle_id):
            if state.waived_until(name) != until:
                entry = audit_log.append(
                    connection, monitor.name, Waive(until=until), name, actor=by, reason=reason
                )
                alert = Alert(
                    "warning", "The guarantee is waived", f"{by} granted a waiver: {reason}", effect=said
                )
                announce(connection, monitor, entry, alert)
    return said


@dataclass(frozen=True)
class DaySpan:
    first: date
    last: date

    def __contains__(self, day: date) -> bool:
        return self.first <= day <= self.last

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


def void(
    monitor: Monitor,
    which: int | date | DaySpan,
    by: str,
    reason: str,
    only: DaySpan | None = None,
    rescore: bool = False,
) -> str:
    """Takes a batch, or the batches of some days, out of the evidence and of every test.

    Rows of other days than those named are sound, and are scored again at once. With `rescore`, all are.
    """
    if not isinstance(which, int):
        which = only = DaySpan(which, which) if isinstance(which, date) else which
    with writing(monitor.name, create=False) as connection:
        state = load_state(connection, monitor.name)
        numbers, said = _batches(connection, monitor, state, which)
        counts = records.decisions_by_day(connection, monitor.name, numbers)
        sound = {key for key in counts if rescore or (only and key[1] not in only)}
        alarms = sum(DRIFT_ALARM in causes for causes in state.suspensions.values())
        new = [
            number
            for number in numbers
            if _void(connection, monitor, state, number, [d for n, d in sound if n == number], by, reason)
        ]
        cleared = alarms > sum(DRIFT_ALARM in causes for causes in state.suspensions.values())
    listed = f"batch{'es' * (len(new or numbers) > 1)} {named([str(number) for number in new or numbers])}"
    voided = counted(sum(rows for (number, _), rows in counts.items() if number in new), "decision")
    already = f"{listed.capitalize()} {'are' if len(numbers) > 1 else 'is'} already void."
    said.insert(0, f"{by} voided {listed}, of {voided}." if new else already)
    if new and not rescore:
        said.append("Score the resend to replace them.")
    if cleared:
        said.append("The drift test no longer alarms, so the alarm is cleared.")
    return "\n".join([" ".join(said), *_score_again(monitor, sound)])


def void_half_written(monitor: Monitor, files: Mapping[int, str]) -> None:
    """A line that was cut short was taken for a whole one, so its batch is scored again."""
    with writing(monitor.name, create=False) as connection:
        state = load_state(connection, monitor.name)
        for batch, name in files.items():
            if batch in state.voided:
                intake.reopen(connection, monitor.name, batch, (), state.voided)
                continue
            days = [day for _, day in records.decisions_by_day(connection, monitor.name, [batch])]
            reason = f"the last line of {name} was half written when it was read"
            _void(connection, monitor, state, batch, days, audit_log.SYSTEM, reason)
            announce(connection, monitor, state.voided[batch], messages.half_written(monitor, batch, name))


def _void(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    batch: int,
    sound_days: Collection[date],
    by: str,
    reason: str,
) -> bool:
    """False if there was nothing to record."""
    earlier = state.voided.get(batch)
    known = set(earlier.event.rescored if earlier else ())
    if earlier and known.issuperset(sound_days):
        return False
    tested = [
        name
        for lineage in state.lineage.values()
        for name in lineage
        if any(
            s.batch == batch for s in drift_steps.counted_steps(connection, monitor.name, name, state.voided)
        )
    ]
    event = Void(rescored=tuple(sorted(known.union(sound_days))))
    state.apply(audit_log.append(connection, monitor.name, event, str(batch), actor=by, reason=reason))
    days = {day for _, day in records.decisions_by_day(connection, monitor.name, [batch])}
    days |= records.days_in_conflict(connection, monitor.name, after=batch)
    intake.reopen(connection, monitor.name, batch, days, state.voided)
    for name in tested:
        if causes := drift_test.replay(
            connection, monitor, state, load_bundle(connection, monitor.name, name)
        ):
            why = f"without voided batch {batch}, the test does not alarm"
            _clear(connection, monitor, state, name, Clear(causes=causes, scored_until=None), by, why)
    return True


def _batches(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, which: int | DaySpan
) -> tuple[list[int], list[str]]:
    """Those to void, and word of any others that hold late rows of the days."""
    if isinstance(which, int):
        if not 1 <= which <= records.last_batch(connection, monitor.name):
            raise ReliaxError(f"{monitor.name} has no batch {which}")
        return [which], []
    run_on = records.batches_run_on(connection, monitor.name, which.first, which.last)
    holding = records.batches_holding(connection, monitor.name, which.first, which.last)
    counts = records.decisions_by_day(connection, monitor.name, [*run_on, *holding])
    mixed = {batch for batch, day in counts if day not in which}
    numbers = sorted(({*run_on, *holding} - mixed) | ({*run_on} & {*holding}))
    span = f"--date {which.first} --until {which.last}"
    others = [
        f"Batch {batch} holds late rows of {which} among others. To void those too: "
        + monitor.command("void", f'{batch} {span} --by NAME --reason "WHY"')
        for batch in holding
        if batch not in numbers and batch not in state.voided
    ]
    if not numbers:
        raise ReliaxError(" ".join([f"{which} has no batch of its own.", *others]))
    return numbers, others


def _score_again(monitor: Monitor, sound: Collection[tuple[int, date]]) -> list[str]:
    from reliax.scoring.daily import score_days

    said = []
    for day in sorted({day for _, day in sound}):
        try:
            [result] = score_days(monitor, day, day)
            said += result.lines()
        except ReliaxError as error:
            said.append(f"The sound decisions of {day} are void too, until that day can be scored: {error}")
    return said


def _active(monitor: Monitor, state: MonitorState, bundle_id: str | None) -> list[str]:
    require_bundle(monitor, state)
    active = list(state.active.values())
    if bundle_id is not None and bundle_id not in active:
        raise ReliaxError(
            f"{bundle_id} is not an active bundle of {monitor.name}; active: {', '.join(active)}"
        )
    return [bundle_id] if bundle_id else active


def _clear(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    bundle_id: str,
    event: Clear,
    by: str,
    reason: str,
) -> None:
    state.apply(audit_log.append(connection, monitor.name, event, bundle_id, actor=by, reason=reason))
    alert = recovery("The suspension is cleared", f"{by} cleared it for bundle {bundle_id}: {reason}")
    resolve_today(connection, monitor, [suspension_topic(cause, bundle_id) for cause in event.causes], alert)
