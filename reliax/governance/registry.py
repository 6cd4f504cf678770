"""Stored policies, and bundles' descriptions. Reading these loads no numerical library."""

from typing import Any

import sqlalchemy as sa

from reliax.config import Policy
from reliax.digests import content_id, digest
from reliax.governance import audit_log
from reliax.governance.events import PolicyStored
from reliax.governance.tables import bundles, policies


def policy_id(policy: Policy) -> str:
    return content_id(policy.stored_form())


def store_policy(connection: sa.Connection, monitor: str, policy: Policy) -> str:
    name, settings = policy_id(policy), policy.stored_form()
    if not connection.scalar(sa.select(policies.c.policy_id).filter_by(monitor=monitor, policy_id=name)):
        entry = audit_log.append(connection, monitor, PolicyStored(sha256=digest(settings)), name)
        key = {"monitor": monitor, "policy_id": name}
        connection.execute(policies.insert().values(**key, settings=settings, created_at=entry.recorded_at))
    return name


def load_policy(connection: sa.Connection, monitor: str, name: str) -> Policy:
    query = sa.select(policies.c.settings).filter_by(monitor=monitor, policy_id=name)
    return Policy.model_validate_json(connection.execute(query).scalar_one())


def describe_bundle(connection: sa.Connection, monitor: str, bundle_id: str) -> sa.Row[Any]:
    """The bundle's row, without its content."""
    described = [column for column in bundles.c if column is not bundles.c.content]
    return connection.execute(sa.select(*described).filter_by(monitor=monitor, bundle_id=bundle_id)).one()
