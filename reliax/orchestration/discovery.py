"""Finds the monitor files, and keeps one that is broken from stopping the others."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from reliax.config import Monitor, load_monitor
from reliax.config.alerts import Alerts
from reliax.errors import ConfigError

# Files and folders, separated as in PATH. The dashboard reads it, since the API server parses no DAG file.
MONITORS_VARIABLE = "RELIAX_MONITORS"
DAG_KINDS = ("score", "drift", "outcomes", "recalibrate")


@dataclass(frozen=True)
class MonitorFiles:
    monitors: list[Monitor]
    broken: dict[Path, str]  # each with a message that names it


def dag_id(monitor: Monitor, kind: str) -> str:
    return f"{monitor.name}_{kind}"


def broken_dag_id(file: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", file.stem)[:60]
    return f"broken_monitor.{name}.{zlib.crc32(bytes(file)):08x}"


def configured_places() -> list[str]:
    return [place for place in os.environ.get(MONITORS_VARIABLE, "").split(os.pathsep) if place]


def find_monitors(places: Iterable[str | Path]) -> MonitorFiles:
    """Each place is a monitor file, or a folder whose YAML files, but for Compose's, are all monitors."""
    files: dict[Path, Path] = {}
    broken = {}
    for place in (Path(place).absolute() for place in places):
        inside = yaml_files(place) if place.is_dir() else [place]
        files |= {file.resolve(): file for file in inside}
        if not inside:
            broken[place] = f"{place} holds no monitor file (*.yaml)"
    by_name = defaultdict(list)
    for file in files.values():
        try:
            monitor = load_monitor(file)
            by_name[monitor.name].append(monitor)
        except ConfigError as error:
            broken[file] = str(error)
        except Exception as error:
            broken[file] = f"{file} cannot be read as a monitor ({type(error).__name__})"
    for name, namesakes in by_name.items():
        # Neither runs: a stray copy with another policy must not write the original's evidence.
        if len(namesakes) > 1:
            listed = " and ".join(str(monitor.file) for monitor in namesakes)
            message = f"{listed} share `name: {name}`, so none of them runs; rename or remove all but one"
            broken[namesakes[0].file] = message
    return MonitorFiles([namesakes[0] for namesakes in by_name.values() if len(namesakes) == 1], broken)


def yaml_files(folder: Path) -> list[Path]:
    files = (file for file in folder.glob("[!.]*") if file.suffix.lower() in (".yaml", ".yml"))
    return sorted(file for file in files if file.stem not in ("compose", "docker-compose"))


def stand_in(file: Path, taken: Container[str] = ()) -> Monitor:
    """For a broken file: its `name` and its `alerts`, as far as each can be read by itself.

    Without a name of its own it goes by the file's, which no monitor can have.
    """
    name, alerts = _setting(file, "name"), Alerts()
    if (
        not isinstance(name, str)
        or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name)
        or name in taken
    ):
        name = file.name
    with suppress(ValueError):
        alerts = Alerts.model_validate(_setting(file, "alerts"))
    monitor = Monitor.model_construct(name=name, alerts=alerts)  # type: ignore[call-arg]
    monitor._file = file
    return monitor


def _setting(file: Path, key: str) -> Any:
    """From its own lines, or else its first line, since the mistake may be in the next."""
    for pattern in (rf"^{key}:.*(\n([ #].*)?$)*", rf"^{key}:.*"):
        with suppress(OSError, yaml.YAMLError, RecursionError, TypeError):
            if block := re.search(pattern, file.read_text("utf-8-sig", errors="replace"), re.MULTILINE):
                return yaml.load(block[0], yaml.BaseLoader)[key]
    return None
