"""What each view and its columns mean, for the data dictionary."""

import re
from dataclasses import dataclass

import sqlalchemy as sa

from reliax.warehouse import views
from reliax.warehouse.schema import full_schema

_VIEWS = {
    "current_batches": "The batches that were not voided.",
    "evidence_history": "Every record with its verdict, voided revisions included.",
    "evidence": "The current record of each decision, with its verdict.",
    "daily_routes": "The counts of `evidence` by day, batch and route. It reads no record.",
    "gated": "Each live gate-mode decision, scored or quarantined. Each is in `released` or `review_queue`.",
    "current_reviews": "The reviews that stand: not corrected since, and not of a voided batch.",
    "released": "In gate mode, what may be acted on: ALLOW rows, and those that a person has decided.",
    "review_queue": "In gate mode, what waits for a person. A BLOCK row shows nothing of the model's answer.",
    "work_queue": "With a ranker, each day's riskiest accounts over all of its batches that were not voided.",
}
_GATE_MODE = {
    "decision_id": "The decision's id, if it had one.",
    "reference": "The decision's id, or `quarantine/BATCH/POSITION` for a row that had none.",
    "route": "`ALLOW`, `REVIEW`, `BLOCK` or `QUARANTINE`.",
    "priority": "The policy's advisory signal, or else 1 − |2 × score − 1|.",
}
# Columns that a view computes. Any other means what it does in the first table that the view reads it from.
_COMPUTED = {
    "evidence_history": {"decided_at": "The decision's time, in UTC.", "voided": "Its batch was voided."},
    "evidence": {"decided_at": "The decision's time, in UTC."},
    "gated": _GATE_MODE | {"model_answer": "The score's side of the break-even, or else of 0.5."},
    "current_reviews": {"reviewed_at": "When it was recorded."},
    "released": {
        "answer": "`approve` or `decline`.",
        "reviewer": "Who decided; null on an ALLOW that no person corrected.",
        "released_at": "When it was scored, or reviewed.",
    },
    "review_queue": {"place": "Its place in the monitor's queue, from 1."},
    "work_queue": {
        "rank": "Its place in the day's queue, from 1.",
        "queue_value": "The expected value of working down to this rank.",
    },
}


@dataclass(frozen=True)
class ViewDoc:
    doc: str | None
    columns: dict[str, str | None]


def describe_views() -> dict[str, ViewDoc]:
    """The columns are read from a real, empty warehouse, so they cannot fall behind."""
    known = {
        name: {column.name: column.doc for column in table.c} for name, table in full_schema().tables.items()
    }
    described = {}
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as connection:
        full_schema().create_all(connection)
        views.create_views(connection)
        for name, query in views.definitions("sqlite").items():
            # Subqueries that only test for a row give no column.
            sources = re.findall(r"(?<!SELECT 1 FROM)(?:(?<=FROM)|(?<=JOIN)) (\w+)", query)
            docs: dict[str, str | None] = {}
            for source in reversed(sources):
                docs |= known.get(source, {})
            docs |= _COMPUTED.get(name, {})
            columns = connection.execute(sa.text(f"SELECT * FROM {name}")).keys()
            known[name] = {column: docs.get(column) for column in columns}
            described[name] = ViewDoc(_VIEWS.get(name), known[name])
    return described
