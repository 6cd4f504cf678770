from pathlib import Path
from typing import Annotated

import typer

from reliax.alerts.content import Alert, Message
from reliax.cli.options import AsJson, MonitorFile
from reliax.cli.terminal import console, errors, print_json, print_table
from reliax.config import Monitor, load_monitor
from reliax.errors import DeliveryError, ReliaxError, writing_to

commands = typer.Typer()


@commands.command()
def alerts(
    file: MonitorFile,
    last: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 20,
    preview: Annotated[
        int | None,
        typer.Option(min=1, max=2**62, metavar="ID", help="Show this alert in full, and send nothing."),
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="With --preview, save its chart.")
    ] = None,
    test: Annotated[bool, typer.Option("--test", help="Send a test message to each channel.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the latest alerts, preview one, or send a test message."""
    if test and preview:
        raise ReliaxError("--test sends a message and --preview does not; give one of them")
    if chart and not preview:
        raise ReliaxError("--chart needs --preview ID")
    monitor = load_monitor(file)
    if test:
        from reliax.alerts.deliver import send_test

        console.print(f"Sent a test message to {', '.join(send_test(monitor))}.")
    elif preview:
        _preview(monitor, preview, chart, as_json)
    else:
        _list(monitor, last, as_json)


@commands.command()
def deliver(file: MonitorFile) -> None:
    """Send the alerts that are still pending."""
    if not _deliver(load_monitor(file)):
        console.print("No alert is pending.")


def deliver_after_job(monitor: Monitor, shown: Alert | None = None) -> None:
    """The job's work is stored and its alerts wait in the outbox, so a channel being down does not fail it.

    `shown` is a notice whose content the command has printed already.
    """
    try:
        _deliver(monitor, shown)
    except DeliveryError as error:
        errors.print(f"Warning: {error}")


def _deliver(monitor: Monitor, shown: Alert | None = None) -> bool:
    """Says whether there were any."""
    from reliax.alerts.deliver import deliver

    delivered = deliver(monitor)
    for text in delivered.printed:
        if not (shown and text == Message(monitor, shown).text):
            console.print(f"\n{text}")
    if delivered.sent:
        console.print(f"Alerts sent: {delivered.sent}")
    return bool(delivered.sent or delivered.printed)


def _list(monitor: Monitor, last: int, as_json: bool) -> None:
    from reliax.alerts import outbox
    from reliax.warehouse.database import reading

    with reading() as connection:
        found = outbox.latest(connection, monitor.name, last)
    header = ("id", "date", "severity", "kind", "status", "title", "error")
    rows = [
        (s.alert_id, s.alert_date, s.alert.severity, s.kind, s.status, s.alert.title, s.last_error)
        for s in found
    ]
    if as_json:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    elif not rows:
        console.print(f"{monitor.name} has no alerts.")
    else:
        print_table([name.capitalize() for name in header[:-1]], [row[:-1] for row in rows])
        for stored in found:
            if stored.last_error:
                console.print(f"Alert {stored.alert_id}: {stored.last_error}")


def _preview(monitor: Monitor, alert_id: int, chart: Path | None, as_json: bool) -> None:
    from reliax.alerts import outbox
    from reliax.warehouse.database import reading

    with reading() as connection:
        stored = outbox.find(connection, monitor.name, alert_id)
    if stored is None:
        raise ReliaxError(f"{monitor.name} has no alert {alert_id}")
    if chart:
        if stored.alert.chart is None:
            raise ReliaxError(f"alert {alert_id} has no chart")
        with writing_to(chart):
            chart.write_bytes(stored.alert.chart)
    if as_json:
        from reliax.alerts.channels.slack import as_slack

        print_json(as_slack(stored.message(monitor)))
    else:
        console.print(stored.message(monitor).text)
