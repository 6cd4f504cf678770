"""What each task does: it finds its days, calls the job that the CLI calls, and returns ids and counts.

Airflow parses this module all day, so each task imports its job when it runs.
"""

from collections import Counter
from datetime import date, timedelta
from typing import Any

from airflow.sdk import Asset, get_current_context
from airflow.sdk.exceptions import AirflowSkipException

from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.orchestration.running import AlreadyAlerted, guarded, log, monitored, this_window
from reliax.orchestration.window import Window

# Airflow's `max_map_length` is 1,024 by default. `score` measures the days that do not fit.
_MOST_SHARDS = 1_000


def split(monitor: Monitor) -> list[dict[str, Any]]:
    from reliax.scoring.shards import count_shards

    found: list[dict[str, Any]] = []
    with monitored(monitor):
        window = this_window(monitor)
        # In a backfill, a small day would overtake a large one on the way to the drift test.
        if (window.timetabled and not window.catches_up) or _before_start(monitor, window):
            return []
        for day in window.every(1):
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


def _before_start(monitor: Monitor, window: Window) -> bool:
    return window.catches_up and window.last < (monitor.schedule.start or date.min)


def score(monitor: Monitor) -> dict[str, int]:
    from reliax.scoring.catching_up import score_up_to
    from reliax.scoring.daily import score_days

    totals, refused = Counter[str](), []
    with monitored(monitor):
        window = this_window(monitor)
        if not window.catches_up:
            results = score_days(monitor, window.first, window.last)
        elif _before_start(monitor, window):
            log.info(
                "Nothing is scored unasked before `schedule.start`, which is %s.", monitor.schedule.start
            )
            return {}
        else:
            results = score_up_to(monitor, window.last)
        for result in results:
            sealed = result.sealed
            counts = {"stored": sealed.stored, "quarantined": sealed.quarantined, **sealed.routes}
            log.info("%s: %s; %s; drift %s", result.day, result.state, counts, sealed.drift or "not tested")
            if result.staged_parts:
                log.info("Sealed the %s parts that workers measured.", result.staged_parts)
            for remark in (*result.notes, *result.faults):
                log.warning("%s", remark)
            totals.update(counts, days=1)
            if result.state == "refused":
                refused.append(str(result.day))
    if refused:
        raise AlreadyAlerted(f"Nothing was stored for {', '.join(refused)}. The lines above say why.")
    return dict(totals)


def apply_retention(monitor: Monitor) -> dict[str, int]:
    from reliax.audit.erasure import apply_retention

    with monitored(monitor):
        removed = apply_retention(monitor, this_window(monitor).last)
    return {"records": removed.records, "quarantined": removed.quarantined}


def _skip_until_calibrated(monitor: Monitor) -> None:
    """The score DAG is red for want of a bundle, and one alert about that is enough."""
    from reliax.governance.conditions import is_calibrated

    with guarded(monitor):
        too_soon = not is_calibrated(monitor) and this_window(monitor).catches_up
    if too_soon:
        raise AirflowSkipException(f"There is no bundle yet: {monitor.command('calibrate', '--data FILE')}")


def week_is_scored(monitor: Monitor) -> bool:
    from reliax.scoring.catching_up import asked_days, missed_days

    _skip_until_calibrated(monitor)
    with monitored(monitor):
        window = this_window(monitor)
        if not window.timetabled:
            return True
        asked, monday = asked_days(monitor), window.last - timedelta(6)
        unscored = [day for day in missed_days(monitor, window.last + timedelta(1)) if day >= monday]
    began = monitor.schedule.start or min(asked, default=None)
    if began and began > window.last and not any(monday <= day <= window.last for day in asked):
        raise AirflowSkipException(f"The week ended before this monitor's first day, {began}.")
    return any(day >= window.last for day in asked) and not unscored


def check_weeks(monitor: Monitor) -> dict[str, int]:
    from reliax.drift.weekly import check_week

    with monitored(monitor):
        window, weeks = this_window(monitor), []
        for day in window.every(7):
            checked = check_week(monitor, day, catch_up=window.catches_up)
            weeks += [*checked.missed, checked.week]
    for week in weeks:
        found = f"{week.figures.state}; {week.figures.decisions:,} decisions; moved: {week.moved_names}"
        log.info("The week to %s: %s", week.last_day, found)
    return {"weeks": len(weeks)}


def check_outcomes(monitor: Monitor) -> dict[str, Any]:
    if monitor.outcomes is None:
        raise AirflowSkipException("The monitor has no `outcomes` feed.")
    from reliax.outcomes.check import check_outcomes

    _skip_until_calibrated(monitor)
    with monitored(monitor):
        window = this_window(monitor)
        results = [check_outcomes(monitor, day) for day in window.every(1)]
    for found in results[-1].horizons:
        counts = f"{found.arrived:,} of {found.due:,} due outcomes arrived"
        judged = f"current coverage {found.current_coverage}; {found.verdict}"
        log.info("At %s days: %s; %s", found.horizon_days, counts, judged)
    checked = {"day": str(window.last), "new_outcomes": sum(result.new_outcomes for result in results)}
    task = get_current_context()["ti"]
    # An earlier try may have loaded outcomes and then failed. One broken file holds back no other's.
    if checked["new_outcomes"] or task.try_number > 1:
        task.xcom_push("landed", checked)
    if refused := results[-1].refused:
        raise AlreadyAlerted("; ".join(refused))
    return checked


def announce_outcomes(monitor: Monitor, landed: Asset) -> None:
    """A task of its own, since any task that succeeds emits its assets."""
    context: Any = get_current_context()
    checked = context["ti"].xcom_pull(task_ids="check_outcomes", key="landed")
    if checked is None:
        raise AirflowSkipException("No new outcomes have landed.")
    with monitored(monitor):
        context["outlet_events"][landed].extra = checked


def fit_candidate(monitor: Monitor) -> dict[str, Any]:
    from reliax.recalibration.propose import recalibrate

    context: Any = get_current_context()
    with monitored(monitor):
        data = context["params"]["data"]
        result = recalibrate(monitor, this_window(monitor).last, monitor.file.parent / data if data else None)
    log.info("%s", result.message)
    return {"candidate": result.candidate, "proposed": result.proposed}


def deliver(monitor: Monitor) -> dict[str, int]:
    from reliax.alerts.deliver import deliver

    with guarded(monitor):
        delivered = deliver(monitor)
    for text in delivered.printed:
        log.info("Slack is not set up, so the alert is printed:\n%s", text)
    return {"sent": delivered.sent, "printed": len(delivered.printed)}


def report_broken(name: str, message: str) -> None:
    """Straight to Slack, since a file that cannot be read names no monitor for the outbox."""
    from reliax.alerts.deliver import send_now
    from reliax.alerts.failures import broken_file_alert

    stand_in = Monitor.model_construct(name=name)  # type: ignore[call-arg]
    with guarded(stand_in):
        send_now(stand_in, "monitor_file", broken_file_alert(message))
        raise ReliaxError(message)
