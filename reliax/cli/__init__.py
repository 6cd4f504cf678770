"""The `reliax` command. A command imports its job when it runs, so that `--help` stays quick."""

import atexit
import gc
import sys
from importlib import import_module

import typer

from reliax.cli.terminal import errors, progress_bar
from reliax.errors import ReliaxError
from reliax.orchestration.connections import use_airflow_connections
from reliax.process import tune_process
from reliax.progress import display

# In the order of `--help`. Each module has a Typer named `commands`.
_GROUPS = (
    "local",
    "setup",
    "recalibrate",
    "scoring",
    "drift",
    "outcomes",
    "health",
    "governance",
    "alerts",
    "review",
    "simulate",
    "reproduce",
    "audit",
    "report",
    "ranker",
)


def build_app() -> typer.Typer:
    use_airflow_connections()
    app = typer.Typer(
        help="Batch monitoring for a lender's credit model.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"max_content_width": 120},
        pretty_exceptions_enable=False,
    )
    for group in _GROUPS:
        app.add_typer(import_module(f"reliax.cli.{group}").commands)
    return app


def main() -> None:
    tune_process()
    atexit.register(gc.freeze)
    display.set(progress_bar)
    try:
        build_app()(prog_name="reliax")
    except ReliaxError as error:
        errors.print(f"Error: {error}")
        sys.exit(1)
