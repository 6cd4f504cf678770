"""The alerts of a day's scoring, other than the drift test's: when each is raised, and what it says."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import Alert, recovery
from reliax.config import Monitor
from reliax.evidence.routing import Router
from reliax.formatting import counted
from reliax.governance.topics import expiry_topic
from reliax.scoring import intake
from reliax.scoring.commit import BatchResult
from reliax.scoring.latest import last_day_asked
from reliax.scoring.screening import CONFLICT_WITH_STORED, DECISION_REVERSED, NewRows, Voids

_QUARANTINE_ALERT_SHARE = 0.05


def alert_on_batch(
    connection: sa.Connection, monitor: Monitor, router: Router, batch: BatchResult, day: date
) -> None:
    # In gate mode the earlier answer may have been acted on, so even one changed decision is told.
    changed = batch.reasons[DECISION_REVERSED] + batch.reasons[CONFLICT_WITH_STORED]
    if told := changed * (monitor.policy.mode == "gate"):
        outbox.notify(connection, monitor, f"changed:{batch.batch}", day, _changed(monitor, day, batch))
    if batch.quarantined - told > _QUARANTINE_ALERT_SHARE * (batch.stored + batch.quarantined):
        outbox.raise_alert(connection, monitor, "quarantine", "high", day, _quarantined(monitor, day, batch))
    elif not batch.quarantined:
        alert = recovery(
            "Rows are valid again", f"Batch {batch.batch}, of {day}, sent nothing to quarantine."
        )
        outbox.resolve(connection, monitor, "quarantine", day, alert)

    by_bundle = batch.decisions_by("model_version", "bundle_id")
    if uncalibrated := {version: rows for (version, bundle), rows in by_bundle.items() if bundle is None}:
        outbox.raise_alert(
            connection, monitor, "no_bundle", "blocked", day, _no_bundle(monitor, day, uncalibrated)
        )
    elif batch.stored:
        alert = recovery("Every model version has a bundle", f"All decisions of {day} had one.")
        outbox.resolve(connection, monitor, "no_bundle", day, alert)
    for bundle_id in sorted({bundle for _, bundle in by_bundle if bundle}):
        last_valid_day = router.conditions[bundle_id].last_valid_day
        if last_valid_day and day > last_valid_day:
            alert = _expired(monitor, day, bundle_id, last_valid_day)
            outbox.raise_alert(connection, monitor, expiry_topic(bundle_id), "expired", day, alert)


def alert_on_feed(
    connection: sa.Connection, monitor: Monitor, plan: intake.BatchPlan, faults: Sequence[str]
) -> None:
    """Silence is judged on the latest days, so that a backfill neither raises its alert nor ends it."""
    day, asked = plan.day, last_day_asked(connection, monitor.name)
    latest = asked.day if asked else day
    if faults:
        outbox.raise_alert(connection, monitor, "refused", "refused", day, _refused(monitor, day, faults))
    elif day == latest or plan.taking:
        alert = recovery("The feed is sound again", f"As of {day}, it holds nothing that was refused.")
        outbox.resolve(connection, monitor, "refused", day, alert)
    silent = intake.silent_days(connection, monitor.name) if asked and asked.state == "no_data" else []
    if not silent:
        alert = recovery("Decisions are arriving again", f"The feed has rows for {latest}.")
        outbox.resolve(connection, monitor, "no_data", latest, alert)
    elif len(silent) >= monitor.alerts.no_data_days:
        outbox.raise_alert(
            connection, monitor, "no_data", "silent", latest, _no_data(monitor, silent[0], latest)
        )


def announce_other_days(connection: sa.Connection, monitor: Monitor, plan: intake.BatchPlan) -> list[str]:
    """Notes on the rows that wait for a run of their own day. Those that may never get one raise an alert."""
    waiting = [each for each in plan.left if each.state == "waiting" and each.day]
    if not waiting:
        return []
    first, files = (
        intake.first_day_asked(connection, monitor.name),
        {each.source_file for each in plan.taking},
    )
    asked = intake.days_asked(
        connection, monitor.name, {d.day for d in waiting if d.day and d.day < plan.day}
    )
    skipped, before, after = Counter[date](), Counter[date](), Counter[date]()
    for each in waiting:
        if each.day is None or each.day in asked or each.day == plan.day:
            continue
        if first and first < each.day < plan.day:
            skipped[each.day] += each.row_count
        elif each.source_file in files:
            (before if each.day < plan.day else after)[each.day] += each.row_count
    notes = [_waiting(monitor, days) for days in (skipped, before) if days]
    # A few rows that are dated far from the rest of their file are likely to have the wrong date.
    strays = before + Counter({day: rows for day, rows in after.items() if (day - plan.day).days > 31})
    if strays and before.total() + after.total() < plan.rows:
        if later := strays - before:
            notes.append(_waiting(monitor, later))
        outbox.notify(
            connection,
            monitor,
            f"strays:{min(strays)}:{max(strays)}",
            plan.day,
            _strays(monitor, plan.day, strays),
        )
    return notes


def alert_on_lifted_voids(
    connection: sa.Connection, monitor: Monitor, voids: Voids, new: Iterable[NewRows], batch: int, day: date
) -> None:
    """One late row in a table looks like the rest of a short file, and nobody was watching this run."""
    repeated = Counter[tuple[int, date]]()
    for count in new:
        repeated[count.repeats_batch, count.day] += count.rows
    for void in voids.days:
        if void.day == void.own_day != day and not void.sound and repeated[void.batch, void.day] == void.rows:
            alert = Alert(
                severity="critical" if monitor.policy.mode == "gate" else "warning",
                title="A void day is back in the evidence",
                summary=f"More rows came for {void.day}, so it counts as resent. Batch {batch} holds all "
                f"{void.rows:,} decisions of void batch {void.batch} again, unchanged.",
                next_step="If they are still wrong, mend or delete them at the source, and void them again.",
                command=monitor.command("void", f'{batch} --date {void.day} --by NAME --reason "WHY"'),
            )
            outbox.notify(connection, monitor, f"unvoided:{void.batch}", day, alert)


def half_written(monitor: Monitor, batch: int, name: str) -> Alert:
    return Alert(
        severity="critical" if monitor.policy.mode == "gate" else "warning",
        title="A file was read before its last line was whole",
        summary=f"The last line of {name} has grown since batch {batch} took it.",
        effect=f"Batch {batch} is void, with any reviews of it, and its rows are scored again.",
        next_step="Have the export write under a temporary name, and rename the file when it is whole.",
    )


def _waiting(monitor: Monitor, days: Counter[date]) -> str:
    command = monitor.command("score", f"--date {min(days)} --until {max(days)}")
    rows = f"{counted(days.total(), 'row')} of {counted(len(days), 'day')}"
    return f"not scored, since their day has had no run: {rows}. To score them: {command}"


def _strays(monitor: Monitor, day: date, days: Counter[date]) -> Alert:
    return Alert(
        severity="warning",
        title="Some decisions are dated far from the rest",
        summary=f"The files read for {day} hold {counted(days.total(), 'row')} of days that have had no run.",
        details=tuple(f"{dated}: {counted(rows, 'row')}" for dated, rows in days.most_common(10)),
        effect="They have no record and no route until their own day is scored.",
        next_step="If their dates are wrong, send them again. If not, score their days.",
        command=monitor.command("score", f"--date {min(days)}"),
    )


def _changed(monitor: Monitor, day: date, batch: BatchResult) -> Alert:
    reversed_, others = batch.reasons[DECISION_REVERSED], batch.reasons[CONFLICT_WITH_STORED]
    return Alert(
        severity="critical" if reversed_ else "warning",
        title="Decisions were changed after they were released or queued",
        summary=f"On {day}, the feed sent {counted(reversed_ + others, 'stored decision')} again with other "
        f"content, {reversed_:,} of them with the opposite decision.",
        effect="The first record stands, and so does any answer that was released.",
        next_step=f"See their ids in `quarantine`, batch {batch.batch}. Correct each answer that is wrong.",
        command=monitor.command("review", 'ID decline --correct --by NAME --reason "WHY"'),
    )


def _refused(monitor: Monitor, day: date, faults: Sequence[str]) -> Alert:
    return Alert(
        severity="critical",
        title="Decisions were refused",
        summary=f"As of {day}, the feed holds data that cannot be scored.",
        details=tuple(faults),
        effect="Those decisions have no record and no route until they are sent again.",
        next_step="Mend or remove the file, then score its day again. The next daily run also picks it up.",
        command=monitor.command("score", f"--date {day}"),
    )


def _no_data(monitor: Monitor, first: date, last: date) -> Alert:
    return Alert(
        severity="warning",
        title="No decisions have arrived",
        summary=f"The feed holds no decisions from {first} to {last}, so nothing is known about drift.",
        effect="Nothing was routed on those days.",
        next_step="Check the export. The rows are scored when they come.",
        command=monitor.command("score", f"--date {first} --until {last}"),
    )


def _quarantined(monitor: Monitor, day: date, batch: BatchResult) -> Alert:
    reasons, rows = batch.reasons, batch.rows_read
    return Alert(
        severity="warning",
        title="Many rows went to quarantine",
        summary=f"Batch {batch.batch}, of {day}, sent {reasons.total():,} of {rows:,} rows to quarantine.",
        details=tuple(f"{counted(count, 'row')}: {reason}" for reason, count in reasons.most_common()),
        effect="Those rows have no record and are never released without a person.",
        next_step="See the `quarantine` table. Resend mended rows; to replace stored ones, void their batch.",
        command=monitor.command("status"),
    )


def _no_bundle(monitor: Monitor, day: date, versions: Mapping[str | None, int]) -> Alert:
    return Alert(
        severity="critical",
        title="A model version has no bundle",
        summary=f"On {day}, decisions came from a model version that is not calibrated.",
        details=tuple(
            f"{version or '(blank)'}: {counted(rows, 'decision')}" for version, rows in versions.items()
        ),
        effect="Its decisions are routed BLOCK.",
        next_step="Fit a candidate from that version's calibration data, and approve it.",
        command=monitor.command("recalibrate", f"--date {day} --data FILE"),
    )


def _expired(monitor: Monitor, day: date, bundle_id: str, last_valid_day: date) -> Alert:
    return Alert(
        severity="critical",
        title="The bundle has expired: the guarantee is suspended",
        summary=f"Under `policy.bundle_max_age_days`, bundle {bundle_id} was valid until {last_valid_day}.",
        effect="Its decisions are routed BLOCK, unless a waiver is in force.",
        next_step="Recalibrate, and approve the candidate.",
        command=monitor.command("recalibrate", f"--date {day}"),
    )
