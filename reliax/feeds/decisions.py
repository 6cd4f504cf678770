"""Decisions and calibration data, in the layout of `reliax.columns`."""

import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.columns import PROVENANCE, audited, feature
from reliax.config import Monitor
from reliax.errors import FeedError
from reliax.feeds.answers import APPROVED, BOOKED, WENT_BAD
from reliax.feeds.chunks import Chunk, Request, plain_array, typed_chunk
from reliax.feeds.reading import PROVENANCE_FIELDS, Reading, Scan, required, scan_of
from reliax.feeds.record_ids import accounts_of, record_ids
from reliax.feeds.rules import first_broken_rule
from reliax.feeds.sources import Source
from reliax.feeds.times import INSTANT, business_days
from reliax.feeds.values import Parsed, canonical, each_distinct, flags, parse_free_text, parse_ids

if TYPE_CHECKING:
    import pandas as pd

MAX_CALIBRATION_ROWS = 5_000_000
MAX_CALIBRATION_CELLS = 200_000_000
_SPARED_IN_CALIBRATION = {
    "audit",
    *(f"decisions.{name}" for name in ("decision", "booked", "reason_codes", "exposure")),
}


@dataclass(frozen=True)
class FeedColumn:
    name: str
    """In a table of parsed decisions."""
    title: str
    """In the lender's data."""
    setting: str
    type: pa.DataType


def decisions_schema(monitor: Monitor) -> pa.Schema:
    fields = [pa.field(column.name, column.type) for column in feed_columns(monitor)]
    fields.insert(2, pa.field("day", pa.date32()))
    return pa.schema(fields + PROVENANCE_FIELDS)


def read_decisions(monitor: Monitor, source: Source) -> Iterator[pa.Table]:
    """A fault of the whole file may be raised after some chunks, so keep nothing until the last."""
    for rows in _parse(monitor, source.name, scan_of(source, monitor.decisions)):
        yield rows.filter(source.window.holds(rows["day"])) if source.window else rows


def parse_frame(monitor: Monitor, frame: "pd.DataFrame | pa.Table") -> pa.Table:
    origin = "the frame"

    def scan(request: Request) -> Iterator[Chunk]:
        titles = frame.column_names if isinstance(frame, pa.Table) else list(frame.columns)
        positions = request.locate([str(title) for title in titles], origin)
        if len(frame):
            yield typed_chunk(origin, {name: frame[titles[at]] for name, at in positions.items()}, 1)

    parsed = list(_parse(monitor, origin, scan))
    return parsed[0] if parsed else decisions_schema(monitor).empty_table()


def raw_values(monitor: Monitor, rows: pa.Table) -> list[str]:
    """Each row as JSON under the lender's column names: as it was written if it did not parse."""
    values = {column.title: rows[column.name].to_pylist() for column in feed_columns(monitor)}
    if monitor.decisions.by_account:
        values[monitor.decisions.id] = accounts_of(rows["decision_id"]).to_pylist()
    written = rows["raw"].to_pylist() if "raw" in rows.column_names else [None] * len(rows)
    return [
        raw
        or json.dumps({title: _for_json(cells[at]) for title, cells in values.items()}, ensure_ascii=False)
        for at, raw in enumerate(written)
    ]


def read_calibration(monitor: Monitor, source: Source) -> pa.Table:
    """Every row must be sound, since a bundle fitted on what is left of the data would not describe it."""
    limit = min(MAX_CALIBRATION_ROWS, MAX_CALIBRATION_CELLS // len(monitor.features.names))
    parts: list[pa.Table] = []
    for part in _parse(monitor, source.name, scan_of(source, monitor.decisions), calibration=True):
        parts.append(part)
        if sum(map(len, parts)) > limit:
            raise FeedError(
                f"{source.name} is over the limit of {limit:,} calibration rows; use a random sample"
            )
    if not parts:
        raise FeedError(f"{source.name} has no rows")
    rows = pa.concat_tables(parts).combine_chunks()
    problems = pc.coalesce(rows["problem"], first_broken_rule(monitor, rows))
    if count := len(rows) - problems.null_count:
        first = pc.index(problems.is_valid(), True).as_py()
        file = f" of {rows['source_file'][first]}" if source.parts else ""
        raise FeedError(
            f"{source.name}: {count:,} of {len(rows):,} rows cannot be used. "
            f"The first is row {rows['source_row'][first]}{file}: {problems[first]}"
        )
    return _without_repeats(monitor, source, rows).drop_columns(list(PROVENANCE))


def feed_columns(monitor: Monitor) -> list[FeedColumn]:
    feed, text = monitor.decisions, pa.string()
    columns = [
        FeedColumn("decision_id", feed.id, "decisions.id", text),
        FeedColumn("decided_at", feed.time, "decisions.time", INSTANT),
    ]
    if feed.score:
        held = text if feed.score_column == "grade" else pa.float64()
        columns.append(FeedColumn(feed.score_column, feed.score, "decisions.score", held))
    for name in ("decision", "booked", "model_version", "segment", "reason_codes"):
        if title := getattr(feed, name):
            columns.append(
                FeedColumn(name, title, f"decisions.{name}", pa.bool_() if name == "booked" else text)
            )
    if feed.exposure:
        columns.append(FeedColumn("exposure", feed.exposure, "decisions.exposure", pa.float64()))
    fields = monitor.features
    for kind, held in (("numeric", pa.float64()), ("categorical", text)):
        setting = feed.fields_from or f"features.{kind}"
        columns += [FeedColumn(feature(name), name, setting, held) for name in getattr(fields, kind)]
    return columns + [FeedColumn(audited(name), name, "audit", text) for name in dict.fromkeys(monitor.audit)]


def _parse(monitor: Monitor, origin: str, scan: Scan, calibration: bool = False) -> Iterator[pa.Table]:
    columns, schema = feed_columns(monitor), decisions_schema(monitor)
    needed = columns
    if calibration:
        needed = [column for column in columns if column.setting not in _SPARED_IN_CALIBRATION]
        label = monitor.outcomes.label if monitor.outcomes else None
        columns = [*columns, FeedColumn("label", label or "", "outcomes.label", pa.int8())]
        schema = schema.insert(len(schema) - len(PROVENANCE), pa.field("label", pa.int8()))
    request = Request(
        {column.title: column.setting for column in needed},
        optional=[column.title for column in columns if column.title],
        numeric=[column.title for column in columns if column.type == pa.float64()],
    )
    reading = Reading(origin, scan, request, monitor.decisions, "decisions")
    scale = _ProbabilityCheck(f"{origin}: {monitor.decisions.score!r}")
    for chunk in reading:
        parsed = [(column.title, _cells(monitor, reading, chunk, column, calibration)) for column in columns]
        arrays = [cells.values for _, cells in parsed]
        arrays.insert(2, business_days(arrays[1], monitor.timezone))
        if monitor.decisions.by_account:
            arrays[0] = record_ids(arrays[0], arrays[2])
        elif not monitor.decisions.scale:
            scale.add(arrays[3])
        yield pa.Table.from_arrays(arrays + reading.provenance(chunk, parsed), schema=schema)


def _cells(monitor: Monitor, reading: Reading, chunk: Chunk, column: FeedColumn, calibration: bool) -> Parsed:
    feed, outcomes, title = monitor.decisions, monitor.outcomes, column.title
    if title not in chunk.cells:
        return Parsed(pa.nulls(len(chunk), column.type))
    match column.name:
        case "decision_id":
            return parse_ids(chunk.cells[title])
        case "decided_at":
            return required(reading.times(chunk, title, monitor.timezone))
        case "decision":
            parsed = reading.answers(chunk, title, APPROVED, feed.approve_value, feed.decline_value)
            parsed = replace(parsed, values=pc.if_else(parsed.values, "approve", "decline"))
            # Without the lender's decision, nothing would stop the release of its opposite.
            return parsed if calibration else required(parsed)
        case "booked":
            return reading.answers(chunk, title, BOOKED)
        case "grade" if feed.scale:
            return _grades(reading.categories(chunk, title).values, feed.scale.grades)
        case "exposure":
            parsed = reading.numbers(chunk, title)
            # An account in credit puts nothing at risk.
            return replace(parsed, values=pc.max_element_wise(parsed.values, 0.0, skip_nulls=False))
        case "reason_codes":
            return parse_free_text(chunk.cells[title])
        case "label" if outcomes:
            parsed = reading.answers(
                chunk, title, WENT_BAD, outcomes.bad_value, outcomes.good_value, outcomes.missing
            )
            return replace(parsed, values=parsed.values.cast(pa.int8()))
    if column.type == pa.float64():
        return reading.numbers(chunk, title)
    return reading.categories(chunk, title)


def _grades(cells: pa.Array, grades: Collection[str]) -> Parsed:
    """As the master scale spells them."""
    spelling = {canonical(grade).casefold(): grade for grade in grades}

    def parse(distinct: pa.Array) -> Parsed:
        found = pa.array([spelling.get(text.casefold()) for text in distinct.to_pylist()], pa.string())
        return Parsed(found, flags(found.is_null()), "is not a grade of `decisions.scale.grades`")

    return each_distinct(cells, parse)


class _ProbabilityCheck:
    """Refuses scores on another scale: of percentages, those under 1 would pass for probabilities."""

    def __init__(self, origin: str) -> None:
        self._origin, self._count, self._over = origin, 0, 0

    def add(self, scores: pa.Array) -> None:
        values = scores.to_numpy(zero_copy_only=False)
        over = values[values > 1]
        self._count += len(scores) - scores.null_count
        self._over += len(over)
        share = self._over / max(self._count, 1)
        if len(over) and ((self._over >= 2 and share > 0.5) or (self._over >= 5 and share > 0.1)):
            scale = "percentages, from 0 to 100" if np.median(over) <= 100 else "points, such as 300 to 850"
            raise FeedError(
                f"{self._origin} is above 1 in {share:.0%} of rows, and looks like {scale}; "
                "`decisions.score` must name a probability of default, from 0 to 1, unless `decisions.scale` "
                "is set, as in {points: 600, odds: 10, double_every: 40} or {fitted: true}"
            )


def _without_repeats(monitor: Monitor, source: Source, rows: pa.Table) -> pa.Table:
    ids = plain_array(rows["decision_id"]).dictionary_encode()
    if len(ids.dictionary) == len(rows):
        return rows
    codes = ids.indices.to_numpy()
    firsts = np.unique(codes, return_index=True)[1]
    differs = np.zeros(len(rows), bool)
    for column in rows.drop_columns(list(PROVENANCE)).columns:
        content = plain_array(column).dictionary_encode(null_encoding="encode").indices.to_numpy()
        differs |= content != content[firsts[codes]]
    if differs.any():
        numbers, at = rows["source_row"], differs.argmax()
        raise FeedError(
            f"{source.name}: {differs.sum():,} of {len(rows):,} rows repeat an earlier "
            f"{monitor.decisions.id!r} with different content. "
            f"The first is row {numbers[at]}, which repeats row {numbers[firsts[codes[at]]]}"
        )
    return rows.take(firsts)


def _for_json(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
