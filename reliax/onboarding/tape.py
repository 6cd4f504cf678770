"""What a loan tape's columns and statuses seem to mean, for the draft of a monitor."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.errors import FeedError
from reliax.feeds.numbers import parse_numbers
from reliax.feeds.values import flags
from reliax.onboarding.profile import FEW, Sample, SampleColumn

# The usual definition of default: 90 days late within a year.
BAD_FROM = {90: 30, 180: 60, 365: 90}

_STATUS = r"\b(status|state|stat|bucket|cycles?|delinquency)\b"
_STATUS += r"|\b(months|payments) (in arrears|late|past due|behind)"
_DAYS_LATE = (
    r"\bdpd\b|\bdays? (past due|late|in arrears|overdue|delinquent)|\b(arrears|overdue|delinq\w*) days"
)
_AS_OF = r"\b(as ?of|month|period|report\w*|snapshot|statement|yyyymm)\b"
_BAD = r"charge|writ|default|bankrupt|foreclos|repossess|\bloss\b|^bad"
_CLOSED = r"\b(re|pre)?paid\b|closed|settled|matured|redeemed|refinanced|cancel"
_CURRENT = r"^(current|performing|up to date|on time|active|open|live|issued|ok|in grace period)$"


@dataclass(frozen=True)
class Tape:
    sample: Sample
    id: SampleColumn
    as_of: SampleColumn
    days_past_due: SampleColumn | None
    status: SampleColumn | None
    statuses: dict[str, int | str | None]
    """None where the words do not say."""


def status_meaning(status: str) -> int | str | None:
    text = status.casefold().replace("_", " ")
    if re.search(r"\b(not|non|no)\b", text.rpartition(":")[2]):
        return None
    if re.search(_BAD, text):
        return "bad"
    if re.search(_CLOSED, text):
        return "closed"
    if late := re.search(r"\d+", text):
        # A range counts from its start, and a small number alone, or of a bucket, is of months.
        months = "month" in text or "cycle" in text or re.fullmatch(r"(bucket ?)?[012]?\d\+?", text)
        return min(int(late[0]) * (30 if months else 1), 36_500)
    return 0 if re.search(_CURRENT, text) else None


def read_tape(tape: Sample, ids: SampleColumn | None) -> Tape:
    columns = [column for column in tape.columns if column.kind != "empty"]
    times = sorted((c for c in columns if c.kind == "time"), key=lambda c: not c.is_named(_AS_OF))
    rest = [column for column in columns if column.kind != "time"]
    days = next((c for c in rest if c.whole and c.is_named(_DAYS_LATE)), None)
    rest = [column for column in rest if column is not days]
    statuses = [c for c in rest if c.words and (c.is_named(_STATUS) or _is_worded_as_statuses(c))]
    status = max(statuses, key=lambda c: (_is_worded_as_statuses(c), c.is_named("status")), default=None)
    if days and status and not _is_worded_as_statuses(status):
        status = None
    if not times or not (days or status) or not (rest := [c for c in rest if c is not status]):
        raise FeedError(
            f"{tape.source.name} is not a loan tape. It needs a row for each loan and month, with "
            "the loan's id, a date or month, and a column named like `status` or `days_past_due`"
        )
    named = r"\b(id|no|num|number|ref|key)\b"
    loan = max(
        rest, key=lambda c: (c.is_named(named) and shared(c, ids) > 0, shared(c, ids), c.is_named(named))
    )
    # Rare statuses come late in a tape, so all of it is read.
    found: dict[str, str] = {}
    for [cells] in tape.whole(status) if status else ():
        found = {text.casefold(): text for text in cells.drop_null().unique().to_pylist()} | found
        if len(found) > 10 * FEW:
            raise FeedError(f"{tape.source.name} has over {10 * FEW} statuses, which cannot be listed")
    meanings = [(text, status_meaning(text)) for text in sorted(found.values())]
    meanings.sort(key=lambda pair: f"{pair[1]:06}" if isinstance(pair[1], int) else str(pair[1]))
    return Tape(tape, loan, times[0], days, status, dict(meanings))


def shared(column: SampleColumn, other: SampleColumn | None) -> int:
    """How many distinct values both hold."""
    return pc.is_in(column.cells.drop_null().unique(), other.cells).true_count if other else 0


def first_year_labels(tape: Tape, ids: SampleColumn, decided: np.ndarray) -> np.ndarray:
    """A first look, with no warehouse: 1 if a loan was bad within a year, and NaN if it is too young."""
    horizon, bad_from = max(BAD_FROM.items())
    bad = [
        text.casefold()
        for text, m in tape.statuses.items()
        if m == "bad" or (type(m) is int and m >= bad_from)
    ]
    labels, last = np.full(len(decided), np.nan), np.datetime64("1900-01-01")
    states = [column for column in (tape.status, tape.days_past_due) if column]
    for loans, dates, *cells in tape.sample.whole(tape.id, tape.as_of, *states):
        rows, days = (
            pc.index_in(loans, ids.cells, skip_nulls=True).fill_null(-1).to_numpy(),
            tape.as_of.days(dates, month_end=True),
        )
        is_bad = np.zeros(len(rows), bool)
        if tape.status:
            is_bad |= flags(pc.is_in(pc.utf8_lower(cells[0]), pa.array(bad, pa.string())))
        if tape.days_past_due:
            is_bad |= flags(pc.greater_equal(parse_numbers(cells[-1]).values, bad_from))
        # The snapshot that follows the horizon still speaks of it.
        within = (rows >= 0) & (days <= decided[rows] + horizon + 30)
        np.fmax.at(labels, rows[within], is_bad[within])
        last = np.fmax.reduce(days, initial=last)
    return np.where(decided + horizon <= last, labels, np.nan)


def _is_worded_as_statuses(column: SampleColumn) -> bool:
    return any(re.search(f"{_BAD}|{_CLOSED}|^current$|late|dpd", word) for word in column.words)
