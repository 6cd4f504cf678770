"""One run of a protocol: a lender's model, and the bundle that Reliax fits beside it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

from reliax.bundle.claims import fit_bundle_claims
from reliax.bundle.content import Bundle, Labelled
from reliax.bundle.fitting import fit_bundle
from reliax.config import Monitor, Policy
from reliax.evidence.assessing import Assessor
from reliax.feeds.decisions import parse_frame
from reliax.reproduce.datasets import Dataset


@dataclass(frozen=True)
class Run:
    monitor: Monitor
    model: HistGradientBoostingClassifier
    bundle: Bundle
    test: pa.Table  # parsed decisions, with `label`

    @property
    def labelled(self) -> Labelled:
        assert self.bundle.labelled
        return self.bundle.labelled

    @property
    def scores(self) -> np.ndarray:
        return self.test["score"].to_numpy()

    @property
    def labels(self) -> np.ndarray:
        return self.test["label"].to_numpy()

    def assess(self, **settings: Any) -> pd.DataFrame:
        """The test rows' findings under a policy with these settings."""
        policy = Policy(**settings)
        assessor = Assessor(self.bundle, policy, fit_bundle_claims(self.bundle, policy))
        return assessor.assess(self.test, self.bundle.fields.encode(self.test)).to_pandas()

    def priorities(self, queue_order: str) -> np.ndarray:
        """Under these settings any row could go to REVIEW, so each gets the signal."""
        return self.assess(queue_order=queue_order, review_on_watch=True, block_below=0)[
            "priority"
        ].to_numpy()

    def on(self, rows: pd.DataFrame) -> "Run":
        """The same model and bundle, with other test rows."""
        return Run(self.monitor, self.model, self.bundle, _decisions(self.monitor, self.model, rows))


def split(rows: pd.DataFrame, sizes: tuple[int, ...], seed: int) -> list[pd.DataFrame]:
    """Stratified parts of those sizes."""
    parts = []
    for size in sizes:
        part = rows
        if size < len(rows):
            part, rows = train_test_split(rows, train_size=size, stratify=rows["bad"], random_state=seed)
        parts.append(part)
    return parts


def fit_run(
    data: Dataset, train: pd.DataFrame, calibration: pd.DataFrame, test: pd.DataFrame, seed: int
) -> Run:
    monitor = Monitor.model_validate(
        {
            "name": data.name,
            "decisions": {"path": "-", "id": "id", "time": "at", "score": "pd"},
            "features": data.features,
            "audit": ["sex", "age_band"],
            "outcomes": {"path": "-", "id": "id", "horizon": "days", "label": "bad", "score_horizon": 90},
        }
    )
    model = HistGradientBoostingClassifier(max_iter=300, random_state=seed)
    model.fit(_one_hot(data.features.names, train), train["bad"])
    bundle = fit_bundle(monitor, _decisions(monitor, model, calibration))
    return Run(monitor, model, bundle, _decisions(monitor, model, test))


def _one_hot(fields: tuple[str, ...], rows: pd.DataFrame) -> pd.DataFrame:
    return pd.get_dummies(rows[list(fields)], dtype=float)


def _decisions(monitor: Monitor, model: HistGradientBoostingClassifier, rows: pd.DataFrame) -> pa.Table:
    columns = _one_hot(monitor.features.names, rows).reindex(columns=model.feature_names_in_, fill_value=0.0)
    # Neither file has dates, and nothing here depends on one.
    frame = rows.assign(id=rows.index, at=pd.Timestamp("2005-09-30"), pd=model.predict_proba(columns)[:, 1])
    return parse_frame(monitor, frame).append_column("label", pa.array(rows["bad"], pa.int8()))
