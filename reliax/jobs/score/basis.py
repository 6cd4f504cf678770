"""What a batch is measured against. If that changes before the batch is sealed, it is measured again."""

from dataclasses import dataclass
from datetime import date

from reliax.config import Monitor
from reliax.evidence.assessing import Assessor
from reliax.jobs.assessors import load_assessor
from reliax.jobs.conditions import require_bundle
from reliax.warehouse import audit
from reliax.warehouse.database import reading
from reliax.warehouse.standing import load_standing


class Stale(Exception):
    """Another writer changed what the batch was measured against."""


@dataclass(frozen=True)
class Basis:
    sequence: int  # the audit log's last entry
    assessors: dict[str | None, Assessor]  # by model version
    voided: frozenset[int]

    def is_retrospective(self, monitor: Monitor, day: date) -> bool:
        ends = (assessor.bundle.period_end for assessor in self.assessors.values())
        return day <= min(ends).astimezone(monitor.timezone).date()


def load_basis(monitor: Monitor) -> Basis:
    with reading() as connection:
        standing, head = load_standing(connection, monitor.name), audit.head(connection, monitor.name)
        require_bundle(monitor, standing)
        active = standing.serving(by_version=monitor.decisions.model_version is not None)
        assessors = {version: load_assessor(connection, monitor, name) for version, name in active.items()}
    return Basis(head.sequence if head else 0, assessors, frozenset(standing.voided))
