"""Pairs a monitor's bundles with its policy."""

import sqlalchemy as sa

from reliax.bundle.claims import fit_bundle_claims
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.errors import ConfigError
from reliax.evidence.assessing import Assessor
from reliax.governance.bundles import load_bundle, load_claims, store_claims
from reliax.governance.registry import policy_id, store_policy


def load_assessor(connection: sa.Connection, monitor: Monitor, bundle_id: str) -> Assessor:
    """Claims that were stored for this bundle and policy stand; otherwise they are fitted."""
    bundle = load_bundle(connection, monitor.name, bundle_id)
    _check_fields(with_ranker_of(monitor, bundle), bundle)
    claims = load_claims(connection, monitor.name, bundle_id, policy_id(monitor.policy))
    return Assessor(bundle, monitor.policy, claims) if claims else fit_assessor(monitor, bundle)


def fit_assessor(monitor: Monitor, bundle: Bundle) -> Assessor:
    return Assessor(bundle, monitor.policy, fit_bundle_claims(bundle, monitor.policy))


def store_assessor(connection: sa.Connection, monitor: str, assessor: Assessor) -> None:
    """Puts the policy and its claims on the record. The bundle must be there already."""
    name = store_policy(connection, monitor, assessor.policy)
    if assessor.claims:
        store_claims(connection, monitor, assessor.bundle.id, name, assessor.claims)


def check_same_kind(monitor: Monitor, bundle: Bundle) -> None:
    if bool(bundle.ranker_id) != bool(monitor.decisions.ranker):
        fitted_for = "a ranker" if bundle.ranker_id else "a `score` column"
        raise ConfigError(
            f"{monitor.file}: the bundle {bundle.id} of {monitor.name} was fitted for {fitted_for}. "
            "A ranker's records have other ids than a column's, so give this monitor another `name`"
        )


def with_ranker_of(monitor: Monitor, bundle: Bundle) -> Monitor:
    """A ranker's monitor as that bundle serves it: with the bundle's ranker, and the fields that it reads."""
    check_same_kind(monitor, bundle)
    if bundle.ranker_id is None:
        return monitor
    kinds = bundle.fields.numeric, bundle.fields.categorical
    return monitor.scored_by(bundle.ranker_id, *([field.name for field in kind] for kind in kinds))


def _check_fields(monitor: Monitor, bundle: Bundle) -> None:
    kinds = (
        ("numeric", bundle.fields.numeric, monitor.features.numeric),
        ("categorical", bundle.fields.categorical, monitor.features.categorical),
    )
    for kind, fitted, listed in kinds:
        if dropped := sorted({field.name for field in fitted} - set(listed)):
            raise ConfigError(
                f"{monitor.file}: `features.{kind}` no longer lists {dropped[0]!r}, which the active bundle "
                f"{bundle.id} uses; put it back until a bundle without it is approved"
            )
