import typer

from reliax.cli.options import MonitorFile
from reliax.cli.terminal import console, errors
from reliax.config import Monitor, load_monitor
from reliax.errors import DeliveryError

commands = typer.Typer()


@commands.command()
def deliver(file: MonitorFile) -> None:
    """Send the alerts that are still pending."""
    _deliver(load_monitor(file))


def deliver_after_job(monitor: Monitor) -> None:
    """The job's work is stored and its alerts wait in the outbox, so Slack being down does not fail it."""
    try:
        _deliver(monitor)
    except DeliveryError as error:
        errors.print(f"Warning: {error}")


def _deliver(monitor: Monitor) -> None:
    from reliax.jobs.deliver import deliver

    delivered = deliver(monitor)
    for text in delivered.printed:
        console.print(f"\n{text}")
    if delivered.sent:
        console.print(f"Alerts sent to Slack: {delivered.sent}")
