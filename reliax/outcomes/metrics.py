"""What is reported and never tested: by group, by score band and by month on book."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta

import numpy as np
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.methods import validation
from reliax.methods.conformal import conformal_rank
from reliax.methods.intervals import share_with_interval
from reliax.methods.labels import is_complete
from reliax.methods.validation import DEFAULTS, LOANS, PREDICTED
from reliax.outcomes.baseline import EVERYONE, GroupCounts
from reliax.outcomes.cohorts import CURVES, Row
from reliax.outcomes.judging import CohortWindow
from reliax.outcomes.loans import outcomes_feed
from reliax.outcomes.tables import cohort_days, vintage_curves

THIN_OUTCOMES = 100
# No AUC is given where ties within bins could move it by more than this.
_AUC_TIE_ERROR = 0.1


def share(count: int, among: int) -> float | None:
    return count / among if among else None


def group_rows(window: CohortWindow) -> Iterator[Row]:
    baseline = window.baseline
    for group, counts in window.total.by_group.items():
        arrived, coverage = counts["arrived"], baseline.claims.coverage
        calibrated = baseline.reference.by_group.get(group, {}).get("decisions", 0)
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


def validation_rows(monitor: Monitor, window: CohortWindow, reference: GroupCounts | None) -> Iterator[Row]:
    """One, once a cohort is complete."""
    sums, places = _complete_sums(monitor, window), window.baseline.scales.places
    loans, defaults, _, squared_error = sums[:, places["band"]].sum(axis=1).tolist()
    if not loans:
        return
    crowded = validation.tie_error(sums[:, places["rank"]]) > _AUC_TIE_ERROR
    now = None if crowded else validation.binned_auc(sums[:, places["rank"]])
    before = validation.binned_auc(reference.score_sums[:, places["rank"]]) if reference else None
    score_horizon = outcomes_feed(monitor).score_horizon
    of_score, final = window.horizon == score_horizon, window.horizon == window.baseline.labelled.horizon
    notes = {
        f"no AUC, since {'every' if defaults else 'no'} loan went bad": defaults in (0, loans),
        "no AUC, since the scores lie too close together on the calibration's scale": crowded,
        "no AUC from calibration, whose rows lack labels of both classes here": before is None,
        f"the score's calibration is tested at {score_horizon} days": not of_score,
    }
    yield window.key | {
        "loans": round(loans),
        "defaults": round(defaults),
        "auc": now and now.value,
        "calibration_auc": before and before.value,
        "auc_change": now.value - before.value if now and before else None,
        "auc_p_value": validation.fall_p_value(before, now) if now and before else None,
        "brier": squared_error / loans if of_score else None,
        "calibration_error": validation.binned_error(sums[:, places["score"]]) if of_score else None,
        "bracket_error": validation.binned_error(sums[:, places["bracket"]]) if final else None,
        "note": "; ".join(note for note, applies in notes.items() if applies) or None,
    }


def band_rows(monitor: Monitor, window: CohortWindow) -> Iterator[Row]:
    """A probability is only ever set against labels of its own horizon."""
    if window.horizon != outcomes_feed(monitor).score_horizon:
        return
    scales, all_sums = window.baseline.scales, _complete_sums(monitor, window)
    ranks = all_sums[:, scales.places["rank"]]
    if not ranks[LOANS].any():
        return
    starts = validation.equal_count_starts(ranks[LOANS])
    for scale, sums, edges in (
        ("band", all_sums[:, scales.places["band"]], scales.edges("band").tolist()),
        (
            "reliability",
            np.add.reduceat(ranks, starts, axis=1),
            [*scales.edges("rank")[starts].tolist(), 1.0],
        ),
    ):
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


def update_vintage_curves(
    connection: sa.Connection, monitor: str, counted: Sequence[date], day: date
) -> None:
    """Adds up again the months that these days are in. A changed curve is stored under `day`."""
    for month in sorted({decided.replace(day=1) for decided in counted}):
        within = cohort_days.c.decision_date.between(month, min(_month_after(month, 1) - timedelta(1), day))
        parts = connection.scalars(sa.select(cohort_days.c.by_month).filter_by(monitor=monitor).where(within))
        curve = [np.sum(of_age, axis=0).tolist() for of_age in zip(*filter(None, parts), strict=False)]
        place = {"monitor": monitor, "vintage": month}
        connection.execute(vintage_curves.delete().filter_by(**place, check_date=day))
        dates = sa.select(sa.func.max(vintage_curves.c.check_date)).filter_by(**place)
        earlier = connection.scalar(dates.where(vintage_curves.c.check_date < day))
        query = sa.select(*vintage_curves.c[*CURVES]).filter_by(**place, check_date=earlier)
        stored = [list(row) for row in connection.execute(query.order_by(vintage_curves.c.months_on_book))]
        if not np.any(curve):
            # A vintage that was voided needs a row to say so.
            curve = [[0] * len(CURVES)] if stored else []
        if curve != stored:
            rows = [
                {"months_on_book": age, "as_of": _month_after(month, age + 1) - timedelta(1)}
                | dict(zip(CURVES, counts, strict=True))
                for age, counts in enumerate(curve)
            ]
            connection.execute(vintage_curves.insert().values(**place, check_date=day), rows)


def _month_after(month: date, months: int) -> date:
    return (np.datetime64(month, "M") + months).item()


def _complete_sums(monitor: Monitor, window: CohortWindow) -> np.ndarray:
    """Bad labels come first, so a cohort that is not complete would overstate the default rate."""
    arrived, due = window.of(EVERYONE, "arrived"), window.of(EVERYONE, "due")
    return window.score_sums[is_complete(arrived, due, monitor.policy.completeness)].sum(axis=0)
