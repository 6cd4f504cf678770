"""Decisions and their labels as counts that add up over days. All arrays are (n,)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reliax.methods.conformal import SET_NAMES, holds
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


def count_groups(loans: LabelledSets, divisions: Iterable[tuple[np.ndarray, int]]) -> np.ndarray:
    """(groups, len(COUNTS)): for everyone, for each of `CLASSES`, and then for each division's groups.

    A division is each decision's code, or -1 for none, and the number of its groups.
    """
    # Decisions are in few states, so each state is marked once and weighed by how many are in it.
    shape = len(SET_NAMES) + 1, 3, 2, 2, 3
    state = np.ravel_multi_index(
        (loans.sets + 1, loans.answers, loans.due, loans.tested, loans.labels + 1), shape
    )
    sets, answers, due, tested, labels = np.indices(shape).reshape(len(shape), -1)
    states = LabelledSets(sets - 1, answers, due == 1, tested == 1, labels - 1, loans.final)
    marks, width = states.marks(), len(sets)
    weighed = marks * np.bincount(state, minlength=width)
    counts = [weighed.sum(axis=1)[None], count_classes(states, weighed)]
    for codes, groups in divisions:
        sizes = np.bincount((codes + 1) * width + state, minlength=(groups + 1) * width)
        counts.append(sizes.reshape(-1, width)[1:] @ marks.T)
    return np.vstack(counts)


def count_classes(loans: LabelledSets, marks: np.ndarray) -> np.ndarray:
    """A loan whose class is not settled is tested as a covered member of each class that its set holds."""
    counts, settled, tested = [], loans.settled, COUNTS.index("tested")
    for label in range(len(CLASSES)):
        counts.append(marks[:, loans.labels == label].sum(axis=1))
        member = (settled == label) | ((settled == UNKNOWN) & holds(loans.sets, label))
        counts[-1][tested] = marks[tested, member].sum()
    return np.array(counts)
