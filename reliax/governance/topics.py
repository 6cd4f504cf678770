"""The alert topics that follow a bundle, and word of what a person decided."""

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import Alert
from reliax.config import Monitor
from reliax.governance.audit_log import Entry
from reliax.governance.state import MODEL_FAILURE, OUTCOME_BREACH


def drift_topic(bundle_id: str) -> str:
    return f"drift:{bundle_id}"


def breach_topic(bundle_id: str) -> str:
    return f"breach:{bundle_id}"


def model_topic(bundle_id: str) -> str:
    return f"model_failure:{bundle_id}"


def suspension_topic(cause: str, bundle_id: str) -> str:
    return {OUTCOME_BREACH: breach_topic, MODEL_FAILURE: model_topic}.get(cause, drift_topic)(bundle_id)


def expiry_topic(bundle_id: str) -> str:
    return f"expiry:{bundle_id}"


def candidate_topic(bundle_id: str) -> str:
    return f"candidate:{bundle_id}"


def topics_of(bundle_id: str) -> list[str]:
    """Those that end when the bundle stops serving."""
    return [drift_topic(bundle_id), breach_topic(bundle_id), model_topic(bundle_id), expiry_topic(bundle_id)]


def resolve_today(connection: sa.Connection, monitor: Monitor, topics: list[str], alert: Alert) -> None:
    """Dated today, even between replayed days: it tells when a person acted, as the audit log does."""
    for topic in topics:
        outbox.resolve(connection, monitor, topic, monitor.today(), alert)


def announce(connection: sa.Connection, monitor: Monitor, entry: Entry, alert: Alert) -> None:
    outbox.notify(connection, monitor, f"{entry.action}:{entry.sequence}", monitor.today(), alert)
