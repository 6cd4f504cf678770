"""Rankers in the warehouse: JSON and plain arrays under their content hash, never pickle."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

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
    content = {
        "model": _RANKER.dump_json(ranker).decode(),
        "evaluation": _EVALUATION.dump_json(evaluation).decode(),
        "input_digests": fitted_rows.inputs.astype(_DIGEST).tobytes(),
        "id_digests": fitted_rows.ids.astype(_DIGEST).tobytes(),
    }
    ranker_id, name, champion = _content_hash(content), ranker.config.name, evaluation.champion
    run = ranker_runs.insert().values(
        ranker_id=ranker_id,
        name=name,
        trained_at=datetime.now(UTC),
        source=source,
        seed=ranker.seed,
        auc=champion.auc,
        top_decile_lift=champion.top_decile_lift,
        ece=champion.ece,
    )
    with writing(LOCK) as connection:
        if _last_run(connection, ranker_id=ranker_id) is None:
            connection.execute(rankers.insert(), {"ranker_id": ranker_id} | content)
        if (latest := _last_run(connection, name=name)) is None or latest.ranker_id != ranker_id:
            connection.execute(run)
    return load_ranker(ranker_id)


def load_ranker(name_or_id: str | None = None) -> StoredRanker:
    """The ranker with that id, or the latest of that name. None will do where there is only one name."""
    names: list[str] = []
    with suppress(NoWarehouse), reading() as connection:
        names = sorted(connection.scalars(sa.select(ranker_runs.c.name).distinct()))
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

    ranker = _RANKER.validate_json(content["model"])
    digests = (np.frombuffer(content[name], _DIGEST) for name in ("input_digests", "id_digests"))
    return StoredRanker(
        id=run.ranker_id,
        trained_at=run.trained_at,
        source=run.source,
        ranker=ranker,
        evaluation=_EVALUATION.validate_json(content["evaluation"]),
        fitted_rows=FittedRows(ranker.config, *digests),
    )


def latest_run(connection: sa.Connection, name_or_id: str) -> sa.Row[Any] | None:
    """A row of `ranker_runs`. An id comes first, so that no name can take its place."""
    return _last_run(connection, ranker_id=name_or_id) or _last_run(connection, name=name_or_id)


def _last_run(connection: sa.Connection, **wanted: str) -> sa.Row[Any] | None:
    query = ranker_runs.select().filter_by(**wanted).order_by(ranker_runs.c.run_id.desc())
    return connection.execute(query.limit(1)).first()


def _content(connection: sa.Connection, ranker_id: str) -> dict[str, Any]:
    return connection.execute(rankers.select().filter_by(ranker_id=ranker_id)).one()._asdict()


def _content_hash(row: dict[str, Any]) -> str:
    parts = (row["model"].encode(), row["evaluation"].encode(), row["input_digests"], row["id_digests"])
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]
