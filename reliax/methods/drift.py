"""The drift test: bets on how many decisions fall in the tails of the distance and the score.

A small part of the reference, the anchor, fixes the distance and the cuts. The other rows are
then independent trials, so each tail's share has an exact upper bound. Against that bound each
bet is a supermartingale, and Ville's inequality (1939) holds however long the test runs.

A batch like the reference, and then one whose scores have all risen into the upper half:

>>> random, no_segment = np.random.default_rng(0), np.zeros(1_000, int)
>>> inputs = Inputs(random.normal(size=(1_000, 2)), np.zeros((1_000, 2), np.int32))
>>> reference = fit_drift_reference(inputs, random.uniform(0, 1, 1_000), no_segment)
>>> state = start(reference.tails)
>>> for lowest in (0, 0.5):
...     counts = reference.count(inputs, random.uniform(lowest, 1, 1_000), no_segment)
...     state = advance(reference.tails, state, counts, tolerance=2)
...     print(weigh(reference.tails, state).level)
OK
ALARM
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from reliax.methods.input_check import InputCheck, Inputs, fit_input_check
from reliax.methods.intervals import upper_bound

Level = Literal["OK", "WATCH", "ALARM"]

SIGNALS = ("distance", "score")
# The farthest tail catches a few gross errors even where the anchor's 1% point falls too far in.
TAIL_SHARES = np.array([0.002, 0.01, 0.05, 0.1, 0.25, 0.5])
# No tail is held to less, so the doubling of a tiny share is never material. Raising a bound is always safe.
LEAST_BOUND = 0.01
ODDS_RATIOS = np.array([1.3, 2.0, 5.0])
MAX_ANCHOR_ROWS = 1_000
MIN_SEGMENT_ROWS = 100
MAX_SEGMENTS = 20

# The bounds fail for 0.2% of references. 1/125 brings ALARM's risk to 1%, and 1/25 WATCH's to 4.2%.
BOUND_RISK = 0.002
WATCH_LINE, ALARM_LINE = 25.0, 125.0
# Capping a bet's winnings only lowers them, and lets WATCH end once the movement does.
_LOG_CAP = np.log(1e9)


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
                table = np.bincount(streams * (len(cuts) + 1) + passed, minlength=size * (len(cuts) + 1))
                beyond = table.reshape(size, -1)[:, ::-1].cumsum(axis=1)[:, ::-1]
                counts[:, tails] = beyond[:, 1 + np.searchsorted(cuts, side * self.cut[tails])]
                counts[:, -1] = beyond[:, 0]
        counts[0] = counts.sum(axis=0)
        return counts

    @cached_property
    def stream_weights(self) -> np.ndarray:
        """Half of the budget for the whole book, and the rest shared by its segments."""
        segments = len(self.reference) - 1
        return np.array([0.5] + [0.5 / segments] * segments) if segments else np.ones(1)

    def log_gains(self, counts: np.ndarray, tolerance: float) -> np.ndarray:
        """(2, streams, tails, odds ratios): a batch's log likelihood ratios, for WATCH and for ALARM."""
        tolerances = np.array([1.0, tolerance])[:, None, None]
        allowed = tolerances * self.bound / (1 + (tolerances - 1) * self.bound)
        hits, decisions = counts[:, :-1, None], counts[:, -1, None, None]
        return hits * np.log(ODDS_RATIOS) - decisions * np.log1p(allowed[..., None] * (ODDS_RATIOS - 1))


@dataclass(frozen=True)
class DriftState:
    decisions: np.ndarray  # (streams,)
    log_capital: np.ndarray  # as `Tails.log_gains`

    def close_to(self, other: "DriftState") -> bool:
        """Equal, but for another machine's last bits."""
        return all(np.allclose(value, vars(other)[name], 1e-9, 1e-9) for name, value in vars(self).items())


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
    """The likeliest account of a movement: where it began, and the tail that shows it best."""

    first_batch: int
    stream: int
    signal: str
    side: int
    reference_share: float
    share: float
    material: bool  # some bet for ALARM won on that run

    @property
    def cause(self) -> str:
        return self.signal

    @property
    def feed_fault(self) -> bool:
        return (self.signal, self.side) == ("distance", -1)


@dataclass(frozen=True)
class DriftReference:
    anchor: InputCheck
    tails: Tails

    def count(self, inputs: Inputs, scores: np.ndarray, streams: np.ndarray) -> np.ndarray:
        return self.tails.count(self.anchor.measure(inputs).distance, scores, streams)

    def start(self) -> DriftState:
        return start(self.tails)

    def advance(self, state: DriftState, counts: np.ndarray, tolerance: float) -> DriftState:
        return advance(self.tails, state, counts, tolerance)

    def weigh(self, state: DriftState) -> DriftEvidence:
        return weigh(self.tails, state)

    def locate_change(self, batches: np.ndarray, tolerance: float) -> Change:
        return locate_change(self.tails, batches, tolerance)


def fit_drift_reference(inputs: Inputs, scores: np.ndarray, streams: np.ndarray) -> DriftReference:
    """`scores` and `streams` are (n,). A stream code is 0 for no segment, and segments count from 1."""
    # A fixed shuffle, so that a reference sorted by amount or by branch still splits at random.
    shuffled = np.random.default_rng(0).permutation(len(scores))
    chosen, others = np.split(shuffled, [min(len(scores) // 4, MAX_ANCHOR_ROWS)])
    anchor = fit_input_check(inputs.take(chosen), blur=True)
    cuts = [
        (signal, side, cut)
        for signal, values in enumerate((anchor.reference_distances, scores[chosen]))
        for side in (1, -1)
        for cut in _cuts(values, side)
    ]
    signal, side, cut = (np.array(column) for column in zip(*cuts, strict=True))
    empty = np.zeros((streams.max() + 1, 0))
    blank = Tails(signal, side, cut, empty, empty)
    counts = blank.count(anchor.measure(inputs.take(others)).distance, scores[others], streams[others])
    risks = BOUND_RISK * blank.stream_weights[:, None] / len(cut)
    bounds = np.maximum(upper_bound(counts[:, :-1], counts[:, -1:], risks), LEAST_BOUND)
    return DriftReference(anchor, Tails(signal, side, cut, counts, bounds))


def start(tails: Tails) -> DriftState:
    streams, count = tails.bound.shape
    return DriftState(np.zeros(streams, np.int64), np.full((2, streams, count, len(ODDS_RATIOS)), -np.inf))


def advance(tails: Tails, state: DriftState, counts: np.ndarray, tolerance: float) -> DriftState:
    """Stake the capital that was kept back for this batch's decisions, then settle every bet."""
    decisions = state.decisions + counts[:, -1]
    with np.errstate(divide="ignore"):
        staked = np.log(_unstaked(state.decisions) - _unstaked(decisions))[:, None, None]
    capital = np.logaddexp(state.log_capital, staked) + tails.log_gains(counts, tolerance)
    return DriftState(decisions, np.minimum(capital, _LOG_CAP))


def weigh(tails: Tails, state: DriftState) -> DriftEvidence:
    by_stream = np.exp(state.log_capital).mean(axis=(2, 3)) + _unstaked(state.decisions)
    watch, alarm = np.log(by_stream @ tails.stream_weights)
    return DriftEvidence(float(watch), float(alarm))


def locate_change(tails: Tails, batches: np.ndarray, tolerance: float) -> Change:
    """Find the closing run of (batches, streams, tails + 1) counts on which some bet won most."""
    since = batches[::-1].cumsum(axis=0)[::-1]
    gains = np.array([tails.log_gains(counts, tolerance)[1].max(axis=-1) for counts in since])
    gains += np.log(tails.stream_weights)[:, None]
    first, stream, tail = np.unravel_index(np.argmax(gains), gains.shape)
    before, after = tails.reference[stream], since[first, stream]
    return Change(
        first_batch=int(first),
        stream=int(stream),
        signal=SIGNALS[tails.signal[tail]],
        side=int(tails.side[tail]),
        reference_share=float(before[tail] / max(before[-1], 1)),
        share=float(after[tail] / max(after[-1], 1)),
        material=bool(gains.max() > 0),
    )


def _cuts(values: np.ndarray, side: int) -> np.ndarray:
    cuts = np.unique(np.quantile(side * values, 1 - TAIL_SHARES, method="inverted_cdf"))
    # Where many rows share a cut, as with scores in grades, also watch the tail that includes them.
    tied = [cut for cut in cuts if np.mean(side * values == cut) > max(0.01, 2 / len(values))]
    return side * np.concatenate([cuts, np.nextafter(tied, -np.inf)])


def _unstaked(decisions: np.ndarray) -> np.ndarray:
    """The share of the capital kept for later starts. It falls so slowly that a quiet spell costs little."""
    return 1 / np.log(np.e + decisions / 10)
