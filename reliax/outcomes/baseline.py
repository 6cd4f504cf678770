"""What a bundle claimed under a policy. It counts live decisions and its own calibration rows alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.bundle.claims import Claims
from reliax.bundle.content import Labelled
from reliax.config import Policy
from reliax.governance.bundles import load_bundle, load_claims
from reliax.governance.registry import load_policy
from reliax.methods.cells import quantile_edges
from reliax.methods.labels import UNKNOWN
from reliax.methods.tallies import CLASSES, COUNTS, LabelledSets, count_groups


class LoanGroup(NamedTuple):
    kind: str  # `all`, `class`, `zone`, or the column that divides the decisions
    name: str


EVERYONE = LoanGroup("all", "")
# Each of `COUNTS` for each group, with `EVERYONE` first.
GroupCounts = dict[LoanGroup, dict[str, int]]


@dataclass(frozen=True)
class Division:
    """Groups of one kind that share no decision."""

    kind: str
    names: list[str]
    codes: np.ndarray  # each decision's index into `names`, or -1


def by_group(groups: Iterable[LoanGroup], counts: np.ndarray) -> GroupCounts:
    """From (groups, COUNTS)."""
    return {
        group: dict(zip(COUNTS, row, strict=True)) for group, row in zip(groups, counts.tolist(), strict=True)
    }


def count(loans: LabelledSets, divisions: list[Division]) -> GroupCounts:
    groups = [EVERYONE, *(LoanGroup("class", name) for name in CLASSES)]
    groups += [LoanGroup(division.kind, name) for division in divisions for name in division.names]
    return by_group(groups, count_groups(loans, ((each.codes, len(each.names)) for each in divisions)))


@dataclass(frozen=True)
class Baseline:
    bundle_id: str
    policy_id: str
    labelled: Labelled
    policy: Policy
    claims: Claims

    @cached_property
    def reference(self) -> GroupCounts:
        """The calibration rows at the guarantee's horizon."""
        return self.reference_at(self.labelled.horizon, self.booked_only(self.labelled.labels))

    def booked_only(self, labels: np.ndarray) -> np.ndarray:
        """The calibration rows' labels, less those of rows that the bundle knows were not booked."""
        return labels if self.labelled.booked is None else np.where(self.labelled.booked, labels, UNKNOWN)

    def reference_at(self, horizon: int, labels: np.ndarray) -> GroupCounts:
        """The calibration rows that have one of these labels."""
        (sets, divisions), known = self._calibration_rows, labels != UNKNOWN
        final = horizon == self.labelled.horizon
        return count(LabelledSets(sets, np.zeros(len(sets), int), known, known, labels, final), divisions)

    @cached_property
    def _calibration_rows(self) -> tuple[np.ndarray, list[Division]]:
        """Their sets and their groups."""
        scores = self.labelled.scores
        attributes = {
            grouping.column: pa.array(grouping.groups, pa.string()).take(
                pa.array(grouping.codes, mask=grouping.codes < 0)
            )
            for grouping in self.labelled.groupings
        }
        sets = self.claims.sets(pa.table(attributes | {"score": scores}), scores)
        return sets.codes, self.divisions(scores, attributes)

    def speaks_of(self, scores: np.ndarray, due: np.ndarray, waived: np.ndarray) -> np.ndarray:
        """Which decisions are tested.

        Where the bundle does not know which of its rows were booked, its rates are those of all applicants,
        so applications that were not booked count, as outcomes that never come.
        """
        return self.labelled.reaches(scores) & ~waived & (due | (self.labelled.booked is None))

    def divisions(self, scores: np.ndarray, attributes: dict[str, pa.Array]) -> list[Division]:
        return self._zones(scores) + [_by_value(*column) for column in attributes.items()]

    @cached_property
    def _slice_edges(self) -> np.ndarray:
        return quantile_edges(self.labelled.scores, self.policy.zone_slices)

    def _zones(self, scores: np.ndarray) -> list[Division]:
        """The scores that the rule approves and declines. The `zones` rule also speaks of each slice."""
        zones, found = self.claims.zones, []
        for name, edge in (("approve", zones.approve_up_to), ("decline", zones.decline_above)):
            if edge is None:
                continue
            inside = scores <= edge if name == "approve" else scores > edge
            found.append(Division("zone", [name], np.where(inside, 0, -1)))
            if self.policy.rule == "zones":
                edges = self._slice_edges
                # A zone ends where a slice does. The last slice has no upper edge.
                below = int(np.searchsorted(edges, edge, side="right"))
                takes_last = edge > edges.max(initial=-1)
                slices = range(below + takes_last) if name == "approve" else range(below, len(edges) + 1)
                names = [f"{name}, slice {number + 1}" for number in slices]
                codes = np.where(inside, np.searchsorted(edges, scores) - slices.start, -1)
                found.append(Division("zone", names, codes))
        return found


class Baselines(dict[tuple[str, str], Baseline | None]):
    """By bundle and policy, loaded on first use. A bundle with no labelled set has none."""

    def __init__(self, connection: sa.Connection, monitor: str) -> None:
        self._connection, self._monitor = connection, monitor

    def __missing__(self, key: tuple[str, str]) -> Baseline | None:
        (bundle_id, policy_id), place = key, (self._connection, self._monitor)
        self[key] = None
        claims = load_claims(*place, bundle_id, policy_id)
        if claims and (labelled := load_bundle(*place, bundle_id).labelled):
            self[key] = Baseline(bundle_id, policy_id, labelled, load_policy(*place, policy_id), claims)
        return self[key]


def _by_value(kind: str, values: pa.Array) -> Division:
    encoded = values.dictionary_encode()
    return Division(kind, encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy())
