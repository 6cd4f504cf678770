"""Scores from Reliax's own ranker, with each account's turn in the tests and the day's queue."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax import archive
from reliax.bundle.content import Bundle
from reliax.columns import feature
from reliax.errors import FeedError
from reliax.evidence.routing import Verdict
from reliax.feeds.record_ids import accounts_of
from reliax.governance.assessors import with_ranker_of
from reliax.methods.ranking import highest
from reliax.ranker import queries as rankers
from reliax.ranker import work_queue
from reliax.ranker.monitoring import inputs_of
from reliax.ranker.queue import ROWS_THAT_PROVE_A_LOSS, build_queue, refuse_lost_features
from reliax.ranker.repeats import DAYS_WITHOUT_OUTCOMES, AccountSample
from reliax.ranker.scoring import Scores
from reliax.ranker.store import load_ranker
from reliax.scores.source import ScoreSource, SourceWriter
from reliax.warehouse.database import reading

_ORDER = [("raw_score", "descending"), ("account_id", "ascending")]


@dataclass(frozen=True)
class RankedChunk:
    contenders: pa.Table  # each day's riskiest, with their inputs
    turns: pa.Table
    staggered: bool  # the turns were taken as those of the monitor's first batch
    score_counts: dict[str, list[int]]  # by ISO day


class RankerSource(ScoreSource):
    added_columns = ("counted",)

    def serve(self, bundles: Mapping[str | None, Bundle], voided: Collection[int]) -> None:
        """The active bundle's ranker scores, whatever the monitor file's name for it now stands for."""
        super().serve(bundles, voided)
        monitor, feed, bundle = self.monitor, self.monitor.decisions, bundles[None]
        assert feed.ranker and feed.capacity
        with reading() as connection:
            named = rankers.latest_run(connection, feed.ranker)
            opening = not work_queue.has_turns(connection, monitor.name, voided)
        if named is None or named.ranker_id != bundle.ranker_id:
            now = f"now stands for {named.ranker_id}" if named else "is not in the warehouse"
            self.notices = (
                f"the active bundle's ranker {bundle.ranker_id} scored these, though {feed.ranker!r} {now}; "
                "a new ranker goes live through `reliax recalibrate --data`",
            )
        gap = monitor.outcomes.label_horizon if monitor.outcomes else DAYS_WITHOUT_OUTCOMES
        self.sample = AccountSample(monitor.name, gap, voided, opening)
        self.bundle, self.capacity, self.ranker = bundle, feed.capacity, load_ranker(bundle.ranker_id).ranker
        self.monitor = with_ranker_of(monitor, bundle)

    def score(self, rows: pa.Table) -> tuple[pa.Table, bytes]:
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
        ranked = RankedChunk(self.top(contenders), turns.taken, self.sample.opening, counts)
        return rows.append_column("counted", pa.array(counted)), archive.dump(ranked)

    def clashes(self, connection: sa.Connection, extra: bytes) -> bool:
        ranked = archive.load(RankedChunk, extra)
        return self.sample.clashes(connection, ranked.turns, ranked.staggered)

    def top(self, contenders: pa.Table) -> pa.Table:
        """Each day's `capacity` riskiest."""
        tops = []
        for _, of_day in _days(contenders):
            places = np.flatnonzero(of_day)
            raw = contenders["raw_score"].to_numpy()[places]
            near = contenders.take(places[highest(raw, min(self.capacity, len(raw)))])
            tops.append(near.sort_by(_ORDER)[: self.capacity])
        return pa.concat_tables(tops)

    def unusable_days(self, chunks: Iterable[pa.Table], days: Collection[date]) -> dict[date, str]:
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

    def writer(self, connection: sa.Connection, batch: int) -> SourceWriter:
        return QueueWriter(connection, self, batch)


class QueueWriter(SourceWriter):
    """Takes a batch's chunks as they are written, and explains only its top."""

    def __init__(self, connection: sa.Connection, source: RankerSource, batch: int) -> None:
        self._source = source
        self._place = connection, source.sample.monitor, batch
        self._top: list[pa.Table] = []
        self._counts: dict[str, list[list[int]]] = defaultdict(list)

    def add(self, extra: bytes, verdicts: Sequence[Verdict], places: np.ndarray, first_position: int) -> None:
        ranked = archive.load(RankedChunk, extra)
        work_queue.add_turns(*self._place, ranked.turns)
        for day, counts in ranked.score_counts.items():
            self._counts[day].append(counts)
        rows = ranked.contenders
        offsets = rows["position"].to_numpy()
        rows = rows.drop_columns("position").append_column("position", pa.array(offsets + first_position))
        for name in ("route", "guarantee"):
            said = pa.array([getattr(verdict, name) for verdict in verdicts])
            rows = rows.append_column(name, said.take(places[offsets]))
        self._top = [self._source.top(pa.concat_tables([*self._top, rows]))]

    def finish(self, erased: np.ndarray) -> None:
        for day, counts in self._counts.items():
            work_queue.add_score_counts(
                *self._place, date.fromisoformat(day), np.sum(counts, axis=0).tolist()
            )
        for top in self._top:
            work_queue.add_queued(*self._place, self._source.capacity, self._explained(top))
        if len(erased):
            work_queue.blank_reasons(*self._place, erased)

    def _explained(self, top: pa.Table) -> pa.Table:
        ranker, economics = self._source.ranker, self._source.ranker.config.economics
        scores = Scores(top["raw_score"].to_numpy(), top["probability"].to_numpy())
        queue = build_queue(ranker, inputs_of(ranker, top), top["account_id"], scores, len(top))
        top = top.take(queue.rows).rename_columns({"day": "queue_date"})
        kept = ("position", "queue_date", "decision_id", "route", "guarantee", "reason_codes")
        columns = {name: top[name] for name in kept if name in top.column_names}
        columns["ranker_id"] = pa.repeat(self._source.bundle.ranker_id, len(top))
        columns["expected_value"] = scores.probability[queue.rows] * economics.saving - economics.cost
        explained = queue.accounts.drop_columns(["rank", "queue_value"])
        return pa.table(columns | dict(zip(explained.column_names, explained.columns, strict=True)))


def _days(rows: pa.Table) -> Iterator[tuple[date, np.ndarray]]:
    for day in rows["day"].drop_null().unique():
        yield day.as_py(), pc.equal(rows["day"], day).fill_null(False).to_numpy()
