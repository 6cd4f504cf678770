"""A week's findings, as the weekly check stores them and the digest tells them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from reliax.methods.psi import MODERATE

MOVED = ("moderate", "major")


def week_start(last_day: date, weeks: int = 1) -> date:
    """The first day of that many weeks which end with `last_day`."""
    return last_day - timedelta(7 * weeks - 1)


@dataclass(frozen=True)
class FieldCheck:
    """A row of `psi_checks`, and what is said of it."""

    bundle_id: str
    model_version: str | None
    is_score: bool
    field: str
    first_date: date
    decisions: int
    psi: float | None
    noise_limit: float | None
    status: str
    missing_share: float
    reference_missing_share: float
    unseen: int
    bins: dict[str, Any]
    points: float | None
    label: str  # its name, with the bundle's where the week had several
    movement: str
    missing_changed: bool
    broken: bool  # it moved as a faulty feed does, not as applicants do

    @property
    def moved(self) -> bool:
        return self.status in MOVED

    @property
    def finding_line(self) -> float:
        """The PSI from which it counts as moved."""
        return max(MODERATE, self.noise_limit or 0)


@dataclass(frozen=True)
class WeekFigures:
    """A row of `weekly_checks`."""

    state: str  # `checked`, `pooled`, `too_few` or `no_data`
    decisions: int
    days_with_data: int
    usual_decisions: float | None
    quarantined: int
    review_share: float | None
    block_share: float | None
    usual_person_share: float | None
    drift: str | None
    estimated_default_rate: float | None = None
    estimated_default_rate_low: float | None = None
    estimated_default_rate_high: float | None = None
    estimated_coverage: float | None = None


@dataclass(frozen=True)
class Week:
    first_day: date
    last_day: date
    figures: WeekFigures
    fields: list[FieldCheck]  # highest PSI first
    routes: Mapping[date, Counter[str]]  # for each of the seven days
    quarantine: Mapping[str, int]  # rows by reason
    alarm_in_force: bool

    @property
    def moved(self) -> list[FieldCheck]:
        return [field for field in self.fields if field.moved]

    @property
    def moved_names(self) -> list[str]:
        """Each once, though it may have moved against two bundles."""
        return list(dict.fromkeys(field.field for field in self.moved))
