"""Keeps each day's decisions as counts. A day is read again only when something about it has changed."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import lru_cache
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.columns import audited
from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.evidence import records
from reliax.evidence.inputs import load_inputs
from reliax.evidence.tables import verdicts
from reliax.governance import audit_log
from reliax.governance.events import Score, Void
from reliax.methods.labels import UNKNOWN
from reliax.methods.tallies import COUNTS, LabelledSets
from reliax.outcomes import book, loans
from reliax.outcomes.baseline import EVERYONE, Baseline, Baselines, GroupCounts, LoanGroup, count
from reliax.outcomes.curves import day_curve
from reliax.outcomes.loans import DayLoans, FollowUp, counted_horizons, label_settings, outcomes_feed
from reliax.outcomes.tables import cohort_days, cohort_loans, cohort_tallies, outcome_cohorts, outcome_runs
from reliax.progress import progress
from reliax.scoring.commit import BookedLater
from reliax.warehouse.bulk import fetch_table, index_lookups

Row = dict[str, Any]
COHORT_COUNTS = (
    *("due", "arrived", "bad", "with_set", "covered", "bad_with_set", "bad_covered"),
    *("left_in_arrears", "not_taken_up"),
)
_COUNTED_IN = (outcome_cohorts, cohort_tallies, cohort_loans)
# Raise it when those tables are laid out or counted otherwise, so that every day is counted again.
_LAYOUT = 3


def counting_settings(monitor: Monitor) -> str:
    """A digest of the settings that the counts depend on."""
    groups = [sorted(monitor.audit), bool(monitor.decisions.segment)]
    return content_id(canonical([_LAYOUT, label_settings(monitor), groups]))


def note_labels(connection: sa.Connection, monitor: str, ids: pa.Array) -> None:
    """The days of these decisions need counting again."""
    counted = cohort_days.c.monitor == monitor, cohort_days.c.settings.is_not(None)
    if len(ids) and connection.scalar(sa.select(sa.exists().where(*counted))):
        query = records.with_ids(connection, monitor, ids.to_pylist(), ["decision_date"])
        with index_lookups(connection):
            days = connection.scalars(query.distinct()).all()
        _count_again(connection, monitor, cohort_days.c.decision_date.in_(days))


def note_snapshots(connection: sa.Connection, monitor: Monitor, dates: Sequence[date]) -> None:
    """So do all the days that were followed on these dates: a tape bears on the loans that it lacks, too."""
    if dates:
        first = FollowUp.load(connection, monitor).oldest(min(dates))
        _count_again(connection, monitor.name, cohort_days.c.decision_date.between(first, max(dates)))


def _count_again(connection: sa.Connection, monitor: str, which: sa.ColumnElement[bool]) -> None:
    connection.execute(cohort_days.update().filter_by(monitor=monitor).where(which).values(settings=None))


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
    held = (sa.select(sa.func.count()).where(table.c.monitor == monitor) for table in _COUNTED_IN)
    return sum(connection.execute(query).scalar_one() for query in held) != (expected or 0)


def update_counts(
    connection: sa.Connection, monitor: Monitor, voided: Collection[int], baselines: Baselines, as_of: date
) -> list[date]:
    """Counts the days that need it, and gives them."""
    name, feed = monitor.name, outcomes_feed(monitor)
    _note_decisions(connection, name, voided)
    stale, settings = stale_days(connection, monitor, as_of), counting_settings(monitor)
    follow_up = FollowUp.load(connection, monitor, as_of)
    last = loans.last_snapshot(connection, name, as_of)
    following = loans.next_snapshot(connection, name, as_of)
    _delete_days(connection, cohort_loans, name, stale)
    updates, recounted = [], dict[date, dict[sa.Table, list[Row]]]()
    with progress("Counting outcomes", len(stale)) as advance:
        for day in loans.read_loans(connection, monitor, list(stale), as_of):
            connection.execute(cohort_loans.insert(), book.day_row(monitor, day))
            known, due = stale[day.day], due_horizons(monitor, day.day, as_of)
            content, stored_rows = _content(day, due, [settings, known.batches]), known.stored_rows
            # Most of the days that a tape touches keep their labels, and so their counts.
            if content != known.content:
                counts = recounted[day.day] = count_day(connection, monitor, baselines, day, due)
                stored_rows = 1 + sum(map(len, counts.values()))
            until = follow_up.until(np.array([day.day], "datetime64[D]")).item()
            updates.append(
                {
                    "day": day.day,
                    "counted_to": max(due, default=0),
                    "content": content,
                    "stored_rows": stored_rows,
                    "by_month": day_curve(feed, day, last) if feed.is_tape and last else None,
                    "last_snapshot": last and min(last, until),
                    "next_snapshot": following if following and following <= until else None,
                }
            )
            advance(1)
    if updates:
        for table in (outcome_cohorts, cohort_tallies):
            _delete_days(connection, table, name, recounted)
            if rows := [row for counts in recounted.values() for row in counts[table]]:
                connection.execute(table.insert().values(monitor=name), rows)
        update = cohort_days.update().filter_by(monitor=name, decision_date=sa.bindparam("day"))
        connection.execute(update.values(settings=settings, measured=False), updates)
    return list(stale)


def due_horizons(monitor: Monitor, day: date, as_of: date) -> list[int]:
    return [horizon for horizon in counted_horizons(outcomes_feed(monitor)) if (as_of - day).days >= horizon]


def _delete_days(connection: sa.Connection, table: sa.Table, monitor: str, days: Collection[date]) -> None:
    connection.execute(table.delete().filter_by(monitor=monitor).where(table.c.decision_date.in_(days)))


def _note_decisions(connection: sa.Connection, monitor: str, voided: Collection[int]) -> None:
    """Marks the days whose decisions were scored, voided or booked since the last check."""
    seen = last_entry_seen(connection, monitor)
    if counts_are_missing(connection, monitor, seen):
        for table in _COUNTED_IN:
            connection.execute(table.delete().filter_by(monitor=monitor))
        days = cohort_days.update().filter_by(monitor=monitor)
        connection.execute(days.values(settings=None, content=None, stored_rows=0))
        seen = 0
    changed = {
        int(entry.subject) for entry in audit_log.entries(connection, monitor, Score, Void, after=seen)
    }
    by_day: dict[date, set[int]] = defaultdict(set)
    for batch, day in records.decisions_by_day(connection, monitor, changed) if changed else ():
        by_day[day].add(batch)
    for day, held in by_day.items():
        place = {"monitor": monitor, "decision_date": day}
        known = connection.scalar(sa.select(cohort_days.c.batches).filter_by(**place))
        now = {"batches": sorted(held.union(known or ()).difference(voided)), "settings": None}
        if known is None:
            connection.execute(cohort_days.insert().values(counted_to=0, stored_rows=0), place | now)
        else:
            connection.execute(cohort_days.update().filter_by(**place), now)
    if booked := days_booked_since(connection, monitor, seen):
        _count_again(connection, monitor, cohort_days.c.decision_date.in_(booked))


def days_booked_since(connection: sa.Connection, monitor: str, seen: int) -> set[date]:
    entries = audit_log.entries(connection, monitor, BookedLater, after=seen)
    return {day for entry in entries for day in entry.event.days}


def stale_days(connection: sa.Connection, monitor: Monitor, as_of: date) -> dict[date, sa.Row[Any]]:
    """The rows of `cohort_days` whose counts do not hold on that date."""
    day, known, feed = cohort_days.c.decision_date, cohort_days.c, outcomes_feed(monitor)
    horizons = counted_horizons(feed)
    newly_due = [(day <= as_of - timedelta(horizon)) & (known.counted_to < horizon) for horizon in horizons]
    changed: list[sa.ColumnElement[bool]] = [
        known.settings.is_distinct_from(counting_settings(monitor)),
        known.last_snapshot > as_of,
        known.next_snapshot <= as_of,
    ]
    if last := loans.last_snapshot(connection, monitor.name, as_of):
        # Each new month lengthens the curves, even of a day that has no loan left.
        month = last.replace(day=1)
        behind = known.last_snapshot.is_(None) | (known.last_snapshot < month)
        changed.append(behind & (day >= FollowUp.load(connection, monitor, as_of).oldest(month)))
    query = cohort_days.select().filter_by(monitor=monitor.name).order_by(day)
    query = query.where(day <= as_of, sa.or_(*newly_due, *changed))
    return {row.decision_date: row for row in connection.execute(query)}


def _content(day: DayLoans, horizons: Sequence[int], context: list[object]) -> str:
    """A digest of all that can change in a day's counts."""
    content = sha256(canonical([context, horizons]).encode())
    names = ["lent", "left_in_arrears", *(f"{kind}_{days}" for kind in ("label", "due") for days in horizons)]
    for name in names if len(day.rows) and horizons else ():
        content.update(day[name].tobytes())
    return content.hexdigest()[:16]


def count_day(
    connection: sa.Connection, monitor: Monitor, baselines: Baselines, day: DayLoans, horizons: list[int]
) -> dict[sa.Table, list[Row]]:
    """Its rows of `outcome_cohorts` and `cohort_tallies`."""
    found: dict[sa.Table, list[Row]] = {outcome_cohorts: [], cohort_tallies: []}
    scored_by = [(origin.bundle_id, origin.policy_id) for origin in day.origins]
    for bundle_id, policy_id in dict.fromkeys(scored_by) if horizons else ():
        own = np.array([pair == (bundle_id, policy_id) for pair in scored_by])
        part = day if own.all() else replace(day, rows=day.rows.filter(own[day["origin"]]))
        baseline = baselines[bundle_id, policy_id] if bundle_id else None
        lent, key = part["lent"], {"decision_date": day.day, "bundle_id": bundle_id, "policy_id": policy_id}
        if baseline:
            tested = baseline.speaks_of(part["score"], lent, part["waived"])
            divisions = baseline.divisions(part["score"], _attributes(connection, monitor, baseline, part))
        for horizon in horizons:
            labels, due = part[f"label_{horizon}"], part[f"due_{horizon}"]
            booked_only = bool(np.any(part["says_booked"] | ~(due | lent)))
            place = key | {"horizon_days": horizon, "booked_only": booked_only}
            marked = {"due": due, "arrived": labels != UNKNOWN, "bad": labels == 1}
            marked["left_in_arrears"] = part["left_in_arrears"] & (part["last_seen"] < horizon)
            marked["not_taken_up"] = part["not_taken_up"]
            total = {name: int(np.count_nonzero(marked.get(name, 0))) for name in COHORT_COUNTS}
            if baseline:
                final = horizon == baseline.labelled.horizon
                tally = count(
                    LabelledSets(part["set"], part["answer"], due, tested, labels, final), divisions
                )
                total |= {"with_set": total["arrived"], "bad_with_set": total["bad"]}
                total |= {name: tally[EVERYONE][name] for name in ("covered", "bad_covered")}
                found[cohort_tallies].append(place | _packed(tally))
            if horizon in outcomes_feed(monitor).horizons:
                found[outcome_cohorts].append(place | total)
    return found


def _attributes(
    connection: sa.Connection, monitor: Monitor, baseline: Baseline, day: DayLoans
) -> dict[str, pa.Array]:
    """The segment, with a group for blanks, and the audited attributes. An erased value is in no group."""
    segments = pa.array([origin.segment for origin in day.origins], pa.string())
    found = {
        "segment": (segments.fill_null("") if monitor.decisions.segment else segments).take(day["origin"])
    }
    wanted = {audited(name) for name in monitor.audit} | {baseline.claims.group_column or "segment"}
    if stored := sorted(wanted - {"segment"}):
        # `salt` is in every run, so a run that lacks these columns still gives its rows.
        inputs = load_inputs(connection, day["batch_id"], day["position"], ["salt", *stored])
        found |= {name: inputs[name].combine_chunks() for name in stored if name in inputs.column_names}
    return found


def _packed(counts: GroupCounts) -> Row:
    values = [list(of_group.values()) for of_group in counts.values()]
    return {"groups": json.dumps(list(counts)), "group_counts": np.array(values, "<i4").tobytes()}


def unpacked(groups: str, group_counts: bytes) -> tuple[tuple[LoanGroup, ...], np.ndarray]:
    """The groups, and their (groups, COUNTS)."""
    return _groups(groups), np.frombuffer(group_counts, "<i4").reshape(-1, len(COUNTS))


@lru_cache(maxsize=1_024)
def _groups(listed: str) -> tuple[LoanGroup, ...]:
    return tuple(LoanGroup(*group) for group in json.loads(listed))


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
