"""What a batch is measured against. If that changes before the batch is sealed, it is measured again."""

from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from reliax.config import Monitor
from reliax.evidence.assessing import Assessor
from reliax.jobs.assessors import load_assessor, with_ranker_of
from reliax.jobs.conditions import require_bundle
from reliax.warehouse import audit
from reliax.warehouse.database import reading
from reliax.warehouse.standing import load_standing

if TYPE_CHECKING:
    from reliax.jobs.score.ranking import Ranking


# How often a batch is measured before a run gives up on a basis that keeps changing.
ATTEMPTS = 20


class Stale(Exception):
    """Another writer changed what the batch was measured against."""


@dataclass(frozen=True)
class Basis:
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


def load_basis(monitor: Monitor) -> Basis:
    with reading() as connection:
        standing, head = load_standing(connection, monitor.name), audit.head(connection, monitor.name)
        require_bundle(monitor, standing)
        active = standing.serving(by_version=monitor.decisions.model_version is not None)
        assessors = {version: load_assessor(connection, monitor, name) for version, name in active.items()}
    voided, ranking = frozenset(standing.voided), None
    if monitor.decisions.ranker:
        from reliax.jobs.score.ranking import load_ranking

        ranking = load_ranking(monitor, assessors[None].bundle, voided)
    return Basis(head.sequence if head else 0, assessors, voided, ranking)
