"""A way back from a suspension before outcomes mature: recent applicants, and old outcomes reweighted."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.content import Bundle, Provisional
from reliax.config import Monitor
from reliax.formatting import percent
from reliax.governance.assessors import fit_assessor
from reliax.governance.bundles import load_bundle
from reliax.governance.events import Gate
from reliax.governance.state import MODEL_FAILURE, OUTCOME_BREACH, MonitorState
from reliax.health.forecast import repayment_change
from reliax.methods import reweighting
from reliax.methods.forecast import RepaymentChange
from reliax.methods.holdout import later_rows
from reliax.methods.input_check import Inputs
from reliax.recalibration import calibration_file, trial
from reliax.recalibration.attempt import Attempt, fit_rival
from reliax.recalibration.cohorts import day_numbers
from reliax.recalibration.comparison import compare
from reliax.recalibration.data_gates import feed_faults
from reliax.recalibration.history import History
from reliax.recalibration.past_decisions import Scope, count_days, sample_decisions, with_inputs
from reliax.scores import source_of
from reliax.scoring.investigation import investigate
from reliax.warehouse.database import writing

# One day is not like the next, and a reference of fewer rows makes a weak drift test.
MIN_DECISIONS, MIN_DAYS = 3_000, 3
WANTED_DECISIONS, WANTED_DAYS = 12_000, 28
MAX_STRANGERS = 0.05
MIN_OUTCOMES = 300
# Early outcomes bound a change once its upper end is within this factor of its estimate.
MAX_SPREAD = 1.5
# A field with less of the score than this may break, and the weights stay sound.
_MATTERS = 0.015


def can_be_provisional(state: MonitorState, history: History) -> bool:
    """No weights mend a model that has lost its ranking."""
    bundle = history.incumbent
    return bool(
        history.suspended and bundle and bundle.labelled and MODEL_FAILURE not in state.suspensions[bundle.id]
    )


def provisional_attempt(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    history: History,
    day: date,
    vouched_by: str | None,
) -> Attempt:
    """`vouched_by` is an approver who states that a change which looks like a feed fault is real."""
    incumbent, since = history.incumbent, history.change_began
    assert incumbent and since
    monitor = calibration_file.with_fields(
        source_of(monitor).of_bundle(incumbent).monitor, incumbent.fields.names
    )
    base = (
        load_bundle(connection, monitor.name, incumbent.provisional.base_id)
        if incumbent.provisional
        else incumbent
    )
    rows = _recent(connection, monitor, state, history, day)
    days = pc.count_distinct(rows["day"]).as_py()
    words = (
        f"{len(rows):,} decisions over {days} days have come since {since}; "
        f"{MIN_DECISIONS:,} over {MIN_DAYS} are needed."
    )
    gates = [Gate("decisions", len(rows) >= MIN_DECISIONS and days >= MIN_DAYS, words, {"count": len(rows)})]
    if gates[0].passed:
        gates.append(_real_change(connection, monitor, state, incumbent, rows, day, vouched_by))
    if not gates[-1].passed:
        return Attempt(history, tuple(gates))

    held_out = later_rows(day_numbers(rows), np.ones(len(rows), bool))
    fitted, later = rows.filter(~held_out), rows.filter(held_out)
    breached = any(OUTCOME_BREACH in state.suspensions[name] for name in (base.id, incumbent.id))
    with writing(monitor.name) as counting:
        change = repayment_change(counting, monitor, base.id, since, day)
    support, kept = _reweigh(base, rows, change, breached)
    if not support[-1].passed:
        return Attempt(history, (*gates, *support))

    assumption = _assumption(support[0].figures.get("factor"))
    bundle = with_old_outcomes(
        source_of(monitor).fit(fitted, base.model_version, base.scale), base, kept, assumption
    )
    candidate = fit_assessor(monitor, bundle)
    return Attempt(
        history,
        (
            *gates,
            *support,
            trial.eligibility_gate(monitor, bundle, history.barred, day),
            trial.inputs_gate(monitor, candidate, later),
        ),
        candidate=candidate,
        tested_until=pc.max(later["day"]).as_py(),
        comparison=compare(monitor, incumbent, fit_rival(monitor, incumbent), candidate, fitted, later),
        cautions=(
            f"It is provisional: no mature outcome of these applicants has tested it. {assumption} "
            "It is suspended if outcomes disprove that, and replaced once they have matured.",
            *([gates[1].words] if vouched_by else []),
        ),
    )


def with_old_outcomes(bundle: Bundle, base: Bundle, kept: np.ndarray, assumption: str) -> Bundle:
    """A bundle of recent applicants, with the base's labelled rows at `kept` as its labelled set."""
    old = base.labelled
    assert old and not base.provisional
    # By score and outcome, since a base of format 1 is in order of id.
    kept = kept[np.lexsort((old.labels[kept], old.scores[kept]))]
    order = np.lexsort((old.labels, old.scores))
    people = base.people.take(old.rows[kept])
    people = people.select([name for name in people.column_names if name != "segment"])
    return replace(
        bundle,
        labelled=replace(old.take(kept), rows=len(bundle.scores) + np.arange(len(kept))),
        rows=pa.concat_tables([bundle.people, people], promote_options="default"),
        provisional=Provisional(assumption, base.id, old.scores[order], old.labels[order]),
    )


def _recent(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, history: History, day: date
) -> pa.Table:
    """A sample of the latest days since the change."""
    assert history.change_began
    scope = Scope(monitor.name, state.voided, history.same_model, bool(monitor.decisions.booked))
    days = count_days(connection, scope, history.change_began, day)
    older = [count for count in days if count.day <= day - timedelta(WANTED_DAYS)]
    while older and sum(count.decisions for count in days[1:]) >= WANTED_DECISIONS:
        del days[0], older[0]
    share = min(WANTED_DECISIONS / max(sum(count.decisions for count in days), 1), 1.0)
    rows = with_inputs(connection, monitor, sample_decisions(connection, scope, days, share))
    rows = rows.append_column("label", pa.nulls(len(rows), pa.int8()))
    return source_of(monitor).without_repeats(rows).sort_by("decision_id")


def _real_change(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    incumbent: Bundle,
    rows: pa.Table,
    day: date,
    vouched_by: str | None,
) -> Gate:
    if vouched_by:
        return Gate("data", True, f"{vouched_by} states that the change is real, and no fault of the feed.")
    # A feed may also have broken since the alarm.
    findings = investigate(
        connection, monitor, pc.min(rows["day"]).as_py(), day, list(state.voided), incumbent.id
    )
    broken = [field for found in findings for field in found.fields if field.kind != "moved"]
    faults = [
        *feed_faults(monitor, incumbent, rows),
        *(f.words for f in broken if f.share_of_score >= _MATTERS),
    ][:3]
    if not faults and not any(entry.event.feed_fault for entry in state.suspensions[incumbent.id].values()):
        return Gate("data", True, "The change shows no sign of a broken feed.")
    vouch = monitor.command("recalibrate", f"--date {day} --change-is-real --by NAME")
    words = f"Mend the feed and void those days, or if the change is real, say so: {vouch}"
    return Gate("data", False, " ".join(["The change looks like a fault of the feed.", *faults, words]))


def _reweigh(
    base: Bundle, rows: pa.Table, change: RepaymentChange | None, breached: bool
) -> tuple[list[Gate], np.ndarray]:
    """The gates on what the weights rest on, and the places of the labelled rows that stand for today."""
    labelled, reference, scores = base.labelled, base.reference, base.snap(rows["score"].to_numpy())
    assert labelled
    likeness = reweighting.likeness(
        _matrix(reference.inputs, reference.scores), _matrix(base.fields.encode(rows), scores)
    )
    known = likeness.strangers <= MAX_STRANGERS
    words = (
        f"{percent(likeness.strangers)} of recent applicants are unlike the calibration's; "
        f"up to {MAX_STRANGERS:.0%} may be."
    )
    factor = 1.0
    if known and not breached and not (change and change.low > 1):
        gate = Gate("applicants", True, words, {"strangers": likeness.strangers})
    else:
        gate = _early_outcomes(change, "Repayment has changed." if known else words)
        factor = gate.figures.get("factor", 1.0)
    if not gate.passed:
        return [gate], np.empty(0, np.intp)

    weights = np.zeros(len(base.scores))
    by_fields = likeness.weights if known else np.ones(len(reference.scores))
    weights[reference.places] = reweighting.score_weights(reference.scores, scores, by_fields)
    risks = labelled.brackets.probability(labelled.scores)
    kept = reweighting.thinned(weights[labelled.rows], risks, labelled.labels, factor)
    bad = int(labelled.labels[kept].sum())
    words = (
        f"{len(kept):,} of the calibration's {len(labelled.labels):,} outcomes, {bad:,} of them bad, "
        f"stand for "
        f"these applicants; {MIN_OUTCOMES}, of both classes, are needed."
    )
    enough = len(kept) >= MIN_OUTCOMES and 0 < bad < len(kept)
    return [gate, Gate("outcomes", enough, words, {"count": len(kept), "needed": MIN_OUTCOMES})], kept


def _early_outcomes(change: RepaymentChange | None, why: str) -> Gate:
    if change is None or change.high > MAX_SPREAD * max(change.odds_factor, 1):
        lack = (
            "There are too few of them yet."
            if change
            else "There are none yet, for these loans or for the calibration's at the same age."
        )
        return Gate("early outcomes", False, f"{why} Early outcomes must bound the change first. {lack}")
    words = (
        f"{why} Early outcomes put the odds of default at {change.odds_factor:.2f} times the calibration's, "
        f"and at most {change.high:.2f} with 95% confidence."
    )
    return Gate("early outcomes", True, words, {"factor": round(max(change.high, 1.0), 3)})


def _assumption(factor: float | None) -> str:
    if factor is None:
        return "It assumes that today's applicants repay as those like them did in the calibration data."
    return (
        f"It assumes that the odds of default at each score are at most {factor:.2f} times the calibration's."
    )


def _matrix(inputs: Inputs, scores: np.ndarray) -> np.ndarray:
    return np.column_stack([scores, inputs.amounts, inputs.codes])
