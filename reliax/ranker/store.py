"""Rankers in the warehouse: JSON and plain arrays under their content hash, never pickle."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from pydantic import TypeAdapter

from reliax.errors import ReliaxError
from reliax.ranker import queries as rankers
from reliax.ranker.evaluation import Evaluation
from reliax.ranker.fitted_rows import FittedRows
from reliax.ranker.scoring import Ranker
from reliax.warehouse.database import reading, writing

_RANKER, _EVALUATION = TypeAdapter(Ranker), TypeAdapter(Evaluation)
_DIGEST = np.dtype("<u8")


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
    content = rankers.Content(
        model=_RANKER.dump_json(ranker).decode(),
        evaluation=_EVALUATION.dump_json(evaluation).decode(),
        input_digests=fitted_rows.inputs.astype(_DIGEST).tobytes(),
        id_digests=fitted_rows.ids.astype(_DIGEST).tobytes(),
    )
    run = rankers.TrainingRun(
        ranker_id=_content_hash(content),
        name=ranker.config.name,
        trained_at=datetime.now(UTC),
        source=source,
        seed=ranker.seed,
        auc=evaluation.champion.auc,
        top_decile_lift=evaluation.champion.top_decile_lift,
        ece=evaluation.champion.ece,
    )
    with writing(rankers.LOCK) as connection:
        rankers.add(connection, run, content)
    return load_ranker(run.ranker_id)


def load_ranker(name_or_id: str | None = None) -> StoredRanker:
    """The ranker with that id, or the latest of that name. None will do where there is only one name."""
    with reading() as connection:
        names = rankers.names(connection)
        if not names:
            raise ReliaxError("the warehouse holds no ranker; train one with `reliax ranker train`")
        if name_or_id is None and len(names) > 1:
            raise ReliaxError(f"choose a ranker with --ranker: {', '.join(names)}")
        run = rankers.latest_run(connection, names[0] if name_or_id is None else name_or_id)
        if run is None:
            raise ReliaxError(f"no ranker has the name or id {name_or_id!r}; there are {', '.join(names)}")
        content = rankers.content(connection, run.ranker_id)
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


def _content_hash(content: rankers.Content) -> str:
    parts = (content.model.encode(), content.evaluation.encode(), content.input_digests, content.id_digests)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]
