"""NannyML's side of the studies of the model's health. It runs in an environment of its own."""

import os
import sys
import warnings
from pathlib import Path

os.environ["NML_DISABLE_USAGE_LOGGING"] = os.environ["NML_DISABLE_USER_ANALYTICS"] = "1"

import nannyml
import numpy as np
import pandas as pd

COLUMNS = {
    "y_pred_proba": "pd",
    "y_pred": "predicted",
    "y_true": "bad",
    "problem_type": "classification_binary",
}


def frame(scores, **more):
    return pd.DataFrame({"pd": scores, "predicted": (scores > 0.1).astype(int), **more})


def cbpe(file):
    """Its default rate for a month of 2,000 loans is its true positives and false negatives."""
    books, rates = np.load(file), []
    for past, labels, scores in zip(books["past_scores"], books["past_labels"], books["scores"], strict=True):
        estimator = nannyml.CBPE(
            metrics=["confusion_matrix"], chunk_size=2_000, normalize_confusion_matrix="all", **COLUMNS
        )
        found = (
            estimator.fit(frame(past, bad=labels.astype(int)))
            .estimate(frame(scores))
            .filter(period="analysis")
            .to_df()
        )
        rates.append(found["true_positive", "value"] + found["false_negative", "value"])
    np.save(file.with_suffix(".npy"), rates)


def realised(folder):
    """AUC by month, for the book and each segment, from one Parquet file each of reference and outcomes."""
    used = ["decided", "pd", "channel", "bad"]
    past, live = (pd.read_parquet(folder / f"{name}.parquet", columns=used) for name in ("past", "live"))
    past, live = (rows.assign(predicted=(rows["pd"] > 0.1).astype(int)) for rows in (past, live))
    for segment in (None, *live["channel"].unique()):
        parts = [rows if segment is None else rows[rows["channel"] == segment] for rows in (past, live)]
        calculator = nannyml.PerformanceCalculator(
            metrics=["roc_auc"], timestamp_column_name="decided", chunk_period="M", **COLUMNS
        )
        calculator.fit(parts[0]).calculate(parts[1]).to_df()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"cbpe": cbpe, "realised": realised}[sys.argv[1]](Path(sys.argv[2]))
