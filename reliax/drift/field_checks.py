"""A week's PSI and missing values, for the score and each field, from the stored bin counts."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import Any

import numpy as np
import sqlalchemy as sa

from reliax.bundle.bins import FieldBins, sum_counts
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.drift import queries as weekly
from reliax.drift.week import FieldCheck, week_start
from reliax.governance.bundles import load_bundle
from reliax.methods import psi
from reliax.scores import source_of

_NOTABLE_MISSING_CHANGE = 0.01


def check_fields(
    connection: sa.Connection, monitor: Monitor, day: date, voided: Collection[int]
) -> list[FieldCheck]:
    """Each bundle that scored this week is compared with its own reference, on its own decisions."""
    if monitor.decisions.by_account:
        return check_span(connection, monitor, week_start(day), day, voided)
    rows = weekly.daily_bin_counts(
        connection, monitor.name, week_start(day, psi.MAX_POOLED_WEEKS), day, voided
    )
    firsts = {}
    for name in {row.bundle_id for row in rows if row.decision_date >= week_start(day)}:
        weeks = [0] * psi.MAX_POOLED_WEEKS
        for row in (row for row in rows if row.bundle_id == name):
            weeks[(day - row.decision_date).days // 7] += sum(row.counts[0])
        firsts[name] = week_start(day, psi.weeks_to_pool(weeks))
    return _check_bundles(connection, monitor, rows, firsts)


def check_span(
    connection: sa.Connection,
    monitor: Monitor,
    first: date,
    last: date,
    voided: Collection[int],
    last_batch: int | None = None,
) -> list[FieldCheck]:
    """The same for any days, with no pooling, and as of `last_batch`."""
    rows = weekly.daily_bin_counts(connection, monitor.name, first, last, voided)
    rows = [row for row in rows if last_batch is None or row.batch <= last_batch]
    if monitor.decisions.by_account:
        return _check_accounts(connection, monitor, rows)
    return _check_bundles(connection, monitor, rows, {row.bundle_id: first for row in rows})


def _check_bundles(
    connection: sa.Connection,
    monitor: Monitor,
    rows: Sequence[sa.Row[*tuple[Any, ...]]],
    firsts: dict[str, date],
) -> list[FieldCheck]:
    """`firsts` has the first day that counts, for each bundle to check."""
    bundles = [load_bundle(connection, monitor.name, name) for name in sorted(firsts)]
    comparisons = psi.WEEKS_A_YEAR * sum(len(bundle.bins) for bundle in bundles)
    checks: list[FieldCheck] = []
    for bundle in bundles:
        first = firsts[bundle.id]
        totals = sum_counts(r.counts for r in rows if r.bundle_id == bundle.id and r.decision_date >= first)
        checks += _compare(bundle, totals, first, comparisons, len(bundles) > 1)
    return checks


def _check_accounts(
    connection: sa.Connection, monitor: Monitor, week: Sequence[sa.Row[*tuple[Any, ...]]]
) -> list[FieldCheck]:
    """Accounts recur, and the noise limit needs each once. So one day stands for the week."""
    sizes: Counter[tuple[date, str]] = Counter()
    for row in week:
        sizes[row.decision_date, row.bundle_id] += sum(row.counts[0])
    if not sizes:
        return []
    # The latest that is not a weekend's trickle.
    day, bundle_id = max(key for key, size in sizes.items() if 2 * size > max(sizes.values()))
    rows = [row for row in week if (row.decision_date, row.bundle_id) == (day, bundle_id)]
    totals = sum_counts(row.counts for row in rows)
    bundle = load_bundle(connection, monitor.name, bundle_id)
    comparisons = psi.WEEKS_A_YEAR * (len(bundle.bins) + 1)

    checks = list(_compare(bundle, totals, day, comparisons))
    for bins, counts in source_of(monitor).development_bins(
        connection, bundle, day, [row.batch for row in rows]
    ):
        checks += _compare(bundle, [counts], day, comparisons, binned=[bins])
    return checks


def _compare(
    bundle: Bundle,
    totals: list[np.ndarray],
    first_date: date,
    comparisons: int,
    several: bool = False,
    binned: Sequence[FieldBins] = (),
) -> Iterator[FieldCheck]:
    """`binned` stands in for the bundle's bins. The first is a score's."""
    whose = f" [{' '.join(filter(None, (bundle.model_version, bundle.id)))}]" * several
    for place, (bins, counts) in enumerate(zip(binned or bundle.bins, totals, strict=True)):
        reference = np.array(bins.reference)
        stability = psi.judge_stability(reference, counts, comparisons)
        # Missing against present, as a field of two bins.
        before, now = (
            np.array([bins.missing(side), sum(side) - bins.missing(side)])
            for side in (bins.reference, counts.tolist())
        )
        was_missing, is_missing = float(before[0] / before.sum()), float(now[0] / now.sum())
        empty = was_missing == 1
        points = bins.points_moved(counts)
        yield FieldCheck(
            bundle_id=bundle.id,
            model_version=bundle.recorded_version,
            is_score=place == 0,
            field=bins.name,
            first_date=first_date,
            decisions=stability.rows,
            psi=None if empty else rounded(stability.psi),
            noise_limit=None if empty else rounded(stability.noise_limit),
            status="no_reference" if empty else stability.status,
            missing_share=is_missing,
            reference_missing_share=was_missing,
            unseen=int(counts[-1]) if bins.edges is None else 0,
            bins={
                "labels": list(bins.labels),
                "reference": list(bins.reference),
                "counts": counts.tolist(),
                "psi": [rounded(term) for term in psi.psi_by_bin(reference, counts)],
                "edges": None if bins.edges is None else list(bins.edges),
            },
            points=None if points is None else rounded(points),
            label=bins.name + whose,
            movement=bins.movement(counts, bundle.scale, place == 0) + whose,
            broken=place > 0 and stability.beyond_noise and bins.looks_broken(counts),
            missing_changed=abs(is_missing - was_missing) >= _NOTABLE_MISSING_CHANGE
            and psi.judge_stability(before, now, comparisons).beyond_noise,
        )


def rounded(value: float) -> float:
    """So that another machine's last bit does not read as a change in the week's figures."""
    return round(float(value), 10)
