"""The drift test: bets that the decisions differ from the reference, in the tails and in ways that do harm.

A quarter of the reference fixes what is watched. The other rows are then independent trials, so each
watched share has an exact bound. Against that bound each bet is a supermartingale, and Ville's
inequality (1939) holds however long the test runs.

A batch like the reference, and then one whose scores have all risen into the upper half:

>>> random, no_segment = np.random.default_rng(0), np.zeros(1_000, int)
>>> inputs = Inputs(random.normal(size=(1_000, 2)), np.zeros((1_000, 2), np.int32))
>>> test = fit_drift_reference(inputs, random.uniform(0, 1, 1_000), no_segment)
>>> state = test.start()
>>> for lowest in (0, 0.5):
...     counts = test.count(inputs, random.uniform(lowest, 1, 1_000), no_segment)
...     state = test.advance(state, counts, tolerance=2)
...     print(test.weigh(state).level)
OK
ALARM
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from reliax.methods import harm, misses
from reliax.methods.input_check import InputCheck, Inputs, fit_input_check
from reliax.methods.intervals import upper_bound
from reliax.methods.surrogate import fit_surrogate

Level = Literal["OK", "WATCH", "ALARM"]

SIGNALS = ("distance", "score")
# The farthest tail catches a few gross errors even where the anchor's 1% point falls too far in.
TAIL_SHARES = np.array([0.002, 0.01, 0.05, 0.1, 0.25, 0.5])
# No tail is held to less, so the doubling of a tiny share is never material. Raising a bound is always safe.
LEAST_BOUND = 0.01
ODDS_RATIOS = np.array([1.3, 2.0, 5.0])
MAX_ANCHOR_ROWS, MAX_DESIGN_ROWS = 1_000, 5_000
MIN_SEGMENT_ROWS = 100
MAX_SEGMENTS = 20
_WITNESS_SHARE = 0.01

# The tails' bounds fail for 0.2% of references. 1/125 brings ALARM's risk to 1%, and 1/25 WATCH's to 4.2%.
BOUND_RISK = 0.002
WATCH_LINE, ALARM_LINE = 25.0, 125.0
# The capital sums to 7/8, which leaves 0.1% of the risk for the bounds of the bets on harm.
_TAILS, _COLLAPSES, _RELATIONS, _MISSES = 0.35, 0.075, 0.2, 0.25
# About the decisions that a bet needs to win, and so the pace at which its capital is staked.
_TAIL_PACE, _HARM_PACE = 10, 1_000
# Capping a bet's winnings only lowers them, and lets WATCH end once the movement does.
_LOG_CAP = np.log(1e9)
# The expected misses by which a run of decisions must be over the line to lose coverage, or under it to
# regain it.
_LOSS_MISSES, _RECOVERY_MISSES = 5, 10
_MISS_COLUMNS = slice(-1 - misses.COLUMNS, -1)


@dataclass(frozen=True)
class Tails:
    """The tails, and the reference's counts in them. Stream 0 is the whole book; then come segments."""

    signal: np.ndarray  # (tails,) index into SIGNALS
    side: np.ndarray  # (tails,) 1 counts values above the cut, -1 those below
    cut: np.ndarray
    reference: np.ndarray  # (streams, tails + 1), as `count` gives
    bound: np.ndarray  # (streams, tails): the most that each tail's true share can be

    def count(self, distances: np.ndarray, scores: np.ndarray, streams: np.ndarray) -> np.ndarray:
        """(streams, tails + 1): decisions in each tail, then in all. A stream code of 0 is no segment."""
        size = len(self.reference)
        counts = np.empty((size, len(self.cut) + 1), np.int64)
        for signal, values in enumerate((distances, scores)):
            for side in (1, -1):
                tails = np.flatnonzero((self.signal == signal) & (self.side == side))
                cuts = np.sort(side * self.cut[tails])
                passed = np.searchsorted(cuts, side * values)
                beyond = harm.by_stream(streams, size, passed, len(cuts) + 1)[:, ::-1].cumsum(axis=1)[:, ::-1]
                counts[:, tails] = beyond[:, 1 + np.searchsorted(cuts, side * self.cut[tails])]
                counts[:, -1] = beyond[:, 0]
        return counts

    def log_gains(self, counts: np.ndarray, tolerance: float) -> np.ndarray:
        """(2, streams, tails, odds ratios): a batch's log likelihood ratios, for WATCH and for ALARM."""
        hits, tolerances = counts[:, : len(self.cut)], np.array([1.0, tolerance])[:, None, None]
        return harm.odds_gains(hits, counts[:, -1:], self.bound, tolerances, ODDS_RATIOS)

    def against(self, reference: np.ndarray) -> "Tails":
        risks = BOUND_RISK * harm.stream_weights(len(reference))[:, None] / len(self.cut)
        bound = np.maximum(upper_bound(reference[:, :-1], reference[:, -1:], risks), LEAST_BOUND)
        return replace(self, reference=reference, bound=bound)


@dataclass(frozen=True)
class DriftState:
    """All but the first two are None for a test of the tails alone."""

    decisions: np.ndarray  # (streams,)
    log_capital: np.ndarray  # as `Tails.log_gains`
    log_harm: np.ndarray | None = None  # (streams, bets, stakes)
    recent: np.ndarray | None = None  # the counts since the bets were last behind
    alarmed: np.ndarray | None = None  # (streams,): the segments that were set apart; 0 is the whole book
    log_loss: np.ndarray | None = None  # as `Misses.loss_gains`
    run: np.ndarray | None = None  # (streams,): the expected misses that speak for changing `lost`
    lost: np.ndarray | None = (
        None  # (streams,): coverage has fallen by the margin, on less proof than ALARM's
    )

    def close_to(self, other: "DriftState") -> bool:
        """Equal, but for another machine's last bits."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(a is b if a is None or b is None else np.allclose(a, b, 1e-9, 1e-9) for a, b in pairs)


@dataclass(frozen=True)
class DriftEvidence:
    """Natural logs of the two e-values."""

    watch: float
    alarm: float

    @property
    def level(self) -> Level:
        if self.alarm >= np.log(ALARM_LINE):
            return "ALARM"
        return "WATCH" if self.watch >= np.log(WATCH_LINE) else "OK"


@dataclass(frozen=True)
class Change:
    """The likeliest account of a movement: where it began, and the bet that shows it best."""

    first_batch: int
    stream: int
    cause: str  # one of `SIGNALS`, `collapse`, `relation` or `misses`
    side: int  # of a tail
    reference_share: float  # in the tail, or of expected misses
    share: float
    log_gain: float  # what the best bet for ALARM won on that run
    feed_fault: bool

    @property
    def material(self) -> bool:
        return self.log_gain > 0

    @property
    def proven(self) -> bool:
        return bool(self.log_gain > np.log(ALARM_LINE))


@dataclass(frozen=True)
class DriftReference:
    """A bundle of format 1 has only the first two, and bets on the tails alone."""

    anchor: InputCheck
    tails: Tails
    matters: np.ndarray | None = None  # for each field: False where the score hardly uses it
    collapses: harm.Collapses | None = None
    relations: harm.Relations | None = None

    def count(
        self,
        inputs: Inputs,
        scores: np.ndarray,
        streams: np.ndarray,
        missed: np.ndarray | None = None,
    ) -> np.ndarray:
        """(streams, columns). The last column is the decisions. `missed` is from `MissReference.count`."""
        tails = self.tails.count(self.anchor.measure(self.watched(inputs)).distance, scores, streams)
        if not (self.collapses and self.relations):
            return tails
        found = [kind.count(inputs, streams, len(tails)) for kind in (self.collapses, self.relations)]
        missed = np.zeros((len(tails), misses.COLUMNS), int) if missed is None else missed
        return np.hstack([tails[:, :-1], *found, missed, tails[:, -1:]])

    def watched(self, inputs: Inputs) -> Inputs:
        return inputs if self.matters is None else inputs.of_fields(self.matters)

    def start(self) -> DriftState:
        streams, tails = self.tails.bound.shape
        state = DriftState(
            np.zeros(streams, np.int64), np.full((2, streams, tails, len(ODDS_RATIOS)), -np.inf)
        )
        if self.matters is None:
            return state
        return replace(
            state,
            log_harm=np.full((streams, len(self._weights) - tails, 3), -np.inf),
            alarmed=np.zeros(streams, bool),
            log_loss=np.full((streams, 2, 3), -np.inf),
            run=np.zeros(streams),
            lost=np.zeros(streams, bool),
        )

    def advance(self, state: DriftState, counts: np.ndarray, tolerance: float) -> DriftState:
        """Stake the capital that was kept back for this batch's decisions, then settle every bet."""
        test, tested = self._without(state.alarmed, counts)
        decisions = state.decisions + counts[:, -1]

        def settled(capital: np.ndarray, gains: np.ndarray, pace: int) -> np.ndarray:
            with np.errstate(divide="ignore"):
                staked = np.log(_unstaked(state.decisions, pace) - _unstaked(decisions, pace))
            return np.minimum(np.logaddexp(capital, staked[:, None, None]) + gains, _LOG_CAP)

        capital = settled(state.log_capital, test.tails.log_gains(tested, tolerance), _TAIL_PACE)
        if state.log_harm is None or state.log_loss is None:
            return DriftState(decisions, capital)
        missed = _misses(tested, tolerance)
        state = replace(
            state,
            decisions=decisions,
            log_capital=capital,
            log_harm=settled(state.log_harm, test._harm_gains(tested, tolerance), _HARM_PACE),
            recent=counts if state.recent is None else state.recent + counts,
            log_loss=settled(state.log_loss, missed.loss_gains(), _HARM_PACE),
        )
        return self._scoped(self._with_losses(state, missed), tolerance)

    def weigh(self, state: DriftState) -> DriftEvidence:
        watch = np.exp(state.log_capital[0]).mean(axis=(1, 2)) + _unstaked(state.decisions, _TAIL_PACE)
        return DriftEvidence(
            float(np.log(watch @ self._streams)), float(np.log(np.add(*self._worth(state)).sum()))
        )

    def locate_change(self, batches: np.ndarray, tolerance: float) -> Change:
        """Find the closing run of (batches, streams, columns) counts on which some bet won most."""
        since, tails = batches[::-1].cumsum(axis=0)[::-1], self.tails
        won = np.array([self._gains(counts, tolerance).max(axis=-1) for counts in since])
        gains = won + np.log(self._streams[:, None] * self._weights / self._weights.max())
        first, stream, bet = np.unravel_index(np.argmax(gains), gains.shape)
        # A fault also moves the tails, often more, but it is the cause.
        for fault in ("collapse", "relation"):
            of_kind = np.where(self._causes == fault, gains[first], -np.inf)
            if of_kind.max() > np.log(ALARM_LINE):
                stream, bet = np.unravel_index(np.argmax(of_kind), of_kind.shape)
                break
        cause, after = str(self._causes[bet]), since[first, stream]
        side, before, now, faulty = 0, 0.0, 0.0, cause in ("collapse", "relation")
        if cause == "misses":
            missed = _misses(since[first], tolerance)
            before, now = missed.usual[stream, 0], missed.mean[stream, 0]
        elif cause in SIGNALS:
            usual = tails.reference[stream, :-1] / max(tails.reference[stream, -1], 1)
            shares = after[: len(usual)] / max(after[-1], 1)
            side, before, now = int(tails.side[bet]), usual[bet], shares[bet]
            # New applicants spread across the tails. Wrong units or blanks land beyond the last.
            alike = np.flatnonzero((tails.signal == tails.signal[bet]) & (tails.side == side))
            excess = (shares - usual)[alike[np.argsort(side * tails.cut[alike])]]
            faulty = cause == "distance" and bool(excess[-1] > 0.7 * excess.max() > 0)
        return Change(
            int(first), int(stream), cause, side, float(before), float(now), float(gains.max()), faulty
        )

    def _with_losses(self, state: DriftState, missed: misses.Misses) -> DriftState:
        """Coverage is lost once half of the margin is proven and all of it is estimated (a CUSUM, Page 1954).

        It is regained only under half of the margin, so that a book near the line does not come and go.
        """
        assert state.log_loss is not None and state.run is not None and state.lost is not None
        proven = np.exp(state.log_loss).mean(axis=(1, 2)) * self._streams >= WATCH_LINE
        run = state.run + np.where(state.lost, -missed.excess(less=0.5), missed.excess())
        turns = np.where(state.lost, run >= _RECOVERY_MISSES, proven & (run >= _LOSS_MISSES))
        return replace(
            state,
            log_loss=np.where((turns & state.lost)[:, None, None], -np.inf, state.log_loss),
            run=np.where(turns, 0, run.clip(0, _RECOVERY_MISSES)),
            lost=state.lost ^ turns,
        )

    def _scoped(self, state: DriftState, tolerance: float) -> DriftState:
        """An alarm is for the segments that changed, if the rest did not, or else for the whole book."""
        assert state.alarmed is not None and state.recent is not None and state.log_harm is not None
        assert state.log_loss is not None and state.lost is not None
        staked, kept = (worth[~state.alarmed].sum() for worth in self._worth(state))
        if state.alarmed[0] or staked + kept < ALARM_LINE:
            ahead = len(state.alarmed) > 1 and not state.alarmed[0] and staked > kept
            return replace(state, recent=state.recent if ahead else None)
        gains = self._gains(state.recent, tolerance)
        changed = (gains.max(axis=(1, 2)) > np.log(WATCH_LINE)) & ~state.alarmed
        changed[0] = False
        alarmed = state.alarmed | changed
        if not (changed.any() and self._rest_is_unchanged(state.recent, alarmed, changed, tolerance)):
            return replace(state, recent=None, alarmed=np.arange(len(alarmed)) == 0)
        # What the book's bets won, they won on those segments. It stays in the evidence under their names.
        capital, log_harm = state.log_capital.copy(), state.log_harm.copy()
        leader = np.argmax(np.where(changed, gains.max(axis=(1, 2)), -np.inf))
        for array in (capital[1], log_harm):
            array[leader] = np.logaddexp(
                array[leader], array[0] + np.log(self._streams[0] / self._streams[leader])
            )
            array[0] = -np.inf
        log_loss, lost = state.log_loss.copy(), state.lost.copy()
        log_loss[0], lost[0] = -np.inf, False
        return DriftState(state.decisions, capital, log_harm, None, alarmed, log_loss, state.run, lost)

    def _rest_is_unchanged(
        self, counts: np.ndarray, apart: np.ndarray, changed: np.ndarray, tolerance: float
    ) -> bool:
        """No bet is ahead on it, and each changed segment's best bet lost there as it could not if alike."""
        test, rest = self._without(apart, counts)
        found, clear = test._gains(rest, tolerance), np.log(WATCH_LINE)
        for segment in np.flatnonzero(changed):
            alike = np.vstack([counts[segment] * rest[0, -1] / counts[segment, -1], rest[1:]])
            best = found[segment].argmax()
            if found[0].flat[best] >= min(-clear, test._gains(alike, tolerance)[0].flat[best] - 3 * clear):
                return False
        return bool(np.exp(np.minimum(found[0], _LOG_CAP)).mean(axis=1) @ self._weights <= 1)

    def _without(
        self, segments: np.ndarray | None, counts: np.ndarray
    ) -> tuple["DriftReference", np.ndarray]:
        """The test and the counts, with stream 0 as the book outside these segments."""
        if segments is None or segments[0] or not segments.any() or not (self.collapses and self.relations):
            return self, counts

        def less(counts: np.ndarray) -> np.ndarray:
            return np.vstack([counts[0] - counts[segments].sum(axis=0), counts[1:]])

        rest = less(counts)
        share = rest[0, -1] / max(counts[0, -1], 1)
        rest[0, _MISS_COLUMNS] = misses.of_the_rest(counts[0, _MISS_COLUMNS], rest[0, _MISS_COLUMNS], share)
        collapses = self.collapses.against(less(self.collapses.reference))
        relations = self.relations.against(less(self.relations.reference))
        tails = self.tails.against(less(self.tails.reference))
        return replace(self, tails=tails, collapses=collapses, relations=relations), rest

    def _gains(self, counts: np.ndarray, tolerance: float) -> np.ndarray:
        """(streams, bets, stakes), for ALARM."""
        gains = self.tails.log_gains(counts, tolerance)[1]
        return gains if self.matters is None else np.hstack([gains, self._harm_gains(counts, tolerance)])

    def _harm_gains(self, counts: np.ndarray, tolerance: float) -> np.ndarray:
        assert self.collapses and self.relations
        sizes = len(self.tails.cut), self.collapses.reference.shape[1], self.relations.reference.shape[1]
        _, collapses, relations, _ = np.split(counts, np.cumsum(sizes), axis=1)
        faults = (
            self.collapses.log_gains(collapses, tolerance),
            self.relations.log_gains(relations, tolerance),
        )
        return np.hstack([*faults, _misses(counts, tolerance).alarm_gains()])

    def _worth(self, state: DriftState) -> tuple[np.ndarray, np.ndarray]:
        """Each stream's part in the e-value for ALARM: what is staked, and what is kept back."""
        capital = state.log_capital[1]
        capital = capital if state.log_harm is None else np.hstack([capital, state.log_harm])
        paces = np.where(np.arange(len(self._weights)) < len(self.tails.cut), _TAIL_PACE, _HARM_PACE)
        kept = _unstaked(state.decisions[:, None], paces) @ self._weights
        return np.exp(capital).mean(axis=2) @ self._weights * self._streams, kept * self._streams

    @cached_property
    def _weights(self) -> np.ndarray:
        tails = np.full(len(self.tails.cut), 1 / len(self.tails.cut))
        if not (self.collapses and self.relations):
            return tails
        shares = _TAILS * tails, _COLLAPSES * self.collapses.weights, _RELATIONS * self.relations.weights
        return np.concatenate([*shares, [_MISSES]])

    @cached_property
    def _causes(self) -> np.ndarray:
        causes = [SIGNALS[signal] for signal in self.tails.signal]
        if self.collapses and self.relations:
            causes += ["collapse"] * len(self.collapses.weights) + ["relation"] * len(self.relations.weights)
            causes += ["misses"]
        return np.array(causes)

    @cached_property
    def _streams(self) -> np.ndarray:
        return harm.stream_weights(len(self.tails.reference))


def fit_drift_reference(inputs: Inputs, scores: np.ndarray, streams: np.ndarray) -> DriftReference:
    """`scores` and `streams` are (n,). A stream code is 0 for no segment, and segments count from 1."""
    # A fixed shuffle, so that a reference sorted by amount or by branch still splits at random.
    shuffled, size = np.random.default_rng(0).permutation(len(scores)), streams.max() + 1
    chosen, others = np.split(shuffled, [min(len(scores) // 4, MAX_DESIGN_ROWS)])
    design = inputs.take(chosen)
    surrogate = fit_surrogate(design, scores[chosen])
    anchor = fit_input_check(inputs.take(chosen[:MAX_ANCHOR_ROWS]).of_fields(surrogate.matters), blur=True)
    cuts = [
        (signal, side, cut)
        for signal, values in enumerate((anchor.reference_distances, scores[chosen]))
        for side in (1, -1)
        for cut in _cuts(values, side)
    ]
    tails = Tails(*(np.array(column) for column in zip(*cuts, strict=True)), *np.zeros((2, size, 0)))

    order = np.argsort(-surrogate.shares, kind="stable")
    collapses = harm.design_collapses(design, order[surrogate.matters[order]][: harm.MAX_FIELDS])
    # A wrong join shows only against fields from another source, and those may all be close to minor.
    places = order[(surrogate.matters | (surrogate.shares > _WITNESS_SHARE))[order]][: harm.MAX_FIELDS]
    relations = harm.design_relations(design, scores[chosen], streams[chosen], size, surrogate, places)

    def count(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        trials, of_stream = inputs.take(rows), streams[rows]
        distances = anchor.measure(trials.of_fields(surrogate.matters)).distance
        in_tails = tails.count(distances, scores[rows], of_stream)
        return in_tails, collapses.count(trials, of_stream, size), relations.count(trials, of_stream, size)

    # A slice at a time, or a large reference would be copied several times over.
    counts = [count(rows) for rows in np.array_split(others, len(others) // 50_000 + 1)]
    tails, collapses, relations = (
        signal.against(sum(own)) for signal, *own in zip((tails, collapses, relations), *counts, strict=True)
    )
    return DriftReference(anchor, tails, surrogate.matters, collapses, relations)


def locate_loss(batches: np.ndarray, streams: np.ndarray, tolerance: float) -> Change:
    """The closing run of batches with the most misses in excess, in the worst of these streams."""
    since = [_misses(counts, tolerance) for counts in batches[::-1].cumsum(axis=0)[::-1]]
    excess = np.where(streams, [missed.excess() for missed in since], -np.inf)
    first, stream = map(int, np.unravel_index(np.argmax(excess), excess.shape))
    before, now = since[first].usual[stream, 0], since[first].mean[stream, 0]
    return Change(first, stream, "misses", 0, float(before), float(now), 0.0, False)


def _misses(counts: np.ndarray, tolerance: float) -> misses.Misses:
    return misses.Misses(counts[:, _MISS_COLUMNS], counts[:, -1], tolerance)


def _cuts(values: np.ndarray, side: int) -> np.ndarray:
    cuts = np.unique(np.quantile(side * values, 1 - TAIL_SHARES, method="inverted_cdf"))
    # Where many rows share a cut, as with scores in grades, also watch the tail that includes them.
    tied = [cut for cut in cuts if np.mean(side * values == cut) > max(0.01, 2 / len(values))]
    return side * np.concatenate([cuts, np.nextafter(tied, -np.inf)])


def _unstaked(decisions: np.ndarray, pace: np.ndarray | int) -> np.ndarray:
    """The share of the capital kept for later starts. It falls so slowly that a quiet spell costs little."""
    return 1 / np.log(np.e + decisions / pace)
