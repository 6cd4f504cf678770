"""Evidently's PSI drift preset. It needs an environment of its own, with pandas 2.

python peer_psi.py REFERENCE.parquet CURRENT.parquet
"""

import os
import sys

os.environ["DO_NOT_TRACK"] = os.environ["EVIDENTLY_DISABLE_TELEMETRY"] = "1"

import pandas as pd
from evidently import Report
from evidently.presets import DataDriftPreset

reference, current = (pd.read_parquet(path).filter(regex="^(x|pd$)") for path in sys.argv[1:])
Report([DataDriftPreset(method="psi")]).run(current, reference).dict()
