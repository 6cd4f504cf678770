"""Scores in the lender's own unit. A bundle keeps the scale that it was fitted on, and scores by it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.bundle.content import Bundle
from reliax.bundle.fields import places_in
from reliax.config.scores import ScoreScale
from reliax.errors import ConfigError, FeedError
from reliax.formatting import percent
from reliax.methods.scales import MIN_DEFAULTS, GradeScale, PointScale, Scale, fit_scale, stated_scale
from reliax.scores.source import ScoreSource

# The share of calibration rows that a scale is fitted on.
SCALE_SHARE = 0.3


class ScaledSource(ScoreSource):
    column: str

    @property
    def settings(self) -> ScoreScale:
        assert self.monitor.decisions.scale
        return self.monitor.decisions.scale

    def stated(self) -> Scale | None:
        raise NotImplementedError

    def probabilities(self, rows: pa.Table, scale: Any) -> np.ndarray:
        raise NotImplementedError

    def check(self, bundle: Bundle) -> None:
        super().check(bundle)
        if (bundle.scale or self.stated()) is None or (bundle.scale and bundle.scale.unit != self.column):
            raise ConfigError(
                f"{self.monitor.file}: the bundle {bundle.id} was not fitted on this kind of "
                f"`decisions.scale`; put "
                " the setting back until a bundle from `reliax recalibrate --data` is approved"
            )

    def serve(self, bundles: Mapping[str | None, Bundle], voided: Collection[int]) -> None:
        super().serve(bundles, voided)
        newest = list(bundles.values())[-1]
        if newest.scale and self.stated() not in (None, newest.scale):
            self.notices = (
                f"`decisions.scale` has changed, and these were scored on the scale of the bundle "
                f"{newest.id}; a new scale goes live through `reliax recalibrate --data`",
            )

    def score(self, rows: pa.Table) -> tuple[pa.Table, bytes]:
        versions = [version for version in self.bundles if version is not None]
        places = places_in(versions, rows, "model_version")
        scores = self.probabilities(rows, self._scale(None))
        for place, version in enumerate(versions):
            scores[places == place] = self.probabilities(rows.filter(places == place), self._scale(version))
        return rows.append_column("score", pa.array(scores)), b""

    def score_one(self, row: Mapping[str, Any]) -> float:
        return self.probability_of(row[self.column], self.bundles.get(row.get("model_version")))

    def probability_of(self, value: Any, bundle: Bundle | None = None) -> float:
        scale = (bundle and bundle.scale) or self._scale(None)
        return float(self.probabilities(pa.table({self.column: [value]}), scale)[0])

    def for_calibration(self, rows: pa.Table, same_model: Bundle | None) -> tuple[pa.Table, Scale | None]:
        scale = self.stated()
        return rows.append_column("score", pa.array(self.probabilities(rows, scale))), scale

    def _scale(self, version: str | None) -> Scale | None:
        """A version with no bundle is not assessed, and takes the newest bundle's scale."""
        bundle = self.bundles.get(version) or next(reversed(list(self.bundles.values())), None)
        return (bundle and bundle.scale) or self.stated()


class GradeSource(ScaledSource):
    column = "grade"

    def stated(self) -> GradeScale:
        grades = sorted(self.settings.grades.items(), key=lambda grade: grade[1])
        return GradeScale(tuple(name for name, _ in grades), tuple(value for _, value in grades))

    def probabilities(self, rows: pa.Table, scale: GradeScale) -> np.ndarray:
        # A grade that was added since the bundle was fitted takes the monitor file's word.
        grades = self.settings.grades | dict(zip(scale.grades, scale.probabilities, strict=True))
        return np.array(list(grades.values()))[places_in(list(grades), rows, "grade")]


class PointSource(ScaledSource):
    column = "points"

    def stated(self) -> PointScale | None:
        scale = self.settings
        if scale.points is None or scale.odds is None or scale.double_every is None:
            return None
        return stated_scale(
            scale.points, scale.odds, scale.double_every * (1 if scale.higher_is == "safer" else -1)
        )

    def probabilities(self, rows: pa.Table, scale: PointScale) -> np.ndarray:
        return scale.probability(rows["points"].to_numpy().astype(float))

    def for_calibration(self, rows: pa.Table, same_model: Bundle | None) -> tuple[pa.Table, Scale | None]:
        if not self.settings.fitted:
            return super().for_calibration(rows, same_model)
        # By id alone, so that the same rows are set apart in any file that holds them.
        apart = np.array(
            [crc32(name.encode()) < SCALE_SHARE * 2**32 for name in rows["decision_id"].to_pylist()]
        )
        # A model keeps its scale, or a refit would hide that its scores no longer mean what they did.
        scale = same_model.scale if same_model else None
        if not (isinstance(scale, PointScale) and scale.fitted_until):
            scale = _fitted(rows.filter(apart))
        rows = rows.filter(~(apart & (rows["day"].cast(pa.int32()).to_numpy() <= scale.fitted_until)))
        return rows.append_column("score", pa.array(self.probabilities(rows, scale))), scale

    def describe(self, bundle: Bundle) -> dict[str, str]:
        if not isinstance(scale := bundle.scale, PointScale):
            return {}
        shown = (
            f"{scale.label(p)} is a PD of {percent(p)}" for p in np.quantile(bundle.scores, [0.1, 0.5, 0.9])
        )
        origin = (
            f"; fitted on {SCALE_SHARE:.0%} of the rows, which are left out" if scale.fitted_until else ""
        )
        return {"Scale": ", ".join(shown) + origin}


def _fitted(rows: pa.Table) -> PointScale:
    known = (
        rows.select(["points", "label", "day"])
        .drop_null()
        .sort_by([("points", "ascending"), ("label", "ascending")])
    )
    points, labels = known["points"].to_numpy(), known["label"].to_numpy()
    bad = int(labels.sum())
    if min(bad, len(labels) - bad) < MIN_DEFAULTS or np.ptp(points) == 0:
        raise FeedError(
            f"a fitted scale needs scores that vary, and {MIN_DEFAULTS} loans of each outcome among the "
            f"{SCALE_SHARE:.0%} of rows set apart for it; {bad:,} went bad and {len(labels) - bad:,} "
            "did not. Bring more outcomes, or state the scale under `decisions.scale`"
        )
    return replace(fit_scale(points, labels), fitted_until=pc.max(known["day"].cast(pa.int32())).as_py())
