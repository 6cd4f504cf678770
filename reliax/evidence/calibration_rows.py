"""Stores `Bundle.rows` as a record's inputs are stored: under salted commitments, and erasable."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.content import Bundle
from reliax.bundle.tables import calibration_rows
from reliax.digests import digest
from reliax.evidence import hashing
from reliax.evidence.inputs import blanked, pack_inputs, unpack_inputs
from reliax.feeds.record_ids import accounts_of

_ROWS_AT_ONCE = 20_000


def store(connection: sa.Connection, monitor: str, bundle: Bundle, erased: Collection[str]) -> str | None:
    """Gives the digest for the audit log. A calibration file must not bring `erased` people back."""
    if bundle.rows is None:
        return None
    rows = hashing.salted(bundle.rows).add_column(1, "decision_id", bundle.rows["decision_id"])
    ids = rows["decision_id"]
    gone = ids.is_null().to_numpy() | _among(ids, erased)
    if bundle.by_account:
        gone |= _among(accounts_of(ids), erased)
    stored = {
        "content": pack_inputs(blanked(rows, gone) if gone.any() else rows),
        "commitments": _commitments(rows),
    }
    connection.execute(calibration_rows.insert(), stored | {"monitor": monitor, "bundle_id": bundle.id})
    return digest(stored["commitments"])


def load(connection: sa.Connection, monitor: str, bundle_id: str) -> pa.Table | None:
    """None for a bundle of format 1, which holds its rows itself."""
    query = sa.select(calibration_rows.c.content).filter_by(monitor=monitor, bundle_id=bundle_id)
    content = connection.scalar(query)
    return unpack_inputs(content).drop_columns("salt") if content else None


def erase(
    connection: sa.Connection, monitor: str, ids: Collection[str], accounts: bool = False
) -> dict[str, list[tuple[str, int]]]:
    """Blanks the rows of these decisions, or of these `accounts`. Gives each id's bundles and places."""
    found = defaultdict(list)
    bundles = sa.select(calibration_rows.c.bundle_id).filter_by(monitor=monitor)
    for bundle_id in connection.scalars(bundles).all():
        rows = _stored(connection, monitor, bundle_id)
        gone = np.zeros(len(rows), bool)
        for names in [rows["decision_id"], accounts_of(rows["decision_id"])][: 1 + accounts]:
            for place in np.flatnonzero(_among(names, ids) & ~gone).tolist():
                found[names[place].as_py()].append((bundle_id, place))
                gone[place] = True
        if gone.any():
            _replace(connection, monitor, bundle_id, blanked(rows, gone))
    return dict(found)


def expire(connection: sa.Connection, monitor: str, bundle_id: str) -> int:
    """Blanks all of a bundle's rows. Returns how many still had values."""
    rows = _stored(connection, monitor, bundle_id)
    _replace(connection, monitor, bundle_id, blanked(rows, np.ones(len(rows), bool)))
    return len(rows) - rows["salt"].null_count


def check(connection: sa.Connection, monitor: str, bundle_id: str) -> tuple[str | None, list[int], list[int]]:
    """The digest that the audit log should hold, the places of altered rows, and those of blank ones."""
    stored = connection.execute(
        calibration_rows.select().filter_by(monitor=monitor, bundle_id=bundle_id)
    ).first()
    if stored is None:
        return None, [], []
    rows = unpack_inputs(stored.content)
    blank = np.all([column.is_null().to_numpy() for column in rows.columns], axis=0)
    differs = hashing.digest_rows(_commitments(rows)) != hashing.digest_rows(stored.commitments)
    altered = differs.any(axis=1) & ~blank
    return digest(stored.commitments), np.flatnonzero(altered).tolist(), np.flatnonzero(blank).tolist()


def _commitments(rows: pa.Table) -> bytes:
    """A slice at a time, since hashing makes several copies of what it is given."""
    return b"".join(
        hashing.commitments(rows[at : at + _ROWS_AT_ONCE]) for at in range(0, len(rows), _ROWS_AT_ONCE)
    )


def _stored(connection: sa.Connection, monitor: str, bundle_id: str) -> pa.Table:
    query = sa.select(calibration_rows.c.content).filter_by(monitor=monitor, bundle_id=bundle_id)
    return unpack_inputs(connection.execute(query).scalar_one())


def _replace(connection: sa.Connection, monitor: str, bundle_id: str, rows: pa.Table) -> None:
    stored = calibration_rows.update().filter_by(monitor=monitor, bundle_id=bundle_id)
    connection.execute(stored, {"content": pack_inputs(rows)})


def _among(names: pa.Array | pa.ChunkedArray, wanted: Collection[str]) -> np.ndarray:
    return np.asarray(pc.is_in(names, pa.array(list(wanted), pa.string())))
