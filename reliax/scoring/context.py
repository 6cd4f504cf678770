"""What a batch is measured against. If that changes before the batch is sealed, it is measured again."""

from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from reliax.config import Monitor
from reliax.evidence.assessing import Assessor
from reliax.governance import audit_log
from reliax.governance.assessors import load_assessor, with_ranker_of
from reliax.governance.conditions import require_bundle
from reliax.governance.state import load_state
from reliax.warehouse.database import reading

if TYPE_CHECKING:
    from reliax.ranker.daily import Ranking


# How often a batch is measured before a run gives up on a context that keeps changing.
ATTEMPTS = 20


class Stale(Exception):
    """Another writer changed what the batch was measured against."""


@dataclass(frozen=True)
class ScoringContext:
    sequence: int  # the audit log's last entry
    assessors: dict[str | None, Assessor]  # by model version
    voided: frozenset[int]
    ranking: "Ranking | None" = None

    @property
    def bundle_ids(self) -> list[str]:
        return [assessor.bundle.id for assessor in self.assessors.values()]

    def serves(self, monitor: Monitor) -> Monitor:
        """The monitor to read the feed with, since a ranker's inputs are not in its file."""
        return with_ranker_of(monitor, self.ranking.bundle) if self.ranking else monitor

    def is_retrospective(self, monitor: Monitor, day: date) -> bool:
        ends = (assessor.bundle.period_end for assessor in self.assessors.values())
        return day <= monitor.day_of(min(ends))


def load_context(monitor: Monitor) -> ScoringContext:
    with reading() as connection:
        state, head = load_state(connection, monitor.name), audit_log.head(connection, monitor.name)
        require_bundle(monitor, state)
        active = state.serving(by_version=monitor.decisions.model_version is not None)
        assessors = {version: load_assessor(connection, monitor, name) for version, name in active.items()}
    voided, ranking = frozenset(state.voided), None
    if monitor.decisions.ranker:
        from reliax.ranker.daily import load_ranking

        ranking = load_ranking(monitor, assessors[None].bundle, voided)
    return ScoringContext(head.sequence if head else 0, assessors, voided, ranking)
