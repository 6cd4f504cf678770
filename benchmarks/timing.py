"""Times whole processes, and prints the results as rows of a Markdown table."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float = 0.0

    def __str__(self) -> str:
        shown = f"{self.seconds:.1f} s" if self.seconds >= 0.95 else f"{1_000 * self.seconds:.3g} ms"
        return shown + (f", {self.gigabytes:.2f} GB" if self.gigabytes else "")


def process(*command: object, **environment: str) -> Timing:
    started = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), env=os.environ | environment, stdout=subprocess.DEVNULL
    ) as child:
        # A child's peak would count its parent's memory at the fork, so it is read from /proc instead.
        peak = 0
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2].split()
            peak = int(status[0]) if status else peak
            time.sleep(0.02)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return Timing(time.perf_counter() - started, peak * 1_024 / 1e9)


def reliax(warehouse: str, *arguments: object) -> Timing:
    return process(sys.executable, "-m", "reliax", *arguments, RELIAX_WAREHOUSE_URL=warehouse)


def call(work: Callable[[], object], repeats: int = 1) -> Timing:
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return Timing((time.perf_counter() - started) / repeats)


def medians(runs: int, *contenders: Callable[[], Timing]) -> list[Timing]:
    """The contenders take turns, so that a busy spell falls on them alike."""
    rounds = [[contender() for contender in contenders] for _ in range(runs)]
    return [
        Timing(statistics.median(each.seconds for each in own), max(each.gigabytes for each in own))
        for own in zip(*rounds, strict=True)
    ]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compare(work: str, ours: Timing, peer: Timing) -> None:
    row(work, ours, peer, f"{peer.seconds / ours.seconds:.1f}×")
