"""A sound bundle before outcomes mature: recent applicants, and old outcomes reweighted."""

from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.content import Bundle, Provisional
from reliax.config import Monitor
from reliax.formatting import counted, percent
from reliax.governance.bundles import load_bundle
from reliax.governance.events import Gate
from reliax.governance.state import MODEL_FAILURE, OUTCOME_BREACH
from reliax.health.forecast import repayment_change
from reliax.methods import reweighting
from reliax.methods.forecast import RepaymentChange
from reliax.methods.input_check import Inputs
from reliax.methods.surrogate import MINOR_SHARE
from reliax.recalibration.attempt import Attempt, try_candidate
from reliax.recalibration.data_gates import feed_faults
from reliax.recalibration.history import URGENT_DAYS, History
from reliax.recalibration.past_decisions import count_days, sample_decisions, with_inputs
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


def provisional_attempt(
    connection: sa.Connection, monitor: Monitor, history: History, day: date, vouched_by: str | None
) -> Attempt | None:
    """None where the incumbent needs no stand-in, or can have none. `monitor` is as that was fitted.

    `vouched_by` is an approver who states that a change which looks like a feed fault is real.
    """
    base = incumbent = history.incumbent
    # No weights mend a model that has lost its ranking.
    if not (base and base.labelled) or MODEL_FAILURE in history.suspensions:
        return None
    # Early outcomes suspend nothing, but they can show that a bundle will not hold.
    if not (history.suspensions or history.warned):
        return None
    if history.turned_down and (day - history.turned_down).days < URGENT_DAYS:
        words = f"A provisional bundle was rejected under {URGENT_DAYS} days ago."
        return Attempt(history, (Gate("eligible", False, words),))
    if base.provisional:
        base = load_bundle(connection, monitor.name, base.provisional.base_id)
    if len(base.reference.scores) < min(MIN_OUTCOMES, len(base.scores)):
        words = f"The calibration rows of bundle {base.id} have been erased, so they cannot be weighted."
        return Attempt(history, (Gate("outcomes", False, words),))

    rows = _recent(connection, monitor, history, day)
    gates = [_enough_decisions(history, rows)]
    if gates[-1].passed:
        gates.append(_real_change(connection, monitor, history, rows, day, vouched_by))
    if not gates[-1].passed:
        return Attempt(history, tuple(gates))
    support, kept = _reweigh(connection, monitor, history, base, rows, day)
    if vouched_by and not support[-1].passed:
        words = f"{support[-1].words} State again that the change is real when you next try."
        support[-1] = replace(support[-1], words=words)
    assumption = _assumption(support[0].figures.get("factor"))
    caution = (
        f"It is provisional: no mature outcome of these applicants has tested it. {assumption} "
        "It is suspended if outcomes disprove that, and replaced once they have matured."
    )
    cautions = (caution, gates[1].words) if vouched_by else (caution,)

    def fit(recent: pa.Table) -> Bundle:
        bundle = source_of(monitor).fit(recent, base.model_version, base.scale)
        return with_old_outcomes(bundle, base, kept, assumption)

    assert incumbent
    attempt = Attempt(history, (*gates, *support), cautions=cautions)
    return try_candidate(monitor, attempt, incumbent, rows, fit, day)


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


def _recent(connection: sa.Connection, monitor: Monitor, history: History, day: date) -> pa.Table:
    """A sample of the latest days since the change."""
    assert history.change_began
    days = count_days(connection, monitor, history, history.change_began, day)
    total = sum(count.decisions for count in days)
    while days and (day - days[0].day).days >= WANTED_DAYS and total - days[0].decisions >= WANTED_DECISIONS:
        total -= days.pop(0).decisions
    sample = sample_decisions(connection, monitor, history, days, WANTED_DECISIONS / max(total, 1))
    rows = with_inputs(connection, monitor, sample)
    rows = rows.append_column("label", pa.nulls(len(rows), pa.int8()))
    return source_of(monitor).without_repeats(rows).sort_by("decision_id")


def _enough_decisions(history: History, rows: pa.Table) -> Gate:
    days = pc.count_distinct(rows["day"]).as_py()
    words = (
        f"{len(rows):,} decisions over {counted(days, 'day')} have come since {history.change_began}; "
        f"{MIN_DECISIONS:,} over {MIN_DAYS} are needed."
    )
    return Gate("decisions", len(rows) >= MIN_DECISIONS and days >= MIN_DAYS, words, {"count": len(rows)})


def _real_change(
    connection: sa.Connection,
    monitor: Monitor,
    history: History,
    rows: pa.Table,
    day: date,
    vouched_by: str | None,
) -> Gate:
    if vouched_by:
        return Gate("data", True, f"{vouched_by} states that the change is real, and no fault of the feed.")
    assert history.incumbent
    # A feed may also have broken since the alarm.
    first = pc.min(rows["day"]).as_py()
    findings = investigate(connection, monitor, first, day, history.voided, history.incumbent.id)
    broken = [field for found in findings for field in found.fields if field.kind != "moved"]
    faults = [
        *feed_faults(monitor, history.incumbent, rows),
        *(f"{field.words}." for field in broken if field.share_of_score >= MINOR_SHARE),
    ][:3]
    if not faults and not any(suspension.feed_fault for suspension in history.suspensions.values()):
        return Gate("data", True, "The change shows no sign of a broken feed.")
    vouch = monitor.command("recalibrate", f"--date {day} --change-is-real --by NAME")
    words = f"Mend the feed and void those days, or if the change is real, say so with `{vouch}`."
    return Gate("data", False, " ".join(["The change looks like a fault of the feed.", *faults, words]))


def _reweigh(
    connection: sa.Connection, monitor: Monitor, history: History, base: Bundle, rows: pa.Table, day: date
) -> tuple[list[Gate], np.ndarray]:
    """The gates on what the weights rest on, and the places of the labelled rows that stand for today."""
    labelled, reference, scores = base.labelled, base.reference, base.snap(rows["score"].to_numpy())
    assert labelled and history.change_began
    likeness = reweighting.likeness(
        _matrix(reference.inputs, reference.scores), _matrix(base.fields.encode(rows), scores)
    )
    known = likeness.strangers <= MAX_STRANGERS
    words = (
        f"{percent(likeness.strangers)} of recent applicants are unlike the calibration's; "
        f"up to {MAX_STRANGERS:.0%} may be."
    )
    # Only their own outcomes speak for strangers. For others, a change in who applies does not undo what
    # earlier loans have shown of repayment.
    breaches = [each.began for each in history.unmended if each.cause == OUTCOME_BREACH]
    first = min((each.began for each in history.unmended), default=history.change_began)
    since = max(filter(None, [*breaches, history.warned]), default=first)
    with writing(monitor.name) as counting:
        change = repayment_change(counting, monitor, base.id, since if known else history.change_began, day)
    if known and history.suspensions and not breaches and not (change and change.low > 1):
        gate = Gate("applicants", True, words, {"strangers": likeness.strangers})
    else:
        gate = _early_outcomes(change, "Repayment has changed." if known else words)
    if not gate.passed:
        return [gate], np.empty(0, np.intp)

    weights = np.zeros(len(base.scores))
    by_fields = likeness.weights if known else np.ones(len(reference.scores))
    weights[reference.places] = reweighting.score_weights(reference.scores, scores, by_fields)
    risks, factor = labelled.brackets.probability(labelled.scores), gate.figures.get("factor", 1.0)
    kept = reweighting.thinned(weights[labelled.rows], risks, labelled.labels, factor)
    bad = int(labelled.labels[kept].sum())
    words = (
        f"{len(kept):,} of the calibration's {len(labelled.labels):,} outcomes, {bad:,} of them bad, "
        f"stand for these applicants; {MIN_OUTCOMES}, of both classes, are needed."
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
