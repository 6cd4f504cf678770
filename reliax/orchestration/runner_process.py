"""The other end of `runner.py`: a line of JSON asks for a run, and another says how it ended."""

import json
import os
import sys
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from reliax.orchestration.runner import FinishedRun


def serve() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    from airflow.utils.db import initdb

    initdb()
    for line in sys.stdin:
        print(json.dumps(asdict(_run(**json.loads(line)))), file=replies, flush=True)


def _run(dag_id: str, params: dict[str, Any], passing_over: str | None) -> FinishedRun:
    from airflow.dag_processing.dagbag import DagBag

    dag: Any = DagBag().dags[dag_id]
    for task in dag.tasks:
        task.retry_delay, task.retry_exponential_backoff = timedelta(0), 0
    run = dag.test(logical_date=None, run_conf=params, mark_success_pattern=passing_over)
    tasks = run.get_task_instances()
    return FinishedRun(
        state=str(run.state),
        states={task.task_id: str(task.state) for task in tasks},
        tries={task.task_id: task.try_number for task in tasks},
        results={task.task_id: task.xcom_pull(task.task_id) for task in tasks},
    )


if __name__ == "__main__":
    serve()
