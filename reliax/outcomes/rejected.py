"""Rows of the outcomes feed that could not be used. Their values can be erased."""

import secrets
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.feeds.record_ids import SUFFIX_LENGTH
from reliax.governance import audit_log
from reliax.governance.events import Erase
from reliax.outcomes.loans import reported_by_account
from reliax.outcomes.tables import rejected_outcomes
from reliax.warehouse.bulk import insert_table, one_of


def keep_rejected(
    connection: sa.Connection, monitor: Monitor, load_id: int, source: str, rows: pa.Table
) -> int:
    """Stores those that were not rejected before, and counts them. Each has a `problem` and its `raw`."""
    ids = rows["decision_id"].to_pylist()
    fingerprints, values = list[str](), list[str | None]()
    details = (rows[name].to_pylist() for name in ("problem", "raw", "source_row"))
    for loan, erased, problem, raw, place in zip(
        ids, _erased(connection, monitor, ids), *details, strict=True
    ):
        # A row whose cells could not be told apart has no values, so its place stands for it.
        identity = canonical([loan, problem]) if erased else f"{source}:{place}" if raw == "{}" else raw
        fingerprints.append(content_id(identity))
        values.append(None if erased else raw)
    column = rejected_outcomes.c.fingerprint
    query = sa.select(column).filter_by(monitor=monitor.name).where(one_of(connection, column, fingerprints))
    known = set(connection.scalars(query))
    firsts = {fingerprint: at for at, fingerprint in reversed(list(enumerate(fingerprints)))}
    fresh = np.array([at for fingerprint, at in firsts.items() if fingerprint not in known], np.int64)
    described = {
        "monitor": pa.repeat(monitor.name, len(rows)),
        "fingerprint": fingerprints,
        "decision_id": rows["decision_id"],
        "reason": rows["problem"],
        "source_file": pa.repeat(source, len(rows)),
        "source_row": rows["source_row"],
        "raw_values": values,
    }
    insert_table(connection, rejected_outcomes, pa.table(described).take(fresh), load_id=load_id)
    return len(fresh)


def blank_rejected(connection: sa.Connection, monitor: str, which: sa.ColumnElement[bool]) -> None:
    """Removes their values, and the digest too, against which a guess at the values could be tried."""
    held = rejected_outcomes.c
    query = sa.select(held.fingerprint).filter_by(monitor=monitor).where(which, held.raw_values.is_not(None))
    if keys := [{"old": old, "fingerprint": secrets.token_hex(8)} for old in connection.scalars(query)]:
        update = rejected_outcomes.update().filter_by(monitor=monitor, fingerprint=sa.bindparam("old"))
        connection.execute(update.values(raw_values=None), keys)


def _erased(connection: sa.Connection, monitor: Monitor, ids: Sequence[str | None]) -> list[bool]:
    erased = {entry.subject for entry in audit_log.entries(connection, monitor.name, Erase)}
    if monitor.decisions.by_account:
        # A request names an account, and the log names each of its records.
        erased = {text[:-SUFFIX_LENGTH] for text in erased}
        if not reported_by_account(monitor):
            ids = [text and text[:-SUFFIX_LENGTH] for text in ids]
    return [text in erased for text in ids]
