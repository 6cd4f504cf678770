"""Tells people that a scheduled task keeps failing, and that it works again."""

from reliax.alerts import outbox
from reliax.alerts.content import Alert, recovery
from reliax.config import Monitor
from reliax.warehouse.database import writing


def failure_alert(task: str, cause: str, command: str) -> Alert:
    """The cause must be fit for Slack, as a `ReliaxError`'s message is."""
    return Alert(
        severity="critical",
        title=f"The task {task} failed",
        summary=cause,
        effect="Its work is not done until a run succeeds. Stored records and routes are unchanged.",
        next_step="Mend the cause, then clear the task in Airflow. It is safe to run again.",
        command=command,
    )


def record_failure(monitor: Monitor, task: str, alert: Alert) -> None:
    with writing(monitor.name) as connection:
        outbox.raise_alert(connection, monitor, f"task:{task}", "failed", monitor.today(), alert)


def record_success(monitor: Monitor, task: str) -> None:
    alert = recovery(f"The task {task} works again", "Its latest run succeeded.")
    with writing(monitor.name) as connection:
        outbox.resolve(connection, monitor, f"task:{task}", monitor.today(), alert)


def broken_file_alert(message: str) -> Alert:
    return Alert(
        severity="critical",
        title="A monitor file cannot be loaded",
        summary=message,
        effect="That monitor scores nothing until its file is mended. The other monitors run as usual.",
        next_step="Mend the file. The next daily run then scores the days that were missed.",
    )
