"""Advances the drift test, routes and writes a measured batch, within one transaction."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import recovery
from reliax.audit import erasure
from reliax.columns import PROVENANCE
from reliax.config import Monitor
from reliax.evidence import drift_steps, records
from reliax.evidence.routing import DRIFT_LEVELS, Router
from reliax.feeds.decisions import decisions_schema
from reliax.governance import audit_log
from reliax.governance.assessors import store_assessor
from reliax.governance.conditions import load_router
from reliax.governance.registry import store_policy
from reliax.governance.state import MonitorState, load_state
from reliax.governance.topics import expiry_topic
from reliax.progress import progress
from reliax.scoring import drift_test
from reliax.scoring import messages as feed_alerts
from reliax.scoring.batch_writer import BatchWriter
from reliax.scoring.context import ScoringContext, Stale
from reliax.scoring.parts import Part, Stage, Tally

_QUARANTINE_ALERT_SHARE = 0.05


@dataclass(frozen=True)
class Sealed:
    batch: int | None  # None when nothing was new
    rows_read: int
    stored: int
    quarantined: int
    routes: Counter[str]
    drift: str | None
    notices: tuple[str, ...]

    @property
    def already_stored(self) -> int:
        return self.rows_read - self.stored - self.quarantined


def seal(
    connection: sa.Connection, monitor: Monitor, context: ScoringContext, day: date, stage: Stage
) -> Sealed:
    """The connection must come from `writing`. Raises `Stale` if the batch has to be measured again."""
    counts = [count for tally in stage.tallies for count in tally.rows]
    rows_read = sum(count.rows for count in counts)
    batch = records.last_batch(connection, monitor.name) + 1
    parts = _if_still_new(connection, monitor, context, stage)

    state = load_state(connection, monitor.name)
    _count_drift(connection, monitor, context, state, batch, day, stage.tallies)
    router = load_router(connection, monitor, state, context.bundle_ids)

    writer = BatchWriter(
        connection, monitor, batch, {count.day for count in counts if count.day}, context.voided
    )
    queue = context.ranking.queue_writer(connection, batch) if context.ranking else None
    with progress("Writing", len(stage.tallies)) as advance:
        for part in parts:
            if measured := part.measured:
                verdicts = [router.verdict(finding) for finding in measured.findings.to_pylist()]
                if queue:
                    queue.add(measured, verdicts, writer.stored)
                writer.add_records(
                    measured.records, verdicts, measured.places, measured.commitments, measured.packed_inputs
                )
            writer.add_quarantine(part.quarantine)
            advance(1)
    if not writer.stored and not writer.quarantined:
        return Sealed(None, rows_read, 0, 0, Counter(), None, ())

    for assessor in context.assessors.values():
        store_assessor(connection, monitor.name, assessor)
    notices = next((tally.notices for tally in stage.tallies if tally.notices), ())
    columns = [name for name in decisions_schema(context.serves(monitor)).names if name not in PROVENANCE]
    if queue:
        queue.finish()
        columns.append("counted")
    writer.seal(
        day,
        store_policy(connection, monitor.name, monitor.policy),
        monitor.policy.mode,
        rows_read,
        columns,
        notices,
    )
    erasure.keep_erased(connection, monitor.name, batch)
    if not context.is_retrospective(monitor, day):
        _alert_on_quarantine(connection, monitor, writer, batch, day, rows_read)
        _alert_on_bundles(connection, monitor, router, writer, day)
    drift = next((level for level in reversed(DRIFT_LEVELS) if level in writer.decisions_by("drift")), None)
    return Sealed(
        batch, rows_read, writer.stored, writer.quarantined, writer.decisions_by("route"), drift, notices
    )


def _if_still_new(
    connection: sa.Connection, monitor: Monitor, context: ScoringContext, stage: Stage
) -> Iterator[Part]:
    since = audit_log.entries(
        connection, monitor.name, "promote", "rollback", "void", "score", after=context.sequence
    )
    if any(entry.action != "score" for entry in since):
        raise Stale
    # Another run's batch matters only if it took some of the same ids, or the same accounts' turns.
    for measured in (part.measured for part in stage.parts() if part.measured) if since else ():
        stored = records.latest_revisions(connection, monitor.name, measured.records["decision_id"])
        if (stored["batch"].to_numpy() >= int(since[0].subject)).any():
            raise Stale
        ranking, ranked = context.ranking, measured.ranked
        if ranking and ranked and ranking.sample.clashes(connection, ranked.turns, ranked.staggered):
            raise Stale
    return stage.parts()


def _count_drift(
    connection: sa.Connection,
    monitor: Monitor,
    context: ScoringContext,
    state: MonitorState,
    batch: int,
    day: date,
    tallies: list[Tally],
) -> None:
    by_day: dict[tuple[str, date], list[list[list[int]]]] = defaultdict(list)
    for count in (count for tally in tallies for count in tally.bin_counts):
        by_day[count.bundle_id, count.day].append(count.counts)
    for (bundle_id, decided), pieces in by_day.items():
        totals = [np.sum(field, axis=0).tolist() for field in zip(*pieces, strict=True)]
        drift_steps.add_bin_counts(connection, monitor.name, bundle_id, decided, batch, totals)
    for bundle in (assessor.bundle for assessor in context.assessors.values()):
        if counts := [tally.drift_counts[bundle.id] for tally in tallies if bundle.id in tally.drift_counts]:
            drift_test.advance(connection, monitor, state, bundle, batch, day, np.sum(counts, axis=0))


def _alert_on_quarantine(
    connection: sa.Connection, monitor: Monitor, writer: BatchWriter, batch: int, day: date, rows_read: int
) -> None:
    if writer.quarantined > _QUARANTINE_ALERT_SHARE * (writer.stored + writer.quarantined):
        alert = feed_alerts.quarantined(monitor, day, batch, writer.quarantine_reasons, rows_read)
        outbox.raise_alert(connection, monitor, "quarantine", "high", day, alert)
    elif not writer.quarantined:
        alert = recovery("Rows are valid again", f"Batch {batch}, of {day}, sent nothing to quarantine.")
        outbox.resolve(connection, monitor, "quarantine", day, alert)


def _alert_on_bundles(
    connection: sa.Connection, monitor: Monitor, router: Router, writer: BatchWriter, day: date
) -> None:
    uncalibrated = {
        version: rows
        for (version, bundle_id), rows in writer.decisions_by("model_version", "bundle_id").items()
        if bundle_id is None
    }
    if uncalibrated:
        alert = feed_alerts.no_bundle(monitor, day, uncalibrated)
        outbox.raise_alert(connection, monitor, "no_bundle", "blocked", day, alert)
    elif writer.stored:
        alert = recovery("Every model version has a bundle", f"All decisions of {day} had one.")
        outbox.resolve(connection, monitor, "no_bundle", day, alert)
    for bundle_id in writer.decisions_by("bundle_id").keys() & router.conditions.keys():
        last_valid_day = router.conditions[bundle_id].last_valid_day
        if last_valid_day and day > last_valid_day:
            alert = feed_alerts.expired(monitor, day, bundle_id, last_valid_day)
            outbox.raise_alert(connection, monitor, expiry_topic(bundle_id), "expired", day, alert)
