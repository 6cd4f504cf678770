"""Reads the rows that a plan takes, and measures them chunk by chunk."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from reliax.config import Monitor
from reliax.errors import FeedError
from reliax.feeds.sources import StillWriting
from reliax.feeds.spool import Spool
from reliax.progress import progress
from reliax.scoring.context import ScoringContext
from reliax.scoring.intake import Delivery
from reliax.scoring.measuring import measure_chunk
from reliax.scoring.parts import Part, Tally
from reliax.scoring.planning import Plan
from reliax.scoring.refusing import Broken
from reliax.scoring.screening import find_not_resent, voided_days

# One chunk's hashing, which holds the interpreter, then overlaps another's distances, which do not.
_CHUNKS_AT_ONCE = 2


def measure_plan(
    monitor: Monitor, context: ScoringContext, plan: Plan, spool: Spool, shard: int = 0, shards: int = 1
) -> Iterator[tuple[int, Tally, Part]]:
    """Every `shards`-th chunk from number `shard`, in order, with its number."""
    monitor = context.serves(monitor)
    spool.read_as(monitor)
    _read(plan, spool)
    wanted = [(plan.survey.sources[delivery.source_file], delivery.day) for delivery in plan.taking]
    if context.ranking:
        # A few late accounts may all lack a feature that the rest of their day had.
        days = {d.day for d in plan.taking if d.day and d.row_count >= plan.taken_before[d.day]}
        if lost := context.ranking.lost_features(spool.in_order(wanted), days):
            raise Broken({d: f"{d.source_file}: {lost[d.day]}" for d in plan.taking if d.day in lost})
    voided = voided_days(monitor.name, context.voided, {delivery.day for delivery in plan.taking})
    not_resent = find_not_resent(monitor.name, spool.in_order(wanted), voided) if voided else set()
    running: deque[tuple[int, Future[tuple[Tally, Part]]]] = deque()
    with ThreadPoolExecutor(_CHUNKS_AT_ONCE) as threads:
        for number, chunk in islice(enumerate(spool.in_order(wanted)), shard, None, shards):
            if number == shard:
                # The first goes alone, so that no two threads import the same library at once.
                yield number, *measure_chunk(monitor, context, chunk, not_resent)
                continue
            running.append((number, threads.submit(measure_chunk, monitor, context, chunk, not_resent)))
            if len(running) > _CHUNKS_AT_ONCE:
                oldest, measured = running.popleft()
                yield oldest, *measured.result()
        yield from ((number, *measured.result()) for number, measured in running)


def _read(plan: Plan, spool: Spool) -> None:
    faults: dict[Delivery, str] = {}
    for name in sorted({delivery.source_file for delivery in plan.taking}):
        try:
            with progress("Reading"):
                spool.add(plan.survey.sources[name])
        except StillWriting:
            raise
        except FeedError as error:
            faults |= {delivery: str(error) for delivery in plan.taking if delivery.source_file == name}
    if faults:
        raise Broken(faults)
