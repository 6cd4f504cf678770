"""Tries a monitor's feeds, warehouse and alert channels. It writes nothing and posts nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from reliax.alerts.deliver import check_channels
from reliax.config import Feed, Monitor
from reliax.errors import ReliaxError
from reliax.feeds.decisions import read_decisions
from reliax.feeds.expectations import load_suite
from reliax.feeds.outcomes import read_outcomes
from reliax.feeds.rules import first_broken_rule
from reliax.feeds.sources import Source, StillWriting, list_sources
from reliax.governance.conditions import is_calibrated
from reliax.scores import source_of
from reliax.warehouse.database import probe_warehouse, stored_schema
from reliax.warehouse.migrations import HEAD


@dataclass(frozen=True)
class Diagnosis:
    state: Literal["ok", "note", "failed"]
    text: str


def check_monitor(monitor: Monitor) -> dict[str, Diagnosis]:
    """A diagnosis for each part. One that fails does not stop the others."""
    parts: dict[str, Callable[[], Diagnosis]] = {
        "monitor": lambda: _settings(monitor),
        "decisions": lambda: _decisions(monitor),
        "outcomes": lambda: _outcomes(monitor),
        "warehouse": lambda: _warehouse(monitor),
        "alerts": lambda: Diagnosis("ok", check_channels(monitor)),
    }
    if monitor.decisions.expectations:
        parts["suite"] = lambda: _suite(monitor)
    return {part: _tried(attempt) for part, attempt in parts.items()}


def _tried(attempt: Callable[[], Diagnosis]) -> Diagnosis:
    try:
        return attempt()
    except StillWriting as error:
        return Diagnosis("note", str(error))
    except ReliaxError as error:
        return Diagnosis("failed", str(error))


def _settings(monitor: Monitor) -> Diagnosis:
    model, mode = source_of(monitor).title, monitor.policy.mode
    return Diagnosis("ok", f"{monitor.name}: {model}, {mode} mode, days in {monitor.timezone}")


def _decisions(monitor: Monitor) -> Diagnosis:
    return _feed(source_of(monitor).pinned().monitor, monitor.decisions, _checked_decisions)


def _suite(monitor: Monitor) -> Diagnosis:
    count = len(load_suite(source_of(monitor).pinned().monitor))
    return Diagnosis("ok", f"{monitor.decisions.expectations} has {count:,} expectations that can be used")


def _outcomes(monitor: Monitor) -> Diagnosis:
    if monitor.outcomes is None:
        return Diagnosis("note", "not set, so there will be no guarantee")
    diagnosis = _feed(monitor, monitor.outcomes, read_outcomes)
    if diagnosis.state == "ok" and monitor.outcomes.table and not monitor.outcomes.updated_at:
        return Diagnosis(
            "note", f"{diagnosis.text}. Every run reads them all, until `outcomes.updated_at` is set"
        )
    return diagnosis


def _warehouse(monitor: Monitor) -> Diagnosis:
    found, schema = probe_warehouse(), stored_schema()
    # An older schema cannot be read without upgrading it.
    if schema and (schema != HEAD or is_calibrated(monitor)):
        return Diagnosis("ok", found)
    return Diagnosis(
        "note", f"{found}. There is no bundle yet: {monitor.command('calibrate', '--data FILE')}"
    )


def _checked_decisions(monitor: Monitor, source: Source) -> Iterator[pa.Table]:
    for rows in read_decisions(monitor, source):
        problems = pc.coalesce(rows["problem"], first_broken_rule(monitor, rows))
        yield pa.table({"source_row": rows["source_row"], "problem": problems})


def _feed(monitor: Monitor, feed: Feed, read: Callable[[Monitor, Source], Iterator[pa.Table]]) -> Diagnosis:
    """Reads the last file by name, or what today's run would read of a table."""
    sources = list_sources(monitor, feed, monitor.today())
    if not sources:
        return Diagnosis("note", "no file matches `path` yet; it is relative to the monitor file")
    source, count, bad, first = sources[-1], 0, 0, ""
    for rows in read(monitor, source):
        faulty = rows.select(["source_row", "problem"]).filter(rows["problem"].is_valid())
        count, bad = count + len(rows), bad + len(faulty)
        if len(faulty) and not first:
            first = f"row {faulty['source_row'][0]}: {faulty['problem'][0]}"
    which = f"{source.name}, the last of {len(sources):,} files," if len(sources) > 1 else source.name
    span = f" since {source.window.first}" if source.window else ""
    if not bad:
        return Diagnosis("ok" if count else "note", f"{which} has {count:,} sound rows{span}")
    state: Literal["note", "failed"] = "failed" if 2 * bad > count else "note"
    return Diagnosis(
        state, f"{which} has {bad:,} of {count:,} rows{span} that cannot be used. The first is {first}"
    )
