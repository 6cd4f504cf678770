"""Checks the audit log's links and head, and the policies, bundles and claims that its entries announce."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import sqlalchemy as sa

from reliax.audit.findings import Verification
from reliax.audit.inspection import Row
from reliax.digests import GENESIS, canonical, digest
from reliax.errors import ReliaxError
from reliax.governance.audit_log import Entry, link
from reliax.governance.events import Claim, Erase, Fit, PolicyStored, Retention, Score, Void
from reliax.governance.tables import bundles, claims, policies


@dataclass
class Removals:
    """Which inputs the audit log says were removed, by request or by age."""

    # Positions, by batch.
    records: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    quarantined: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    calibration: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # by bundle
    expired_bundles: set[str] = field(default_factory=set)  # those whose calibration rows are all gone
    # Each `retention` entry's number and last day.
    _retentions: list[tuple[int, date]] = field(default_factory=list)

    def apply(self, entry: Entry) -> None:
        if isinstance(event := entry.event, Erase):
            for batch, position in event.records:
                self.records[batch].add(position)
            for batch, position in event.quarantined:
                self.quarantined[batch].add(position)
            for bundle_id, position in event.calibration:
                self.calibration[bundle_id].add(position)
        elif isinstance(event, Retention):
            self.expired_bundles.update(event.bundles)
            # One that reaches no further than this one says nothing more.
            while self._retentions and self._retentions[-1][1] <= event.through:
                self._retentions.pop()
            self._retentions.append((entry.sequence, event.through))

    def expired_through(self, sealed_at: int) -> date:
        """The last day that retention has removed from the batch whose `score` entry has this number."""
        return next((through for sequence, through in self._retentions if sequence > sealed_at), date.min)


@dataclass(frozen=True)
class AnnouncedTable:
    noun: str
    table: sa.Table
    subject: str  # the column that its entry's subject gives
    content: str  # the column that its entry's `sha256` is of

    def place(self, row: Mapping[str, Any]) -> str:
        return f"{self.noun} " + " under policy ".join(
            str(row[name]) for name in self.table.primary_key.c.keys()[1:]
        )

    def announced(self, entry: Entry) -> Row:
        stamped = {"monitor": entry.monitor, self.subject: entry.subject, "created_at": entry.recorded_at}
        return dict(entry.event) | stamped


# By the action that announces a row.
ANNOUNCED_TABLES = {
    PolicyStored.action: AnnouncedTable("policy", policies, "policy_id", "settings"),
    Fit.action: AnnouncedTable("bundle", bundles, "bundle_id", "content"),
    Claim.action: AnnouncedTable("claims of bundle", claims, "bundle_id", "content"),
}


def check_announced(
    kind: AnnouncedTable,
    announced: list[Row],
    rows: Iterable[Row],
    report: Verification,
    with_content: bool = True,
) -> None:
    unseen = {kind.place(row): row for row in announced}
    for row in rows:
        place = kind.place(row)
        if (expected := unseen.pop(place, None)) is None:
            report.add(place, "is not on the audit log")
            continue
        report.checked[kind.table.name] += 1
        altered = differences({name: row[name] for name in row if name != kind.content}, expected)
        if with_content:
            content = row.get(kind.content)
            if not isinstance(content, str | bytes) or digest(content) != expected["sha256"]:
                altered.append(kind.content)
        if altered:
            report.add(place, f"differs from the audit log in {', '.join(altered)}")
    for place in unseen:
        report.add(place, "is on the audit log, but is missing")


def differences(row: Mapping[str, Any], logged: Mapping[str, Any]) -> list[str]:
    """The row's columns whose values are not those of its entry."""
    return [name for name in row if _as_logged(row[name]) != _as_logged(logged.get(name))]


def _as_logged(value: object) -> object:
    try:
        return json.loads(canonical(value))
    except ValueError:
        # A NaN inside JSON, which then equals nothing.
        return object()


@dataclass(frozen=True)
class Head:
    sequence: int
    hash: str

    @classmethod
    def parse(cls, text: str) -> "Head":
        if not (match := re.fullmatch(r"([1-9][0-9]{0,17}):([0-9a-f]{64})", text.strip().lower())):
            raise ReliaxError(
                "--head must be SEQUENCE:HASH, as the weekly digest gives it: "
                "an entry's number, a colon and 64 hex digits"
            )
        return cls(int(match[1]), match[2])


@dataclass
class LogSummary:
    """What one pass over the audit log gathers, for the checks that follow."""

    announced: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))  # by action
    removals: Removals = field(default_factory=Removals)
    batches: set[int] = field(default_factory=set)
    voided: set[int] = field(default_factory=set)
    alerts: int = 0  # how many the monitor had when it last scored


def read_log(rows: Iterable[Row], head: Head | None, report: Verification) -> LogSummary:
    log = LogSummary()
    for entry in _checked_entries(rows, head, report):
        with report.examining(entry_place(entry)):
            if entry.action in ANNOUNCED_TABLES:
                log.announced[entry.action].append(ANNOUNCED_TABLES[entry.action].announced(entry))
            elif entry.action == Score.action:
                log.batches.add(int(entry.subject))
                log.alerts = entry.event.alerts or log.alerts
            elif entry.action == Void.action:
                log.voided.add(int(entry.subject))
            log.removals.apply(entry)
    return log


def entry_place(entry: Entry) -> str:
    return f"audit entry {entry.sequence}"


def _checked_entries(rows: Iterable[Row], head: Head | None, report: Verification) -> Iterator[Entry]:
    """Yields each entry that has a number, sound or not, so that what it vouches for is still checked."""
    sequence, previous, head_seen = 0, GENESIS, False
    for row in rows:
        entry: Entry = Entry(**row)
        report.checked["audit entries"] += 1
        if not isinstance(entry.sequence, int) or entry.sequence <= sequence:
            report.add(f"an audit entry after number {sequence}", "was inserted or renumbered")
            continue
        if entry.sequence > sequence + 1:
            last = f" to {entry.sequence - 1}" if entry.sequence > sequence + 2 else ""
            report.add(f"audit entry {sequence + 1}{last}", "is missing")
        elif entry.monitor != report.monitor or link(previous, row) != entry.hash:
            report.add(entry_place(entry), "does not match its hash: it, or the entry before, was altered")
        if head and head.sequence == entry.sequence:
            head_seen = True
            if head.hash != entry.hash:
                report.add(entry_place(entry), "is not the given head: the chain up to here was rewritten")
        sequence, previous = entry.sequence, entry.hash
        report.head = f"{sequence}:{previous}"
        yield entry

    if head is None:
        report.notes.append("No --head was given, so a cut-off tail or a rewritten chain would not show.")
    elif not head_seen:
        report.add(
            f"audit entry {head.sequence}", f"is the given head, but is gone: the log ends at {sequence}"
        )
    elif head.sequence < sequence:
        report.notes.append(f"The given head vouches for entries 1 to {head.sequence}, of {sequence}.")
