"""A private Airflow in one folder, apart from any that the user has. It does not import Airflow."""

import fcntl
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from reliax.errors import ReliaxError, writing_to
from reliax.orchestration.discovery import MONITORS_VARIABLE
from reliax.warehouse.database import URL_VARIABLE, warehouse_url

STATE = Path(".reliax")
# -P keeps the working folder off the import path, where an ~/airflow could stand in for the package.
PYTHON = (sys.executable, "-P", "-m")

# Connections (AIRFLOW_CONN_) are the user's to pass on; settings would point at their own Airflow.
_FOREIGN = ("AIRFLOW__", "AIRFLOW_HOME", "AIRFLOW_CONFIG", "_AIRFLOW", "OTEL_")
_SETTINGS = {
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
    "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
}


def prepare_home(home: Path, monitors: Sequence[Path]) -> dict[str, str]:
    """Writes the DAG file, and returns the environment for Airflow's processes."""
    home = home.absolute()
    # It holds passwords, keys and connections.
    (home / "dags").mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    places = [str(place.absolute()) for place in monitors]
    (home / "dags" / "reliax_monitors.py").write_text(
        f"from reliax.orchestration.dags import build_airflow_dags\n\nbuild_airflow_dags(*{places!a})\n"
    )
    (home / "config").mkdir(exist_ok=True)
    (home / "config" / "airflow_local_settings.py").write_text("import reliax.orchestration.sqlite_locks\n")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    return {
        **inherited,
        **_SETTINGS,
        "AIRFLOW_HOME": str(home),
        # SQLite's own five seconds are soon over while scoring keeps every core busy.
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home / 'airflow.db'}?timeout=120",
        MONITORS_VARIABLE: os.pathsep.join(places),
        URL_VARIABLE: warehouse_url().render_as_string(hide_password=False),
    }


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Two schedulers would share one SQLite file, and a demo would remove it from under either."""
    with writing_to(folder / STATE):
        (folder / STATE).mkdir(parents=True, exist_ok=True)
        (folder / STATE / ".gitignore").write_text("*\n")
        lock = (folder / STATE / "lock").open("w")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ReliaxError(f"`reliax up` or `reliax demo` is already running in {folder}") from None
        yield
