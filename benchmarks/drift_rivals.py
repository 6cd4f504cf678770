"""NannyML or Evidently on one stream of drift_incidents.py. It runs in that tool's own environment.

Each is at its defaults, and is read in several ways. It writes, for each way, the first batch of each
incident that alarms.
"""

import json
import os
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import pandas as pd


def nannyml(reference, batches):
    import nannyml as nml

    columns, chunks = list(reference), {"chunk_size": 1_000}
    texts = list(reference.select_dtypes("object"))
    univariate = nml.UnivariateDriftCalculator(columns, treat_as_categorical=texts, **chunks).fit(reference)
    together = nml.DataReconstructionDriftCalculator(columns, **chunks).fit(reference)
    blanks = nml.MissingValuesCalculator(columns, **chunks).fit(reference)
    # Its thresholds are constants, so two chunks of the reference are enough to fit it.
    classifier = nml.DomainClassifierCalculator(columns, texts, chunk_number=2).fit(reference)
    calculators = univariate, together, blanks, classifier
    for rows in batches:
        # One chunk a batch, as the other tools see it. The thresholds stay those of the reference's chunks.
        alerts = []
        for calculator in calculators:
            calculator.chunker = nml.chunk.CountBasedChunker(1)
            calculator.result = calculator.result.filter(period="reference")
            found = calculator.calculate(rows[columns]).filter(period="analysis").to_df()
            alerts.append(found.xs("alert", axis=1, level=-1).iloc[-1].astype(bool))
        fields, reconstruction, missing, told_apart = alerts
        yield {
            "NannyML, any column": fields.any() or missing.any(),
            "NannyML, the score": fields["pd"].any(),
            "NannyML, reconstruction": reconstruction.any(),
            "NannyML, domain classifier": told_apart.any(),
            "NannyML, the score or blanks": fields["pd"].any() or missing.any(),
        }


def evidently(reference, batches):
    from evidently import DataDefinition, Dataset, Report
    from evidently.metrics import ValueDrift

    texts = list(reference.select_dtypes(exclude="number"))
    layout = DataDefinition(
        numerical_columns=[name for name in reference if name not in texts], categorical_columns=texts
    )
    before = Dataset.from_pandas(reference, layout)
    for rows in batches:
        # It refuses an empty column, which is counted as drift.
        drifted = {name: True for name in reference if rows[name].isna().all()}
        columns = [name for name in reference if name not in drifted]
        report = Report([ValueDrift(column=name) for name in columns], include_tests=True)
        tests = report.run(Dataset.from_pandas(rows[list(reference)], layout), before).dict()["tests"]
        drifted |= {name: test["status"] != "SUCCESS" for name, test in zip(columns, tests, strict=True)}
        yield {
            "Evidently, half of the columns": sum(drifted.values()) >= len(drifted) / 2,
            "Evidently, any column": any(drifted.values()),
            "Evidently, the score": drifted["pd"],
        }


def main(tool, folder):
    os.environ.update(NML_DISABLE_USAGE_LOGGING="1", DO_NOT_TRACK="1", ITERATIVE_DO_NOT_TRACK="1")
    warnings.simplefilter("ignore")
    reference, live = (
        pd.read_csv(f"{folder}/{name}.csv").drop(columns="bad") for name in ("reference", "live")
    )
    keys, batches = zip(*live.groupby(["incident", "batch"]), strict=True)
    first = defaultdict(lambda: [None] * live.incident.nunique())
    run = {"nannyml": nannyml, "evidently": evidently}[tool]
    for (incident, batch), alarms in zip(keys, run(reference, batches), strict=True):
        for rule, alarm in alarms.items():
            first[rule][incident] = first[rule][incident] or (int(batch) if alarm else None)
    Path(folder, "alarms.json").write_text(json.dumps(first))


if __name__ == "__main__":
    main(*sys.argv[1:])
