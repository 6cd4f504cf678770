import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from reliax.cli.terminal import console, errors, print_pairs
from reliax.errors import ConfigError

commands = typer.Typer()

# In a clone, the user's own monitor must come before the example in include/monitors.
_USUAL_FOLDERS = ("monitors", ".", "include/monitors")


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
            help="Monitor files or folders. Unset: monitors/, this folder or include/monitors/.",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65_535, help="The port of Airflow's pages.")] = 8080,
) -> None:
    """Run the monitors in a local Airflow that only this machine can reach. Ctrl-C stops it."""
    from reliax.governance.conditions import is_calibrated
    from reliax.orchestration.discovery import find_monitors
    from reliax.orchestration.local import ADMIN, local_airflow
    from reliax.warehouse.database import warehouse_name

    places = places or _usual_place()
    found = find_monitors(places)
    if not found.monitors:
        raise ConfigError(
            f"{'; '.join(found.broken.values()) or 'there is no monitor file here'}. Name one with "
            "`reliax up MONITOR.yaml`, draft one with `reliax init FILE`, or try `reliax demo` first"
        )
    for message in found.broken.values():
        errors.print(f"Warning: {message}")
    uncalibrated = [monitor for monitor in found.monitors if not is_calibrated(monitor)]
    for monitor in uncalibrated:
        calibrate = monitor.command("calibrate", "--data FILE")
        errors.print(f"Warning: {monitor.name} cannot run until it has a bundle: {calibrate}")
    if len(uncalibrated) == len(found.monitors):
        errors.print(
            "To see Airflow at work on simulated data, run `reliax demo`, then `reliax up` in its folder."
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


def _usual_place() -> list[Path]:
    """This folder counts only if it holds a monitor, since other programs keep YAML files here too."""
    from reliax.orchestration.discovery import find_monitors, yaml_files

    folders = [folder for folder in map(Path, _USUAL_FOLDERS) if yaml_files(folder)]
    meant = [folder for folder in folders if folder != Path() or find_monitors([folder]).monitors]
    return (meant or folders)[:1]


def _stop_on_signals() -> None:
    """A closed terminal or a `kill` then ends the child processes too, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
