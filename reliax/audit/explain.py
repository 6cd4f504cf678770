"""One decision's record, in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.evidence import records
from reliax.evidence.assessing import Assessor
from reliax.evidence.inputs import load_inputs
from reliax.evidence.wording import in_words
from reliax.governance.bundles import load_bundle, load_claims
from reliax.governance.registry import load_policy
from reliax.governance.state import load_state
from reliax.review import queue
from reliax.scores import source_of
from reliax.warehouse.database import reading


@dataclass(frozen=True)
class Explanation:
    heading: str
    lines: dict[str, str]


def explain(monitor: Monitor, decision_id: str) -> list[Explanation]:
    """Each revision of the decision, then its quarantined rows, then its reviews."""
    with reading() as connection:
        parts = list(_revisions(connection, monitor, decision_id))
        for row in records.quarantined(connection, monitor.name, decision_id):
            lines = {"Reason": row.reason, "Source": f"{row.source_file}, row {row.source_row}"}
            parts.append(Explanation(f"A row for {decision_id} was quarantined in batch {row.batch}", lines))
        for review in queue.history(connection, monitor.name, [decision_id]):
            lines = {
                "Answer": f"{review.answer}, by {review.reviewer}",
                "Audit log": f"Entry {review.sequence}",
            }
            parts.append(
                Explanation(f"A person decided {decision_id}, as it was in batch {review.batch}", lines)
            )
    if not parts:
        hint = "; this monitor's record ids are ACCOUNT@YYYY-MM-DD" if monitor.decisions.by_account else ""
        raise ReliaxError(f"{monitor.name} has no record of a decision {decision_id!r}{hint}")
    return parts


def _revisions(connection: sa.Connection, monitor: Monitor, decision_id: str) -> Iterator[Explanation]:
    voided = load_state(connection, monitor.name).voided
    for record in records.revisions(connection, monitor.name, decision_id):
        decided = (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=record.decided_us)).astimezone(
            monitor.timezone
        )
        policy, assessor = load_policy(connection, monitor.name, record.policy_id), None
        if record.bundle_id:
            claims = load_claims(connection, monitor.name, record.bundle_id, record.policy_id)
            assessor = Assessor(load_bundle(connection, monitor.name, record.bundle_id), policy, claims)
        lines = in_words(record._asdict(), policy, assessor)
        lines |= {"Bundle": record.bundle_id or "None.", "Inputs": _inputs(connection, record)}
        if record.batch not in voided:
            lines |= source_of(monitor).explain(connection, record)
        if record.reason_codes:
            lines["Lender's codes"] = record.reason_codes
        if void := voided.get(record.batch):
            lines = {"Void": f"{void.actor} voided its batch: {void.reason}"} | lines
        heading = f"Decision {decision_id}, of {decided:%Y-%m-%d %H:%M %Z}"
        yield Explanation(f"{heading}: revision {record.revision}, batch {record.batch}", lines)


def _inputs(connection: sa.Connection, record: sa.Row[Any]) -> str:
    [values] = load_inputs(connection, np.array([record.batch_id]), np.array([record.position])).to_pylist()
    if values.pop("salt") is None:
        return "Erased."
    return ", ".join(f"{name.partition(':')[2]} = {_shown(value)}" for name, value in values.items())


def _shown(value: float | str | None) -> str:
    return "(missing)" if value is None else value if isinstance(value, str) else f"{value:.15g}"
