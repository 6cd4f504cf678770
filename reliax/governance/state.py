"""A monitor's state. It is read from the audit log, so the chain vouches for it."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

import sqlalchemy as sa

from reliax.governance import audit_log
from reliax.governance.audit_log import Entry
from reliax.governance.events import Clear, Lapse, Promote, Propose, Reject, Rollback, Suspend, Void, Waive

DRIFT_ALARM, OUTCOME_BREACH, MODEL_FAILURE = "drift_alarm", "outcome_breach", "model_failure"
# The mildest cause: it ends the guarantee, routes nothing to BLOCK, and lifts by itself.
COVERAGE_LOSS = "coverage_loss"
STATE_CHANGES = (Propose, Promote, Reject, Lapse, Rollback, Suspend, Clear, Waive, Void)


@dataclass
class MonitorState:
    # For each model version, the bundles that were promoted and not rolled back. The last is active.
    lineage: dict[str | None, list[str]] = field(default_factory=lambda: defaultdict(list))
    # The last `promote` or `rollback` for each model version.
    last_change: dict[str | None, Entry[Promote | Rollback]] = field(default_factory=dict)
    # The `propose` of the candidate that waits for a person.
    pending: Entry[Propose] | None = None
    # For each bundle, the `suspend` entries in force, by cause.
    suspensions: dict[str, dict[str, Entry[Suspend]]] = field(default_factory=lambda: defaultdict(dict))
    # For each bundle that was ever promoted, the first that was fitted on the same model's scores.
    first_bundle_of_model: dict[str, str] = field(default_factory=dict)
    provisional: set[str] = field(default_factory=set)
    waivers: dict[str, Entry[Waive]] = field(default_factory=dict)
    voided: dict[int, Entry[Void]] = field(default_factory=dict)

    @property
    def active(self) -> dict[str | None, str]:
        """The active bundle of each model version, the most recently changed last."""
        versions = sorted(self.last_change, key=lambda version: self.last_change[version].sequence)
        return {version: self.lineage[version][-1] for version in versions if self.lineage[version]}

    def serving(self, by_version: bool) -> dict[str | None, str]:
        """With no column to tell versions apart, the latest bundle serves every decision."""
        return self.active if by_version else {None: list(self.active.values())[-1]}

    def scopes(self, bundle_id: str) -> dict[str, tuple[str, ...]]:
        """The segments that each cause in force suspends. No segment at all is the whole book."""
        return {cause: entry.event.segments for cause, entry in self.suspensions[bundle_id].items()}

    def waived_until(self, bundle_id: str) -> date | None:
        waiver = self.waivers.get(bundle_id)
        return waiver.event.until if waiver else None

    def apply(self, entry: Entry) -> None:
        subject = entry.subject
        match entry.event:
            case Propose():
                self.pending = entry
                if entry.event.provisional:
                    self.provisional.add(subject)
            case Promote(model_version=version, replaces=replaces):
                same_model = replaces and self.pending and self.pending.event.same_model
                first = self.first_bundle_of_model.get(replaces or "") if same_model else None
                self.first_bundle_of_model[subject] = first or subject
                self.lineage[version].append(subject)
                self.last_change[version] = entry
            case Rollback(model_version=version, to=target):
                lineage = self.lineage[version]
                del lineage[lineage.index(target) + 1 if target else 0 :]
                self.last_change[version] = entry
            case Suspend(cause=cause):
                # An alarm in some segments may widen. One in the whole book stands as it began.
                earlier = self.suspensions[subject].get(cause)
                if earlier is None or earlier.event.segments or cause == COVERAGE_LOSS:
                    self.suspensions[subject][cause] = entry
            case Clear(causes=causes):
                for cause in causes:
                    del self.suspensions[subject][cause]
            case Waive():
                self.waivers[subject] = entry
            case Void():
                self.voided[int(subject)] = entry
        decided = isinstance(entry.event, Promote | Reject | Lapse)
        if decided and self.pending and self.pending.subject == subject:
            self.pending = None


def load_state(connection: sa.Connection, monitor: str, before: int | None = None) -> MonitorState:
    """Now, or as it was just before the audit log's entry number `before`."""
    state = MonitorState()
    for entry in audit_log.entries(connection, monitor, *STATE_CHANGES):
        if before is None or entry.sequence < before:
            state.apply(entry)
    return state
