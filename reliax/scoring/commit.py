"""Routes a measured batch and writes it to the chain, within the caller's transaction."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache, partial
from hashlib import sha256
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.alerts.tables import alerts
from reliax.columns import PROVENANCE
from reliax.evidence import hashing
from reliax.evidence.inputs import blanked, pack_inputs, unpack_inputs
from reliax.evidence.records import latest_revisions
from reliax.evidence.routing import DRIFT_LEVELS, Router, Verdict
from reliax.evidence.tables import (
    batches,
    bookings,
    inputs,
    quarantine,
    records,
    route_totals,
    seals,
    verdicts,
)
from reliax.feeds.decisions import decisions_schema
from reliax.governance import audit_log
from reliax.governance.assessors import store_assessor
from reliax.governance.events import Erase, Event, Promote, Rollback, Score, Void
from reliax.governance.registry import policy_id
from reliax.governance.tables import audit_log as log
from reliax.progress import progress
from reliax.scoring.context import ContextChanged, ScoringContext
from reliax.scoring.intake import BatchPlan
from reliax.scoring.measuring import MeasuredBatch, MeasuredChunk, UnroutedRecords
from reliax.threads import map_ahead
from reliax.warehouse.bulk import insert_table, next_serial, one_of

# The raw values of a row that did not split into its file's columns.
_NO_VALUES = "{}"


class BookedLater(Event):
    """Stored decisions were sent again as booked. The subject is the run's day."""

    action = "book"

    days: list[date]
    rows: int


@dataclass(frozen=True)
class BatchResult:
    batch: int | None  # None when nothing was new
    rows_read: int
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)  # for quarantine
    notices: tuple[str, ...] = ()
    booked: int = 0  # stored decisions that turned out to be booked

    @property
    def stored(self) -> int:
        return self.verdicts.total()

    @property
    def quarantined(self) -> int:
        return self.reasons.total()

    @property
    def already_stored(self) -> int:
        return self.rows_read - self.stored - self.quarantined

    @property
    def routes(self) -> Counter[str]:
        return self.decisions_by("route")

    @property
    def drift(self) -> str | None:
        return max(self.decisions_by("drift").keys() - {None}, key=DRIFT_LEVELS.index, default=None)

    def decisions_by(self, *fields: str) -> Counter[Any]:
        key, counts = attrgetter(*fields), Counter[Any]()
        for verdict, decisions in self.verdicts.items():
            counts[key(verdict)] += decisions
        return counts


def check_unchanged(connection: sa.Connection, context: ScoringContext, measured: MeasuredBatch) -> None:
    """Raises `ContextChanged` if another writer has made the measures wrong."""
    name = context.monitor.name
    since = audit_log.entries(connection, name, Promote, Rollback, Void, Score, after=measured.sequence)
    if any(not isinstance(entry.event, Score) for entry in since):
        raise ContextChanged
    # Another run's batch matters only if it took some of the same ids, or the source of scores says so.
    for new in (chunk.new for chunk in measured.chunks() if chunk.new) if since else ():
        stored = latest_revisions(connection, name, new.records["decision_id"])["batch"].to_numpy()
        if (stored >= int(since[0].subject)).any() or context.source.clashes(connection, new.extra):
            raise ContextChanged


def write_batch(
    connection: sa.Connection,
    context: ScoringContext,
    router: Router,
    measured: MeasuredBatch,
    number: int,
    plan: BatchPlan,
) -> BatchResult:
    rows_read, name, day = sum(count.rows for count in measured.rows), context.monitor.name, plan.day
    if not rows_read:
        return BatchResult(None, 0)
    writer, booked = _BatchWriter(connection, context, measured, number), Counter[date]()
    with progress("Writing", len(measured.summaries)) as advance:
        for chunk, routed, hashes in map_ahead(partial(_route_and_hash, router), measured.chunks()):
            if chunk.new:
                writer.add_records(chunk.new, routed, hashes)
            writer.add_quarantine(chunk.quarantine)
            booked.update(_add_bookings(connection, name, chunk.booked, day))
            advance(1)
    if booked:
        audit_log.append(connection, name, BookedLater(days=sorted(booked), rows=booked.total()), str(day))
    if not writer.decisions and not writer.reasons:
        return BatchResult(None, rows_read, booked=booked.total())
    notices = next((summary.notices for summary in measured.summaries if summary.notices), ())
    notices += context.source.notices + (plan.suite.notices if plan.suite else ())
    result = BatchResult(number, rows_read, writer.decisions, writer.reasons, notices, booked.total())
    writer.seal(result, day)
    return result


def _route_and_hash(router: Router, chunk: MeasuredChunk) -> tuple[MeasuredChunk, list[Verdict], bytes]:
    if not (new := chunk.new):
        return chunk, [], b""
    routed = router.verdicts(new.findings)
    digests = hashing.digest_rows(b"".join(map(_digest, routed)))[new.places]
    return chunk, routed, hashing.record_hashes(new.records, digests, new.commitments)


@lru_cache(maxsize=20_000)
def _digest(verdict: Verdict) -> bytes:
    """A large batch's chunks have much the same verdicts."""
    return hashing.verdict_digest(vars(verdict))


class _BatchWriter:
    def __init__(
        self, connection: sa.Connection, context: ScoringContext, measured: MeasuredBatch, number: int
    ) -> None:
        self._connection, self._context, self._number = connection, context, number
        self._name, self._batch_id = context.monitor.name, next_serial(connection, batches.c.batch_id)
        self._source = context.source.writer(connection, number)
        self._numbers: dict[Verdict, int] = {}
        self._records_hash, self._quarantine_hash = sha256(), sha256()
        self._held = _in_quarantine(connection, context, measured)
        # A resend or a conflict must not bring erased values back, so these ids' rows are stored blank.
        erased = sa.select(log.c.subject).filter_by(monitor=self._name, action=Erase.action)
        self._erased = pa.array(connection.scalars(erased).all(), pa.string())
        self._blank_records: list[tuple[str, int]] = []
        self._blank_rows: list[tuple[str, int]] = []
        self.decisions: Counter[Verdict] = Counter()
        self.reasons: Counter[str] = Counter()

    def add_records(self, new: UnroutedRecords, routed: Sequence[Verdict], hashes: bytes) -> None:
        rows, places, first = new.records, new.places, self.decisions.total()
        numbers = [self._numbers.setdefault(verdict, len(self._numbers)) for verdict in routed]
        for verdict, decisions in zip(routed, np.bincount(places).tolist(), strict=True):
            self.decisions[verdict] += decisions
        self._records_hash.update(hashes)
        self._source.add(new.extra, routed, places, first)

        content, erased = new.packed_inputs, pc.is_in(rows["decision_id"], self._erased).to_numpy()
        if erased.any():
            content = pack_inputs(blanked(unpack_inputs(content), erased))
            ids, positions = rows["decision_id"].filter(erased), first + np.flatnonzero(erased)
            self._blank_records += zip(ids.to_pylist(), positions.tolist(), strict=True)
        rows = rows.append_column("verdict", pa.array(np.array(numbers)[places]))
        rows = rows.append_column("position", pa.array(np.arange(first, first + len(rows))))
        insert_table(self._connection, records, rows, batch_id=self._batch_id)
        run = {"batch_id": self._batch_id, "first_position": first}
        self._connection.execute(
            seals.insert(), run | {"commitments": new.commitments, "record_hashes": hashes}
        )
        self._connection.execute(inputs.insert(), run | {"content": content})

    def add_quarantine(self, rows: pa.Table) -> None:
        """Rows that quarantine holds already, or held until they were erased, are passed over."""
        fresh, erased = [], pc.is_in(rows["decision_id"], self._erased).to_pylist()
        for row, is_erased in zip(rows.to_pylist(), erased, strict=True):
            key, name = _quarantine_key(row), row["decision_id"]
            if key in self._held or (name and (name, row["reason"]) in self._held):
                continue
            self._held.add(key)
            salt = os.urandom(hashing.SALT_BYTES).hex()
            row |= {"monitor": self._name, "position": self.reasons.total(), "salt": salt}
            row["commitment"] = hashing.raw_commitment(salt, row["raw_values"])
            self._quarantine_hash.update(hashing.quarantine_line(row))
            self.reasons[row["reason"]] += 1
            if is_erased:
                row |= {"raw_values": None, "salt": None}
                self._blank_rows.append((name, row["position"]))
            fresh.append(row)
        insert_table(self._connection, quarantine, pa.Table.from_pylist(fresh), batch=self._number)

    def seal(self, result: BatchResult, day: date) -> None:
        connection, context, monitor = self._connection, self._context, self._context.monitor
        for assessor in context.assessors.values():
            store_assessor(connection, self._name, assessor)
        self._source.finish(np.array([position for _, position in self._blank_records], np.int64))
        shared = [vars(v) | {"verdict": n, "decisions": self.decisions[v]} for v, n in self._numbers.items()]
        insert_table(connection, verdicts, pa.Table.from_pylist(shared), batch_id=self._batch_id)
        keys = ("decision_date", "route", "reason", "guarantee")
        totals = [
            dict(zip(keys, key, strict=True), decisions=n) for key, n in result.decisions_by(*keys).items()
        ]
        insert_table(connection, route_totals, pa.Table.from_pylist(totals), batch_id=self._batch_id)

        columns = [name for name in decisions_schema(monitor).names if name not in PROVENANCE]
        score = Score(
            run_date=day,
            policy_id=policy_id(monitor.policy),
            mode=monitor.policy.mode,
            rows_read=result.rows_read,
            stored=result.stored,
            quarantined=result.quarantined,
            already_stored=result.already_stored,
            column_names=[*columns, *context.source.added_columns],
            notices=list(result.notices),
            timezone=monitor.timezone.key,
            decision_dates=result.decisions_by("decision_date"),
            records_hash=self._records_hash.hexdigest(),
            quarantine_hash=self._quarantine_hash.hexdigest(),
            alerts=connection.scalar(
                sa.select(sa.func.count()).select_from(alerts).filter_by(monitor=self._name)
            ),
        )
        entry = audit_log.append(connection, self._name, score, str(self._number))
        header = score.model_dump(include=set(batches.c.keys())) | {"scored_at": entry.recorded_at}
        place = {"batch_id": self._batch_id, "monitor": self._name, "batch": self._number}
        connection.execute(batches.insert(), header | place)
        self._log_erasures()

    def _log_erasures(self) -> None:
        if not self._blank_records and not self._blank_rows:
            return
        earlier = {
            entry.subject: entry.event for entry in audit_log.entries(self._connection, self._name, Erase)
        }
        places = {
            name: (list(earlier[name].records), list(earlier[name].quarantined))
            for name, _ in (*self._blank_records, *self._blank_rows)
        }
        for kind, blank in enumerate((self._blank_records, self._blank_rows)):
            for name, position in blank:
                places[name][kind].append((self._number, position))
        for name, (stored, held) in sorted(places.items()):
            event, why = Erase(records=stored, quarantined=held), "it was sent again after its erasure"
            audit_log.append(self._connection, self._name, event, name, reason=why)


def _in_quarantine(
    connection: sa.Connection, context: ScoringContext, measured: MeasuredBatch
) -> set[tuple[object, ...]]:
    """The keys of the rows that it holds for the batch's days. A resend's rows are judged afresh."""
    dated, days = quarantine.c.decision_date, {count.day for count in measured.rows if count.day}
    query = (
        quarantine.select().filter_by(monitor=context.monitor.name).where(dated.in_(days) | dated.is_(None))
    )
    still_void = {(void.batch, day) for void in measured.still_void for day in (void.day, None)}
    return {
        _quarantine_key(row)
        for row in connection.execute(query).mappings()
        if row["batch"] not in context.voids.batches or (row["batch"], row["decision_date"]) in still_void
    }


def _quarantine_key(row: Any) -> tuple[object, ...]:
    if row["raw_values"] == _NO_VALUES or (row["raw_values"] is None and row["decision_id"] is None):
        return row["decision_id"], row["source_file"], row["source_row"]
    return row["decision_id"], row["raw_values"] or row["reason"]


def _add_bookings(connection: sa.Connection, monitor: str, rows: pa.Table, day: date) -> list[date]:
    """Returns the decision date of each that is new."""
    if not len(rows):
        return []
    booked = dict(zip(rows["decision_id"].to_pylist(), rows["day"].to_pylist(), strict=True))
    query = sa.select(bookings.c.decision_id).filter_by(monitor=monitor)
    query = query.where(bookings.c.decision_date.in_(set(booked.values())))
    known = set(connection.scalars(query.where(one_of(connection, bookings.c.decision_id, list(booked)))))
    new = [
        {"monitor": monitor, "decision_date": decided, "decision_id": name, "run_date": day}
        for name, decided in booked.items()
        if name not in known
    ]
    insert_table(connection, bookings, pa.Table.from_pylist(new))
    return [row["decision_date"] for row in new]
