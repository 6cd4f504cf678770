"""How often reviewers differ from the model and the lender. This loads no numerical library."""

from dataclasses import dataclass
from datetime import date

import sqlalchemy as sa

from reliax.review.tables import current_reviews


@dataclass(frozen=True)
class Overrides:
    """Standing reviews, and how many differ from the model's answer and from the lender's own decision."""

    group: str
    reviewed: int
    approved: int
    with_model: int  # those that had a model's answer to differ from
    against_model: int
    with_lender: int
    against_lender: int

    @property
    def model_rate(self) -> float | None:
        return self.against_model / self.with_model if self.with_model else None

    @property
    def lender_rate(self) -> float | None:
        return self.against_lender / self.with_lender if self.with_lender else None


def count_overrides(
    connection: sa.Connection,
    monitor: str,
    by: str = "route",
    first: date | None = None,
    last: date | None = None,
) -> list[Overrides]:
    """By `route`, `reason` or `reviewer`, for the decisions of those business days."""
    review = current_reviews.c
    query = sa.select(
        review[by],
        sa.func.count(),
        sa.func.count().filter(review.answer == "approve"),
        sa.func.count(review.model_answer),
        sa.func.count().filter(review.answer != review.model_answer),
        sa.func.count(review.lender_decision),
        sa.func.count().filter(review.answer != review.lender_decision),
    ).where(review.monitor == monitor)
    if first:
        query = query.where(review.decision_date >= first)
    if last:
        query = query.where(review.decision_date <= last)
    found = [Overrides(*row) for row in connection.execute(query.group_by(review[by]))]
    return sorted(found, key=lambda counts: (-counts.reviewed, counts.group))
