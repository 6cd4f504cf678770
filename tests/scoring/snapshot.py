from tests.lender import query

_TABLES = ("audit_log", "batches", "quarantine", "alerts", "bundles", "policies", "seals")


def snapshot(everything=False):
    """What must be the same after the same batches. `everything` adds those with salts and times."""
    found = {
        "evidence": query("SELECT * FROM evidence ORDER BY monitor, batch, position"),
        "drift": query(
            "SELECT batch, decisions, watch_evidence, alarm_evidence FROM drift_steps ORDER BY step_id"
        ),
        "bins": query("SELECT batch, decision_date, counts FROM bin_counts ORDER BY 1, 2"),
    }
    if everything:
        found |= {name: sorted(map(repr, query(f"SELECT * FROM {name}"))) for name in _TABLES}
    return found
