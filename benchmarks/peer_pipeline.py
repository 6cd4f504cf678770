"""The daily job and the calibration, from the fastest public library for each step.

python peer_pipeline.py calibrate CALIBRATION.parquet FITTED.npz
python peer_pipeline.py score FITTED.npz DECISIONS.parquet DATABASE
"""

import hashlib
import json
import math
import os
import sqlite3
import sys

import faiss
import numpy as np
import pandas as pd
from venn_abers.venn_abers import calc_p0p1, calc_probs

NEIGHBOURS = 10


def calibrate(data: str, fitted: str) -> None:
    rows = pd.read_parquet(data)
    amounts, scores, labels = (
        rows.filter(regex="^x").to_numpy(),
        rows["pd"].to_numpy(),
        rows["bad"].to_numpy(),
    )
    centre, scale = amounts.mean(0), amounts.std(0)
    reference = ((amounts - centre) / scale).astype(np.float32)
    usual = np.sort(_nearest(reference, reference, NEIGHBOURS + 1)[:, 1:].mean(1))
    threshold = np.sort(np.abs(labels - scores))[math.ceil((len(rows) + 1) * 0.95) - 1]
    p0, p1, cuts = calc_p0p1(np.column_stack([1 - scores, scores]), labels)
    np.savez(
        fitted,
        centre=centre,
        scale=scale,
        reference=reference,
        usual=usual,
        threshold=threshold,
        p0=p0,
        p1=p1,
        cuts=cuts,
    )


def score(fitted: str, data: str, database: str) -> None:
    fit, rows = np.load(fitted), pd.read_parquet(data).drop(columns="bad")
    fields = list(rows.filter(regex="^x"))
    rows = rows.drop(index=_bad_rows(rows, fields))

    scores, usual = rows["pd"].to_numpy(), fit["usual"]
    scaled = ((rows[fields].to_numpy() - fit["centre"]) / fit["scale"]).astype(np.float32)
    rows["distance"] = _nearest(fit["reference"], scaled, NEIGHBOURS).mean(1)
    rows["input_p_value"] = (len(usual) - np.searchsorted(usual, rows["distance"]) + 1) / (len(usual) + 1)
    brackets = calc_probs(fit["p0"], fit["p1"], fit["cuts"], np.column_stack([1 - scores, scores]))[1]
    rows["bracket_low"], rows["bracket_high"] = brackets.T
    kept = (scores <= fit["threshold"]) + 2 * (1 - scores <= fit["threshold"])
    rows["prediction_set"] = np.array(["neither", "repay", "default", "both"])[kept]
    for_a_person = (rows["input_p_value"] < 0.01) | (kept % 3 == 0)
    rows["route"] = np.select([rows["input_p_value"] < 0.001, for_a_person], ["BLOCK", "REVIEW"], "ALLOW")
    rows["at"] = rows["at"].astype(str)

    head, hashes = "", []
    for record in rows.to_dict("records"):
        head = hashlib.sha256((head + json.dumps(record)).encode()).hexdigest()
        hashes.append(head)
    rows["hash"] = hashes
    rows.to_sql(
        "evidence",
        database if "://" in database else sqlite3.connect(database),
        index=False,
        chunksize=50_000,
    )


def _nearest(reference: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    index = faiss.IndexFlatL2(reference.shape[1])
    index.add(reference)
    return np.sqrt(np.maximum(index.search(points, k)[0], 0))


def _bad_rows(rows: pd.DataFrame, fields: list[str]) -> list[int]:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("feed").add_dataframe_asset("decisions")
    batch = asset.add_batch_definition_whole_dataframe("day").get_batch({"dataframe": rows})
    between, present = (
        gx.expectations.ExpectColumnValuesToBeBetween,
        gx.expectations.ExpectColumnValuesToNotBeNull,
    )
    expectations = [present(column=name) for name in ("id", "at", "pd")]
    expectations += [between(column="pd", min_value=0, max_value=1)]
    expectations += [between(column=name, min_value=-1e300, max_value=1e300) for name in fields]
    detail = {"result_format": "COMPLETE", "return_unexpected_index_query": False}
    outcome = batch.validate(gx.ExpectationSuite("decisions", expectations), result_format=detail)
    return sorted({row for result in outcome.results for row in result.result["unexpected_index_list"]})


if __name__ == "__main__":
    {"calibrate": calibrate, "score": score}[sys.argv[1]](*sys.argv[2:])
