"""From a table of calibration decisions to a bundle."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.bundle.bins import fit_bins
from reliax.bundle.content import Bundle, Grouping, Labelled
from reliax.bundle.fields import commonest_first, fit_fields, places_in
from reliax.columns import audited, feature
from reliax.config import Monitor
from reliax.dates import IMPLAUSIBLE, is_plausible
from reliax.errors import FeedError
from reliax.feeds.times import business_days
from reliax.methods import drift, input_check
from reliax.methods.cells import fit_cells
from reliax.methods.reach import score_reach
from reliax.methods.rounding import fit_levels
from reliax.methods.scales import Scale
from reliax.methods.scorecard import Characteristic
from reliax.methods.venn_abers import fit_brackets


def fit_bundle(
    monitor: Monitor,
    rows: pa.Table,
    model_version: str | None = None,
    scale: Scale | None = None,
    scorecard: Sequence[Characteristic] = (),
) -> Bundle:
    """Every row joins the input reference; those with a `label` also join the labelled set."""
    if len(rows) < input_check.MIN_ROWS:
        raise FeedError(
            f"a bundle needs at least {input_check.MIN_ROWS} decisions, and there are {len(rows)}"
        )
    _check_days(monitor, rows)
    levels = fit_levels(rows["score"].to_numpy())
    rows = rows.set_column(rows.column_names.index("score"), "score", [levels.snap(rows["score"].to_numpy())])
    # The same rows give the same bundle, in whatever order they came, and a row's place hints at no id.
    rows = rows.sort_by([(name, "ascending") for name in ("score", "label", "decided_at", "decision_id")])
    scores = rows["score"].to_numpy()
    labelled = fit_labelled(monitor, rows, scores)
    fields = fit_fields(monitor.features, rows)
    inputs = fields.encode(rows)
    segments: tuple[str, ...] = ()
    if monitor.decisions.segment:
        segments = commonest_first(rows["segment"], at_least=drift.MIN_SEGMENT_ROWS)[: drift.MAX_SEGMENTS]
    streams = 1 + places_in(segments, rows, "segment")
    period = pc.min_max(rows["decided_at"]).as_py()
    return Bundle(
        model_version=model_version,
        period_start=period["min"],
        period_end=period["max"],
        fields=fields,
        scores=scores,
        inputs=input_check.fit_input_check(inputs, blur=True),
        drift=drift.fit_drift_reference(inputs, scores, streams),
        drift_segments=segments,
        bins=fit_bins(monitor.decisions.score or "probability", fields, inputs, scores, scale, scorecard),
        labelled=labelled,
        scale=scale,
        score_levels=levels,
        streams=streams,
        rows=rows.select(
            ["decision_id", *map(feature, fields.names), *map(audited, sorted({*monitor.audit}))]
        ),
    )


def fit_labelled(monitor: Monitor, reference: pa.Table, reference_scores: np.ndarray) -> Labelled | None:
    known = reference["label"].is_valid().to_numpy()
    if monitor.outcomes is None or not known.any():
        return None
    reach = score_reach(reference_scores, known)
    # Nothing is claimed beyond the reach, so the few outcomes there must not move the thresholds.
    known = known & (reference_scores >= reach[0]) & (reference_scores <= reach[1])
    fields = [name for name in map(feature, monitor.features.names) if name in reference.column_names]
    rows, scores = reference.drop_columns(fields).filter(known), reference_scores[known]
    labels = rows["label"].to_numpy()
    if labels.min() == labels.max():
        raise FeedError(
            f"all {len(labels):,} outcomes in `{monitor.outcomes.label}` are of one class "
            f"({'bad' if labels[0] else 'good'}); a calibration needs both"
        )
    columns = {name: audited(name) for name in sorted(monitor.audit)}
    if monitor.decisions.segment:
        columns[monitor.decisions.segment] = "segment"
    groupings = {column: _grouping(name, column, rows) for name, column in columns.items()}
    segments = groupings["segment"].codes if "segment" in groupings else np.full(len(rows), -1)
    return Labelled(
        horizon=monitor.outcomes.label_horizon,
        rows=np.flatnonzero(known),
        decision_ids=tuple(rows["decision_id"].to_pylist()),
        days=np.asarray(business_days(rows["decided_at"].combine_chunks(), monitor.timezone)),
        booked=_booked(rows, reference),
        scores=scores,
        labels=labels,
        groupings=tuple(groupings.values()),
        reach=reach,
        brackets=fit_brackets(scores, labels),
        cells=fit_cells(scores, labels, segments),
    )


def _check_days(monitor: Monitor, rows: pa.Table) -> None:
    """Decisions up to a bundle's last day are retrospective, so one mistyped year would make them all so."""
    for moment in pc.min_max(rows["decided_at"]).values():
        if not is_plausible(day := monitor.day_of(moment.as_py())):
            name = rows["decision_id"][pc.index(rows["decided_at"], moment).as_py()]
            raise FeedError(
                f"decision {name} is dated {day}, which {IMPLAUSIBLE}; correct `{monitor.decisions.time}`"
            )


def _booked(rows: pa.Table, reference: pa.Table) -> np.ndarray | None:
    """Of the labelled rows. Where declines mostly have no outcome, the approvals stand for the loans."""
    if "booked" in rows.column_names and rows["booked"].null_count < len(rows):
        return rows["booked"].fill_null(False).to_numpy()
    if "decision" not in rows.column_names or rows["decision"].null_count == len(rows):
        return None
    declined, known = _declined(reference), reference["label"].is_valid().to_numpy()
    if declined.all() or (declined.any() and 2 * known[declined].mean() >= known[~declined].mean()):
        return None
    return ~_declined(rows)


def _declined(rows: pa.Table) -> np.ndarray:
    return pc.equal(rows["decision"], "decline").fill_null(False).to_numpy()


def _grouping(name: str, column: str, rows: pa.Table) -> Grouping:
    groups = commonest_first(rows[column])
    return Grouping(name, column, groups, places_in(groups, rows, column))
