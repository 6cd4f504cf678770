"""The views that people query. Each migration ends by defining them anew.

New columns go last. PostgreSQL can then replace a view in place, which keeps its grants and the
views that users have built on it.
"""

import sqlalchemy as sa

from reliax.evidence.tables import verdicts
from reliax.warehouse import gate_views
from reliax.warehouse.queue_view import WORK_QUEUE

_DECIDED_AT = {
    "postgresql": "TIMESTAMPTZ 'epoch' + r.decided_us * INTERVAL '1 microsecond'",
    "sqlite": """datetime(r.decided_us / 1000000, 'unixepoch') ||
        CASE r.decided_us % 1000000 WHEN 0 THEN '' ELSE printf('.%06d', r.decided_us % 1000000) END""",
}
# Records first, always. Given a filter on the route, either planner would start at the verdicts, and then
# read a batch's every record for each of them.
_ITS_VERDICT = {
    "postgresql": """CROSS JOIN LATERAL (SELECT * FROM verdicts
        WHERE batch_id = r.batch_id AND verdict = r.verdict OFFSET 0) v""",
    "sqlite": "CROSS JOIN verdicts v ON v.batch_id = r.batch_id AND v.verdict = r.verdict",
}


def definitions(dialect: str) -> dict[str, str]:
    """Each view's query, with those that others read first."""
    shared = ", ".join(f"v.{name}" for name in verdicts.c.keys()[3:])
    evidence = f"""
        SELECT b.monitor, r.decision_id, r.revision, {_DECIDED_AT[dialect]} AS decided_at, r.score,
            r.distance, r.input_p_value, {shared}, r.priority, r.reason_codes,
            b.policy_id, b.mode, b.batch, r.position"""
    joins = f"JOIN records r ON r.batch_id = b.batch_id {_ITS_VERDICT[dialect]}"
    voided = """EXISTS (SELECT 1 FROM audit_log a
        WHERE a.monitor = b.monitor AND a.action = 'void' AND a.subject = CAST(b.batch AS TEXT))"""
    return {
        "current_batches": f"SELECT b.* FROM batches b WHERE NOT {voided}",
        "evidence_history": f"{evidence}, {voided} AS voided, b.run_date FROM batches b {joins}",
        "evidence": f"{evidence}, b.run_date FROM current_batches b {joins}",
        "daily_routes": """
            SELECT b.monitor, t.decision_date, b.batch, t.route, t.reason, t.guarantee, t.decisions
            FROM current_batches b JOIN route_totals t ON t.batch_id = b.batch_id""",
        **gate_views.definitions(dialect),
        "work_queue": WORK_QUEUE,
    }


def drop_views(connection: sa.Connection) -> None:
    for name in reversed(definitions(connection.dialect.name)):
        connection.execute(sa.text(f"DROP VIEW IF EXISTS {name}"))


def create_views(connection: sa.Connection) -> None:
    create = "CREATE OR REPLACE" if connection.dialect.name == "postgresql" else "CREATE"
    for name, query in definitions(connection.dialect.name).items():
        connection.execute(sa.text(f"{create} VIEW {name} AS {query}"))
