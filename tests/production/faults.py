"""Ways to cut a job off, or to run it beside another."""

import multiprocessing
import os
import signal
from contextlib import ExitStack, contextmanager
from itertools import count

import sqlalchemy as sa

from reliax.audit.verify import verify
from reliax.errors import ReliaxError
from reliax.governance import bundles
from tests.lender import query
from tests.scoring.snapshot import snapshot

_FORK = multiprocessing.get_context("fork")
# Before each statement, before each commit, and after each transaction.
_STEPS = (
    (sa.Engine, "before_cursor_execute"),
    (sa.Engine, "commit"),
    (sa.Pool, "checkin"),
    (sa.Pool, "detach"),
)


class Forked:
    """`work` in a process of its own, which a fork spares the seconds of importing."""

    def __init__(self, work):
        self._errors, self._sender = _FORK.Pipe(duplex=False)

        def report():
            try:
                work()
            except ReliaxError as error:
                self._sender.send(f"{type(error).__name__}: {error}")

        self._process = _FORK.Process(target=report, daemon=True)
        self._process.start()

    def ending(self):
        """`done`, `killed`, the message that a user would get, or the exit code of a traceback."""
        self._process.join(300)
        code = self._process.exitcode
        self._process.kill()
        if code == 0:
            return self._errors.recv() if self._errors.poll() else "done"
        return "killed" if code == -signal.SIGKILL else code


def at_once(*works):
    start = _FORK.Barrier(len(works))
    running = [Forked(lambda work=work: (start.wait(), work())) for work in works]
    return [process.ending() for process in running]


@contextmanager
def at_each_step(action):
    """Calls `action` with each step's statement, or with None."""

    def listener(*details):
        action(details[2] if len(details) > 2 else None)

    with ExitStack() as listening:
        for target, event in _STEPS:
            sa.event.listen(target, event, listener)
            listening.callback(sa.event.remove, target, event, listener)
        yield


def count_steps(work):
    steps = []
    # Reading a bundle is a step, so every run starts with none in memory.
    bundles._loaded.clear()
    with at_each_step(steps.append):
        work()
    return len(steps)


def killed_at(step, work):
    """`step` counts from 1."""
    steps = count(1)

    def doomed():
        bundles._loaded.clear()
        query("SELECT 1")  # opening the warehouse takes steps too
        with at_each_step(lambda _: next(steps) == step and os.kill(os.getpid(), signal.SIGKILL)):
            work()

    return Forked(doomed).ending()


def state():
    """The evidence, and all that has to be committed together with it."""
    return snapshot() | {
        # PostgreSQL skips the load ids that a killed run drew.
        "chain": query(
            "SELECT sequence, actor, action, NULLIF(action, 'outcomes') || subject FROM audit_log ORDER BY 1"
        ),
        "alerts": query("SELECT topic, kind FROM alerts ORDER BY alert_id"),
        "counts": query("SELECT batch, stored, quarantined FROM batches ORDER BY batch"),
        "quarantine": query("SELECT batch, decision_id, reason FROM quarantine ORDER BY batch, position"),
        "outcomes": query("SELECT decision_id, horizon_days, label FROM outcomes ORDER BY 1, 2, 3"),
        "loads": query("SELECT source_file, stored, rejected FROM outcome_loads ORDER BY load_id"),
        "days": query("SELECT day, state FROM scored_days ORDER BY day"),
        "records": query("SELECT count(*) FROM records"),
    }


def assert_intact(lender, clean):
    assert state() == clean
    assert verify(lender.monitor, replay=True).findings == []
