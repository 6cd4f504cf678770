"""Hands the queue to reviewers, and records what they decided: all of a request, or none of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.errors import FeedError, ReliaxError, writing_to
from reliax.review import queue
from reliax.spreadsheet import original_text, write_csv
from reliax.warehouse.database import writing

_ANSWERS = {"approve": "approve", "approved": "approve", "decline": "decline", "declined": "decline"}


@dataclass(frozen=True)
class Review:
    reference: str  # a decision's id, or the queue's `reference` for a row with none
    answer: str
    reviewer: str
    revision: int | None = None  # the one that the reviewer saw
    batch: str | None = None  # likewise, as the file gives it; a quarantined row has no revision
    file: Path | None = None

    def refused(self, why: str) -> ReliaxError:
        origin = f"{self.file}: " if self.file else ""
        return ReliaxError(f"{origin}{self.reference!r} {why}. Nothing was recorded")


@dataclass(frozen=True)
class Recorded:
    new: int
    already_recorded: int


def write_queue(waiting: pa.Table, path: Path) -> None:
    """With the blank columns that `read_reviews` reads back."""
    blank = pa.nulls(len(waiting))
    with writing_to(path):
        # Reviewers type their answers into this file, so it is never overwritten.
        path.touch(mode=0o600, exist_ok=False)
        write_csv(waiting.append_column("answer", blank).append_column("reviewer", blank), path)


def read_reviews(path: Path, by: str) -> list[Review]:
    """A row with a blank `answer` is not decided yet, so a part-filled copy of the queue can be sent."""
    from reliax.feeds.named_columns import column_names, read_table

    names = {name.strip().lower() for name in column_names(path, ["answer"])}
    id_column = "reference" if "reference" in names else "decision_id"
    optional = [name for name in ("reviewer", "revision", "batch") if name in names]
    rows = read_table(path, (), ["answer", *optional], ids=[id_column])
    rows = rows.filter(rows["answer"].is_valid())
    if rows[id_column].null_count:
        raise FeedError(f"{path}: a row has an answer and no {id_column!r}")
    found = []
    for reference, row in zip(original_text(rows[id_column]).to_pylist(), rows.to_pylist(), strict=True):
        revision, reviewer = row.get("revision"), row.get("reviewer") or by
        if revision and not revision.isdecimal():
            raise FeedError(f"{path}: the 'revision' of {reference!r} is not a whole number")
        found.append(
            Review(reference, row["answer"], reviewer, revision and int(revision), row.get("batch"), path)
        )
    return found


def record_reviews(
    monitor: Monitor, asked: Sequence[Review], by: str, reason: str | None = None, correct: bool = False
) -> Recorded:
    """With `correct`, a review may replace an answer that was already released."""
    if correct and not reason:
        raise ReliaxError("--correct needs a --reason")
    answers = _answers(asked)
    references = list(answers)
    with writing(monitor.name, create=False) as connection:
        rows = queue.gated(connection, monitor.name, references)
        state = queue.state(connection, monitor.name, references)
        earlier = queue.history(connection, monitor.name, references)
        withdrawn = {review.reference for review in earlier} - state.keys()
        new = []
        for reference, review in {review.reference: review for review in asked}.items():
            row = rows.get(reference)
            if row is None:
                raise review.refused(f"is not a current gate-mode decision of {monitor.name}")
            if review.revision not in (None, row["revision"]):
                raise review.refused(f"is no longer at revision {review.revision}, so it needs a new review")
            # Otherwise an old file, sent again, would decide a resend that nobody has seen.
            saw_it = review.revision is not None or review.batch == str(row["batch"])
            if review.file and reference in withdrawn and not saw_it:
                current = "`revision`" if row["revision"] else "`batch`"
                raise review.refused(
                    f"was resent since its last review, so the file must give its new {current}"
                )
            if _is_new(review, answers[reference], row, state.get(reference), correct):
                new.append(row | {"answer": answers[reference], "reviewer": review.reviewer})
        if new:
            queue.add(connection, monitor.name, sorted(new, key=lambda row: row["reference"]), by, reason)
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
    review: Review, answer: str, row: dict[str, Any], state: sa.Row[Any] | None, correct: bool
) -> bool:
    released = state.answer if state else row["answer"]
    if released is None:
        return True
    if released != answer and not correct:
        how = f"by {state.reviewer}" if state else "as an ALLOW"
        raise review.refused(f"was already released {how}, with `{released}`; to change that, add --correct")
    return released != answer
