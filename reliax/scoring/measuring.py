"""Validates and measures one chunk of a batch. This writes nothing, so it can run anywhere."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.bundle.bins import count_bins
from reliax.bundle.content import Bundle
from reliax.bundle.fields import places_in
from reliax.config import Monitor
from reliax.evidence import hashing
from reliax.evidence.assessing import MEASURES, Assessor, distinct_findings, unassessed
from reliax.evidence.inputs import pack_inputs
from reliax.feeds.decisions import raw_values
from reliax.feeds.validation import Expected, validate
from reliax.methods.input_check import Inputs
from reliax.scoring.context import ScoringContext
from reliax.scoring.parts import BinCount, Measured, Part, RowCount, Tally
from reliax.scoring.screening import VoidedDay, screen


def measure_chunk(
    monitor: Monitor, context: ScoringContext, chunk: pa.Table, not_resent: Collection[VoidedDay] = ()
) -> tuple[Tally, Part]:
    """`chunk` is in order of id, and holds every row of the batch with those ids."""
    newest = list(context.assessors.values())[-1].bundle
    validation = validate(monitor, chunk, _expected(newest))
    rows, sound = validation.rows, validation.rows["problem"].is_null()
    valid = rows if rows["problem"].null_count == len(rows) else rows.filter(sound)
    screened = screen(monitor.name, valid, context.voided, not_resent)

    notices = validation.notices + (context.ranking.notices if context.ranking else ())
    tally = Tally(_count_rows(rows), notices, {}, [])
    measured = _measure(context, screened.new, screened.revisions, tally) if len(screened.new) else None
    rejected = pa.concat_tables([rows.filter(pc.invert(sound)), screened.conflicts])
    return tally, Part(measured, _for_quarantine(monitor, rejected))


def _measure(context: ScoringContext, rows: pa.Table, revisions: np.ndarray, tally: Tally) -> Measured:
    ranked = None
    if context.ranking:
        scored = context.ranking.score(rows)
        rows, ranked = scored.rows, scored.ranked
    assessment = assess_rows(context.assessors, rows, tally)
    findings, places = distinct_findings(assessment)
    records = {
        "decision_id": rows["decision_id"],
        "revision": revisions,
        "decided_us": rows["decided_at"].cast(pa.int64()),
        "score": rows["score"],
        **{name: assessment[name] for name in MEASURES.names},
        "reason_codes": rows["reason_codes"]
        if "reason_codes" in rows.column_names
        else pa.nulls(len(rows), pa.string()),
    }
    inputs = hashing.salted(rows)
    return Measured(
        pa.table(records), findings, places, hashing.commitments(inputs), pack_inputs(inputs), ranked
    )


def assess_rows(assessors: Mapping[str | None, Assessor], rows: pa.Table, tally: Tally) -> pa.Table:
    """Each row goes to its model version's bundle, whose counts are added to `tally`."""
    pieces, order = [], []
    for version, places in _groups(rows, "model_version"):
        of_version = rows if len(places) == len(rows) else rows.take(places)
        order.append(places)
        if version not in assessors:
            pieces.append(unassessed(of_version))
            continue
        assessor = assessors[version]
        inputs = assessor.bundle.fields.encode(of_version)
        pieces.append(assessor.assess(of_version, inputs))
        _count_for_drift(assessor.bundle, of_version, inputs, ~pieces[-1]["retrospective"].to_numpy(), tally)
    return pieces[0] if len(pieces) == 1 else pa.concat_tables(pieces).take(np.argsort(np.concatenate(order)))


def _count_for_drift(bundle: Bundle, rows: pa.Table, inputs: Inputs, live: np.ndarray, tally: Tally) -> None:
    if not live.any():
        return
    if not live.all():
        rows, inputs = rows.filter(live), inputs.take(live)
    scores = rows["score"].to_numpy()
    streams = 1 + places_in(bundle.drift_segments, rows, "segment")
    if "counted" not in rows.column_names:
        tally.drift_counts[bundle.id] = bundle.drift.count(inputs, scores, streams)
    elif (fresh := rows["counted"].to_numpy()).any():
        tally.drift_counts[bundle.id] = bundle.drift.count(inputs.take(fresh), scores[fresh], streams[fresh])
    for day, places in _groups(rows, "day"):
        of_day = inputs if len(places) == len(rows) else inputs.take(places)
        tally.bin_counts.append(
            BinCount(bundle.id, day, count_bins(bundle.bins, bundle.fields, of_day, scores[places]))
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
    counts = rows.group_by(["source_file", "day", "problem"], use_threads=False).aggregate(
        [([], "count_all")]
    )
    return [RowCount(**count) for count in counts.rename_columns({"count_all": "rows"}).to_pylist()]


def _for_quarantine(monitor: Monitor, rows: pa.Table) -> pa.Table:
    rows = rows.sort_by([(name, "ascending") for name in ("decision_id", "source_file", "source_row")])
    kept = rows.select(["decision_id", "day", "problem", "source_file", "source_row"])
    kept = kept.rename_columns({"day": "decision_date", "problem": "reason"})
    return kept.append_column("raw_values", pa.array(raw_values(monitor, rows), pa.string()))
