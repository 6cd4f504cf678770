"""The gates that the data must pass before a candidate is fitted."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.bundle.content import Bundle
from reliax.columns import feature
from reliax.config import Monitor
from reliax.formatting import exact_percent
from reliax.governance.events import Gate
from reliax.recalibration.calibrate import reversed_scores
from reliax.recalibration.cohorts import Cohorts
from reliax.recalibration.history import History

MIN_PER_CLASS = 20
MIN_REFERENCE_FILE = 500
# A field whose commonest bin held less than this share of the reference is expected to vary.
_VARIED = 0.9


def data_gates(monitor: Monitor, history: History, cohorts: Cohorts, from_file: bool) -> list[Gate]:
    incumbent = history.incumbent
    if incumbent and incumbent.labelled and not cohorts.labelled:
        source = "The file holds no outcomes" if monitor.outcomes else "The monitor has no `outcomes`"
        words = f"{source}, and a bundle without them would end the guarantee of bundle {incumbent.id}."
        return [Gate("outcomes", False, words, {"outcomes": 0})]
    needed = monitor.policy.min_outcomes
    if from_file and not cohorts.labelled:
        needed = min(needed, MIN_REFERENCE_FILE)
    gates = list(_amounts(monitor, history, cohorts, needed))
    if not all(gate.passed for gate in gates):
        return gates
    if history.last_try and not from_file:
        gates.append(_new_data(cohorts, history.last_try.event.tested_until))
    if cohorts.labelled:
        gates.append(_both_classes(cohorts.rows))
    faults = list(feed_faults(monitor, incumbent, cohorts.rows))
    words = " ".join(faults[:3]) or "The scores, fields and outcomes show no sign of a broken feed."
    return [*gates, Gate("data", not faults, words, {"faults": len(faults)})]


def _amounts(monitor: Monitor, history: History, cohorts: Cohorts, needed: int) -> Iterator[Gate]:
    """Immature and incomplete cohorts are left out. They fail their gate only if that leaves too few."""
    count, left_out = int(cohorts.counted.sum()), cohorts.left_out
    kind = "mature outcomes" if cohorts.labelled else "decisions"
    words = f"{count:,} {kind}"
    if cohorts.changed:
        words += f" since the change began on {cohorts.since}"
    elif cohorts.since:
        words += f" since {cohorts.since}"
    words += f"{', in a sample of the latest days' if cohorts.sampled else ''}; {needed:,} are needed."
    if count < needed:
        words = f"Too few {'outcomes' if cohorts.labelled else 'decisions'}: {words}"
    first = min((each.began for each in history.suspensions.values()), default=history.warned)
    if cohorts.changed and first and first != cohorts.since:
        words += f" Other evidence dates it to {first}, and only the days after both dates stand for today."
    if earlier := left_out["earlier"]:
        words += f" {earlier:,} earlier rows are left out."
    if erased := left_out["erased"]:
        words += (
            f" {erased:,} more lack stored inputs: they were erased, or scored before a field was listed."
        )
    if not cohorts.labelled and left_out["immature"]:
        words += f" {left_out['immature']:,} rows are dated after the run's date."
    figures = {"count": count, "needed": needed, "earlier": earlier, "erased": erased}
    yield Gate("outcomes" if cohorts.labelled else "decisions", count >= needed, words, figures)
    if not (cohorts.labelled and monitor.outcomes):
        return

    horizon, young = monitor.outcomes.label_horizon, left_out["immature"]
    words = f"Every cohort is at least {horizon} days old."
    if young:
        words = f"{young:,} loans are immature (under {horizon} days old) and left out."
    yield Gate("maturity", count >= needed or not young, words, {"horizon_days": horizon, "immature": young})

    due, arrived, share = left_out["incomplete"], left_out["arrived"], monitor.policy.completeness
    words = f"Every cohort has at least {exact_percent(share)} of its outcomes."
    if due:
        words = (
            f"Incomplete cohorts are left out: {arrived:,} of their {due:,} due outcomes have arrived, "
            f"and {exact_percent(share)} must."
        )
        if count < needed and not monitor.decisions.booked:
            words += " If only booked loans get outcomes, set `decisions.booked`."
    yield Gate("completeness", count >= needed or not due, words, {"due": due, "arrived": arrived})


def _new_data(cohorts: Cohorts, tested_until: date) -> Gate:
    """So the later rows are all unseen, and a failed gate cannot be retried until it passes by luck."""
    new = int(cohorts.counted[pc.greater(cohorts.rows["day"], tested_until).to_numpy()].sum())
    seen = int(cohorts.counted.sum()) - new
    words = (
        f"{new:,} rows are new since the last candidate, and {seen:,} were used to test it; half must be new."
    )
    return Gate("new data", new >= seen, words, {"new": new, "seen": seen})


def _both_classes(rows: pa.Table) -> Gate:
    repaid, bad = np.bincount(rows["label"].drop_null().to_numpy(), minlength=2).tolist()
    words = f"{bad:,} loans went bad and {repaid:,} did not; each class needs {MIN_PER_CLASS}."
    if not (bad and repaid):
        words = f"The outcomes are all of one class: {words}"
    return Gate("both classes", min(bad, repaid) >= MIN_PER_CLASS, words, {"bad": bad, "repaid": repaid})


def feed_faults(monitor: Monitor, incumbent: Bundle | None, rows: pa.Table) -> Iterator[str]:
    """A refit would make a broken feed the new normal, and so end the alarm that it raised."""
    if np.ptp(rows["score"].to_numpy()) == 0:
        yield "Every score is the same."
    if reversal := reversed_scores(rows):
        yield reversal
    for bins in incumbent.bins[1:] if incumbent else ():
        varied = bins.name in monitor.features.names and max(bins.reference) < _VARIED * sum(bins.reference)
        if varied and pc.count_distinct(rows[feature(bins.name)], mode="all").as_py() == 1:
            yield f"{bins.name} is blank or constant throughout, and was not in the active bundle."
