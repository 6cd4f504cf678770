"""What a batch is measured against. If that changes before the batch is committed, it is measured again."""

from dataclasses import dataclass
from datetime import date

from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.evidence.assessing import Assessor
from reliax.governance import audit_log
from reliax.governance.assessors import load_assessor
from reliax.governance.conditions import require_bundle
from reliax.governance.state import load_state
from reliax.scores import source_of
from reliax.scores.source import ScoreSource
from reliax.scoring.latest import impossible_period
from reliax.scoring.screening import Voids, load_voids
from reliax.warehouse.database import reading, upgrade

# How often a batch is measured before a run gives up on a context that keeps changing.
ATTEMPTS = 20


class ContextChanged(Exception):
    """Another writer changed what the batch was measured against."""


@dataclass(frozen=True)
class ScoringContext:
    sequence: int  # the audit log's last entry
    assessors: dict[str | None, Assessor]  # by model version
    source: ScoreSource
    voids: Voids

    @property
    def monitor(self) -> Monitor:
        """With any fields that the source of scores reads besides those in the monitor file."""
        return self.source.monitor

    @property
    def bundle_ids(self) -> list[str]:
        return [assessor.bundle.id for assessor in self.assessors.values()]

    def is_retrospective(self, day: date) -> bool:
        ends = (assessor.bundle.period_end for assessor in self.assessors.values())
        return day <= self.monitor.day_of(min(ends))


def load_context(monitor: Monitor) -> ScoringContext:
    upgrade()
    with reading() as connection:
        head, state = audit_log.head(connection, monitor.name), load_state(connection, monitor.name)
        require_bundle(monitor, state)
        active = state.serving(by_version=monitor.decisions.model_version is not None)
        assessors = {version: load_assessor(connection, monitor, name) for version, name in active.items()}
        voids = load_voids(connection, monitor.name, state)
    bundles = {version: assessor.bundle for version, assessor in assessors.items()}
    for bundle in bundles.values():
        if fault := impossible_period(monitor, bundle.id, monitor.day_of(bundle.period_end)):
            raise ReliaxError(fault)
    source = source_of(monitor)
    source.serve(bundles, voids.batches)
    return ScoringContext(head.sequence if head else 0, assessors, source, voids)
