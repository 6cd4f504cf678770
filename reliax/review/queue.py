"""Reviewers' decisions, and the queue that they answer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from reliax.digests import canonical, digest
from reliax.governance import audit_log
from reliax.governance.events import Event
from reliax.review.tables import current_reviews, reviews
from reliax.warehouse.bulk import insert_table, one_of

_LISTED, _FETCHED = 5_000, 4_096
# What a review keeps of the row that it answers.
_SUBJECT = reviews.c.keys()[3:-2]
_GATED = sa.table(
    "gated", *(sa.column(name, reviews.c[name].type) for name in ("monitor", *_SUBJECT, "answer"))
)


class Reviewed(Event):
    action = "review"

    rows: int
    sha256: str


def gated(connection: sa.Connection, monitor: str, references: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The current gate-mode row of each reference that has one. `answer` is set on an ALLOW."""
    # Without the empty text, a planner would start at the monitor's every batch and not at the ids.
    query = sa.select(*list(_GATED.c)[1:]).where(_GATED.c.monitor + "" == monitor)
    found: dict[str, dict[str, Any]] = {}
    # SQLite takes only a plain list down into a view's index.
    for start in range(0, len(references), _LISTED):
        listed = query.where(_GATED.c.reference.in_(references[start : start + _LISTED]))
        found |= {row["reference"]: row for row in _as_dicts(connection.execute(listed))}
    return found


def state(connection: sa.Connection, monitor: str, references: Sequence[str]) -> dict[str, sa.Row[Any]]:
    """The review that stands for each reference that has one."""
    query = current_reviews.select().where(
        current_reviews.c.monitor == monitor, one_of(connection, current_reviews.c.reference, references)
    )
    return {row.reference: row for row in connection.execute(query)}


def history(connection: sa.Connection, monitor: str, references: Sequence[str]) -> Sequence[sa.Row[Any]]:
    """Every review of these, withdrawn and corrected ones included, oldest first."""
    query = reviews.select().where(
        reviews.c.monitor == monitor, one_of(connection, reviews.c.reference, references)
    )
    return connection.execute(query.order_by(reviews.c.sequence)).all()


def add(
    connection: sa.Connection, monitor: str, decided: Sequence[Mapping[str, Any]], by: str, reason: str | None
) -> None:
    """The connection must come from `writing(monitor)`."""
    rows = [
        {"position": position} | {name: row[name] for name in (*_SUBJECT, "answer", "reviewer")}
        for position, row in enumerate(decided)
    ]
    subject = decided[0]["reference"] if len(rows) == 1 else f"{len(rows)} decisions"
    event = Reviewed(rows=len(rows), sha256=_digest(rows))
    entry = audit_log.append(connection, monitor, event, subject, actor=by, reason=reason)
    table = pa.Table.from_pylist(rows).append_column("monitor", pa.repeat(monitor, len(rows)))
    insert_table(connection, reviews, table, sequence=entry.sequence)


def altered(connection: sa.Connection, monitor: str) -> Iterator[int]:
    """The audit entries whose reviews are not the ones that were recorded, or that recorded none."""
    recorded = {e.sequence: e.event.sha256 for e in audit_log.entries(connection, monitor, Reviewed)}
    stored = connection.scalars(sa.select(reviews.c.sequence).filter_by(monitor=monitor).distinct())
    for sequence in sorted({*recorded, *stored}):
        query = sa.select(*list(reviews.c)[2:]).filter_by(monitor=monitor, sequence=sequence)
        rows = _as_dicts(connection.execute(query.order_by(reviews.c.position)))
        if _digest(rows) != recorded.get(sequence):
            yield sequence


def queue(connection: sa.Connection, monitor: str, limit: int | None = None) -> pa.Table:
    query = sa.select(sa.text("*")).select_from(sa.table("review_queue"))
    query = query.where(sa.column("monitor") == monitor).order_by(sa.column("place")).limit(limit)
    result = connection.execute(query, execution_options={"stream_results": True})
    names = list(result.keys())
    # In pieces, since a row of Python objects is several times the size.
    pieces = [
        pa.table(dict(zip(names, zip(*rows, strict=True), strict=True)))
        for rows in result.partitions(_FETCHED)
    ]
    return pa.concat_tables(pieces, promote_options="permissive") if pieces else pa.table({})


def _as_dicts(result: sa.Result[Any]) -> list[dict[str, Any]]:
    """Several times quicker than each row's own `_asdict`."""
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]


def _digest(rows: Sequence[Mapping[str, Any]]) -> str:
    return digest(canonical(rows))
