"""Pairs a monitor's bundles with its policy."""

import sqlalchemy as sa

from reliax.bundle.claims import fit_bundle_claims
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.evidence.assessing import Assessor
from reliax.governance.bundles import load_bundle, load_claims, store_claims
from reliax.governance.registry import policy_id, store_policy


def load_assessor(connection: sa.Connection, monitor: Monitor, bundle_id: str) -> Assessor:
    """Claims that were stored for this bundle and policy stand; otherwise they are fitted."""
    bundle = load_bundle(connection, monitor.name, bundle_id)
    claims = load_claims(connection, monitor.name, bundle_id, policy_id(monitor.policy))
    return Assessor(bundle, monitor.policy, claims) if claims else fit_assessor(monitor, bundle)


def fit_assessor(monitor: Monitor, bundle: Bundle) -> Assessor:
    return Assessor(bundle, monitor.policy, fit_bundle_claims(bundle, monitor.policy))


def store_assessor(connection: sa.Connection, monitor: str, assessor: Assessor) -> None:
    """Puts the policy and its claims on the record. The bundle must be there already."""
    name = store_policy(connection, monitor, assessor.policy)
    if assessor.claims:
        store_claims(connection, monitor, assessor.bundle.id, name, assessor.claims)
