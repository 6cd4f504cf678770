"""What differs between two samples of decisions: which fields, in what way, and for whom."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from reliax.methods import psi
from reliax.methods.input_check import Inputs
from reliax.methods.surrogate import Grid, Surrogate, fit_surrogate, log_odds, rank_scores

Kind = Literal["blank", "collapsed", "joined", "moved"]
_LEAST_ROWS, _LEAST_PSI, _LEAST_PART = 20, 0.02, 0.02
_MOST_RELATED_FIELDS, _MOST_CONDITIONS = 100, 3


@dataclass(frozen=True)
class DecisionSample:
    inputs: Inputs
    scores: np.ndarray
    streams: np.ndarray  # 0 for no segment

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, rows: np.ndarray) -> "DecisionSample":
        return DecisionSample(self.inputs.take(rows), self.scores[rows], self.streams[rows])

    def at_most(self, rows: int) -> "DecisionSample":
        return self if len(self) <= rows else self.take(np.linspace(0, len(self) - 1, rows).astype(int))


@dataclass(frozen=True)
class FieldChange:
    place: int
    kind: Kind
    psi: float
    part: float  # the change in the mean log odds that it gives
    harm: float  # how far it moves a decision's log odds, up or down
    displaced: float  # the share of decisions that went to other values

    @property
    def weight(self) -> float:
        """A field that the score ignores can still be the only thing that changed."""
        return self.harm + 0.1 * self.displaced


@dataclass(frozen=True)
class Condition:
    """A field's cells from `first` to `last`."""

    grid: Grid
    first: int
    last: int

    def holds(self, inputs: Inputs) -> np.ndarray:
        cells = self.grid.cells(inputs)
        return (cells >= self.first) & (cells <= self.last)


@dataclass(frozen=True)
class Differences:
    """Where `streams` names segments, all else is about them alone."""

    fields: list[FieldChange]  # the likeliest cause first
    parted_from: list[int]  # the fields that the joined ones no longer move with
    streams: list[int]
    rule: list[Condition]
    surrogate: Surrogate


def diagnose(reference: DecisionSample, live: DecisionSample) -> Differences:
    surrogate = fit_surrogate(reference.inputs, reference.scores)
    ranks = [rank_scores(term.grid, reference.inputs, reference.scores) for term in surrogate.terms]
    before, now = (_Measured.of(sample, surrogate, ranks) for sample in (reference, live))
    present = np.unique(live.streams)

    def compare(streams: list[int]) -> _Comparison:
        rows = np.isin(reference.streams, streams), np.isin(live.streams, streams)
        return _Comparison(before.take(rows[0]), now.take(rows[1]), surrogate, len(present) + 1)

    found, streams = _Comparison(before, now, surrogate, 1), []
    weights = {int(stream): compare([stream]).weight for stream in present[present > 0]}
    worst = [stream for stream, weight in weights.items() if weight > max(weights.values()) / 2]
    rest = compare([stream for stream in present if stream not in worst])
    if worst and rest.rows >= psi.MIN_ROWS:
        inside = compare(worst)
        # The rest may only be too few to prove the change, so it must look unlike it, and dilute it.
        unlike = not any(rest.shows(lead) for lead in inside.fields[:1])
        diluted = found.weight < inside.weight * (1 - rest.rows / found.rows / 2)
        if rest.weight < inside.weight / 3 and unlike and diluted:
            found, streams = inside, worst
    return Differences(found.fields, found.join[1], streams, [] if streams else found.rule(), surrogate)


def first_changed(reference: np.ndarray, changed: np.ndarray, days: np.ndarray) -> int:
    """The day from which (days, bins) counts are likeliest to follow `changed`, and before it `reference`."""
    before, now = ((counts + 0.5) / (counts + 0.5).sum() for counts in (reference, changed))
    return int(np.argmax((days @ np.log(now / before))[::-1].cumsum()[::-1]))


@dataclass(frozen=True)
class _Measured:
    """Each is (fields, n), but for the score's log odds."""

    cells: np.ndarray
    values: np.ndarray  # an amount, or else a code
    parts: np.ndarray
    ranks: np.ndarray
    log_odds: np.ndarray

    @classmethod
    def of(cls, sample: DecisionSample, surrogate: Surrogate, ranks: list[np.ndarray]) -> "_Measured":
        inputs, values = sample.inputs, sample.inputs.codes.T.astype(float)
        cells = np.array([term.grid.cells(inputs) for term in surrogate.terms], np.uint8)
        numeric = inputs.amounts.shape[1]
        values[:numeric] = np.where(values[:numeric], -1e300 * values[:numeric], inputs.amounts.T)
        parts = np.array([term.at(inputs) for term in surrogate.terms], np.float32)
        ranked = np.array([table[own] for table, own in zip(ranks, cells, strict=True)], np.float32)
        return cls(cells, values, parts, ranked, log_odds(sample.scores))

    def take(self, rows: np.ndarray) -> "_Measured":
        return _Measured(*(array[..., rows] for array in vars(self).values()))

    def counts(self, grid: Grid, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.cells[grid.place], weights, grid.size)


class _Comparison:
    def __init__(self, before: _Measured, now: _Measured, surrogate: Surrogate, looks: int) -> None:
        self.before, self.now, self.surrogate, self.rows = before, now, surrogate, len(now.log_odds)
        self.grids = [term.grid for term in surrogate.terms]
        self.enough = min(self.rows, len(before.log_odds)) >= _LEAST_ROWS
        self.score_moved, self.moved = 0.0, []
        if self.enough:
            edges = psi.bin_edges(before.log_odds)
            was, counts = (psi.bin_counts(side.log_odds, edges) for side in (before, now))
            score = psi.judge_stability(was, counts, 5 * looks)
            if score.beyond_noise and score.psi > _LEAST_PSI:
                self.score_moved = _apart(before.log_odds, now.log_odds)
            self.moved = self._changes(5 * looks * len(self.grids))
            if self.score_moved and not (self.moved or self.join[0]):
                # Some field has moved with it, so less proof is needed.
                self.moved = self._changes(1)

    def _changes(self, comparisons: int) -> list[FieldChange]:
        return [change for grid in self.grids if (change := self._change(grid, comparisons))]

    @cached_property
    def fields(self) -> list[FieldChange]:
        # Another person's value lies 1.13 deviations from one's own, on average.
        joined = [
            FieldChange(p, "joined", 0, 0, 1.13 * float(self.before.parts[p].std()), 1) for p in self.join[0]
        ]
        others = [change for change in self.moved if change.place not in self.join[0]]
        fields = sorted(joined + others, key=lambda change: -change.weight)
        root = max(others, key=lambda change: change.psi, default=None)
        if root and fields[0].kind == "moved" and self._follows(fields[0], root):
            fields.sort(key=lambda change: change is not root)
        return fields

    @property
    def weight(self) -> float:
        return max([self.score_moved, *(change.weight for change in self.fields)])

    def shows(self, change: FieldChange, weights: np.ndarray | None = None) -> bool:
        """Whether a third of that field's PSI is seen here, beyond chance. `weights` are the reference's."""
        was, now = (
            self.before.counts(self.grids[change.place], weights),
            self.now.counts(self.grids[change.place]),
        )
        noise = np.count_nonzero(now) * (1 / now.sum() + 1 / max(was.sum(), 1))
        least = noise + max(change.psi / 3, noise)
        return bool(change.kind != "joined" and was.any() and psi.psi(was, now) > least)

    def _follows(self, change: FieldChange, root: FieldChange) -> bool:
        """Whether applicants who were chosen by `root` alone would show most of this field's movement."""
        was, now = (side.counts(self.grids[root.place]) for side in (self.before, self.now))
        weights = (now / now.sum() * was.sum() / np.maximum(was, 1))[self.before.cells[root.place]]
        return root.psi > 1.5 * change.psi and not self.shows(change, weights)

    def _change(self, grid: Grid, comparisons: int) -> FieldChange | None:
        place, was, now = grid.place, self.before.counts(grid), self.now.counts(grid)
        result = psi.judge_stability(was, now, comparisons)
        part = float(self.now.parts[place].mean() - self.before.parts[place].mean())
        if not result.beyond_noise or (result.psi < _LEAST_PSI and abs(part) < _LEAST_PART):
            return None
        rises = now / now.sum() - was / was.sum()
        others = [
            1 - np.unique(side.values[place], return_counts=True)[1].max() / len(side.log_odds)
            for side in (self.before, self.now)
        ]
        kind: Kind = "collapsed" if others[1] < others[0] / 10 else "moved"
        if np.argmax(rises) == grid.ranges and rises.max() > min(2 * was[grid.ranges] / was.sum(), 0.3):
            kind = "blank"
        harm = _apart(self.before.parts[place], self.now.parts[place])
        return FieldChange(place, kind, result.psi, part, harm, float(np.abs(rises).sum() / 2))

    @cached_property
    def join(self) -> tuple[list[int], list[int]]:
        """Two groups of fields, each as it was within itself, that no longer move together."""
        shares, moved = (
            self.surrogate.shares,
            {change.place for change in self.moved if change.psi >= psi.MODERATE},
        )
        places = np.array(
            [p for p in np.argsort(-shares, kind="stable") if p not in moved][:_MOST_RELATED_FIELDS], int
        )
        if not self.enough or len(places) < 2:
            return [], []
        was, now = (_correlations(side.ranks[places]) for side in (self.before, self.now))
        noise = np.sqrt(1 / self.rows + 1 / self.before.ranks.shape[1])
        was[np.abs(was) < 3 / np.sqrt(self.before.ranks.shape[1])] = 0
        # The log likelihood ratio that a pair's correlation survived, against that it vanished.
        survived = was * (2 * now - was) / (2 * noise**2)
        broken = np.minimum(survived, 0)
        if broken.min() > -np.log(20 * len(places) ** 2):
            return [], []
        # From the most broken pair outwards, each field takes the side that its pairs speak for.
        sides = np.zeros(len(places))
        sides[list(np.unravel_index(np.argmin(survived), survived.shape))] = 1, -1
        while (votes := np.where(sides == 0, survived @ sides, 0)).any() and np.abs(votes).max() > 5:
            sides[np.argmax(np.abs(votes))] = np.sign(votes[np.argmax(np.abs(votes))])
        across = np.ix_(sides > 0, sides < 0)
        if (was * now)[across].sum() > 0.4 * (was * was)[across].sum():
            return [], []
        # The data cannot say which side is wrong. Blame the one that matters, unless it is most fields.
        groups = [places[sides > 0], places[sides < 0]]
        wrong, other = sorted(groups, key=lambda group: (2 * len(group) > len(shares), -shares[group].sum()))
        return wrong.tolist(), other.tolist()

    def rule(self) -> list[Condition]:
        """Who has the leading field's blanks, or else which applicants have grown most as a share."""
        if not self.fields or (lead := self.fields[0]).kind in ("joined", "collapsed"):
            return []
        if lead.kind != "blank":
            return _grow_rule(self.grids, self.now.cells, self.before.cells)
        blank = self.now.cells[lead.place] == self.grids[lead.place].ranges
        if blank.mean() > 0.9:
            return []
        faulty = {change.place for change in self.fields if change.kind == "blank"}
        grids = [grid for grid in self.grids if grid.place not in faulty]
        return _grow_rule(
            grids,
            self.now.cells[:, blank],
            self.now.cells[:, ~blank],
            lambda inside, outside: inside - outside > 0.5,
        )


def _apart(before: np.ndarray, now: np.ndarray) -> float:
    """The mean gap between their quantiles, which a shift and a collapse both widen."""
    points = np.linspace(0.002, 0.998, 250)
    return float(np.abs(np.quantile(now, points) - np.quantile(before, points)).mean())


def _correlations(ranks: np.ndarray) -> np.ndarray:
    centred = ranks - ranks.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-3)
    return (centred @ centred.T).astype(float) * (1 - np.eye(len(ranks)))


def _grow_rule(
    grids: list[Grid],
    ours: np.ndarray,
    theirs: np.ndarray,
    telling: Callable[[float, float], bool] = lambda a, b: a > 1.2 * b,
) -> list[Condition]:
    """Adds the condition that best tells (fields, n) cells from others, while each adds a clear gain."""
    from scipy.special import rel_entr

    rule: list[Condition] = []
    totals, best, shares = np.array([ours.shape[1], theirs.shape[1]])[:, None], 0.0, (0.0, 0.0)
    while len(rule) < _MOST_CONDITIONS and grids:
        options = []
        for grid in grids:
            spans = [(0, end) for end in range(grid.ranges - 1)] + [
                (s, grid.ranges - 1) for s in range(1, grid.ranges)
            ]
            first, last = np.array(spans + [(cell, cell) for cell in range(grid.size)]).T
            below = np.array(
                [
                    np.append(0, np.bincount(side[grid.place], minlength=grid.size).cumsum())
                    for side in (ours, theirs)
                ]
            )
            inside = below[:, last + 1] - below[:, first]
            expected = inside.sum(axis=0) * totals / totals.sum()
            gains = (rel_entr(inside, expected) + rel_entr(totals - inside, totals - expected)).sum(axis=0)
            pick = np.argmax(gains * (inside[0] > expected[0]))
            gain = gains[pick] * (inside[0, pick] > expected[0, pick])
            options.append(
                (gain, Condition(grid, int(first[pick]), int(last[pick])), inside[:, pick] / totals[:, 0])
            )
        gain, condition, found = max(options, key=lambda option: option[0])
        if gain < 1.1 * best + 10:
            break
        rule, best, shares, place = [*rule, condition], gain, tuple(found), condition.grid.place
        ours, theirs = (
            side[:, (side[place] >= condition.first) & (side[place] <= condition.last)]
            for side in (ours, theirs)
        )
    return rule if telling(*shares) else []
