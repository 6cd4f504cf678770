"""What is reported and never tested: by group, and a validator's figures by score band."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from reliax.methods.calibration import BINS, brier, calibration_error
from reliax.methods.cells import quantile_edges
from reliax.methods.conformal import conformal_rank
from reliax.methods.counts import Counts
from reliax.methods.intervals import share_with_interval
from reliax.methods.labels import UNKNOWN
from reliax.methods.metrics import jeffreys, upper_tail
from reliax.outcomes.book import RecentLoans, day_number
from reliax.outcomes.cohorts import Row
from reliax.outcomes.judging import CohortWindow

THIN_OUTCOMES = 100


def share(count: int, among: int) -> float | None:
    return count / among if among else None


def group_rows(window: CohortWindow) -> Iterator[Row]:
    baseline = window.baseline
    for group, counts in window.total.items():
        arrived, coverage = counts["arrived"], baseline.claims.coverage
        calibrated = baseline.reference.get(group, {}).get("decisions", 0)
        own_threshold = group.kind == baseline.claims.group_column
        review = share_with_interval(counts["reviewed"], counts["decisions"])
        arrived_review = share_with_interval(arrived - counts["automatic"], arrived)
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
            "defaulter_coverage": share(counts["bad_covered"], counts["bad"]),
            "arrived_review_share": arrived_review.value,
            "arrived_review_low": arrived_review.low,
            "arrived_review_high": arrived_review.high,
            "target": coverage,
            "default_rate": share(counts["bad"], arrived),
            "automatic": counts["automatic"],
            "automatic_error_rate": share(counts["wrong"], counts["automatic"]),
            "thin": arrived < THIN_OUTCOMES
            or (own_threshold and conformal_rank(calibrated, coverage) > calibrated),
        }


def complete_loans(book: RecentLoans, window: CohortWindow) -> Counts:
    """The window's loans, less those of cohorts that are not complete."""
    labels, bundle_id = book[f"label_{window.horizon}"], window.baseline.bundle_id
    own = np.array([o.bundle_id == bundle_id and o.policy_id in window.policies for o in book.origins], bool)
    chosen = (labels != UNKNOWN) & (book["day"] >= day_number(window.days[0])) & own[book["origin"]]
    return Counts({"score": book["score"], "label": labels}, np.flatnonzero(chosen))


def validation_row(
    window: CohortWindow, loans: Counts, calibration_labels: np.ndarray | None, score_horizon: int
) -> Row:
    labelled, now, before = window.baseline.labelled, loans.gini, None
    if calibration_labels is not None:
        before = Counts.of(labelled.scores, calibration_labels).gini
    change = p_value = None
    if now and before:
        change, spread = (now.value - before.value) / 2, math.sqrt(now.variance + before.variance) / 2
        p_value = upper_tail(-change / spread) if spread else None
    scores, labels = loans.scores, loans["label"]
    of_score, final = window.horizon == score_horizon, window.horizon == labelled.horizon
    notes = {
        f"no AUC, since {'every' if loans.defaults else 'no'} loan went bad": now is None,
        "no AUC from calibration, whose rows lack labels of both classes here": before is None,
        f"the score's calibration is tested at {score_horizon} days": not of_score,
    }
    return window.key | {
        "loans": len(scores),
        "defaults": round(loans.defaults),
        "auc": now and (now.value + 1) / 2,
        "calibration_auc": before and (before.value + 1) / 2,
        "auc_change": change,
        "auc_p_value": p_value,
        "brier": brier(scores, labels) if of_score else None,
        "calibration_error": calibration_error(scores, labels) if of_score else None,
        "bracket_error": calibration_error(labelled.brackets.probability(scores), labels) if final else None,
        "note": "; ".join(note for note, applies in notes.items() if applies) or None,
    }


def band_rows(window: CohortWindow, loans: Counts) -> Iterator[Row]:
    scores, labels = loans.scores, loans["label"]
    scales = {"band": window.baseline.labelled.cells.edges, "reliability": quantile_edges(scores, BINS)}
    for scale, inner in scales.items():
        edges, ends = [0.0, *inner.tolist(), 1.0], np.searchsorted(scores, inner, "right").tolist()
        for band, (start, end) in enumerate(pairwise([0, *ends, len(scores)])):
            if size := end - start:
                defaults, mean = int(labels[start:end].sum()), float(scores[start:end].mean())
                yield window.key | {
                    "scale": scale,
                    "band": band + 1,
                    "score_from": edges[band],
                    "score_to": edges[band + 1],
                    "loans": size,
                    "defaults": defaults,
                    "mean_score": mean,
                    "default_rate": defaults / size,
                    "jeffreys_p_value": jeffreys(defaults, size, mean),
                }
