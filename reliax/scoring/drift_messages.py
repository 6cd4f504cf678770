"""What is said when the drift test alarms. An analyst should be able to act on it alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import Alert, Option
from reliax.bundle.bins import sum_counts
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.evidence import drift_steps
from reliax.formatting import named, rough_percent
from reliax.governance.state import DRIFT_ALARM, MonitorState
from reliax.governance.topics import drift_topic
from reliax.methods.drift import Change
from reliax.methods.psi import MODERATE, judge_stability
from reliax.scoring.field_warnings import Movement, warn, worst_few

_SUGGESTED_WAIVER = timedelta(14)
_LOOKS_A_YEAR = 3_650
_TAILS = {
    ("distance", 1): "lie far from the reference's applicants",
    ("distance", -1): "lie close to the reference's most typical applicants",
    ("score", 1): "have a score at the high end",
    ("score", -1): "have a score at the low end",
}


@dataclass(frozen=True)
class DriftStory:
    day: date
    began: date
    alarmed: date
    batches: Sequence[int]  # since it began
    shown_from: date  # the first day behind `change` and `bin_counts`
    tested: int  # the decisions behind `change`
    change: Change
    bin_counts: Sequence[np.ndarray]  # for each of the bundle's bins
    waived_until: date | None


def since_change(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle
) -> tuple[list[sa.Row[*tuple[Any, ...]]], Change]:
    """The steps from where the movement that first alarmed began. Later batches do not move that place."""
    test, steps = bundle.drift, drift_steps.counted_steps(connection, monitor.name, bundle.id, state.voided)
    tested, counts = test.start(), []
    for step in steps:
        counts.append(np.array(step.counts))
        tested = test.advance(tested, counts[-1], step.tolerance)
        if test.weigh(tested).level == "ALARM":
            break
    change = test.locate_change(np.array(counts), step.tolerance)
    return steps[change.first_batch :], change


def tell(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle, day: date, batch: int
) -> None:
    """Call it once a batch that the bundle counted is written."""
    if DRIFT_ALARM not in state.suspensions[bundle.id]:
        _warn_of_broken_fields(connection, monitor, bundle, day, batch)
        return
    alarmed = state.suspensions[bundle.id][DRIFT_ALARM].event.date
    waiver = state.waived_until(bundle.id)
    waived_until = waiver if waiver and waiver >= alarmed else None
    # The end of a waiver changes every route, so it is a change of state.
    level = f"ALARM after {waived_until}" if waived_until and day > waived_until else "ALARM"
    topic = drift_topic(bundle.id)
    if not outbox.due(connection, monitor, topic, level, day):
        return
    since, _ = since_change(connection, monitor, state, bundle)
    # Later word describes the last week alone, which shows whether the movement goes on.
    shown = [step for step in since if day == alarmed or (day - step.run_date).days < 7]
    # A ranker's batches repeat their accounts, which would make noise look like movement.
    binned = shown[-1:] if bundle.ranker_id else shown
    days = drift_steps.bin_counts_of_batches(connection, monitor.name, bundle.id, [s.batch for s in binned])
    counts = np.sum([step.counts for step in shown], axis=0)
    story = DriftStory(
        day=day,
        began=min(step.run_date for step in since),
        alarmed=alarmed,
        batches=[step.batch for step in since],
        shown_from=min(step.run_date for step in shown),
        tested=int(counts[0, -1]),
        change=bundle.drift.locate_change(counts[None], monitor.policy.drift_tolerance),
        bin_counts=[np.sum(field, axis=0) for field in zip(*days, strict=True)],
        waived_until=waived_until,
    )
    outbox.raise_alert(connection, monitor, topic, level, day, drift_alarm(monitor, bundle, story))


def _warn_of_broken_fields(
    connection: sa.Connection, monitor: Monitor, bundle: Bundle, day: date, batch: int
) -> None:
    days = drift_steps.bin_counts_of_batches(connection, monitor.name, bundle.id, [batch])
    broken = []
    # A ranker's batch of several days repeats its accounts.
    for bins, counts in zip(
        bundle.bins[1:], sum_counts(days[-1:] if bundle.ranker_id else days)[1:], strict=False
    ):
        if bins.looks_broken(counts):
            found = judge_stability(np.array(bins.reference), counts, _LOOKS_A_YEAR * len(bundle.bins))
            if found.beyond_noise and found.psi >= MODERATE:
                broken.append(Movement(bundle.id, bins.name, found.psi, True, bins.movement(counts)))
    if broken:
        warn(connection, monitor, day, day, sorted(broken, key=lambda movement: -movement.psi))


def drift_alarm(monitor: Monitor, bundle: Bundle, story: DriftStory) -> Alert:
    version = f" of model version {bundle.model_version}" if bundle.model_version else ""
    return Alert(
        severity="critical",
        title="Drift ALARM: the guarantee is suspended",
        summary=f"Decisions{version} began to differ from the reference on {story.began}, and the test "
        f"alarmed on {story.alarmed}. {_what_the_test_saw(bundle, story)}",
        details=_fields_that_moved(bundle, story),
        effect=_effect(story, version),
        options=_options(monitor, bundle, story),
    )


def _effect(story: DriftStory, version: str) -> str:
    blocked = f"every decision{version} is routed BLOCK: a person decides without the model's answer"
    if story.waived_until is None:
        return f"From {story.alarmed}, {blocked}. That lasts until one of these steps is taken."
    if story.day > story.waived_until:
        return f"The waiver ended on {story.waived_until}, so {blocked}."
    return f"Up to {story.waived_until} a waiver keeps the usual routes, with no guarantee. Then {blocked}."


def _what_the_test_saw(bundle: Bundle, story: DriftStory) -> str:
    change, what = story.change, "accounts counted" if bundle.ranker_id else "decisions"
    counted = f"the {story.tested:,} {what} since {story.shown_from}"
    if not change.material and story.day != story.alarmed:
        return f"The test sees no material movement in {counted}, but an alarm stays until it is cleared."
    who = f" of those in segment “{bundle.drift_segments[change.stream - 1][:80]}”" if change.stream else ""
    return (
        f"Of {counted}, {rough_percent(change.share)}{who} {_TAILS[change.signal, change.side]}, "
        f"against {rough_percent(change.reference_share)} in the reference."
    )


def _fields_that_moved(bundle: Bundle, story: DriftStory) -> tuple[str, ...]:
    moved = []
    for place, (bins, counts) in enumerate(zip(bundle.bins, story.bin_counts, strict=True)):
        stability = judge_stability(np.array(bins.reference), counts, len(bundle.bins))
        if stability.beyond_noise:
            moved.append((stability.psi, bins.movement(counts, bundle.scale, place == 0)))
    if moved:
        return tuple(worst_few([line for _, line in sorted(moved, reverse=True)]))
    advice = " Look at the rows of `evidence` with the lowest `input_p_value`." * (
        story.change.material and (story.change.signal, story.change.side) == ("distance", 1)
    )
    return (f"No single field moved beyond its noise limit.{advice}",)


def _options(monitor: Monitor, bundle: Bundle, story: DriftStory) -> tuple[Option, ...]:
    signed = '--by NAME --reason "WHY"'
    batches = [str(batch) for batch in story.batches]
    which = f"batch {batches[0]}" if len(batches) == 1 else f"each bad batch of {named(batches)}"
    waive = f"{bundle.id} --until {story.day + _SUGGESTED_WAIVER} {signed}"
    return (
        Option(
            f"If the feed is wrong, void {which} and score the resend",
            monitor.command("void", f"{batches[0]} {signed}"),
        ),
        Option(
            "If the change is known and will end, such as a campaign, route as usual with no guarantee",
            monitor.command("waive", waive),
        ),
        Option("If it is over, restart the test", monitor.command("clear-alarm", f"{bundle.id} {signed}")),
        Option(
            "If these are the applicants from now on, fit a new bundle",
            monitor.command("recalibrate", f"--date {story.day}"),
        ),
    )
