"""Records what reviewers decided: all of a request, or none of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.errors import FeedError, ReliaxError
from reliax.warehouse import reviews
from reliax.warehouse.database import writing

_ANSWERS = {"approve": "approve", "approved": "approve", "decline": "decline", "declined": "decline"}


@dataclass(frozen=True)
class Review:
    reference: str  # a decision's id, or the queue's `reference` for a row with none
    answer: str
    reviewer: str
    revision: int | None = None  # the one that the reviewer saw
    origin: str = ""  # the file and row, where it came from one

    def refused(self, why: str) -> ReliaxError:
        return ReliaxError(f"{self.origin}{self.reference!r} {why}. Nothing was recorded")


@dataclass(frozen=True)
class Recorded:
    new: int
    already_recorded: int


def read_reviews(path: Path, by: str) -> list[Review]:
    """A row with a blank `answer` is not decided yet, so a part-filled copy of the queue can be sent."""
    from reliax.feeds.tables import column_names, read_table

    names = {name.strip().lower() for name in column_names(path, ["answer"])}
    ids = [name for name in ("reference", "decision_id") if name in names][:1] or ["decision_id"]
    optional = [name for name in ("reviewer", "revision") if name in names]
    found = []
    for row in read_table(path, (), ["answer", *optional], ids=ids).to_pylist():
        if row["answer"] is None:
            continue
        reference, revision = row[ids[0]], row.get("revision")
        if reference is None:
            raise FeedError(f"{path}: a row has an answer and no {ids[0]!r}")
        if revision is not None and not revision.isdecimal():
            raise FeedError(f"{path}: the 'revision' of {reference!r} is not a whole number")
        # The written queue guards an id that a spreadsheet would take for a formula.
        reference = re.sub(r"^'(?=[=+\-@])", "", reference)
        reviewer = row.get("reviewer") or by
        found.append(Review(reference, row["answer"], reviewer, revision and int(revision), f"{path}: "))
    return found


def record_reviews(
    monitor: Monitor, asked: Sequence[Review], by: str, reason: str | None = None, correct: bool = False
) -> Recorded:
    """With `correct`, a review may replace an answer that was already released."""
    if correct and not reason:
        raise ReliaxError("--correct needs a --reason")
    answers = _answers(asked)
    references = list(answers)
    with writing(monitor.name) as connection:
        rows = reviews.gated(connection, monitor.name, references)
        standing = reviews.standing(connection, monitor.name, references)
        earlier = reviews.history(connection, monitor.name, references)
        withdrawn = {review.reference for review in earlier} - standing.keys()
        new = []
        for reference, review in {review.reference: review for review in asked}.items():
            row = rows.get(reference)
            if row is None:
                raise review.refused(f"is not a current gate-mode decision of {monitor.name}")
            if review.revision not in (None, row["revision"]):
                raise review.refused(f"is no longer at revision {review.revision}, so it needs a new review")
            # Otherwise an old file, sent again, would decide a resend that nobody has seen.
            if review.origin and reference in withdrawn and review.revision != row["revision"]:
                raise review.refused("was resent since its last review, so the file must give its `revision`")
            if _is_new(review, answers[reference], row, standing.get(reference), correct):
                new.append(row | {"answer": answers[reference], "reviewer": review.reviewer})
        if new:
            reviews.add(connection, monitor.name, sorted(new, key=lambda row: row["reference"]), by, reason)
    return Recorded(len(new), len(answers) - len(new))


def _answers(asked: Sequence[Review]) -> dict[str, str]:
    answers: dict[str, str] = {}
    for review in asked:
        answer = _ANSWERS.get(review.answer.strip().lower())
        if answer is None:
            raise review.refused("needs the answer `approve` or `decline`")
        if answers.setdefault(review.reference, answer) != answer:
            raise review.refused("is both approved and declined")
    return answers


def _is_new(
    review: Review, answer: str, row: dict[str, Any], standing: sa.Row[Any] | None, correct: bool
) -> bool:
    released = standing.answer if standing else row["answer"]
    if released is None:
        return True
    if released != answer and not correct:
        how = f"by {standing.reviewer}" if standing else "as an ALLOW"
        raise review.refused(f"was already released {how}, with `{released}`; to change that, add --correct")
    return released != answer
