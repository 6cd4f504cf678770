"""What a bundle holds. These dataclasses, and those of the methods inside them, are its stored format.

From format 2, the stored bytes hold no id, no audited group and no applicant's own fields. Those are in
`Bundle.rows`, which is stored apart so that a person can be erased.
"""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from reliax import archive
from reliax.bundle.bins import FieldBins, count_bins
from reliax.bundle.fields import Fields, places_in
from reliax.columns import feature
from reliax.digests import content_id
from reliax.methods.calibration import auc, calibration_error
from reliax.methods.cells import Cells, fit_cells
from reliax.methods.conformal import Thresholds
from reliax.methods.drift import DriftReference, DriftState
from reliax.methods.input_check import Distances, InputCheck, Inputs
from reliax.methods.misses import MissReference, miss_chances
from reliax.methods.rounding import NO_LEVELS, Levels
from reliax.methods.scales import Scale
from reliax.methods.venn_abers import Brackets, fit_brackets

if TYPE_CHECKING:
    from reliax.bundle.claims import Claims

FORMAT = 2


@dataclass(frozen=True)
class Grouping:
    """How the segment, or an audited attribute, divides the labelled rows."""

    name: str  # the lender's name for the column
    column: str  # its name in a table of parsed decisions
    groups: tuple[str, ...]
    codes: np.ndarray  # each row's index into `groups`, or -1

    def names(self) -> pa.Array:
        return pa.array(self.groups, pa.string()).take(pa.array(self.codes, mask=self.codes < 0))


@dataclass(frozen=True)
class Labelled:
    """The reference rows whose outcome is known."""

    horizon: int
    rows: np.ndarray  # their places in `Bundle.rows`
    decision_ids: tuple[str, ...]  # to find their labels at other horizons; "" if erased
    days: np.ndarray  # their business days, to read those labels from snapshots
    booked: np.ndarray | None  # None where the data does not say
    scores: np.ndarray
    labels: np.ndarray
    groupings: tuple[Grouping, ...]
    reach: tuple[float, float]  # nothing is claimed for a score outside this range
    brackets: Brackets
    cells: Cells

    def reaches(self, scores: np.ndarray) -> np.ndarray:
        return (scores >= self.reach[0]) & (scores <= self.reach[1])

    def miss_chances(self, scores: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        """That each set misses its outcome, if a score means what it did. 0 where nothing is claimed."""
        return self.reaches(scores) * miss_chances(thresholds.sets(scores), self.brackets.probability(scores))

    def take(self, places: np.ndarray) -> "Labelled":
        """Some of the rows, with brackets and cells fitted on them. The reach stays."""
        arrays = {name: value[places] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        groupings = tuple(replace(by, codes=by.codes[places]) for by in self.groupings)
        scores, labels = self.scores[places], self.labels[places]
        segments = next((by for by in groupings if by.column == "segment"), None)
        return replace(
            self,
            **arrays,
            decision_ids=tuple(self.decision_ids[place] for place in places),
            groupings=groupings,
            brackets=fit_brackets(scores, labels),
            cells=fit_cells(scores, labels, segments.codes if segments else np.full(len(places), -1)),
        )

    def grouping(self, name: str | None) -> Grouping | None:
        return next((grouping for grouping in self.groupings if grouping.name == name), None)

    @property
    def segments(self) -> tuple[str, ...]:
        return next((grouping.groups for grouping in self.groupings if grouping.column == "segment"), ())


@dataclass(frozen=True)
class Provisional:
    """What a bundle rests on when its outcomes are those of an earlier one, its base."""

    assumption: str
    base_id: str
    scores: np.ndarray  # of all the base's labelled rows
    labels: np.ndarray


@dataclass(frozen=True)
class ReferenceRows:
    """The calibration rows that have not been erased."""

    places: np.ndarray  # in `Bundle.scores`
    inputs: Inputs
    scores: np.ndarray
    streams: np.ndarray  # 0, or one more than the place of the row's segment in `Bundle.drift_segments`


@dataclass(frozen=True)
class Bundle:
    model_version: str | None
    period_start: datetime
    period_end: datetime
    fields: Fields
    scores: np.ndarray  # of the whole reference
    inputs: InputCheck
    drift: DriftReference
    drift_segments: tuple[str, ...]  # the segments of streams 1, 2, …
    bins: tuple[FieldBins, ...]
    labelled: Labelled | None
    ranker_id: str | None = None  # the ranker whose scores these are, where the feed has none
    scale: Scale | None = None  # the lender's own unit, where the score is not a probability
    provisional: Provisional | None = None
    score_levels: Levels = NO_LEVELS
    streams: np.ndarray | None = None  # as in `ReferenceRows`
    # Ids, fields and audited groups, all null once erased: for each score, then for a base's labelled rows.
    rows: pa.Table | None = None
    format: int = FORMAT

    @cached_property
    def content(self) -> bytes:
        return archive.dump(self._with_rows(None))

    @cached_property
    def id(self) -> str:
        return content_id(self.content)

    @property
    def by_account(self) -> bool:
        """The same accounts are scored day after day, and a record's id is `ACCOUNT@DATE`."""
        return self.ranker_id is not None

    @property
    def recorded_version(self) -> str | None:
        """The `model_version` of its records."""
        return self.ranker_id or self.model_version

    @classmethod
    def from_content(cls, content: bytes, rows: pa.Table | None = None) -> "Bundle":
        bundle = archive.load(cls, content)
        if rows is not None:
            bundle = bundle._with_rows(rows)
        # Its name comes from the stored bytes, however a later release would write them.
        vars(bundle)["content"] = content
        return bundle

    def _with_rows(self, rows: pa.Table | None) -> "Bundle":
        """With all that names a person taken from `rows`, or blank where there are none."""
        if (labelled := self.labelled) is None:
            return replace(self, rows=rows)
        people = pa.table({"decision_id": pa.nulls(len(labelled.rows), pa.string())})
        if rows is not None:
            people = rows.drop_columns([*map(feature, self.fields.names)]).take(labelled.rows)
        groupings = tuple(
            by if by.column == "segment" else replace(by, codes=places_in(by.groups, people, by.column))
            for by in labelled.groupings
        )
        ids = tuple(people["decision_id"].fill_null("").to_pylist())
        return replace(self, rows=rows, labelled=replace(labelled, decision_ids=ids, groupings=groupings))

    @cached_property
    def people(self) -> pa.Table:
        """`rows`, or the same columns from a bundle of format 1. That knows only its labelled rows' ids."""
        if self.format > 1:
            assert self.rows is not None, "it was loaded without its rows"
            return self.rows
        people, known = self.fields.decode(self.inputs.space.rows), {"decision_id": pa.array([], pa.string())}
        places = np.full(len(people), -1)
        if labelled := self.labelled:
            places[labelled.rows] = np.arange(len(labelled.rows))
            known = {by.column: by.names() for by in labelled.groupings}
            known["decision_id"] = pa.array(labelled.decision_ids)
        for name, values in known.items():
            values = values.take(pa.array(places, mask=places < 0))
            people = people.append_column(name, values.fill_null("") if name == "decision_id" else values)
        return people

    def inputs_of(self, places: np.ndarray) -> tuple[np.ndarray, Inputs]:
        """Which of these rows have not been erased, and their inputs."""
        rows = self.people.take(places)
        kept = rows["decision_id"].is_valid().to_numpy()
        return kept, self.fields.encode(rows.filter(kept))

    @cached_property
    def reference(self) -> ReferenceRows:
        kept, inputs = self.inputs_of(np.arange(len(self.scores)))
        streams = (
            1 + places_in(self.drift_segments, self.people, "segment")
            if self.streams is None
            else self.streams
        )
        return ReferenceRows(np.flatnonzero(kept), inputs, self.scores[kept], streams[kept])

    def snap(self, scores: np.ndarray) -> np.ndarray:
        """Each score as the reference wrote it, where the two differ only by rounding."""
        return self.score_levels.snap(scores)

    def far(self, inputs: Inputs, measured: Distances, p_values: np.ndarray, floor: float) -> np.ndarray:
        """Which decisions lie too far to be assessed. Only fields that matter to the score can do that."""
        # A small reference has no p-value under the floor, so distance alone must be able to block.
        far, test = (p_values < floor) | (measured.far & (floor > 0)), self.drift
        if far.any() and test.matters is not None and not test.matters.all():
            again = test.anchor.measure(test.watched(inputs.take(far)))
            least = 1.5 / (len(test.anchor.reference_distances) + 1)
            far[far] = again.far | (test.anchor.p_values(again.distance) < max(floor, least))
        return far

    def drift_counts(self, rows: pa.Table, inputs: Inputs, claims: "Claims | None") -> np.ndarray:
        """What these decisions add to the drift test. `inputs` is the rows as `fields` encodes them."""
        streams = 1 + places_in(self.drift_segments, rows, "segment")
        scores, missed = self.snap(rows["score"].to_numpy()), None
        if claims and self.labelled and self.streams is not None:
            key = claims.thresholds, claims.coverage
            if key not in self._miss_references:
                usual = self.labelled.miss_chances(self.scores, claims.thresholds)
                self._miss_references[key] = MissReference(usual, self.streams, 1 - claims.coverage)
            missed = self._miss_references[key].count(
                self.labelled.miss_chances(scores, claims.thresholds), streams
            )
        return self.drift.count(inputs, scores, streams, missed)

    @cached_property
    def _miss_references(self) -> dict[tuple[Thresholds, float], MissReference]:
        return {}

    def suspended_segments(self, state: DriftState) -> tuple[str, ...]:
        """Those that alarmed while the rest of the book was shown unchanged. Empty if the whole book did."""
        if state.alarmed is None or state.alarmed[0]:
            return ()
        return tuple(self.drift_segments[stream - 1] for stream in np.flatnonzero(state.alarmed))

    def coverage_lost_in(self, state: DriftState) -> tuple[str, ...] | None:
        """None where no coverage is lost. No segment at all is the whole book."""
        if state.lost is None or state.alarmed is None or not (lost := state.lost & ~state.alarmed).any():
            return None
        return () if lost[0] else tuple(self.drift_segments[stream - 1] for stream in np.flatnonzero(lost))

    def bin_counts(self, inputs: Inputs, scores: np.ndarray) -> list[list[int]]:
        return count_bins(self.bins, self.fields, inputs, self.snap(scores))

    def summary(self) -> dict[str, object]:
        """Aggregates only, so that it can go in a report or an evidence pack."""
        figures: dict[str, object] = {"fields": self.fields.names, "mean_score": float(self.scores.mean())}
        if self.ranker_id:
            figures["ranker_id"] = self.ranker_id
        if self.provisional:
            figures["provisional"] = self.provisional.assumption
        if labelled := self.labelled:
            figures |= {
                "horizon_days": labelled.horizon,
                "default_rate": float(labelled.labels.mean()),
                "auc": auc(labelled.scores, labelled.labels),
                "calibration_error": calibration_error(labelled.scores, labelled.labels),
                "score_reach": list(labelled.reach),
            }
        return figures
