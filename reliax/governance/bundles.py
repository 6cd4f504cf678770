"""Stored bundles, and the claims that they make under a policy."""

from dataclasses import asdict
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from reliax.bundle.claims import Claims
from reliax.bundle.content import Bundle
from reliax.digests import canonical, content_id, digest
from reliax.errors import WarehouseError
from reliax.evidence import calibration_rows
from reliax.governance import audit_log
from reliax.governance.events import Claim, Erase, Fit
from reliax.governance.tables import bundles, claims

_CLAIMS = TypeAdapter(Claims)
_KEPT_IN_MEMORY = 4
# A bundle's name is its content's hash, so only an erasure, by any process, can make a loaded one stale.
_loaded: dict[tuple[str, str, str | None], Bundle] = {}


def store_bundle(connection: sa.Connection, monitor: str, bundle: Bundle) -> None:
    """Storing does not make it active."""
    if connection.scalar(sa.select(bundles.c.bundle_id).filter_by(monitor=monitor, bundle_id=bundle.id)):
        return
    described: dict[str, Any] = {
        "model_version": bundle.model_version,
        "period_start": bundle.period_start,
        "period_end": bundle.period_end,
        "reference_rows": len(bundle.scores),
        "labelled_rows": len(bundle.labelled.labels) if bundle.labelled else 0,
        "summary": bundle.summary(),
    }
    erased = [entry.subject for entry in audit_log.entries(connection, monitor, Erase)]
    rows_sha256 = calibration_rows.store(connection, monitor, bundle, erased)
    fit = Fit(**described, sha256=digest(bundle.content), rows_sha256=rows_sha256)
    entry = audit_log.append(connection, monitor, fit, bundle.id)
    stored = {"bundle_id": bundle.id, "content": bundle.content, "created_at": entry.recorded_at}
    connection.execute(bundles.insert().values(monitor=monitor, **described, **stored))


def load_bundle(connection: sa.Connection, monitor: str, bundle_id: str) -> Bundle:
    erasure = audit_log.head(connection, monitor, Erase)
    key = monitor, bundle_id, erasure.hash if erasure else None
    if key not in _loaded:
        content = connection.scalar(
            sa.select(bundles.c.content).filter_by(monitor=monitor, bundle_id=bundle_id)
        )
        if content is None or content_id(content) != bundle_id:
            raise WarehouseError(
                f"bundle {bundle_id} of {monitor} is missing or was altered; run `reliax verify`"
            )
        if len(_loaded) >= _KEPT_IN_MEMORY:
            del _loaded[next(iter(_loaded))]
        _loaded[key] = Bundle.from_content(content, calibration_rows.load(connection, monitor, bundle_id))
    return _loaded[key]


def store_claims(
    connection: sa.Connection, monitor: str, bundle_id: str, policy_id: str, claimed: Claims
) -> None:
    key = {"monitor": monitor, "bundle_id": bundle_id, "policy_id": policy_id}
    if not connection.scalar(sa.select(claims.c.bundle_id).filter_by(**key)):
        content = canonical(asdict(claimed))
        audit_log.append(connection, monitor, Claim(policy_id=policy_id, sha256=digest(content)), bundle_id)
        connection.execute(claims.insert().values(**key, content=content))


def load_claims(connection: sa.Connection, monitor: str, bundle_id: str, policy_id: str) -> Claims | None:
    query = sa.select(claims.c.content).filter_by(monitor=monitor, bundle_id=bundle_id, policy_id=policy_id)
    content = connection.scalar(query)
    return _CLAIMS.validate_json(content) if content else None
