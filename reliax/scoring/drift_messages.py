"""What is said once a batch has been tested for drift. An analyst should be able to act on it alone."""

import json
from dataclasses import asdict
from datetime import date, timedelta

import numpy as np
import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import Alert, Option, recovery
from reliax.bundle.bins import sum_counts
from reliax.bundle.content import Bundle
from reliax.bundle.tables import investigations
from reliax.config import Monitor
from reliax.evidence import drift_steps
from reliax.evidence.tables import bin_counts
from reliax.formatting import percent, rough_percent
from reliax.governance.events import Suspend
from reliax.governance.state import COVERAGE_LOSS, DRIFT_ALARM, MonitorState
from reliax.governance.topics import drift_topic
from reliax.methods.drift import Change, locate_loss
from reliax.methods.psi import MODERATE, judge_stability
from reliax.scoring.field_warnings import Movement, warn
from reliax.scoring.investigation import Investigation, investigate, quoted_segments

_SUGGESTED_WAIVER = timedelta(14)
_FRESH = timedelta(28)
_LOOKS_A_YEAR = 3_650
_TAILS = {
    ("distance", 1): "are unlike the applicants in the calibration data",
    ("distance", -1): "lie close to the reference's most typical applicants",
    ("score", 1): "have a score at the high end",
    ("score", -1): "have a score at the low end",
}


def since_change(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle
) -> tuple[list[drift_steps.Step], Change]:
    """The steps from where the movement began. Only a batch that widens the alarm can move that place."""
    test, steps = bundle.drift, drift_steps.counted_steps(connection, monitor.name, bundle.id, state.voided)
    tested, scope, end = test.start(), None, len(steps)
    for number, step in enumerate(steps, start=1):
        tested = test.advance(tested, np.array(step.counts), step.tolerance)
        if test.weigh(tested).level == "ALARM" and bundle.suspended_segments(tested) != scope:
            scope, end = bundle.suspended_segments(tested), number
        if scope == ():
            break
    change = test.locate_change(np.array([step.counts for step in steps[:end]]), steps[end - 1].tolerance)
    return steps[change.first_batch :], change


def tell(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle, day: date, batch: int
) -> None:
    """Call it once a batch that the bundle counted is written."""
    suspensions = state.suspensions[bundle.id]
    if DRIFT_ALARM in suspensions:
        _tell_of_alarm(connection, monitor, state, bundle, day, batch)
        return
    _warn_of_broken_fields(connection, monitor, state, bundle, day, batch)
    if COVERAGE_LOSS in suspensions:
        _tell_of_loss(connection, monitor, state, bundle, day, batch)
    else:
        said = f"The expected misses of bundle {bundle.id} have fallen back, so records claim it from {day}."
        outbox.resolve(
            connection, monitor, drift_topic(bundle.id), day, recovery("The guarantee is back", said)
        )


def _tell_of_loss(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle, day: date, batch: int
) -> None:
    loss = state.suspensions[bundle.id][COVERAGE_LOSS].event
    # Nothing is blocked, so it is repeated only each quarter.
    level = f"coverage lost in {sorted(loss.segments)}, quarter {max((day - loss.date).days, 0) // 91}"
    if outbox.due(connection, monitor, drift_topic(bundle.id), level, day) != "raised":
        return
    steps = drift_steps.counted_steps(connection, monitor.name, bundle.id, state.voided)
    shown = [step for step in steps if step.run_date >= min(max(loss.began, day - _FRESH), day)]
    streams = [name in loss.segments for name in bundle.drift_segments]
    counts = np.sum([step.counts for step in shown], axis=0)
    change = locate_loss(
        counts[None], np.array([not loss.segments, *streams]), monitor.policy.drift_tolerance
    )
    found = _investigate(connection, monitor, state, bundle, [step.batch for step in shown], batch)
    where = f" for {quoted_segments(loss.segments)}" * bool(loss.segments)
    alert = Alert(
        severity="warning",
        title=f"The scores have cost coverage: no guarantee is claimed{where}",
        summary=f"{_what_the_test_saw(bundle, change, _seen(bundle, shown))} {found.headline}",
        details=tuple(found.lines),
        effect=f"From {loss.date}, records{where} claim no guarantee. This changes no route. "
        "It lifts by itself if the scores return, and becomes an ALARM if the loss is proven.",
        options=tuple(_options(monitor, bundle, loss, day)[place] for place in (0, -1)),
    )
    outbox.raise_alert(connection, monitor, drift_topic(bundle.id), level, day, alert)


def _tell_of_alarm(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle, day: date, batch: int
) -> None:
    alarm, waiver = state.suspensions[bundle.id][DRIFT_ALARM].event, state.waived_until(bundle.id)
    waived_until = waiver if waiver and waiver >= alarm.date else None
    # The end of a waiver changes routes, and so does a wider suspension. Each is a change of state.
    level = "ALARM" + f" in {sorted(alarm.segments)}" * bool(alarm.segments)
    level += f" after {waived_until}" if waived_until and day > waived_until else ""
    if not outbox.due(connection, monitor, drift_topic(bundle.id), level, day):
        return
    since, _ = since_change(connection, monitor, state, bundle)
    # Later word describes the last week alone, which shows whether the movement goes on.
    fresh = since if day == alarm.date and day - alarm.began < _FRESH else []
    shown = fresh or [step for step in since if (day - step.run_date).days < 7] or since[-1:]
    counts = np.sum([step.counts for step in shown], axis=0)
    change = bundle.drift.locate_change(counts[None], monitor.policy.drift_tolerance)
    seen = _seen(bundle, shown)
    saw = _what_the_test_saw(bundle, change, seen)
    if not change.material and day != alarm.date:
        saw = f"The test sees no material movement in {seen}, but an alarm stays until it is cleared."
    found = _investigate(connection, monitor, state, bundle, [step.batch for step in shown], batch)
    version = f" of model version {bundle.model_version}" if bundle.model_version else ""
    segments = quoted_segments(alarm.segments)
    alert = Alert(
        severity="critical",
        title="Drift ALARM: the guarantee is suspended" + f" for {segments}" * bool(segments),
        summary=f"Decisions{version} began to differ from the reference on {alarm.began}, and the test "
        f"alarmed on {alarm.date}. {saw} {found.headline}",
        details=tuple(found.lines),
        effect=_effect(alarm, version + f" in segment {segments}" * bool(segments), day, waived_until),
        options=_options(monitor, bundle, alarm, day),
    )
    outbox.raise_alert(connection, monitor, drift_topic(bundle.id), level, day, alert)


def _investigate(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    bundle: Bundle,
    batches: list[int],
    batch: int,
) -> Investigation:
    """Of the days that these batches hold. It is stored for the dashboard, which reads no inputs."""
    key, days = {"monitor": monitor.name, "bundle_id": bundle.id}, bin_counts.c.decision_date
    query = (
        sa.select(sa.func.min(days), sa.func.max(days))
        .filter_by(**key)
        .where(bin_counts.c.batch.in_(batches))
    )
    first, last = connection.execute(query).one()
    (found,) = investigate(connection, monitor, first, last, list(state.voided), bundle.id)
    answer = json.loads(json.dumps(asdict(found), default=str))
    connection.execute(investigations.insert(), key | {"batch": batch, "answer": answer})
    return found


def _warn_of_broken_fields(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle, day: date, batch: int
) -> None:
    days = drift_steps.bin_counts_of_batches(connection, monitor.name, bundle.id, [batch])
    broken = []
    # A batch of several days repeats its accounts.
    for bins, counts in zip(
        bundle.bins[1:], sum_counts(days[-1:] if bundle.by_account else days)[1:], strict=False
    ):
        if bins.looks_broken(counts):
            found = judge_stability(np.array(bins.reference), counts, _LOOKS_A_YEAR * len(bundle.bins))
            if found.beyond_noise and found.psi >= MODERATE:
                broken.append(Movement(bundle.id, bins.name, found.psi, True, bins.movement(counts)))
    if broken:
        warn(connection, monitor, day, day, broken, state.voided)


def _seen(bundle: Bundle, steps: list[drift_steps.Step]) -> str:
    rows, since = sum(step.counts[0][-1] for step in steps), min(step.run_date for step in steps)
    return f"the {rows:,} {'accounts counted' if bundle.by_account else 'decisions'} since {since}"


def _what_the_test_saw(bundle: Bundle, change: Change, seen: str) -> str:
    who = f" in segment “{bundle.drift_segments[change.stream - 1][:80]}”" if change.stream else ""
    if change.cause == "collapse":
        return f"In {seen}, a field that matters to the score has lost most of its values{who}."
    if change.cause == "relation":
        return f"In {seen}, fields that went together in the reference no longer do{who}."
    if change.cause == "misses":
        return (
            f"In {seen}, the scores{who} have moved to where the sets miss more often: "
            f"{percent(change.share)} are expected to, "
            f"against {percent(change.reference_share)} in the reference."
        )
    return (
        f"Of {seen}, {rough_percent(change.share)}{' of those' * bool(who)}{who} "
        f"{_TAILS[change.cause, change.side]}, "
        f"against {rough_percent(change.reference_share)} in the reference."
    )


def _effect(alarm: Suspend, which: str, day: date, waived_until: date | None) -> str:
    blocked = f"every decision{which} is routed BLOCK: a person decides without the model's answer"
    rest = (
        " The rest of the book is unchanged and keeps its routes, but no guarantee is claimed for it, unless "
    )
    rest = (rest + "each segment has a threshold of its own.") * bool(alarm.segments)
    if waived_until is None:
        return f"From {alarm.date}, {blocked}. That lasts until one of these steps is taken.{rest}"
    if day > waived_until:
        return f"The waiver ended on {waived_until}, so {blocked}.{rest}"
    return f"Up to {waived_until} a waiver keeps the usual routes, with no guarantee. Then {blocked}."


def _options(monitor: Monitor, bundle: Bundle, alarm: Suspend, day: date) -> tuple[Option, ...]:
    signed = '--by NAME --reason "WHY"'
    waive = f"{bundle.id} --until {day + _SUGGESTED_WAIVER} {signed}"
    return (
        Option(
            "If the feed is wrong, void those days and score the resend",
            monitor.command("void", f"--date {alarm.began} --until {max(day, alarm.began)} {signed}"),
        ),
        Option(
            "If the change is known and will end, such as a campaign, route as usual with no guarantee",
            monitor.command("waive", waive),
        ),
        Option("If it is over, restart the test", monitor.command("clear-alarm", f"{bundle.id} {signed}")),
        Option(
            "If these are the applicants from now on, fit a new bundle",
            monitor.command("recalibrate", f"--date {day}"),
        ),
    )
