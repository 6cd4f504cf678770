"""What a bundle holds. These dataclasses, and those of the methods inside them, are its stored format."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from reliax import archive
from reliax.bundle.bins import FieldBins, count_bins
from reliax.bundle.fields import Fields, places_in
from reliax.digests import content_id
from reliax.methods.calibration import auc, calibration_error
from reliax.methods.cells import Cells
from reliax.methods.conformal import Thresholds
from reliax.methods.drift import DriftReference, DriftState
from reliax.methods.input_check import Distances, InputCheck, Inputs
from reliax.methods.scales import Scale
from reliax.methods.venn_abers import Brackets

FORMAT = 1


@dataclass(frozen=True)
class Grouping:
    """How the segment, or an audited attribute, divides the labelled rows."""

    name: str  # the lender's name for the column
    column: str  # its name in a table of parsed decisions
    groups: tuple[str, ...]
    codes: np.ndarray  # each row's index into `groups`, or -1


@dataclass(frozen=True)
class Labelled:
    """The reference rows whose outcome is known."""

    horizon: int
    rows: np.ndarray  # their places in the reference
    decision_ids: tuple[str, ...]  # to find their labels at other horizons in the outcomes feed
    days: np.ndarray  # their business days, to read those labels from snapshots
    booked: np.ndarray | None  # None where the data does not say
    scores: np.ndarray
    labels: np.ndarray
    groupings: tuple[Grouping, ...]
    reach: tuple[float, float]  # nothing is claimed for a score outside this range
    brackets: Brackets
    cells: Cells
    weights: np.ndarray | None = None  # of a provisional bundle

    def reaches(self, scores: np.ndarray) -> np.ndarray:
        return (scores >= self.reach[0]) & (scores <= self.reach[1])

    def grouping(self, name: str | None) -> Grouping | None:
        return next((grouping for grouping in self.groupings if grouping.name == name), None)

    @property
    def segments(self) -> tuple[str, ...]:
        return next((grouping.groups for grouping in self.groupings if grouping.column == "segment"), ())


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
    provisional: str | None = None
    format: int = FORMAT

    @cached_property
    def content(self) -> bytes:
        return archive.dump(self)

    @cached_property
    def id(self) -> str:
        return content_id(self.content)

    @classmethod
    def from_content(cls, content: bytes) -> "Bundle":
        bundle = archive.load(cls, content)
        # Its name comes from the stored bytes, however a later release would write them.
        vars(bundle)["content"] = content
        return bundle

    def snap(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def far(self, inputs: Inputs, measured: Distances, p_values: np.ndarray, floor: float) -> np.ndarray:
        # A small reference has no p-value under the floor, so distance alone must be able to block.
        return (p_values < floor) | (measured.far & (floor > 0))

    def drift_counts(self, rows: pa.Table, inputs: Inputs, thresholds: Thresholds | None) -> np.ndarray:
        """What these decisions add to the drift test. `inputs` is the rows as `fields` encodes them."""
        streams = 1 + places_in(self.drift_segments, rows, "segment")
        return self.drift.count(inputs, self.snap(rows["score"].to_numpy()), streams)

    def suspended_segments(self, state: DriftState) -> tuple[str, ...]:
        return ()

    def bin_counts(self, inputs: Inputs, scores: np.ndarray) -> list[list[int]]:
        return count_bins(self.bins, self.fields, inputs, self.snap(scores))

    def summary(self) -> dict[str, object]:
        """Aggregates only, so that it can go in a report or an evidence pack."""
        figures: dict[str, object] = {"fields": self.fields.names, "mean_score": float(self.scores.mean())}
        if self.ranker_id:
            figures["ranker_id"] = self.ranker_id
        if labelled := self.labelled:
            figures |= {
                "horizon_days": labelled.horizon,
                "default_rate": float(labelled.labels.mean()),
                "auc": auc(labelled.scores, labelled.labels),
                "calibration_error": calibration_error(labelled.scores, labelled.labels),
                "score_reach": list(labelled.reach),
            }
        return figures
