"""A champion and a challenger, on the decisions that both scored."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax import formatting
from reliax.config import Monitor, load_monitor
from reliax.errors import ReliaxError
from reliax.evidence.records import current_records
from reliax.governance import audit_log
from reliax.governance.audit_log import Entry
from reliax.governance.bundles import load_bundle
from reliax.governance.events import Score
from reliax.governance.state import load_state
from reliax.methods import metrics
from reliax.methods.counts import Counts
from reliax.methods.discrimination import gini_difference
from reliax.methods.labels import UNKNOWN
from reliax.methods.metrics import ENOUGH_DEFAULTS, Z_95, Measurement
from reliax.outcomes.book import NOT_DUE, complete_labels
from reliax.outcomes.events import OutcomesLoaded
from reliax.outcomes.loans import counted_horizons, outcomes_feed, with_histories, with_late_bookings
from reliax.scores import source_of
from reliax.warehouse.bulk import fetch_table, hash_joins

# Where neither the lender's decisions nor its cut-off are known.
_ASSUMED_APPROVAL_RATE = 0.8
# Two models are called alike only once the interval of their difference in Gini is within this.
_ALIKE = 0.05
_DECISION = pa.schema(
    [
        *(("decision_id", pa.string()), ("score", pa.float64()), ("decision_date", pa.date32())),
        *(("exposure", pa.float64()), ("lender_decision", pa.string()), ("booked", pa.bool_())),
        *(("batch", pa.int64()), ("retrospective", pa.bool_()), ("counted", pa.bool_())),
    ]
)

Verdict = Literal["challenger_better", "champion_better", "alike", "too_early"]


class NothingShared(ReliaxError):
    """The two monitors have scored no decision of the period in common."""


@dataclass(frozen=True)
class IntervalEstimate:
    """At 95%."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Contender:
    monitor: str
    decisions: int  # in the period, shared or not
    gini: IntervalEstimate | None
    actual_to_expected: IntervalEstimate | None  # at its own score horizon
    brier: float | None


@dataclass(frozen=True)
class SwapSet:
    """Applicants whom one model would approve and the other decline."""

    decisions: int
    amount: float | None
    loans: int  # those with an outcome
    defaults: int
    default_rate: IntervalEstimate | None
    defaulted_amount: float | None
    not_lent: int  # these will never have an outcome
    awaited: int


@dataclass(frozen=True)
class ModelComparison:
    champion: Contender
    challenger: Contender
    first: date
    last: date
    horizon_days: int
    decisions: int  # that both scored
    loans: int  # those with an outcome
    defaults: int
    gini_difference: IntervalEstimate | None  # the challenger's less the champion's
    p_value: float | None  # two-sided
    verdict: Verdict
    conclusion: str
    approval_rate: float
    swapped_in: SwapSet  # the challenger would approve them
    swapped_out: SwapSet
    cautions: tuple[str, ...]


def challenger_of(monitor: Monitor) -> Monitor | None:
    return load_monitor(monitor.file.parent / monitor.challenger) if monitor.challenger else None


def compare(
    connection: sa.Connection,
    champion: Monitor,
    challenger: Monitor,
    first: date | None = None,
    last: date | None = None,
    as_of: date | None = None,
    approval_rate: float | None = None,
    known_to: Mapping[str, int] | None = None,
) -> ModelComparison:
    """Outcomes, amounts and the lender's decisions are those of the champion's feeds.

    `known_to` gives, by monitor, the last entry of its audit log that counts. Unset, all do.
    """
    if champion.name == challenger.name:
        raise ReliaxError(f"both monitors are named {champion.name}; give the challenger a name of its own")
    as_of, horizon = as_of or champion.today(), outcomes_feed(champion).label_horizon
    period = first or date.min, min(last or as_of, as_of)
    ends = dict.fromkeys((champion.name, challenger.name), sys.maxsize) | dict(known_to or {})
    own, other = (_Scored(connection, each.name, *period, ends[each.name]) for each in (champion, challenger))
    # Only the side with fewer is read through. The other's records are found by id.
    fewer, more = sorted((own, other), key=lambda side: side.decisions)
    read = fewer.read()
    found = more.of(read["decision_id"])
    ours, theirs = (read, found) if fewer is own else (found, read)
    shared = ours.append_column("rival", theirs["score"]).filter(own.counts(ours) & other.counts(theirs))
    if not len(shared := shared.sort_by("decision_id")):
        raise NothingShared(
            f"{champion.name} and {challenger.name} share no decision: in that period they have "
            f"{own.decisions:,} and {other.decisions:,}. Score the same ids with both, into one warehouse"
        )
    days = pc.min_max(shared["decision_date"]).as_py()
    labels, lent = _outcomes(connection, champion, shared, as_of, ends[champion.name])
    scores = shared["score"].to_numpy(), shared["rival"].to_numpy()
    known = labels[horizon] != UNKNOWN
    defaults = int(labels[horizon][known].sum())

    difference = p_value = None
    if 0 < defaults < known.sum():
        gap = gini_difference(scores[0][known], scores[1][known], labels[horizon][known])
        error = math.sqrt(gap.variance)
        difference = IntervalEstimate(gap.value, gap.value - Z_95 * error, gap.value + Z_95 * error)
        p_value = 2 * metrics.upper_tail(abs(gap.value) / error) if error else float(not gap.value)
    verdict, conclusion = _conclude(difference, min(defaults, int(known.sum()) - defaults), horizon)

    cautions = []
    rate = approval_rate if approval_rate is not None else _approval_rate(connection, champion, shared)
    if rate is None:
        rate = _ASSUMED_APPROVAL_RATE
        cautions.append(
            f"{champion.name} has no `decisions.decision` or `cutoff`, "
            f"so the swap sets assume that {rate:.0%} are approved."
        )
    by_champion, by_challenger = (_approved(each, rate) for each in scores)
    swapped_in, swapped_out = (
        _swap_set(members, labels[horizon], lent, shared["exposure"].to_numpy())
        for members in (by_challenger & ~by_champion, by_champion & ~by_challenger)
    )
    if swapped_in.not_lent:
        cautions.append(
            f"{swapped_in.not_lent:,} of the {swapped_in.decisions:,} swapped-in applicants got no loan, "
            "so they will never have an outcome. The default rate of the rest need not be theirs."
        )
    if defaults and 10 * (~lent).sum() > len(lent):
        cautions.append(
            "Outcomes come only from the loans that were made, which flatters a challenger's Gini."
        )
    return ModelComparison(
        champion=_contender(champion, own.decisions, scores[0], labels, horizon),
        challenger=_contender(challenger, other.decisions, scores[1], labels, horizon),
        first=days["min"],
        last=days["max"],
        horizon_days=horizon,
        decisions=len(shared),
        loans=int(known.sum()),
        defaults=defaults,
        gini_difference=difference,
        p_value=p_value,
        verdict=verdict,
        conclusion=conclusion,
        approval_rate=rate,
        swapped_in=swapped_in,
        swapped_out=swapped_out,
        cautions=tuple(cautions),
    )


class _Scored:
    """A monitor's decisions of a period, as they stood at an entry of its audit log."""

    def __init__(
        self, connection: sa.Connection, monitor: str, first: date, last: date, known_to: int
    ) -> None:
        self._connection, self._monitor, self._first, self._last = connection, monitor, first, last
        voided = load_state(connection, monitor, before=known_to + 1).voided
        scores = {int(entry.subject): entry for entry in audit_log.entries(connection, monitor, Score)}
        self._batches = {
            batch: score
            for batch, score in scores.items()
            if score.sequence <= known_to and batch not in voided and self._in_period(score)
        }
        self._left_out = scores.keys() - self._batches.keys()
        self.decisions = sum(map(self._in_period, self._batches.values()))

    def read(self) -> pa.Table:
        """The records of the batches that hold the period."""
        view = sa.table("evidence_history", *map(sa.column, ("monitor", *_DECISION.names)))
        query = sa.select(*view.c[tuple(_DECISION.names)]).filter_by(monitor=self._monitor)
        with hash_joins(self._connection):
            pieces = [
                fetch_table(self._connection, query.filter_by(batch=b), _DECISION) for b in self._batches
            ]
        return pa.concat_tables([_DECISION.empty_table(), *pieces]).combine_chunks()

    def of(self, ids: pa.ChunkedArray) -> pa.Table:
        """A row for each, all null where there is none."""
        return current_records(self._connection, self._monitor, ids, self._left_out, _DECISION)

    def counts(self, rows: pa.Table) -> np.ndarray:
        """Not those of the calibration period, which would flatter the model that was fitted on them."""
        days = rows["decision_date"].to_numpy()
        within = (days >= np.datetime64(self._first)) & (days <= np.datetime64(self._last))
        retrospective, counted = (
            rows[name].fill_null(True).to_numpy() for name in ("retrospective", "counted")
        )
        return within & counted & ~retrospective

    def _in_period(self, score: Entry[Score]) -> int:
        return sum(
            rows for day, rows in score.event.decision_dates.items() if self._first <= day <= self._last
        )


def _outcomes(
    connection: sa.Connection, monitor: Monitor, shared: pa.Table, as_of: date, known_to: int
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """Each decision's label at each horizon, and whether it became a loan."""
    # The loads of an earlier release join the audit log late, so their own dates count too.
    loads = audit_log.entries(connection, monitor.name, OutcomesLoaded)
    later = (int(load.subject) for load in loads if load.sequence > known_to and load.event.run_date > as_of)
    rows = shared.rename_columns({"decision_date": "day"})
    rows = rows.append_column("says_booked", pa.repeat(monitor.decisions.booked is not None, len(rows)))
    rows = with_late_bookings(connection, monitor.name, rows)
    rows = with_histories(connection, monitor, rows, as_of, min(later, default=None))
    labels = {
        days: np.where(rows[f"due_{days}"], rows[f"label_{days}"], NOT_DUE).astype(np.int8)
        for days in counted_horizons(outcomes_feed(monitor))
    }
    lent = rows["lent"].to_numpy()
    numbers, of_day = np.unique(shared["decision_date"].cast(pa.int32()).to_numpy(), return_inverse=True)
    completeness = monitor.policy.completeness
    return {
        days: complete_labels(column, of_day, numbers, completeness) for days, column in labels.items()
    }, lent


def _conclude(difference: IntervalEstimate | None, fewest: int, horizon: int) -> tuple[Verdict, str]:
    if difference is None or fewest < ENOUGH_DEFAULTS:
        return "too_early", (
            f"It is too early to tell. That needs at least {ENOUGH_DEFAULTS} defaults and as many repaid "
            f"loans at {horizon} days."
        )
    value, low, high = (formatting.decimal(number, 3) for number in vars(difference).values())
    gap = f"The challenger's Gini less the champion's is {value} ({low} to {high})."
    if difference.low > 0:
        return "challenger_better", f"The challenger ranks better. {gap}"
    if difference.high < 0:
        return "champion_better", f"The champion ranks better. {gap}"
    if max(-difference.low, difference.high) < _ALIKE:
        return "alike", f"They rank about equally well. {gap}"
    return "too_early", f"It is too early to tell which ranks better. {gap}"


def _approval_rate(connection: sa.Connection, champion: Monitor, shared: pa.Table) -> float | None:
    if shared["lender_decision"].null_count < len(shared):
        return pc.mean(pc.equal(shared["lender_decision"], "approve")).as_py()
    if champion.cutoff is None:
        return None
    bundle_id = list(load_state(connection, champion.name).active.values())[-1]
    highest = source_of(champion).probability_of(
        champion.cutoff, load_bundle(connection, champion.name, bundle_id)
    )
    return float((shared["score"].to_numpy() <= highest).mean())


def _approved(scores: np.ndarray, rate: float) -> np.ndarray:
    """Ties fall in one shuffled order for both models, so that they favour neither a model nor a date."""
    order = np.lexsort((np.random.default_rng(0).permutation(len(scores)), scores))
    approved = np.zeros(len(scores), bool)
    approved[order[: round(rate * len(scores))]] = True
    return approved


def _swap_set(members: np.ndarray, labels: np.ndarray, lent: np.ndarray, amounts: np.ndarray) -> SwapSet:
    known, bad = members & (labels != UNKNOWN), members & (labels == 1)
    has_amounts = not np.isnan(amounts).all()
    return SwapSet(
        decisions=int(members.sum()),
        amount=float(np.nansum(amounts[members])) if has_amounts else None,
        loans=int(known.sum()),
        defaults=int(bad.sum()),
        default_rate=_interval(metrics.share((int(bad.sum()), int(known.sum())), None, True)),
        defaulted_amount=float(np.nansum(amounts[bad])) if has_amounts else None,
        not_lent=int((members & ~known & ~lent).sum()),
        awaited=int((members & ~known & lent).sum()),
    )


def _contender(
    monitor: Monitor, decisions: int, scores: np.ndarray, labels: dict[int, np.ndarray], horizon: int
) -> Contender:
    own_horizon = monitor.outcomes.score_horizon if monitor.outcomes else horizon
    unknown = np.full(len(scores), UNKNOWN)
    ranked, predicted = (Counts.of(scores, labels.get(days, unknown)) for days in (horizon, own_horizon))
    return Contender(
        monitor.name,
        decisions,
        gini=_interval(metrics.gini(ranked, None)) if ranked.n else None,
        actual_to_expected=_interval(metrics.actual_to_expected(predicted, None)) if predicted.n else None,
        brier=float(np.mean((predicted.scores - predicted["label"]) ** 2)) if predicted.n else None,
    )


def _interval(found: Measurement | None) -> IntervalEstimate | None:
    return IntervalEstimate(found.value, found.low, found.high) if found else None
