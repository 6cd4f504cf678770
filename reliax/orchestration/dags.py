"""The four DAGs of each monitor. They only wire tasks; `tasks.py` says what each does."""

import re
import zlib
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.providers.standard.sensors.python import PythonSensor
from airflow.sdk import DAG, Asset, AssetTriggeredTimetable, CronDataIntervalTimetable, Param

from reliax.config import Monitor
from reliax.orchestration import onscreen, tasks
from reliax.orchestration.approval import CandidateApproval
from reliax.orchestration.discovery import dag_id, find_monitors
from reliax.orchestration.running import alert_on_failure

_RETRYING: dict[str, Any] = {
    "owner": "reliax",
    "retries": 3,
    "retry_delay": timedelta(minutes=1),
    "retry_exponential_backoff": 2,
}


def build_airflow_dags(*places: str | Path) -> list[DAG]:
    """Call this in a DAG file with monitor files, or folders of them. Airflow finds the DAGs by itself."""
    found = find_monitors(places)
    builders = (score_dag, drift_dag, outcomes_dag, recalibrate_dag)
    dags = [build(monitor) for monitor in found.monitors for build in builders]
    return dags + [broken_file_dag(file, message) for file, message in found.broken.items()]


def score_dag(monitor: Monitor) -> DAG:
    with _dag(monitor, "score", _timetable(monitor, "*"), _days("score")) as dag:
        # One day at a time, so that a backfill reaches the drift test in order.
        last = _task(monitor, "score", tasks.score, max_active_tis_per_dag=1, trigger_rule="all_done")
        if monitor.schedule.shards > 1:
            split = _task(monitor, "split", tasks.split, max_active_tis_per_dag=1)
            # The day waits for it, and another worker can take it at once.
            settings = _settings(monitor, "measure") | {"retry_delay": timedelta(seconds=5)}
            measure = PythonOperator.partial(python_callable=partial(tasks.measure, monitor), **settings)
            measure.expand(op_kwargs=split.output) >> last
        if monitor.retention_days:
            last = last >> _task(monitor, "apply_retention", tasks.apply_retention, trigger_rule="all_done")
        last >> _delivery(monitor)
        _end(dag)
    return dag


def drift_dag(monitor: Monitor) -> DAG:
    with _dag(monitor, "drift", _timetable(monitor, "MON"), _days("check")) as dag:
        scored = PythonSensor(
            python_callable=partial(tasks.week_is_scored, monitor),
            mode="reschedule",
            poke_interval=timedelta(seconds=30),
            exponential_backoff=True,
            max_wait=timedelta(minutes=30),
            timeout=timedelta(hours=24),
            **_settings(monitor, "wait_for_scoring"),
        )
        scored >> _task(monitor, "check_week", tasks.check_weeks) >> _delivery(monitor)
        _end(dag)
    return dag


def outcomes_dag(monitor: Monitor) -> DAG:
    schedule, landed = _timetable(monitor, "*") if monitor.outcomes else None, _outcomes_landed(monitor)
    with _dag(monitor, "outcomes", schedule, _days("check")) as dag:
        check = _task(monitor, "check_outcomes", tasks.check_outcomes, max_active_tis_per_dag=1)
        announce = partial(tasks.announce_outcomes, landed=landed)
        check >> _task(monitor, "announce", announce, outlets=[landed], trigger_rule="all_done")
        check >> _delivery(monitor)
        _end(dag)
    return dag


def recalibrate_dag(monitor: Monitor) -> DAG:
    # While one run waits for its answer, the events that arrive are kept for a single next run.
    schedule = AssetTriggeredTimetable(_outcomes_landed(monitor), batch_asset_events=True)
    params = {
        "last_day": _day("Fit as of this day. Unset, it is yesterday."),
        "data": Param(
            None,
            type=["null", "string"],
            description="For a new model version: its calibration file, relative to the monitor file.",
        ),
    }
    with _dag(monitor, "recalibrate", schedule, params, max_active_runs=1) as dag:
        fit = _task(monitor, "fit_candidate", tasks.fit_candidate)
        fit >> _delivery(monitor)
        form = {"reason": Param(None, type=["null", "string"], description="Why. It goes on the audit log.")}
        approval = CandidateApproval(monitor=monitor, params=form, **_settings(monitor, "approval"))
        fit >> approval >> _delivery(monitor, "deliver_decision")
        _end(dag)
    return dag


def broken_file_dag(file: Path, message: str) -> DAG:
    """An error in the DAG file would take every monitor down, so a broken one gets a red DAG instead."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", file.stem)[:60]
    with DAG(
        f"broken_monitor.{name}.{zlib.crc32(bytes(file)):08x}",
        description=message,
        doc_md=onscreen.broken_file(message),
        # Yesterday's interval is already over, so the first run is at once.
        schedule=CronDataIntervalTimetable("@daily", "UTC"),
        catchup=False,
        is_paused_upon_creation=False,
        tags=["reliax", "broken monitor"],
    ) as dag:
        report = partial(tasks.report_broken, name, message)
        PythonOperator(task_id="report", python_callable=report, doc_md=onscreen.TASKS["report"], **_RETRYING)
    return dag


def _dag(monitor: Monitor, kind: str, schedule: Any, params: dict[str, Param], **settings: Any) -> DAG:
    # No start_date: a manual run for an earlier date would get no tasks, and end green.
    return DAG(
        dag_id(monitor, kind),
        description=onscreen.PURPOSES[kind],
        doc_md=onscreen.runbook(monitor, kind),
        schedule=schedule,
        catchup=False,
        params=params,
        tags=["reliax", monitor.name],
        **settings,
    )


def _timetable(monitor: Monitor, weekdays: str) -> CronDataIntervalTimetable:
    return CronDataIntervalTimetable(f"0 {monitor.schedule.hour} * * {weekdays}", monitor.timezone.key)


def _outcomes_landed(monitor: Monitor) -> Asset:
    return Asset(name=f"{monitor.name}_outcomes_landed", uri=f"reliax://{monitor.name}/outcomes")


def _days(verb: str) -> dict[str, Param]:
    return {
        "first_day": _day(f"The first day to {verb}, for a range."),
        "last_day": _day(f"The last or only day to {verb}. With neither set, it is yesterday."),
    }


def _day(description: str) -> Param:
    return Param(None, type=["null", "string"], format="date", description=description)


def _settings(monitor: Monitor, task_id: str) -> dict[str, Any]:
    alerting = {"on_failure_callback": partial(alert_on_failure, monitor)}
    return {"task_id": task_id, "doc_md": onscreen.TASKS[task_id], **_RETRYING, **alerting}


def _task(monitor: Monitor, task_id: str, work: Callable[..., Any], **settings: Any) -> PythonOperator:
    return PythonOperator(python_callable=partial(work, monitor), **_settings(monitor, task_id) | settings)


def _delivery(monitor: Monitor, task_id: str = "deliver") -> PythonOperator:
    """It has no failure alert, which could only wait behind the alerts that it failed to send."""
    return _task(monitor, task_id, tasks.deliver, trigger_rule="all_done", on_failure_callback=None)


def _end(dag: DAG) -> None:
    """Airflow colours a run by its last tasks, so a delivery that worked would hide a failure before it."""
    others = list(dag.tasks)
    others >> EmptyOperator(
        task_id="no_task_failed", trigger_rule="none_failed", doc_md=onscreen.TASKS["no_task_failed"]
    )
