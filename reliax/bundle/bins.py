"""PSI bins, frozen from the reference: the score's first, then each field's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from reliax.bundle.fields import Fields
from reliax.methods.input_check import Inputs
from reliax.methods.psi import DISCRETE_VALUES, bin_counts, bin_edges

MISSING, UNSEEN = "(missing)", "(unseen)"


@dataclass(frozen=True)
class FieldBins:
    name: str
    labels: tuple[str, ...]
    reference: tuple[int, ...]
    edges: tuple[float, ...] | None  # None for a categorical field

    def missing(self, counts: Sequence[int]) -> int:
        """How many of `counts`, one for each of these bins, had no value. A score always has one."""
        place = 0 if self.edges is None else len(self.edges) + 1
        return counts[place] if place < len(counts) else 0


def fit_bins(score_name: str, fields: Fields, inputs: Inputs, scores: np.ndarray) -> tuple[FieldBins, ...]:
    edges = [tuple(bin_edges(amounts).tolist()) for amounts in (scores, *inputs.amounts.T)]
    bins = [FieldBins(score_name, range_labels(edges[0]), (), edges[0])]
    for field, ends in zip(fields.numeric, edges[1:], strict=True):
        states = (MISSING, *(f"code {_number(code)}" for code in field.special))
        bins.append(FieldBins(field.name, range_labels(ends) + states, (), ends))
    for category in fields.categorical:
        rarer = ("(rarer values)",) * (len(category.categories) > DISCRETE_VALUES)
        labels = (MISSING, *category.categories[:DISCRETE_VALUES], *rarer, UNSEEN)
        bins.append(FieldBins(category.name, labels, (), None))
    counts = count_bins(tuple(bins), fields, inputs, scores)
    return tuple(replace(each, reference=tuple(rows)) for each, rows in zip(bins, counts, strict=True))


def count_bins(
    bins: tuple[FieldBins, ...], fields: Fields, inputs: Inputs, scores: np.ndarray
) -> list[list[int]]:
    """For each of `bins`, counts that sum to the number of rows."""
    counts = [bin_counts(scores, np.array(bins[0].edges)).tolist()]
    for place, field in enumerate(fields.numeric):
        ranges = bin_counts(np.ascontiguousarray(inputs.amounts[:, place]), np.array(bins[1 + place].edges))
        states = [
            int(np.count_nonzero(inputs.codes[:, place] == state))
            for state in range(1, 2 + len(field.special))
        ]
        counts.append(ranges.tolist() + states)
    for place, category in enumerate(fields.categorical, start=len(fields.numeric)):
        codes = np.bincount(inputs.codes[:, place], minlength=len(category.categories) + 2)
        starts = [*range(len(bins[1 + place].labels) - 1), len(codes) - 1]
        counts.append(np.add.reduceat(codes, starts).tolist())
    return counts


def range_labels(edges: tuple[float, ...]) -> tuple[str, ...]:
    if not edges:
        return ("any amount",)
    ends = [_number(edge) for edge in edges]
    inner = (f"over {low} to {high}" for low, high in pairwise(ends))
    return (f"up to {ends[0]}", *inner, f"over {ends[-1]}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1_000 <= abs(value) < 1e15 else f"{value:.4g}"
