"""PSI bins, frozen from the reference: the score's first, then each field's. Also how to name them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reliax.bundle.fields import CategoricalField, Fields, NumericField
from reliax.formatting import decimal, rough_percent
from reliax.methods import psi
from reliax.methods.input_check import Inputs
from reliax.methods.scales import GradeScale, PointScale, Scale
from reliax.methods.scorecard import Characteristic

MISSING, UNSEEN = "(missing)", "(unseen)"


@dataclass(frozen=True)
class FieldBins:
    """For a number: ranges, missing, special codes. For a category: missing, categories, unseen."""

    name: str
    labels: tuple[str, ...]
    reference: tuple[int, ...]
    edges: tuple[float, ...] | None  # each range's upper end; None for a categorical field
    bin_of_code: tuple[int, ...] | None = None  # of a categorical field, from format 2
    points: tuple[float | None, ...] | None = None  # where the bins are a scorecard's

    @property
    def ranges(self) -> int:
        return 0 if self.edges is None else len(self.edges) + 1

    def missing(self, counts: Sequence[int]) -> int:
        """How many of `counts`, one for each of these bins, had no value. A score always has one."""
        return counts[self.ranges] if self.ranges < len(counts) else 0

    def looks_broken(self, counts: np.ndarray) -> bool:
        """One bin has swallowed the field, or all but its zeros; or blanks or unseen values have jumped."""
        reference = np.array(self.reference)
        before, now = reference / reference.sum(), counts / counts.sum()
        odd = [0, -1] if self.edges is None else slice(self.ranges, None)
        jumped = now[odd] > np.maximum(3 * before[odd], before[odd] + 0.05)
        # Amounts in the wrong unit leave the zeros where they were, and put all the others in the last range.
        kept = min(before.max(), now[before.argmax()])
        last = self.ranges > 2 and 1 - kept - now[self.ranges - 1] < (1 - kept - before[self.ranges - 1]) / 10
        return bool((1 - now < (1 - before) / 3).any() or jumped.any() or last)

    def points_moved(self, counts: np.ndarray) -> float | None:
        """The change in the mean of the points that this characteristic gives."""
        if self.points is None:
            return None
        points = np.array(self.points, float)
        known = ~np.isnan(points)
        before, now = np.array(self.reference)[known], counts[known]
        if not (before.any() and now.any()):
            return None
        return float(points[known] @ (now / now.sum() - before / before.sum()))

    def describe(self, first: int, last: int, scale: Scale | None = None) -> str:
        """A run of bins, both ends included. `scale` is for the score's."""
        if self.edges is not None and last < self.ranges:
            return describe_range(self.edges, first, last, scale)
        special = {MISSING: "missing", UNSEEN: "a category that the reference never held"}
        label = self.labels[first]
        return special.get(label, label if self.ranges else f"“{label[:80]}”")

    def movement(self, counts: np.ndarray, scale: Scale | None = None, is_score: bool = False) -> str:
        """The runs of bins that give most of the PSI, in words."""
        said: list[str] = []
        scale = scale if is_score else None
        for move in psi.largest_moves(np.array(self.reference), counts, self.ranges):
            now, before = rough_percent(move.share), rough_percent(move.reference_share)
            shares = (
                f"{now}, against {before}"
                if said
                else f"{now} of decisions, against {before} in the reference"
            )
            said.append(f"{self.describe(move.first, move.last, scale)} in {shares}")
        points = self.points_moved(counts)
        effect = "" if points is None else f", {'+' * (points >= 0.05)}{decimal(points, 1)} points"
        index = psi.psi(np.array(self.reference), counts)
        name = self.name + " (the score)" * is_score
        return f"{name}: {'; '.join(said) or 'no movement'} (PSI {index:.2f}{effect})"


def fit_bins(
    score_name: str,
    fields: Fields,
    inputs: Inputs,
    scores: np.ndarray,
    scale: Scale | None = None,
    scorecard: Sequence[Characteristic] = (),
) -> tuple[FieldBins, ...]:
    cards = {characteristic.name: characteristic for characteristic in scorecard}
    edges = tuple(psi.bin_edges(scores).tolist())
    bins = [FieldBins(score_name, range_labels(edges, scale), (), edges)]
    for field, amounts in zip(fields.numeric, inputs.amounts.T, strict=True):
        bins.append(_numeric_bins(field, amounts, cards.get(field.name)))
    for category, codes in zip(fields.categorical, inputs.codes.T[len(fields.numeric) :], strict=True):
        bins.append(_category_bins(category, codes, cards.get(category.name)))
    counts = count_bins(bins, fields, inputs, scores)
    return tuple(
        replace(each, reference=each.reference or tuple(rows))
        for each, rows in zip(bins, counts, strict=True)
    )


def count_bins(
    bins: Sequence[FieldBins], fields: Fields, inputs: Inputs, scores: np.ndarray
) -> list[list[int]]:
    """For each of `bins`, counts that sum to the number of rows."""
    counts = [psi.bin_counts(scores, np.array(bins[0].edges)).tolist()]
    for place, field in enumerate(fields.numeric):
        amounts, codes = np.ascontiguousarray(inputs.amounts[:, place]), inputs.codes[:, place]
        states = [int(np.count_nonzero(codes == state)) for state in range(1, 2 + len(field.special))]
        counts.append(psi.bin_counts(amounts, np.array(bins[1 + place].edges)).tolist() + states)
    for place, category in enumerate(fields.categorical, start=len(fields.numeric)):
        codes, size = (
            np.bincount(inputs.codes[:, place], minlength=len(category.categories) + 2),
            len(bins[1 + place].labels),
        )
        # In format 1, the categories after the commonest share one bin.
        places = bins[1 + place].bin_of_code or (*np.minimum(np.arange(len(codes) - 1), size - 2), size - 1)
        counts.append(np.bincount(places, codes, size).astype(int).tolist())
    return counts


def sum_counts(parts: Iterable[list[list[int]]]) -> list[np.ndarray]:
    return [np.sum(field, axis=0) for field in zip(*parts, strict=True)]


def range_labels(edges: Sequence[float], scale: Scale | None = None) -> tuple[str, ...]:
    return tuple(describe_range(edges, place, place, scale) for place in range(len(edges) + 1))


def _number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def _numeric_bins(field: NumericField, amounts: np.ndarray, card: Characteristic | None) -> FieldBins:
    states = (MISSING, *(f"code {_number(code, 15)}" for code in field.special))
    if card is None:
        edges = tuple(psi.bin_edges(amounts).tolist())
        return FieldBins(field.name, range_labels(edges) + states, (), edges)
    points = (*card.points, card.missing_points, *[card.special_points] * len(field.special))
    return FieldBins(field.name, card.labels + states, (), card.edges, points=points)


def _category_bins(field: CategoricalField, codes: np.ndarray, card: Characteristic | None) -> FieldBins:
    names, rows = field.categories, np.bincount(codes, minlength=len(field.categories) + 2)
    if card:
        listed = {name: place for place, group in enumerate(card.groups, start=1) for name in group}
        other = card.groups.index(()) + 1 if () in card.groups else len(card.groups) + 1
        places = (0, *(listed.get(name, other) for name in names), other)
        labels, points = (MISSING, *card.labels, UNSEEN), (card.missing_points, *card.points, None)
        return FieldBins(field.name, labels, (), None, places, points)
    groups = psi.category_groups(names, rows[1:-1])
    bin_of_code = np.full(len(rows), len(groups) + 1)
    for place, group in enumerate([np.array([-1]), *groups]):
        bin_of_code[group + 1] = place
    # A category seen once would be unseen without its own row. Counted so, those rows say how many new
    # decisions to expect there (Good 1953).
    alone = (rows == 1) & (len(names) > psi.DISCRETE_VALUES) & (bin_of_code > 0)
    reference = np.bincount(np.where(alone, len(groups) + 1, bin_of_code), rows).astype(int)
    named = (
        names[g[0]] if len(g) == 1 else f"{len(g)} rarer, {names[g[0]]} to {names[g[-1]]}" for g in groups
    )
    labels = (MISSING, *named, UNSEEN)
    return FieldBins(field.name, labels, tuple(reference.tolist()), None, tuple(bin_of_code.tolist()))


def describe_range(edges: Sequence[float], first: int, last: int, scale: Scale | None = None) -> str:
    # An edge just under the next one sets that value apart, and is named by it.
    under = np.append(np.nextafter(edges[:-1], np.inf) == edges[1:], False)
    ends = np.where(under, np.roll(edges, -1), edges) if edges else np.zeros(0)
    if isinstance(scale, GradeScale):
        places = np.searchsorted(edges, scale.probabilities)
        grades = [grade for grade, place in zip(scale.grades, places, strict=True) if first <= place <= last]
        if grades:
            return f"grade {grades[0]}" if len(grades) == 1 else f"grades {grades[0]} to {grades[-1]}"
    shown = scale.points_at(ends) if isinstance(scale, PointScale) else ends
    distinct = len(set(shown))
    digits = next((d for d in range(4, 17) if len({_number(end, d) for end in shown}) == distinct), 17)
    # Each end is its name, and whether the range holds it.
    low = (_number(shown[first - 1], digits), under[first - 1]) if first else None
    high = (_number(shown[last], digits), not under[last]) if last < len(edges) else None
    if isinstance(scale, PointScale) and scale.log_odds[0] > scale.log_odds[-1]:
        low, high = high, low
    if low and high:
        return (
            low[0]
            if low == high
            else f"{'' if low[1] else 'over '}{low[0]} to {'' if high[1] else 'under '}{high[0]}"
        )
    if low:
        return f"{'at least' if low[1] else 'above'} {low[0]}"
    return f"{'at most' if high[1] else 'under'} {high[0]}" if high else "any amount"
