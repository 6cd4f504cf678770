"""The figures that are reported and never tested: by group and by score band."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from reliax.config import Monitor
from reliax.methods import validation
from reliax.methods.conformal import conformal_rank
from reliax.methods.intervals import share_with_interval
from reliax.methods.labels import is_complete
from reliax.methods.validation import DEFAULTS, LOANS, PREDICTED
from reliax.outcomes.baseline import EVERYONE, Tally
from reliax.outcomes.queries import outcomes_feed
from reliax.outcomes.window import Window

Row = dict[str, Any]
THIN_OUTCOMES = 100


def group_rows(window: Window) -> Iterator[Row]:
    baseline = window.baseline
    for group, counts in window.total.by_group.items():
        arrived, coverage = counts["arrived"], baseline.claims.coverage
        calibrated = baseline.reference.by_group.get(group, {}).get("decisions", 0)
        own_threshold = group.kind == baseline.claims.group_column
        review = share_with_interval(counts["reviewed"], counts["decisions"])
        covered = share_with_interval(counts["covered"], arrived)
        yield window.key | {
            "kind": group.kind,
            "group_name": group.name,
            "decisions": counts["decisions"],
            "review_share": review.value,
            "review_low": review.low,
            "review_high": review.high,
            "arrived": arrived,
            "coverage": covered.value,
            "coverage_low": covered.low,
            "coverage_high": covered.high,
            "target": coverage,
            "default_rate": counts["bad"] / arrived if arrived else None,
            "automatic": counts["automatic"],
            "automatic_error_rate": counts["wrong"] / counts["automatic"] if counts["automatic"] else None,
            "thin": arrived < THIN_OUTCOMES
            or (own_threshold and conformal_rank(calibrated, coverage) > calibrated),
        }


def validation_row(monitor: Monitor, window: Window, reference: Tally | None) -> Row | None:
    """None until a cohort is complete."""
    sums, places = _complete_sums(monitor, window), window.baseline.scales.places
    loans, defaults, _, squared_error = sums[:, places["band"]].sum(axis=1).tolist()
    if not loans:
        return None
    now = validation.binned_auc(sums[:, places["rank"]])
    before = validation.binned_auc(reference.score_sums[:, places["rank"]]) if reference else None
    score_horizon = outcomes_feed(monitor).score_horizon
    of_score, final = window.horizon == score_horizon, window.horizon == window.baseline.labelled.horizon
    notes = {
        f"no AUC, since {'every' if defaults else 'no'} loan went bad": now is None,
        "no AUC from calibration, whose rows lack labels of both classes here": before is None,
        f"the score's calibration is tested at {score_horizon} days": not of_score,
    }
    return window.key | {
        "loans": round(loans),
        "defaults": round(defaults),
        "auc": now and now.value,
        "calibration_auc": before and before.value,
        "auc_change": now.value - before.value if now and before else None,
        "auc_p_value": validation.fall_p_value(before, now) if now and before else None,
        "brier": squared_error / loans if of_score else None,
        "calibration_error": validation.binned_error(sums[:, places["reliability"]]) if of_score else None,
        "bracket_error": validation.binned_error(sums[:, places["bracket"]]) if final else None,
        "note": "; ".join(note for note, applies in notes.items() if applies) or None,
    }


def band_rows(monitor: Monitor, window: Window) -> Iterator[Row]:
    """A probability is only ever set against labels of its own horizon."""
    if window.horizon != outcomes_feed(monitor).score_horizon:
        return
    scales, all_sums = window.baseline.scales, _complete_sums(monitor, window)
    for scale in ("band", "reliability"):
        sums, edges = all_sums[:, scales.places[scale]], scales.edges(scale).tolist()
        for band in np.flatnonzero(sums[LOANS]).tolist():
            loans, defaults, mean = sums[LOANS, band], sums[DEFAULTS, band], sums[PREDICTED, band]
            yield window.key | {
                "scale": scale,
                "band": band + 1,
                "score_from": edges[band],
                "score_to": edges[band + 1],
                "loans": int(loans),
                "defaults": int(defaults),
                "mean_score": float(mean / loans),
                "default_rate": float(defaults / loans),
                "jeffreys_p_value": float(validation.jeffreys(defaults, loans, mean / loans)),
            }


def _complete_sums(monitor: Monitor, window: Window) -> np.ndarray:
    """Bad labels come first, so a cohort that is not complete would overstate the default rate."""
    arrived, due = window.of(EVERYONE, "arrived"), window.of(EVERYONE, "due")
    return window.score_sums[is_complete(arrived, due, monitor.policy.completeness)].sum(axis=0)
