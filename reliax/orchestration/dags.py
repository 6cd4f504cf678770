"""The four DAGs of each monitor. They only wire tasks; `tasks.py` says what each does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, BaseOperator, Param

from reliax.config import Monitor
from reliax.orchestration import compat, onscreen, tasks
from reliax.orchestration.approval import CandidateApproval
from reliax.orchestration.compat import AssetOrTimeSchedule, CronDataIntervalTimetable
from reliax.orchestration.discovery import broken_dag_id, dag_id, find_monitors, stand_in
from reliax.orchestration.operators import MonitorSensor, MonitorTask
from reliax.orchestration.running import alert_on_failure

_TASK_DEFAULTS: dict[str, Any] = {
    "owner": "reliax",
    "retries": 3,
    "retry_delay": timedelta(minutes=1),
    "retry_exponential_backoff": compat.DOUBLING,
    "execution_timeout": timedelta(hours=3),
}
_ALONE: dict[str, Any] = {"max_active_tis_per_dag": 1}
_REGARDLESS: dict[str, Any] = {"trigger_rule": "all_done"}
# A delivery's alert could only wait behind those that it failed to send, and `report` raises its own.
_NO_FAILURE_ALERT = ("deliver", "deliver_decision", "report", "no_task_failed")


def build_airflow_dags(*places: str | Path, tags: Sequence[str] = (), **task_settings: Any) -> list[DAG]:
    """Call this in a DAG file with monitor files, or folders of them. Airflow finds the DAGs by itself.

    Every DAG gets `tags`, and every task gets `task_settings`, such as `pool`, `queue` and `owner`.
    """
    found, dags = find_monitors(places), []
    tags = [tags] if isinstance(tags, str) else tags
    for monitor in found.monitors:
        build = DagBuilder(monitor, tags, task_settings)
        dags += [build.score(), build.drift(), build.outcomes(), build.recalibrate()]
    taken = {monitor.name for monitor in found.monitors}
    for file, message in found.broken.items():
        build = DagBuilder(stand_in(file, taken), tags, task_settings, broken=message)
        if build.monitor.name != file.name:
            # A request for approval may be open, and its answer must find a task.
            taken.add(build.monitor.name)
            dags.append(build.recalibrate())
        dags.append(build.broken_file())
    return dags


@dataclass(frozen=True)
class DagBuilder:
    monitor: Monitor
    tags: Sequence[str] = ()
    task_settings: Mapping[str, Any] = field(default_factory=dict)
    broken: str | None = None  # why the file cannot be loaded, where `monitor` only stands in for it

    def score(self) -> DAG:
        monitor, schedule = self.monitor, self._timetable("*")
        if upstream := monitor.schedule.after_asset:
            # The timetable stays, so that an upstream that has stopped is noticed.
            asset = Asset.ref(uri=upstream) if "://" in upstream else Asset.ref(name=upstream)
            schedule = AssetOrTimeSchedule(timetable=schedule, assets=asset)
        with self._dag("score", schedule, _days("score")) as dag:
            # One day at a time, so that a backfill reaches the drift test in order.
            first = last = self._task(tasks.score, outlets=[self._asset("evidence")], **_ALONE, **_REGARDLESS)
            last >> self._task(tasks.ask_for_bundle, outlets=[self._asset("suspended")])
            if monitor.schedule.shards > 1:
                first = self._task(tasks.split, **_ALONE)
                # The day waits for it, and another worker can take it at once.
                settings = self._settings("measure", retry_delay=timedelta(seconds=5))
                measure = MonitorTask.partial(python_callable=partial(tasks.measure, monitor), **settings)
                measure.expand(op_kwargs=first.output) >> last
            if monitor.schedule.wait_for_file:
                self._sensor("wait_for_file", tasks.file_has_arrived, monitor.schedule.wait_hours) >> first
            if monitor.retention_days:
                last = last >> self._task(tasks.apply_retention, **_REGARDLESS)
            self._end(dag, last)
        return dag

    def drift(self) -> DAG:
        with self._dag("drift", self._timetable("MON"), _days("check")) as dag:
            scored = self._sensor("wait_for_scoring", tasks.week_is_scored, hours=24)
            self._end(dag, scored >> self._task(tasks.check_week, inlets=[self._asset("evidence")]))
        return dag

    def outcomes(self) -> DAG:
        packs = self.monitor.report.every
        schedule = self._timetable("*") if self.monitor.outcomes or packs else None
        with self._dag("outcomes", schedule, _days("check")) as dag:
            last = self._task(tasks.check_outcomes, inlets=[self._asset("evidence")], **_ALONE)
            last >> self._task(tasks.announce, outlets=[self._asset("outcomes")], **_REGARDLESS)
            if packs:
                last = last >> self._task(tasks.issue_pack, trigger_rule="none_failed")
            self._end(dag, last)
        return dag

    def recalibrate(self) -> DAG:
        # While one run waits for its answer, the events that arrive are kept for a single next run.
        schedule = compat.one_run_for_all_events(self._asset("outcomes") | self._asset("suspended"))
        params = {
            "last_day": _day("Fit as of this day. Unset, it is yesterday."),
            "data": Param(
                None,
                type=["null", "string"],
                description="For a new model version: its calibration file, relative to the monitor file.",
            ),
        }
        with self._dag("recalibrate", schedule, params, max_active_runs=1) as dag:
            fit = self._task(tasks.fit_candidate, self.broken)
            fit >> self._task(tasks.deliver, **_REGARDLESS)
            approval = CandidateApproval(
                monitor=self.monitor, broken=self.broken, **self._settings("approval")
            )
            self._end(dag, fit >> approval, "deliver_decision")
        return dag

    def broken_file(self) -> DAG:
        """An error in the DAG file would take every monitor down, so a broken one gets a red DAG instead."""
        with DAG(
            broken_dag_id(self.monitor.file),
            description=self.broken,
            doc_md=onscreen.broken_file(str(self.broken)),
            # Yesterday's interval is already over, so the first run is at once.
            schedule=CronDataIntervalTimetable("@daily", "UTC"),
            catchup=False,
            is_paused_upon_creation=False,
            tags={"reliax", "broken monitor", *self.tags},
        ) as dag:
            self._task(tasks.report, self.broken)
        return dag

    def _dag(self, kind: str, schedule: Any, params: dict[str, Param], **settings: Any) -> DAG:
        # No start_date: a manual run for an earlier date would get no tasks, and end green.
        return DAG(
            dag_id(self.monitor, kind),
            description=onscreen.PURPOSES[kind],
            doc_md=onscreen.runbook(self.monitor, kind),
            schedule=schedule,
            catchup=False,
            params=params,
            tags={"reliax", self.monitor.name, *self.tags},
            **settings,
        )

    def _timetable(self, weekdays: str) -> Any:
        cron = f"0 {self.monitor.schedule.hour} * * {weekdays}"
        return CronDataIntervalTimetable(cron, self.monitor.timezone.key)

    def _asset(self, kind: str) -> Asset:
        name = "outcomes_landed" if kind == "outcomes" else kind
        return Asset(name=f"{self.monitor.name}_{name}", uri=f"reliax://{self.monitor.name}/{kind}")

    def _settings(self, task_id: str, **own: Any) -> dict[str, Any]:
        settings = _TASK_DEFAULTS | {**self.task_settings, **own, "task_id": task_id}
        theirs = settings.get("on_failure_callback") or []
        ours = [] if task_id in _NO_FAILURE_ALERT else [partial(alert_on_failure, self.monitor)]
        callbacks = [*ours, *([theirs] if callable(theirs) else theirs)]
        return settings | {"doc_md": onscreen.TASKS[task_id], "on_failure_callback": callbacks}

    def _task(self, work: Callable[..., Any], *arguments: object, **own: Any) -> BaseOperator:
        """It has its function's name, unless it is given a `task_id`."""
        return MonitorTask(
            monitor=self.monitor,
            python_callable=partial(work, self.monitor, *arguments),
            show_return_value_in_logs=False,
            **self._settings(**{"task_id": work.__name__, **own}),
        )

    def _sensor(self, task_id: str, is_ready: Callable[[Monitor], bool], hours: int) -> BaseOperator:
        return MonitorSensor(
            python_callable=partial(is_ready, self.monitor),
            mode="reschedule",
            poke_interval=timedelta(seconds=30),
            exponential_backoff=True,
            max_wait=timedelta(minutes=10),
            timeout=timedelta(hours=hours),
            **self._settings(task_id),
        )

    def _end(self, dag: DAG, last: BaseOperator, delivery: str = "deliver") -> None:
        last >> self._task(tasks.deliver, task_id=delivery, **_REGARDLESS)
        if self.monitor.publish:
            last >> self._task(tasks.publish, **_ALONE, **_REGARDLESS)
        # Airflow colours a run by its last tasks, so a delivery that worked would hide a failure before it.
        list(dag.tasks) >> EmptyOperator(**self._settings("no_task_failed", trigger_rule="none_failed"))


def _days(verb: str) -> dict[str, Param]:
    return {
        "first_day": _day(f"The first day to {verb}, for a range."),
        "last_day": _day(f"The last or only day to {verb}. With neither set, it is yesterday."),
    }


def _day(description: str) -> Param:
    return Param(None, type=["null", "string"], format="date", description=description)
