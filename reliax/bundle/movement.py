"""Says how a field's values moved, from its bins."""

from collections.abc import Sequence

import numpy as np

from reliax.bundle.bins import MISSING, UNSEEN, FieldBins
from reliax.formatting import counted, rough_percent
from reliax.methods.psi import Rise, largest_rise


def how_it_moved(bins: FieldBins, counts: np.ndarray, psi: float, is_score: bool) -> str:
    ranges = 0 if bins.edges is None else len(bins.edges) + 1
    rise = largest_rise(np.array(bins.reference), counts, ranges)
    return (
        f"{bins.name}{' (the score)' * is_score}: {_values(bins, rise, ranges)} "
        f"in {rough_percent(rise.share)} of decisions, "
        f"against {rough_percent(rise.reference_share)} in the reference (PSI {psi:.2f})"
    )


def worst_few(lines: Sequence[str], shown: int = 8) -> list[str]:
    more = len(lines) - shown
    return [*lines[:shown], f"and {counted(more, 'more field')}"] if more > 0 else list(lines)


def _values(bins: FieldBins, rise: Rise, ranges: int) -> str:
    label = bins.labels[rise.first]
    if 0 < rise.first <= rise.last == ranges - 1:
        return "above " + label.removeprefix("over ").partition(" to ")[0]
    if rise.first == 0 and rise.last < ranges - 1:
        return "at most " + bins.labels[rise.last].rpartition(" to ")[2]
    special = {MISSING: "missing", UNSEEN: "a category that the reference never held"}
    return special.get(label, label if ranges else f"“{label[:80]}”")
