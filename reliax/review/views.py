"""The views of gate mode. Each live decision is in either `released` or `review_queue`."""

from reliax.warehouse.dialects import Dialect
from reliax.warehouse.views import view

# Ends a NOT EXISTS, to keep it one probe of an index for each row. PostgreSQL takes a young warehouse's
# tables for a single row, and would otherwise compare every pair.
_PROBE = "LIMIT 1 OFFSET 0"
_UNDECIDED = f"""NOT EXISTS (SELECT 1 FROM current_reviews w
    WHERE w.monitor = g.monitor AND w.reference = g.reference {_PROBE})"""

# What a REVIEW row shows. Each of these tells the model's answer, or helps to, so a BLOCK row shows none.
_REVEALING = (
    "model_answer",
    "lender_decision",
    "score",
    "prediction_set",
    "bracket_low",
    "bracket_high",
    "reason_codes",
    "priority",
)
_OF_A_RECORD = ("revision", "decided_at", "segment", "distance", "input_p_value", "answer", *_REVEALING)
# A batch whose every REVIEW and BLOCK has been answered is passed over, so the queue does not age.
_IN_AN_OPEN_BATCH = """(e.monitor, e.batch) NOT IN (SELECT b.monitor, b.batch FROM batches b
    LEFT JOIN (SELECT monitor, batch, COUNT(DISTINCT reference) AS answered FROM reviews
        WHERE route IN ('REVIEW', 'BLOCK') GROUP BY monitor, batch) w
    ON w.monitor = b.monitor AND w.batch = b.batch
    WHERE COALESCE(w.answered, 0) = (SELECT COALESCE(SUM(t.decisions), 0) FROM route_totals t
        WHERE t.batch_id = b.batch_id AND t.route <> 'ALLOW'))"""


@view(
    decision_id="The decision's id, if it had one.",
    reference="The decision's id, or `quarantine/BATCH/POSITION` for a row that had none.",
    route="`ALLOW`, `REVIEW`, `BLOCK` or `QUARANTINE`.",
    priority="The policy's advisory signal, or else 1 − |2 × score − 1|.",
    model_answer="The score's side of the break-even, or else of 0.5.",
)
def gated(sql: Dialect) -> str:
    """Each live gate-mode decision, scored or quarantined. Each is in `released` or `review_queue`."""
    return f"{_records(sql)} UNION ALL {_quarantined(sql)}"


@view(reviewed_at="When it was recorded.")
def current_reviews(sql: Dialect) -> str:
    """The reviews that stand: not corrected since, and not of a voided batch."""
    return f"""
        SELECT w.*, a.recorded_at AS reviewed_at FROM reviews w
        LEFT JOIN audit_log a ON a.monitor = w.monitor AND a.sequence = w.sequence
        WHERE EXISTS (SELECT 1 FROM current_batches b
            WHERE b.monitor = w.monitor AND b.batch = w.batch {_PROBE})
        AND NOT EXISTS (SELECT 1 FROM reviews later WHERE later.monitor = w.monitor
            AND later.reference = w.reference AND later.sequence - w.sequence > 0 {_PROBE})"""


@view(
    answer="`approve` or `decline`.",
    reviewer="Who decided; null on an ALLOW that no person corrected.",
    released_at="When it was scored, or reviewed.",
)
def released(sql: Dialect) -> str:
    """In gate mode, what may be acted on: ALLOW rows, and those that a person has decided."""
    return f"""
        SELECT g.monitor, g.decision_id, g.revision, g.batch, g.decision_date, g.route, g.reason,
            g.answer, CAST(NULL AS TEXT) AS reviewer, g.scored_at AS released_at
        FROM gated g WHERE g.route = 'ALLOW' AND {_UNDECIDED}
        UNION ALL
        SELECT monitor, decision_id, revision, batch, decision_date, route, reason,
            answer, reviewer, reviewed_at
        FROM current_reviews"""


@view(place="Its place in the monitor's queue, from 1.")
def review_queue(sql: Dialect) -> str:
    """In gate mode, what waits for a person. A BLOCK row shows nothing of the model's answer."""
    shown = ", ".join(f"CASE WHEN g.route = 'REVIEW' THEN g.{name} END AS {name}" for name in _REVEALING)
    # A place in the queue would give the signal away too, so BLOCK rows go by age alone.
    order = """g.route = 'REVIEW', CASE WHEN g.route = 'REVIEW' THEN g.priority ELSE 0 END DESC,
        g.batch, g.decided_at NULLS FIRST, g.reference"""
    return f"""
        SELECT g.monitor, ROW_NUMBER() OVER (PARTITION BY g.monitor ORDER BY {order}) AS place,
            g.decision_id, g.reference, g.revision, g.batch, g.decision_date, g.decided_at, g.route,
            g.reason, g.segment, g.distance, g.input_p_value, {shown}, g.source_file, g.source_row
        FROM ({_records(sql)} AND {_IN_AN_OPEN_BATCH} UNION ALL {_quarantined(sql)}) g
        WHERE g.route <> 'ALLOW' AND {_UNDECIDED}
        ORDER BY g.monitor, place"""


def _records(sql: Dialect) -> str:
    margin, loss = (sql.json_number("p.settings", name) for name in ("margin", "loss"))
    # Materialized, or each row would parse its policy's JSON.
    cut = f"""(WITH cuts AS MATERIALIZED (
            SELECT monitor, policy_id, COALESCE({margin} / ({margin} + {loss}), 0.5) AS cut FROM policies p)
        SELECT cut FROM cuts WHERE monitor = e.monitor AND policy_id = e.policy_id)"""
    computed = {
        "model_answer": f"CASE WHEN e.score < {cut} THEN 'approve' ELSE 'decline' END",
        "priority": "COALESCE(e.priority, 1 - ABS(2 * e.score - 1))",
    }
    columns = ", ".join(f"{computed.get(name, f'e.{name}')} AS {name}" for name in _OF_A_RECORD)
    return f"""
        SELECT e.monitor, e.decision_id, e.decision_id AS reference, e.batch,
            (SELECT scored_at FROM batches b WHERE b.monitor = e.monitor AND b.batch = e.batch) AS scored_at,
            e.decision_date, e.route, e.reason, {columns},
            CAST(NULL AS TEXT) AS source_file, CAST(NULL AS BIGINT) AS source_row
        FROM evidence e WHERE e.mode = 'gate' AND NOT e.retrospective"""


def _quarantined(sql: Dialect) -> str:
    """One row for each id that has no current record. A backfill of the calibration period has none."""
    calibrated_until = sql.day_of("MIN(period_end)")

    def is_live(row: str, batch: str) -> str:
        day = f"COALESCE({row}.decision_date, {batch}.run_date)"
        return f"""{batch}.mode = 'gate' AND (
            {day} > (SELECT {calibrated_until} FROM bundles WHERE monitor = {batch}.monitor)
            OR EXISTS (SELECT 1 FROM verdicts v
                WHERE v.batch_id = {batch}.batch_id AND v.decision_date = {day} AND NOT v.retrospective))"""

    return f"""
        SELECT q.monitor, q.decision_id,
            COALESCE(q.decision_id, 'quarantine/' || q.batch || '/' || q.position), q.batch, b.scored_at,
            q.decision_date, 'QUARANTINE', q.reason, {", ".join(["NULL"] * len(_OF_A_RECORD))},
            q.source_file, q.source_row
        FROM quarantine q JOIN current_batches b ON b.monitor = q.monitor AND b.batch = q.batch
        WHERE {is_live("q", "b")}
        AND NOT EXISTS (SELECT 1 FROM records r CROSS JOIN current_batches c
            WHERE r.decision_id = q.decision_id AND c.batch_id = r.batch_id AND c.monitor = q.monitor
            {_PROBE})
        AND NOT EXISTS (SELECT 1 FROM quarantine o CROSS JOIN current_batches c
            WHERE o.decision_id = q.decision_id AND o.monitor || '' = q.monitor
            AND (o.batch, o.position) < (q.batch, q.position)
            AND c.monitor = o.monitor AND c.batch = o.batch AND {is_live("o", "c")} {_PROBE})"""
