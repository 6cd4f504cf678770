"""Tries rules and targets on decisions with known outcomes. Nothing is written to the warehouse."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.bundle.content import Bundle, Labelled
from reliax.bundle.fields import places_in
from reliax.bundle.fitting import fit_labelled
from reliax.config import Monitor, Policy
from reliax.errors import ConfigError, FeedError, ReliaxError
from reliax.evidence.simulation import FOLDS, Simulation, Trial, simulate_policies
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import Location, Source, source_at
from reliax.governance.bundles import load_bundle
from reliax.governance.state import load_state
from reliax.outcomes.calibration import with_outcomes
from reliax.progress import progress
from reliax.recalibration.calibrate import by_model_version
from reliax.scores import source_of
from reliax.warehouse.database import URL_VARIABLE, NoWarehouse, reading

MIN_ROWS = 50
_COVERAGES = (0.9, 0.95, 0.99)
_SHARES_OF_THE_BASE_RATE = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Choices:
    """What to try, besides the monitor's own policy."""

    margin: float | None = None
    loss: float | None = None
    coverages: Sequence[float] = ()
    max_default_rates: Sequence[float] = ()


@dataclass(frozen=True)
class Study:
    model_version: str | None
    rows: int
    default_rate: float
    notes: tuple[str, ...]
    simulation: Simulation


def simulate(monitor: Monitor, data: Location | None, choices: Choices) -> list[Study]:
    """One study for each model version."""
    if monitor.outcomes is None:
        raise ConfigError(f"{monitor.file} has no `outcomes`, and a simulation needs them")
    _check(choices)
    bundles: dict[str | None, Bundle] = {}
    with suppress(NoWarehouse), reading() as connection:
        state = load_state(connection, monitor.name)
        serving = state.serving(monitor.decisions.model_version is not None) if state.active else {}
        bundles = {version: load_bundle(connection, monitor.name, name) for version, name in serving.items()}
    if data is None and not bundles:
        raise ReliaxError(f"{monitor.name} has no bundle yet; give decisions with outcomes as --data FILE")
    with progress("Simulating"):
        if data is None:
            return [_on_bundle(monitor, choices, bundle) for bundle in bundles.values()]
        scores, source, studies = source_of(monitor).pinned(), source_at(data), []
        for version, given in by_model_version(_labelled_rows(scores.monitor, source)):
            active = bundles.get(version)
            # A bundle's rules say nothing of another model's scores.
            active = None if active is None or scores.made(active) is False else active
            rows = scores.without_repeats(scores.for_calibration(given, active)[0])
            studies.append(_on_file(scores.monitor, choices, active, rows, version, source))
        return studies


def _labelled_rows(monitor: Monitor, source: Source) -> pa.Table:
    """Data with no labels takes them from the loan tape, by way of a throwaway warehouse."""
    rows = read_calibration(monitor, source)
    if rows["label"].null_count < len(rows):
        return rows
    real = os.environ.get(URL_VARIABLE, "")
    with TemporaryDirectory() as folder:
        os.environ[URL_VARIABLE] = f"sqlite:///{folder}/tape.db"
        try:
            return with_outcomes(monitor, rows, source, monitor.today())
        finally:
            os.environ[URL_VARIABLE] = real


def _on_bundle(monitor: Monitor, choices: Choices, bundle: Bundle) -> Study:
    labelled = _enough(bundle.labelled, f"bundle {bundle.id}")
    grouping = labelled.grouping(monitor.policy.per_group)
    trial = Trial(labelled.scores, labelled.labels, grouping, lender=None, cross_fit=True)
    note = f"Cross-fitted in {FOLDS} folds of the calibration rows of bundle {bundle.id}."
    return _study(monitor, choices, bundle.model_version, labelled, trial, len(bundle.scores), note)


def _on_file(
    monitor: Monitor,
    choices: Choices,
    active: Bundle | None,
    rows: pa.Table,
    version: str | None,
    data: Source,
) -> Study:
    """Rules come from the active bundle if the file is mostly new to it, and else from the file itself."""
    known = rows.filter(rows["label"].is_valid())
    if len(known) < MIN_ROWS:
        raise FeedError(
            f"{data.name} has {len(known)} outcomes for a model version; a simulation needs {MIN_ROWS}"
        )
    if active and active.labelled:
        seen = pc.is_in(known["decision_id"], pa.array(active.labelled.decision_ids, pa.string()))
        fresh = known.filter(pc.invert(seen))
        if len(fresh) >= MIN_ROWS and 2 * len(fresh) > len(known):
            repeats = len(known) - len(fresh)
            note = f"Rules from bundle {active.id}, tried on {data.name}"
            note += f", without the {repeats:,} rows that it was fitted on." if repeats else "."
            trial = _trial(monitor, active.labelled, fresh, cross_fit=False)
            return _study(
                monitor, choices, active.model_version, active.labelled, trial, len(rows) - repeats, note
            )
    # In a bundle's order, so that the folds do not depend on the file's.
    rows = rows.sort_by("decision_id")
    labelled = _enough(fit_labelled(monitor, rows, rows["score"].to_numpy()), data.name)
    trial = _trial(monitor, labelled, rows.take(labelled.rows), cross_fit=True)
    return _study(
        monitor,
        choices,
        version,
        labelled,
        trial,
        len(rows),
        f"Cross-fitted in {FOLDS} folds of {data.name}.",
    )


def _trial(monitor: Monitor, labelled: Labelled, rows: pa.Table, cross_fit: bool) -> Trial:
    grouping = labelled.grouping(monitor.policy.per_group)
    if grouping:
        grouping = replace(grouping, codes=places_in(grouping.groups, rows, grouping.column))
    lender = 1 + places_in(("approve", "decline"), rows, "decision")
    scores, labels = rows["score"].to_numpy(), rows["label"].to_numpy()
    return Trial(scores, labels, grouping, lender if lender.any() else None, cross_fit)


def _study(
    monitor: Monitor,
    choices: Choices,
    version: str | None,
    labelled: Labelled,
    trial: Trial,
    applications: int,
    note: str,
) -> Study:
    """Rules are fitted on `labelled`. `applications` counts the trial's rows and those with no outcome."""
    assert monitor.outcomes
    policy, notes = monitor.policy, [note]
    money = {"margin": choices.margin or policy.margin, "loss": choices.loss or policy.loss}
    if monitor.outcomes.score_horizon != monitor.outcomes.label_horizon:
        money = {"margin": None, "loss": None}
        notes.append("Margin, `bracket` and `zones` are left out: the score and labels differ in horizon.")
    elif None in money.values():
        notes.append("Give both --margin and --loss to see the margin, and the `bracket` and `zones` rules.")
    policy = policy.model_copy(update=money)
    if len(trial.scores) < applications:
        notes.append(
            f"Only {len(trial.scores):,} of {applications:,} applications count, as when only booked "
            "loans have outcomes. The figures are per 1,000 of those, and say nothing of applicants who were "
            "declined."
        )
    notes.append(
        "The lender alone is its own decisions, and a rule that differs from one sends it to review."
        if trial.lender is not None
        else f"The lender alone approves scores under {policy.break_even or 0.5:.3g}; these rows hold none "
        "of its own decisions. To use those, give --data FILE with the column `decisions.decision`."
    )
    notes.append(
        "Reviewed applications count for nothing. The input check would send about "
        f"{policy.review_below * 100:g}% more to a person."
    )
    policies = list(_policies(policy, choices, float(labelled.labels.mean())))
    simulation = simulate_policies(policy, policies, labelled, trial)
    return Study(version, len(trial.scores), float(trial.labels.mean()), tuple(notes), simulation)


def _policies(policy: Policy, choices: Choices, base_rate: float) -> Iterator[Policy]:
    for coverage in sorted({policy.coverage, *(choices.coverages or _COVERAGES)}):
        yield policy.model_copy(update={"rule": "set", "coverage": coverage})
    if policy.break_even:
        yield from (policy.model_copy(update={"rule": rule}) for rule in ("bracket", "zones"))
    rates = choices.max_default_rates or [float(f"{s * base_rate:.2g}") for s in _SHARES_OF_THE_BASE_RATE]
    for rate in sorted({*rates, policy.max_default_rate or rates[0]}):
        yield policy.model_copy(update={"rule": "cutoff", "max_default_rate": rate})


def _enough(labelled: Labelled | None, origin: str) -> Labelled:
    if labelled is None or len(labelled.labels) < MIN_ROWS:
        raise ReliaxError(f"{origin} has under {MIN_ROWS} outcomes; give more as --data FILE")
    return labelled


def _check(choices: Choices) -> None:
    for option, shares in (
        ("--coverage", choices.coverages),
        ("--max-default-rate", choices.max_default_rates),
    ):
        if not all(0 < share < 1 for share in shares):
            raise ReliaxError(f"{option} must lie between 0 and 1, as in 0.05 or 0.95")
    for option, amount in (("--margin", choices.margin), ("--loss", choices.loss)):
        if amount is not None and not 0 < amount < np.inf:
            raise ReliaxError(f"{option} must be a positive amount")
