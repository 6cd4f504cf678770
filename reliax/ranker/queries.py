"""Storing and finding work-queue rankers."""

from dataclasses import dataclass, fields
from datetime import datetime

import sqlalchemy as sa

from reliax.ranker.tables import ranker_runs, rankers

# No monitor can have this name, so its lock is the rankers' own.
LOCK = ":rankers"


@dataclass(frozen=True)
class Content:
    model: str
    evaluation: str
    input_digests: bytes
    id_digests: bytes


@dataclass(frozen=True)
class TrainingRun:
    ranker_id: str
    name: str
    trained_at: datetime
    source: str
    seed: int
    auc: float
    top_decile_lift: float
    ece: float


def add(connection: sa.Connection, run: TrainingRun, stored: Content) -> None:
    """A run that only repeats the last one of its name adds nothing."""
    if _last_run(connection, ranker_runs.c.ranker_id == run.ranker_id) is None:
        connection.execute(rankers.insert(), {"ranker_id": run.ranker_id} | vars(stored))
    latest = _last_run(connection, ranker_runs.c.name == run.name)
    if latest is None or latest.ranker_id != run.ranker_id:
        connection.execute(ranker_runs.insert(), vars(run))


def names(connection: sa.Connection) -> list[str]:
    return sorted(connection.scalars(sa.select(ranker_runs.c.name).distinct()))


def latest_run(connection: sa.Connection, name_or_id: str) -> TrainingRun | None:
    """An id comes first, so that no name can take its place."""
    by_id = _last_run(connection, ranker_runs.c.ranker_id == name_or_id)
    return by_id or _last_run(connection, ranker_runs.c.name == name_or_id)


def content(connection: sa.Connection, ranker_id: str) -> Content:
    query = sa.select(*(rankers.c[field.name] for field in fields(Content)))
    return Content(*connection.execute(query.where(rankers.c.ranker_id == ranker_id)).one())


def _last_run(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> TrainingRun | None:
    query = sa.select(*(ranker_runs.c[field.name] for field in fields(TrainingRun))).where(condition)
    row = connection.execute(query.order_by(ranker_runs.c.run_id.desc()).limit(1)).first()
    return None if row is None else TrainingRun(*row)
