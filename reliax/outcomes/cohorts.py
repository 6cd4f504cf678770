"""Keeps each day's decisions as counts. A day is read again only when something about it has changed."""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache
from hashlib import sha256
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.fields import places_in
from reliax.columns import audited
from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.evidence import records
from reliax.evidence.inputs import load_inputs
from reliax.evidence.rules import ANSWERS
from reliax.evidence.tables import verdicts
from reliax.governance import audit_log
from reliax.governance.events import Score, Void
from reliax.methods.conformal import SET_NAMES
from reliax.methods.labels import UNKNOWN
from reliax.methods.tallies import COUNTS, LabelledSets
from reliax.outcomes import loans
from reliax.outcomes.baseline import EVERYONE, Baseline, Baselines, GroupCounts, LoanGroup
from reliax.outcomes.loans import FollowUp, counted_horizons, curve_months, outcomes_feed
from reliax.outcomes.tables import cohort_days, cohort_tallies, outcome_cohorts, outcome_runs
from reliax.progress import progress
from reliax.ranker import work_queue
from reliax.scoring.commit import BookedLater
from reliax.warehouse.bulk import fetch_table, index_lookups

Row = dict[str, Any]
# Is given each table of `read_loans` that a check reads, so that other counts can share the reading.
OnLoans = Callable[[sa.Connection, pa.Table], None]
COHORT_COUNTS = (
    *("due", "arrived", "bad", "with_set", "covered", "bad_with_set", "bad_covered"),
    *("left_in_arrears", "not_taken_up"),
)
CURVES = ("loans", "late_30", "late_60", "late_90", "bad", "closed", "left_in_arrears")
# Raise it when `cohort_tallies` is laid out or counted otherwise, so that every day is counted again.
_LAYOUT = 2
_STALE = {"settings": None}


@dataclass
class DayCounts:
    """One day's rows of `outcome_cohorts` and `cohort_tallies`."""

    cohorts: list[Row] = field(default_factory=list)
    tallies: list[Row] = field(default_factory=list)


def counting_settings(monitor: Monitor) -> str:
    """A digest of the settings that the counts depend on."""
    feed = outcomes_feed(monitor)
    labels = [counted_horizons(feed), feed.horizons, feed.bad_from, feed.is_tape, feed.left_in_arrears]
    return content_id(canonical([_LAYOUT, labels, sorted(monitor.audit), bool(monitor.decisions.segment)]))


def note_outcomes(connection: sa.Connection, monitor: Monitor, ids: pa.Array, since: date | None) -> None:
    """The days of these decisions need counting again, unless `since` is too late to bear on them."""
    counted = [cohort_days.c.monitor == monitor.name, cohort_days.c.settings.is_not(None)]
    if since:
        counted.append(cohort_days.c.decision_date >= FollowUp.load(connection, monitor).oldest(since))
    if not len(ids) or not connection.scalar(sa.select(sa.exists().where(*counted))):
        return
    if loans.reported_by_account(monitor):
        days = work_queue.days_with_turns(connection, monitor.name, ids.to_pylist())
    else:
        query = records.with_ids(connection, monitor.name, ids.to_pylist(), ["decision_date"])
        with index_lookups(connection):
            days = connection.scalars(query.distinct()).all()
    connection.execute(cohort_days.update().where(*counted, cohort_days.c.decision_date.in_(days)), _STALE)


def note_tapes(connection: sa.Connection, monitor: Monitor, changed: Sequence[date]) -> None:
    """These tapes became whole, or ceased to be, which bears on the loans that are not on them."""
    if changed:
        first = FollowUp.load(connection, monitor).oldest(min(changed))
        days = cohort_days.c.monitor == monitor.name, cohort_days.c.decision_date.between(first, max(changed))
        connection.execute(cohort_days.update().where(*days), _STALE)


def loans_on_days_of(connection: sa.Connection, monitor: str, ids: pa.Array) -> int:
    """How many loans were made on the days of these decisions, and in their batches."""
    found = records.with_ids(connection, monitor, ids.to_pylist(), ["batch_id", "decision_date"])
    places = connection.execute(found.distinct()).all()
    query = sa.select(sa.func.sum(verdicts.c.decisions)).where(
        verdicts.c.batch_id.in_({place.batch_id for place in places}),
        verdicts.c.decision_date.in_({place.decision_date for place in places}),
        sa.func.coalesce(verdicts.c.booked, verdicts.c.lender_decision.is_distinct_from("decline")),
    )
    return int(connection.scalar(query) or 0)


def last_entry_seen(connection: sa.Connection, monitor: str) -> int:
    """The last entry of the audit log that a check has taken into account."""
    return connection.scalar(sa.select(sa.func.max(outcome_runs.c.sequence)).filter_by(monitor=monitor)) or 0


def counts_are_missing(connection: sa.Connection, monitor: str, seen: int) -> bool:
    """Whether rows were removed from the tables of counts, or added to them, since a check wrote them."""
    days = sa.select(sa.func.count(), sa.func.sum(cohort_days.c.stored_rows)).where(
        cohort_days.c.monitor == monitor
    )
    listed, expected = connection.execute(days).one()
    if not listed:
        scored = audit_log.entries(connection, monitor, Score) if seen else []
        return any(entry.sequence <= seen and entry.event.stored for entry in scored)
    held = (
        sa.select(sa.func.count()).where(table.c.monitor == monitor)
        for table in (outcome_cohorts, cohort_tallies)
    )
    return sum(connection.execute(query).scalar_one() for query in held) != (expected or 0)


def update_counts(
    connection: sa.Connection,
    monitor: Monitor,
    voided: Collection[int],
    baselines: Baselines,
    as_of: date,
    on_loans: OnLoans | None,
) -> list[date]:
    """Counts the days that need it, and gives them."""
    name, feed = monitor.name, outcomes_feed(monitor)
    _note_decisions(connection, name, voided)
    stale, settings = stale_days(connection, monitor, as_of), counting_settings(monitor)
    horizons, follow_up = counted_horizons(feed), FollowUp.load(connection, monitor, as_of)
    last = loans.last_snapshot(connection, name, as_of)
    following = loans.next_snapshot(connection, name, as_of)
    of_stale = cohort_days.update().filter_by(monitor=name).where(cohort_days.c.decision_date.in_(stale))
    connection.execute(of_stale.values(settings=settings, revision=cohort_days.c.revision + 1))
    updates, recounted = [], dict[date, DayCounts]()
    with progress("Counting outcomes", len(stale)) as advance:
        for day, rows in loans_by_day(connection, monitor, list(stale), as_of, on_loans):
            known, due = stale[day], [horizon for horizon in horizons if (as_of - day).days >= horizon]
            content, stored_rows = _content(rows, due, [settings, known.batches]), known.stored_rows
            # Most of the days that a tape touches keep their labels, and so their counts.
            if content != known.content:
                counts = recounted[day] = count_day(connection, monitor, baselines, rows, due)
                stored_rows = len(counts.cohorts) + len(counts.tallies)
            until = follow_up.until(np.array([day], "datetime64[D]")).item()
            updates.append(
                {
                    "day": day,
                    "counted_to": max(due, default=0),
                    "content": content,
                    "stored_rows": stored_rows,
                    "by_month": _by_month(rows, day, last, curve_months(feed)) if feed.is_tape else None,
                    "last_snapshot": last and min(last, until),
                    "next_snapshot": following if following and following <= until else None,
                }
            )
            advance(1)
    if updates:
        _replace_counts(connection, name, recounted)
        update = cohort_days.update().filter_by(monitor=name, decision_date=sa.bindparam("day"))
        connection.execute(update, updates)
    return list(stale)


def _note_decisions(connection: sa.Connection, monitor: str, voided: Collection[int]) -> None:
    """Marks the days whose decisions were scored, voided or booked since the last check."""
    seen, days = last_entry_seen(connection, monitor), cohort_days.update().filter_by(monitor=monitor)
    if counts_are_missing(connection, monitor, seen):
        for table in (outcome_cohorts, cohort_tallies):
            connection.execute(table.delete().filter_by(monitor=monitor))
        connection.execute(days.values(settings=None, content=None, stored_rows=0))
        seen = 0
    entries = audit_log.entries(connection, monitor, Score, Void, after=seen)
    _note_batches(connection, monitor, {int(entry.subject) for entry in entries}, voided)
    if booked := days_booked_since(connection, monitor, seen):
        days = days.where(cohort_days.c.decision_date.in_(booked))
        connection.execute(days.values(settings=None, revision=cohort_days.c.revision + 1))


def days_booked_since(connection: sa.Connection, monitor: str, seen: int) -> set[date]:
    entries = audit_log.entries(connection, monitor, BookedLater, after=seen)
    return {day for entry in entries for day in entry.event.days}


def _note_batches(
    connection: sa.Connection, monitor: str, changed: Collection[int], voided: Collection[int]
) -> None:
    by_day: dict[date, set[int]] = defaultdict(set)
    for batch, day in records.decisions_by_day(connection, monitor, changed) if changed else ():
        by_day[day].add(batch)
    for day, held in by_day.items():
        place = {"monitor": monitor, "decision_date": day}
        known = connection.execute(cohort_days.select().filter_by(**place)).first()
        if known is None:
            new = {
                "counted_to": 0,
                "revision": 1,
                "stored_rows": 0,
                "batches": sorted(held.difference(voided)),
            }
            connection.execute(cohort_days.insert(), place | new)
        else:
            now = {
                "revision": known.revision + 1,
                "batches": sorted(held.union(known.batches).difference(voided)),
            }
            connection.execute(cohort_days.update().filter_by(**place), _STALE | now)


def stale_days(connection: sa.Connection, monitor: Monitor, as_of: date) -> dict[date, sa.Row[Any]]:
    """The rows of `cohort_days` whose counts do not hold on that date, less those too young to have any."""
    day, known, feed = cohort_days.c.decision_date, cohort_days.c, outcomes_feed(monitor)
    horizons = counted_horizons(feed)
    newly_due = [(day <= as_of - timedelta(horizon)) & (known.counted_to < horizon) for horizon in horizons]
    changed: list[sa.ColumnElement[bool]] = [
        known.settings.is_distinct_from(counting_settings(monitor)),
        known.last_snapshot > as_of,
        known.next_snapshot <= as_of,
    ]
    newest = as_of - timedelta(horizons[0])
    if last := loans.last_snapshot(connection, monitor.name, as_of):
        # Each new month lengthens the curves, even of a day that has no loan left.
        month, newest = last.replace(day=1), max(newest, last)
        behind = known.last_snapshot.is_(None) | (known.last_snapshot < month)
        changed.append(behind & (day >= FollowUp.load(connection, monitor, as_of).oldest(month)))
    query = cohort_days.select().filter_by(monitor=monitor.name).order_by(day)
    query = query.where(day <= newest, sa.or_(*newly_due, *changed))
    return {row.decision_date: row for row in connection.execute(query)}


def loans_by_day(
    connection: sa.Connection,
    monitor: Monitor,
    days: Sequence[date],
    as_of: date,
    on_loans: OnLoans | None = None,
) -> Iterator[tuple[date, pa.Table]]:
    """Each of the days, with a table that is empty if it has no current decisions."""
    empty = set(days)
    for rows in loans.read_loans(connection, monitor, days, as_of):
        if on_loans:
            on_loans(connection, rows)
        found, starts = np.unique(rows["day"].to_numpy(), return_index=True)
        for day, (start, end) in zip(found.tolist(), pairwise([*starts, len(rows)]), strict=True):
            empty.remove(day)
            yield day, rows.slice(start, end - start)
    for day in empty:
        yield day, pa.table({})


def _content(rows: pa.Table, horizons: Sequence[int], context: list[object]) -> str:
    """A digest of all that can change in a day's counts."""
    content = sha256(canonical([context, horizons]).encode())
    names = ["lent", "left_in_arrears", *(f"{kind}_{days}" for kind in ("label", "due") for days in horizons)]
    for name in names if len(rows) and horizons else ():
        content.update(rows[name].to_numpy().tobytes())
    return content.hexdigest()[:16]


def _by_month(rows: pa.Table, day: date, last_snapshot: date | None, most: int) -> list[list[int]] | None:
    """For each month on book that a tape has reached, how many loans had met each of `CURVES`."""
    if not len(rows) or last_snapshot is None:
        return None
    month, on_tape = np.datetime64(day, "M"), ~np.isnan(rows["last_seen"].to_numpy())
    months = min((np.datetime64(last_snapshot, "M") - month).astype(int), most)
    ages_at_end = ((month + np.arange(1, months + 2)).astype("datetime64[D]") - np.datetime64(day)).astype(
        int
    )
    ages = {name: rows[name].to_numpy() for name in CURVES[1:-1]}
    ages["left_in_arrears"] = np.where(rows["left_in_arrears"].to_numpy(), ages["closed"], np.nan)
    ages["closed"] = np.where(rows["left_in_arrears"].to_numpy(), np.nan, ages["closed"])
    reached = [np.searchsorted(np.sort(age), ages_at_end) for age in ages.values()]
    return np.column_stack([np.full(len(ages_at_end), on_tape.sum()), *reached]).tolist()


def count_day(
    connection: sa.Connection, monitor: Monitor, baselines: Baselines, day_rows: pa.Table, horizons: list[int]
) -> DayCounts:
    counts = DayCounts()
    if not len(day_rows) or not horizons:
        return counts
    scored_by = ["bundle_id", "policy_id"]
    numbered = day_rows.select(scored_by).append_column("row", pa.array(np.arange(len(day_rows))))
    parts = numbered.group_by(scored_by, use_threads=False).aggregate([("row", "list")])
    for key, members in zip(parts.select(scored_by).to_pylist(), parts["row_list"], strict=True):
        rows = day_rows.take(members.values) if len(parts) > 1 else day_rows
        baseline = baselines[key["bundle_id"], key["policy_id"]] if key["bundle_id"] else None
        scores, lent = rows["score"].to_numpy(), rows["lent"].to_numpy()
        sets = places_in(SET_NAMES, rows, "prediction_set")
        answers = pc.index_in(rows["answer"], pa.array(ANSWERS)).to_numpy()
        tested = baseline.speaks_of(scores, lent, rows["waived"].to_numpy()) if baseline else lent
        attributes = _attributes(connection, monitor, baseline, rows) if baseline else {}
        for horizon in horizons:
            labels, due = rows[f"label_{horizon}"].to_numpy(), rows[f"due_{horizon}"].to_numpy()
            booked_only = bool(np.any(rows["says_booked"].to_numpy() | ~(due | lent)))
            place = key | {"horizon_days": horizon, "booked_only": booked_only}
            left = rows["left_in_arrears"].to_numpy() & (rows["last_seen"].to_numpy() < horizon)
            marked = {"due": due, "arrived": labels != UNKNOWN, "bad": labels == 1, "left_in_arrears": left}
            marked["not_taken_up"] = rows["not_taken_up"].to_numpy()
            total = dict.fromkeys(COHORT_COUNTS, 0) | {
                name: int(marks.sum()) for name, marks in marked.items()
            }
            if baseline:
                labelled = LabelledSets(
                    sets, answers, due, tested, labels, horizon == baseline.labelled.horizon
                )
                tally = baseline.count(labelled, scores, attributes)
                everyone = tally.by_group[EVERYONE]
                total |= {"with_set": total["arrived"], "bad_with_set": total["bad"]}
                total |= {name: everyone[name] for name in ("covered", "bad_covered")}
                counts.tallies.append(place | _packed(tally))
            if horizon in outcomes_feed(monitor).horizons:
                counts.cohorts.append(place | total)
    return counts


def _attributes(
    connection: sa.Connection, monitor: Monitor, baseline: Baseline, rows: pa.Table
) -> dict[str, pa.Array]:
    """The segment, with a group for blanks, and the audited attributes. An erased value is in no group."""
    segments = rows["segment"].combine_chunks()
    found = {"segment": segments.fill_null("") if monitor.decisions.segment else segments}
    wanted = {audited(name) for name in monitor.audit} | {baseline.claims.group_column or "segment"}
    if stored := sorted(wanted - {"segment"}):
        # `salt` is in every run, so a run that lacks these columns still gives its rows.
        inputs = load_inputs(
            connection, rows["batch_id"].to_numpy(), rows["position"].to_numpy(), ["salt", *stored]
        )
        found |= {name: inputs[name].combine_chunks() for name in stored if name in inputs.column_names}
    return found


def _packed(counts: GroupCounts) -> Row:
    return {
        "groups": json.dumps(counts.groups),
        "group_counts": counts.counts.astype("<i4").tobytes(),
        "score_sums": zlib.compress(counts.score_sums.astype("<f8").tobytes(), 1),
    }


def unpacked(groups: str, group_counts: bytes, score_sums: bytes) -> GroupCounts:
    return GroupCounts(
        _groups(groups),
        np.frombuffer(group_counts, "<i4").reshape(-1, len(COUNTS)),
        np.frombuffer(zlib.decompress(score_sums), "<f8").reshape(4, -1),
    )


@lru_cache(maxsize=1_024)
def _groups(listed: str) -> tuple[LoanGroup, ...]:
    return tuple(LoanGroup(*group) for group in json.loads(listed))


def _replace_counts(connection: sa.Connection, monitor: str, days: dict[date, DayCounts]) -> None:
    for table, part in ((outcome_cohorts, "cohorts"), (cohort_tallies, "tallies")):
        connection.execute(table.delete().filter_by(monitor=monitor).where(table.c.decision_date.in_(days)))
        if rows := [row | {"decision_date": day} for day in days for row in getattr(days[day], part)]:
            connection.execute(table.insert().values(monitor=monitor), rows)


def decision_days(connection: sa.Connection, monitor: str) -> list[date]:
    """Those that have decisions which are not void."""
    query = sa.select(cohort_days.c.decision_date).filter_by(monitor=monitor)
    return sorted(connection.scalars(query.where(sa.cast(cohort_days.c.batches, sa.Text) != "[]")))


def due_cohorts(connection: sa.Connection, monitor: str, horizon: int, as_of: date) -> pa.Table:
    """The counts of each day that is due, over all bundles and policies, oldest first."""
    names, day = (*COHORT_COUNTS, "booked_only"), outcome_cohorts.c.decision_date
    query = sa.select(day, *(sa.func.sum(sa.cast(outcome_cohorts.c[name], sa.Integer)) for name in names))
    query = query.filter_by(monitor=monitor, horizon_days=horizon).where(day <= as_of - timedelta(horizon))
    schema = pa.schema([("day", pa.date32()), *((name, pa.int64()) for name in names)])
    return fetch_table(connection, query.group_by(day).order_by(day), schema)
