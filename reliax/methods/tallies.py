"""Decisions and their labels as counts that add up over days. All arrays are (n,)."""

from dataclasses import dataclass

import numpy as np

from reliax.methods.conformal import holds
from reliax.methods.labels import UNKNOWN

# What is reported of a group, and then what is tested.
COUNTS = (
    *("decisions", "reviewed", "due", "arrived", "bad", "covered", "bad_covered", "automatic", "wrong"),
    *("tested", "missed", "defaulted", "repaid"),
)
CLASSES = ("repay", "default")


@dataclass(frozen=True)
class LabelledSets:
    sets: np.ndarray  # indices into `SET_NAMES`
    answers: np.ndarray  # 0 where a person decides, 1 for approve and 2 for decline
    due: np.ndarray
    tested: np.ndarray  # a claim speaks of it; if it has no label, it counts in the claim's favour
    labels: np.ndarray  # -1 where it is unknown or not due
    final: bool  # at the guarantee's horizon; before that, a good label may yet turn bad

    @property
    def settled(self) -> np.ndarray:
        """The labels that can count against a claim."""
        return self.labels if self.final else np.where(self.labels == 1, 1, UNKNOWN)

    def marks(self) -> np.ndarray:
        """(len(COUNTS), n): whether each decision adds to each count."""
        arrived, settled = self.labels != UNKNOWN, self.settled
        covered = arrived & holds(self.sets, np.maximum(self.labels, 0))
        automatic = arrived & (self.answers > 0)
        marks = {
            "decisions": np.ones(len(arrived), bool),
            "reviewed": self.answers == 0,
            "due": self.due,
            "arrived": arrived,
            "bad": self.labels == 1,
            "covered": covered,
            "bad_covered": covered & (self.labels == 1),
            "automatic": automatic,
            "wrong": automatic & (self.answers - 1 != self.labels),
            "tested": self.tested,
            "missed": self.tested & (settled != UNKNOWN) & ~covered,
            "defaulted": self.tested & (settled == 1),
            "repaid": self.tested & (settled == 0),
        }
        return np.array([marks[name] for name in COUNTS])


def count_groups(marks: np.ndarray, codes: np.ndarray, groups: int) -> np.ndarray:
    """(groups, len(COUNTS)). A code of -1 is in no group."""
    return np.array([np.bincount(codes[marked] + 1, minlength=groups + 1)[1:] for marked in marks]).T


def count_classes(loans: LabelledSets, marks: np.ndarray) -> np.ndarray:
    """A loan whose class is not settled is tested as a covered member of each class that its set holds."""
    counts, settled = count_groups(marks, loans.labels, len(CLASSES)), loans.settled
    for label in range(len(CLASSES)):
        member = (settled == label) | ((settled == UNKNOWN) & holds(loans.sets, label))
        counts[label, COUNTS.index("tested")] = np.count_nonzero(loans.tested & member)
    return counts
