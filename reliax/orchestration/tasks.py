"""What each task does: it finds its days, calls the job that the CLI calls, and returns ids and counts.

Airflow parses this module all day, so each task imports its job when it runs.
"""

from collections import Counter
from contextlib import nullcontext
from datetime import date, timedelta
from typing import Any

from airflow.sdk import get_current_context

from reliax.config import Monitor
from reliax.orchestration import compat
from reliax.orchestration.compat import AirflowSkipException
from reliax.orchestration.run_days import RunDays
from reliax.orchestration.running import (
    QuietFailure,
    guarded,
    log,
    monitored,
    refusing_quietly,
    tell_of_failure,
    tell_of_warehouse_recovery,
    this_runs_days,
)

# Airflow's `max_map_length` is 1,024 by default. `score` measures the days that do not fit.
_MOST_SHARDS = 1_000


def file_has_arrived(monitor: Monitor) -> bool:
    with guarded():
        if _awaits_file(monitor, this_runs_days(monitor)):
            return False
    with monitored(monitor):
        return True


def _awaits_file(monitor: Monitor, days: RunDays) -> bool:
    """Only a run that started by itself waits."""
    pattern, context = monitor.schedule.wait_for_file, get_current_context()
    if not pattern or context["dag_run"].run_type in ("manual", "backfill") or _before_start(monitor, days):
        return False
    import fsspec

    name = days.last.strftime(pattern)
    store, path = fsspec.url_to_fs(name if "://" in name else str(monitor.file.parent / name))
    found = store.exists(path)
    log.info("%s %s.", path, "is there" if found else "has not arrived")
    return not found


def split(monitor: Monitor) -> list[dict[str, Any]]:
    from reliax.scoring.shards import count_shards

    found: list[dict[str, Any]] = []
    with monitored(monitor):
        days = this_runs_days(monitor)
        # In a backfill, a small day would overtake a large one on the way to the drift test.
        if (days.timetabled and not days.catches_up) or _before_start(monitor, days):
            return []
        for day in days.every(1):
            shards = count_shards(monitor, day, monitor.schedule.rows_per_shard, monitor.schedule.shards)
            if len(found) + shards > _MOST_SHARDS:
                break
            found += [{"day": str(day), "shard": shard, "shards": shards} for shard in range(shards)]
    return found


def measure(monitor: Monitor, day: str, shard: int, shards: int) -> dict[str, int]:
    from reliax.scoring.shards import stage_shard

    with monitored(monitor):
        log.info("Measuring shard %s of %s for %s.", shard + 1, shards, day)
        parts = stage_shard(monitor, date.fromisoformat(day), shard, shards)
    log.info("Staged %s parts.", parts)
    return {"parts": parts}


def _before_start(monitor: Monitor, days: RunDays) -> bool:
    return days.catches_up and days.last < (monitor.schedule.start or date.min)


def score(monitor: Monitor) -> dict[str, int]:
    from reliax.feeds.sources import StillWriting
    from reliax.scoring.daily import score_days, score_up_to

    totals, refused = Counter[str](), []
    waiting: tuple[str, ...] = ()
    with monitored(monitor):
        days = this_runs_days(monitor)
        if _awaits_file(monitor, days):
            raise QuietFailure("The day's file has not arrived, so nothing was scored. See `wait_for_file`.")
        if _before_start(monitor, days):
            log.info("Nothing is scored unasked before `schedule.start`, %s.", monitor.schedule.start)
            return {}
        results = (
            score_up_to(monitor, days.last) if days.catches_up else score_days(monitor, days.first, days.last)
        )
        for result in results:
            sealed = result.sealed
            counts = {"stored": sealed.stored, "quarantined": sealed.quarantined, **sealed.routes}
            for line in result.lines():
                log.info("%s", line.strip())
            if result.staged_parts:
                log.info("Sealed the %s parts that workers measured.", result.staged_parts)
            for fault in result.faults:
                log.warning("%s", fault)
            totals.update(counts, days=1)
            for name, count in counts.items():
                compat.stats().incr(f"reliax.{monitor.name}.rows.{name.lower()}", count)
            if result.state == "refused":
                refused.append(str(result.day))
            waiting = result.waiting
        if waiting:
            raise StillWriting("; ".join(waiting))
    if refused:
        raise QuietFailure(f"Nothing was stored for {', '.join(refused)}. The lines above say why.")
    _emit({"day": str(days.last), **totals})
    return dict(totals)


def ask_for_bundle(monitor: Monitor) -> None:
    """A provisional bundle needs no outcomes, so a suspension need not wait for them."""
    from reliax.governance.state import load_state
    from reliax.warehouse.database import reading

    if get_current_context()["dag_run"].run_type == "backfill":
        raise AirflowSkipException("A backfill asks for no bundle.")
    with monitored(monitor):
        days = this_runs_days(monitor)
        with reading() as connection:
            state = load_state(connection, monitor.name)
    if not any(state.suspensions[bundle] for bundle in state.active.values()):
        raise AirflowSkipException("No bundle is suspended.")
    _emit({"day": str(days.last)})


def _emit(extra: dict[str, Any]) -> None:
    """For the event of the task's one asset, which Airflow emits if the task succeeds."""
    context: Any = get_current_context()
    context["outlet_events"][context["outlets"][0]].extra = extra


def apply_retention(monitor: Monitor) -> dict[str, int]:
    from reliax.audit.erasure import apply_retention

    with monitored(monitor):
        removed = apply_retention(monitor, this_runs_days(monitor).last)
    return {"records": removed.records, "quarantined": removed.quarantined}


def _skip_until_calibrated(monitor: Monitor) -> None:
    """The score DAG is red for want of a bundle, and one alert about that is enough."""
    from reliax.governance.conditions import is_calibrated

    with guarded():
        too_soon = not is_calibrated(monitor) and this_runs_days(monitor).catches_up
    if too_soon:
        raise AirflowSkipException(f"There is no bundle yet: {monitor.command('calibrate', '--data FILE')}")


def week_is_scored(monitor: Monitor) -> bool:
    from reliax.scoring.daily import asked_days, missed_days

    _skip_until_calibrated(monitor)
    with monitored(monitor):
        days = this_runs_days(monitor)
        if not days.timetabled:
            return True
        asked, monday = asked_days(monitor), days.last - timedelta(6)
        unscored = [day for day in missed_days(monitor, days.last + timedelta(1)) if day >= monday]
    began = monitor.schedule.start or min(asked, default=None)
    if began and began > days.last and not any(monday <= day <= days.last for day in asked):
        raise AirflowSkipException(f"The week ended before this monitor's first day, {began}.")
    return any(day >= days.last for day in asked) and not unscored


def check_week(monitor: Monitor) -> dict[str, int]:
    from reliax.reports.digest import headline, send_week

    with monitored(monitor):
        days, weeks = this_runs_days(monitor), []
        for day in days.every(7):
            checked, _ = send_week(monitor, day, catch_up=days.catches_up)
            weeks += [*checked.missed, checked.week]
    for week in weeks:
        log.info("The week to %s: %s", week.last_day, headline(week))
    return {"weeks": len(weeks)}


def check_outcomes(monitor: Monitor) -> dict[str, Any]:
    if monitor.outcomes is None:
        raise AirflowSkipException("The monitor has no `outcomes` feed.")
    from reliax.health.check import check_outcomes_and_health
    from reliax.health.messages import summary_lines

    _skip_until_calibrated(monitor)
    with monitored(monitor):
        days = this_runs_days(monitor)
        checks = [check_outcomes_and_health(monitor, day) for day in days.every(1)]
    results = [check.outcomes for check in checks]
    for found in results[-1].horizons:
        counts = f"{found.arrived:,} of {found.due:,} due outcomes arrived"
        log.info(
            "At %s days, %s.", found.horizon_days, counts + (f"; {found.verdict}" if found.verdict else "")
        )
    for line in summary_lines(checks[-1].health):
        log.info("%s", line.strip())
    checked = {"day": str(days.last), "new_outcomes": sum(result.new_outcomes for result in results)}
    task = get_current_context()["ti"]
    # An earlier try may have loaded outcomes and then failed. One broken file holds back no other's.
    if checked["new_outcomes"] or any(check.suspended for check in checks) or task.try_number > 1:
        task.xcom_push("landed", checked)
    if refused := results[-1].refused:
        raise QuietFailure("; ".join(refused))
    return checked


def issue_pack(monitor: Monitor) -> dict[str, int]:
    from reliax.reports.pack import issue_due_packs

    _skip_until_calibrated(monitor)
    with monitored(monitor):
        files = issue_due_packs(monitor, this_runs_days(monitor).last)
    log.info("%s", f"Wrote {', '.join(files)}." if files else "No pack is due.")
    return {"files": len(files)}


def announce(monitor: Monitor) -> None:
    """A task of its own, since any task that succeeds emits its assets."""
    checked = get_current_context()["ti"].xcom_pull(task_ids="check_outcomes", key="landed")
    if checked is None:
        raise AirflowSkipException("No new outcomes have landed.")
    with monitored(monitor):
        _emit(checked)


def fit_candidate(monitor: Monitor, broken: str | None) -> dict[str, Any]:
    from reliax.recalibration.propose import recalibrate

    if broken:
        raise QuietFailure(broken)
    data = get_current_context()["params"]["data"]
    with monitored(monitor), refusing_quietly() if data else nullcontext():
        result = recalibrate(
            monitor, this_runs_days(monitor).last, monitor.file.parent / data if data else None
        )
    log.info("%s", result.message)
    return {"candidate": result.candidate, "proposed": result.proposed}


def publish(monitor: Monitor) -> dict[str, int]:
    from reliax.publish.delta import publish

    _skip_until_calibrated(monitor)
    with monitored(monitor):
        sent = publish(monitor)
    changes = [f"{table} {rows:,}" for table, rows in sent.items() if rows]
    log.info("%s", f"Rows published: {', '.join(changes)}." if changes else "Nothing has changed.")
    return sent


def deliver(monitor: Monitor) -> dict[str, int]:
    from reliax.alerts.deliver import deliver
    from reliax.alerts.failures import record_mended_file

    # A stand-in for a broken file has no feed.
    loaded = "decisions" in monitor.model_fields_set
    with guarded():
        if loaded:
            record_mended_file(monitor)
            # While its name could not be read, it went by the file's.
            unnamed = monitor.model_copy(update={"name": monitor.file.name})
            record_mended_file(unnamed)
        try:
            delivered = deliver(monitor)
            tell_of_warehouse_recovery(monitor)
            if loaded:
                deliver(unnamed)
        finally:
            if loaded:
                _send_state_to_metrics(monitor)
    log.info("Alerts sent: %s.", delivered.sent)
    for text in delivered.printed:
        log.info("No channel takes this alert, so it is printed:\n%s", text)
    return {"sent": delivered.sent, "printed": len(delivered.printed)}


def _send_state_to_metrics(monitor: Monitor) -> None:
    from reliax.reports.status import read_status
    from reliax.warehouse.database import reading

    with reading() as connection:
        status = read_status(connection, monitor)
    gauges = {
        "pending_alerts": status.pending_alerts,
        "guarantee_active": status.guarantee == "active",
        "guarantee_suspended": status.guarantee == "suspended",
        "model_amber": status.model == "amber",
        "model_red": status.model == "red",
        "drift_alarm": status.drift == "ALARM",
        "candidate_waiting": status.pending_bundle is not None,
    }
    if status.last_day:
        gauges["lag_days"] = (monitor.today() - status.last_day).days
    for name, value in gauges.items():
        compat.stats().gauge(f"reliax.{monitor.name}.{name}", int(value))


def report(stand_in: Monitor, message: str) -> None:
    from reliax.alerts.content import FILE_TOPIC
    from reliax.alerts.failures import broken_file_alert

    with guarded():
        tell_of_failure(stand_in, FILE_TOPIC, broken_file_alert(message))
        raise QuietFailure(message)
