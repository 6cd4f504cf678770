"""Four DAGs for each monitor in RELIAX_MONITORS or, where that is unset, in include/monitors."""

from pathlib import Path

from reliax.orchestration.dags import build_airflow_dags
from reliax.orchestration.discovery import configured_places

build_airflow_dags(*configured_places() or [Path(__file__).parents[1] / "include" / "monitors"])
