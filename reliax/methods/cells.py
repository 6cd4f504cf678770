"""The model's error in each cell: a business segment × a score band."""

from dataclasses import dataclass

import numpy as np

BANDS = 10
MIN_ROWS = 30


@dataclass(frozen=True)
class Cells:
    """Each table is (segments + 1, bands). Its last row, over all segments, serves unknown ones."""

    edges: np.ndarray
    rows: np.ndarray
    error: np.ndarray  # |default rate − mean score|; NaN in an empty band
    pooled: np.ndarray  # the cell was too small, so it stands for its band over all segments

    def band(self, scores: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, scores)


def quantile_edges(values: np.ndarray, parts: int) -> np.ndarray:
    """The upper ends of all but the last of equal parts, with tied ends merged."""
    edges = np.unique(np.quantile(values, np.arange(1, parts) / parts, method="inverted_cdf"))
    return edges[edges < values.max()]


def fit_cells(scores: np.ndarray, labels: np.ndarray, segments: np.ndarray) -> Cells:
    """All are (n,). `segments` holds codes from 0, or -1 for a row with none."""
    edges = quantile_edges(scores, BANDS)
    cell = segments, np.searchsorted(edges, scores)
    rows = np.zeros((segments.max() + 2, len(edges) + 1), np.int64)
    gap = np.zeros(rows.shape)
    np.add.at(rows, cell, 1)
    np.add.at(gap, cell, labels - scores)
    pooled = rows < MIN_ROWS
    pooled[-1] = True
    rows, gap = np.where(pooled, rows.sum(axis=0), rows), np.where(pooled, gap.sum(axis=0), gap)
    return Cells(edges, rows, np.abs(gap) / rows, pooled)
