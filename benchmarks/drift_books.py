"""The populations of the drift study. References and streams are independent draws from one of them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn.ensemble import HistGradientBoostingClassifier

from reliax.methods.input_check import Inputs

NOT_FIELDS = ("ID", "SEX", "AGE", "MARRIAGE", "default.payment.next.month")
# Over fourteen months of real loans, the least and the most that lay beyond the distance's 1% point,
# beyond its 10% point, and above the median score.
HARMLESS_LOW, HARMLESS_HIGH = np.array([0.007, 0.08, 0.38]), np.array([0.017, 0.15, 0.55])


@dataclass(frozen=True)
class Book:
    amounts: np.ndarray
    scores: np.ndarray
    segments: np.ndarray  # 0 for none

    def __len__(self):
        return len(self.scores)

    @property
    def inputs(self):
        return Inputs(self.amounts, np.zeros(self.amounts.shape, np.int32))

    def take(self, rows):
        return Book(self.amounts[rows], self.scores[rows], self.segments[rows])

    def draw(self, rows, random):
        return self.take(random.integers(len(self), size=rows))


class Taiwan:
    """Half of the file trains the lender's model, and the other half is the population."""

    def __init__(self, path: Path, seed: int):
        table = pyarrow.csv.read_csv(path)
        self.names = [name for name in table.column_names if name not in NOT_FIELDS]
        amounts = np.column_stack([table[name].cast(pa.float64()) for name in self.names])
        train, rest = np.array_split(np.random.default_rng(seed).permutation(len(amounts)), 2)
        self.model = HistGradientBoostingClassifier(max_iter=300, random_state=seed)
        self.model.fit(amounts[train], table[NOT_FIELDS[-1]].to_numpy()[train])
        self.book = self.scored(amounts[rest])
        self.late_payers = self.book.take(self.column("PAY_0") >= 1)

    def scored(self, amounts):
        return Book(amounts, self.model.predict_proba(amounts)[:, 1], np.zeros(len(amounts), np.intp))

    def column(self, name):
        return self.book.amounts[:, self.names.index(name)]

    def in_grades(self, grades=10):
        edges = np.quantile(self.book.scores, np.arange(grades) / grades)
        return replace(self.book, scores=edges[np.searchsorted(edges, self.book.scores, "right") - 1])

    def in_segments(self):
        """Four bands of the credit limit, which differ in both of the test's signals."""
        limit = self.column("LIMIT_BAL")
        return replace(self.book, segments=1 + np.searchsorted(np.quantile(limit, [0.15, 0.5, 0.85]), limit))

    def in_cents(self, share=0.05):
        """Its first rows have every money field × 100."""
        amounts = self.book.amounts.copy()
        money = [name == "LIMIT_BAL" or "AMT" in name for name in self.names]
        amounts[: round(share * len(amounts)), money] *= 100
        return self.scored(amounts)

    def collapsed(self):
        """Every field filled with its median."""
        return self.scored(np.median(self.book.amounts, axis=0, keepdims=True))


def sparse_book(random, rows=15_000, fields=20):
    """0/1 fields, each set in 0.5% to 5% of rows."""
    flags = (random.random((rows, fields)) < np.geomspace(0.005, 0.05, fields)).astype(float)
    scores = 1 / (1 + np.exp(2.5 - flags @ random.uniform(0.3, 1.5, fields)))
    return Book(flags, scores, np.zeros(rows, np.intp))


def tilted(distances, scores, shares):
    """Weights for a book's rows that give the three shares of `HARMLESS_LOW`'s kind, by raking."""
    bands = np.searchsorted(np.quantile(distances, [0.9, 0.99]), distances)
    halves = (scores > np.median(scores)).astype(np.intp)
    far, unusual, high = shares
    weights = np.ones(len(scores))
    for _ in range(10):
        for codes, wanted in ((bands, [1 - unusual, unusual - far, far]), (halves, [1 - high, high])):
            weights *= (wanted / np.bincount(codes, weights))[codes]
    return weights / weights.sum()
