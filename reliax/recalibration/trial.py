"""A candidate on trial: how it does on the later rows, and the gates on those figures."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from reliax.bundle.claims import Claims
from reliax.bundle.content import Bundle, Labelled
from reliax.bundle.fields import places_in
from reliax.config import Monitor
from reliax.evidence.assessing import Assessor
from reliax.formatting import exact_percent, percent
from reliax.governance.events import Gate
from reliax.methods import gate
from reliax.methods.conformal import holds


def claimed_outcomes(candidate: Assessor, rows: pa.Table) -> pa.Table:
    """The rows with an outcome for which the candidate claims something."""
    if not (candidate.bundle.labelled and candidate.claims):
        return rows[:0]
    scores = rows["score"].to_numpy()
    claimed = candidate.bundle.labelled.reaches(scores) & ~candidate.claims.sets(rows, scores).thin
    return rows.filter(claimed & rows["label"].is_valid().to_numpy())


def missed(claims: Claims, rows: pa.Table) -> np.ndarray:
    return ~holds(claims.sets(rows, rows["score"].to_numpy()).codes, rows["label"].to_numpy())


def outcome_gates(
    candidate: Assessor, rival: Assessor | None, fitted: pa.Table, later: pa.Table
) -> list[Gate]:
    """`rival` is the incumbent, where it is known to be for the same model."""
    labelled, claims = candidate.bundle.labelled, candidate.claims
    if not (labelled and claims) or candidate.bundle.provisional:
        return []
    before, after = claimed_outcomes(candidate, fitted), claimed_outcomes(candidate, later)
    if len(after) < gate.MIN_GROUP_ROWS:
        words = (
            f"The candidate guarantees only {len(after)} of the later outcomes: its thresholds rest "
            f"on too few rows for {exact_percent(claims.coverage)} coverage, "
            "or the scores have left its range."
        )
        return [Gate("coverage", False, words, {"rows": len(after)})]
    misses = missed(claims, before), missed(claims, after)
    gates = [_coverage(*misses, claims.coverage)]
    if groups := list(_groups(candidate, labelled, before, after)):
        gates.append(_group_coverage(groups, *misses, claims.coverage))
    return [*gates, _calibration(labelled, rival.bundle.labelled if rival else None, after)]


def inputs_gate(monitor: Monitor, candidate: Assessor, later: pa.Table) -> Gate:
    """A candidate whose period straddles a change would be suspended as soon as it was promoted."""
    bundle, test = candidate.bundle, candidate.bundle.drift
    counts = bundle.drift_counts(later, bundle.fields.encode(later), candidate.claims)
    evidence = test.weigh(test.advance(test.start(), counts, monitor.policy.drift_tolerance))
    words = f"On the {len(later):,} later applicants, the candidate's drift test gives {evidence.level}."
    return Gate("inputs", evidence.level != "ALARM", words, {"rows": len(later), "level": evidence.level})


def eligibility_gate(monitor: Monitor, bundle: Bundle, barred: dict[str, str], day: date) -> Gate:
    age, end = monitor.policy.bundle_max_age_days, monitor.day_of(bundle.period_end)
    if bundle.id in barred:
        return Gate("eligible", False, f"This data gives bundle {bundle.id}, which {barred[bundle.id]}.")
    if age and end + timedelta(age) <= day:
        words = (
            f"Its period ends on {end}, so under `policy.bundle_max_age_days` it would be expired already."
        )
        return Gate("eligible", False, words)
    return Gate("eligible", True, "It has not been rejected or active before, and has not expired.")


def _coverage(before: np.ndarray, after: np.ndarray, target: float) -> Gate:
    test = gate.check_coverage(before, after, target)
    words = (
        f"Coverage on {test.rows:,} later outcomes is {percent(test.coverage)}, "
        f"and at least {percent(test.needed)} passes for a target of {exact_percent(target)}."
    )
    if test.passed:
        words += f" That rules out a true coverage under {percent(test.proven)}."
    return Gate("coverage", test.passed, words, asdict(test) | {"target": target})


def _calibration(labelled: Labelled, rival: Labelled | None, after: pa.Table) -> Gate:
    scores, labels = after["score"].to_numpy(), after["label"].to_numpy()
    ours, theirs = (
        labelled.brackets.probability(scores),
        rival.brackets.probability(scores) if rival else None,
    )
    test = gate.check_calibration(ours, labels, len(labelled.labels), theirs)
    words = (
        f"The brackets' calibration error on the later outcomes is {test.error:.3f}; noise alone gives "
        f"{test.expected:.3f}, and at most {test.allowed:.3f} passes. "
        f"They expect {percent(ours.mean())} to go bad and {percent(labels.mean())} did; "
        f"a gap of {test.allowed_gap * 100:.1f} points passes."
    )
    if rival:
        words += " Neither limit is stricter than the incumbent's own figure."
    return Gate("calibration", test.passed, words, asdict(test))


def _groups(
    candidate: Assessor, labelled: Labelled, before: pa.Table, after: pa.Table
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each group that is large enough to judge, and its rows among the fitted and the later ones."""
    divisions = []
    for by in labelled.groupings:
        earlier, later = (places_in(by.groups, part, by.column) for part in (before, after))
        divisions.append(([f"{by.name} = {group}" for group in by.groups], earlier, later))
    if candidate.policy.per_class:
        divisions.append((["repayers", "defaulters"], before["label"].to_numpy(), after["label"].to_numpy()))
    for names, earlier, later in divisions:
        for code in np.flatnonzero(np.bincount(later[later >= 0]) >= gate.MIN_GROUP_ROWS):
            yield names[code], earlier == code, later == code


def _group_coverage(
    groups: list[tuple[str, np.ndarray, np.ndarray]], before: np.ndarray, after: np.ndarray, target: float
) -> Gate:
    tests = {
        name: gate.check_coverage(before[earlier], after[later], target, gate.GROUP_RISK / len(groups))
        for name, earlier, later in groups
    }
    name, test = min(tests.items(), key=lambda item: (item[1].passed, item[1].coverage))
    failed = sum(not test.passed for test in tests.values())
    words = (
        f"{len(tests) - failed} of {len(tests)} groups hold their coverage. The worst is {name}, "
        f"with {percent(test.coverage)} on {test.rows:,} later outcomes; "
        f"at least {percent(test.needed)} passes."
    )
    return Gate("group coverage", not failed, words, {name: asdict(test) for name, test in tests.items()})
