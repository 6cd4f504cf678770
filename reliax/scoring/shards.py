"""A large day, measured by several workers that share only the warehouse and the feed.

Each reads the day and stages its share of the chunks. The day's run then commits what they left, or,
if a chunk is missing or anything has changed, measures the day itself. The evidence is the same.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import count, islice, pairwise

import sqlalchemy as sa

from reliax import archive
from reliax.config import Monitor
from reliax.digests import canonical, digest
from reliax.feeds.sources import StillWriting
from reliax.scoring.context import ContextChanged, ScoringContext, load_context
from reliax.scoring.intake import BatchPlan, DayRefused, DecisionFeed, apply_suite
from reliax.scoring.measuring import ChunkSummary, MeasuredBatch, MeasuredChunk, measure_chunks
from reliax.scoring.tables import staged_parts
from reliax.scratch import Scratch
from reliax.warehouse.database import reading, writing

_ABANDONED_AFTER = timedelta(days=1)


def count_shards(monitor: Monitor, day: date, rows_per_shard: int, at_most: int) -> int:
    """0 for a day that one process should measure."""
    with Scratch() as scratch:
        rows = DecisionFeed(monitor, scratch).plan(load_context(monitor), day).rows
    shards = min(-(-rows // rows_per_shard), at_most)
    return shards if shards > 1 else 0


def stage_shard(monitor: Monitor, day: date, shard: int, shards: int) -> int:
    """Returns how many chunks it staged. A faulty file is left for the day's run to report."""
    context, staged = load_context(monitor), 0
    with Scratch() as scratch, suppress(DayRefused, StillWriting):
        plan = apply_suite(context.monitor, DecisionFeed(monitor, scratch).plan(context, day))
        measured = measure_chunks(context, islice(plan.read(), shard, None, shards))
        for number, (summary, chunk) in zip(count(shard, shards), measured):
            key = {"monitor": monitor.name, "plan": _key(context, plan), "part": number}
            row = {"run_date": day, "sequence": context.sequence, "staged_at": datetime.now(UTC)}
            row |= {"tally": archive.dump(summary), "content": archive.dump(chunk)}
            if chunk.new:
                ids = chunk.new.records["decision_id"]
                row |= {"first_id": ids[0].as_py(), "last_id": ids[-1].as_py()}
            with writing(monitor.name) as connection:
                connection.execute(staged_parts.delete().filter_by(**key))
                connection.execute(staged_parts.insert(), key | row)
            staged += 1
    return staged


def find_staged(context: ScoringContext, plan: BatchPlan) -> MeasuredBatch | None:
    """The workers' chunks, if together they hold every row of the plan."""
    if plan.listing is None or not plan.taking:
        return None
    key = {"monitor": context.monitor.name, "plan": _key(context, plan)}
    outline = sa.select(*staged_parts.c["part", "sequence", "first_id", "last_id", "tally"]).filter_by(**key)
    with reading() as connection:
        parts = connection.execute(outline.order_by(staged_parts.c.part)).all()
    # A table can change between two workers' reads, and they would then cut it differently.
    overlap = any(a.last_id >= b.first_id for a, b in pairwise(part for part in parts if part.first_id))
    if not parts or overlap or parts[-1].part != len(parts) - 1:
        return None

    def chunks() -> Iterator[MeasuredChunk]:
        for part in parts:
            with reading() as connection:
                content = connection.scalar(
                    sa.select(staged_parts.c.content).filter_by(**key, part=part.part)
                )
            if content is None:
                raise ContextChanged
            yield archive.load(MeasuredChunk, content)

    summaries = [archive.load(ChunkSummary, part.tally) for part in parts]
    measured = MeasuredBatch(min(part.sequence for part in parts), summaries, chunks, by_workers=True)
    return measured if sum(each.rows for each in measured.rows) == plan.rows else None


def clear(connection: sa.Connection, monitor: str, day: date | None = None) -> None:
    """That day's chunks and any that were abandoned, or else all. They hold applicants' inputs."""
    ours = staged_parts.delete().filter_by(monitor=monitor)
    abandoned = staged_parts.c.staged_at < datetime.now(UTC) - _ABANDONED_AFTER
    connection.execute(ours.where((staged_parts.c.run_date == day) | abandoned) if day else ours)


def _key(context: ScoringContext, plan: BatchPlan) -> str:
    assert plan.listing
    rows = [
        (d.source_file, plan.listing.sources[d.source_file].version, d.delivery_id, d.day, d.row_count)
        for d in plan.taking
    ]
    settings = context.monitor.model_dump_json(), context.bundle_ids, sorted(context.voids.batches)
    return digest(canonical([settings, rows]))
