"""Finds the monitor files, and keeps one that is broken from stopping the others."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from reliax.config import Monitor, load_monitor
from reliax.errors import ConfigError

# Files and folders, separated as in PATH. The dashboard reads it, since the API server parses no DAG file.
MONITORS_VARIABLE = "RELIAX_MONITORS"
DAG_KINDS = ("score", "drift", "outcomes", "recalibrate")


@dataclass(frozen=True)
class Found:
    monitors: list[Monitor]
    broken: dict[Path, str]  # each with a message that names it


def dag_id(monitor: Monitor, kind: str) -> str:
    return f"{monitor.name}_{kind}"


def configured_places() -> list[str]:
    return [place for place in os.environ.get(MONITORS_VARIABLE, "").split(os.pathsep) if place]


def find_monitors(places: Iterable[str | Path]) -> Found:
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
    return Found([namesakes[0] for namesakes in by_name.values() if len(namesakes) == 1], broken)


def yaml_files(folder: Path) -> list[Path]:
    files = (file for file in folder.glob("[!.]*") if file.suffix.lower() in (".yaml", ".yml"))
    return sorted(file for file in files if file.stem not in ("compose", "docker-compose"))
