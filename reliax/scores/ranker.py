"""Scores from Reliax's own ranker, with each account's turn in the tests and the day's queue."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax import archive
from reliax.bundle.bins import FieldBins, range_labels
from reliax.bundle.content import Bundle
from reliax.columns import feature
from reliax.errors import FeedError
from reliax.evidence.routing import Verdict
from reliax.feeds.record_ids import accounts_of
from reliax.methods.scales import Scale
from reliax.ranker import work_queue
from reliax.ranker.fitted_rows import id_digests
from reliax.ranker.queue import ROWS_THAT_PROVE_A_LOSS, reasons, refuse_lost_features, riskiest
from reliax.ranker.repeats import DAYS_WITHOUT_OUTCOMES, AccountSample, add_turns, has_turns
from reliax.ranker.scoring import Ranker
from reliax.ranker.store import StoredRanker, latest_run, load_ranker
from reliax.ranker.tables import REASON_COLUMNS, queued_accounts
from reliax.scores.source import ScoreSource, SourceWriter
from reliax.warehouse.database import reading


@dataclass(frozen=True)
class RankedChunk:
    contenders: pa.Table  # each day's riskiest, with their inputs
    turns: pa.Table
    staggered: bool  # the turns were taken as those of the monitor's first batch
    score_counts: dict[str, list[int]]  # by ISO day


class RankerSource(ScoreSource):
    added_columns = ("counted",)

    @cached_property
    def stored(self) -> StoredRanker:
        return load_ranker(self.monitor.decisions.ranker)

    @property
    def title(self) -> str:
        return f"the ranker {self.monitor.decisions.ranker}"

    @property
    def version_name(self) -> str:
        return "ranker"

    def pinned(self) -> ScoreSource:
        config = self.stored.ranker.config
        return self._with(self.stored.id, config.numeric_inputs, config.categorical_inputs)

    def of_bundle(self, bundle: Bundle) -> ScoreSource:
        self.check_kind(bundle)
        kinds = bundle.fields.numeric, bundle.fields.categorical
        return self._with(bundle.ranker_id, *([field.name for field in kind] for kind in kinds))

    def _with(self, ranker_id: str | None, numeric: Sequence[str], categorical: Sequence[str]) -> ScoreSource:
        """With that very ranker, and with those fields besides the listed ones."""
        monitor, fields = self.monitor, {}
        for kind, given in (("numeric", numeric), ("categorical", categorical)):
            listed = [
                name for name in getattr(monitor.features, kind) if name not in (*numeric, *categorical)
            ]
            fields[kind] = (*given, *listed)
        decisions = monitor.decisions.model_copy(update={"ranker": ranker_id})
        features = monitor.features.model_copy(update=fields)
        return RankerSource(monitor.model_copy(update={"decisions": decisions, "features": features}))

    def for_calibration(self, rows: pa.Table, same_model: Bundle | None) -> tuple[pa.Table, None]:
        ranker, rows = self.stored.ranker, self.unseen(rows)
        if not len(rows):
            raise FeedError(
                f"the ranker {self.stored.id} was fitted on every one of these rows, and a bundle must "
                "not be; bring other accounts, or later dates"
            )
        accounts = inputs_of(ranker, rows)
        refuse_lost_features(ranker, accounts)
        return rows.append_column("score", pa.array(ranker.score(accounts).probability)), None

    def fit(self, rows: pa.Table, model_version: str | None, scale: Scale | None) -> Bundle:
        return replace(super().fit(rows, model_version, scale), ranker_id=self.monitor.decisions.ranker)

    def unseen(self, rows: pa.Table) -> pa.Table:
        return rows.filter(~fitted_on(self.stored, rows)) if len(rows) else rows

    def without_repeats(self, rows: pa.Table) -> pa.Table:
        return one_for_each_account(rows) if len(rows) else rows

    def made(self, bundle: Bundle) -> bool:
        return self.monitor.decisions.ranker == bundle.ranker_id

    def describe(self, bundle: Bundle) -> dict[str, str]:
        return {"Ranker": f"{bundle.ranker_id}"}

    def rescore(self, bundle: Bundle, rows: pa.Table) -> np.ndarray:
        ranker = load_ranker(bundle.ranker_id).ranker
        return ranker.score(inputs_of(ranker, rows)).probability

    def record_ids(self, connection: sa.Connection, name: str) -> list[str]:
        """An account's id stands for all of its days."""
        return work_queue.ids_of_account(connection, self.monitor.name, name) or [name]

    def development_bins(
        self, connection: sa.Connection, bundle: Bundle, day: date, batches: Sequence[int]
    ) -> list[tuple[FieldBins, np.ndarray]]:
        trained = load_ranker(bundle.ranker_id).ranker.score_bins
        bins = FieldBins(
            "raw score against development", range_labels(trained.edges), trained.counts, trained.edges
        )
        return [(bins, np.array(work_queue.score_counts(connection, self.monitor.name, day, batches)))]

    def explain(self, connection: sa.Connection, record: sa.Row[Any]) -> dict[str, str]:
        row = work_queue.queued(connection, self.monitor.name, record.decision_date, record.decision_id)
        if row is None:
            return {"Queue": "It is not in that day's queue."}
        said = "; ".join(reason for name in REASON_COLUMNS if isinstance(reason := row[name], str))
        return {"Queue": f"Rank {row['rank']:,}." + f" {said}." * bool(said)}

    def serve(self, bundles: Mapping[str | None, Bundle], voided: Collection[int]) -> None:
        """The active bundle's ranker scores, whatever the monitor file's name for it now stands for."""
        super().serve(bundles, voided)
        monitor, feed, bundle = self.monitor, self.monitor.decisions, bundles[None]
        assert feed.ranker and feed.capacity
        with reading() as connection:
            named = latest_run(connection, feed.ranker)
            opening = not has_turns(connection, monitor.name, voided)
        if named is None or named.ranker_id != bundle.ranker_id:
            now = f"now stands for {named.ranker_id}" if named else "is not in the warehouse"
            self.notices = (
                f"the active bundle's ranker {bundle.ranker_id} scored these, though {feed.ranker!r} {now}; "
                "a new ranker goes live through `reliax recalibrate --data`",
            )
        gap = monitor.outcomes.label_horizon if monitor.outcomes else DAYS_WITHOUT_OUTCOMES
        self.sample = AccountSample(monitor.name, gap, voided, opening)
        self.bundle, self.capacity, self.ranker = bundle, feed.capacity, load_ranker(bundle.ranker_id).ranker
        self.monitor = self.of_bundle(bundle).monitor

    def score(self, rows: pa.Table) -> tuple[pa.Table, bytes]:
        scores, accounts = self.ranker.score(inputs_of(self.ranker, rows)), accounts_of(rows["decision_id"])
        live = pc.greater(rows["decided_at"], self.bundle.period_end).to_numpy()
        records = pa.table({"account_id": accounts, "day": rows["day"]})
        counted = np.zeros(len(rows), bool)
        with reading() as connection:
            counted[live], turns = self.sample.take_turns(connection, records.filter(live))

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
        ranked = RankedChunk(self.top(contenders), turns, self.sample.opening, counts)
        return rows.append_column("counted", pa.array(counted)), archive.dump(ranked)

    def clashes(self, connection: sa.Connection, extra: bytes) -> bool:
        ranked = archive.load(RankedChunk, extra)
        return self.sample.clashes(connection, ranked.turns, ranked.staggered)

    def top(self, contenders: pa.Table) -> pa.Table:
        """Each day's `capacity` riskiest."""
        tops = []
        for _, of_day in _days(contenders):
            places = np.flatnonzero(of_day)
            raw, ids = contenders["raw_score"].to_numpy()[places], contenders["account_id"].take(places)
            tops.append(contenders.take(places[riskiest(raw, ids, self.capacity)]))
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
        self._counts: dict[str, Any] = defaultdict(int)

    def add(self, extra: bytes, verdicts: Sequence[Verdict], places: np.ndarray, first_position: int) -> None:
        ranked = archive.load(RankedChunk, extra)
        add_turns(*self._place, ranked.turns)
        for day, counts in ranked.score_counts.items():
            self._counts[day] += np.array(counts)
        rows = ranked.contenders
        offsets = rows["position"].to_numpy()
        rows = rows.drop_columns("position").append_column("position", pa.array(offsets + first_position))
        for name in ("route", "guarantee"):
            said = pa.array([getattr(verdict, name) for verdict in verdicts])
            rows = rows.append_column(name, said.take(places[offsets]))
        self._top = [self._source.top(pa.concat_tables([*self._top, rows]))]

    def finish(self, erased: np.ndarray) -> None:
        for day, counts in self._counts.items():
            work_queue.add_score_counts(*self._place, date.fromisoformat(day), counts.tolist())
        for top in self._top:
            work_queue.add_queued(*self._place, self._source.capacity, self._explained(top))
        if len(erased):
            work_queue.blank_reasons(*self._place, erased)

    def _explained(self, top: pa.Table) -> pa.Table:
        ranker, economics = self._source.ranker, self._source.ranker.config.economics
        columns = {name: top[name] for name in top.column_names if name in queued_accounts.c}
        columns["queue_date"] = top["day"]
        columns["ranker_id"] = pa.repeat(self._source.bundle.ranker_id, len(top))
        columns["decile"] = ranker.deciles(top["raw_score"].to_numpy())
        columns["expected_value"] = top["probability"].to_numpy() * economics.saving - economics.cost
        return pa.table(columns | reasons(ranker, inputs_of(ranker, top)))


def _days(rows: pa.Table) -> Iterator[tuple[date, np.ndarray]]:
    for day in rows["day"].drop_null().unique():
        yield day.as_py(), pc.equal(rows["day"], day).fill_null(False).to_numpy()


def inputs_of(ranker: Ranker, rows: pa.Table) -> pa.Table:
    """From a table of parsed decisions, under the lender's own names."""
    return pa.table({name: rows[feature(name)] for name in ranker.config.inputs})


def fitted_on(stored: StoredRanker, rows: pa.Table) -> np.ndarray:
    """Marks the parsed rows that may be among the ranker's training and calibration rows."""
    fitted, evaluation = stored.fitted_rows, stored.evaluation
    same_inputs = fitted.has_inputs(inputs_of(stored.ranker, rows))
    if not len(fitted.ids):
        return same_inputs
    # A ranker's days are in UTC, whatever the monitor's time zone.
    last_seen = evaluation.calibration.last_day or stored.trained_at.date()
    early = pc.less_equal(pc.min_element_wise(rows["day"], rows["decided_at"].cast(pa.date32())), last_seen)
    by_id = early.to_numpy() & fitted.has_ids(accounts_of(rows["decision_id"]))
    # Dormant accounts are all alike, and dropping them would skew the reference. So equal inputs count
    # only where they are commoner than chance, as after a renumbering. A new row equals a fitted one
    # about as often as fitted rows have a twin (Good and Turing), which is at most this.
    by_chance = 2 * (1 - len(fitted.inputs) / (evaluation.training.rows + evaluation.calibration.rows))
    return by_id | same_inputs if same_inputs[~by_id].sum() > by_chance * (~by_id).sum() else by_id


def one_for_each_account(rows: pa.Table) -> pa.Table:
    """Picked by a hash of the record's id, so neither the values nor the order of the rows have a say."""
    shuffled = np.argsort(id_digests(rows["decision_id"]), kind="stable")
    accounts = accounts_of(rows["decision_id"]).take(shuffled)
    return rows.take(np.sort(shuffled[pc.index_in(accounts.unique(), accounts).to_numpy()]))
