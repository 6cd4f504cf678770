"""Fits a monitor's first bundle. Later ones go through the gate."""

import math
from collections.abc import Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.bundle.content import Bundle
from reliax.config import Monitor, Policy
from reliax.errors import FeedError, ReliaxError
from reliax.evidence.assessing import Assessor
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import Location, Source, source_at
from reliax.formatting import counted, exact_percent, percent
from reliax.governance import audit_log
from reliax.governance.assessors import fit_assessor, store_assessor
from reliax.governance.bundles import store_bundle
from reliax.governance.events import Promote
from reliax.governance.state import load_state
from reliax.methods.calibration import auc
from reliax.methods.conformal import fit_thresholds, holds
from reliax.outcomes.calibration import with_outcomes
from reliax.progress import progress
from reliax.scores import ScoreSource, source_of
from reliax.warehouse.database import upgrade, writing

# So few rows, so long after all the others, have a mistyped year.
_STRAY_SHARE, _STRAY_DAYS = 0.01, 120


def calibrate(monitor: Monitor, data: Location, until: date | None = None) -> list[Assessor]:
    """One bundle for each model version in the data, from its decisions up to `until`."""
    upgrade()
    scores = source_of(monitor).pinned()
    monitor = scores.monitor
    with progress("Fitting"):
        assessors = [fit_assessor(monitor, bundle) for bundle in _fit(scores, source_at(data), until)]
    with writing(monitor.name) as connection:
        active = load_state(connection, monitor.name).active
        if active and not {assessor.bundle.id for assessor in assessors} <= set(active.values()):
            gated = monitor.command("recalibrate", f"--date {monitor.today()} --data FILE")
            raise ReliaxError(
                f"{monitor.name} already has a bundle, and later ones go through the gate: {gated}"
            )
        for assessor in [] if active else assessors:
            bundle = assessor.bundle
            store_bundle(connection, monitor.name, bundle)
            store_assessor(connection, monitor.name, assessor)
            promoted = Promote(model_version=bundle.model_version, replaces=None)
            audit_log.append(connection, monitor.name, promoted, bundle.id, reason="first calibration")
    return assessors


def by_model_version(rows: pa.Table) -> Iterator[tuple[str | None, pa.Table]]:
    if "model_version" not in rows.column_names or not len(rows):
        yield None, rows
        return
    versions = rows["model_version"]
    for version in versions.unique().sort():
        yield (
            version.as_py(),
            rows.filter(pc.equal(versions, version) if version.is_valid else versions.is_null()),
        )


def reversed_scores(rows: pa.Table) -> str | None:
    known = rows.select(["score", "label"]).drop_null()
    labels = known["label"].to_numpy()
    if (ranking := auc(known["score"].to_numpy(), labels)) is None:
        return None
    bad = int(labels.sum())
    # Three standard errors of the AUC of a score that says nothing.
    if ranking >= 0.5 - 3 * np.sqrt((len(labels) + 1) / (12 * bad * (len(labels) - bad))):
        return None
    return f"Higher scores go bad less often (AUC {ranking:.2f}), so scores or labels are reversed."


def low_default_note(scores: np.ndarray, labels: np.ndarray, policy: Policy) -> str | None:
    """Where defaults are rare, a set can reach its coverage by leaving most of them out."""
    rate, misses = labels.mean(), 1 - policy.coverage
    if policy.per_class or not 0 < rate < 2 * misses:
        return None
    defaulters = scores[labels == 1]
    covered = int(holds(fit_thresholds(scores, labels, policy.coverage).sets(defaulters), 1).sum())
    needed = math.ceil(round(policy.coverage / misses, 9))
    note = (
        f"Only {percent(rate)} of loans went bad, so the {exact_percent(policy.coverage)} guarantee can hold "
        f"while it misses defaults: here it covers {covered:,} of these {len(defaulters):,}. "
    )
    if len(defaulters) >= needed:
        note += f"`policy.per_class: true` holds {exact_percent(policy.coverage)} for defaulters too. "
    else:
        note += f"`policy.per_class` would cover them, but needs {needed} defaults. "
    if policy.rule == "set":
        note += (
            "The rule that suits such a book is `policy.rule: cutoff`, which proves that the default rate "
            "among approvals is under `policy.max_default_rate`."
        )
    return note.strip()


def _fit(scores: ScoreSource, data: Source, until: date | None) -> Iterator[Bundle]:
    monitor = scores.monitor
    decisions = read_calibration(monitor, data)
    if until and not len(decisions := decisions.filter(pc.less_equal(decisions["day"], until))):
        raise FeedError(f"{data.name} has no decision up to {until}")
    for version, given in by_model_version(with_outcomes(monitor, decisions, data, monitor.today())):
        rows = given
        try:
            _refuse_stray_days(monitor, given)
            rows, scale = scores.for_calibration(given, None)
            rows = scores.without_repeats(rows)
            if reversal := reversed_scores(rows):
                raise FeedError(
                    f"{reversal} `decisions.score` must rise with the risk, or as `decisions.scale` says, "
                    "and `outcomes.bad_value` must name the bad outcome"
                )
            # Arrow keeps what the reader has freed, and NumPy cannot use it.
            pa.default_memory_pool().release_unused()
            yield scores.fit(rows, version, scale)
        except FeedError as error:
            which = f", model version {version}" if version else ""
            if len(rows) < len(given):
                which += ", without repeats of an account and the rows that the scores were fitted on"
            raise FeedError(f"{data.name}{which}: {error}") from None


def _refuse_stray_days(monitor: Monitor, rows: pa.Table) -> None:
    """Decisions up to a bundle's last day are retrospective, so one late row would make months of them so."""
    days = np.sort(rows["day"].to_numpy())[-math.ceil(_STRAY_SHARE * len(rows)) - 1 :]
    if len(gaps := np.flatnonzero(np.diff(days) > np.timedelta64(_STRAY_DAYS, "D"))):
        last, stray = days[gaps[0]], len(days) - 1 - int(gaps[0])
        raise FeedError(
            f"its decisions end on {last}, but for {counted(stray, 'row')} dated up to {days[-1]}; "
            f"correct `{monitor.decisions.time}` there, or give --until {last}"
        )
