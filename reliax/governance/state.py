"""How a monitor stands. It is read from the audit log, so the chain vouches for it."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

import sqlalchemy as sa

from reliax.governance import audit_log
from reliax.governance.audit_log import Entry

DRIFT_ALARM, OUTCOME_BREACH = "drift_alarm", "outcome_breach"
_ACTIONS = ("propose", "promote", "reject", "lapse", "rollback", "suspend", "clear", "waive", "void")


@dataclass
class MonitorState:
    # For each model version, the bundles that were promoted and not rolled back. The last is active.
    lineage: dict[str | None, list[str]] = field(default_factory=lambda: defaultdict(list))
    # The last `promote` or `rollback` for each model version.
    last_change: dict[str | None, Entry] = field(default_factory=dict)
    # The `propose` of the candidate that waits for a person.
    pending: Entry | None = None
    # For each bundle, the `suspend` entries in force, by cause.
    suspensions: dict[str, dict[str, Entry]] = field(default_factory=lambda: defaultdict(dict))
    waivers: dict[str, Entry] = field(default_factory=dict)
    voided: dict[int, Entry] = field(default_factory=dict)

    @property
    def active(self) -> dict[str | None, str]:
        """The active bundle of each model version, the most recently changed last."""
        versions = sorted(self.last_change, key=lambda version: self.last_change[version].sequence)
        return {version: self.lineage[version][-1] for version in versions if self.lineage[version]}

    def serving(self, by_version: bool) -> dict[str | None, str]:
        """With no column to tell versions apart, the latest bundle serves every decision."""
        return self.active if by_version else {None: list(self.active.values())[-1]}

    def waived_until(self, bundle_id: str) -> date | None:
        waiver = self.waivers.get(bundle_id)
        return date.fromisoformat(waiver.figures["until"]) if waiver else None

    def apply(self, entry: Entry) -> None:
        subject, figures = entry.subject, entry.figures
        match entry.action:
            case "propose":
                self.pending = entry
            case "promote":
                self.lineage[figures["model_version"]].append(subject)
                self.last_change[figures["model_version"]] = entry
            case "rollback":
                lineage = self.lineage[figures["model_version"]]
                del lineage[lineage.index(figures["to"]) + 1 if figures["to"] else 0 :]
                self.last_change[figures["model_version"]] = entry
            case "suspend":
                self.suspensions[subject].setdefault(figures["cause"], entry)
            case "clear":
                for cause in figures["causes"]:
                    del self.suspensions[subject][cause]
            case "waive":
                self.waivers[subject] = entry
            case "void":
                self.voided[int(subject)] = entry
        if (
            entry.action in ("promote", "reject", "lapse")
            and self.pending
            and self.pending.subject == subject
        ):
            self.pending = None


def load_state(connection: sa.Connection, monitor: str, before: int | None = None) -> MonitorState:
    """Now, or as it was just before the audit log's entry number `before`."""
    state = MonitorState()
    for entry in audit_log.entries(connection, monitor, *_ACTIONS):
        if before is None or entry.sequence < before:
            state.apply(entry)
    return state
