"""Runs the real DAGs one after another with no scheduler, as the demo does.

Airflow gets a process of its own: it reads its settings when it is imported, writes its log to the
terminal, and takes Ctrl-C in a task for a failure to be retried.
"""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
            [*PYTHON, "reliax.orchestration.runner_process"],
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
