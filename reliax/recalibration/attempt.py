"""One attempt at a candidate: gather the data, gate it, fit on the earlier rows and test on the later."""

from dataclasses import dataclass, replace
from datetime import date
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.errors import ConfigError, FeedError
from reliax.evidence.assessing import Assessor
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import Source
from reliax.governance.assessors import fit_assessor
from reliax.governance.bundles import load_bundle
from reliax.governance.events import Gate, SideBySide
from reliax.governance.state import MonitorState
from reliax.methods.holdout import later_rows
from reliax.methods.scales import Scale
from reliax.outcomes.calibration import with_outcomes
from reliax.progress import progress
from reliax.recalibration import calibration_file, cohorts, trial
from reliax.recalibration.cohorts import Cohorts
from reliax.recalibration.comparison import compare
from reliax.recalibration.data_gates import data_gates
from reliax.recalibration.history import History, load_history
from reliax.recalibration.past_decisions import Scope
from reliax.scores import ScoreSource, source_of


@dataclass(frozen=True)
class Attempt:
    history: History
    gates: tuple[Gate, ...]
    file: str | None = None
    same_model: bool = True  # the scores are known to be from the incumbent's model
    # The rest is set once the data has passed its gates.
    candidate: Assessor | None = None
    tested_until: date | None = None
    comparison: tuple[SideBySide, ...] = ()
    cautions: tuple[str, ...] = ()
    no_provisional: str | None = None  # why none can stand in for a candidate that failed

    @property
    def failed(self) -> list[Gate]:
        return [gate for gate in self.gates if not gate.passed]


def from_warehouse(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, history: History, day: date
) -> Attempt:
    assert history.incumbent
    monitor = source_of(monitor).of_bundle(history.incumbent).monitor
    monitor = calibration_file.with_fields(monitor, history.incumbent.fields.names)
    scope = Scope(monitor.name, state.voided, history.same_model, bool(monitor.decisions.booked))
    found = cohorts.from_warehouse(connection, monitor, scope, history, day)
    attempt = Attempt(history, tuple(data_gates(monitor, history, found, from_file=False)))
    return _try(monitor, attempt, history.incumbent, found, history.incumbent.scale, day)


@dataclass(frozen=True)
class Offer:
    """Data that is brought for a candidate, with its outcomes."""

    name: str
    scores: ScoreSource
    rows: pa.Table


def read_offer(monitor: Monitor, data: Source, day: date) -> Offer:
    """It may load the tape, so it runs outside any transaction."""
    scores = source_of(
        calibration_file.with_fields(monitor, calibration_file.fields_in(monitor, data))
    ).pinned()
    return Offer(data.name, scores, with_outcomes(monitor, read_calibration(scores.monitor, data), data, day))


def from_file(connection: sa.Connection, state: MonitorState, data: Offer, day: date) -> Attempt:
    scores, monitor = data.scores, data.scores.monitor
    version, given = calibration_file.choose_version(monitor, state, data.name, data.rows)
    history = load_history(connection, monitor, state, version)
    try:
        rows, scale = scores.for_calibration(given, history.incumbent)
        same_model = calibration_file.is_same_model(connection, scores, history, rows)
        if not same_model and scale:
            rows, scale = scores.for_calibration(given, None)
    except FeedError as error:
        raise FeedError(f"{data.name}: {error}") from None
    found = cohorts.from_file(monitor, rows, history.change_began if same_model else None, day)
    gates = tuple(data_gates(monitor, history, found, from_file=True))
    attempt = Attempt(history, gates, PurePath(data.name).name, same_model)
    if history.change_began and pc.any(pc.less(found.rows["day"], history.change_began)).as_py():
        caution = (
            f"The file holds decisions from before the change of {history.change_began}. "
            "Approve it only if they stand for today's model and applicants."
        )
        attempt = replace(attempt, cautions=(caution,))
    # A new model version replaces nothing, so it is shown beside the newest bundle.
    beside = history.incumbent or load_bundle(connection, monitor.name, list(state.active.values())[-1])
    scores.check_kind(beside)
    return _try(monitor, attempt, beside, found, scale, day)


def _try(
    monitor: Monitor, attempt: Attempt, beside: Bundle, found: Cohorts, scale: Scale | None, day: date
) -> Attempt:
    if attempt.failed:
        return attempt
    held_out = later_rows(cohorts.day_numbers(found.rows), found.counted)
    fitted, later = found.rows.filter(~held_out), found.rows.filter(held_out)
    with progress("Fitting and testing a candidate"):
        try:
            candidate = fit_assessor(monitor, source_of(monitor).fit(fitted, attempt.history.version, scale))
        except FeedError as error:
            gate = Gate("fit", False, f"The earlier rows cannot be fitted: {error}.")
            return replace(attempt, gates=(*attempt.gates, gate))
        rival = fit_rival(monitor, beside) if attempt.same_model else None
        gates = (
            trial.eligibility_gate(monitor, candidate.bundle, attempt.history.barred, day),
            trial.inputs_gate(monitor, candidate, later),
            *trial.outcome_gates(candidate, rival, fitted, later),
        )
        return replace(
            attempt,
            gates=attempt.gates + gates,
            candidate=candidate,
            tested_until=pc.max(later["day"]).as_py(),
            comparison=compare(monitor, beside, rival, candidate, fitted, later),
        )


def fit_rival(monitor: Monitor, incumbent: Bundle) -> Assessor | None:
    try:
        return fit_assessor(monitor, incumbent)
    except ConfigError:
        # The policy asks for groups that the incumbent lacks, which may be why it is being replaced.
        return None
