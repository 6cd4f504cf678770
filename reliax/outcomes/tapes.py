"""Which monthly tapes are whole. Only a whole tape shows that a loan which is not on it has left."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.methods.labels import LATEST_SNAPSHOT_DAYS
from reliax.outcomes.loans import outcomes_feed
from reliax.outcomes.tables import outcomes, tapes
from reliax.warehouse.bulk import fetch_table

# A horizon that ends just after one tape waits a month for the next, and a fortnight for its delivery.
_TAPE_GRACE_DAYS = 45
# The share of open loans that may leave in a month: twice the recent share, within these bounds.
_FIRST_LIMIT, _LEAST_LIMIT, _GREATEST_LIMIT = 0.2, 0.1, 0.4
_RECENT_TAPES = 3
# How unlikely the missing loans must be, by their number and by their lying together at the end.
_TOO_MANY, _TOO_ORDERLY = 0.01, 1e-6


@dataclass(frozen=True)
class MonthlyTape:
    """A row of `tapes`."""

    as_of: date
    loans: int
    compared_with: date | None
    expected: int
    missing: int
    whole: bool
    max_leaving: float | None

    @property
    def cut_short(self) -> bool:
        return self.compared_with is not None and not self.whole

    @property
    def monthly_loss(self) -> float:
        months = months_between(self.compared_with, self.as_of) if self.compared_with else 1
        return 1 - (1 - self.missing / self.expected) ** (1 / months)


def grace_days(monitor: Monitor) -> int:
    if outcomes_feed(monitor).is_tape and "grace_days" not in monitor.policy.model_fields_set:
        return _TAPE_GRACE_DAYS
    return monitor.policy.grace_days


def stored_tapes(connection: sa.Connection, monitor: str, up_to: date = date.max) -> list[MonthlyTape]:
    query = sa.select(*tapes.c[*MonthlyTape.__dataclass_fields__]).filter_by(monitor=monitor)
    return [
        MonthlyTape(*row) for row in connection.execute(query.where(tapes.c.as_of <= up_to).order_by("as_of"))
    ]


def update_tapes(connection: sa.Connection, monitor: Monitor, since: date | None) -> list[date]:
    """Judges the tapes from that date's month on. Gives those that became whole, or ceased to be."""
    before = stored_tapes(connection, monitor.name)
    if before and before[0].max_leaving != outcomes_feed(monitor).max_leaving:
        since = date.min
    if since is None:
        return []
    since = since.replace(day=1)
    kept = [tape for tape in before if tape.as_of < since]
    judged = list(judge_tapes(connection, monitor, since, kept))
    connection.execute(tapes.delete().filter_by(monitor=monitor.name).where(tapes.c.as_of >= since))
    if judged:
        connection.execute(tapes.insert().values(monitor=monitor.name), [asdict(tape) for tape in judged])
    was, now = ({tape.as_of for tape in listed if tape.whole} for listed in (before, kept + judged))
    return sorted(was ^ now)


def judge_tapes(
    connection: sa.Connection, monitor: Monitor, since: date, earlier: Sequence[MonthlyTape]
) -> Iterator[MonthlyTape]:
    """Each tape is set against the last whole one, or failing that the earliest, of the last three months."""
    known, limit = list(earlier), outcomes_feed(monitor).max_leaving
    open_loans: dict[date, pa.Array] = {}
    for day in _tape_dates(connection, monitor.name, since):
        listed, open_loans[day] = _loans_on(connection, monitor.name, day)
        recent = [tape for tape in known if (day - tape.as_of).days <= LATEST_SNAPSHOT_DAYS]
        tape = MonthlyTape(day, len(listed), None, 0, 0, False, limit)
        if recent:
            base = next((tape for tape in reversed(recent) if tape.whole), recent[0]).as_of
            expected = (
                open_loans[base] if base in open_loans else _loans_on(connection, monitor.name, base)[1]
            )
            missing = ~pc.is_in(expected, listed).to_numpy(zero_copy_only=False)
            whole = _is_whole(missing, months_between(base, day), limit, known)
            tape = MonthlyTape(day, len(listed), base, len(missing), int(missing.sum()), whole, limit)
        open_loans = {day: open_loans[day]}
        known.append(tape)
        yield tape


def _is_whole(missing: np.ndarray, months: int, limit: float | None, earlier: Sequence[MonthlyTape]) -> bool:
    """`missing` marks the earlier tape's open loans, in order of id."""
    from scipy.special import bdtrc

    if not missing.any():
        return True
    if limit is None:
        # A file that is cut off loses its last rows together. The next tape can confirm that they left.
        at_the_end = int(np.argmin(np.append(missing[::-1], False)))
        if months == 1 and missing.mean() ** at_the_end < _TOO_ORDERLY:
            return False
        recent = [tape.monthly_loss for tape in earlier if tape.expected][-_RECENT_TAPES:]
        limit = min(max(2 * median(recent), _LEAST_LIMIT), _GREATEST_LIMIT) if recent else _FIRST_LIMIT
    return bool(bdtrc(missing.sum() - 1, len(missing), 1 - (1 - limit) ** months) > _TOO_MANY)


def _tape_dates(connection: sa.Connection, monitor: str, since: date) -> Iterator[date]:
    """In each month, the last date that lists at least half of the month's loans, if there is one."""
    as_of, of_monitor = outcomes.c.as_of, outcomes.c.monitor == monitor
    query = (
        sa.select(as_of, sa.func.count()).where(of_monitor, as_of >= since).group_by(as_of).order_by(as_of)
    )
    months: dict[date, dict[date, int]] = defaultdict(dict)
    for day, rows in connection.execute(query):
        months[day.replace(day=1)][day] = rows
    for days in months.values():
        distinct = sa.select(sa.func.count(outcomes.c.decision_id.distinct()))
        distinct = distinct.where(of_monitor, as_of.between(min(days), max(days)))
        loans = connection.execute(distinct).scalar_one() if len(days) > 1 else 0
        yield from [day for day, rows in days.items() if 2 * rows >= loans][-1:]


def _loans_on(connection: sa.Connection, monitor: str, day: date) -> tuple[pa.Array, pa.Array]:
    """The loans with a row on that date, and the open ones among them. Shorter ids come first, as 9 does."""
    schema = pa.schema([("decision_id", pa.string()), ("closed", pa.bool_()), ("label", pa.int8())])
    query = sa.select(*outcomes.c[*schema.names]).filter_by(monitor=monitor, as_of=day)
    rows = fetch_table(connection, query, schema)
    ids = rows["decision_id"].unique()
    ended = rows["decision_id"].filter(pc.or_(rows["closed"].fill_null(False), rows["label"].is_valid()))
    still_open = ids.filter(pc.invert(pc.is_in(ids, ended.combine_chunks()))).sort()
    return ids, still_open.take(pc.sort_indices(pc.utf8_length(still_open)))


def months_between(first: date, last: date) -> int:
    return 12 * (last.year - first.year) + last.month - first.month
