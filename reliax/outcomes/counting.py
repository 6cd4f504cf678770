"""Keeps each day's counts up to date. A day is read again only when something about it has changed."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.fields import places_in
from reliax.columns import audited
from reliax.config import Monitor, Outcomes
from reliax.digests import canonical, content_id
from reliax.evidence.inputs import load_inputs
from reliax.evidence.rules import ANSWERS
from reliax.governance import audit_log
from reliax.governance.state import MonitorState
from reliax.methods.conformal import SET_NAMES
from reliax.methods.labels import UNKNOWN
from reliax.methods.tallies import Loans
from reliax.outcomes import cohorts, stored_checks
from reliax.outcomes.baseline import EVERYONE, Baseline, Baselines, Tally
from reliax.outcomes.queries import load_histories, outcomes_feed
from reliax.progress import progress

_SCORED_BY = ["bundle_id", "policy_id"]


class _Key(NamedTuple):
    bundle_id: str | None
    policy_id: str
    horizon_days: int


def counted_horizons(feed: Outcomes) -> list[int]:
    """Labels at the score's own horizon are counted too, for the validators' tests."""
    return sorted({*feed.horizons, *(() if feed.days_past_due else (feed.score_horizon,))})


def count_cohorts(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, baselines: Baselines, as_of: date
) -> None:
    feed, name = outcomes_feed(monitor), monitor.name
    since = audit_log.entries(
        connection, name, "score", "void", after=stored_checks.last_seen(connection, name)
    )
    cohorts.note_batches(connection, name, {int(entry.subject) for entry in since}, state.voided)

    horizons = counted_horizons(feed)
    settings = [horizons, feed.horizons, feed.bad_from, bool(feed.days_past_due), sorted(monitor.audit)]
    digest = content_id(canonical(settings))
    stale = cohorts.days_to_count(connection, name, as_of, horizons, digest)
    counting = _Counting(connection, monitor, baselines, as_of, digest)
    with progress("Counting outcomes", len(stale)) as advance:
        for day, batches in stale.items():
            due = [horizon for horizon in horizons if (as_of - day).days >= horizon]
            counting.count_day(day, batches, due)
            advance(1)


@dataclass(frozen=True)
class _Counting:
    connection: sa.Connection
    monitor: Monitor
    baselines: Baselines
    as_of: date
    settings: str  # a digest of those that the counts depend on

    def count_day(self, day: date, batches: list[int], horizons: list[int]) -> None:
        connection, monitor = self.connection, self.monitor
        totals: dict[_Key, Counter[str]] = defaultdict(Counter)
        tallies: dict[_Key, Tally] = {}
        counted, left_out = set[date | None](), set[date | None]()
        for rows in cohorts.decisions_of(connection, monitor.name, day, batches):
            days = np.full(len(rows), np.datetime64(day))
            histories = load_histories(connection, monitor, rows["decision_id"], days, self.as_of)
            counted.add(histories.last_snapshot)
            left_out.add(histories.next_snapshot)
            labels = {horizon: histories.labels(horizon) for horizon in horizons}
            for key, total, tally in self._count(rows, labels):
                totals[key].update(total)
                if tally:
                    tallies[key] = tallies[key] + tally if key in tallies else tally

        places = {key: key._asdict() | {"booked_only": totals[key]["booked_only"] > 0} for key in totals}
        checked = outcomes_feed(monitor).horizons
        cohorts.replace_counts(
            connection,
            monitor.name,
            day,
            [dict(total) | places[key] for key, total in totals.items() if key.horizon_days in checked],
            [places[key] | _packed(tally) for key, tally in tallies.items()],
            counted_to=horizons[-1],
            settings=self.settings,
            last_snapshot=max(filter(None, counted), default=None),
            next_snapshot=min(filter(None, left_out), default=None),
        )

    def _count(
        self, day_rows: pa.Table, labels: dict[int, np.ndarray]
    ) -> Iterator[tuple[_Key, dict[str, int], Tally | None]]:
        """For each bundle, policy and horizon: the counts for `outcome_cohorts`, and the finer ones."""
        numbered = day_rows.select(_SCORED_BY).append_column("row", pa.array(np.arange(len(day_rows))))
        parts = numbered.group_by(_SCORED_BY, use_threads=False).aggregate([("row", "list")])
        for key, members in zip(parts.select(_SCORED_BY).to_pylist(), parts["row_list"], strict=True):
            places = members.values.to_numpy()
            rows = day_rows.take(places)
            baseline = self.baselines[key["bundle_id"], key["policy_id"]] if key["bundle_id"] else None
            booked_only = rows["booked_only"].to_numpy()
            declined = pc.equal(rows["lender_decision"], "decline").fill_null(False).to_numpy()
            lent = np.where(booked_only, rows["booked"].fill_null(False).to_numpy(), ~declined)
            scores, sets = rows["score"].to_numpy(), places_in(SET_NAMES, rows, "prediction_set")
            answers = pc.index_in(rows["answer"], pa.array(ANSWERS)).to_numpy()
            tested = baseline.speaks_of(scores, lent, rows["waived"].to_numpy()) if baseline else lent
            attributes = self._attributes(baseline, rows) if baseline else {}
            for horizon, known in labels.items():
                # No outcome is awaited for a decline, but one that comes is counted. `tested` does not move.
                due = lent | (~booked_only & (known[places] != UNKNOWN))
                known = np.where(due, known[places], UNKNOWN)
                total = {
                    "due": int(due.sum()),
                    "arrived": int(np.count_nonzero(known != UNKNOWN)),
                    "bad": int(np.count_nonzero(known == 1)),
                    "with_set": 0,
                    "covered": 0,
                    "booked_only": int(np.count_nonzero(booked_only | ~due)),
                }
                tally = None
                if baseline:
                    loans = Loans(sets, answers, due, tested, known, horizon == baseline.labelled.horizon)
                    tally = baseline.tally(loans, scores, attributes)
                    total |= {"with_set": total["arrived"], "covered": tally.by_group[EVERYONE]["covered"]}
                yield _Key(**key, horizon_days=horizon), total, tally

    def _attributes(self, baseline: Baseline, rows: pa.Table) -> dict[str, pa.Array]:
        """The segment and the audited attributes. An erased or blank value is in no group."""
        wanted = {audited(name) for name in self.monitor.audit} | {baseline.claims.group_column or "segment"}
        found = {"segment": rows["segment"].combine_chunks()}
        if stored := sorted(wanted - {"segment"}):
            # `salt` is in every run, so a run that lacks these columns still gives its rows.
            places = rows["batch_id"].to_numpy(), rows["position"].to_numpy()
            inputs = load_inputs(self.connection, *places, ["salt", *stored])
            found |= {name: inputs[name].combine_chunks() for name in stored if name in inputs.column_names}
        return found


def _packed(tally: Tally) -> dict[str, object]:
    return {
        "groups": json.dumps(tally.groups),
        "group_counts": tally.counts.astype("<i4").tobytes(),
        "score_sums": tally.score_sums.astype("<f8").tobytes(),
    }
