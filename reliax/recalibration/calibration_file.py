"""Data that is brought for a candidate: its fields, its model version, and whose scores it holds."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.errors import FeedError
from reliax.evidence.records import latest_revisions
from reliax.feeds.chunks import Request
from reliax.feeds.reading import column_names
from reliax.feeds.sources import Source
from reliax.governance.bundles import load_bundle
from reliax.governance.state import MonitorState
from reliax.recalibration.calibrate import by_model_version
from reliax.recalibration.history import History
from reliax.scores import ScoreSource

# So many decisions with the same id and score are no coincidence. Scores may differ by their rounding.
_MATCHES, _LOOKED_UP, _ROUNDING = 20, 2_000, 1e-4


def with_fields(monitor: Monitor, names: Collection[str]) -> Monitor:
    """The monitor with only those of its fields, since its model versions need not all see the same."""
    features = monitor.features
    kept = {
        kind: tuple(name for name in getattr(features, kind) if name in names)
        for kind in ("numeric", "categorical")
    }
    if not any(kept.values()):
        return monitor
    return monitor.model_copy(update={"features": features.model_copy(update=kept)})


def fields_in(monitor: Monitor, data: Source) -> list[str]:
    feed = monitor.decisions
    request = Request(
        {title: f"decisions.{name}" for name in ("id", "time", "score") if (title := getattr(feed, name))},
        optional=monitor.features.names,
    )
    return list(request.locate(column_names(data, feed, request), data.name))


def choose_version(
    monitor: Monitor, state: MonitorState, origin: str, rows: pa.Table
) -> tuple[str | None, pa.Table]:
    """Of a file's several versions, the one that has no bundle yet."""
    if monitor.decisions.model_version is None:
        return list(state.active)[-1], rows
    versions = dict(by_model_version(rows))
    chosen = [version for version in versions if version not in state.active] or list(versions)
    if len(chosen) > 1:
        raise FeedError(
            f"{origin} holds {len(versions)} model versions in {monitor.decisions.model_version!r}; "
            "a candidate is for one, so give each its own file"
        )
    return chosen[0], versions[chosen[0]]


def is_same_model(connection: sa.Connection, scores: ScoreSource, history: History, rows: pa.Table) -> bool:
    """With no version column, the only sign is that decisions on record have the same scores in the file."""
    monitor = scores.monitor
    if monitor.decisions.model_version or history.incumbent is None:
        return history.incumbent is not None
    if (known_to := scores.made(history.incumbent)) is not None:
        return known_to
    step = max(len(rows) // _LOOKED_UP, 1)
    stored = latest_revisions(connection, monitor.name, rows["decision_id"][::step])
    known = [(stored["decision_id"], stored["score"].to_numpy())]
    for name in history.same_model:
        if labelled := load_bundle(connection, monitor.name, name).labelled:
            known.append((pa.array(labelled.decision_ids), labelled.scores))
    gaps = []
    for ids, scores in known:
        places = pc.index_in(ids, rows["decision_id"]).fill_null(-1).to_numpy()
        gaps.append(np.abs(rows["score"].to_numpy()[places] - scores)[places >= 0])
    alike = np.concatenate(gaps) <= _ROUNDING
    return bool(alike.sum() >= max(_MATCHES, 0.9 * len(alike)))
