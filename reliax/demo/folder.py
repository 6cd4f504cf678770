"""The demo's own folder, and an environment that keeps it away from the user's warehouse and Slack."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reliax.errors import ReliaxError
from reliax.orchestration.home import STATE, alone_in
from reliax.warehouse.database import DEFAULT_FILE, URL_VARIABLE

CARDS, LOANS, LOG, DASHBOARD = "cards.yaml", "loans.yaml", "airflow.log", "dashboard.html"
SETTINGS = (CARDS, "cards.suite.json", LOANS)
AIRFLOW = STATE / "demo"
_MARKER = ".made-by-reliax-demo"
# A rerun removes these and nothing else. The last is what `reliax up` remembers of the demo before.
_MADE: tuple[str | Path, ...] = (
    *(*SETTINGS, LOG, DASHBOARD, "calibration.csv", "decisions", "outcomes", "loans"),
    *(DEFAULT_FILE + ending for ending in ("", "-wal", "-shm")),
    *(AIRFLOW, STATE / "airflow"),
)


@contextmanager
def fresh_folder(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / _MARKER).exists():
            raise ReliaxError(f"{folder} holds files that the demo did not make; name another with --dir")
        (folder / _MARKER).touch()
    except OSError as error:
        raise ReliaxError(f"cannot use {folder} ({error.strerror}); name another folder with --dir") from None
    with alone_in(folder):
        for made in (folder / name for name in _MADE):
            if made.is_dir() and not made.is_symlink():
                shutil.rmtree(made)
            else:
                made.unlink(missing_ok=True)
        yield


def isolate(folder: Path) -> list[str]:
    """Points this process at the demo's warehouse, and returns the user's variables that it hid."""
    hidden = sorted(name for name in os.environ if name == URL_VARIABLE or name.startswith("SLACK_"))
    for name in hidden:
        del os.environ[name]
    # The default warehouse is then the demo's, whatever characters the folder's name holds.
    os.chdir(folder)
    return hidden
