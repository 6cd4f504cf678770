"""Writes one batch, within the caller's transaction."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import date
from hashlib import sha256
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.evidence import hashing
from reliax.evidence.routing import Verdict
from reliax.evidence.tables import batches, inputs, quarantine, records, route_totals, seals, verdicts
from reliax.governance import audit_log
from reliax.warehouse.bulk import insert_table


class BatchWriter:
    def __init__(
        self,
        connection: sa.Connection,
        monitor: Monitor,
        batch: int,
        days: Collection[date],
        voided: Collection[int],
    ) -> None:
        self._connection, self._monitor, self._batch = connection, monitor.name, batch
        self._timezone = monitor.timezone.key
        self._batch_id = _next_batch_id(connection)
        self._verdicts: dict[bytes, tuple[int, Verdict]] = {}
        self._decisions: Counter[int] = Counter()
        self._records_hash, self._quarantine_hash = sha256(), sha256()
        dated = quarantine.c.decision_date
        held = sa.select(quarantine.c.decision_id, quarantine.c.raw_values).filter_by(monitor=monitor.name)
        held = held.where(dated.in_(days) | dated.is_(None), quarantine.c.batch.not_in(voided))
        self._held = {tuple(row) for row in connection.execute(held)}
        self.stored = 0
        self.quarantine_reasons: Counter[str] = Counter()

    @property
    def quarantined(self) -> int:
        return self.quarantine_reasons.total()

    def decisions_by(self, *fields: str) -> Counter[Any]:
        key = itemgetter(*fields)
        counts: Counter[Any] = Counter()
        for number, verdict in self._verdicts.values():
            counts[key(verdict)] += self._decisions[number]
        return counts

    def add_records(
        self,
        rows: pa.Table,
        routed: Sequence[Verdict],
        places: np.ndarray,
        commitments: bytes,
        packed_inputs: bytes,
    ) -> None:
        """`places` gives each row's index into `routed`."""
        digests = [hashing.verdict_digest(verdict) for verdict in routed]
        numbers = [
            self._verdicts.setdefault(d, (len(self._verdicts), v))[0]
            for d, v in zip(digests, routed, strict=True)
        ]
        for number, decisions in zip(numbers, np.bincount(places).tolist(), strict=True):
            self._decisions[number] += decisions
        digest_bytes = np.frombuffer(b"".join(digests), np.uint8).reshape(-1, hashing.DIGEST_BYTES)
        hashes = hashing.record_hashes(rows, digest_bytes[places], commitments)
        self._records_hash.update(hashes)

        rows = rows.append_column("verdict", pa.array(np.array(numbers)[places]))
        rows = rows.append_column("position", pa.array(np.arange(self.stored, self.stored + len(rows))))
        insert_table(self._connection, records, rows, batch_id=self._batch_id)
        run = {"batch_id": self._batch_id, "first_position": self.stored}
        self._connection.execute(seals.insert(), run | {"commitments": commitments, "record_hashes": hashes})
        self._connection.execute(inputs.insert(), run | {"content": packed_inputs})
        self.stored += len(rows)

    def add_quarantine(self, rows: pa.Table) -> None:
        """Rows that quarantine holds already, or held until they were erased, are passed over."""
        fresh = []
        for row in rows.to_pylist():
            key = row["decision_id"], row["raw_values"]
            if key in self._held or (row["decision_id"] and (row["decision_id"], None) in self._held):
                continue
            self._held.add(key)
            salt = os.urandom(hashing.SALT_BYTES).hex()
            row |= {"monitor": self._monitor, "position": self.quarantined, "salt": salt}
            row["commitment"] = hashing.raw_commitment(salt, row["raw_values"])
            self._quarantine_hash.update(hashing.quarantine_line(row))
            self.quarantine_reasons[row["reason"]] += 1
            fresh.append(row)
        insert_table(self._connection, quarantine, pa.Table.from_pylist(fresh), batch=self._batch)

    def seal(
        self,
        run_date: date,
        policy_id: str,
        mode: str,
        rows_read: int,
        column_names: Sequence[str],
        notices: Sequence[str],
    ) -> None:
        shared = [
            v | {"verdict": number, "decisions": self._decisions[number]}
            for number, v in self._verdicts.values()
        ]
        insert_table(self._connection, verdicts, pa.Table.from_pylist(shared), batch_id=self._batch_id)
        self._add_route_totals()
        header = {
            "run_date": run_date,
            "policy_id": policy_id,
            "mode": mode,
            "rows_read": rows_read,
            "stored": self.stored,
            "quarantined": self.quarantined,
            "already_stored": rows_read - self.stored - self.quarantined,
            "column_names": list(column_names),
            "notices": list(notices),
        }
        proof = {
            "timezone": self._timezone,
            "decision_dates": {
                day.isoformat(): rows for day, rows in self.decisions_by("decision_date").items()
            },
            "records_hash": self._records_hash.hexdigest(),
            "quarantine_hash": self._quarantine_hash.hexdigest(),
        }
        entry = audit_log.append(
            self._connection, self._monitor, "score", str(self._batch), details=header | proof
        )
        keys = {"batch_id": self._batch_id, "monitor": self._monitor, "batch": self._batch}
        self._connection.execute(batches.insert(), header | keys | {"scored_at": entry.recorded_at})

    def _add_route_totals(self) -> None:
        keys = ("decision_date", "route", "reason", "guarantee")
        totals = [
            dict(zip(keys, key, strict=True), decisions=rows)
            for key, rows in self.decisions_by(*keys).items()
        ]
        insert_table(self._connection, route_totals, pa.Table.from_pylist(totals), batch_id=self._batch_id)


def _next_batch_id(connection: sa.Connection) -> int:
    """The batch's row is written last, since it holds the totals, so its key is drawn first."""
    if connection.dialect.name == "postgresql":
        return connection.execute(
            sa.text("SELECT nextval(pg_get_serial_sequence('batches', 'batch_id'))")
        ).scalar_one()
    return (connection.scalar(sa.select(sa.func.max(batches.c.batch_id))) or 0) + 1
