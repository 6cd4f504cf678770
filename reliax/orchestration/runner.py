"""Runs the real DAGs one after another with no scheduler, as the demo does.

Airflow gets a process of its own: it reads its settings when it is imported, writes its log to the
terminal, and takes Ctrl-C in a task for a failure to be retried.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from reliax.errors import ReliaxError
from reliax.orchestration.home import PYTHON, prepare_home


@dataclass(frozen=True)
class FinishedRun:
    state: str
    # By task:
    states: dict[str, str]
    tries: dict[str, int]
    results: dict[str, Any]


@dataclass(frozen=True)
class Runner:
    process: "subprocess.Popen[str]"
    log: Path

    def run(self, dag_id: str, *, passing_over: str | None = None, **params: object) -> FinishedRun:
        """A manual run with no logical date. `passing_over` names a task that is marked done, not run."""
        assert self.process.stdin and self.process.stdout
        request = {"dag_id": dag_id, "params": params, "passing_over": passing_over}
        try:
            print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
            return FinishedRun(**json.loads(self.process.stdout.readline()))
        except (BrokenPipeError, json.JSONDecodeError):
            raise ReliaxError(f"Airflow stopped while it ran {dag_id}; see {self.log}") from None


@contextmanager
def dag_runner(home: Path, monitors: Sequence[Path], log: Path) -> Iterator[Runner]:
    """Returns at once. Airflow starts in the background, and the first run waits for it."""
    environment = prepare_home(home, monitors)
    with log.open("a") as output:
        process = subprocess.Popen(
            [*PYTHON, "reliax.orchestration.runner"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            text=True,
            start_new_session=True,
        )
    try:
        yield Runner(process, log)
    finally:
        process.kill()
        process.communicate()


def _serve() -> None:
    """In Airflow's process: a line of JSON asks for a run, and another says how it ended."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    from reliax.orchestration.compat import create_database

    create_database()
    for line in sys.stdin:
        print(json.dumps(asdict(_run(**json.loads(line)))), file=replies, flush=True)


def _run(dag_id: str, params: dict[str, Any], passing_over: str | None) -> FinishedRun:
    from reliax.orchestration.compat import dag_to_test

    dag = dag_to_test(dag_id)
    for task in dag.tasks:
        task.retry_delay, task.retry_exponential_backoff = timedelta(0), False
    run = dag.test(logical_date=None, run_conf=params, mark_success_pattern=passing_over)
    tasks = run.get_task_instances()
    return FinishedRun(
        state=str(run.state),
        states={task.task_id: str(task.state) for task in tasks},
        tries={task.task_id: task.try_number for task in tasks},
        results={task.task_id: task.xcom_pull(task.task_id) for task in tasks},
    )


if __name__ == "__main__":
    _serve()
