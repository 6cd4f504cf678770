"""The population stability index, over bins frozen from a reference."""

import numpy as np

from reliax.methods.cells import quantile_edges

DISCRETE_VALUES = 20


def bin_edges(amounts: np.ndarray) -> np.ndarray:
    """Each bin's upper end: one per value of a discrete field, else deciles. The last bin is open."""
    amounts = amounts[~np.isnan(amounts)]
    values = np.unique(amounts)
    return values if len(values) <= DISCRETE_VALUES else quantile_edges(amounts, 10)


def bin_counts(amounts: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(edges + 1,) counts, leaving NaN out. With so few edges, a pass for each beats a search."""
    at_most = [np.count_nonzero(amounts <= edge) for edge in (*edges, np.inf)]
    return np.diff(at_most, prepend=0)


def psi_by_bin(reference: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Each bin's term (q − p) ln(q / p). A bin that is empty on one side only gets half a row there."""
    used = (reference + current) > 0
    p, q = (np.maximum(counts[used], 0.5) / counts.sum() for counts in (reference, current))
    terms = np.zeros(len(used))
    terms[used] = (q - p) * np.log(q / p)
    return terms


def psi(reference: np.ndarray, current: np.ndarray) -> float:
    return float(psi_by_bin(reference, current).sum())
