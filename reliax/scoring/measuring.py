"""Validates and measures a batch, chunk by chunk. This writes nothing, so it can run anywhere."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax import archive
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.evidence import hashing
from reliax.evidence.assessing import MEASURES, Assessor, distinct_findings, unassessed
from reliax.evidence.inputs import pack_inputs
from reliax.feeds.decisions import raw_values
from reliax.feeds.rules import Expected, validate
from reliax.methods.input_check import Inputs
from reliax.progress import progress
from reliax.scoring.context import ScoringContext
from reliax.scoring.screening import NewRows, Screened, VoidDay, screen
from reliax.scratch import Scratch
from reliax.threads import map_ahead

# One chunk's hashing, which holds the interpreter, then overlaps another's distances, which do not.
_CHUNKS_AT_ONCE = 2


@dataclass(frozen=True)
class RowCount:
    source_file: str
    day: date | None
    problem: str | None
    rows: int


@dataclass(frozen=True)
class BinCount:
    bundle_id: str
    day: date
    counts: list[list[int]]


@dataclass(frozen=True)
class DriftCounts:
    tails: dict[str, np.ndarray] = field(default_factory=dict)  # by bundle
    bins: list[BinCount] = field(default_factory=list)


@dataclass(frozen=True)
class ChunkSummary:
    """All that must be known of a chunk before any row of its batch is routed."""

    rows: list[RowCount]
    new: list[NewRows]
    notices: tuple[str, ...]
    drift: DriftCounts


@dataclass(frozen=True)
class UnroutedRecords:
    records: pa.Table
    findings: pa.Table
    places: np.ndarray  # each record's index into `findings`
    commitments: bytes
    packed_inputs: bytes
    extra: bytes  # the source of scores' own


@dataclass(frozen=True)
class MeasuredChunk:
    new: UnroutedRecords | None
    quarantine: pa.Table
    booked: pa.Table

    @property
    def size(self) -> int:
        parts = [self.quarantine, self.booked, *(vars(self.new).values() if self.new else ())]
        return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)


@dataclass(frozen=True)
class MeasuredBatch:
    """The chunks may be on disk, and may be read more than once."""

    sequence: int  # the audit log's last entry when measuring began
    summaries: list[ChunkSummary]
    chunks: Callable[[], Iterator[MeasuredChunk]]
    still_void: Collection[VoidDay] = ()
    by_workers: bool = False

    @property
    def rows(self) -> list[RowCount]:
        return [count for summary in self.summaries for count in summary.rows]

    @property
    def new(self) -> list[NewRows]:
        return [count for summary in self.summaries for count in summary.new]


def measure_batch(
    context: ScoringContext,
    chunks: Iterable[pa.Table],
    rows: int,
    scratch: Scratch,
    still_void: Collection[VoidDay] = (),
) -> MeasuredBatch:
    summaries, kept, load = [], [], partial(archive.load, MeasuredChunk)
    with progress("Measuring", rows) as advance:
        for summary, chunk in measure_chunks(context, chunks, still_void):
            summaries.append(summary)
            kept.append(scratch.keep(chunk, chunk.size, archive.dump, load))
            advance(sum(count.rows for count in summary.rows))
    return MeasuredBatch(context.sequence, summaries, lambda: (chunk() for chunk in kept), still_void)


def measure_chunks(
    context: ScoringContext, chunks: Iterable[pa.Table], still_void: Collection[VoidDay] = ()
) -> Iterator[tuple[ChunkSummary, MeasuredChunk]]:
    """Each chunk is in order of id, and holds every row of the batch with those ids."""
    measure, chunks = partial(_measure_chunk, context, still_void), iter(chunks)
    # The first goes alone, so that no two threads import the same library at once.
    yield from map(measure, islice(chunks, 1))
    yield from map_ahead(measure, chunks, _CHUNKS_AT_ONCE)


def measure_rows(assessors: Mapping[str | None, Assessor], rows: pa.Table) -> tuple[pa.Table, DriftCounts]:
    """Each row is assessed, and counted, by its model version's bundle."""
    pieces, order, counts = [], [], DriftCounts()
    for version, places in _groups(rows, "model_version"):
        of_version = rows if len(places) == len(rows) else rows.take(places)
        order.append(places)
        if version not in assessors:
            pieces.append(unassessed(of_version))
            continue
        assessor = assessors[version]
        inputs = assessor.bundle.fields.encode(of_version)
        pieces.append(assessor.assess(of_version, inputs))
        _count_for_drift(assessor, of_version, inputs, ~pieces[-1]["retrospective"].to_numpy(), counts)
    if len(pieces) == 1:
        return pieces[0], counts
    return pa.concat_tables(pieces).take(np.argsort(np.concatenate(order))), counts


def _measure_chunk(
    context: ScoringContext, still_void: Collection[VoidDay], chunk: pa.Table
) -> tuple[ChunkSummary, MeasuredChunk]:
    monitor, newest = context.monitor, list(context.assessors.values())[-1].bundle
    validation = validate(monitor, chunk.combine_chunks(), _expected(newest))
    rows, sound = validation.rows, validation.rows["problem"].is_null()
    valid = rows if rows["problem"].null_count == len(rows) else rows.filter(sound)
    screened = screen(monitor.name, valid, context.voids.batches, still_void)
    new, drift = _measure_new(context, screened) if len(screened.new) else (None, DriftCounts())
    rejected = pa.concat_tables([rows.filter(pc.invert(sound)), screened.conflicts])
    summary = ChunkSummary(_count_rows(rows), screened.counts, validation.notices, drift)
    return summary, MeasuredChunk(new, _for_quarantine(monitor, rejected), screened.booked)


def _measure_new(context: ScoringContext, screened: Screened) -> tuple[UnroutedRecords, DriftCounts]:
    rows, extra = context.source.score(screened.new)
    assessment, drift = measure_rows(context.assessors, rows)
    findings, places = distinct_findings(assessment)
    records = {
        "decision_id": rows["decision_id"],
        "revision": screened.revisions,
        "decided_us": rows["decided_at"].cast(pa.int64()),
        "score": rows["score"],
        **{name: assessment[name] for name in MEASURES.names},
        "reason_codes": pa.nulls(len(rows), pa.string()),
    }
    records |= {name: rows[name] for name in ("reason_codes", *hashing.OPTIONAL) if name in rows.column_names}
    inputs = hashing.salted(rows)
    commitments, packed = hashing.commitments(inputs), pack_inputs(inputs)
    return UnroutedRecords(pa.table(records), findings, places, commitments, packed, extra), drift


def _count_for_drift(
    assessor: Assessor, rows: pa.Table, inputs: Inputs, live: np.ndarray, counts: DriftCounts
) -> None:
    bundle = assessor.bundle

    def only(wanted: np.ndarray) -> tuple[pa.Table, Inputs]:
        return (rows, inputs) if wanted.all() else (rows.filter(wanted), inputs.take(wanted))

    tested = live & rows["counted"].to_numpy() if "counted" in rows.column_names else live
    if tested.any():
        counts.tails[bundle.id] = bundle.drift_counts(*only(tested), assessor.claims)
    rows, inputs = only(live)
    for day, places in _groups(rows, "day") if len(rows) else ():
        of_day = inputs if len(places) == len(rows) else inputs.take(places)
        counts.bins.append(
            BinCount(bundle.id, day, bundle.bin_counts(of_day, rows["score"].to_numpy()[places]))
        )


def _groups(rows: pa.Table, column: str) -> Iterator[tuple[Any, np.ndarray]]:
    if column not in rows.column_names:
        yield None, np.arange(len(rows))
        return
    encoded = rows[column].combine_chunks().dictionary_encode(null_encoding="encode")
    codes = encoded.indices.to_numpy()
    places = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    yield from zip(encoded.dictionary.to_pylist(), places, strict=True)


def _expected(bundle: Bundle) -> Expected:
    complete = frozenset(bins.name for bins in bundle.bins[1:] if not bins.missing(bins.reference))
    return Expected(complete, {field.name: field.categories for field in bundle.fields.categorical})


def _count_rows(rows: pa.Table) -> list[RowCount]:
    groups = rows.group_by(["source_file", "day", "problem"], use_threads=False)
    counts = groups.aggregate([([], "count_all")]).rename_columns({"count_all": "rows"})
    return [RowCount(**count) for count in counts.to_pylist()]


def _for_quarantine(monitor: Monitor, rows: pa.Table) -> pa.Table:
    rows = rows.sort_by([(name, "ascending") for name in ("decision_id", "source_file", "source_row")])
    kept = rows.select(["decision_id", "day", "problem", "source_file", "source_row"])
    kept = kept.rename_columns({"day": "decision_date", "problem": "reason"})
    return kept.append_column("raw_values", pa.array(raw_values(monitor, rows), pa.string()))
