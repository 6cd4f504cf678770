"""One attempt at a candidate: gather the data, gate it, fit on the earlier rows and test on the later."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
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
from reliax.outcomes.calibration import with_outcomes
from reliax.progress import progress
from reliax.recalibration import calibration_file, cohorts, trial
from reliax.recalibration.comparison import compare
from reliax.recalibration.data_gates import data_gates
from reliax.recalibration.history import History, load_history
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
    no_provisional: Gate | None = None  # why none can stand in for a candidate that failed

    @property
    def failed(self) -> list[Gate]:
        return [gate for gate in self.gates if not gate.passed]


def from_warehouse(connection: sa.Connection, monitor: Monitor, history: History, day: date) -> Attempt:
    """`monitor` is as the incumbent was fitted."""
    incumbent = history.incumbent
    assert incumbent
    found = cohorts.from_warehouse(connection, monitor, history, day)
    attempt = Attempt(history, tuple(data_gates(monitor, history, found, from_file=False)))
    fit = partial(source_of(monitor).fit, model_version=history.version, scale=incumbent.scale)
    return try_candidate(monitor, attempt, incumbent, found.rows, fit, day)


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
    fit = partial(scores.fit, model_version=version, scale=scale)
    return try_candidate(monitor, attempt, beside, found.rows, fit, day)


def try_candidate(
    monitor: Monitor,
    attempt: Attempt,
    beside: Bundle,
    rows: pa.Table,
    fit: Callable[[pa.Table], Bundle],
    day: date,
) -> Attempt:
    """If the data has passed its gates: fits on the earlier rows, and tests on the later."""
    if attempt.failed:
        return attempt
    known = rows["label"].is_valid().to_numpy()
    held_out = later_rows(cohorts.day_numbers(rows), known if known.any() else ~known)
    fitted, later = rows.filter(~held_out), rows.filter(held_out)
    with progress("Fitting and testing a candidate"):
        try:
            candidate = fit_assessor(monitor, fit(fitted))
        except FeedError as error:
            gate = Gate("fit", False, f"The earlier rows cannot be fitted: {error}.")
            return replace(attempt, gates=(*attempt.gates, gate))
        rival = None
        if attempt.same_model:
            # The policy may ask for groups that the incumbent lacks, which is why it is being replaced.
            with suppress(ConfigError):
                rival = fit_assessor(monitor, beside)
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
