"""Keeps each day's counts up to date. A day is read again only when something about it has changed."""

import json
from collections.abc import Iterator
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.fields import places_in
from reliax.columns import audited
from reliax.config import Monitor, Outcomes
from reliax.digests import canonical, content_id
from reliax.evidence.rules import ANSWERS
from reliax.jobs.outcomes.yardstick import Yardstick, Yardsticks
from reliax.methods.conformal import SET_NAMES
from reliax.methods.labels import UNKNOWN
from reliax.methods.tallies import Loans
from reliax.progress import progress
from reliax.warehouse import audit, cohorts, outcome_checks
from reliax.warehouse.inputs import load_inputs
from reliax.warehouse.outcomes import load_histories, outcomes_feed
from reliax.warehouse.standing import Standing

_SCORED_BY = ["bundle_id", "policy_id"]


def counted_horizons(feed: Outcomes) -> list[int]:
    """Labels at the score's own horizon are counted too, for the validators' tests."""
    return sorted({*feed.horizons, *(() if feed.days_past_due else (feed.score_horizon,))})


def count_cohorts(
    connection: sa.Connection, monitor: Monitor, standing: Standing, yardsticks: Yardsticks, as_of: date
) -> None:
    feed, name = outcomes_feed(monitor), monitor.name
    since = audit.entries(connection, name, "score", "void", after=outcome_checks.last_seen(connection, name))
    cohorts.note_batches(connection, name, {int(entry.subject) for entry in since}, standing.voided)

    horizons = counted_horizons(feed)
    settings = [horizons, feed.horizons, feed.bad_from, bool(feed.days_past_due), sorted(monitor.audit)]
    digest = content_id(canonical(settings))
    stale = cohorts.days_to_count(connection, name, as_of, horizons, digest)
    with progress("Counting outcomes", len(stale)) as advance:
        for day, batches in stale.items():
            due = [horizon for horizon in horizons if (as_of - day).days >= horizon]
            state: dict[str, object] = {"counted_to": due[-1], "settings": digest}
            totals: list[dict[str, Any]] = []
            tallies: list[dict[str, Any]] = []
            if (rows := cohorts.decisions_of(connection, name, day, batches)) is not None:
                days = np.full(len(rows), np.datetime64(day))
                histories = load_histories(connection, monitor, rows["decision_id"], days, as_of)
                state |= {"last_snapshot": histories.last_snapshot, "next_snapshot": histories.next_snapshot}
                labels = {horizon: histories.labels(horizon) for horizon in due}
                for total, tally in _count(connection, monitor, yardsticks, rows, labels):
                    totals += [total] if total["horizon_days"] in feed.horizons else []
                    tallies += [tally] if tally else []
            cohorts.replace_counts(connection, name, day, totals, tallies, **state)
            advance(1)


def _count(
    connection: sa.Connection,
    monitor: Monitor,
    yardsticks: Yardsticks,
    day_rows: pa.Table,
    labels: dict[int, np.ndarray],
) -> Iterator[tuple[dict[str, Any], dict[str, Any] | None]]:
    """For each bundle, policy and horizon: its rows of `outcome_cohorts` and `cohort_tallies`."""
    numbered = day_rows.select(_SCORED_BY).append_column("row", pa.array(np.arange(len(day_rows))))
    parts = numbered.group_by(_SCORED_BY, use_threads=False).aggregate([("row", "list")])
    for key, members in zip(parts.select(_SCORED_BY).to_pylist(), parts["row_list"], strict=True):
        places = members.values.to_numpy()
        rows = day_rows.take(places)
        yardstick = yardsticks[key["bundle_id"], key["policy_id"]] if key["bundle_id"] else None
        booked_only = rows["booked_only"].to_numpy()
        due = rows["booked"].fill_null(False).to_numpy() | ~booked_only
        scores, sets = rows["score"].to_numpy(), places_in(SET_NAMES, rows, "prediction_set")
        answers = pc.index_in(rows["answer"], pa.array(ANSWERS)).to_numpy()
        tested = yardstick.speaks_of(scores, due, rows["waived"].to_numpy()) if yardstick else due
        attributes = _attributes(connection, monitor, yardstick, rows) if yardstick else {}
        for horizon, known in labels.items():
            known = np.where(due, known[places], UNKNOWN)
            total = {
                "due": int(due.sum()),
                "arrived": int(np.count_nonzero(known != UNKNOWN)),
                "bad": int(np.count_nonzero(known == 1)),
                "with_set": 0,
                "covered": 0,
                "booked_only": bool(booked_only.any()),
            }
            place, stored = key | {"horizon_days": horizon}, None
            if yardstick:
                loans = Loans(sets, answers, due, tested, known, horizon == yardstick.labelled.horizon)
                tally = yardstick.tally(loans, scores, attributes)
                total |= {"with_set": total["arrived"], "covered": tally.by_group["all", ""]["covered"]}
                stored = place | {
                    "booked_only": total["booked_only"],
                    "groups": json.dumps(tally.groups),
                    "group_counts": tally.counts.astype("<i4").tobytes(),
                    "score_sums": tally.score_sums.astype("<f8").tobytes(),
                }
            yield place | total, stored


def _attributes(
    connection: sa.Connection, monitor: Monitor, yardstick: Yardstick, rows: pa.Table
) -> dict[str, pa.Array]:
    """The segment and the audited attributes. An erased or blank value is in no group."""
    wanted = {audited(name) for name in monitor.audit} | {yardstick.claims.group_column or "segment"}
    found = {"segment": rows["segment"].combine_chunks()}
    if stored := sorted(wanted - {"segment"}):
        # `salt` is in every run, so a run that lacks these columns still gives its rows.
        places = rows["batch_id"].to_numpy(), rows["position"].to_numpy()
        inputs = load_inputs(connection, *places, ["salt", *stored])
        found |= {name: inputs[name].combine_chunks() for name in stored if name in inputs.column_names}
    return found
