"""What the rest of Reliax asks of a source of scores. The defaults are those of a column of probabilities."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.bundle.bins import FieldBins
from reliax.bundle.content import Bundle
from reliax.bundle.fitting import fit_bundle
from reliax.config import Monitor
from reliax.errors import ConfigError
from reliax.evidence.routing import Verdict
from reliax.methods.scales import Scale
from reliax.scores.scorecard import read_scorecard


class SourceWriter:
    """Stores what a source keeps beside a batch's records, within the batch's transaction."""

    def add(self, extra: bytes, verdicts: Sequence[Verdict], places: np.ndarray, first_position: int) -> None:
        """`extra` is from `score`, and `places` gives each of its rows' index into `verdicts`."""

    def finish(self, erased: np.ndarray) -> None:
        """`erased` has the positions of the records whose inputs may not be kept."""


class ScoreSource:
    # Columns that `score` adds, besides `score`, and that are stored with each record.
    added_columns: tuple[str, ...] = ()

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor  # what to read the feed with
        self.bundles: Mapping[str | None, Bundle] = {}
        self.notices: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """The model in a few words."""
        return f"{len(self.monitor.features.names):,} fields"

    @property
    def version_name(self) -> str | None:
        """What the lender calls a record's `model_version`, where records have one."""
        return self.monitor.decisions.model_version

    def pinned(self) -> "ScoreSource":
        """For a new bundle: with whatever the monitor file names fixed to what it stands for now."""
        return self

    def of_bundle(self, bundle: Bundle) -> "ScoreSource":
        """As that bundle was fitted."""
        self.check_kind(bundle)
        return self

    def check_kind(self, bundle: Bundle) -> None:
        if bool(bundle.ranker_id) != bool(self.monitor.decisions.ranker):
            fitted_for = "a ranker" if bundle.ranker_id else "a `score` column"
            raise ConfigError(
                f"{self.monitor.file}: the bundle {bundle.id} of {self.monitor.name} was fitted for "
                f"{fitted_for}. A ranker's records have other ids than a column's, so give this monitor "
                "another `name`"
            )

    def check(self, bundle: Bundle) -> None:
        """Refuses a bundle that cannot score this feed."""
        monitor = self.of_bundle(bundle).monitor
        for kind in ("numeric", "categorical"):
            fitted = {field.name for field in getattr(bundle.fields, kind)}
            if dropped := sorted(fitted - set(getattr(monitor.features, kind))):
                raise ConfigError(
                    f"{monitor.file}: `features.{kind}` no longer lists {dropped[0]!r}, which the active "
                    f"bundle {bundle.id} uses; put it back until a bundle without it is approved"
                )

    def for_calibration(self, rows: pa.Table, same_model: Bundle | None) -> tuple[pa.Table, Scale | None]:
        """One model version's rows with their `score`, less any that the scores were fitted on."""
        return rows, None

    def fit(self, rows: pa.Table, model_version: str | None, scale: Scale | None) -> Bundle:
        """A bundle of these scores."""
        return fit_bundle(self.monitor, rows, model_version, scale, read_scorecard(self.monitor))

    def unseen(self, rows: pa.Table) -> pa.Table:
        """Those of the stored decisions that the scores were not fitted on."""
        return rows

    def without_repeats(self, rows: pa.Table) -> pa.Table:
        """One row for each borrower, where the source knows that they recur."""
        return rows

    def made(self, bundle: Bundle) -> bool | None:
        """Whether the bundle holds this very model's scores. None where only the scores can tell."""
        return None

    def describe(self, bundle: Bundle) -> dict[str, str]:
        """Labelled lines about the bundle's scores."""
        return {}

    def serve(self, bundles: Mapping[str | None, Bundle], voided: Collection[int]) -> None:
        """Get ready to score with the active bundles, by model version."""
        for bundle in bundles.values():
            self.check(bundle)
        self.bundles = bundles

    def unusable_days(self, chunks: Iterable[pa.Table], days: Collection[date]) -> dict[date, str]:
        """Those of the days that cannot be scored at all, and why."""
        return {}

    def score(self, rows: pa.Table) -> tuple[pa.Table, bytes]:
        """The valid, new rows with their `score`, and anything extra for `writer`. It writes nothing."""
        return rows, b""

    def score_one(self, row: Mapping[str, Any]) -> float:
        return row["score"]

    def probability_of(self, value: Any, bundle: Bundle | None = None) -> float:
        """A score in the lender's own unit, such as a cut-off, as a probability of default."""
        return float(value)

    def rescore(self, bundle: Bundle, rows: pa.Table) -> np.ndarray | None:
        """The scores of stored rows, where their inputs are enough to make them again."""
        return None

    def record_ids(self, connection: sa.Connection, name: str) -> list[str]:
        """The records that one of the lender's ids stands for."""
        return [name]

    def development_bins(
        self, connection: sa.Connection, bundle: Bundle, day: date, batches: Sequence[int]
    ) -> list[tuple[FieldBins, np.ndarray]]:
        """Bins from the model's own development, each with its counts in that day's batches, for PSI."""
        return []

    def explain(self, connection: sa.Connection, record: sa.Row[Any]) -> dict[str, str]:
        """Further lines about a current record."""
        return {}

    def clashes(self, connection: sa.Connection, extra: bytes) -> bool:
        """Whether a batch that was stored since `score` would have changed its answer."""
        return False

    def writer(self, connection: sa.Connection, batch: int) -> SourceWriter:
        return SourceWriter()
