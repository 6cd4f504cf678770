"""Tells people that a scheduled task or a monitor file keeps failing, and that it works again."""

import hashlib
import re

from reliax.alerts import outbox
from reliax.alerts.content import FILE_TOPIC, Alert, recovery
from reliax.config import Monitor
from reliax.warehouse.database import writing


def failure_alert(task: str, cause: str, command: str) -> Alert:
    """The cause must be fit for any channel, as a `ReliaxError`'s message is."""
    return Alert(
        severity="critical",
        title=f"The task {task} failed",
        summary=cause,
        effect="Its work is not done until a run succeeds. Stored records and routes are unchanged.",
        next_step="Mend the cause, then clear the task in Airflow. It is safe to run again.",
        command=command,
    )


def broken_file_alert(message: str) -> Alert:
    return Alert(
        severity="critical",
        title="A monitor file cannot be loaded",
        summary=message,
        effect="That monitor scores nothing until its file is mended. The other monitors run as usual.",
        next_step="Mend the file. The next daily run then scores the days that were missed.",
    )


def task_topic(task: str) -> str:
    return f"task:{task}"


def record_failure(monitor: Monitor, topic: str, alert: Alert) -> None:
    """Another cause is another alert. Dates and counts differ from day to day, so they are left out of it."""
    cause = re.sub(r"(?<![^\W_])\d+(?:[,.]\d+)*", "#", alert.summary)
    state = f"failed:{hashlib.sha256(cause.encode()).hexdigest()[:12]}"
    # Not the monitor's own lock: the task may have failed because that is held.
    with writing(f"{monitor.name}:tasks") as connection:
        outbox.raise_alert(connection, monitor, topic, state, monitor.today(), alert)


def record_success(monitor: Monitor, task: str) -> None:
    _recover(monitor, task_topic(task), recovery(f"The task {task} works again", "Its latest run succeeded."))


def record_mended_file(monitor: Monitor) -> None:
    _recover(monitor, FILE_TOPIC, recovery("The monitor file loads again", f"{monitor.file} is mended."))


def _recover(monitor: Monitor, topic: str, alert: Alert) -> None:
    with writing(f"{monitor.name}:tasks") as connection:
        outbox.resolve(connection, monitor, topic, monitor.today(), alert)
