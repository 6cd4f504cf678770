import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from reliax.cli.terminal import console, errors, print_pairs
from reliax.errors import ConfigError

commands = typer.Typer()

_USUAL_FOLDERS = ("monitors", "include/monitors", ".")


@commands.command()
def demo(
    folder: Annotated[Path, typer.Option("--dir", help="Where the demo keeps its files.")] = Path(
        "reliax-demo"
    ),
) -> None:
    """Run the four DAGs over a simulated lender. It needs no account, server or download."""
    from reliax.demo.story import run_demo

    _stop_on_signals()
    run_demo(folder, console.print)


@commands.command()
def up(
    places: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="MONITORS...",
            help="Monitor files or folders. Unset: monitors/, include/monitors/ or this folder.",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65_535, help="The port of Airflow's pages.")] = 8080,
) -> None:
    """Run the monitors in a local Airflow that only this machine can reach. Ctrl-C stops it."""
    from reliax.jobs.status import read_status
    from reliax.orchestration.discovery import find_monitors, yaml_files
    from reliax.orchestration.local import ADMIN, local_airflow
    from reliax.warehouse.database import reading, warehouse_name

    places = places or [folder for folder in map(Path, _USUAL_FOLDERS) if yaml_files(folder)][:1]
    found = find_monitors(places)
    if not found.monitors:
        raise ConfigError(
            f"{'; '.join(found.broken.values()) or 'there is no monitor file here'}. Name one with "
            "`reliax up MONITOR.yaml`, draft one with `reliax init FILE`, or try `reliax demo` first"
        )
    for message in found.broken.values():
        errors.print(f"Warning: {message}")
    with reading() as connection:
        for status in (read_status(connection, monitor) for monitor in found.monitors):
            if status.bundle is None:
                errors.print(
                    f"Warning: {status.monitor} cannot run until it has a bundle: {status.next_step}"
                )

    approvers = sorted({user for monitor in found.monitors for user in monitor.schedule.approvers} - {ADMIN})
    _stop_on_signals()
    console.print("Starting Airflow, which takes about half a minute.")
    with (
        suppress(KeyboardInterrupt),
        local_airflow(places, approvers, port) as airflow,
    ):
        console.print(f"Airflow is ready at {airflow.address}", style="bold")
        lines = {
            "Log in as": " or ".join([ADMIN, *approvers]),
            "Passwords": airflow.passwords,
            "Monitors": ", ".join(monitor.name for monitor in found.monitors),
            "Dashboard": f"{airflow.address}/reliax/",
            "Warehouse": warehouse_name(),
            "Logs": airflow.home,
        }
        print_pairs(lines)
        console.print("Ctrl-C stops it.")
        while True:
            airflow.watch()
    console.print("Airflow has stopped.")


def _stop_on_signals() -> None:
    """A closed terminal or a `kill` then ends the child processes too, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
