"""Rankers in the warehouse: JSON and plain arrays under their content hash, never pickle."""

import hashlib
from dataclasses import dataclass, fields
from datetime import UTC, datetime

import numpy as np
import sqlalchemy as sa
from pydantic import TypeAdapter

from reliax.errors import ReliaxError
from reliax.ranker.evaluation import Evaluation
from reliax.ranker.fitted_rows import FittedRows
from reliax.ranker.scoring import Ranker
from reliax.ranker.tables import ranker_runs, rankers
from reliax.warehouse.database import NoWarehouse, reading, warehouse_name, writing

_RANKER, _EVALUATION = TypeAdapter(Ranker), TypeAdapter(Evaluation)
_DIGEST = np.dtype("<u8")
# No monitor can have this name, so its lock is the rankers' own.
LOCK = ":rankers"


@dataclass(frozen=True)
class RankerContent:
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


@dataclass(frozen=True)
class StoredRanker:
    id: str
    trained_at: datetime
    source: str
    """The name of the file that it was trained on."""
    ranker: Ranker
    evaluation: Evaluation
    fitted_rows: FittedRows


def save_ranker(ranker: Ranker, evaluation: Evaluation, fitted_rows: FittedRows, source: str) -> StoredRanker:
    """Stores the ranker and makes it the latest of its name. Doing so twice changes nothing."""
    content = RankerContent(
        model=_RANKER.dump_json(ranker).decode(),
        evaluation=_EVALUATION.dump_json(evaluation).decode(),
        input_digests=fitted_rows.inputs.astype(_DIGEST).tobytes(),
        id_digests=fitted_rows.ids.astype(_DIGEST).tobytes(),
    )
    run = TrainingRun(
        ranker_id=_content_hash(content),
        name=ranker.config.name,
        trained_at=datetime.now(UTC),
        source=source,
        seed=ranker.seed,
        auc=evaluation.champion.auc,
        top_decile_lift=evaluation.champion.top_decile_lift,
        ece=evaluation.champion.ece,
    )
    with writing(LOCK) as connection:
        _add(connection, run, content)
    return load_ranker(run.ranker_id)


def load_ranker(name_or_id: str | None = None) -> StoredRanker:
    """The ranker with that id, or the latest of that name. None will do where there is only one name."""
    try:
        with reading() as connection:
            names = _names(connection)
    except NoWarehouse:
        names = []
    if not names:
        raise ReliaxError(f"there is no ranker in {warehouse_name()}; train one with `reliax ranker train`")
    with reading() as connection:
        if name_or_id is None and len(names) > 1:
            raise ReliaxError(f"choose a ranker with --ranker: {', '.join(names)}")
        run = latest_run(connection, names[0] if name_or_id is None else name_or_id)
        if run is None:
            raise ReliaxError(f"no ranker has the name or id {name_or_id!r}; there are {', '.join(names)}")
        content = _content(connection, run.ranker_id)
    if _content_hash(content) != run.ranker_id:
        raise ReliaxError(f"the ranker {run.ranker_id} was altered in the warehouse: its hash does not match")

    ranker = _RANKER.validate_json(content.model)
    digests = (np.frombuffer(each, _DIGEST) for each in (content.input_digests, content.id_digests))
    return StoredRanker(
        id=run.ranker_id,
        trained_at=run.trained_at,
        source=run.source,
        ranker=ranker,
        evaluation=_EVALUATION.validate_json(content.evaluation),
        fitted_rows=FittedRows(ranker.config, *digests),
    )


def _content_hash(content: RankerContent) -> str:
    parts = (content.model.encode(), content.evaluation.encode(), content.input_digests, content.id_digests)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]


def _add(connection: sa.Connection, run: TrainingRun, stored: RankerContent) -> None:
    """A run that only repeats the last one of its name adds nothing."""
    if _last_run(connection, ranker_runs.c.ranker_id == run.ranker_id) is None:
        connection.execute(rankers.insert(), {"ranker_id": run.ranker_id} | vars(stored))
    latest = _last_run(connection, ranker_runs.c.name == run.name)
    if latest is None or latest.ranker_id != run.ranker_id:
        connection.execute(ranker_runs.insert(), vars(run))


def _names(connection: sa.Connection) -> list[str]:
    return sorted(connection.scalars(sa.select(ranker_runs.c.name).distinct()))


def latest_run(connection: sa.Connection, name_or_id: str) -> TrainingRun | None:
    """An id comes first, so that no name can take its place."""
    by_id = _last_run(connection, ranker_runs.c.ranker_id == name_or_id)
    return by_id or _last_run(connection, ranker_runs.c.name == name_or_id)


def _content(connection: sa.Connection, ranker_id: str) -> RankerContent:
    query = sa.select(*(rankers.c[field.name] for field in fields(RankerContent)))
    return RankerContent(*connection.execute(query.where(rankers.c.ranker_id == ranker_id)).one())


def _last_run(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> TrainingRun | None:
    query = sa.select(*(ranker_runs.c[field.name] for field in fields(TrainingRun))).where(condition)
    row = connection.execute(query.order_by(ranker_runs.c.run_id.desc()).limit(1)).first()
    return None if row is None else TrainingRun(*row)
