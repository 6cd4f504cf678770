"""The decisions that a candidate may be fitted and tested on: recent, mature and complete."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.methods.holdout import complete_days, last_change
from reliax.methods.labels import is_complete
from reliax.outcomes.calibration import last_mature_day, with_labels
from reliax.recalibration.history import History
from reliax.recalibration.past_decisions import DayCount, count_days, sample_decisions, with_inputs
from reliax.scores import source_of

# More outcomes barely sharpen a threshold, and a larger reference slows every day's scoring.
WANTED_OUTCOMES, WANTED_DECISIONS = 12_000, 40_000
# Four weeks hold every weekday and a month's end. A busier book than this settles for fewer days.
WANTED_DAYS, MAX_READ = 28, 2_000_000
RECENT_DAYS, OLDEST_DAYS = 365, 1_095
# How many such periods to look back through for complete cohorts.
MAX_PERIODS = 4


@dataclass(frozen=True)
class Cohorts:
    rows: pa.Table  # laid out as calibration data
    labelled: bool  # False where only the input reference is refreshed
    since: date | None
    changed: bool  # `since` is the day that a change began
    # Booked loans that were left out: `earlier`, `immature`, `incomplete` (of which `arrived`), `erased`.
    left_out: Counter[str]
    sampled: bool = False

    @property
    def counted(self) -> np.ndarray:
        """The rows that count towards `policy.min_outcomes`."""
        return self.rows["label"].is_valid().to_numpy() | (not self.labelled)


def from_warehouse(connection: sa.Connection, monitor: Monitor, history: History, day: date) -> Cohorts:
    last_mature = last_mature_day(connection, monitor, day) if monitor.outcomes else day
    since = max(history.first_day(monitor), last_mature - timedelta(OLDEST_DAYS))
    days = [
        count
        for count in count_days(connection, monitor, history, since, day)
        if not any(first <= count.day <= last for first, last in history.episodes)
    ]
    left_out = Counter(immature=sum(count.booked for count in days if count.day > last_mature))
    days = [count for count in days if count.day <= last_mature]
    periods: list[pa.Table] = []
    sampled = False
    while not periods or (days and len(periods) < MAX_PERIODS and not _enough(monitor, periods)):
        length, share = _latest_period(monitor, days)
        sample = sample_decisions(connection, monitor, history, days[len(days) - length :], share)
        sampled |= share < 1
        del days[len(days) - length :]
        if monitor.outcomes:
            sample = _complete(monitor, with_labels(connection, monitor, sample, day), left_out)
        else:
            sample = sample.append_column("label", pa.nulls(len(sample), pa.int8()))
        periods.append(sample)
    sample, changed = pa.concat_tables(periods), since == history.change_began
    if monitor.outcomes and _enough(monitor, periods) and (began := _change_began(sample)):
        # No suspension dates this one, or its date was too early.
        since, changed, recent = began, True, pc.greater_equal(sample["day"], began).to_numpy()
        sample, left_out["earlier"] = sample.filter(recent), int(_booked(sample)[~recent].sum())
    rows = with_inputs(connection, monitor, sample)
    left_out["erased"] = int(_booked(sample).sum() - _booked(rows).sum())
    source = source_of(monitor)
    rows = source.without_repeats(source.unseen(rows))
    return Cohorts(
        rows.sort_by("decision_id"), monitor.outcomes is not None, since, changed, left_out, sampled
    )


def from_file(monitor: Monitor, rows: pa.Table, since: date | None, day: date) -> Cohorts:
    """Leaving out young rows also keeps the bundle's period from covering decisions still to be scored."""
    labelled = monitor.outcomes is not None and rows["label"].null_count < len(rows)
    horizon = monitor.outcomes.label_horizon if monitor.outcomes and labelled else 0
    young = pc.greater(rows["day"], day - timedelta(horizon)).to_numpy()
    earlier = pc.less(rows["day"], since or date.min).to_numpy()
    booked = _booked(rows)
    left_out = Counter(earlier=int(booked[earlier].sum()), immature=int(booked[young & ~earlier].sum()))
    rows = rows.filter(~(young | earlier))
    if labelled:
        rows = _complete(monitor, rows, left_out)
    rows = source_of(monitor).without_repeats(rows)
    return Cohorts(rows.sort_by("decision_id"), labelled, since, since is not None, left_out)


def day_numbers(rows: pa.Table) -> np.ndarray:
    return rows["day"].cast(pa.int32()).to_numpy()


def _latest_period(monitor: Monitor, days: list[DayCount]) -> tuple[int, float]:
    """How many of the latest days to take, and what share of their decisions. No label is looked at."""
    least = 1.5 * monitor.policy.min_outcomes
    wanted = max(WANTED_OUTCOMES, least)
    length = decisions = loans = 0
    for count in reversed(days):
        span = (days[-1].day - count.day).days
        if (loans >= wanted and (span >= WANTED_DAYS or decisions >= MAX_READ)) or (
            loans >= least and span >= RECENT_DAYS
        ):
            break
        length, decisions = length + 1, decisions + count.decisions
        loans += count.booked if monitor.outcomes else count.decisions
    if not loans:
        return length, min(WANTED_DECISIONS / max(decisions, 1), 1.0)
    return length, min(max(min(wanted / loans, WANTED_DECISIONS / decisions), least / loans), 1.0)


def _enough(monitor: Monitor, periods: list[pa.Table]) -> bool:
    outcomes = sum(len(rows) - rows["label"].null_count for rows in periods)
    return monitor.outcomes is None or outcomes >= monitor.policy.min_outcomes


def _change_began(rows: pa.Table) -> date | None:
    known = rows.select(["day", "score", "label"]).drop_null()
    number = last_change(day_numbers(known), known["score"].to_numpy(), known["label"].to_numpy())
    return None if number is None else np.datetime64(number, "D").item()


def _complete(monitor: Monitor, rows: pa.Table, left_out: Counter[str]) -> pa.Table:
    completeness = monitor.policy.completeness
    due, known = _booked(rows), rows["label"].is_valid().to_numpy()
    days, places = np.unique(day_numbers(rows), return_inverse=True)
    by_day = [np.bincount(places[marked], minlength=len(days)) for marked in (due, due & known)]
    kept = complete_days(by_day[0], by_day[1], completeness)[places]
    left_out.update(incomplete=int(due[~kept].sum()), arrived=int((due & known)[~kept].sum()))
    others = kept & ~due
    if not is_complete(known[others].sum(), others.sum(), completeness):
        # Outcomes that came for only some of the unbooked are likely to be the bad ones.
        labels = pc.if_else(due, rows["label"], None)
        rows = rows.set_column(rows.schema.get_field_index("label"), "label", labels)
    return rows.filter(kept)


def _booked(rows: pa.Table) -> np.ndarray:
    """Where the rows do not say which were booked, all that were not declined are due an outcome."""
    if "booked" in rows.column_names and rows["booked"].null_count < len(rows):
        return rows["booked"].fill_null(False).to_numpy()
    if "decision" in rows.column_names:
        return pc.not_equal(rows["decision"], "decline").fill_null(True).to_numpy()
    return np.ones(len(rows), bool)
