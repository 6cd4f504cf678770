"""Checks the audit log's links, and that it holds a head that was kept elsewhere."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from reliax.audit.findings import Report
from reliax.audit.inspection import Row
from reliax.audit.registry import REGISTRIES
from reliax.digests import GENESIS
from reliax.errors import ReliaxError
from reliax.evidence.removals import Removals
from reliax.governance.audit_log import Entry, link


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
class Log:
    """What one pass over the audit log gathers, for the checks that follow."""

    announced: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))  # by action
    removals: Removals = field(default_factory=Removals)
    batches: set[int] = field(default_factory=set)
    voided: set[int] = field(default_factory=set)


def read_log(rows: Iterable[Row], head: Head | None, report: Report) -> Log:
    log = Log()
    for entry in _checked_entries(rows, head, report):
        with report.examining(entry_place(entry)):
            log.removals.apply(entry.sequence, entry.action, entry.figures)
            if entry.action in REGISTRIES:
                log.announced[entry.action].append(REGISTRIES[entry.action].announced(entry))
            elif entry.action == "score":
                log.batches.add(int(entry.subject))
            elif entry.action == "void":
                log.voided.add(int(entry.subject))
    return log


def entry_place(entry: Entry) -> str:
    return f"audit entry {entry.sequence}"


def _checked_entries(rows: Iterable[Row], head: Head | None, report: Report) -> Iterator[Entry]:
    """Yields each entry that has a number, sound or not, so that what it vouches for is still checked."""
    sequence, previous, head_seen = 0, GENESIS, False
    for row in rows:
        entry = Entry(**row)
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
