"""A record in words. No percentage of reliability ever stands beside a single decision."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from reliax.config import Policy

if TYPE_CHECKING:
    from reliax.evidence.assessing import Assessor

REASONS = {
    "drift_alarm": "the drift test had alarmed, so the guarantee was suspended",
    "outcome_breach": "outcomes had shown a breach, so the guarantee was suspended",
    "model_failure": "outcomes had shown that the model no longer ranks risk, so the guarantee was suspended",
    "bundle_expired": "the bundle had expired, so the guarantee was suspended",
    "no_bundle": "its model version had no bundle",
    "input_far": "the input lies far from the reference applicants",
    "input_unseen": "the input holds a value that no reference applicant had",
    "input_unusual": "the input is unusual among the reference applicants",
    "retrospective": "it was decided before the calibration period ended",
    "no_labelled_set": "the bundle has no outcomes to calibrate on",
    "thin_group": "its group has too few calibration rows for a guarantee",
    "score_unreached": "no calibration outcome reaches this score",
    "unsettled": "the policy's rule does not settle it",
    "against_lender": "the policy's rule settles it against the lender's own decision",
    "lender_undecided": "the lender's own decision is missing",
    "drift_watch": "drift was at WATCH, which the policy sends to a person",
    "settled": "the policy's rule settles it",
}
# The reasons that are only reached by a decision that calibration covers.
_WITHIN_REACH = ("unsettled", "against_lender", "lender_undecided", "drift_watch", "settled")
_ROUTES = {
    "ALLOW": "The answer may be acted on.",
    "REVIEW": "A person decides, with the model's answer in view. This is not a decline.",
    "BLOCK": "A person decides without the model's answer. This is not a decline.",
}
_SETS = {
    "repay": "Only repayment is kept.",
    "default": "Only default is kept.",
    "both": "Both repayment and default are kept.",
    "neither": "Neither outcome is kept.",
}
_INPUTS = {
    "usual": "It is like the reference applicants",
    "unusual": "It is unusual",
    "unseen": "It holds a value that the reference never did",
    "far": "It is far from the reference applicants",
}


def in_words(record: Mapping[str, Any], policy: Policy, assessor: "Assessor | None") -> dict[str, str]:
    """Headed sentences for a row of the `evidence` view. `assessor` is its bundle under its policy."""
    answer = f" ({record['answer']})" if record["answer"] else ""
    words = {
        "Route": f"{record['route']}{answer}, because {REASONS[record['reason']]}. "
        f"{_ROUTES[record['route']]}{' In observe mode, nothing acts on it.' * (policy.mode == 'observe')}",
        "Score": _score(record),
    }
    if record["prediction_set"]:
        words["Set"] = _SETS[record["prediction_set"]]
        words["Bracket"] = (
            f"Calibration puts the default rate of such scores from {record['bracket_low']:.3f} "
            f"to {record['bracket_high']:.3f}."
        )
        words["Cell"] = _cell(record)
    words["Guarantee"] = _guarantee(record, policy)
    if record["input_check"]:
        words["Input"] = (
            f"{_INPUTS[record['input_check']]} (distance {record['distance']:.3g}, "
            f"p-value {record['input_p_value']:.3g})."
        )
    words["Drift"] = (
        f"{record['drift']}, with its batch counted." if record["drift"] else "It was not tested."
    )
    if record["counted"] is not None:
        words["Account"] = f"Scored by {record['model_version']}. " + (
            "It is this account's turn to count in the drift and outcome tests."
            if record["counted"]
            else "This record feeds neither the drift nor the outcome test: an account counts once a horizon."
        )
    rule = rule_in_words(assessor) if assessor else _rule(policy)
    words["Policy"] = f"{record['policy_id']}: {policy.mode} mode. {rule}"
    return words


def _score(record: Mapping[str, Any]) -> str:
    score, points, grade = record["score"], record.get("points"), record.get("grade")
    if points is None and grade is None:
        return f"The model gave {score:.4g}."
    own = f"grade {grade}" if points is None else f"{points:g} points"
    return f"The model gave {own}, which stands for a probability of default of {score:.4g}."


def _guarantee(record: Mapping[str, Any], policy: Policy) -> str:
    if record["waived"]:
        return "None is claimed: a waiver was in force."
    if record["guarantee"] == "suspended":
        return "Suspended. Nothing is claimed for this decision."
    if record["guarantee"] == "none" and record["reason"] in _WITHIN_REACH:
        return (
            "None is claimed, though it was routed as usual. Either the scores had moved enough to "
            "cost coverage, "
            "or another segment was suspended and the guarantee is about the whole book."
        )
    if record["guarantee"] == "none":
        return "None is claimed for this decision."
    rows = f"in its group by {policy.per_group}" if policy.per_group else "over all segments"
    each = ", for defaulters and repayers alike" if policy.per_class else ""
    state = "Active."
    if record["guarantee"] == "provisional":
        state = "Provisional: it rests on an assumption that outcomes have yet to test."
    return (
        f"{state} Over many decisions, the procedure's sets hold the true outcome "
        f"{policy.coverage * 100:g}% of the time{each}. "
        f"It rests on {record['calibration_rows']:,} calibration decisions {rows}. "
        "This is not a probability for this case."
    )


def _cell(record: Mapping[str, Any]) -> str:
    where = "over all segments" if record["cell_pooled"] else f"in segment {record['segment']}"
    fallback = " Its own segment has too few there." if record["cell_pooled"] and record["segment"] else ""
    return (
        f"Among {record['cell_rows']:,} calibration decisions in its score band {where}, the mean score "
        f"missed the default rate by {record['cell_error']:.3f}.{fallback}"
    )


def rule_in_words(assessor: "Assessor") -> str:
    """What the policy's rule can settle with this bundle."""
    from reliax.evidence.rules import approves_nothing

    policy, claims = assessor.policy, assessor.claims
    if assessor.bundle.labelled is None or claims is None:
        return "With no outcomes nothing can be proven, so nothing is approved automatically."
    words = _rule(policy)
    if approves_nothing(policy, assessor.bundle.labelled, claims):
        words += " No approval could be proven from the calibration outcomes, so none is automatic."
    elif claims.zones.approve_up_to is not None:
        words += f" Approval is proven for scores up to {claims.zones.approve_up_to:.4g}."
    if claims.zones.decline_above is not None:
        words += f" Decline is proven for scores above {claims.zones.decline_above:.4g}."
    elif policy.rule == "zones":
        words += " No decline could be proven."
    if thin := sum(thresholds.thin for thresholds in claims.by_group.values()):
        words += f" Groups by {policy.per_group} that are too thin, and go to a person: {thin}."
    return words


def _rule(policy: Policy) -> str:
    match policy.rule:
        case "set":
            ceiling = policy.approval_ceiling
            also = f", and an approval's bracket is under {ceiling:g}" if ceiling else ""
            return f"The set rule settles a decision when one outcome is kept{also}."
        case "bracket":
            return f"The bracket rule settles a bracket clear of the break-even, {policy.break_even:.3g}."
        case "cutoff":
            return (
                "The cutoff rule approves the scores whose default rate, over many decisions, "
                f"is proven to be under {policy.max_default_rate:g}."
            )
        case "zones":
            return (
                "The zones rule settles the score slices whose default rate, over many decisions, "
                f"is proven clear of the break-even, {policy.break_even:.3g}."
            )
