"""The evidence, as people query it."""

from reliax.evidence.tables import verdicts
from reliax.warehouse.dialects import Dialect
from reliax.warehouse.views import view

_DECIDED_AT = "The decision's time, in UTC."
_VOIDED = """EXISTS (SELECT 1 FROM audit_log a
    WHERE a.monitor = b.monitor AND a.action = 'void' AND a.subject = CAST(b.batch AS TEXT))"""


@view()
def current_batches(sql: Dialect) -> str:
    """The batches that were not voided."""
    return f"SELECT b.* FROM batches b WHERE NOT {_VOIDED}"


@view(decided_at=_DECIDED_AT, voided="Its batch was voided.")
def evidence_history(sql: Dialect) -> str:
    """Every record with its verdict, voided revisions included."""
    return _records(sql, "batches", f"{_VOIDED} AS voided, b.run_date")


@view(decided_at=_DECIDED_AT)
def evidence(sql: Dialect) -> str:
    """The current record of each decision, with its verdict."""
    return _records(sql, "current_batches", "b.run_date")


@view()
def daily_routes(sql: Dialect) -> str:
    """The counts of `evidence` by day, batch and route. It reads no record."""
    return """
        SELECT b.monitor, t.decision_date, b.batch, t.route, t.reason, t.guarantee, t.decisions
        FROM current_batches b JOIN route_totals t ON t.batch_id = b.batch_id"""


def _records(sql: Dialect, batches: str, last_columns: str) -> str:
    shared = ", ".join(f"v.{name}" for name in verdicts.c.keys()[3:])
    # Records first, always. Given a filter on the route, a planner would start at the verdicts, and then
    # read a batch's every record for each of them.
    return f"""
        SELECT b.monitor, r.decision_id, r.revision, {sql.time_of("r.decided_us")} AS decided_at, r.score,
            r.distance, r.input_p_value, {shared}, r.priority, r.reason_codes,
            b.policy_id, b.mode, b.batch, r.position, {last_columns}, r.exposure, r.points, r.grade
        FROM {batches} b JOIN records r ON r.batch_id = b.batch_id
        {sql.look_up("verdicts", "v", "v.batch_id = r.batch_id AND v.verdict = r.verdict")}"""
