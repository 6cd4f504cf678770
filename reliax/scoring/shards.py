"""A large day, measured by several workers that share only the warehouse and the feed.

Each reads the day and stages its share of the chunks. The day's run then seals what they left, or,
if a part is missing or anything has changed, measures the day itself. The evidence is the same.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise

from reliax import archive
from reliax.config import Monitor
from reliax.digests import canonical, digest
from reliax.feeds.sources import StillWriting
from reliax.feeds.spool import Spool
from reliax.scoring import staging
from reliax.scoring.context import ScoringContext, Stale, load_context
from reliax.scoring.gathering import measure_plan
from reliax.scoring.parts import Part, Tally
from reliax.scoring.planning import Plan, plan_day
from reliax.scoring.refusing import Broken
from reliax.scratch import Scratch
from reliax.warehouse.database import reading, writing


@dataclass(frozen=True)
class SharedStage:
    monitor: str
    plan: str
    context: ScoringContext  # as of when the first worker began
    tallies: list[Tally]

    def parts(self) -> Iterator[Part]:
        for part in range(len(self.tallies)):
            with reading() as connection:
                content = staging.content(connection, self.monitor, self.plan, part)
            if content is None:
                raise Stale
            yield archive.load(Part, content)


def count_shards(monitor: Monitor, day: date, rows_per_shard: int, at_most: int) -> int:
    """0 for a day that one process should measure."""
    shards = min(-(-plan_day(monitor, load_context(monitor), day).rows // rows_per_shard), at_most)
    return shards if shards > 1 else 0


def stage_shard(monitor: Monitor, day: date, shard: int, shards: int) -> int:
    """Returns the parts staged. A faulty file is left for the day's run to report."""
    context, staged = load_context(monitor), 0
    plan = plan_day(monitor, context, day)
    key = _key(monitor, context, plan)
    with Scratch() as scratch, suppress(Broken, StillWriting):
        for number, tally, part in measure_plan(
            monitor, context, plan, Spool(monitor, scratch), shard, shards
        ):
            packed = {"tally": archive.dump(tally), "content": archive.dump(part)}
            if part.measured:
                ids = part.measured.records["decision_id"]
                packed |= {"first_id": ids[0].as_py(), "last_id": ids[-1].as_py()}
            with writing(monitor.name) as connection:
                staging.put(
                    connection, monitor.name, key, number, run_date=day, sequence=context.sequence, **packed
                )
            staged += 1
    return staged


def find_staged(monitor: Monitor, context: ScoringContext, plan: Plan) -> SharedStage | None:
    """The workers' parts, if together they hold every row of the plan."""
    key = _key(monitor, context, plan)
    with reading() as connection:
        parts = staging.outline(connection, monitor.name, key)
    tallies = [archive.load(Tally, part.tally) for part in parts]
    rows = sum(count.rows for tally in tallies for count in tally.rows)
    # A table can change between two workers' reads, and they would then cut it differently.
    overlap = any(a.last_id >= b.first_id for a, b in pairwise(part for part in parts if part.first_id))
    if not parts or overlap or rows != plan.rows or parts[-1].part != len(parts) - 1:
        return None
    return SharedStage(
        monitor.name, key, replace(context, sequence=min(part.sequence for part in parts)), tallies
    )


def _key(monitor: Monitor, context: ScoringContext, plan: Plan) -> str:
    rows = [
        (d.source_file, plan.survey.sources[d.source_file].version, d.delivery_id, d.day, d.row_count)
        for d in plan.taking
    ]
    return digest(canonical([monitor.model_dump_json(), context.bundle_ids, sorted(context.voided), rows]))
