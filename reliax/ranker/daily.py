"""What the daily job adds for a monitor that names a ranker: the scores, the turns and the queue."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.content import Bundle
from reliax.columns import feature
from reliax.config import Monitor
from reliax.errors import FeedError
from reliax.evidence.routing import Verdict
from reliax.feeds.record_ids import accounts_of
from reliax.methods.ranking import highest
from reliax.ranker import queries as rankers
from reliax.ranker import work_queue
from reliax.ranker.monitoring import inputs_of
from reliax.ranker.queue import ROWS_THAT_PROVE_A_LOSS, build_queue, refuse_lost_features
from reliax.ranker.repeats import DAYS_WITHOUT_OUTCOMES, AccountSample
from reliax.ranker.scoring import Ranker, Scores
from reliax.ranker.store import load_ranker
from reliax.scoring.parts import Measured, Ranked
from reliax.warehouse.database import reading

_ORDER = [("raw_score", "descending"), ("account_id", "ascending")]


@dataclass(frozen=True)
class Scored:
    rows: pa.Table  # with `score` and `counted`
    ranked: Ranked


@dataclass(frozen=True)
class Ranking:
    """The active bundle's ranker, whatever the monitor file's name for it has come to stand for."""

    bundle: Bundle
    ranker: Ranker
    capacity: int
    sample: AccountSample
    notices: tuple[str, ...]

    def score(self, rows: pa.Table) -> Scored:
        scores, accounts = self.ranker.score(inputs_of(self.ranker, rows)), accounts_of(rows["decision_id"])
        live = pc.greater(rows["decided_at"], self.bundle.period_end).to_numpy()
        records = pa.table({"account_id": accounts, "day": rows["day"]})
        with reading() as connection:
            turns = self.sample.take_turns(connection, records.filter(live))
        counted = np.zeros(len(rows), bool)
        counted[live] = turns.counted

        names = ["decision_id", "day", "reason_codes", *map(feature, self.ranker.config.inputs)]
        contenders = pa.table(
            {name: rows[name] for name in names if name in rows.column_names}
            | {"account_id": accounts, "raw_score": scores.raw, "probability": scores.probability}
            | {"position": np.arange(len(rows))}
        )
        counts = {
            day.isoformat(): self.ranker.score_bins.count(scores.raw[of_day & live]).tolist()
            for day, of_day in _days(rows)
            if live[of_day].any()
        }
        rows = rows.append_column("score", pa.array(scores.probability))
        return Scored(
            rows.append_column("counted", pa.array(counted)),
            Ranked(self.top(contenders), turns.taken, self.sample.opening, counts),
        )

    def top(self, contenders: pa.Table) -> pa.Table:
        """Each day's `capacity` riskiest."""
        tops = []
        for _, of_day in _days(contenders):
            places = np.flatnonzero(of_day)
            raw = contenders["raw_score"].to_numpy()[places]
            near = contenders.take(places[highest(raw, min(self.capacity, len(raw)))])
            tops.append(near.sort_by(_ORDER)[: self.capacity])
        return pa.concat_tables(tops)

    def lost_features(self, chunks: Iterable[pa.Table], days: Collection[date]) -> dict[date, str]:
        """Those of the days on which no account has some feature. A sound day shows in its first chunk."""
        doubted, lost = set(days), {}
        for chunk in chunks if doubted else ():
            for day, of_day in _days(chunk):
                rows = chunk.filter(of_day & chunk["problem"].is_null().to_numpy())
                if day not in doubted or len(rows) < ROWS_THAT_PROVE_A_LOSS:
                    continue
                try:
                    refuse_lost_features(self.ranker, inputs_of(self.ranker, rows))
                except FeedError as error:
                    lost[day] = f"on {day}, {error}"
                else:
                    doubted.remove(day)
            if not doubted:
                break
        return {day: fault for day, fault in lost.items() if day in doubted}

    def queue_writer(self, connection: sa.Connection, batch: int) -> "QueueWriter":
        return QueueWriter(connection, self, batch)


def load_ranking(monitor: Monitor, bundle: Bundle, voided: Collection[int]) -> Ranking:
    feed = monitor.decisions
    assert feed.ranker and feed.capacity
    with reading() as connection:
        named = rankers.latest_run(connection, feed.ranker)
        opening = not work_queue.has_turns(connection, monitor.name, voided)
    notices = []
    if named is None or named.ranker_id != bundle.ranker_id:
        now = f"now stands for {named.ranker_id}" if named else "is not in the warehouse"
        notices.append(
            f"the active bundle's ranker {bundle.ranker_id} scored these, though {feed.ranker!r} {now}; "
            "a new ranker goes live through `reliax recalibrate --data`"
        )
    gap = monitor.outcomes.label_horizon if monitor.outcomes else DAYS_WITHOUT_OUTCOMES
    sample = AccountSample(monitor.name, gap, voided, opening)
    return Ranking(bundle, load_ranker(bundle.ranker_id).ranker, feed.capacity, sample, tuple(notices))


class QueueWriter:
    """Takes a batch's parts as they are written, within its transaction, and explains only its top."""

    def __init__(self, connection: sa.Connection, ranking: Ranking, batch: int) -> None:
        self._ranking = ranking
        self._place = connection, ranking.sample.monitor, batch
        self._top: list[pa.Table] = []
        self._counts: dict[str, list[list[int]]] = defaultdict(list)

    def add(self, measured: Measured, verdicts: Sequence[Verdict], first_position: int) -> None:
        assert measured.ranked
        work_queue.add_turns(*self._place, measured.ranked.turns)
        for day, counts in measured.ranked.score_counts.items():
            self._counts[day].append(counts)
        rows = measured.ranked.contenders
        offsets = rows["position"].to_numpy()
        rows = rows.drop_columns("position").append_column("position", pa.array(offsets + first_position))
        for name in ("route", "guarantee"):
            said = pa.array([verdict[name] for verdict in verdicts])
            rows = rows.append_column(name, said.take(measured.places[offsets]))
        self._top = [self._ranking.top(pa.concat_tables([*self._top, rows]))]

    def finish(self) -> None:
        for day, counts in self._counts.items():
            work_queue.add_score_counts(
                *self._place, date.fromisoformat(day), np.sum(counts, axis=0).tolist()
            )
        for top in self._top:
            work_queue.add_queued(*self._place, self._ranking.capacity, self._explained(top))

    def _explained(self, top: pa.Table) -> pa.Table:
        ranker, economics = self._ranking.ranker, self._ranking.ranker.config.economics
        scores = Scores(top["raw_score"].to_numpy(), top["probability"].to_numpy())
        queue = build_queue(ranker, inputs_of(ranker, top), top["account_id"], scores, len(top))
        top = top.take(queue.rows).rename_columns({"day": "queue_date"})
        kept = ("position", "queue_date", "decision_id", "route", "guarantee", "reason_codes")
        columns = {name: top[name] for name in kept if name in top.column_names}
        columns["ranker_id"] = pa.repeat(self._ranking.bundle.ranker_id, len(top))
        columns["expected_value"] = scores.probability[queue.rows] * economics.saving - economics.cost
        explained = queue.accounts.drop_columns(["rank", "queue_value"])
        return pa.table(columns | dict(zip(explained.column_names, explained.columns, strict=True)))


def _days(rows: pa.Table) -> Iterator[tuple[date, np.ndarray]]:
    for day in rows["day"].drop_null().unique():
        yield day.as_py(), pc.equal(rows["day"], day).fill_null(False).to_numpy()
